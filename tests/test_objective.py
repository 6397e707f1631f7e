"""The objective that is given is the one optimised, and each tree is put to it once."""

import multiprocessing
import os
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from deap import base, creator, gp, tools
from reference import inputs_of, make_box, make_problem, outputs_of
from runs import outcome, table
from sklearn.metrics import mean_absolute_error, roc_auc_score

import ntdeap
from ntdeap import NeuralTree, NtdeapError, Problem, evolve, get_weights, set_weights

creator.create("MostHits", base.Fitness, weights=(1.0,))
creator.create("Hitter", NeuralTree, fitness=creator.MostHits)
creator.create("PlainHitter", gp.PrimitiveTree, fitness=creator.MostHits)
PRESETS = list(ntdeap.PRESETS)


def watched(toolbox, objective=None):
    """Make `objective`, or the present alias, the evaluation, and return each tree that it is asked about."""
    asked, evaluate = [], objective or toolbox.evaluate

    def noted(tree):
        asked.append((tuple(tree), values := evaluate(tree)))
        return values

    toolbox.register("evaluate", noted)
    return asked


def worst_error(toolbox):
    X, y = toolbox.problem.X, toolbox.problem.y
    return lambda tree: (np.abs(toolbox.predict_all([tree], X=X)[0] - y.ravel()).max(),)


def unchanged(function):
    return lambda *arguments, **keywords: function(*arguments, **keywords)


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as processes:
        yield processes


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("kind", ["Hitter", "PlainHitter"])
def test_a_maximised_fitness_returns_the_best_tree_that_was_seen(preset, kind):
    problem = Problem(X := np.random.default_rng(0).normal(size=(64, 3)), np.sign(X[:, 0] - X[:, 1]))
    toolbox = make_box(preset, problem, search_steps=5)
    toolbox.register("individual", lambda new=toolbox.individual: getattr(creator, kind)(new()))

    def hits(tree):
        return (np.sum(np.sign(toolbox.predict_all([tree])[0]) == problem.y),)

    asked = watched(toolbox, hits)
    result = evolve(toolbox, 20, 4)
    assert hits(result.best) == result.best.fitness.values == max(values for _, values in asked)
    assert result.logbook[-1]["max"] == hits(result.best)[0] > 48


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("own", [False, True])
def test_each_tree_is_evaluated_once_and_the_log_counts_it(preset, own):
    toolbox = make_box(preset, search_steps=4)
    asked = watched(toolbox, worst_error(toolbox) if own else None)
    result = evolve(toolbox, 20, 5)
    assert set(Counter(tree for tree, _ in asked).values()) == {1}
    assert len(asked) == result.n_evaluations
    # The default's answer is one more tree or, under an own objective, the fittest of the finished ones.
    refitted = (preset == "default") * (80 if own else 1)
    assert 0 <= len(asked) - sum(result.logbook.select("evals")) <= refitted
    assert not own or result.best.fitness.values == min(values for _, values in asked)


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("budget", [2, 45, 400])
def test_a_budget_of_evaluations_is_spent_and_never_passed(preset, own, budget):
    toolbox = make_box(preset, search_steps=4)
    asked = watched(toolbox, worst_error(toolbox) if own else None)
    result = evolve(toolbox, 20, max_evaluations=budget)
    assert result.stop_reason == "evaluations"
    assert budget - 1 <= len(asked) == result.n_evaluations <= budget


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("alias", ["evaluate", "evaluate_all", "local_search"])
def test_a_wrapper_that_changes_no_value_changes_no_result_on_any_back_end(preset, alias, pool):
    plain = outcome(evolve(make_box(preset), 16, 4))
    for back_end in {}, {"map": pool.map, "n_jobs": 2}:
        toolbox = make_box(preset, **back_end)
        toolbox.decorate(alias, unchanged)
        assert outcome(evolve(toolbox, 16, 4)) == plain


@pytest.mark.parametrize("alias", ["evaluate", "mutate", "local_search", "grow"])
def test_a_decorator_need_take_only_the_tree(alias):
    toolbox = make_box(mutation_rate=0.5)
    toolbox.decorate(alias, lambda usual: lambda tree: usual(tree))
    assert outcome(evolve(toolbox, 12, 11)) == outcome(evolve(make_box(mutation_rate=0.5), 12, 11))


