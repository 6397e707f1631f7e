"""The losses in the kernels, against scikit-learn and scipy."""

import json
import pickle
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from scipy import special
from sklearn import linear_model, metrics
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ntdeap
from ntdeap import Input, Loss, NeuralTree, Problem, load_loss, sigma
from ntdeap.cli import main
from ntdeap.engine.dataset import Dataset
from ntdeap.kernels.arrays import pack
from ntdeap.kernels.evaluate import measure_trees
from ntdeap.kernels.marquardt import FitRule, fit_weights
from ntdeap.model.baseline import linear_baseline
from ntdeap.model.prediction import predict
from ntdeap.studies import Evolution, Study
from ntdeap.testing import check_loss
from ntdeap.trees.flat import flatten, unflatten

LOSSES = {name: load_loss(name) for name in ("squared", "relative", "absolute", "poisson")}
LOSSES |= {"huber": load_loss("huber", delta=15), "quantile": load_loss("quantile", level=0.9)}
REFERENCES = {
    "squared": metrics.mean_squared_error,
    "relative": metrics.mean_gamma_deviance,
    "absolute": metrics.mean_absolute_error,
    "poisson": metrics.mean_poisson_deviance,
    "huber": lambda y, outputs: special.huber(15, outputs - y).mean(),
    "quantile": lambda y, outputs: metrics.mean_pinball_loss(y, outputs, alpha=0.9),
}
PEERS = {
    "squared": linear_model.LinearRegression(),
    "relative": linear_model.GammaRegressor(alpha=0, tol=1e-9),
    "absolute": linear_model.QuantileRegressor(alpha=0),
    "poisson": linear_model.PoissonRegressor(alpha=0, tol=1e-9),
    "quantile": linear_model.QuantileRegressor(quantile=0.9, alpha=0),
}
EXPECTILE = Loss(
    lambda p, y, level: np.where(p > y, 1 - level, level) * (p - y) ** 2,
    lambda p, y, level: np.where(p > y, 1 - level, level) * 2 * (p - y),
    parameter=0.8,
    centred=True,
    unit_power=2,
)


