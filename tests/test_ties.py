"""Free numbers with the same tie and the same value are one parameter, wherever the tree goes."""

import pickle
import random

import numpy as np
import pytest
from hypothesis import example, given
from reference import (
    SMOOTH,
    error_of,
    make_box,
    make_problem,
    odd_tree,
    outputs_of,
    quick,
    seeds,
    stock_variations,
)
from scipy.optimize import least_squares

import ntdeap
from ntdeap import Input, Model, NeuralTree, Problem, Unit, get_weights, pi, set_weights, sigma
from ntdeap.algebra.expression import Expression, evaluate, rewritten
from ntdeap.algebra.parser import parse
from ntdeap.engine import tasks
from ntdeap.kernels.marquardt import FitRule
from ntdeap.kernels.trials import TrialRule
from ntdeap.model.document import to_json
from ntdeap.model.file import from_json
from ntdeap.model.stored_nodes import node_from_row, node_to_row
from ntdeap.operators.structure import grow
from ntdeap.templates.trees import as_tree
from ntdeap.trees.flat import flatten
from ntdeap.trees.tree import free_places

X = np.random.default_rng(0).uniform(0.3, 3, (90, 2))
x = Input(0, free_weight=False)
# Each with the same function in numpy, of the constants k and a and the inputs x and z.
FORMULAS = {
    "k*x/(k + x)": lambda k, a, x, z: [k * x / (k + x)],
    "k*x**k + k": lambda k, a, x, z: [k * x**k + k],
    "x/k - k*z": lambda k, a, x, z: [x / k - k * z],
    "-(k*x) + a*k*k*z": lambda k, a, x, z: [-k * x + a * k * k * z],
    "x**k/(a**k + x**k)": lambda k, a, x, z: [x**k / (a**k + x**k)],
    "(1 + (a*x)**k)**(1/k - 1)": lambda k, a, x, z: [(1 + (a * x) ** k) ** (1 / k - 1)],
    "(k + x)**k + k**z": lambda k, a, x, z: [(k + x) ** k + k**z],
    "a*x + k*z; k/x; k + a": lambda k, a, x, z: [a * x + k * z, k / x, k + a + 0 * x],
}


def terms_of(text):
    leaves = {"k": ("constant", 0), "a": ("constant", 1), "x": ("input", 0), "z": ("input", 1)}

    def resolved(term):
        if term.operation != "name":
            return term
        operation, label = leaves[term.label.text]
        return Expression(operation, (), label)

    return [rewritten(parse(side.strip()), resolved) for side in text.split(";")]


def tree_of(text, values):
    terms = terms_of(text)
    return as_tree(terms, np.array(values), ["x0", "x1"], [f"y{k}" for k in range(len(terms))])


def saturation(k, other=None):
    below = sigma(x, bias=k if other is None else other, exponent=-1, tie=1, tied="bias")
    return NeuralTree.of(pi(x, below, weight=k, tie=1))


def tied_tree(toolbox, rng):
    """A random tree in which about half of the nodes have one of two ties, some of them on fixed numbers."""
    nodes = list(odd_tree(toolbox, rng))
    for place, node in enumerate(nodes[1:], 1):
        if rng.random() < 0.5:
            field, tie = rng.choice(["weight", "bias"][: 1 + isinstance(node, Unit)]), rng.choice([1, 2])
            value = 0.3 if rng.random() < 0.15 else (0.7, -0.6)[tie - 1]
            nodes[place] = node.replace(tie=tie, tied=field, **{field: value})
    return NeuralTree(nodes)


def tied_case(seed):
    problem = make_problem(1 + seed % 2)
    toolbox = make_box(problem=problem)
    return problem, toolbox, tied_tree(toolbox, random.Random(seed))


def rows_of(toolbox):
    return toolbox.evaluator.dataset.exact_rows(toolbox.evaluator.sample.view.n_blocks, SMOOTH)


def decoded(toolbox, flats):
    return NeuralTree(toolbox.evaluator.codec.decode(flats[0]))


def scored_size(toolbox, tree):
    return toolbox.evaluator.score_all([tree])[0].n_weights


def differences(tree, inputs):
    weights = get_weights(tree)

    def outputs(step):
        return outputs_of(set_weights(NeuralTree(tree), weights + step), inputs)

    slopes = [(outputs(step) - outputs(-step)) / 2e-6 for step in 1e-6 * np.eye(len(weights))]
    return np.moveaxis(np.reshape(slopes, (len(weights), len(inputs), len(tree[0].names))), 0, -1)


