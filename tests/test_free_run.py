"""Free-run derivatives, the search that uses them, simulation, and the exported step."""

import ctypes
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import butter, lfilter

from ntdeap import NeuralTreeForecaster, NtdeapError, evolve, make_toolbox, pi, sigma
from ntdeap.breeders.base import Edit
from ntdeap.cli import main
from ntdeap.forecasting.dynamics.breeder import SETTINGS, WAYS, FreeRunSearch
from ntdeap.forecasting.dynamics.edits import Proposer, grafted, prune
from ntdeap.forecasting.dynamics.objective import FreeRun, FreeRunProblem
from ntdeap.forecasting.dynamics.system import Variables
from ntdeap.forecasting.history import History, Lag
from ntdeap.forecasting.plan import FitSettings, Plan
from ntdeap.forecasting.selection import _runs_away
from ntdeap.trees import count_weights, rewrite


def variables_of(values, n_targets, terms, n_states, cut=1.0):
    names = tuple("abcd"[: values.shape[1]])
    history = History(values, names, n_targets, (len(values),), np.zeros(values.shape, bool))
    terms = tuple(Lag(*term) for term in terms)
    return Variables(Plan(history, terms, (), 1, 200, 200, cut, 5, simulates=False), n_states)


def n_weights(system):
    return sum(map(count_weights, system))


def tangle(random):
    """Two targets, the first of which saturates, an input, and two states that read each other."""
    values = random.normal([1, 50, -3], [1, 20, 0.1], (400, 3))
    values[:, 0] = values[:, 0].clip(max=1.5)
    variables = variables_of(values, 2, [(0, 1), (0, 2), (1, 1), (2, 0), (2, 3)], 4)

    def leaf(*term):
        return variables.leaf(Lag(*term), random.uniform(-0.5, 0.5))

    system = [
        sigma(leaf(0, 1), leaf(3, 0), leaf(2, 3), pi(leaf(1, 1), leaf(4, 2)), bias=0.2),
        sigma(leaf(0, 2), sigma(leaf(1, 1), leaf(3, 1), activation="tanh", weight=0.7, bias=0.1)),
        sigma(sigma(leaf(4, 0), leaf(0, 1), activation="softplus", bias=-0.3)),
        sigma(leaf(4, 1), leaf(2, 0), leaf(3, 5)),
    ]
    return system, variables


def sandwich(length, seed):
    """A Wiener-Hammerstein system: a filter, a soft limit and another filter, with noise on the output."""
    random = np.random.default_rng(seed)
    u = random.normal(size=length)
    y = lfilter(*butter(1, 0.2), np.tanh(4 * lfilter(*butter(2, 0.12), u) + 0.4))
    return y + random.normal(0, 0.005, length), u


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


@pytest.fixture(scope="module")
def fitted():
    return NeuralTreeForecaster(3, season=1, generations=12, max_weights=25).fit(*sandwich(1500, 0))


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([1, 7, 150]))
def test_derivatives_through_the_recursion_match_finite_differences(seed, length):
    system, variables = tangle(np.random.default_rng(seed))
    run = FreeRun(system, FreeRunProblem(variables, length, 1.0, 1000))
    weights, columns = run.weights, []
    for move in 1e-7 * np.eye(len(weights)):
        ends = [(run.error(weights + sign * move), run.residuals.ravel())[1] for sign in (-1, 1)]
        columns.append((ends[0] - ends[1]) / 2e-7)
    run.error(weights)
    jacobian, ((hessian,), (gradient,)) = np.array(columns), run.parabolas()
    np.testing.assert_allclose(hessian, jacobian @ jacobian.T, atol=1e-6)
    np.testing.assert_allclose(gradient, jacobian @ run.residuals.ravel(), atol=1e-6)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_edits_count_their_weights_truly_and_grafts_start_without_effect(seed):
    random = np.random.default_rng(seed)
    system, variables = tangle(random)
    problem, origins = FreeRunProblem(variables, 20, 1.0, 500), np.array([100, 200])

    def paths(system):
        return variables.recursion(system).run(variables.plan.history, origins, 20)

    for edit in WAYS:
        grafts, _ = edit(proposer := Proposer(system, variables, random))
        child = grafted(proposer.system, grafts)
        weights, tree = FreeRun(child, problem).weights, variables.tree_of(child)
        assert variables.recursion(child).model.n_weights == tree.n_weights == len(weights)
        assert variables.is_causal(child)
        for again in variables.system_of(tree), variables.tidy(child):
            np.testing.assert_allclose(paths(again), paths(child))
        if edit is not Proposer.latent_target:
            np.testing.assert_allclose(paths(child), paths(system), rtol=1e-9)
    assert n_weights(prune(system, problem, 3, random)) <= n_weights(system) - 3


