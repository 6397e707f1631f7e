"""Breeders are replaceable parts of one search, which ranks by `evaluate` and obeys `feasible`."""

import multiprocessing
import random
import runpy
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from reference import inputs_of, outputs_of
from runs import outcome, table

import ntdeap
from ntdeap import Edit, Input, NeuralTree, NtdeapError, Problem, Unit, evolve, make_toolbox, sigma
from ntdeap.operators.collapse import collapse, without_idle_curves
from ntdeap.operators.random_edits import prune_at_random
from ntdeap.search.scheduler import Scheduler
from ntdeap.testing import check_breeder

X = np.random.default_rng(0).uniform(1, 4, (200, 3))
LAW = Problem(X, 2.5 * X[:, 0] * X[:, 1] ** 2 / np.sqrt(X[:, 2]))
EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "breeders.py"))
CHANGES = {
    "doubled": lambda value, tree: 2 * value,
    "a logarithm": lambda value, tree: np.log(value) - 7,
    "a small charge": lambda value, tree: value + 1e-9 * len(tree),
}


def changed(toolbox, change):
    usual = toolbox.evaluate
    toolbox.register("evaluate", lambda tree: (change(usual(tree)[0], tree),))
    return toolbox


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("problem", [LAW, table()], ids=["law", "noisy"])
@pytest.mark.parametrize("seed", range(2))
def test_rescaling_evaluate_or_a_small_charge_keeps_the_answer_and_its_cost(change, problem, seed):
    plain = evolve(make_toolbox(problem, seed=seed), 30, 10)
    other = evolve(changed(make_toolbox(problem, seed=seed), change), 30, 10)
    assert ntdeap.formula(other.model, 4) == ntdeap.formula(plain.model, 4)
    assert other.n_evaluations < 2 * plain.n_evaluations


@pytest.mark.parametrize("seed", range(2))
def test_a_large_charge_for_size_gives_the_tree_that_evaluate_prefers(seed):
    plain = evolve(make_toolbox(table(), seed=seed), 30, 10)
    toolbox = changed(make_toolbox(table(), seed=seed), lambda value, tree: value + 0.05 * tree.n_weights)
    result = evolve(toolbox, 30, 10)
    assert result.best.n_weights < plain.best.n_weights
    values = [toolbox.evaluate(member.tree) for member in result.front]
    assert toolbox.evaluate(result.best) == min(values)


@pytest.mark.parametrize("islands", [1, 2])
def test_a_reweighed_run_with_an_edit_of_ones_own_is_the_same_on_processes_and_resumed(islands, tmp_path):
    def search(generations, checkpoint=None, **back_end):
        toolbox = make_toolbox(table(1500), seed=0, sample_rows=2048, **back_end)
        changed(toolbox, lambda value, tree: 3 * value + 1e-4 * len(tree))
        toolbox.breeders["laws"].edits.append(Edit("shrink", lambda tree: prune_at_random(tree, toolbox.rng)))
        return evolve(toolbox, 10, generations, checkpoint=checkpoint, islands=islands, migration_interval=3)

    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        search(5, tmp_path / "run.json", map=pool.map, n_jobs=2)
    assert outcome(search(10, tmp_path / "run.json")) == outcome(search(10))


def test_the_default_evaluates_the_description_length_which_a_spare_weight_lengthens():
    noisy = Problem(X, 2 * X[:, 0] + np.random.default_rng(1).normal(0, 0.1, len(X)))
    trees = [ntdeap.refit(NeuralTree.of(sigma(*map(Input, range(n)), bias=0.0)), noisy) for n in (1, 3)]
    toolbox = make_toolbox(noisy)
    true, spare = toolbox.evaluator.score_all(trees)
    assert spare.error < true.error < true.risk < spare.risk
    assert toolbox.evaluate(trees[0]) == (true.risk / true.error_unit,)


