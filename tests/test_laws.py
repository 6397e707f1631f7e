"""Exponents in the kernels, the algebra of laws, and laws that the default search gives back."""

import random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from reference import (
    compiled_by_deap,
    error_of,
    make_box,
    numbers_of,
    odd_tree,
    outputs_of,
    quick,
    seeds,
    stock_variations,
    tuned_numbers,
    with_numbers,
)

import ntdeap
from ntdeap import Input, NeuralTree, Problem, Unit, formula, pi, sigma
from ntdeap.algebra import forms, fractions, idioms, normal, tidying
from ntdeap.algebra.activations import LAW_ACTIVATIONS
from ntdeap.algebra.poles import is_defined
from ntdeap.engine.dataset import View
from ntdeap.kernels.arrays import pack
from ntdeap.kernels.evidence import linearised
from ntdeap.laws import finishing
from ntdeap.laws.edits import EDIT_ODDS, edit_laws
from ntdeap.laws.styles import Style
from ntdeap.model.prediction import predict
from ntdeap.trees.nodes import remember_activation

GENERATOR = np.random.default_rng(0)
# Positive, over many decades, of either sign, and with zeros.
X = np.column_stack(
    [
        GENERATOR.uniform(1, 3, 150),
        10 ** GENERATOR.uniform(-3, 3, 150),
        GENERATOR.uniform(-2, 2, 150),
        GENERATOR.integers(0, 4, 150),
    ]
)
PROBLEM = Problem(X, 3 * X[:, 0] + X[:, 2] ** 2 + np.sqrt(X[:, 3]))


def raised_tree(toolbox, rng):
    """Any tree, with exponents of every kind that keep it defined on X."""

    def raised(node):
        if rng.random() < 0.5:
            return node
        positive = isinstance(node, Input) and node.index < 2
        sign = "plain" if positive else rng.choice(["plain", "keep", "drop"])
        if sign == "plain" and not positive:
            return node.replace(exponent=rng.choice([2, 3]))
        exponent = rng.choice([-1, -0.5, 0.3, 0.5, 1.0]) if positive else rng.choice([1.0, 1.5, 2.0, 2.3])
        return node.replace(exponent=exponent, free_exponent=rng.random() < 0.6, sign=sign)

    root, *nodes = odd_tree(toolbox, rng, ("identity", "identity", "tanh", "sine"), layers=2)
    return NeuralTree([root, *map(raised, nodes)])


def law_tree(toolbox, rng):
    """A tree after a few of the edits that laws are bred by."""
    dataset, codec = toolbox.evaluator.dataset, toolbox.evaluator.codec
    flats, keys = (
        [codec.encode(toolbox.founders()[2])],
        list(map(remember_activation, ("identity", *LAW_ACTIVATIONS))),
    )
    for _ in range(rng.randint(1, 4)):
        style, change = Style(rng.random() < 0.5, 14, None), rng.choice(list(EDIT_ODDS))
        settings = dataset.law_inputs, change, frozenset(keys), style
        flats = [edit_laws(exact_rows(toolbox), flats, [rng.getrandbits(32)], *settings)[0][0]]
    return NeuralTree(codec.decode(flats[0]))


def exact_rows(toolbox):
    dataset = toolbox.evaluator.dataset
    return dataset.viewed(View(dataset.n_blocks, exact=True), toolbox.evaluator.dispatcher.activations)


def assert_same(found, expected, tolerance=1e-9):
    np.testing.assert_allclose(
        found, expected, rtol=tolerance, atol=tolerance * np.median(np.abs(expected)) + 1e-12
    )


@quick(25)
@given(seeds)
def test_kernels_deap_and_the_definition_agree_on_exponents(seed):
    toolbox = make_box(problem=PROBLEM)
    tree = raised_tree(toolbox, random.Random(seed))
    expected = outputs_of(tree, X)
    assert_same(predict(tree, X), expected, 1e-7)
    assert_same(compiled_by_deap(tree, toolbox.pset, X), expected)
    assert toolbox.evaluator.score_all([tree])[0].n_weights == tree.n_weights


