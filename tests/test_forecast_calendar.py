"""The calendar's effects: found where they are, kept in the file, and no bar to gaps."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ntdeap import NeuralTreeForecaster, NtdeapError

pytestmark = pytest.mark.filterwarnings("ignore:interpolated", "ignore:the times are uneven")


def fit(series, inputs=None, **options):
    return NeuralTreeForecaster(generations=0, **options).fit(series, inputs)


def noisy(mean, noise, seed=0):
    return mean + np.random.default_rng(seed).normal(0, noise, mean.shape)


def rms(forecast, mean):
    return np.sqrt(np.mean(np.square(forecast - mean.loc[forecast.index])))


def office(times):
    return pd.Series(
        30 + np.where(times.day_of_week < 5, 40, 5) * np.sin(times.hour * np.pi / 24) ** 4, times
    )


@pytest.fixture(scope="module")
def payroll():
    days = pd.date_range("2021-02-01", "2023-06-30")
    mean = pd.Series(
        200 + 90.0 * days.is_month_end + 60 * (days.day == 15) - 30 * (days.day_of_week == 2), days
    )
    return fit(noisy(mean, 3)[:"2023-03-20"]), mean


def test_days_of_the_month_are_effects_and_no_outliers(payroll):
    fitted, mean = payroll
    assert fitted.outliers_.empty and (fitted.predict(100) - mean).abs().max() < 6
    assert fitted.calendar_["x"]["day of the month"][[14, 30]].tolist() == pytest.approx([60, 90], abs=4)
    lower, upper = fitted.predict_interval(100)
    np.testing.assert_allclose(upper - lower, 10, rtol=0.35)
    assert fitted.backtest_["chosen"].max() < 4 < 20 < fitted.backtest_["naive"].min()


def test_the_file_keeps_the_calendar_and_needs_dates(payroll, tmp_path):
    fitted, mean = payroll
    fitted.save(tmp_path / "m.json")
    loaded, history = NeuralTreeForecaster.load(tmp_path / "m.json"), noisy(mean, 3, seed=1)
    assert loaded.predict(40, history=history).equals(fitted.predict(40, history=history))
    assert loaded.formula().startswith("x[t] = adjusted_x[t] + calendar[t]\n")
    with pytest.raises(NtdeapError, match="needs dates"):
        loaded.predict(3, history=history.to_numpy())
    with pytest.raises(NtdeapError, match="knows no calendar"):
        loaded.export("c")


@pytest.mark.parametrize("change", [{"tables": {"tide": [1]}}, {"tables": {"date": ["a"]}}, {"names": [1]}])
def test_damaged_effects_are_refused(payroll, tmp_path, change):
    section = json.loads(json.dumps(payroll[0].model_.sections["forecast"]))
    section["preprocessing"]["effects"][0] |= change
    replace(payroll[0].model_, sections={"forecast": section}).save(tmp_path / "m.json")
    with pytest.raises(NtdeapError, match="the forecast section"):
        NeuralTreeForecaster.load(tmp_path / "m.json")


@pytest.mark.parametrize("lost", [0, 0.4, 0.65])
def test_the_week_follows_the_local_clock_whatever_is_missing(lost):
    mean = office(pd.date_range("2024-02-12", periods=24 * 7 * 10, freq="h", tz="Europe/Madrid"))
    seen = noisy(mean, 1)[:-168]
    assert rms(fit(seen[np.random.default_rng(1).random(len(seen)) >= lost]).predict(150), mean) < 1


def test_steps_that_restart_each_year_follow_the_time_of_year():
    def greenness(days):
        return pd.Series(0.5 - 0.3 * np.cos(2 * np.pi * days.day_of_year / 365.25), days)

    days = pd.date_range("2015", "2022-08-01")
    forecast = fit(noisy(greenness(days[days.day_of_year % 16 == 1]), 0.02)).predict(23)
    assert rms(forecast, greenness(forecast.index)) < 0.03


def test_several_recordings_and_targets_have_effects():
    mean = office(pd.date_range("2024-05-06", periods=24 * 40, freq="h"))
    means = [pd.DataFrame({"a": size * mean, "b": size * (100 - mean)}) for size in (1, 50)]
    fitted = fit([m * noisy(np.ones(m.shape), 0.02, k) for k, m in enumerate(m[:-72] for m in means)])
    assert set(fitted.calendar_) == {"a", "b"}
    np.testing.assert_allclose(fitted.predict(72), means[1][-72:], rtol=0.05)


def test_outside_inputs_work_beside_the_calendar(payroll):
    offers = pd.Series(np.random.default_rng(2).random(len(payroll[1])) < 0.2, payroll[1].index, name="offer")
    mean = payroll[1] + 25 * offers
    assert rms(fit(noisy(mean, 3)[:-40], offers, horizon=14).predict(40), mean) < 4


@pytest.mark.parametrize("seed", range(2))
def test_an_inputs_effect_may_vary_with_the_calendar(seed, tmp_path):
    days = pd.date_range("2024", periods=220)
    heat = pd.Series(np.random.default_rng(seed).uniform(-1, 1, len(days)), days, name="heat")
    mean = (20 + (days.day_of_week > 4) * (60 + 15 * heat)).rename("x")
    forecaster = NeuralTreeForecaster(horizon=1, input_lags=0, generations=5, random_state=seed)
    forecaster.fit(noisy(mean, 1, seed + 2)[:-28], heat).save(tmp_path / "m.json")
    loaded = NeuralTreeForecaster.load(tmp_path / "m.json")
    assert "time_of_week_effect[t]" in loaded.formula() and set(loaded.lags_) == {"x", "heat"}
    assert rms(loaded.predict(28, history=mean[:-28], inputs=heat), mean) < 2  # near 4 if they only add


def test_held_out_rows_do_not_set_the_effects_that_are_backtested(payroll):
    mean = payroll[1] + 80 * ((payroll[1].index.day == 7) & (payroll[1].index >= "2023-01-20"))
    assert fit(noisy(mean, 3), keep_outliers=True).backtest_.loc[1, "chosen"] > 12


@pytest.mark.parametrize("seed", range(4))
def test_a_random_walk_has_no_calendar(seed):
    walk = pd.Series(
        np.random.default_rng(seed).normal(size=900).cumsum(), pd.date_range("2020", periods=900)
    )
    assert not fit(walk).calendar_


def test_two_dated_years_show_their_season():
    mean = pd.Series(
        np.tile([5, 1, 9, 14, 20, 26, 31, 30, 22, 15, 8, 40.0], 3),
        pd.period_range("2020-01", periods=36, freq="M"),
    )
    assert rms(fit(noisy(mean, 1)[:24]).predict(12), mean) < 2.5