@pytest.mark.parametrize("seed", range(3))
def test_laws_are_still_proposed_under_an_objective_of_ones_own(seed):
    toolbox = make_toolbox(LAW, seed=seed, search_steps=4)
    toolbox.register("evaluate", lambda tree: (np.abs(toolbox.predict_all([tree])[0] / LAW.y - 1).max(),))
    result = evolve(toolbox, 20, 2)
    assert "by_value" in result.logbook[-1] and result.best.fitness.values[0] < 1e-9


@pytest.mark.parametrize("breeder", ["networks", "laws", "papers", "by-value"])
def test_every_breeder_runs_alone_on_islands_and_from_a_checkpoint(breeder, tmp_path):
    def search(generations, n_jobs=1, **options):
        toolbox = make_toolbox(table(), seed=0, breeders=[breeder], search_steps=3, n_jobs=n_jobs)
        return evolve(toolbox, 12, generations, islands=2, migration_interval=2, **options)

    search(3, checkpoint=tmp_path / "run.json")
    result = search(5)
    assert outcome(search(5, 2, checkpoint=tmp_path / "run.json")) == outcome(result)
    assert result.train_error < table().y.var() / 2
    assert set(result.logbook.select("laws")) == {breeder == "laws"}


@pytest.mark.parametrize("breeders", [["networks", "laws"], ["laws"], ["papers"], ["by-value"]])
@pytest.mark.parametrize("seed", range(2))
def test_no_tree_that_is_not_feasible_survives(breeders, seed):
    def is_feasible(tree):
        return 1 not in inputs_of(tree) and outputs_of(tree, X).max() < 30

    toolbox, seen = make_toolbox(LAW, seed=seed, breeders=breeders, search_steps=3), []
    toolbox.register("feasible", is_feasible)
    result = evolve(toolbox, 20, 6, callback=lambda now: seen.append(now.best))
    assert all(map(is_feasible, [*seen, *result.population, *(member.tree for member in result.front)]))


def test_the_best_feasible_law_is_found():
    rows = np.column_stack([X, X[:, 2] * 3])
    toolbox = make_toolbox(Problem(rows, LAW.y), seed=0)
    toolbox.register("feasible", lambda tree: 2 not in inputs_of(tree))
    result = evolve(toolbox, generations=20)
    assert result.stop_reason == "exact" and set(inputs_of(result.best)) == {0, 1, 3}


def test_a_constraint_that_nothing_keeps_is_named():
    toolbox = make_toolbox(LAW, seed=0)
    toolbox.register("feasible", lambda tree: False)
    with pytest.raises(NtdeapError, match="feasible"):
        evolve(toolbox, 4, 1)


def test_edits_are_drawn_by_their_odds():
    toolbox, drawn = make_toolbox(LAW, seed=0), []
    laws = toolbox.breeders["laws"]
    laws.edits = [
        Edit(name, lambda tree, n=name: drawn.append(n) or (tree,), odds)
        for name, odds in [("a", 3), ("b", 1), ("c", 0)]
    ]
    for _ in range(800):
        laws.grow(None)
    assert drawn.count("a") == pytest.approx(600, abs=50) and "c" not in drawn


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (len, "ntdeap.Edit"),
        (Edit("bare", lambda tree: tree), r"\(tree,\)"),
        (Edit("odd", len, -1), "odds of odd"),
    ],
)
def test_a_broken_edit_is_named(edit, cause):
    toolbox = make_toolbox(table(), seed=0, breeders=["networks"])
    toolbox.breeders["networks"].edits = [edit]
    with pytest.raises(NtdeapError, match=cause):
        evolve(toolbox, 8, 2)


def test_a_breeder_that_is_unknown_or_unsuited_is_named():
    with pytest.raises(NtdeapError, match="laws"):
        make_toolbox(LAW, breeders=["lawz"])
    with pytest.raises(NtdeapError, match="suits"):
        evolve(make_toolbox(Problem(X, (X[:, 0] > 2) * 1.0, loss="log"), breeders=["laws"]), 8, 1)


