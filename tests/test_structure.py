import random

import numpy as np
import pytest
from hypothesis import given
from reference import SMOOTH, error_of, inputs_of, make_box, make_problem, odd_tree, outputs_of, quick, seeds

from ntdeap import Input, NeuralTree, Problem, Score, Unit, pi, refit, sigma
from ntdeap.core.limits import Limits
from ntdeap.engine.archive import Archive
from ntdeap.operators.local_search import levenberg_marquardt
from ntdeap.operators.structure import Growth, grow, prune_by_saliency, simplify

PROBLEM = make_problem(2)
X = np.random.default_rng(0).normal(size=(300, 4))


def linear(*columns, problem):
    return refit(NeuralTree.of(sigma(*map(Input, columns), bias=0.0)), problem, scaling="none")


@pytest.mark.parametrize("activations", [("identity",), ("identity", "identity", *SMOOTH)])
@quick(15)
@given(seed=seeds)
def test_simplify_keeps_the_function_adds_no_weight_and_ends(activations, seed):
    toolbox, rng = make_box(problem=PROBLEM), random.Random(seed)
    for tree in (odd_tree(toolbox, rng, activations) for _ in range(8)):
        (simpler,) = toolbox.simplify(toolbox.clone(tree))
        before = outputs_of(tree, PROBLEM.X)
        np.testing.assert_allclose(outputs_of(simpler, PROBLEM.X), before, atol=1e-5 * np.abs(before).max())
        assert simpler.n_weights <= tree.n_weights
        assert len(simpler) <= len(tree)
        assert toolbox.simplify(toolbox.clone(simpler)) == (simpler,)


def test_simplify_merges_nested_sums_and_products_and_repeated_inputs():
    evaluator = make_box(scaling="none").evaluator
    nested = sigma(Input(0, 2.0), sigma(Input(0), Input(1), weight=3.0, bias=1.0), bias=0.5)
    assert simplify(NeuralTree.of(nested), evaluator)[0][1:] == sigma(Input(0, 5.0), Input(1, 3.0), bias=3.5)
    (product,) = simplify(NeuralTree.of(pi(Input(0, 2.0), pi(Input(1, 3.0), Input(2)))), evaluator)
    assert product[1:] == pi(*(Input(k, free_weight=False) for k in range(3)), weight=6.0)


@pytest.mark.parametrize(
    ("missing", "share"), [(X[:, 2], 0.8), (X[:, 1] * X[:, 2], 0.3), (np.tanh(3 * X[:, 0]), 0.3)]
)
def test_growth_finds_what_the_residual_lacks(missing, share):
    problem = Problem(X, 2 * X[:, 0] + missing)
    toolbox, tree = make_box(problem=problem, scaling="none"), linear(0, problem=problem)
    children = [toolbox.clone(tree) for _ in range(30)]
    grow.on_all(
        children,
        toolbox.evaluator,
        activations=["tanh"],
        candidates=200,
        substitution_rate=0,
        rng=toolbox.rng,
    )
    levenberg_marquardt.on_all(children, toolbox.evaluator)
    assert np.mean([error_of(child, problem) < 0.05 * error_of(tree, problem) for child in children]) > share


@pytest.mark.parametrize(("loss", "n_outputs"), [("squared", 1), ("squared", 2), ("log", 1), ("log", 3)])
def test_more_candidates_grow_better_trees(loss, n_outputs):
    problem = make_problem(n_outputs, loss)
    toolbox = make_box(problem=problem)
    tree, errors = refit(toolbox.founders()[-1], problem), []
    for candidates in (1, 64):
        children = [toolbox.clone(tree) for _ in range(30)]
        grow.on_all(children, toolbox.evaluator, Growth(["tanh"], True, candidates, 0.0), rng=toolbox.rng)
        errors.append(np.median([error_of(child, problem) for child in children]))
    assert errors[1] < min(errors[0], 0.95 * error_of(tree, problem))


