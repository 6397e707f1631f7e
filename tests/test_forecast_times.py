"""Times are continued into a forecast, and put right or named when they are at fault."""

import numpy as np
import pandas as pd
import pytest

from ntdeap import NeuralTreeForecaster, NtdeapError

VALUES = 2.0 * np.arange(23)
INDEXES = [
    *(
        pd.date_range("2021-01-01", periods=23, freq=f)
        for f in ("MS", "ME", "BME", "QE", "YS", "W", "4W", "B")
    ),
    *(pd.date_range("2021-03-27 12:00", periods=23, freq=f, tz="Europe/Paris") for f in ("D", "h", "6h")),
    *(pd.period_range("2020-01", periods=23, freq=f) for f in ("M", "Q", "Y", "D")),
    pd.date_range("2021-01-15", periods=23, freq=pd.DateOffset(months=1)),
    pd.date_range("2021-01-01", periods=23, freq="20ms"),
    pd.timedelta_range(0, periods=23, freq="15min"),
    pd.Index(range(1900, 2015, 5), name="year"),
    pd.Index(np.arange(23) / 10),
]


def forecast(series):
    return NeuralTreeForecaster(1, season=1).fit(series).predict(3)


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: str(index[1]))
def test_times_are_continued_even_when_shuffled_repeated_and_missing(index):
    whole = pd.Series(VALUES, index, name="sales")
    messy = whole.iloc[[*range(19, 8, -1), 3, *range(8)]]
    with pytest.warns(UserWarning) as caught:
        forecasts = forecast(whole[:20] if index.dtype.kind != "f" else whole.iloc[:20]), forecast(messy)
    assert [str(warning.message).split()[0] for warning in caught] == ["sorted", "dropped", "interpolated"]
    for found in forecasts:
        assert list(found.index) == list(index[20:]) and found.name == "sales"
        np.testing.assert_allclose(found, VALUES[20:], rtol=1e-6)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"when": pd.date_range("2020", periods=20)}, "2020-01-21"),
        ({"when": pd.date_range("2020", periods=20).strftime("%d.%m.%Y")}, "2020-01-21"),
        ({"when": pd.period_range("2020", periods=20, freq="Q").astype(str)}, "2025Q1"),
        ({"date": pd.date_range("2020", periods=20, freq="MS").strftime("%Y%m").astype(int)}, "2021-09-01"),
        (
            {
                "Year": np.arange(20) // 12 + 2020,
                "Month": pd.date_range("2020", periods=20, freq="MS").month_name(),
            },
            "2021-09",
        ),
        ({"Date": 45292 + np.arange(20)}, "2024-01-21"),
        *(
            ({"when": pd.date_range("2020", periods=20, freq="MS").strftime(form)}, "2021-09-01")
            for form in ("%b-%y", "%B %Y", "%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%d-%b-%y")
        ),
        ({"when": pd.date_range("1968", periods=20, freq="MS").strftime("%b-%y")}, "1969-09-01"),
        ({"when": pd.period_range("2020", periods=20, freq="Q").strftime("Q%q %Y")}, "2025Q1"),
        ({"when": pd.date_range("2024", periods=20, freq="W-MON").strftime("%G-W%V")}, "2024-05-20"),
        ({"Time (s)": np.arange(20) / 4}, "5.0"),
    ],
)
def test_a_column_of_times_is_found(columns, expected):
    found = forecast(pd.DataFrame(columns | {"sales": VALUES[:20]}))
    assert found.index.astype(str)[0] == expected and found.iloc[0] == pytest.approx(40)


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ([*range(19), 18], "row 19, time 18: row 18 has the same time and other values"),
        ([*range(19), 900.5], "too many to fill"),
        ([*range(19), 10**12], "too many to fill"),
        ([*range(19), np.nan], "the time is blank"),
    ],
)
def test_faulty_times_are_named(times, cause):
    with pytest.raises(NtdeapError, match=cause):
        forecast(pd.Series(VALUES[:20], pd.Index(times, name="t")))


