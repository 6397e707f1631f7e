"""Each built-in study at a tiny size against direct runs, and the rivals against plain references."""

import numpy as np
import pytest
from sklearn.neural_network import MLPRegressor

import ntdeap
from ntdeap.model.prediction import predict
from ntdeap.studies import Backpropagation, Evolution, Stroganoff, figures, run_study
from ntdeap.studies.identity import key_of
from ntdeap.studies.methods import sizes_of
from ntdeap.studies.published import STUDIES, Landscape
from ntdeap.studies.rivals import Polynomials

NOISY = {"noise": 0.05, "share": 0.5}
PAPER = {"preset": "paper", "intense_generation": 1}
LASER = PAPER | {"population_size": 250, "search_steps": 20}
PARITY = {"preset": "paper-1994", "max_nodes": 100}
# For each study: a row's problem and method, and the same run written out.
DIRECT = {
    "mackey-glass": ("Mackey", "neural tree", "mackey-glass", {}, PAPER | {"population_size": 200}),
    "mackey-glass-85": ("Mackey", "neural tree", "mackey-glass-85", {}, PAPER | {"population_size": 100}),
    "laser": ("Laser", "neural tree", "laser", {}, LASER),
    "occam": (
        "Mackey",
        "error only",
        "mackey-glass-85",
        {"lags": (0, 6, 12)},
        PAPER | {"population_size": 100, "fitness": "error-only"},
    ),
    "library": ("Laser", "without", "laser", {}, LASER | {"library_size": 0}),
    "fitness": ("Laser", "pure MDL", "laser", {}, LASER | {"fitness": "mdl"}),
    "noisy-parity": ("8", "neural tree", "parity", {"n_bits": 8, **NOISY}, PARITY | {"population_size": 400}),
    "parity-scaling": (
        "4",
        "sigma only",
        "parity",
        {"n_bits": 4},
        PARITY | {"population_size": 200, "kinds": "sigma"},
    ),
    "landscape": ("7", "default preset", "parity", {"n_bits": 7, "noise": 0.05}, {}),
    "parity-occam": (
        "6",
        "error only",
        "parity",
        {"n_bits": 6, **NOISY},
        PARITY | {"population_size": 300, "fitness": "error-only", "max_nodes": 300},
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.mark.parametrize("name", STUDIES)
def test_a_tiny_study_gives_the_numbers_of_direct_runs(name, folder, monkeypatch):
    monkeypatch.setattr(figures, "_png", lambda figure: b"")  # lays out the panels, but saves the rendering
    label, method, plugin, options, settings = DIRECT[name]
    table = run_study(name, folder, runs=1, generations=2)
    rows = table[table.problem.str.startswith(label)].set_index("method")
    problem = ntdeap.load_problem(plugin, **options)
    toolbox, course = ntdeap.make_toolbox(problem, seed=0, **settings), []
    result = ntdeap.evolve(toolbox, generations=2, callback=course.append)
    row, tree = rows.loc[method], course[-1].best if name == "parity-occam" else result.best
    parts = (problem.X, problem.y), (problem.X_test, problem.y_test)
    errors = [np.mean((predict(tree, X)[:, 0] - y) ** 2) for X, y in parts]
    assert [row.train_error, row.test_error] == pytest.approx(errors)
    assert row.n_weights == tree.n_weights
    assert method == "default preset" or row.mean_fitness == result.logbook[-1]["mean"]
    train, test = (np.column_stack([X, np.ones(len(X))]) for X in (problem.X, problem.X_test))
    line = test @ np.linalg.lstsq(train, problem.y, rcond=None)[0]
    assert rows.test_error["linear"] == pytest.approx(np.mean((line - problem.y_test) ** 2), rel=1e-4)
    assert "default preset" in rows.index
    if plugin == "parity":
        signs = np.where(predict(tree, problem.X_test)[:, 0] >= 0, 1, -1)
        assert row.test_hit_rate == np.mean(signs == problem.y_test)


def test_the_laser_studies_share_their_runs():
    keys = {name: set(map(key_of, STUDIES[name].cells())) for name in ("laser", "fitness")}
    assert len(keys["laser"] & keys["fitness"]) == 3 * 20  # adaptive Occam and two baselines


def test_the_last_fittest_tree_keeps_the_bloat_that_the_answer_sheds():
    problem = ntdeap.load_problem("parity", n_bits=3)
    settings = {"fitness": "error-only", "population_size": 60, "generations": 10}
    answer, last = (
        Evolution("paper-1994", last_fittest=kept, **settings)(problem, 0) for kept in (False, True)
    )
    assert np.array_equal(last.predict(problem.X), answer.predict(problem.X))
    assert last.measures["n_units"] == last.curves["generation"][-1]["n_units"] > answer.measures["n_units"]


def test_sizes_are_counted_as_in_the_papers():
    x = ntdeap.Input(0)
    tree = ntdeap.NeuralTree.of(ntdeap.sigma(x, ntdeap.pi(x, ntdeap.sigma(x, x)), ntdeap.sigma(x)))
    assert sizes_of(tree) == {"n_weights": tree.n_weights, "n_units": 9, "n_hidden": 3, "n_layers": 3}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("n_hidden", "n_weights"), [(100, 601), (300, 1801)])
def test_the_networks_have_the_published_sizes(n_hidden, n_weights):
    problem = ntdeap.load_problem("mackey-glass-85")
    X, y = problem.X, problem.y
    scaled = (X - X.mean(axis=0)) / X.std(axis=0)
    plain = MLPRegressor(
        hidden_layer_sizes=n_hidden, activation="tanh", solver="lbfgs", max_iter=3, random_state=1
    )
    plain.fit(scaled, (y - y.mean()) / y.std())
    outcome = Backpropagation(n_hidden, iterations=3)(problem, 1)
    assert outcome.measures["n_weights"] == n_weights == sum(a.size for a in plain.coefs_ + plain.intercepts_)
    assert outcome.predict(X) == pytest.approx(y.mean() + y.std() * plain.predict(scaled))


def test_stroganoff_fits_each_node_to_the_target_from_the_leaves_up():
    rng = np.random.default_rng(0)
    X, y = rng.normal(3, 2, (80, 3)), rng.normal(5, 2, 80)

    def node(a, b):
        terms = np.column_stack([a**0, a, b, a * b, a**2, b**2])
        return terms @ np.linalg.lstsq(terms, y, rcond=None)[0]

    expected = node(node(X[:, 0], X[:, 2]), X[:, 1])
    assert Polynomials(X, y).predict(((0, 2), 1), X) == pytest.approx(expected)


def test_stroganoff_recovers_a_planted_quadratic_with_one_node():
    X = np.random.default_rng(0).normal(size=(200, 4))
    y = 1 + X[:, 1] * X[:, 3] - 2 * X[:, 3] ** 2
    outcome = Stroganoff(generations=10)(ntdeap.Problem(X[:100], y[:100]), 0)
    assert outcome.measures["n_weights"] == 6
    assert outcome.predict(X[100:]) == pytest.approx(y[100:])


def test_the_landscape_averages_the_miss_rates_of_each_size():
    problem = ntdeap.load_problem("parity", n_bits=4, noise=0.2, share=0.75)
    trees = ntdeap.make_toolbox(problem, "paper-1994", seed=3).population(n=200)
    points = Landscape(200)(problem, 3).curves["units"]
    assert len(points) > 3
    for point in points:
        alike = [tree for tree in trees if len(tree) - 1 == point["units"]]
        train = np.mean([predict(tree, problem.X)[:, 0] != problem.y for tree in alike])
        test = np.mean([predict(tree, problem.X_test)[:, 0] != problem.y_test for tree in alike])
        assert len(alike) > 5
        assert (point["train_miss_rate"], point["gap"]) == pytest.approx((train, test - train), abs=1e-6)