@pytest.mark.parametrize("seed", range(3))
def test_any_activation_serves_a_law(seed):
    problem = Problem(X, X[:, 0] * np.arcsinh(2 * X[:, 1] / X[:, 2]))
    result = evolve(
        make_toolbox(problem, seed=seed, activations=["asinh"], breeders=["laws"]), generations=80
    )
    assert result.stop_reason == "exact" and "asinh" in ntdeap.formula(result.model)


def test_the_example_finds_the_law_in_both_loops_and_breeds_polynomials():
    for search in "laws_alone", "laws_in_a_stock_loop":
        np.testing.assert_allclose(
            outputs_of(EXAMPLE[search](), EXAMPLE["X"])[:, 0], EXAMPLE["problem"].y, 1e-6
        )
    tree = EXAMPLE["own_breeder"]()
    assert {node.activation for node in tree if isinstance(node, Unit)} == {"identity"}
    assert (
        np.var(outputs_of(tree, EXAMPLE["X"])[:, 0] - EXAMPLE["problem"].y)
        < 0.05 * EXAMPLE["problem"].y.var()
    )
    check_breeder(EXAMPLE["Polynomials"])


def test_units_that_imitate_one_collapse_into_it():
    rows = np.random.default_rng(0).uniform(-2, 2, (300, 2))
    line = Input(0, 1.5), Input(1, -1.0)
    detour = sigma(
        sigma(*line, activation="relu", bias=9.0, weight=1.0), activation="tanh", bias=-8.7, weight=2.0
    )
    problem = Problem(rows, outputs_of(NeuralTree.of(detour), rows)[:, 0])
    evaluator, rng = make_toolbox(problem).evaluator, random.Random(0)
    children = [collapse(NeuralTree.of(detour), evaluator, ["tanh", "sine"], rng)[0] for _ in range(8)]
    assert not any(node.name == "sigma relu" for child in children for node in child)
    for child in children:
        np.testing.assert_allclose(outputs_of(ntdeap.refit(child, problem), rows)[:, 0], problem.y, atol=1e-5)


def share_of_work(gains, costs, prospects, patience=None):
    scheduler, work = Scheduler(), dict.fromkeys("ab", 0)
    for name in work:
        scheduler.join(name)
    for _ in range(2000):
        name = scheduler.turn(list(work), patience)
        k = "ab".index(name)
        scheduler.settle(name, costs[k], gains[k], 0.0, prospects[k])
        work[name] += costs[k]
    return work["a"] / sum(work.values())


def test_work_is_shared_by_gain_and_prospect():
    assert share_of_work((0, 0), (1, 10), (1, 1)) == pytest.approx(1 / 2, abs=0.02)
    assert share_of_work((0, 0), (1, 10), (3, 1)) == pytest.approx(3 / 4, abs=0.02)
    assert share_of_work((0.08, 0), (5, 5), (1, 1)) == pytest.approx(9 / 10, abs=0.02)
    assert share_of_work((0.08, 0), (5, 5), (1, 1), patience=4) > 0.99


def test_a_hinge_that_never_bends_on_the_rows_goes():
    idle, active = (
        sigma(Input(k), activation="relu", bias=bias, weight=2.0) for k, bias in [(0, 1.0), (1, -2.0)]
    )
    tree = NeuralTree.of(sigma(idle, active))
    (straight,) = without_idle_curves(NeuralTree(tree), make_toolbox(LAW).evaluator)
    np.testing.assert_allclose(outputs_of(straight, X), outputs_of(tree, X))
    assert [node.name for node in straight].count("sigma relu") == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_product_of_three_among_many_inputs_is_found_soon(seed):
    rows = np.random.default_rng(seed).uniform(-2, 2, (600, 24))
    problem = Problem(rows, rows[:, 3] * rows[:, 11] * rows[:, 20] + rows[:, 0])
    result = evolve(make_toolbox(problem, seed=seed, breeders=["networks"]), generations=25)
    assert result.stop_reason == "exact" and set(inputs_of(result.best)) == {0, 3, 11, 20}