def test_dates_that_read_as_well_both_ways_are_refused():
    with pytest.raises(NtdeapError, match="day or its month first"):
        forecast(pd.DataFrame({"when": [f"{k}/1/2020" for k in range(1, 13)], "sales": VALUES[:12]}))


def test_old_row_numbers_are_not_taken_for_times():
    with pytest.warns(UserWarning, match="rows are taken in their order"):
        assert forecast(pd.Series(VALUES[:20], range(19, -1, -1))).iloc[0] == pytest.approx(40)


def test_new_times_must_agree_with_the_old():
    months = pd.date_range("2020", periods=23, freq="MS")
    series, inputs = pd.Series(VALUES, months), pd.Series(np.cos(VALUES), months, name="price")
    fitted = NeuralTreeForecaster(1, input_lags=0).fit(series[:20], inputs)
    assert fitted.predict(3).equals(fitted.predict(3, future=inputs[20:]))
    with pytest.raises(NtdeapError, match="time 2021-10-01 where 2021-09-01 is due"):
        fitted.predict(2, future=inputs[21:])
    with pytest.raises(NtdeapError, match="same times"):
        fitted.predict(1, history=series[:20], inputs=inputs[1:])
    with pytest.raises(NtdeapError, match="advance by 1 month, but these do by 1 day"):
        fitted.predict(
            1, history=series.set_axis(pd.date_range("2020", periods=23)), inputs=inputs.to_numpy()
        )


DAYS, HOURS = pd.date_range("2023-12-20", periods=23), pd.date_range("2024-03-30 09:00", periods=23, freq="h")
MONTHS, WEEKS = (
    pd.date_range("2021", periods=23, freq="MS"),
    pd.date_range("2020-11", periods=23, freq="W-MON"),
)
YEARS = np.arange(1990, 2013)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Geschäftsjahr": YEARS}, "2010"),
        ({"season": [f"{year}/{(year + 1) % 100:02}" for year in YEARS]}, "2010/11"),
        ({"season": [f"{year}-{year + 1}" for year in YEARS]}, "2010/11"),
        ({"a": [f"FY{year % 100:02}" for year in YEARS]}, "FY2010"),
        ({"a": [f"FY{20 + k // 4} Q{k % 4 + 1}" for k in range(23)]}, "2025Q1"),
        ({"a": [f"{2000 + k // 2}H{k % 2 + 1}" for k in range(23)]}, "2010-01-01"),
        ({"Tagesschlüssel": DAYS.strftime("%Y%m%d").astype(int)}, "2024-01-09"),
        ({"a": WEEKS.strftime("%G%V").astype(int)}, "2021-03-22"),
        ({"a": WEEKS.strftime("KW %V/%G")}, "2021-03-22"),
        ({"yr": WEEKS.strftime("%G").astype(int), "wk": WEEKS.strftime("%V").astype(int)}, "2021-03-22"),
        ({"a": MONTHS.strftime("%m.%Y")}, "2022-09"),
        ({"a": MONTHS.strftime("%m.%Y").astype(float)}, "2022-09"),
        ({"a": MONTHS.strftime("%Y.%m").astype(float)}, "2022-09"),
        ({"rok": MONTHS.year, "miesiąc": MONTHS.month}, "2022-09"),
        ({"year": DAYS.year, "day_of_year": DAYS.day_of_year}, "2024-01-09"),
        (
            {"year": HOURS.year, "month": HOURS.month, "day": HOURS.day, "hour": HOURS.hour},
            "2024-03-31 05:00:00",
        ),
        ({"at": HOURS.strftime("%I:%M %p"), "on": HOURS.strftime("%Y-%m-%d")}, "2024-03-31 05:00:00"),
        ({"date": HOURS.normalize(), "hour": HOURS.hour}, "2024-03-31 05:00:00"),
        ({"created": HOURS.as_unit("s").asi8}, "2024-03-31 05:00:00+00:00"),
        ({"created": HOURS.as_unit("ms").asi8}, "2024-03-31 05:00:00+00:00"),
        ({"a": DAYS.tz_localize("Asia/Kolkata").astype(str)}, "2024-01-09 00:00:00+05:30"),
        ({"a": HOURS.tz_localize("UTC").tz_convert("Europe/Rome").astype(str)}, "2024-03-31 07:00:00+02:00"),
        (
            {"a": MONTHS.tz_localize("America/Denver").map(pd.Timestamp.isoformat)},
            "2022-09-01 00:00:00-06:00",
        ),
    ],
)
def test_time_runs_forwards_however_it_is_written(columns, expected):
    frame = pd.DataFrame(columns | {"sales": VALUES})
    with pytest.warns(UserWarning, match="sorted"):
        found = forecast(frame[19::-1])
    assert found.index.astype(str)[0] == expected and found.iloc[0] == pytest.approx(40)