@quick(25)
@given(seeds)
def test_derivatives_by_exponents_match_finite_differences(seed):
    toolbox = make_box(problem=Problem(X[:, [0, 0, 2, 3]], PROBLEM.y))
    tree, rows = raised_tree(toolbox, random.Random(seed)), toolbox.problem.X
    places = sorted(tuned_numbers(tree), key=lambda p: (p[0], ("weight", "bias", "exponent").index(p[1])))
    tree = with_numbers(tree, places, numbers_of(tree, places) + 0.01)  # off the kinks at 0 and 1
    numbers = numbers_of(tree, places)
    columns = [
        np.subtract(*(outputs_of(with_numbers(tree, places, numbers + s * step), rows) for s in (1, -1)))[
            :, 0
        ]
        for step in 1e-6 * np.eye(len(places))
    ]
    if columns:
        found = linearised(exact_rows(toolbox), pack([toolbox.evaluator.codec.encode(tree)])[0])
        jacobian = np.array(columns).T / 2e-6 / tree[0].scales[0] @ found.uncentring
        expected = np.tril(jacobian.T @ jacobian)
        np.testing.assert_allclose(
            np.tril(found.hessian), expected, rtol=1e-4, atol=1e-6 * (1 + expected.max())
        )


def test_powers_at_zero_and_below():
    rows = np.array([[-4.0], [0.0], [4.0]])
    cases = {
        (0.5, "plain"): [np.nan, 0, 2],
        (0.5, "keep"): [-2, 0, 2],
        (1.5, "drop"): [8, 0, 8],
        (-1, "plain"): [-0.25, np.inf, 0.25],
        (0.3, "plain"): [np.nan, 0, 4**0.3],
        (9, "plain"): [-(4**9), 0, 4**9],
        (0, "plain"): [1, 1, 1],
    }
    for (exponent, sign), expected in cases.items():
        tree = NeuralTree.of(Input(0, exponent=exponent, sign=sign))
        np.testing.assert_allclose(predict(tree, rows)[:, 0], expected, rtol=1e-13)


@pytest.mark.parametrize("local_search", ["levenberg-marquardt", "bga"])
def test_each_local_search_tunes_a_free_exponent(local_search):
    problem = Problem(X[:, :1], X[:, 0] ** 1.7)
    toolbox = make_box(problem=problem, local_search=local_search, search_steps=3000)
    (tree,) = toolbox.local_search(NeuralTree.of(Input(0, free_weight=False, free_exponent=True)))
    assert tree[-1].exponent == pytest.approx(1.7, abs=1e-3)


@quick(15)
@given(seeds)
def test_stock_operators_and_simplify_keep_exponents_whole(seed):
    toolbox, rng = make_box(problem=PROBLEM, seed=seed, activations=["tanh", "sine"]), random.Random(seed)
    tree = raised_tree(toolbox, rng)
    assert_same(outputs_of(toolbox.simplify(toolbox.clone(tree))[0], X), outputs_of(tree, X), 1e-4)
    for operator, n_parents in stock_variations(toolbox.pset).values():
        child = operator(*(raised_tree(toolbox, rng) for _ in range(n_parents)))[0]
        assert_same(predict(child, X), outputs_of(child, X), 1e-6)


