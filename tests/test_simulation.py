"""Problems without a target, the compiled tree that they call, and the two control tasks."""

import json
import math
import multiprocessing
import pickle
import random
from concurrent.futures import ProcessPoolExecutor

import gymnasium
import numba
import numpy as np
import pytest
from hypothesis import given
from reference import make_box, make_problem, odd_tree, outputs_of, quick, seeds
from runs import outcome

import ntdeap
from ntdeap import Input, NeuralTree, NtdeapError, Simulation, TreeFunction, evolve, make_toolbox, pi, sigma
from ntdeap.cli import main
from ntdeap.core.registry import installed
from ntdeap.studies import Data, Evolution, Study, run_study
from ntdeap_problems import control

BOXES = {n_outputs: make_box(problem=make_problem(n_outputs)) for n_outputs in (1, 2)}


@numba.njit
def from_numba(f, row):
    return f(row[0], row[1], row[2], row[3])


@pytest.mark.parametrize("n_outputs", BOXES)
@quick(40)
@given(seeds)
def test_a_compiled_tree_gives_one_value_for_numbers_arrays_and_numba(n_outputs, seed):
    toolbox = BOXES[n_outputs]
    tree, X = odd_tree(toolbox, random.Random(seed)), toolbox.problem.X[:5]
    f, expected = pickle.loads(pickle.dumps(toolbox.compile(tree))), outputs_of(tree, X).squeeze()
    for found in [f(*row) for row in X], [from_numba(f, row) for row in X], np.transpose(f(*X.T)):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)
    assert len(from_numba.signatures) <= len(BOXES)


