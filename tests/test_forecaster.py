"""`NeuralTreeForecaster`, from fit to forecast and file."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ntdeap import (
    Input,
    Model,
    NeuralTree,
    NeuralTreeForecaster,
    NtdeapError,
    lag_windows,
    load_model,
    pi,
    sigma,
)
from ntdeap.export import to_python
from ntdeap.forecasting.baselines import forms_of
from ntdeap.forecasting.history import History, Lag, Windows
from ntdeap.forecasting.one_step import OneStepSearch, embed
from ntdeap.forecasting.plan import Plan
from ntdeap.forecasting.preprocessing import find_season
from ntdeap.forecasting.recursion import Recursion
from ntdeap.model.prediction import predict


def forecaster(lags=None, **options):
    return NeuralTreeForecaster(lags, **{"generations": 4, "max_weights": 16} | options)


def history_of(*recordings, n_targets=1):
    values = np.concatenate(recordings).reshape(sum(map(len, recordings)), -1)
    names = tuple("xuv"[: values.shape[1]])
    return History(values, names, n_targets, tuple(map(len, recordings)), np.zeros(values.shape, bool))


def logistic_map(length, start=0.3, noise=0.0, rate=3.9):
    x = [start]
    while len(x) < length:
        x.append(rate * x[-1] * (1 - x[-1]))
    return x + np.random.default_rng(0).normal(0, noise, length)


def sales(length=132):
    """Monthly growth, with swings that grow along with it."""
    months, noise = np.arange(length), np.random.default_rng(1).normal(0, 0.02, length)
    swing = np.array([-2, -3, 0, 0, 1, 2, 4, 3, 0, -1, -3, 2])[months % 12] / 15
    return 100 * np.exp(0.012 * months + swing + noise)


def driven(length, seed=0):
    u, y = np.random.default_rng(seed).normal(size=length), np.zeros(length)
    for t in range(2, length):
        y[t] = 0.6 * y[t - 1] + 2 * u[t - 2]
    return y, u


@pytest.fixture(scope="module")
def chaos():
    return forecaster(2, generations=15).fit(logistic_map(300, noise=0.005))


@pytest.fixture(scope="module")
def business():
    return forecaster(max_weights=25).fit(sales()[:120])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 150), st.integers(1, 9))
def test_the_kernel_agrees_with_one_prediction_after_another(seed, n_origins, steps):
    random, terms = np.random.default_rng(seed), (Lag(0, 1), Lag(1, 3), Lag(2, 0), Lag(2, 2))
    a, b, c, d = (Input(k, random.normal(), centre=0.1 * k, scale=1 + k) for k in range(4))
    tree = NeuralTree.of(sigma(a, pi(b, c), bias=0.2), sigma(a, b, d, activation="tanh", weight=3))
    bounds = np.array([[-1.5], [2.0]])
    model = Model(
        tree, tuple("abcd"), input_bounds=bounds.repeat(4, 1), output_bounds=bounds.repeat(2, 1) / 2
    )
    values, origins = random.normal(size=(40, 3)), random.integers(3, 31, n_origins)
    copies, each = np.repeat(values[None], n_origins, axis=0), np.arange(n_origins)
    for step in range(steps):
        rows = np.column_stack([copies[each, origins + step - lag, column] for column, lag in terms])
        copies[each, origins + step, :2] = model.predict(rows)
    expected = copies[each[:, None], origins[:, None] + np.arange(steps), :2]
    np.testing.assert_allclose(
        Recursion(model, terms).run(history_of(values, n_targets=2), origins, steps), expected, atol=1e-12
    )


@pytest.mark.parametrize("units", [(), (1.0,), (100.0,)])
def test_a_tree_of_differences_is_the_same_function_of_raw_lags(units):
    terms = tuple(Lag(0, lag) for lag in range(1, 16))
    plan = Plan(history_of(sales()), terms, units, 12, 12, 12, 0.8, 40, simulates=False)
    tree = NeuralTree.of(
        sigma(Input(0, 0.4, centre=1, scale=2), sigma(Input(1), activation="tanh", weight=0.1))
    )
    X = lag_windows(sales(), 15).X
    z = np.log(X / units[0]) if units else X
    changes = z[:, :2] - z[:, 1:3] - z[:, 12:14] + z[:, 13:15]
    expected = z[:, 0] + z[:, 11] - z[:, 12] + predict(tree, changes)[:, 0]
    model = embed(tree, plan, forms_of(plan)[-1]).model
    np.testing.assert_allclose(model.predict(X), units[0] * np.exp(expected) if units else expected)
    assert model.n_weights == tree.n_weights


def test_nothing_after_the_origin_matters(chaos):
    values = logistic_map(200, 0.6)[:, None]
    changed = np.vstack([values[:100], -values[100:]])
    paths = [
        Recursion(chaos.model_, (Lag(0, 1), Lag(0, 2))).run(history_of(v), np.array([100]), 20)
        for v in (values, changed)
    ]
    forecast = chaos.predict(horizon=20, history=values[:100, 0])
    assert forecast.shape == (20,)
    assert forecast.tolist() == paths[0].ravel().tolist() == paths[1].ravel().tolist()


@pytest.mark.parametrize("series", [sales(), logistic_map(190)])
def test_held_out_values_do_not_touch_what_the_backtest_fits(series, monkeypatch):
    judged = []
    monkeypatch.setattr("ntdeap.forecasting.selection.choose", lambda *given: judged.append(given))
    for values in series, np.append(series[:-15], 3 * series[-15:]):
        forecaster(13).fit(values)
    first, second = ([each.stages[plan.cut].model for each in (line, *trees)] for plan, line, trees in judged)
    assert [model.tree for model in first] == [model.tree for model in second]
    assert all(np.array_equal(a.output_bounds, b.output_bounds) for a, b in zip(first, second, strict=True))


def test_integers_give_what_floats_give_at_any_horizon():
    counts = sales().round().astype(int)
    whole, real = forecaster(13).fit(counts.tolist()), forecaster(13).fit(counts.astype(float))
    longest = real.predict(13)
    assert (longest % 1).any()
    for horizon in 1, 7, 13, 13:
        assert whole.predict(horizon=horizon).tolist() == longest[:horizon].tolist()


def test_no_window_crosses_from_one_recording_to_the_next():
    recordings = [logistic_map(40, start) for start in (0.1, 0.25, 0.4, 0.55, 0.7)]
    history = Windows(history_of(*recordings), (Lag(0, 1), Lag(0, 2)))
    windows = history.lags(history.rows())
    np.testing.assert_array_equal(windows, np.vstack([lag_windows(r, 2).X for r in recordings]))
    assert np.isnan(history.outcomes(np.array([38]), 4)).ravel().tolist() == [False, False, True, True]
    fitted = forecaster(1, generations=15).fit(recordings)  # one crossing would spoil an exact fit
    np.testing.assert_allclose(fitted.predict(5), logistic_map(45, 0.7)[40:], atol=1e-4)


def test_a_noisy_logistic_map_is_learnt_and_stays_bounded(chaos):
    forecast = chaos.predict(horizon=500)
    assert not chaos.linear_ and -0.1 < forecast.min() < forecast.max() < 1.1
    assert chaos.backtest_.loc[1, "chosen"] < 0.2 * chaos.backtest_.loc[1, ["linear", "naive"]].min()
    assert [member.n_weights for member in chaos.front_ if member.chosen] == [chaos.n_weights_]


def test_divergence_is_seen_with_and_without_guards():
    plan = Plan(history_of(logistic_map(100)), (Lag(0, 1),), (), 1, 10, 10, 0.8, 40, simulates=False)
    for slope, bounds in (0.9, None), (1.1, None), (0.9, [[-1], [2]]), (1.1, [[-1], [2]]):
        model = Model(
            NeuralTree.of(sigma(Input(0, slope))), ("x",), output_bounds=bounds and np.array(bounds)
        )
        assert plan.diverges(Recursion(model, plan.terms)) == (slope > 1)


def test_a_close_fit_that_diverges_restarts_the_search_once_and_is_not_chosen(monkeypatch):
    jitters, problem = [], OneStepSearch._problem
    monkeypatch.setattr(
        OneStepSearch, "_problem", lambda *given: jitters.append(given[-1]) or problem(*given)
    )
    monkeypatch.setattr(Plan, "diverges", lambda _, each, end=1: each.model.output_bounds is not None)
    fitted = forecaster(1, generations=20).fit(logistic_map(200, noise=0.0005))
    assert fitted.linear_ and len(jitters) == 2 and jitters[0] == 0 < jitters[1]


def test_trend_and_growing_swings_are_followed(business):
    assert business.season_ == 12 and business.formula().startswith("x[t] = exp(")
    assert "log(x[t-12])" in business.formula() and business.n_weights_ <= 25
    np.testing.assert_allclose(business.predict(12), sales()[120:], rtol=0.08)


def test_a_nonlinear_rule_is_found_on_top_of_a_trend():
    series = np.cumsum(logistic_map(305))
    fitted = forecaster(2, generations=20, horizon=3).fit(series[:300])
    assert not fitted.linear_
    np.testing.assert_allclose(fitted.predict(2), series[300:302], atol=0.05)


@pytest.mark.parametrize("period", [1, 4, 7, 12, 24, 52])
def test_seasons_are_found(period):
    random = np.random.default_rng(period)
    series = np.resize(random.normal(size=period), 320) + random.normal(0, 0.3, 320).cumsum()
    assert find_season(history_of(series)) == period


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        ([0] * 30, [0, 0]),
        ([7e22] * 30, [7e22] * 2),
        (1e-23 * np.arange(30), [30e-23, 31e-23]),
        (1e9 + np.arange(60), [1e9 + 60, 1e9 + 61]),
        ([1, 5, 2] * 12, [1, 5]),
        (1.05 ** np.arange(60), 1.05 ** np.array([60, 61])),
    ],
)
def test_plain_series_are_continued(series, expected):
    atol = 1e-2 * np.ptp(series)
    np.testing.assert_allclose(forecaster().fit(series).predict(2), expected, rtol=1e-12, atol=atol)


@pytest.mark.parametrize("max_weights", [1, 2, 5])
def test_max_weights_binds_every_candidate(max_weights):
    fitted = forecaster(max_weights=max_weights).fit(sales())
    trees = forecaster(3, max_weights=max_weights, generations=12).fit(logistic_map(200, noise=0.01))
    assert max(member.n_weights for member in fitted.front_ + trees.front_) <= max_weights


def test_intervals_cover_about_their_level_and_widen():
    walk = np.random.default_rng(0).normal(size=4000).cumsum()
    fitted, inside = forecaster(2, horizon=6).fit(walk[:1000]), []
    for origin in range(1000, 3990, 20):
        lower, upper = fitted.predict_interval(6, history=walk[:origin])
        inside.append((lower < walk[origin : origin + 6]) & (walk[origin : origin + 6] < upper))
    assert 0.85 < np.mean(inside) < 0.95
    lower, upper = fitted.predict_interval(300, level=0.5)
    assert (np.diff(upper - lower) > -1e-9).all() and (upper - lower)[0] == pytest.approx(1.35, rel=0.15)


def test_the_backtests_naive_errors_are_those_of_the_last_fifth():
    series = sales(112)
    table = forecaster(12, horizon=3).fit(series).backtest_
    assert table.loc[2, "naive"] == pytest.approx(np.sqrt(np.mean((series[93:] - series[91:-2]) ** 2)))
    assert table.loc[1, "seasonal naive"] == pytest.approx(
        np.sqrt(np.mean((series[92:] - series[80:-12]) ** 2))
    )


def test_outside_inputs():
    y, u = driven(210)
    fitted = forecaster(2, input_lags={"u": [1, 2]}).fit(y[:200], u[:200])
    assert fitted.lags_ == {"x": [1], "u": [2]}
    np.testing.assert_allclose(fitted.predict(10, future=u[200:208]), y[200:], atol=1e-4)
    np.testing.assert_allclose(fitted.predict(2), y[200:202], atol=1e-4)
    np.testing.assert_allclose(fitted.predict(5, history=y[:50], inputs=u), y[50:55], atol=1e-4)
    with pytest.raises(NtdeapError, match="needs 8 future values of the outside input 'u', but 3 are given"):
        fitted.predict(10, future=u[200:203])
    with pytest.raises(NtdeapError, match="also needs the history of u"):
        fitted.predict(1, history=y)


def test_several_variables_are_matched_by_name():
    angles = 0.37 * np.arange(125)
    frame = pd.DataFrame({"a b": np.cos(angles), "c": 5 * np.sin(angles)})
    fitted = forecaster(1).fit(frame[:120])
    pd.testing.assert_frame_equal(fitted.predict(5), frame[120:], atol=1e-4)
    pd.testing.assert_frame_equal(
        fitted.predict(5, history=frame[["c", "a b"]][:50]), frame[50:55], atol=1e-4
    )
    assert len(fitted.formula().splitlines()) == 2 and ("c", "naive") in fitted.backtest_
    assert len(fitted.plot(5).axes) == 2


@pytest.mark.parametrize("name", ["chaos", "business"])
def test_a_saved_forecaster_continues_new_history_and_exports(name, request, tmp_path):
    fitted, path = request.getfixturevalue(name), tmp_path / "model.json"
    history = sales() if name == "business" else logistic_map(9, 0.8)
    fitted.save(path)
    for twin in NeuralTreeForecaster.load(path), pickle.loads(pickle.dumps(fitted)):
        np.testing.assert_array_equal(*(f.predict_interval(70, history=history) for f in (twin, fitted)))
        assert twin.formula() == fitted.formula() and twin.backtest_.equals(fitted.backtest_)
    with pytest.raises(NtdeapError, match="history="):
        NeuralTreeForecaster.load(path).predict(3)
    exec(to_python(load_model(path)), exported := {})
    row = {f"x[t-{lag}]": history[-lag] for lag in fitted.lags_["x"]}
    assert exported["predict"](row) == pytest.approx(fitted.predict(1, history=history)[0], rel=1e-9)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("terms", [[0, 0], [0, 2]]),
        ("terms", [[0, 1], [5, 2]]),
        ("terms", [[0, 1]]),
        ("names", []),
        ("horizon", 0),
        ("backtest", {"naive": [[1, 2]]}),
        ("spread", {"deviations": [[1]], "trials": [1, 1], "growth": [1], "logged": False}),
        ("spread", None),
    ],
)
def test_a_damaged_section_is_refused(chaos, tmp_path, key, value):
    section = json.loads(json.dumps(chaos.model_.sections["forecast"])) | {key: value}
    replace(chaos.model_, sections={"forecast": section}).save(tmp_path / "m.json")
    with pytest.raises(NtdeapError, match="the forecast section"):
        NeuralTreeForecaster.load(tmp_path / "m.json")


@pytest.mark.parametrize(
    ("series", "options", "cause"),
    [
        ([], {}, "shape"),
        ([1.0], {}, "more than one value"),
        ([1, 2, 3], {}, "too few"),
        (range(10), {"lags": 8}, "too few for a lag of 8"),
        (range(10), {"lags": 10**12}, "needs a series"),
        (range(30), {"lags": [0, 1]}, "lag"),
        (range(30), {"season": 0}, "season"),
        (range(30), {"horizon": 2.5}, "horizon"),
        (range(9), {"max_time": -1}, "max_time"),
        (range(30), {"max_weights": 0}, "max_weights"),
        (range(30), {"input_lags": 2}, "no outside inputs"),
        ([1, 2, np.inf] * 9, {}, "row 2"),
        ([1, 2, "n"] * 9, {}, "'n' is not a number"),
        ([1, *[np.nan] * 30, 1], {}, "too many to fill"),
    ],
)
def test_bad_input_is_named(series, options, cause):
    with pytest.raises(NtdeapError, match=cause):
        forecaster(**options).fit(series)


def test_bad_requests_are_named(business):
    for options, cause in (
        ({"horizon": 0}, "horizon"),
        ({"horizon": 10**9}, "horizon"),
        ({"level": 90}, "level"),
        ({"history": [1, 2]}, "steps back"),
        ({"history": -sales()}, "logarithms"),
        ({"future": [1]}, "no outside inputs"),
    ):
        with pytest.raises(NtdeapError, match=cause):
            business.predict_interval(**options)
    with pytest.raises(NotFittedError):
        clone(business).predict(3)
