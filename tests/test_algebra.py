"""The normal form keeps a tree's function, and an exact answer keeps no spare constant."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from test_textbook import SIGNED, F, add, is_steady, law, times, trees, x

import ntdeap
from ntdeap import Model, NeuralTree, Problem, formula
from ntdeap.algebra.expression import evaluate
from ntdeap.algebra.forms import Power, Sum, Term, base_expression, read, slots, write
from ntdeap.algebra.fractions import cancel_fractions
from ntdeap.algebra.normal import normalise
from ntdeap.algebra.poles import is_defined
from ntdeap.algebra.tidying import tidy
from ntdeap.engine.dataset import View
from ntdeap.laws import finishing
from ntdeap.trees.flat import flatten, unflatten

WIDTHS = [2.0] * 3
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def form_of(model):
    return read(flatten(model.tree[1:]))


def model_of(form, like):
    return Model(NeuralTree(unflatten(write(form), like.tree[0], like.input_names)), like.input_names)


@seeded
@given(trees)
@example(add(x(0, weight=F(-0.3)), exponent=2, sign="keep"))
def test_the_normal_form_keeps_the_function_and_is_idempotent(tree):
    model = law(tree, "a b c", -2, 2)
    expected = model.predict(SIGNED)
    rows = is_steady(model) & np.isfinite(expected)
    form = normalise(form_of(model), WIDTHS)
    np.testing.assert_allclose(model_of(form, model).predict(SIGNED)[rows], expected[rows], 1e-7, 1e-9)
    assert len(slots(form)) <= model.n_weights
    once = write(form)
    assert write(normalise(form, WIDTHS)) == once


@seeded
@given(trees)
def test_the_interpreter_agrees_with_the_kernels(tree):
    model = law(tree, "a b c", -2, 2)
    expected = model.predict(SIGNED)
    rows = is_steady(model) & np.isfinite(expected)
    (found,), _ = evaluate(list(map(base_expression, form_of(model))), SIGNED, np.empty((1, 0)))
    np.testing.assert_allclose(found[rows], expected[rows], 1e-7, 1e-9)


def test_tidying_keeps_a_sign():
    model = law(times(x(0, 0, sign="keep"), x(1)), "a b c")
    assert (model_of(tidy(form_of(model), [False] * 3), model).predict(SIGNED) == model.predict(SIGNED)).all()


@pytest.mark.parametrize(
    ("count", "bias", "defined"), [(12, 0.001, True), (12, -0.001, False), (2, 0, False)]
)
def test_an_undefined_corner_is_found(count, bias, defined):
    tree = NeuralTree.of(add(*map(x, range(count)), bias=bias, of="logarithm"))
    assert is_defined(tree, np.repeat([[0.0], [1.0]], count, axis=1)) == defined


def test_a_deep_tree_is_searched_for_poles():
    tree = x(0)
    for _ in range(600):
        tree = add(tree, of="tanh", bias=0.1)
    assert is_defined(NeuralTree.of(add(tree, exponent=-1)), np.array([[1.0], [2.0]]))


TABLE = pd.DataFrame(np.random.default_rng(1).uniform(1, 5, (200, 3)), columns=["u", "a", "b"])
U, A, B = map(x, range(3))


def log(*children, **settings):
    return add(*children, of="logarithm", **settings)


SPARE = [
    (
        "u*log(a/b)",
        add(times(U, log(times(A, x(2, -1), weight=F(67.4)))), x(0, weight=F(-np.log(67.4)))),
    ),
    ("u*log(a/b)", times(U, log(times(x(1, F(-44.3)), x(2, F(44.3)))), weight=F(-1 / 44.3))),
    ("u*log(1 + a)", add(times(U, log(x(1, weight=F(40)), bias=F(40))), x(0, weight=F(-np.log(40))))),
    ("log(a + b)", log(x(1, weight=F(300)), x(2, weight=F(300)), weight=F(1))),
    ("log(a + b)", log(add(A, B, exponent=2), weight=F(0.5))),
    (
        "u*log(a)**2",
        times(U, add(log(x(1, weight=F(np.exp(-0.5))), weight=F(2)), bias=1, exponent=2), weight=F(0.25)),
    ),
    (
        "u - u*exp(-a)",
        add(x(0, weight=F(2)), times(U, add(add(x(1, weight=-1), of="exponential"), bias=1), weight=-1)),
    ),
]


@pytest.mark.parametrize(("text", "tree"), SPARE, ids=[text for text, _ in SPARE])
def test_an_exact_tree_loses_its_spare_constants(text, tree):
    evaluator = ntdeap.make_toolbox(Problem(TABLE, TABLE.eval(text)), seed=0).evaluator
    dataset, model = evaluator.dataset, law(add(tree, bias=F(0)), "u a b")
    flats = [evaluator.codec.encode(model.tree)]
    rows = dataset.viewed(View(dataset.n_blocks, exact=True), evaluator.dispatcher.activations)
    for task, *options in (finishing.shorten, ()), (finishing.as_shown,), (finishing.publish, True):
        flats = task(rows, flats, [0], dataset.law_inputs, dataset.root, *options)
    answer = model_of(read(flats[0]), model)
    assert (formula(answer), answer.n_weights) == (f"y = {text}", 0)


@pytest.mark.parametrize("seed", range(6))
def test_an_exact_answer_has_no_spare_constant_under_any_seed(seed):
    toolbox = ntdeap.make_toolbox(Problem(TABLE, TABLE.eval("u*log(a/b)")), seed=seed)
    result = ntdeap.evolve(toolbox, generations=400)
    assert (formula(result.model), result.best.n_weights) == ("y = u*log(a/b)", 0)


def test_a_bracket_to_the_power_0_is_no_fraction_to_cancel():
    X = np.random.default_rng(0).uniform(1, 2, (20, 1))
    inputs = ntdeap.make_toolbox(ntdeap.Problem(X, X[:, 0])).evaluator.dataset.law_inputs
    bracket = Sum([Term([Power(0, 1.0)], 2.0)], 1.0, exponent=0.0)
    cancel_fractions(form := [Sum([Term([Power(0, 1.0), bracket], 3.0)])], inputs)
    assert [(term.weight, len(term.factors)) for term in form[0].terms] == [(3.0, 1)]