@pytest.mark.parametrize("make", [raised_tree, law_tree])
@quick(60)
@given(seed=seeds)
def test_the_algebra_of_laws_keeps_the_function(make, seed):
    toolbox = make_box(problem=Problem(X[:120], PROBLEM.y[:120]))
    tree, codec, dataset = (
        make(toolbox, random.Random(seed)),
        toolbox.evaluator.codec,
        toolbox.evaluator.dataset,
    )
    with np.errstate(all="ignore"):
        expected, nudged = outputs_of(tree, X[:120]), outputs_of(tree, X[:120] * (1 + 1e-14))
    if not np.allclose(nudged, expected, rtol=1e-9, atol=0):  # undefined, or all rounding
        return
    form, inputs = forms.read(codec.encode(tree)), dataset.law_inputs
    for rewrite in (
        lambda: None,
        lambda: tidying.tidy(form, inputs.positive),
        lambda: idioms.settle_signs(form, inputs),
        lambda: idioms.settle_phases(form),
        lambda: idioms.settle_logarithms(form, inputs),
        lambda: fractions.cancel_fractions(form, inputs),
        lambda: normal.in_raw_scale(form, 4, dataset.root.scales),
    ):
        rewrite()
        result = NeuralTree(codec.decode(forms.write(form)))
        assert_same(outputs_of(result, X[:120]), expected, 1e-6)
        assert result.n_weights == len(forms.slots(form))
    (flat,) = finishing.publish(exact_rows(toolbox), [codec.encode(tree)], [0], inputs, dataset.root, False)
    for node in codec.decode(flat)[1:]:
        assert node.free_weight or abs(node.weight) == 1
        assert (
            (node.centre, node.scale) == (0, 1)
            if isinstance(node, Input)
            else node.free_bias or node.bias in (0, 1, -1)
        )


def bracket(*children, **settings):
    return NeuralTree.of(sigma(*children, **settings))


@pytest.mark.parametrize(
    ("tree", "defined"),
    [
        (bracket(Input(0), bias=-0.99, exponent=-1), True),
        (bracket(Input(0), bias=-2.0001, exponent=-1), False),
        (bracket(Input(0), bias=-2.0001, exponent=-2), False),
        (bracket(Input(0), Input(1, -1.0), exponent=0.5), False),
        (bracket(Input(0), Input(1, -1.0), bias=2.5, activation="logarithm"), True),
        (bracket(Input(0), Input(1, -1.0), bias=1.9, activation="logarithm"), False),  # only in one corner
        (bracket(Input(0, exponent=2), Input(0, -4.0), bias=4.01, exponent=-1), True),  # needs bisection
        (bracket(Input(0, exponent=2), Input(0, -4.0), bias=3.9999, exponent=-1), False),  # two poles, close
        (bracket(sigma(Input(0), Input(1, -1.0), exponent=2), exponent=0.5), True),  # it only touches 0
        (bracket(pi(Input(0, 0.12), Input(1)), activation="arcsine"), False),
    ],
)
def test_poles_and_undefined_values_are_found_between_the_rows(tree, defined):
    assert is_defined(tree, np.array([[1.0, 1.0], [3.0, 3.0]])) == defined


def drawn(n_rows=300, **ranges):
    generator = np.random.default_rng(1)
    return pd.DataFrame({name: generator.uniform(*span, n_rows) for name, span in ranges.items()})


LAWS = [
    ("8.314*n*T/V", {"n": (1, 5), "T": (200, 400), "V": (1e-3, 1e-1)}),
    ("0.023*Re**0.8*Pr**0.4", {"Re": (1e4, 1e6), "Pr": (1, 100)}),
    ("4*x**2 - 3*x + 2", {"x": (-3, 5)}),
    ("N0*exp(-0.3*t)", {"N0": (10, 100), "t": (0, 9)}),
    ("2.1*S/(0.3 + S)", {"S": (0.01, 3)}),
    ("m/sqrt(1 - v**2/c**2)", {"m": (1, 5), "v": (1, 2), "c": (3, 9)}),
    ("u*log(a/b)", {"u": (1, 5), "a": (1, 9), "b": (1, 9)}),
    ("6.6e-34*f/w", {"f": (1e14, 1e15), "w": (1e-9, 1e-6), "useless": (-1, 1), "idle": (1, 2)}),
    ("1.5*sin(37.7*t)", {"t": (0, 6)}),
    ("3*sin(0.7*t) + 40", {"t": (0, 720), "idle": (1, 2)}),
]


@pytest.mark.parametrize(("law", "ranges"), LAWS, ids=[law for law, _ in LAWS])
def test_the_default_search_gives_the_law_and_stops(law, ranges):
    table = drawn(**ranges)
    result = ntdeap.evolve(ntdeap.make_toolbox(Problem(table, table.eval(law)), seed=0), generations=400)
    assert (formula(result.model), result.stop_reason) == (f"y = {law}", "exact")