def test_refit_serves_a_function_that_is_the_loss():
    problem = Problem(np.zeros((4, 1)), [0, 1, 2, 10], loss=lambda p, y: np.abs(p - y).max())
    fitted = ntdeap.refit(NeuralTree.of(ntdeap.sigma(bias=0.0)), problem)
    assert outputs_of(fitted, problem.X) == pytest.approx(
        5, abs=1e-3
    )  # the mid-range, where the mean is 3.25


def test_a_robust_loss_of_ones_own_ignores_the_outliers_that_squared_error_follows():
    X = np.random.default_rng(0).uniform(-2, 2, (120, 3))
    law = 2 * X[:, 0] * X[:, 1] + X[:, 2]
    toolbox = make_box(problem=Problem(X, law + 30 * (np.arange(120) % 8 == 0)), max_weights=4)
    toolbox.register(
        "evaluate", lambda tree: (np.abs(toolbox.predict_all([tree]) - toolbox.problem.y).mean(),)
    )
    assert np.abs(evolve(toolbox, 24, 8).model.predict(X) - law).max() < 0.2


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_penalty_on_an_input_gives_the_best_tree_without_it(preset):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(200, 3))
    X[:, 1] = X[:, 0] + 0.3 * generator.normal(size=200)
    toolbox = make_box(preset, Problem(X, X[:, 0]), max_weights=6)
    usual = toolbox.evaluate
    toolbox.register("evaluate", lambda tree: (usual(tree)[0] + 10 * (0 in inputs_of(tree)),))
    result = evolve(toolbox, 30, 5)
    assert 0 not in inputs_of(result.best)
    assert result.train_error < 0.2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("penalty", [0.1, 1, 100])
@pytest.mark.parametrize("on_powers", [True, False])
def test_a_penalty_on_powers_is_not_taken_for_a_charge_on_size(on_powers, penalty, seed):
    def charge(tree):
        return any(node.exponent != 1 for node in tree[1:]) if on_powers else len(tree) // 4

    toolbox = make_box(problem=make_problem(), search_steps=3, seed=seed)
    usual = toolbox.evaluate
    toolbox.register("evaluate", lambda tree: (usual(tree)[0] + penalty * charge(tree),))
    assert ("by_value" in evolve(toolbox, 16, 3).logbook[-1]) == on_powers


def test_a_penalty_that_first_bites_late_is_still_obeyed(tmp_path):
    def has_activation(tree):
        return any(getattr(node, "activation", "") in ("softplus", "gaussian") for node in tree)

    def search(generations, **options):
        toolbox = make_box(problem=make_problem(), search_steps=3)
        usual = toolbox.evaluate
        toolbox.register("evaluate", lambda tree: (usual(tree)[0] + has_activation(tree),))
        return evolve(toolbox, 16, generations, **options)

    result = search(14)
    assert "by_value" in result.logbook[-1] and "by_value" not in result.logbook[0]
    assert not has_activation(result.best)
    for generations in 1, 13:
        search(generations, checkpoint=tmp_path / "run.json")
    assert outcome(search(14, checkpoint=tmp_path / "run.json")) == outcome(result)


@pytest.mark.parametrize("preset", PRESETS)
def test_an_own_objective_resumes_alike_even_after_its_budget_cut_a_generation(preset, tmp_path):
    def search(budget, **options):
        toolbox = make_box(preset, search_steps=3)
        toolbox.register("evaluate", worst_error(toolbox))
        return outcome(evolve(toolbox, 12, max_evaluations=budget, **options))

    search(250, checkpoint=tmp_path / "run.json")
    assert search(500, checkpoint=tmp_path / "run.json") == search(500)


def jiggling(toolbox, log):
    def local_search(tree):
        with log.open("a") as file:
            print(os.getpid(), file=file)
        weights = get_weights(tree)
        noise = [random.gauss(0, 0.1) + np.random.normal(0, 0.1) + toolbox.rng.random() / 9 for _ in weights]
        return (min(tree, set_weights(toolbox.clone(tree), weights + noise), key=toolbox.evaluate),)

    return local_search


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_local_search_of_ones_own_is_shared_and_gives_the_serial_result(preset, pool, tmp_path):
    def search(**back_end):
        toolbox = make_box(preset, **back_end)
        toolbox.register("evaluate", worst_error(toolbox))
        toolbox.register("local_search", jiggling(toolbox, tmp_path / "pids"))
        return outcome(evolve(toolbox, 16, 3))

    assert search(map=pool.map, n_jobs=2) == search()
    assert set((tmp_path / "pids").read_text().split()) - {str(os.getpid())}