@pytest.mark.parametrize("text", FORMULAS)
def test_a_template_is_an_ordinary_tree(text):
    tree, count = tree_of(text, [1.5, 0.8]), 1 + ("a" in text)
    np.testing.assert_allclose(outputs_of(tree, X), np.transpose(FORMULAS[text](1.5, 0.8, *X.T)))
    assert tree.n_weights == count and set(get_weights(tree)) == set([1.5, 0.8][:count])
    order = [[1.5, 0.8].index(value) for value in get_weights(tree)]
    slopes = evaluate(terms_of(text), X, np.array([[1.5, 0.8]]), order)[1].reshape(count, -1, len(X))
    np.testing.assert_allclose(ntdeap.jacobian(tree, X).reshape(slopes.T.shape), slopes.T, atol=1e-12)
    assert set_weights(tree, np.array([2.0, 1.1])[order]) == tree_of(text, [2.0, 1.1])


@pytest.mark.parametrize("text", FORMULAS)
def test_a_refit_agrees_with_scipy(text):
    def function(values):
        return np.transpose(FORMULAS[text](*values, *X.T))

    y = function([2.2, 1.1]) + np.random.default_rng(1).normal(0, 0.02, function([1, 1]).shape)
    problem = Problem(X, y)
    scales = ntdeap.make_toolbox(problem).pset.output.scales
    best = least_squares(lambda values: ((function(values) - y) / scales).ravel(), [1.5, 0.8]).x
    fitted = ntdeap.refit(tree_of(text, [1.5, 0.8]), problem)
    assert fitted.n_weights == 1 + ("a" in text)
    np.testing.assert_allclose(outputs_of(fitted, X), function(best), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("text", FORMULAS)
def test_the_printed_formula_is_the_same_function(text):
    lines = ntdeap.formula(tree_of(text, [1.5, 0.8]), 12).splitlines()
    names = {"x0": X[:, 0], "x1": X[:, 1], "exp": np.exp, "log": np.log, "sqrt": np.sqrt}
    found = [eval(line.split(" = ")[1], names) + 0 * X[:, 0] for line in lines]
    np.testing.assert_allclose(found, FORMULAS[text](1.5, 0.8, *X.T))


def test_a_refit_copes_with_a_base_of_zero_under_an_exponent_that_is_a_formula():
    inputs = np.vstack([[0, 0], X])
    fitted = ntdeap.refit(tree_of("k*x**(k - 1)", [1.5]), Problem(inputs, 2.2 * inputs[:, 0] ** 1.2))
    np.testing.assert_allclose(get_weights(fitted), [2.2], rtol=1e-3)


def test_a_regressor_ties_the_constant_of_its_template():
    rows = {"x": X[:, 0]}
    regressor = ntdeap.NeuralTreeRegressor(template="k*x0/(k + x0)")
    tree = regressor.fit(X[:, :1], 1.5 * rows["x"] / (1.5 + rows["x"])).model_.tree
    fitted = ntdeap.refit(tree, Problem(X[:, :1], 3 * rows["x"] / (3 + rows["x"])))
    np.testing.assert_allclose(
        [node.weight if node.tied == "weight" else node.bias for node in fitted[1:] if node.tie], [3, 3]
    )


def test_a_thousand_parameters_can_be_tied():
    leaves = [Input(column, level, tie=level) for level in range(1, 1001) for column in (0, 1)]
    tree = NeuralTree.of(sigma(*leaves))
    assert tree.n_weights == 1000 == scored_size(make_box(problem=Problem(X, X[:, 0])), tree)
    np.testing.assert_allclose(ntdeap.jacobian(tree, X)[:, 999], X.sum(axis=1))


def test_places_with_different_values_are_different_parameters_and_stay_so():
    tree = saturation(1.5, 2.5)
    assert tree.n_weights == 2 and get_weights(tree).tolist() == [1.5, 2.5]
    assert set_weights(tree, [1.0, 1.0]).n_weights == 2
    fitted = ntdeap.refit(saturation(1.5, 2.5), Problem(X, 3 * X[:, 0] / (0.5 + X[:, 0])))
    np.testing.assert_allclose(get_weights(fitted), [3, 0.5], rtol=1e-5)


def test_a_link_takes_its_tie_along():
    tied, bent = Input(0, 2.0, tie=4), Unit("sigma", 1, bias=2.0, tie=5, tied="bias")
    assert Input(1).with_link_of(tied) == Input(1, 2.0, tie=4)
    assert tied.with_link_of(Input(1)) == Input(0)
    assert bent.with_link_of(tied) == bent.replace(weight=2.0)


@quick(40)
@given(seeds)
def test_counts_and_slopes_agree_everywhere(seed):
    problem, toolbox, tree = tied_case(seed)
    assert tree.n_weights == len(get_weights(tree)) == scored_size(toolbox, tree)
    expected = differences(tree, problem.X)
    found = ntdeap.jacobian(tree, problem.X).reshape(expected.shape)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("n_outputs", "loss"), [(1, "squared"), (2, "squared"), (3, "log")])