def test_a_zone_goes_on_changing_its_clocks():
    months = pd.date_range("2021-02", periods=23, freq="MS", tz="America/Denver").astype(str)
    found = forecast(pd.DataFrame({"when": months[:20], "sales": VALUES[:20]}))
    assert list(found.index.astype(str)) == list(months[20:])


def test_a_fiscal_year_beside_calendar_months_is_refused():
    months = pd.period_range("2020-04", periods=23, freq="M")
    with pytest.raises(NtdeapError, match="the year turns here"):
        forecast(pd.DataFrame({"year": (months + 9).year, "month": months.month, "sales": VALUES}))


def every(step, count, kept, **options):
    times = pd.date_range("2021-03-01", periods=count, freq=step, **options)
    return times[kept(times)]


PATTERNS = {
    "office hours": every(
        "h", 800, lambda t: (t.hour >= 9) & (t.hour < 17) & (t.day_of_week < 5), tz="Europe/Oslo"
    ),
    "half Saturdays": every(
        "30min", 2000, lambda t: (t.hour >= 8) & (t.hour < np.where(t.day_of_week == 5, 12, 18))
    ),
    "three readings": every("10min", 5000, lambda t: t.strftime("%H%M").isin(["0710", "1230", "2100"])),
    "closed on Mondays": every("D", 120, lambda t: t.day_of_week > 0),
    "market days": every("D", 200, lambda t: t.day_of_week.isin([1, 3, 4])),
    "pay days": every("D", 900, lambda t: (t.day == 15) | t.is_month_end),
    "second Tuesdays": every("D", 1500, lambda t: (t.day_of_week == 1) & (t.day > 7) & (t.day <= 14)),
    "summers": every("MS", 130, lambda t: (t.month > 4) & (t.month < 10)),
    "no August": every("MS", 80, lambda t: t.month != 8).to_period("M"),
    "no Christmas Eve": every("D", 1041, lambda t: (t.day_of_week < 6) & ~((t.month == 12) & (t.day == 24))),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_of_times_continues(name):
    times = PATTERNS[name]
    series = pd.Series(np.random.default_rng(0).normal(50, 1, len(times)), times)
    fitted = NeuralTreeForecaster(1, generations=0).fit(series[:-15])
    assert list(fitted.predict(15).index) == list(times[-15:])
    assert list(fitted.predict(15, history=series[-24:-15]).index) == list(times[-15:])


def test_a_closed_day_keeps_the_weeks_rhythm_and_is_told_from_a_missing_one():
    days = pd.date_range("2021-01-04", "2023-12-31")
    sales = pd.Series(20.0 + 10 * days.day_of_week + np.random.default_rng(0).normal(0, 0.5, len(days)), days)
    sales = sales.mask((days.day_of_week == 6) | (days.strftime("%m%d") == "1222"))
    seen = sales[:"2023-12-20"].drop(pd.to_datetime(["2022-05-04"]))
    seen["2022-11-27"] = 70  # a Sunday
    with pytest.warns(UserWarning) as caught:
        fitted = NeuralTreeForecaster(generations=0).fit(seen)
    assert [str(warning.message)[:14] for warning in caught] == ["left out 1 of ", "interpolated 1"]
    pd.testing.assert_series_equal(
        fitted.predict(8), sales["2023-12-21":].dropna(), atol=2, check_freq=False, check_names=False
    )
    assert fitted.season_ == 6


def test_a_loggers_jitter_leaves_its_step_round():
    random = np.random.default_rng(0)
    times = pd.date_range("2024", periods=160, freq="min") + pd.to_timedelta(random.uniform(0, 3, 160), "s")
    series = pd.Series(np.sin(np.arange(160) / 5), times)
    forecast = NeuralTreeForecaster(generations=0).fit(series[:100]).predict(3, history=series[60:])
    assert list(np.diff(forecast.index)) == [np.timedelta64(1, "m")] * 2


def test_a_step_of_seconds_may_differ_a_little_from_the_models():
    def series(step):
        return pd.Series(np.sin(np.arange(60) / 5), pd.date_range("2024", periods=60, freq=step))

    fitted = NeuralTreeForecaster(generations=0).fit(series("59980ms"))
    assert len(fitted.predict(3, history=series("60s"))) == 3
    with pytest.raises(NtdeapError, match="advance by"):
        fitted.predict(3, history=series("50s"))


@pytest.mark.parametrize(("first", "count"), [("2020-03-30", 23), ("2021-02-28", 24)])
def test_a_late_day_of_the_month_outlasts_february(first, count):
    months = pd.period_range(first, periods=count + 3, freq="M")
    times = months.to_timestamp() + pd.to_timedelta(np.minimum(months.days_in_month, 30) - 1, "D")
    assert list(forecast(pd.Series(np.arange(count), times[:count])).index) == list(times[count:])


def test_local_hours_may_repeat_as_the_clocks_go_back():
    hours = pd.date_range("2023-11-04 12:00", periods=40, freq="h", tz="America/Chicago").tz_localize(None)
    with pytest.warns(UserWarning, match="dropped 1 of the rows"):
        assert forecast(pd.Series(np.arange(40), hours)).index[0] == hours[-1] + pd.Timedelta(hours=1)
    with pytest.raises(NtdeapError, match="same time and other values"):
        forecast(pd.Series(np.arange(40), hours + pd.Timedelta(days=30)))


@pytest.mark.parametrize("dated", [False, True])
def test_uneven_times_are_interpolated_to_even_ones(dated):
    seconds = np.random.default_rng(0).uniform(200, 400, 60).cumsum().round()
    times = pd.Timestamp("2024") + pd.to_timedelta(seconds, "s") if dated else pd.Index(seconds, name="t")
    with pytest.warns(UserWarning, match="uneven"):
        found = forecast(pd.Series(seconds / 10, times))
    ahead = (found.index - times[-1]).total_seconds() if dated else found.index - times[-1]
    np.testing.assert_allclose(ahead, [300, 600, 900], rtol=0.1)
    np.testing.assert_allclose(found, (seconds[-1] + ahead) / 10)


def test_labels_that_count_down_are_refused_in_an_index():
    with pytest.raises(NtdeapError, match="counts down"):
        forecast(pd.Series(VALUES, [f"round {k}" for k in range(23, 0, -1)]))


@pytest.mark.parametrize("space", [" ", "\xa0", "\u202f"])
def test_a_frames_time_of_day_may_have_a_no_break_space(space):
    times = pd.date_range("2024-01-01 20:00", periods=23, freq="h")
    columns = {"date": times.strftime("%Y-%m-%d"), "clock": times.strftime(f"%I:%M{space}%p"), "v": VALUES}
    assert list(forecast(pd.DataFrame(columns)[:20]).index) == list(times[20:])