def positive_rows(n_rows=400, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.uniform(0, 1, (n_rows, 2))
    return X, (20 + X @ [300, 80]) * generator.gamma(20, 1 / 20, n_rows)


def line(dataset, bias):
    return NeuralTree([dataset.root, *sigma(*(x.replace(weight=0.01) for x in dataset.inputs), bias=bias)])


def fitted(dataset, tree, loss=None, steps=100):
    nodes, starts = pack([flatten(tree)])
    rows = dataset.exact_rows(dataset.n_blocks, (), loss)
    assert fit_weights(rows, nodes, starts, FitRule(steps, 0.0, 1e-12, 1e-6), np.empty(0)).all()
    return unflatten(nodes.tobytes(), dataset.root, [x.name for x in dataset.inputs])


@pytest.mark.parametrize("own", ["squared", "relative"])
@pytest.mark.parametrize("other", LOSSES)
def test_any_loss_can_be_measured_over_the_same_blocks(own, other):
    X, y = positive_rows()
    dataset, loss = Dataset(Problem(X, y, loss=own), "standard"), LOSSES[other].for_targets(y)
    tree = line(dataset, 0.8)
    reference = REFERENCES[other](y, predict(tree, X)[:, 0])
    assert loss.mean(predict(tree, X), y) == pytest.approx(reference, rel=1e-9)
    for rows, tolerance in (dataset.rows, 1e-5), (dataset.exact_rows, 1e-9):
        reals, _ = measure_trees(rows(dataset.n_blocks, (), loss), *pack([flatten(tree)]))
        unit = dataset.root.scales[0] ** loss.unit_power
        assert reals[0, 0] * unit == pytest.approx(reference, rel=tolerance)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("start", [1.0, -3.0])
def test_a_relative_fit_solves_the_gamma_equations_from_either_sign(sign, start):
    X, y = positive_rows()
    dataset = Dataset(Problem(X, sign * y, loss="relative"), "standard")
    mean = sign * predict(fitted(dataset, line(dataset, start)), X)[:, 0]
    scores = np.c_[np.ones(len(X)), X].T @ ((y - mean) / mean**2)
    np.testing.assert_allclose(scores, 0, atol=1e-5)


@pytest.mark.parametrize("name", ["absolute", "quantile", "huber"])
def test_reweighting_reaches_the_least_loss(name):
    X, y = positive_rows()
    y[::10] += 5000
    problem = Problem(X, y, loss=LOSSES[name])
    dataset = Dataset(problem, "standard")
    found = problem.loss.mean(predict(fitted(dataset, line(dataset, 0.0)), X), y)
    assert found == pytest.approx(problem.loss.mean(linear_baseline(problem).outputs(X), y), rel=1e-3)


@pytest.mark.parametrize("name", PEERS)
def test_the_baseline_is_scikit_learns_linear_model(name):
    X, y = positive_rows()
    weights = np.random.default_rng(1).uniform(0, 3, len(y))
    expected = PEERS[name].fit(X, y, sample_weight=weights).predict(X)
    awkward = np.c_[X[:, 0] * 1e-6, X[:, 1] + 1e4, X[:, 1], np.full(len(X), 0.1)]
    problem = Problem(awkward, np.c_[y, 3 * y], row_weights=weights, loss=LOSSES[name])
    found = linear_baseline(problem).outputs(awkward)
    for outputs in (
        found[:, 0],
        found[:, 1] / 3,
    ):  # a kink leaves a nearly flat floor, so the losses are compared
        least = LOSSES[name].mean(expected, y, weights)
        assert LOSSES[name].mean(outputs, y, weights) == pytest.approx(least, rel=1e-4)


def test_the_huber_baseline_is_scikit_learns_at_the_same_delta():
    X, y = positive_rows()
    peer = linear_model.HuberRegressor(alpha=0, tol=1e-9, max_iter=1000).fit(X, y)
    problem = Problem(X, y, loss=load_loss("huber", delta=peer.epsilon * peer.scale_))
    np.testing.assert_allclose(linear_baseline(problem).predict(X), peer.predict(X), rtol=1e-4)


@pytest.mark.parametrize("edges", [[200], [150, 280]])
def test_the_baseline_for_classes_is_logistic_regression(edges):
    X, y = positive_rows()
    labels = np.digitize(y, edges)
    problem = Problem(X, np.eye(3)[labels] if len(edges) > 1 else labels, loss="log")
    with mock.patch("ntdeap.model.baseline.PRIOR_ROUNDS", 0):
        found = linear_baseline(problem).predict_proba(X)
    peer = make_pipeline(StandardScaler(), linear_model.LogisticRegression(tol=1e-9)).fit(X, labels)
    np.testing.assert_allclose(found, peer.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("signal", [0, 2, 50])
def test_the_baseline_for_classes_is_near_the_best_of_any_penalty(signal):
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 10))
    y = (signal * X[:, 0] + random.logistic(size=2000) > 0).astype(int)
    peers = [linear_model.LogisticRegression(C=C).fit(X[:100], y[:100]) for C in np.logspace(-3, 3, 7)]
    ours = linear_baseline(Problem(X[:100], y[:100], loss="log"))
    own, *tuned = (log_loss(y[100:], model.predict_proba(X[100:])) for model in [ours, *peers])
    assert own < min(tuned) + 0.06


@pytest.mark.parametrize("loss", [*LOSSES.values(), "log", "huber", EXPECTILE], ids=str)
def test_losses_conform(loss):
    check_loss(loss)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"slope": lambda p, y, _: p - y}, "slope is not the derivative"),
        ({"value": lambda p, y, _: np.log(p / y) ** 2}, "not finite"),
        ({"value": lambda p, y, _: max(p, y)}, "must take arrays"),
        ({"curvature": lambda p, y, _: p - y}, "curvature is not a positive"),
        ({"unit_power": 1}, "unit_power"),
        ({"value": lambda p, y, _: (p - y) ** 2 * (1 + y * y), "slope": None}, "centred"),
        ({"value": lambda p, y, _: special.powm1(p - y, 2) + 1, "slope": None}, "cannot compile"),
    ],
)
def test_the_check_names_a_losss_fault(change, fault):
    with pytest.raises(AssertionError, match=fault):
        check_loss(replace(EXPECTILE, **change))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Problem([[1], [2]], [0, 1], loss="relative"), "all positive or all negative"),
        (lambda: Problem([[1], [2]], [1, 2], [[1]], [-1], loss="poisson"), "y_test to be 0 or more"),
        (lambda: Problem([[1], [2]], [0, 1], loss="hubber"), "did you mean 'huber'"),
        (lambda: load_loss("quantile", level=90), "level must be"),
        (lambda: load_loss("quantile", level=1), "strictly between"),
        (lambda: load_loss("huber", delta=0), "delta must be"),
    ],
)
def test_bad_targets_and_options_are_named(build, cause):
    with pytest.raises(ntdeap.NtdeapError, match=cause):
        build()


