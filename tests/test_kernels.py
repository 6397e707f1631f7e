import random

import numpy as np
import pytest
from deap import gp
from hypothesis import given
from reference import (
    compiled_by_deap,
    error_of,
    loss_of,
    make_box,
    make_problem,
    node_values,
    odd_tree,
    outputs_of,
    quick,
    seeds,
    stock_variations,
    tuned_numbers,
)

from ntdeap import PRESETS, Activation, Input, NeuralTree, Problem, Unit, load_problem, pi, sigma
from ntdeap.core.registry import installed, load_activation, package_of
from ntdeap.core.score import WORST
from ntdeap.kernels import activations, plugin_code
from ntdeap.kernels.lanes import BLOCK
from ntdeap.model.prediction import predict

BUILT_IN = [name for name, (entry, *_) in installed("activation").items() if package_of(entry) == "ntdeap"]
OUR_MUTATIONS = ("mutate", "inject", "prune", "grow", "simplify", "local_search")


def is_well_conditioned(tree, X):
    """Whether rounding the inputs to float32 leaves the outputs alone, unlike at a threshold's edge."""
    noise = 1e-6 * np.random.default_rng(0).uniform(-1, 1, X.shape)
    values = node_values(tree, X)
    nearby = [outputs_of(tree, X + noise), outputs_of(tree, X - noise)]
    return max(np.abs(value).max() for value in values) < 1e3 and np.allclose(nearby, values[0], 1e-3, 1e-3)


@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("preset", PRESETS)
@quick(8)
@given(seed=seeds)
def test_kernels_agree_with_gp_compile_after_any_chain_of_operators(preset, n_outputs, seed):
    problem, rng = make_problem(n_outputs), random.Random(seed)
    toolbox = make_box(preset, problem, seed)
    operators = [*stock_variations(toolbox.pset).values(), (toolbox.mate, 2)]
    operators += [(getattr(toolbox, alias), 1) for alias in OUR_MUTATIONS]
    trees = [*toolbox.population(n=2), NeuralTree(gp.genHalfAndHalf(toolbox.pset, 0, 3))]
    for _ in range(20):
        operator, n_parents = rng.choice(operators)
        tree = operator(*rng.sample(trees, n_parents))[0]
        (score,) = toolbox.evaluator.score_all([tree])
        assert score.n_weights == tree.n_weights == len(tuned_numbers(tree))
        if is_well_conditioned(tree, problem.X):
            expected = compiled_by_deap(tree, toolbox.pset, problem.X)
            np.testing.assert_allclose(predict(tree, problem.X), expected, rtol=1e-8, atol=1e-8)
            if n_outputs == 1:
                assert score.error == pytest.approx(loss_of(expected, problem), rel=1e-3)
            else:  # each output counts in the units of its own scale
                scaled = (expected - problem.targets) / toolbox.pset.output.scales
                assert score.error / score.error_unit == pytest.approx(np.mean(scaled**2), rel=1e-3)


@pytest.mark.parametrize("high", [1, 98])
def test_threshold_ties_on_binary_inputs_go_as_in_gp_compile(high):
    parity = load_problem("parity", n_bits=4)
    problem = Problem(high * (parity.X > 0), parity.y)
    toolbox = make_box("paper-1994", problem)
    trees = toolbox.population(n=30)
    for tree, score in zip(trees, toolbox.evaluator.score_all(trees), strict=True):
        expected = compiled_by_deap(tree, toolbox.pset, problem.X)
        np.testing.assert_array_equal(predict(tree, problem.X), expected)
        assert score.error == loss_of(expected, problem)


@pytest.mark.parametrize(("loss", "n_outputs"), [("squared", 1), ("absolute", 1), ("log", 1), ("log", 3)])
@pytest.mark.parametrize("weighted", [False, True])
def test_every_loss_and_size_on_odd_trees(loss, n_outputs, weighted):
    problem, rng = make_problem(n_outputs, loss, weighted), random.Random(0)
    toolbox = make_box(problem=problem)
    trees = [odd_tree(toolbox, rng) for _ in range(30)]
    for tree, score in zip(trees, toolbox.evaluator.score_all(trees), strict=True):
        assert score.error == pytest.approx(error_of(tree, problem), rel=1e-4)
        assert score[1:4] == (len(tuned_numbers(tree)), len(tree) - 1, tree.height - 1)
        np.testing.assert_allclose(predict(tree, problem.X), outputs_of(tree, problem.X), atol=1e-9)


@pytest.mark.parametrize("n_rows", [1, 2, BLOCK - 1, BLOCK, BLOCK + 1, 40_000])
def test_any_number_of_rows(n_rows):
    problem = make_problem(n_rows=n_rows)
    tree = NeuralTree.of(sigma(Input(0, 2.0), pi(Input(1), Input(2), activation="tanh"), bias=0.5))
    (score,) = make_box(problem=problem).evaluator.score_all([tree])
    assert (score.error, score.n_rows) == (pytest.approx(error_of(tree, problem), rel=1e-5), n_rows)
    np.testing.assert_allclose(predict(tree, problem.X), outputs_of(tree, problem.X), atol=1e-12)


def test_whole_row_weights_are_repeats():
    base, repeats = make_problem(), np.arange(150) % 4
    weighted = make_box(problem=Problem(base.X, base.y, row_weights=repeats))
    repeated = make_box(problem=Problem(base.X.repeat(repeats, axis=0), base.y.repeat(repeats, axis=0)))
    trees = weighted.population(n=5)
    assert weighted.evaluator.score_all(trees) == repeated.evaluator.score_all(trees)