@quick(10)
@given(seeds)
def test_growth_keeps_to_its_weights_kinds_and_activations(seed):
    toolbox = make_box(problem=PROBLEM, seed=seed, kinds=["sigma"], activations=["sine"])
    (tree,) = toolbox.local_search(toolbox.founders()[0])
    for _ in range(15):
        (tree,) = toolbox.local_search(*toolbox.grow(tree, max_weights=9))
        assert tree.n_weights <= 9
        assert {node.name for node in tree if isinstance(node, Unit)} <= {"sigma identity", "sigma sine"}
    assert tree.n_weights > 2


def test_many_outputs_are_fitted_grown_and_cut_each_on_its_own():
    rng = np.random.default_rng(1)
    slopes = rng.uniform(1, 2, (3, 40))
    slopes[1, 17] = 0
    y = X[:, :3] @ slopes + 0.01 * rng.normal(size=(len(X), 40))
    y[:, 31] += 3 * X[:, 3]
    toolbox = make_box(problem=Problem(X, y), scaling="none")
    tree = NeuralTree.of(*[sigma(Input(0), Input(1), Input(2), bias=0.0)] * 40)

    levenberg_marquardt(tree, toolbox.evaluator)
    design = np.column_stack([X[:, :3], np.ones(len(X))])
    np.testing.assert_allclose(outputs_of(tree, X), design @ np.linalg.lstsq(design, y)[0], atol=2e-3)
    fitted = outputs_of(tree, X)
    prune_by_saliency(tree, toolbox.evaluator, spread=1)
    before = outputs_of(tree, X)
    assert tree.n_weights == 159
    assert 0 < np.abs(before - fitted).max() < 2e-3
    assert (np.abs(before - fitted).max(axis=0) > 1e-9).sum() == 1
    settings = {"candidates": 2000, "substitution_rate": 0, "max_weights": 200, "max_nodes": 400}
    grow(tree, toolbox.evaluator, activations=[], rng=toolbox.rng, **settings)
    assert np.flatnonzero(np.abs(outputs_of(tree, X) - before).max(axis=0) > 1e-6).tolist() == [31]
    assert error_of(tree, toolbox.problem) < 1e-3


def test_saliency_cuts_what_is_missed_least_and_corrects_the_rest():
    # x3 nearly repeats x0, so dropping it costs less than dropping x1, whose weight is far smaller.
    rows = np.column_stack([X[:, :3], X[:, 0] + 0.03 * X[:, 3]])
    problem = Problem(rows, 40 + rows @ [9, 0.25, -5, 4])
    toolbox, tree = make_box(problem=problem, scaling="none"), linear(0, 1, 2, 3, problem=problem)
    (pruned,) = prune_by_saliency(tree, toolbox.evaluator, spread=1)
    assert inputs_of(pruned) == {0, 1, 2}
    assert error_of(pruned, problem) == pytest.approx(
        error_of(linear(0, 1, 2, problem=problem), problem), 0.02
    )


@quick(15)
@given(seeds)
def test_saliency_pruning_removes_a_weight_if_it_changes_anything(seed):
    toolbox = make_box(problem=PROBLEM, seed=seed)
    (tree,) = toolbox.simplify(odd_tree(toolbox, toolbox.rng))
    (pruned,) = prune_by_saliency(toolbox.clone(tree), toolbox.evaluator)
    assert pruned.n_weights < tree.n_weights or pruned == tree


def test_the_archive_keeps_the_best_few_of_each_size_within_its_limits():
    offers = [(2, 5.0), (2, 3.0), (2, 3.0), (2, 4.0), (3, 3.5), (4, 1.0), (5, 0.1)]
    archive = Archive(2, Limits(max_weights=4))
    archive.update(offers, [Score(error, size, 1, 1, 0.0, 100, 1.0) for size, error in offers])
    assert [entry.tree for entry in archive] == [(2, 3.0), (2, 4.0), (3, 3.5), (4, 1.0)]
    assert [entry.tree for entry in archive.front()] == [(2, 3.0), (4, 1.0)]
