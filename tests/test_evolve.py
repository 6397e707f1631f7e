import functools
import math
import os
import subprocess
import sys
import warnings
from collections import Counter

import numpy as np
import pytest
from deap import gp
from reference import error_of, inputs_of, loss_of, make_box, make_problem, outputs_of, structure_of

from ntdeap import PRESETS, Input, NeuralTree, Problem, evolve, make_toolbox, pi, refit, sigma
from ntdeap.engine.batching import batch_form
from ntdeap.model.baseline import linear_baseline

ALIASES = [
    *("individual", "population", "founders", "evaluate", "evaluate_all", "clone", "select", "vary"),
    *("mate", "mutate", "inject", "prune", "grow", "simplify", "local_search"),
    *("schedule", "renew", "survive", "stop"),
]
EVERY_OPERATOR = {f"{name}_rate": 0.5 for name in ("crossover", "mutation", "injection", "pruning", "growth")}


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("alias", ["evaluate", "local_search", "grow", "simplify", "prune"])
def test_a_batch_gives_what_single_calls_give(preset, alias):
    together, apart = (make_box(preset, make_problem(2), initial_layers=3) for _ in range(2))
    singles = [getattr(apart, alias)(tree) for tree in apart.population(n=12)]
    assert together.map(getattr(together, alias), together.population(n=12)) == singles
    assert batch_form(getattr(together, alias)) or alias == "prune"


@functools.cache
def plain_log(preset):
    return list(evolve(make_box(preset, **EVERY_OPERATOR), 16, 3).logbook)


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("alias", ALIASES)
@pytest.mark.parametrize("how", ["decorate", "register"])
def test_evolve_uses_an_alias_that_was_decorated_or_replaced(preset, alias, how):
    toolbox, calls = make_box(preset, **EVERY_OPERATOR), Counter()

    def counted(function):
        def wrapper(*args, **kwargs):
            calls[alias] += 1
            return function(*args, **kwargs)

        return wrapper

    if how == "decorate":
        toolbox.decorate(alias, counted)
    else:
        toolbox.register(alias, counted(getattr(toolbox, alias)))
    assert list(evolve(toolbox, 16, 3).logbook) == plain_log(preset)
    assert calls[alias]


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("alias", ["mate", "mutate", "prune", "grow", "local_search"])
def test_what_a_replaced_operator_returns_is_what_the_run_keeps(preset, alias):
    tree = planted(1.5, 20.0, -7.0)
    toolbox = make_box(preset, problem_of(tree, 4), **EVERY_OPERATOR)
    toolbox.evaluator.codec.adopt(tree)
    toolbox.register(alias, lambda *given: (toolbox.clone(tree), *given[1:]))
    assert evolve(toolbox, 30, 12).train_error < 1e-9


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_replaced_evaluate_decides_the_answer(preset):
    toolbox = make_box(preset)
    toolbox.register("evaluate", lambda tree: (abs(tree.n_weights - 4),))
    assert evolve(toolbox, 30, 4).best.n_weights == 4


def test_a_local_search_need_not_take_steps():
    toolbox = make_box("paper", intense_generation=1)
    toolbox.register("local_search", lambda tree: (tree,))
    assert evolve(toolbox, 10, 3).logbook.select("breeds") == [True, True, False, False]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("loss", "n_outputs"), [("squared", 1), ("squared", 2), ("absolute", 1), ("log", 3)])
def test_reported_errors_are_float64_recomputations(preset, loss, n_outputs):
    train, test = make_problem(n_outputs, loss, weighted=True), make_problem(n_outputs, loss, seed=1)
    problem = Problem(train.X, train.y, test.X, test.y, row_weights=train.row_weights, loss=loss)
    result = evolve(make_box(preset, problem), 20, 5)

    def expected(model):
        return model.guarded(outputs_of(model.tree, train.X))

    assert result.train_error == pytest.approx(loss_of(expected(result.model), train), rel=1e-10)
    assert result.test_error == pytest.approx(loss_of(result.model.outputs(test.X), test), rel=1e-10)
    np.testing.assert_allclose(result.model.outputs(train.X), expected(result.model), atol=1e-10)
    for member in result.front:
        assert member.error == pytest.approx(loss_of(expected(member.model), train), rel=1e-10)
    sizes = [member.n_weights for member in result.front]
    assert sizes == sorted(set(sizes))
    assert [member.tree for member in result.front if member.chosen] == [result.best]