@pytest.mark.parametrize("rescaled", [False, True])
def test_local_errors_of_subtrees(rescaled):
    problem, rng = make_problem(2, weighted=True), random.Random(0)
    toolbox = make_box(problem=problem)
    root, weights = toolbox.pset.output, problem.row_weights
    targets = (problem.targets - root.centres) / root.scales
    for tree in (odd_tree(toolbox, rng) for _ in range(10)):
        found = toolbox.evaluator.subtrees(tree, rescaled)
        for place in range(1, len(tree)):
            span, target = tree.searchSubtree(place), targets[:, int(place >= tree.searchSubtree(1).stop)]
            subtree = NeuralTree.of([tree[place].replace(weight=1.0, free_weight=False), *tree[span][1:]])
            value = outputs_of(subtree, problem.X)[:, 0]
            assert found.ends[place - 1] == span.stop - 1
            assert found.complexities[place - 1] == len(subtree) + subtree.n_weights + subtree.height - 2
            if rescaled and np.ptp(value) == 0:
                value = np.average(target, weights=weights)
            elif rescaled and value.std() < 0.1 * abs(value.mean()):
                continue  # float32 sums cannot resolve so small a variation
            elif rescaled:
                value = np.polyval(np.polyfit(value, target, 1, w=np.sqrt(weights)), value)
            expected = np.average((value - target) ** 2, weights=weights)
            assert found.errors[place - 1] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("n_rows", [1, 150])
def test_every_operator_keeps_tiny_and_wild_trees_well_formed(preset, n_rows):
    problem = make_problem(n_rows=n_rows)
    toolbox = make_box(preset, problem)
    x = toolbox.pset.inputs
    huge = [leaf.replace(weight=1e30) for leaf in x]
    bodies = [
        [x[0]],
        [x[0].replace(free_weight=False)],
        sigma(),
        pi(activation="tanh", bias=0.5, weight=2.0),
        sigma(x[0].replace(weight=0.0), x[1].replace(weight=0.0), bias=0.0),
        pi(sigma(x[0].replace(weight=0.0), bias=0.0), x[1], weight=1.0),
        pi(*huge),
        sigma(pi(*huge), pi(*huge[1:], weight=-1.0), activation="sine"),
    ]
    trees = [NeuralTree([toolbox.pset.output, *body]) for body in bodies]
    for tree in [*trees, NeuralTree([toolbox.pset.output.replace(arity=0)])]:
        children = [getattr(toolbox, alias)(toolbox.clone(tree))[0] for alias in OUR_MUTATIONS * 3]
        for child in [*children, toolbox.mate(toolbox.clone(tree), toolbox.clone(tree))[0]]:
            assert child.searchSubtree(0).stop == len(child)
            assert all(node.replace() == node for node in child)  # the constructors refuse NaN
            assert abs(toolbox.evaluate(child)[0]) <= WORST


def test_overflow_counts_as_the_worst_fitness():
    product = pi(*(Input(k, 1e30) for k in range(4)))
    assert make_box().evaluate(NeuralTree.of(sigma(product, [Unit("sigma", 1, weight=-1), *product]))) == (
        WORST,
    )


def run_compiled(activation, x):
    """Call an activation's machine code as the kernels do."""
    address = activations.compile_activation(activation.value, activation.slope, x.dtype.type)
    return activations.run_activation(address, x)


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-12)])
def test_compiled_activations_match_numpy(name, dtype, tolerance):
    activation, sizes = load_activation(name), np.geomspace(1e-12, 1e3, 16 * BLOCK)
    x = np.concatenate([np.linspace(-20, 20, 128 * BLOCK), sizes, -sizes, np.zeros(BLOCK)]).astype(dtype)
    values, slopes = run_compiled(activation, x)
    with np.errstate(all="ignore"):
        exact = activation.value(x.astype(float))
        exact_slopes = activation.slope(x.astype(float), exact) if activation.slope else np.zeros(len(x))
    for found, expected in (values, exact), (slopes, exact_slopes):
        expected = np.broadcast_to(expected, x.shape)
        held = ~(np.abs(expected) > np.finfo(dtype).max / 10)
        np.testing.assert_allclose(found[held], expected[held], rtol=tolerance, atol=tolerance)
    extremes = np.resize([1e30, -1e30, 1e10, -1e10, 1e-40], BLOCK).astype(dtype)
    assert np.isfinite(run_compiled(activation, extremes)).all() or not activation.finite


def compiled_form(value, slope, dtype):
    """The name of the loop whose machine code the kernels call."""
    address = activations.compile_activation(value, slope, dtype)
    return dict(plugin_code._compiled.values())[address].py_func.__name__


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_built_in_activations_take_the_vector_path(name, dtype):
    activation = load_activation(name)
    assert compiled_form(activation.value, activation.slope, dtype) == "on_vectors"


def test_an_activation_with_a_branch_falls_back_to_scalars():
    leaky = Activation(lambda x: x if x > 0 else 0.25 * x, lambda x, y: 1.0 if x > 0 else 0.25, "Max(x, x/4)")
    assert compiled_form(leaky.value, leaky.slope, np.float32) == "on_scalars"
    x = np.linspace(-1, 1, BLOCK, dtype=np.float32)
    np.testing.assert_array_equal(run_compiled(leaky, x), [np.maximum(x, x / 4), np.where(x > 0, 1, 0.25)])
