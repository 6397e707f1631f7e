"""Exact means every row, and neither rounding nor a method's error is signal."""

import numpy as np
import pytest
from scipy.integrate import odeint
from test_surveys import drawn

import ntdeap
from ntdeap import Problem, formula
from ntdeap.engine.sample import Sample
from ntdeap.operators.finishing import shortened


def answer(table, y, seed, generations=80):
    return ntdeap.evolve(ntdeap.make_toolbox(Problem(table, y), seed=seed), generations=generations)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("law", "ranges"),
    [
        ("a**3/b", {"a": (-2, 2), "b": (-2, 2)}),
        ("1/(a - 2.01)", {"a": (0, 4)}),
        ("b/sin(a)", {"a": (1, 5), "b": (1, 3)}),
        ("3.7 + exp(0.9*a)", {"a": (-40, 40)}),  # the largest rows' rounding hides the constant
    ],
)
def test_an_exact_law_fits_every_row_and_may_have_a_pole_between_them(law, ranges, seed):
    table, fresh = drawn(seed, **ranges), drawn(9, **ranges)
    result = answer(table, table.eval(law), seed)
    assert result.stop_reason == "exact"
    np.testing.assert_allclose(result.model.predict(fresh), fresh.eval(law), rtol=1e-7)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_law_need_only_be_defined_where_the_rows_lie(noise):
    table = drawn(c=(1, 9), v=(0.1, 0.9))
    table["v"] *= table.c
    law = table.eval("sqrt(c**2 - 0.8*v**2)")
    result = answer(table, law + np.random.default_rng(0).normal(0, noise, len(law)), 0, 40)
    assert result.best.n_weights <= 2
    np.testing.assert_allclose(result.model.predict(table), law, atol=noise / 2 + 1e-9)


def test_a_noisy_formula_has_no_pole_among_its_rows():
    x = np.linspace(0, 4, 60)[:, None]
    y = 1 / (x[:, 0] - 2.01) + np.random.default_rng(0).normal(0, 0.5, 60)
    for member in answer(x, y, 0, 12).front:
        assert np.abs(member.model.predict(np.linspace(0, 4, 400_001)[:, None])).max() < 1e4


@pytest.mark.parametrize("seed", range(2))
def test_the_error_of_differencing_adds_no_terms(seed):
    t = np.arange(0, 12, 0.02)
    states = odeint(lambda u, _: [u[1], -0.3 * u[1] - 0.7 * u[0] ** 3], [1.5, 0], t, rtol=1e-12, atol=1e-12)
    result = answer(states[1:-1], np.gradient(states[:, 1], t)[1:-1], seed, 30)
    assert result.best.n_weights == 2, formula(result.model)


@pytest.mark.parametrize("seed", range(3))
def test_a_constant_that_the_largest_rows_hide_has_no_idle_factors(seed):
    table = drawn(seed, a=(-50, 50))
    result = answer(table, table.eval("1.63*(1 - exp(-0.55*a))"), seed)
    assert ntdeap.formula(result.model, 3) in ("y = 1.63 - 1.63*exp(-0.55*a)", "y = 1.63*(1 - exp(-0.55*a))")


def test_a_hinge_that_no_row_bends_is_a_line():
    table = drawn(a=(1, 3), b=(1, 3))
    problem = Problem(table, table.eval("a*b + 0.3*a"))
    hinge = ntdeap.sigma(ntdeap.Input(1), bias=0.3, activation="relu")
    start = ntdeap.NeuralTree.of(ntdeap.pi(ntdeap.Input(0), hinge))
    evaluator = ntdeap.make_toolbox(problem, seed=0).evaluator
    evaluator.codec.adopt(start)
    with evaluator.serving(Sample(evaluator.dataset, exact=True)):
        (short,) = shortened([start], evaluator, ["relu"])
    assert "max" in formula(start) and "max" not in formula(short)


def test_a_sign_that_undoes_an_absolute_value_goes():
    table = drawn(a=(-2, 2))
    evaluator = ntdeap.make_toolbox(Problem(table, 3 * np.sin(table.a))).evaluator
    size = ntdeap.sigma(ntdeap.Input(0), activation="sine", sign="drop")
    tree = ntdeap.NeuralTree.of(ntdeap.pi(ntdeap.Input(0, exponent=0, sign="keep"), size, weight=3.0))
    evaluator.codec.adopt(tree)
    with evaluator.serving(Sample(evaluator.dataset, len(table), True)):
        (short,) = shortened([tree], evaluator, ["sine"])
    assert formula(short, 3).endswith("3*sin(a)")