def test_a_state_that_reads_nothing_becomes_a_bias():
    variables = variables_of(np.random.default_rng(0).normal(size=(99, 2)), 1, [(0, 1), (1, 0)], 2)
    target = sigma(variables.leaf(Lag(1, 0), 0.5), variables.leaf(Lag(2, 0), 2.0), bias=0.25)
    constant = sigma(sigma(activation="tanh", bias=0.5, weight=0.1))
    ((top, leaf),) = variables.tidy([target, sigma(variables.leaf(Lag(3, 1), 3.0)), constant])
    assert top.bias == pytest.approx(0.25 + 2 * 3 * 0.1 * np.tanh(0.5)) and leaf.weight == 0.5


def test_hidden_states_simulate_a_system_to_near_its_noise(fitted):
    y, u = sandwich(3000, 1)
    assert fitted.n_states_ > 0 and fitted.n_weights_ <= 25 and "s1[t] = " in fitted.formula()
    assert rms(fitted.simulate(u, y[:50]) - y[50:]) < 0.02 < 0.05 * y.std()
    np.testing.assert_array_equal(
        fitted.simulate(u[:80], y[:50]), fitted.predict(30, history=y[:50], inputs=u)
    )
    np.testing.assert_array_equal(fitted.simulate(u[:9]), fitted.predict(9, future=u))


def test_the_result_does_not_depend_on_the_threads_and_states_can_be_refused():
    first, second = (
        NeuralTreeForecaster(2, generations=2, states=0, n_jobs=n_jobs).fit(*sandwich(400, 0))
        for n_jobs in (1, 2)
    )
    assert first.formula() == second.formula() and first.n_states_ == 0


def test_noisy_lags_do_not_bias_an_integrator():
    random = np.random.default_rng(0)
    u = random.normal(size=3000)
    y = lfilter([0, 0.1], np.poly([1, 0.8]), u)
    noisy = y + random.normal(0, 0.1, 3000)
    found = NeuralTreeForecaster(2, season=1, generations=3).fit(noisy[:2000], u[:2000])
    assert rms(found.simulate(u[2000:], noisy[2000:2050]) - y[2050:]) < 0.5 < 0.2 * y[2050:].std()


def test_stretches_stay_short_on_chaos():
    x = [0.3]
    while len(x) < 500:
        x.append(3.9 * x[-1] * (1 - x[-1]))
    noisy = x + np.random.default_rng(0).normal(0, 0.002, 500)
    variables = variables_of(noisy[:, None], 1, [(0, 1)], 0, cut=0.8)
    leaf = variables.leaf(Lag(0, 1))
    start = sigma(variables.leaf(Lag(0, 1), -0.7), pi(leaf, leaf, weight=-1.1), bias=1.1)
    search = FreeRunSearch(variables.plan, FitSettings(**NeuralTreeForecaster(generations=9).get_params()))
    search.run([variables.tree_of([start])])
    assert search.problem.length <= 16 and search.error < 0.25


def breeding(**options):
    variables = variables_of(np.column_stack(sandwich(400, 0)), 1, [(0, 1), (0, 2), (1, 0), (1, 1)], 2)
    return make_toolbox(
        FreeRunProblem(variables, 16, 1.0, 1000), seed=0, max_weights=12, **SETTINGS | options
    )