@quick(15)
@given(seeds)
@example(17253)  # with three classes, a step in the logarithms is tried and refused
def test_fits_and_trials_move_the_places_together(n_outputs, loss, seed):
    problem = make_problem(n_outputs, loss)
    toolbox = make_box(problem=problem)
    tree, trials = tied_tree(toolbox, random.Random(seed)), TrialRule(60, 60, 1.0, 8.0, 0.0)
    arguments = rows_of(toolbox), [flatten(tree)], [seed]
    for flats in (
        tasks.fit(*arguments, FitRule(5, 0.1, 1e-6, 1e-3), [], trials),
        tasks.fit(*arguments, FitRule(5, 0.0, 1e-6, 1e-3, restraint=1e-3), [], trials),
        tasks.try_steps(*arguments, trials),
        tasks.try_steps(*arguments, trials._replace(most_stored=0)),
    ):
        child = decoded(toolbox, flats)
        assert child.n_weights == tree.n_weights
        assert error_of(child, problem) <= error_of(tree, problem) * 1.01


def test_trials_find_a_tied_constant():
    problem = Problem(X, 3 * X[:, 0] / (3 + X[:, 0]))
    toolbox = make_box(problem=problem)
    flats = [toolbox.evaluator.codec.encode(saturation(1.5))]
    found = tasks.try_steps(rows_of(toolbox), flats, [0], TrialRule(500, 500, 1.0, 16.0, 0.0))
    np.testing.assert_allclose(get_weights(decoded(toolbox, found)), [3], rtol=1e-3)


def test_a_tied_parameter_is_priced_and_penalised_as_one():
    toolbox = make_box(problem=Problem(X, X.sum(axis=1) + 0.1 * np.sin(50 * X[:, 0])))
    tied = NeuralTree.of(sigma(Input(0, 1.01, tie=1), Input(1, 1.01, tie=1)))
    factored = NeuralTree.of(sigma(x, x.replace(index=1), weight=1.01))
    flats = list(map(toolbox.evaluator.codec.encode, [tied, factored]))
    one, other = tasks.weigh(rows_of(toolbox), flats, [0, 0], 0.0)
    assert one.precision == pytest.approx(other.precision, abs=0.02)
    assert other.left_out_error <= one.left_out_error < 1.05 * other.left_out_error
    one, other = toolbox.evaluator.score_all([tied, factored])
    assert one[:2] == pytest.approx(other[:2], rel=1e-4) and one[4] == pytest.approx(other[4])


@quick(60)
@given(seeds)
def test_simplifying_and_pruning_never_add_a_weight(seed):
    problem, toolbox, tree = tied_case(seed)
    arguments = rows_of(toolbox), [flatten(tree)], [seed]
    simple = decoded(toolbox, tasks.simplify(*arguments))
    np.testing.assert_allclose(outputs_of(simple, problem.X), outputs_of(tree, problem.X), atol=1e-9)
    assert simple.n_weights <= tree.n_weights
    assert decoded(toolbox, tasks.prune(*arguments, 0.1, 2.0)).n_weights <= tree.n_weights


@quick(10)
@given(seeds)
def test_growth_keeps_the_places_that_remain_tied(seed):
    toolbox, tree = (
        make_box(problem=Problem(X, 3 * X[:, 0] / (3 + X[:, 0]) + X[:, 1]), seed=seed),
        saturation(2.5),
    )
    (child,) = grow(NeuralTree(tree), toolbox.evaluator, rng=random.Random(seed), substitution_rate=0.0)
    assert len(child) > len(tree) and child.n_weights == scored_size(toolbox, child)
    assert sum(key == (1, 2.5) for key in free_places(child).values()) >= 2


@quick(20)
@given(seeds)
def test_stock_operators_leave_trees_that_score_as_they_count(seed):
    toolbox, rng = make_box(seed=seed), random.Random(seed)
    for operator, n_parents in stock_variations(toolbox.pset).values():
        for child in operator(*(tied_tree(toolbox, rng) for _ in range(n_parents))):
            assert child.n_weights == scored_size(toolbox, child) == len(get_weights(child))


def test_ties_survive_files_rows_and_pickles():
    tree = tree_of("k*x**k + k", [1.5])
    assert from_json(to_json(Model(tree, ("x0", "x1"))).encode()).tree == tree
    assert [node_from_row(node_to_row(node), ["x0"]) for node in tree[1:]] == tree[1:]
    assert pickle.loads(pickle.dumps(tree)) == tree and tree.n_weights == 1


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_search_starts_from_a_tied_tree_and_resumes(preset, tmp_path):
    problem = Problem(X, 3 * X[:, 0] / (3 + X[:, 0]) + 0.01 * np.sin(50 * X[:, 1]))

    def search(generations):
        toolbox = ntdeap.make_toolbox(problem, preset, seed=0)
        result = ntdeap.evolve(toolbox, 10, generations, start=[saturation(3.0)], checkpoint=tmp_path / "c")
        assert all(tree.n_weights == scored_size(toolbox, tree) for tree in result.population)
        return result

    search(2)
    assert search(4).train_error < 1.1 * error_of(saturation(3.0), problem)