@pytest.mark.parametrize("preset", PRESETS)
def test_a_seed_repeats_a_run_and_test_rows_touch_nothing(preset):
    train, test = make_problem(), make_problem(seed=1)
    first = evolve(make_box(preset, train), 16, 4)
    second = evolve(make_box(preset, Problem(train.X, train.y, test.X, -test.y)), 16, 4)
    assert (first.best, list(first.logbook)) == (second.best, list(second.logbook))


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("max_weights", [1, 2, 3, 7])
@pytest.mark.parametrize("n_outputs", [1, 2])
def test_max_weights_is_never_passed(preset, max_weights, n_outputs):
    result = evolve(make_box(preset, make_problem(n_outputs), max_weights=max_weights), 20, 6)
    assert max(member.n_weights for member in result.front) <= max_weights


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_fitness_of_nan_counts_as_worst(preset):
    def fitness(score):
        return [1.0, math.nan, 5.0][score.n_weights % 3]

    result = evolve(make_box(preset, fitness=fitness), 30, 3)
    assert result.best.fitness.values == (1.0,)
    assert np.isfinite([list(record.values()) for record in result.logbook]).all()
    assert max(result.logbook.select("max")) <= 5


@pytest.mark.parametrize("preset", PRESETS)
def test_a_callback_streams_statistics_and_stops_the_run(preset):
    toolbox, seen = make_box(preset), []
    result = evolve(toolbox, 16, 50, callback=lambda now: seen.append(now.record) or now.generation == 3)
    assert (result.stop_reason, seen) == ("callback", list(result.logbook))
    assert result.logbook.select("gen") == [0, 1, 2, 3]
    assert result.model.predict(toolbox.problem.X).shape == (150,)


def planted(a, b, c):
    return NeuralTree.of(sigma(sigma(Input(0, a), activation="tanh", weight=b), pi(Input(1, c), Input(3))))


def problem_of(tree, n_inputs):
    X = np.random.default_rng(0).uniform(-2, 2, (400, n_inputs))
    return Problem(X, outputs_of(tree, X)[:, 0])


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_run_starts_from_a_known_tree(preset):
    tree = planted(1.5, 20.0, -7.0)
    result = evolve(make_box(preset, problem_of(tree, 4)), 10, 1, start=[tree])
    assert result.train_error < 1e-9
    assert tree == planted(1.5, 20.0, -7.0)


def test_refit_tunes_only_the_weights_of_a_copy():
    problem, guess = problem_of(planted(1.5, 20.0, -7.0), 4), planted(1.0, 1.0, 1.0)
    fitted = refit(guess, problem)
    assert error_of(fitted, problem) < 1e-18
    assert structure_of(fitted)[-len(guess) + 1 :] == structure_of(guess)[1:]
    assert guess == planted(1.0, 1.0, 1.0)


@pytest.mark.parametrize(
    "body",
    [
        sigma(Input(3, 2.0), Input(11, -0.5), Input(17, 0.1), bias=4.0),
        sigma(pi(Input(2, 1.5), Input(9)), Input(14, -1.0), bias=0.5),
        sigma(sigma(Input(5, 1.2), Input(7, -0.8), activation="tanh", weight=2.0), pi(Input(0), Input(19))),
    ],
)
def test_planted_trees_come_back(body):
    tree = NeuralTree.of(body)
    problem = problem_of(tree, 20)
    runs = (evolve(make_box(problem=problem, seed=seed), generations=50) for seed in range(4))
    assert any(run.train_error < 1e-10 and inputs_of(run.best) == inputs_of(tree) for run in runs)