def test_a_search_under_quantile_loss_finds_the_quantile_and_its_file_keeps_the_level(tmp_path, capsys):
    path = str(tmp_path / "m.json")
    options = ["-o", "noise=0.5", "-o", "n_train=600", "--loss", "quantile", "--loss-option", "level=0.9"]
    assert main(["run", "polynomial", *options, "--generations", "8", "--json", "-q", "--out", path]) == 0
    summary, model = json.loads(capsys.readouterr().out), ntdeap.load_model(path)
    problem = ntdeap.load_problem("polynomial", noise=0.5, n_train=600)
    assert np.mean(problem.y < model.predict(problem.X)) == pytest.approx(0.9, abs=0.02)
    assert model.loss == LOSSES["quantile"]
    assert summary["train_error"] == pytest.approx(
        REFERENCES["quantile"](problem.y, model.predict(problem.X))
    )


@pytest.mark.parametrize("slope", [EXPECTILE.slope, None])
def test_a_scripts_loss_is_the_one_minimised(slope):
    problem = Problem(*positive_rows(), loss=replace(EXPECTILE, slope=slope))
    result = ntdeap.evolve(ntdeap.make_toolbox(problem, seed=0), generations=5)
    errors = [
        problem.loss.mean(linear_baseline(each).outputs(problem.X), problem.y)
        for each in (problem, problem.with_loss("squared"))
    ]
    assert result.train_error < 1.05 * errors[0] < errors[1]


@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_robust_losses_see_past_many_outliers(loss):
    generator = np.random.default_rng(5)
    X = generator.uniform(0, 1, (300, 2))
    clean = 2 * X[:, 0] * X[:, 1] - 1
    y = (
        clean
        + generator.normal(0, 0.02, 300)
        + (generator.random(300) < 0.2) * generator.uniform(50, 90, 300)
    )
    result = ntdeap.evolve(ntdeap.make_toolbox(Problem(X, y, loss=loss), seed=0), generations=12)
    assert np.abs(result.model.predict(X) - clean).mean() < 0.02


def test_a_model_of_counts_never_predicts_below_zero():
    generator = np.random.default_rng(2)
    X = generator.uniform(0, 1, (300, 1))
    problem = Problem(X, generator.poisson(1 + 30 * X[:, 0]), loss="poisson")
    model = ntdeap.evolve(ntdeap.make_toolbox(problem, seed=0, max_weights=2), generations=2).model
    assert model.predict([[0.5]]) == pytest.approx(16, rel=0.1)
    assert 0 < model.predict([[-5.0]]) < 1


def test_a_scripts_loss_travels_to_a_process_that_never_saw_it():
    dataset = Dataset(Problem(*positive_rows(), loss=EXPECTILE), "standard")
    batch = pack([flatten(line(dataset, 0.3))])
    script = """
import pickle, sys
from ntdeap.kernels.evaluate import measure_trees
dataset, batch = pickle.load(sys.stdin.buffer)
print(measure_trees(dataset.rows(1, ()), *batch)[0][0, 0])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps((dataset, batch)), capture_output=True
    )
    assert float(done.stdout) == measure_trees(dataset.rows(1, ()), *batch)[0][0, 0]


def test_a_study_sets_the_loss_of_its_problems_or_of_one_method():
    methods = {"Huber": Evolution(loss="huber")}
    cell = next(Study("s", {"p": "polynomial"}, methods, loss="absolute").cells())
    assert cell.problem.loss.name == "absolute"
    assert cell.method.toolbox(cell.problem, 0).problem.loss.name == "huber"


def test_a_node_of_an_unknown_kind_is_refused():
    dataset = Dataset(Problem(*positive_rows()), "standard")
    nodes, starts = pack([flatten(NeuralTree.of(sigma(Input(0))))])
    nodes["kind"][0] = 99
    with pytest.raises(ntdeap.NtdeapError, match="unknown kind"):
        measure_trees(dataset.rows(1, ()), nodes, starts)
    with pytest.raises(KeyError):
        str(NeuralTree(unflatten(nodes.tobytes(), dataset.root, ["a", "b"])))