@pytest.mark.parametrize("name", sorted(installed("activation")))
def test_every_activation_runs_on_one_number_as_on_many(name):
    f, x = TreeFunction(NeuralTree.of(sigma(Input(0), activation=name)), 1), np.linspace(-3, 3, 1201)
    np.testing.assert_allclose([f(number) for number in x[::50]], f(x)[::50], rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("sign", ["plain", "keep", "drop"])
@pytest.mark.parametrize("exponent", [1.0, 2.0, 3.0, 0.5, -1.0, 1.7])
def test_exponents_run_on_one_number_as_on_many(sign, exponent):
    power = {"exponent": exponent, "sign": sign}
    tree = NeuralTree.of(sigma(Input(0, 2.0, **power), sigma(Input(0), bias=0.25, weight=3.0, **power)))
    f, x = TreeFunction(tree, 1), np.linspace(-3, 3, 1200)
    np.testing.assert_allclose([f(number) for number in x[::50]], f(x)[::50], rtol=1e-10)


def test_a_compiled_tree_refuses_what_it_cannot_run():
    tree = NeuralTree.of(sigma(Input(0), Input(2)))
    with pytest.raises(NtdeapError, match="takes 3 inputs"):
        TreeFunction(tree, 3)(1.0, 2.0)
    with pytest.raises(numba.TypingError):
        from_numba(TreeFunction(tree, 3), np.ones(4))
    for nodes, n_inputs in (tree, 2), (tree[:-1], 3), ([*tree, Input(0)], 3):
        with pytest.raises(NtdeapError):
            TreeFunction(nodes, n_inputs)


def decay_residual(f):
    """Of y' = -2y with y(0) = 1."""
    t = np.linspace(0, 1, 20)
    return np.mean(((f(t + 1e-5) - f(t - 1e-5)) / 2e-5 + 2 * f(t)) ** 2) + (f(0) - 1) ** 2


def test_a_differential_equation_is_solved_from_its_residual():
    problem = Simulation(decay_residual, 1, input_ranges=(0, 1), output_ranges=(0, 1), max_weights=5)
    result, t = evolve(make_toolbox(problem, seed=0), 24, 10), np.linspace(0, 1, 33)
    assert np.abs(result.model.predict(t[:, None]) - np.exp(-2 * t)).max() < 0.03
    assert result.train_error == decay_residual(TreeFunction(result.best, 1))
    assert result.best.n_weights <= 5 and result.test_error is None


def noisy_aim(f, seed):
    """Two outputs, a negative cost, and chance from three generators."""
    x = np.random.default_rng(seed).uniform(0.5, 1) + 0.01 * (random.random() + np.random.random())
    return sum((a - 0.5 * x) ** 2 + (b + 0.3) ** 2 for x in (x, -x) for a, b in [f(x)]) - 10


@pytest.mark.parametrize("preset", ntdeap.PRESETS)
def test_a_random_simulation_repeats_on_workers_and_after_a_checkpoint(preset, tmp_path):
    def search(generations, checkpoint=None, **back_end):
        toolbox = make_toolbox(Simulation(noisy_aim, 1, 2), preset, seed=4, search_steps=8, **back_end)
        return evolve(toolbox, 16, generations, checkpoint=checkpoint)

    result = search(4)
    f = TreeFunction(result.best, 1)
    assert result.train_error == pytest.approx(np.mean([noisy_aim(f, s) for s in range(50)]), abs=0.3)
    assert preset == "paper-1994" or result.train_error < -9.9
    assert result.train_error != result.test_error or result.train_error == -10  # which is the least
    before = random.getstate()
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        search(2, tmp_path / "run.json", map=pool.map, n_jobs=2)
    assert outcome(search(4, tmp_path / "run.json")) == outcome(result)
    assert random.getstate() == before


def test_the_cost_runs_once_a_tree_and_the_test_touches_nothing():
    def search(test):
        calls = []
        problem = Simulation(lambda f: calls.append(tuple(f.tree)) or abs(f(0.3) - 1), 1, test=test)
        result = evolve(make_toolbox(problem, seed=0), 10, max_evaluations=700)
        assert len(calls) == len(set(calls)) == sum(result.logbook.select("evals")) == 700
        return result

    first, second = search(lambda f: 7.0), search(lambda f: f(1.0))
    assert first.best == second.best and first.test_error == 7.0


def test_an_overflow_counts_as_the_worst_and_any_other_error_is_raised():
    def cost(f):
        return math.exp(1e4 * f(1.0)) + abs(f(1.0) + 1)

    assert evolve(make_toolbox(Simulation(cost, 1), seed=0), 10, 1).train_error < 0.01
    with pytest.raises(KeyError):
        evolve(make_toolbox(Simulation(lambda f: {}[0], 1)), 4, 0)
    with pytest.raises(NtdeapError, match="one number"):
        evolve(make_toolbox(Simulation(lambda f: [[1, 2]], 1)), 4, 0)


@pytest.mark.parametrize(
    "arguments", [{"cost": 3}, {"n_inputs": 0}, {"input_ranges": (1, 1)}, {"output_ranges": [1]}]
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(NtdeapError, match=next(iter(arguments))):
        Simulation(**{"cost": abs, "n_inputs": 1} | arguments)


def returns(name, act, n_episodes):
    environment, totals = gymnasium.make(name), np.zeros(n_episodes)
    for episode in range(n_episodes):
        (state, _), over = environment.reset(seed=episode), False
        while not over:
            state, reward, fell, timed_out, _ = environment.step(act(*state))
            totals[episode], over = totals[episode] + reward, fell or timed_out
    return totals


def test_our_pendulum_is_gymnasiums():
    f = TreeFunction(NeuralTree.of(sigma(pi(Input(0), Input(2), weight=-0.4), Input(1, -1.0))), 3)
    environment = gymnasium.make("Pendulum-v1").unwrapped
    environment.reset(seed=3)
    start = environment.state.copy()
    assert control._swing(f, start[None], 200) == pytest.approx(
        -returns("Pendulum-v1", lambda *state: [f(*state)], 4)[3], rel=1e-3
    )


def test_an_evolved_controller_balances_gymnasiums_pole():
    result = evolve(make_toolbox(ntdeap.load_problem("pole"), seed=0), 32, 3)
    f = TreeFunction(result.best, 4)
    assert result.best.n_weights <= 12
    assert returns("CartPole-v1", lambda *state: int(f(*state) > 0), 20).min() == 500


def test_an_evolved_controller_swings_up_gymnasiums_pendulum():
    result = evolve(make_toolbox(ntdeap.load_problem("pendulum", episodes=12), seed=0), 48, 8)
    f = TreeFunction(result.best, 3)
    assert result.best.n_weights <= 12
    assert returns("Pendulum-v1", lambda *state: [f(*state)], 100).mean() > -200


def test_the_command_runs_a_simulation_beside_a_linear_controller(tmp_path, capsys):
    options = "-o steps=50 --max-evaluations 600 --population 8 --islands 2 --jobs 1 --json -q"
    assert main(["run", "pole", *options.split(), "--out", str(tmp_path / "model.json")]) == 0
    report, model = json.loads(capsys.readouterr().out), ntdeap.load_model(tmp_path / "model.json")
    assert 590 <= report["evaluations"] <= 600 and report["stop_reason"] == "evaluations"
    assert report["formula"] == ntdeap.formula(model)
    assert 0 < report["baseline_test_error"] < 1 and 0 < report["test_error"] < 1
    assert main(["run", "pole", "--loss", "absolute"]) == 1
    assert "is a simulation" in capsys.readouterr().err


def test_a_study_scores_a_simulation_by_its_cost(tmp_path):
    source, settings = Data("pole", steps=30, episodes=2), {"population_size": 8, "generations": 2}
    methods = {"paper": Evolution("paper", **settings), "default": Evolution(max_weights=3, **settings)}
    table = run_study(
        Study("poles", {"pole": source}, methods, runs=2, baselines=False), tmp_path, quiet=True
    )
    direct = evolve(make_toolbox(source(1), "paper", seed=1), 8, 2)
    (row,) = table.query("method == 'paper' and seed == 1").itertuples()
    assert (row.evaluations, row.test_error) == (direct.n_evaluations, direct.test_error)
    assert table.query("method == 'default'")["n_weights"].max() <= 3