@pytest.mark.parametrize("n_outputs", [1, 2])
def test_the_linear_baseline_is_weighted_least_squares(n_outputs):
    base = make_problem(n_outputs, weighted=True)
    weights = base.row_weights * (np.arange(150) > 0)
    X = np.column_stack([base.X * [1e-6, 1, 1e6, 1], np.full(150, 0.1)])
    X[0] = 1e30  # a row of weight 0 has no say
    design, roots = np.column_stack([base.X, np.ones(150)]), np.sqrt(weights)[:, None]
    expected = design @ np.linalg.lstsq(design * roots, base.y * roots)[0]
    model = linear_baseline(Problem(X, base.y, row_weights=weights))
    np.testing.assert_allclose(model.outputs(X[1:]), expected[1:], rtol=1e-9)


def python(script, **environment):
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done


def test_a_second_run_compiles_nothing():
    script = "import ntdeap as nt; nt.evolve(nt.make_toolbox(nt.load_problem('polynomial'), seed=0), 20, 3)"
    assert any(b"compiling" not in python(script).stderr for _ in range(2))


def test_kernels_run_with_nowhere_to_cache_them(tmp_path):
    (tmp_path / "file").touch()
    blocked = str(tmp_path / "file" / "cache")
    script = """
import tempfile
def refuse(*args, **kwargs):
    raise PermissionError("read-only")
tempfile.TemporaryFile = refuse  # how numba tries each folder, the package's own included
import numpy as np
from ntdeap.kernels.rows import hash_rows
print(len(set(hash_rows(*[np.eye(3, dtype=np.uint64)] * 2))))
"""
    assert python(script, NUMBA_CACHE_DIR=blocked).stdout.split() == [b"3"]


def test_a_model_or_its_front_can_start_a_run():
    first = evolve(make_box(), 8, 2)
    for start in (first.model, first.front):
        assert evolve(make_box(seed=1), 8, 0, start=start).train_error <= first.train_error * 1.05


def test_a_size_limit_on_the_variation_aliases_holds_for_the_answer():
    toolbox = make_box()
    for alias in "mate", "mutate", "inject", "prune", "grow":
        toolbox.decorate(alias, gp.staticLimit(len, 6))
    assert len(evolve(toolbox, 40, 12).best) <= 6 < len(evolve(make_box(), 40, 12).best)


def test_a_setting_that_no_chosen_part_reads_is_reported():
    with pytest.warns(UserWarning, match="step_range has no effect"):
        make_box(step_range=1.0)
    with pytest.warns(UserWarning, match="choice_cost has no effect"):
        make_box(PRESETS["paper"].replace(choice_cost=7.0))
    with warnings.catch_warnings(action="error"):
        make_box(local_search="bga", step_range=1.0)


def test_outside_a_generation_a_score_means_all_the_rows():
    toolbox, seen = make_box(problem=make_problem(n_rows=900), sample_rows=128), []
    evolve(toolbox, 8, 1, callback=lambda now: seen.extend(toolbox.evaluator.score_all([now.best])))
    assert {score.n_rows for score in seen} == {900}


def test_a_fitness_that_is_never_finite_is_named():
    with pytest.raises(ValueError, match="no finite value"):
        evolve(make_box(fitness=lambda score: float("nan")), 8, 1)


@pytest.mark.parametrize("loss", ["squared", "log"])
def test_noise_gets_a_model_no_worse_than_a_constant(loss):
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(2080, 6)), generator.integers(2, size=2080)
    problem = Problem(X[:80], y[:80], X[80:], y[80:], loss=loss)
    constant = 0.25 if loss == "squared" else np.log(2)
    assert (
        np.median([evolve(make_toolbox(problem, seed=seed), None, 15).test_error for seed in range(3)])
        < 1.1 * constant
    )