def trees_of(result):
    return [list(member.tree) for member in result.front]


@pytest.mark.parametrize("islands", [1, 2])
def test_systems_are_bred_alike_on_every_back_end(islands):
    def bred(**back_end):
        return evolve(breeding(**back_end), generations=4, islands=islands, migration_interval=2)

    alone = bred()
    assert alone.logbook[-1]["min"] < 0.7 * alone.logbook[0]["min"]
    assert trees_of(bred(n_jobs=2)) == trees_of(alone)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert trees_of(bred(n_jobs=2, map=pool.map)) == trees_of(alone)


def test_breeding_resumes_from_a_checkpoint(tmp_path):
    path, seen = tmp_path / "run.checkpoint", []
    evolve(breeding(), generations=2, checkpoint=path)
    resumed = evolve(breeding(), generations=5, checkpoint=path, callback=lambda p: seen.append(p.generation))
    assert seen == [3, 4, 5] and trees_of(resumed) == trees_of(evolve(breeding(), generations=5))


def test_an_added_edit_is_drawn_and_its_children_are_fitted():
    toolbox = breeding()
    variables, edits = toolbox.problem.variables, toolbox.breeders["dynamics"].edits

    def add_bell(tree):
        (nodes,) = variables.system_of(tree)
        bell = sigma(variables.leaf(Lag(0, 1), 1.0), activation="gaussian", weight=0.0, bias=0.5)
        rewrite(tree, variables.tree_of([sigma(nodes, bell)]))
        return (tree,)

    for edit in edits:
        edit.odds = 0
    edits.append(Edit("add_bell", add_bell))
    units = (node for tree in evolve(toolbox, generations=2).population for node in tree)
    weights = [unit.weight for unit in units if getattr(unit, "activation", None) == "gaussian"]
    assert weights and all(weights)


def test_the_alias_evaluate_ranks_the_systems():
    toolbox = breeding()
    plain = toolbox.evaluate
    toolbox.register("evaluate", lambda tree: (plain(tree)[0] * 10**tree.n_weights,))
    assert evolve(toolbox, generations=3).model.n_weights < evolve(breeding(), generations=3).model.n_weights


def test_the_operators_for_tables_may_edit_systems_too():
    result = evolve(breeding(crossover_rate=0.5, mutation_rate=0.5, pruning_rate=0.3), generations=6)
    assert result.logbook[-1]["min"] < result.logbook[0]["min"]


def test_a_system_that_reads_ahead_is_the_worst():
    toolbox = breeding()
    leaf = toolbox.problem.variables.leaf
    system = [sigma(leaf(Lag(2, 0), 1.0)), sigma(leaf(Lag(2, 0), 0.5))]
    assert toolbox.problem.errors(toolbox.problem.variables.tree_of(system)) == (np.inf, np.inf)


def test_a_saved_system_simulates_as_before(fitted, tmp_path):
    (y, u), path = sandwich(300, 2), tmp_path / "system.json"
    fitted.save(path)
    loaded = NeuralTreeForecaster.load(path)
    np.testing.assert_array_equal(loaded.simulate(u, y[:20]), fitted.simulate(u, y[:20]))
    assert list(loaded.simulate(pd.Series(u), pd.Series(y[:20])).index) == list(range(20, 300))
    with pytest.raises(NtdeapError, match="run on past the end"):
        loaded.simulate(u, y)
    with pytest.raises(NtdeapError, match="no outside inputs"):
        NeuralTreeForecaster(1, generations=0).fit(y).simulate(u)


def run_python(source, history, future):
    exec(source, module := {})
    state = module["State"](history)
    return np.reshape([state.step(*row) for row in future], (len(future), -1))


