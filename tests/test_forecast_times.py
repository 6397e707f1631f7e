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
        ([*range(19), 19.5], "time 19.5: it comes 1.5 usual steps after"),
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