def test_a_law_beside_a_text_column_has_one_term_fewer_than_levels():
    table = drawn(L=(1, 5), d=(1, 3)).assign(metal=["iron", "iron", "tin", "zinc"] * 75)
    y = table.metal.map({"iron": 2.0, "tin": 3.0, "zinc": 7.0}) * table.L / table.d**2
    regressor = ntdeap.NeuralTreeRegressor(generations=200).fit(table, y)
    assert regressor.n_weights_ <= 3
    np.testing.assert_allclose(regressor.predict(table), y, rtol=1e-9)


def test_under_noise_exponents_are_snapped_and_the_data_choose_the_kind_of_noise():
    table, noise = drawn(a=(1, 50), b=(1, 5)), np.random.default_rng(2).normal(size=300)
    law = 2.7 * table.a**1.5 / table.b
    for y, loss in (law + 5 * noise, "squared"), (law * np.exp(0.3 * noise), "relative"):
        result = ntdeap.evolve(ntdeap.make_toolbox(Problem(table, y, loss="auto"), seed=0), generations=20)
        assert [node.exponent for node in result.best if isinstance(node, Input)] == [1.5, -1]
        assert (result.best.n_weights, result.model.loss.name) == (1, loss)
    assert np.mean(y / result.model.predict(table)) == pytest.approx(1, abs=1e-4)  # the mean, not the median


def test_the_activations_and_kinds_that_are_allowed_bind_the_laws_too():
    table = drawn(x=(0, 3), z=(1, 2))
    problem = Problem(table, table.eval("z*exp(-x)"))
    result = ntdeap.evolve(ntdeap.make_toolbox(problem, seed=0, activations=["tanh"]), 30, 12)
    used = {node.activation for member in result.front for node in member.tree if isinstance(node, Unit)}
    assert used <= {"identity", "tanh"}
    result = ntdeap.evolve(ntdeap.make_toolbox(problem, seed=0, exponents=False), 30, 12)
    assert {node.exponent for node in result.best[1:]} <= {1, 2, 3}
    assert error_of(result.best, problem) < 0.01 * problem.y.var()


@pytest.mark.parametrize(
    "law",
    [
        lambda a, b: 1.3 / (1.9 + a) + 2.4 * a + 0.8 * np.exp(-((b - 1.7) ** 2)),
        lambda a, b: 0.9 * np.log(a) - 1.6 * np.sin(1.3 * a + 1.9) + 2.2 * np.sqrt(b),
    ],
)
def test_a_sum_of_unlike_curves_is_found(law):
    X, wider = (np.random.default_rng(0).uniform(0.2, high, (200, 2)) for high in (3, 6))
    result = ntdeap.evolve(ntdeap.make_toolbox(Problem(X, law(*X.T)), seed=0), generations=120)
    assert result.stop_reason == "exact"
    np.testing.assert_allclose(result.model.predict(wider), law(*wider.T), atol=1e-6)


@pytest.mark.parametrize(
    ("law", "printed"),
    [
        (lambda a, b: 3 * np.maximum(a - 1, 0) + b, "y = b + 3*max(a - 1, 0)"),
        (lambda a, b: 5 * np.exp(-4 * (a - 1.4) ** 2), "y = 5*exp(-4*(a - 1.4)**2)"),
        (lambda a, b: b * np.exp(-2 * (a - 1.4) ** 2) + 1, "y = b*exp(-2*(a - 1.4)**2) + 1"),
    ],
)
def test_hinges_and_bells_print_as_they_are_known(law, printed):
    X = np.random.default_rng(0).uniform(0.2, 3, (200, 2))
    toolbox = ntdeap.make_toolbox(Problem(X, law(*X.T), input_names=["a", "b"]), seed=0)
    assert ntdeap.formula(ntdeap.evolve(toolbox, generations=150).model) == printed
