"""Each example is run as a script, and what it computes is checked against an answer found another way."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reference import outputs_of
from scipy.linalg import solve_discrete_are

import ntdeap

FOLDER = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example in an empty folder, and returns its variables with its output as `printed`."""
    monkeypatch.chdir(tmp_path)

    def variables(name):
        found = runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
        return found | {"printed": capsys.readouterr().out}

    return variables


@pytest.fixture
def resumed(run):
    """The same for an example with a checkpoint, whose second run must find its work done."""

    def variables(name):
        first, second = run(name), run(name)
        assert json.loads(Path(f"{name}.json").read_text())["finished"]
        assert first["printed"] == second["printed"]
        return first

    return variables


def linear_error(problem):
    train, test = (np.column_stack([X, np.ones(len(X))]) for X in (problem.X, problem.X_test))
    return np.mean((test @ np.linalg.lstsq(train, problem.y)[0] - problem.y_test) ** 2)


def test_breeders(run):
    assert run("breeders")["printed"].replace("1.0*", "").count("x0*x1/(1 + x2**2)") == 2


def test_every_example_has_a_test():
    assert {f"test_{path.stem}" for path in FOLDER.glob("*.py")} <= set(globals())


@pytest.mark.filterwarnings("ignore:A class named")
def test_nsga2(resumed):
    found = resumed("nsga2")
    front = {len(found["sensors"](tree)): tree for tree in found["result"].pareto}
    assert [found["sensors"](front[count]) for count in range(4)] == [[], [0], [0, 1], [0, 1, 2]]
    for tree in front.values():
        r2 = 1 - np.mean((outputs_of(tree, found["X"])[:, 0] - found["y"]) ** 2) / found["y"].var()
        assert tree.fitness.values[0] == pytest.approx(r2, abs=1e-3)
    assert front[3].fitness.values[0] == 1


def test_cma_es(resumed):
    found = resumed("cma_es")
    best, problem = found["result"].best, found["problem"]
    largest = np.abs(outputs_of(best, problem.X)[:, 0] - problem.y).max()
    assert best.fitness.values[0] == pytest.approx(largest)
    assert largest < 0.126  # the best parabola misses by 1/8, and that of least squares by 3/16


def test_lexicase(resumed):
    found = resumed("lexicase")
    assert found["result"].train_error < 0.6 * found["result"].logbook[0]["error"]
    trees = [ntdeap.NeuralTree.of(ntdeap.sigma(bias=level)) for level in (0.0, 50.0, 51.0, 52.0, 300.0)]
    assert {tree[1].bias for tree in found["select"](trees, 20)} == {0.0}


def test_simulation(run):
    found, step = run("simulation"), 0.05
    A, B = np.array([[1, step], [-step, 1]]), np.array([[0], [step]])
    least = np.trace(solve_discrete_are(A, B, step * np.eye(2), [[step]])) / 2  # the regulator's optimum
    assert found["result"].train_error == pytest.approx(least, rel=1e-3)


def test_islands(tmp_path):
    printed = subprocess.check_output([sys.executable, FOLDER / "islands.py"], cwd=tmp_path, text=True)
    serial = runpy.run_path(str(FOLDER / "islands.py"))["search"]()
    assert printed.splitlines()[0] == ntdeap.formula(serial.model)
    assert serial.test_error < linear_error(ntdeap.load_problem("laser")) / 2


def test_known_tree(run):
    found = run("known_tree")
    assert ntdeap.get_weights(found["fitted"])[:3] == pytest.approx([3, 1.5, -2], rel=0.1)
    assert found["result"].train_error < 1e-10


def test_own_operators(run):
    result = run("own_operators")["result"]
    assert (result.stop_reason, len(result.logbook)) == ("callback", 6)
    assert result.logbook[-1]["error"] < result.logbook[0]["error"]


@pytest.mark.filterwarnings("ignore:A class named")
def test_stock_loop(run):
    found = run("stock_loop")
    problem, sizes = found["toolbox"].problem, [tree.n_weights for tree in found["front"]]
    errors = [np.mean((outputs_of(tree, problem.X)[:, 0] - problem.y) ** 2) for tree in found["front"]]
    assert [tree.fitness.values[0] for tree in found["front"]] == pytest.approx(errors, rel=1e-3)
    assert sizes == sorted(set(sizes), reverse=True) and sizes[0] <= 12
    cubic = np.polyval(np.polyfit(problem.X[:, 0], problem.y, 3), problem.X[:, 0])
    assert errors[0] < 1.1 * np.mean((cubic - problem.y) ** 2)


def test_own_study(run):
    table = run("own_study")["table"]
    errors = table.groupby("method")["test_error"].agg(list)
    assert set(errors.index) >= {"guided", "one-point", "linear"} and errors["guided"] != errors["one-point"]
    assert errors["linear"] == pytest.approx(
        [linear_error(ntdeap.load_problem("laser", lags=4))] * len(errors["linear"])
    )
    assert Path("results/crossover.md").exists()


def test_forecast(run):
    found = run("forecast")
    rows = np.array(
        re.findall(r"actual +(\S+), forecast +(\S+), from +(\S+) to +(\S+)", found["printed"]), float
    )
    actual, forecast, low, high = rows.T
    assert actual == pytest.approx(found["later"][:5], abs=1e-3)
    assert (low <= forecast).all() and (forecast <= high).all()
    assert np.abs(forecast - actual).mean() < np.abs(found["series"][-1] - actual).mean() / 4


def test_readme_picture(run):
    found = run("readme_picture")
    assert found["result"].test_error < linear_error(found["problem"]) / 2
    assert found["plt"].imread("docs/images/laser.png").shape[:2] == (616, 990)


def test_coevolution(run):
    found = run("coevolution")
    model, points = found["result"].model, found["points"]
    misses = (model.predict(points[:, None]) - np.abs(points)) ** 2
    assert found["result"].train_error == pytest.approx(misses.mean())
    points[:] = np.linspace(-0.2, 0.2, len(points))  # where they began
    fixed = ntdeap.evolve(ntdeap.make_toolbox(found["problem"], seed=0), max_evaluations=4000).model
    x = np.linspace(-1, 1, 41)
    moved, still = (np.abs(each.predict(x[:, None]) - np.abs(x)).max() for each in (model, fixed))
    assert moved < still / 2


def test_map_elites(resumed):
    found = resumed("map_elites")
    X, y = found["X"], found["problem"].y
    elites = {found["cell"](tree): tree for tree in found["result"].population}
    assert len(elites) == 8
    for cell, tree in elites.items():
        columns = np.column_stack([X[:, sorted(cell)], np.ones(len(X))])
        least = np.mean((columns @ np.linalg.lstsq(columns, y)[0] - y) ** 2)
        assert np.mean((outputs_of(tree, X)[:, 0] - y) ** 2) < 1.05 * least + 1e-6


def test_gymnasium_policy(run):
    found = run("gymnasium_policy")
    assert found["steps"] == 500 and found["result"].test_error < -475
