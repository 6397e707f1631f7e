"""Scores of a population, which is read straight from its lists and remembered by hashes."""

import pickle
import random
from itertools import product

import pytest
from deap import gp
from hypothesis import given
from reference import error_of, make_box, make_problem, odd_tree, quick, seeds

from ntdeap import Input, NeuralTree, Unit, sigma
from ntdeap.kernels.arrays import pack
from ntdeap.kernels.gather import gather
from ntdeap.trees.flat import flatten

PROBLEM = make_problem(1)


def population(toolbox, count, seed=0):
    rng = random.Random(seed)
    trees = [odd_tree(toolbox, rng, layers=2) for _ in range(count)]
    for tree in trees:
        toolbox.evaluator.codec.adopt(tree)
    return trees


@quick(10)
@given(seeds)
def test_gathered_trees_and_their_slices_are_the_joined_records(seed):
    trees = population(toolbox := make_box(problem=PROBLEM), 7, seed)
    packed, hashes = gather([*trees, toolbox.clone(trees[2])], trees[0][0], Input, Unit)
    flats = list(map(flatten, [*trees, trees[2]]))
    assert list(packed) == flats == pickle.loads(pickle.dumps(packed))
    assert len(set(hashes)) == len(set(flats))
    for span in slice(2, 5), slice(None), slice(3, 3), slice(None, None, -2):
        assert list(packed[span]) == flats[span]
        assert [part.tobytes() for part in pack(packed[span])] == [p.tobytes() for p in pack(flats[span])]


def test_trees_that_differ_only_in_signs_have_different_hashes():
    root = NeuralTree.of(Input(0))[0]
    units = [Unit("sigma", 1, "tanh", *signs[:2], exponent=signs[2]) for signs in product((1, -1), repeat=3)]
    _, hashes = gather([[root, *chain, Input(0)] for chain in product(units, repeat=5)], root, Input, Unit)
    assert len(set(hashes)) == 8**5


def test_anything_but_lists_of_plain_nodes_is_refused():
    class Tagged(Input):
        pass

    tree = NeuralTree.of(sigma(Input(0), Input(1)))
    root, blank, short = tree[0], object.__new__(Input), Input(0)
    short.record = b"short"
    assert gather([tree], root, Input, Unit)
    for odd in [], tuple(tree), tree[1:], "tree", *([root, node] for node in (Tagged(0), blank, short, 1.5)):
        assert gather([tree, odd], root, Input, Unit) is None


def test_other_sequences_and_subclasses_of_nodes_get_the_same_scores():
    class Tagged(Input):
        pass

    toolbox = make_box(problem=PROBLEM)
    root = toolbox.evaluator.codec.root
    forms = [root, Input(1, 0.5)], (root, Input(1, 0.5)), [root.replace(), Tagged(1, 0.5)]
    assert len({toolbox.evaluator.score_all([form])[0] for form in forms}) == 1
    assert toolbox.evaluate_all([]) == []


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_tree_changed_in_place_never_gets_its_old_score(n_jobs):
    toolbox = make_box(problem=PROBLEM, n_jobs=n_jobs)
    trees = [NeuralTree.of(sigma(Input(0, 0.1 * k), sigma(Input(1), activation="tanh"))) for k in range(8)]
    random.seed(0)
    for tree in trees:
        toolbox.evaluator.codec.adopt(tree)
    for step in range(12):
        errors = [score.error for score in toolbox.evaluator.score_all([*trees, trees[0]])]
        assert errors == pytest.approx([error_of(tree, PROBLEM) for tree in [*trees, trees[0]]], rel=1e-4)
        gp.cxOnePoint(*random.sample(trees, 2))
        trees[step % 8][-1] = Input(2, random.random())