def test_what_a_local_search_of_ones_own_evaluates_is_counted_and_kept_to_the_budget(tmp_path):
    toolbox = make_box()
    asked = watched(toolbox, worst_error(toolbox))
    toolbox.register("local_search", jiggling(toolbox, tmp_path / "pids"))
    result = evolve(toolbox, 16, max_evaluations=150)
    assert 120 < len(asked) == len({tree for tree, _ in asked}) == result.n_evaluations <= 150


@pytest.mark.parametrize("preset", PRESETS)
def test_a_static_limit_holds_for_the_answer_although_the_first_trees_are_larger(preset):
    X = np.random.default_rng(0).normal(size=(200, 14))
    toolbox = make_box(preset, Problem(X, X.sum(axis=1)))
    for variation in toolbox.variation:
        toolbox.decorate(variation.alias, gp.staticLimit(len, 7), unchanged)
    result = evolve(toolbox, 30, 3)
    assert max(len(tree) for tree in [*result.population, *(member.tree for member in result.front)]) <= 7
    assert preset != "default" or len(result.best) == 7


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_several_objectives_give_a_pareto_front(preset, tmp_path):
    def search(generations, **options):
        toolbox = make_box(preset, search_steps=3)
        toolbox.register("evaluate", lambda tree: (toolbox.evaluator.score_all([tree])[0].error, len(tree)))
        return evolve(toolbox, 20, generations, **options)

    result = search(6)
    points = [tree.fitness.values for tree in result.pareto]
    assert len(points) > 2
    assert len(tools.sortNondominated(result.pareto, len(points))) == 1
    assert [size for _, size in points] == list(map(len, result.pareto))
    assert result.best.fitness.values == min(points)
    search(3, checkpoint=tmp_path / "run.json")
    assert outcome(search(6, checkpoint=tmp_path / "run.json")) == outcome(result)


def auc(predictions, targets):
    return np.mean(np.sign(predictions[targets == 1][:, None] - predictions[targets == 0])) / 2 + 0.5


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_function_of_all_the_rows_serves_as_a_loss(preset, pool, tmp_path):
    X = np.random.default_rng(0).normal(size=(240, 3))
    y = (X[:, 0] * X[:, 1] > 0.1) * 1.0
    problem = Problem(X[:120], y[:120], X[120:], y[120:], loss=lambda p, y: -auc(p, y))
    result = evolve(make_box(preset, problem, search_steps=4), 40, 6)
    assert result.train_error == pytest.approx(-roc_auc_score(y[:120], result.model.predict(X[:120])))
    assert result.test_error == pytest.approx(-roc_auc_score(y[120:], result.model.predict(X[120:])))
    assert result.test_error < -0.9
    shared = evolve(make_box(preset, problem, search_steps=4, map=pool.map, n_jobs=2), 40, 6)
    assert outcome(shared) == outcome(result)
    result.model.save(tmp_path / "model.json")
    assert ntdeap.load_model(tmp_path / "model.json").tree == result.best


def test_scikit_learns_metrics_get_their_own_order_and_weights():
    rows, weights = table(60), np.arange(60) % 3
    problem = Problem(rows.X, rows.y, row_weights=weights, loss=mean_absolute_error)
    result = evolve(make_box(problem=problem, search_steps=1), 4, 0)
    errors = np.abs(outputs_of(result.best, rows.X)[:, 0] - rows.y)
    assert result.train_error == pytest.approx(np.average(errors, weights=weights))
    assert (
        Problem(rows.X, rows.y, loss=lambda y_true, p: y_true[5]).loss.mean(0 * rows.y, rows.y) == rows.y[5]
    )
    with pytest.raises(NtdeapError, match="minimised"):
        Problem(rows.X, rows.y, loss=roc_auc_score)


@pytest.mark.parametrize(
    ("evaluate", "cause"),
    [(lambda tree: 1.0, "tuple of numbers"), (lambda tree: (np.nan,), "no finite value")],
)
def test_a_broken_objective_is_named(evaluate, cause):
    toolbox = make_box(search_steps=1)
    toolbox.register("evaluate", evaluate)
    with pytest.raises(NtdeapError, match=cause):
        evolve(toolbox, 6, 1)
