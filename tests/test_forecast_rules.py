"""Growth, repeats and the newest values: what a simple rule gets right, the forecaster does too."""

import numpy as np
import pytest

from ntdeap import NeuralTreeForecaster

pytestmark = pytest.mark.filterwarnings("error")
SEEDS = pytest.mark.parametrize("seed", range(3))


def fit(series, **options):
    return NeuralTreeForecaster(generations=1, **options).fit(series)


@pytest.mark.parametrize("series", [3.0 ** np.arange(23), 1.4 ** np.arange(43) - 5, -(2.0 ** np.arange(30))])
def test_growth_beyond_the_range_of_logarithms_continues(series):
    np.testing.assert_allclose(fit(series[:-3]).predict(3), series[-3:], rtol=1e-3)


@SEEDS
def test_growth_from_zero_continues(seed):
    mean = 2 * 1.12 ** np.arange(55) - 2
    counts = np.round(mean * np.random.default_rng(seed).normal(1, 0.03, 55))[:50]
    np.testing.assert_allclose((fitted := fit(counts)).predict(5), mean[50:], rtol=0.15)
    lower, upper = fitted.predict_interval(1, level=0.99)
    assert lower < mean[50] < upper and upper - lower > 0.1 * mean[50]  # the noise grows with the level


@SEEDS
@pytest.mark.parametrize("sign", [1, -1])
def test_growth_that_slows_levels_off(seed, sign):
    mean = 900 + sign * 800 / (1 + np.exp((35 - np.arange(100)) / 8))
    forecast = fit(mean[:60] + np.random.default_rng(seed).normal(0, 4, 60)).predict(40)
    assert forecast[-1] == pytest.approx(mean[-1], abs=30)


@SEEDS
def test_an_old_collapse_does_not_spoil_the_next_year(seed):
    mean = np.tile(200 + 70 * np.cos(np.arange(12) * np.pi / 6), 12)
    share = np.interp(np.arange(144), [80, 81, 100, 108], [1, 0.05, 0.05, 1])
    series = (mean * share * np.random.default_rng(seed).normal(1, 0.02, 144))[:132]
    ours, repeat = (np.abs(x - mean[132:]).mean() for x in (fit(series).predict(12), series[-12:]))
    assert ours < 1.5 * repeat


def test_the_newest_values_are_never_replaced():
    random = np.random.default_rng(0)
    for rate in np.linspace(0.1, 0.4, 8):
        rising = np.exp(rate * np.arange(30)) * random.normal(1, 0.05, 30) - 3
        assert fit(rising).outliers_.empty and fit(-rising).outliers_.empty
    assert fit(np.append(random.normal(50, 1, 60), 90)).outliers_.empty


def test_a_floor_that_binds_is_named():
    with pytest.warns(UserWarning, match="floor of 0, first at step 3.*floor=None"):
        assert fit(np.arange(65.0, 4, -2)).predict(4) == pytest.approx([3, 1, 0, 0])