def run_c(source, history, future, folder):
    (folder / "m.c").write_text(source + "const int state_size = sizeof(model_state);\n")
    flags = "-std=c99 -Wall -Wextra -pedantic -Werror -O1 -shared -fPIC m.c -o m.so -lm"
    subprocess.run(["cc", *flags.split()], cwd=folder, check=True)
    library, pointer = ctypes.CDLL(str(folder / "m.so")), np.ctypeslib.as_ctypes
    state = (ctypes.c_double * (ctypes.c_int.in_dll(library, "state_size").value // 8))()
    assert library.model_start(state, pointer(history.flatten()), len(history)) == 0
    paths = np.empty((len(future), history.shape[1] - future.shape[1]))
    for row, out in zip(future, paths, strict=True):
        assert library.model_step(state, pointer(np.append(row, 0.0)), pointer(out)) == 0
    return paths


@pytest.mark.parametrize("language", ["python", "c"])
@pytest.mark.parametrize("case", ["states", "short history", "scaled and floored"])
def test_the_exported_step_follows_a_whole_free_run(fitted, language, case, tmp_path):
    if language == "c" and not shutil.which("cc"):
        pytest.skip("no C compiler")
    if case == "scaled and floored":
        random, steps = np.random.default_rng(0), np.arange(60)
        runs = [
            size * (np.column_stack([70 - steps, 9 + steps % 2]) + random.random((60, 2)))
            for size in (1, 300)
        ]
        fitted = NeuralTreeForecaster(3, generations=0).fit(runs)
        history, future, expected = runs[1], np.zeros((100, 0)), fitted.predict(100)
        assert "scaled" in fitted.formula() and expected.min() == 0
    else:
        (y, u), count = sandwich(3000, 3), 70 if case == "states" else 5
        history, future = np.column_stack([y, u])[:count], u[count:, None]
        expected = fitted.simulate(u, y[:count])[:, None]
    source = fitted.export(language)
    found = (
        run_c(source, history, future, tmp_path) if language == "c" else run_python(source, history, future)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-9)


def test_the_command_simulates_and_exports(fitted, tmp_path, monkeypatch, capsys):
    y, u = sandwich(200, 4)
    monkeypatch.chdir(tmp_path)
    fitted.save("m.json")
    pd.DataFrame({"x": np.where(np.arange(200) < 50, y, np.nan), "u": u}).to_csv("run.csv", index=False)
    assert (
        main(
            [
                "forecast",
                "run.csv",
                "--model",
                "m.json",
                "--horizon",
                "150",
                "--out",
                "y.csv",
                "--export",
                "step.py",
            ]
        )
        == 0
    )
    np.testing.assert_allclose(pd.read_csv("y.csv")["forecast"], fitted.simulate(u, y[:50]), atol=1e-9)
    assert (tmp_path / "step.py").read_text() == fitted.export("python")
    assert "hidden state" in capsys.readouterr().err


def awkward(kind, seed, length):
    """A mass with dry friction, or a dead zone before a lag or an integrator, driven by steps from rest."""
    random = np.random.default_rng(seed)
    u, x, speed = np.repeat(random.normal(size=length // 8), 8), np.zeros(length), 0.0
    past_zone = np.sign(u) * np.maximum(np.abs(u) - 0.6, 0)
    for t in range(1, length):
        speed = 0.85 * speed + 0.2 * u[t - 1] - 0.04 * np.tanh(20 * speed)
        x[t] = (0.9 if kind == "lag" else 1) * x[t - 1] + (speed if kind == "mass" else past_zone[t - 1])
    return x + random.normal(0, 0.005 * x.std(), length), u


@pytest.mark.parametrize("kind", ["mass", "lag", "integrator"])
@pytest.mark.parametrize("seed", range(2))
def test_a_search_that_is_cut_short_simulates_no_worse_than_the_line(kind, seed, monkeypatch):
    y, u = awkward(kind, seed, 600)

    def error():
        fitted = NeuralTreeForecaster(4, season=1, generations=1, random_state=seed).fit(y, u)
        return rms(fitted.simulate(u, y[:10]) - y[10:])

    ours = error()
    monkeypatch.setattr("ntdeap.forecasting.selection.choose", lambda *_: None)
    assert ours <= error()


@pytest.mark.parametrize("kind", ["mass", "lag", "integrator"])
@pytest.mark.parametrize("seed", range(2))
def test_short_recordings_teach_a_new_run_from_a_short_history(kind, seed):
    outputs, inputs = zip(*(awkward(kind, [seed, number], 96) for number in range(4)), strict=True)
    fitted = NeuralTreeForecaster(3, season=1, generations=6, random_state=seed).fit(outputs, inputs)
    y, u = awkward(kind, [seed, 9], 96)
    assert rms(fitted.simulate(u, y[:4]) - y[4:]) < 0.3 * y.std()


@pytest.mark.parametrize("seed", range(2))
def test_short_gentle_and_hard_runs_are_one_system_in_its_own_units(seed):
    def run(size, number):
        u = size * np.repeat(np.random.default_rng([seed, number]).normal(size=20), 6)
        return lfilter([0, 1], [1, -0.8], np.sign(u) * np.maximum(np.abs(u) - 0.5, 0)), u

    outputs, inputs = zip(*(run(size, k) for k, size in enumerate((1, 1.5, 3, 4))), strict=True)
    fitted = NeuralTreeForecaster(3, season=1, generations=6, random_state=seed).fit(outputs, inputs)
    y, u = run(2, 9)
    assert "scaled" not in fitted.formula() and rms(fitted.simulate(u, y[:4]) - y[4:]) < 0.05 * y.std()


@pytest.mark.parametrize("seed", range(2))
def test_a_quadratic_system_is_found_exactly_and_at_once(seed):
    u, y = np.random.default_rng(seed).uniform(0, 0.5, 700), np.zeros(700)
    for t in range(6, 700):
        y[t] = y[t - 1] * (0.2 + 0.08 * y[t - 6 : t].sum()) + 1.2 * u[t - 2] * u[t - 6] + 0.1
    found = NeuralTreeForecaster(6, season=1, generations=0, random_state=seed).fit(y[50:500], u[50:500])
    assert found.n_weights_ <= 9 and rms(found.simulate(u[500:], y[500:510]) - y[510:]) < 1e-8


def spilling(seed, length):
    """A slow store that overflows into a second one, whose level is measured."""
    random = np.random.default_rng(seed)
    u, y, store = lfilter([0.4], [1, -0.9], random.normal(size=length)), np.zeros(length), 0.0
    for t in range(1, length):
        store = 0.93 * store + 0.12 * u[t - 1]
        y[t], store = 0.9 * y[t - 1] + 0.1 * min(store, 0.7) + 2 * max(store - 0.7, 0), min(store, 0.7)
    return y + random.normal(0, 0.01, length), u


@pytest.mark.parametrize("seed", range(2))
def test_a_hidden_store_that_spills_is_found_in_a_short_record(seed):
    found = NeuralTreeForecaster(3, season=1, generations=0, random_state=seed).fit(*spilling(seed, 800))
    y, u = spilling(9, 1000)
    assert found.n_states_ and rms(found.simulate(u, y[:50]) - y[50:]) < 0.1 * y.std()


def test_a_system_that_only_stronger_inputs_blow_up_counts_as_fragile():
    u = np.sin(np.arange(600) / 15)
    variables = variables_of(np.column_stack([u, u]), 1, [(0, 1), (1, 0)], 0)
    plan, x = replace(variables.plan, simulates=True), variables.leaf(Lag(0, 1))
    drive = variables.leaf(Lag(1, 0), 0.5)
    cubic, bounded = pi(x, x, x, weight=0.2), sigma(x, activation="tanh", weight=0.9)
    fragile, safe = (variables.recursion([sigma(drive, unit)]) for unit in (cubic, bounded))
    assert not plan.diverges(fragile) and _runs_away(plan, fragile) and not _runs_away(plan, safe)
