"""Floors, outliers, recordings of different sizes, and forecasters that an older version stored."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ntdeap import NeuralTreeForecaster, NtdeapError, load_problem
from ntdeap.cli import main
from ntdeap.forecasting.history import History
from ntdeap.forecasting.preprocessing import find_season

DATA = Path(__file__).parent / "data"
STEPS = np.arange(108)
TRUTH = 300 + 2 * STEPS + np.array([5, -20, 0, 30, 10, -40, -10, 0, 25, -15, 0, 90])[STEPS % 12]
NOISY = (TRUTH + np.random.default_rng(3).normal(0, 4, 108))[:96]


def fit(series, inputs=None, **options):
    return NeuralTreeForecaster(**{"generations": 2} | options).fit(series, inputs)


def test_a_series_that_was_never_negative_stays_so_unless_the_floor_is_lifted():
    stock = np.maximum(150 - 3 * np.arange(51) + np.random.default_rng(0).normal(0, 2, 51), 0)
    fitted = fit(stock)
    lower, upper = fitted.predict_interval(20)
    assert fitted.predict(20).min() == lower.min() == 0 and (upper > 0).all()
    assert fit(stock, floor=None).predict(20)[-1] < -30
    assert fit(stock + 40, floor=25).predict_interval(20)[0].min() == 25
    assert fitted.predict(20, history=stock - 30)[-1] < -30
    assert fit(stock - 30).predict(60, history=stock[:25] - 30)[-1] < -30
    for floor, cause in (10, "below the floor of 10"), ("low", "floor must be"):
        with pytest.raises(NtdeapError, match=cause):
            fit(stock, floor=floor)


@pytest.mark.parametrize(
    "spoilt",
    [
        {30: 0},
        {94: 100},
        {84: 1e6},
        {0: -999},
        {70: 90, 71: 120, 72: 150},
        {10: 700, 50: 20, 88: 2000},
    ],
    ids=str,
)
def test_a_few_outliers_are_named_and_hardly_matter(spoilt):
    series = pd.Series(NOISY, pd.period_range("2015-01", periods=96, freq="M"), copy=True)
    series.iloc[list(spoilt)] = list(spoilt.values())
    with pytest.warns(UserWarning, match=f"outlier.* at time {series.index[min(spoilt)]}"):
        fitted = fit(series)
    assert fitted.season_ == 12 and list(fitted.outliers_["time"]) == list(series.index[list(spoilt)])
    np.testing.assert_allclose(fitted.predict(12), fit(NOISY).predict(12), atol=8)
    with pytest.warns(UserWarning, match="outlier"):
        assert fitted.predict(12, history=series).equals(fitted.predict(12))
    assert fit(series, keep_outliers=True).outliers_.empty


def test_what_only_looks_like_an_outlier_is_kept():
    random = np.random.default_rng(0)
    offers = np.isin(np.arange(200), [20, 75, 130, 171]).astype(float)
    cases = [
        (NOISY + 200 * (STEPS[:96] >= 93), None),
        (50 + random.normal(size=200) + 40 * np.roll(offers, 1), offers),
        (random.poisson(0.05, 300), None),
        (100 + random.normal(size=300) + 50 * (np.arange(300) % 30 == 7), None),
        (1.3 ** np.arange(40), None),
        (np.arange(40) ** 3, None),
        (load_problem("laser", lags=1, step=1).y, None),
    ]
    assert [len(fit(*case, generations=0).outliers_) for case in cases] == [0] * len(cases)


def test_a_missing_value_is_filled_in_by_its_season():
    with pytest.warns(UserWarning, match="interpolated 1"):
        forecast = fit(np.where(STEPS[:96] == 95 - 12, np.nan, NOISY)).predict(12)
    np.testing.assert_allclose(forecast, fit(NOISY).predict(12), atol=5)


@pytest.mark.parametrize(
    "shops", [[(5, 0.5), (80_000, 4000)], [(4, 2), (300, 17), (20_000, 140)], [(500, 2), (500, 60)]], ids=str
)
def test_each_recording_is_forecast_on_its_own_scale(shops, tmp_path):
    random = np.random.default_rng(0)
    recordings = [random.normal(level, noise, 120) for level, noise in shops]
    fit(recordings).save(tmp_path / "m.json")
    loaded = NeuralTreeForecaster.load(tmp_path / "m.json")
    for recording, (level, noise) in zip(recordings, shops, strict=True):
        lower, upper = loaded.predict_interval(5, history=recording)
        np.testing.assert_allclose(loaded.predict(5, history=recording), level, atol=1.2 * noise)
        np.testing.assert_allclose(upper - lower, 3.3 * noise, rtol=0.35)


def test_shops_of_different_sizes_are_scaled_beside_their_offers():
    random = np.random.default_rng(0)
    offers = [1.0 * (random.random(150) < 0.2) for _ in range(2)]
    sales = [size * (1 + u + random.normal(0, 0.05, 150)) for size, u in zip((10, 900), offers, strict=True)]
    forecast = fit(sales, offers).predict(2, future=[1, 0], history=sales[0], inputs=offers[0])
    np.testing.assert_allclose(forecast, [20, 10], rtol=0.05)


def test_runs_of_one_system_at_different_sizes_are_not_scaled():
    inputs = [size * np.random.default_rng(size).normal(size=150) for size in (1, 30)]
    outputs = [np.convolve(u, 0.5 ** np.arange(40))[:150] for u in inputs]
    assert fit(outputs, inputs, lags=1, input_lags=0).formula(3).startswith("x[t] = 0.5*x[t-1] + ")


def test_the_command_names_outliers_and_takes_a_floor(tmp_path, capsys):
    values = np.where(STEPS[:40] == 25, 900, 82 - 2 * STEPS[:40] + STEPS[:40] % 3 / 4)
    pd.DataFrame({"year": 1980 + STEPS[:40], "stock": values}).to_csv(tmp_path / "a.csv", index=False)
    for options, negative, named in (
        ([], False, True),
        (["--floor", "none"], True, True),
        (["--keep-outliers"], False, False),
    ):
        assert main(["forecast", str(tmp_path / "a.csv"), "--generations", "1", *options]) == 0
        output, report = capsys.readouterr()
        assert (",-" in output, "900 at time 2005" in report) == (negative, named)


def test_a_search_that_will_plainly_lose_is_stopped():
    assert len(NeuralTreeForecaster().fit(NOISY).model_.logbook) <= 9


@pytest.mark.parametrize("name", ["dated", "tree"])
def test_a_forecaster_of_file_version_1_predicts_as_it_did(name):
    """The dated history lacks its Sundays, has an outlier, and heads below 0."""
    then = json.loads((DATA / "forecaster-v1-results.json").read_text())[name]
    history = pd.Series(
        then["history"], pd.to_datetime(then["times"]) if name == "dated" else range(195, 200)
    )
    loaded = NeuralTreeForecaster.load(DATA / f"forecaster-v1-{name}.json")
    with warnings.catch_warnings(action="ignore"):
        found = loaded.predict(12, history=history), *loaded.predict_interval(12, history=history)
    # Older releases of SciPy give Student's quantiles to only 8 digits.
    np.testing.assert_allclose(found, [then["forecast"], then["lower"], then["upper"]], rtol=1e-7)
    assert str(found[0].index[-1]) == then["last"]


def test_a_cycle_whose_troughs_reach_zero_has_no_outliers_there():
    random = np.random.default_rng(0)
    counts = np.round(np.exp(3 + 2.5 * np.sin(np.arange(200) * np.pi / 5) + random.normal(0, 0.2, 200)))
    counts[[27, 118]] = 0
    assert fit(counts, season=10).outliers_.empty
    counts[102] = 0  # a peak
    with pytest.warns(UserWarning, match="replaced 1 outlier"):
        fit(counts, season=10)


def test_masked_values_are_missing():
    gaps = np.arange(96) % 9 == 4
    with pytest.warns(UserWarning, match="interpolated 11"):
        masked, blank = (
            fit(np.ma.array(np.where(gaps, 1e20, NOISY), mask=gaps)),
            fit(np.where(gaps, np.nan, NOISY)),
        )
    np.testing.assert_array_equal(masked.predict(3), blank.predict(3))


def test_the_wandering_of_a_driven_integrator_is_no_season():
    for seed in range(12):
        flow = np.repeat(np.random.default_rng(seed).normal(size=80), 10)
        history = History(
            np.column_stack([flow.cumsum(), flow]), ("level", "flow"), 1, (800,), np.zeros((800, 2), bool)
        )
        assert find_season(history) == 1
