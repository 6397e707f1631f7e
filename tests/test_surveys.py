"""Laws that are reached without edits, and answers that do not depend on the units."""

import random

import numpy as np
import pandas as pd
import pytest

import ntdeap
from ntdeap import Problem, formula
from ntdeap.breeders.survey import Survey
from ntdeap.model.prediction import predict


def drawn(seed=0, n_rows=300, **ranges):
    generator = np.random.default_rng(seed)
    return pd.DataFrame({name: generator.uniform(*span, n_rows) for name, span in ranges.items()})


def survey_of(table, y, **settings):
    return Survey(ntdeap.make_toolbox(Problem(table, y), seed=0, **settings))


def exact_sizes(entries, table, y):
    X = table.to_numpy()
    return [e.score.n_weights for e in entries if np.allclose(predict(e.tree, X)[:, 0], y, rtol=1e-7, atol=0)]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("law", "size"),
    [
        ("7.3*x/(1.9 + x)", 2),
        ("4.1*(1 - exp(-0.62*x))", 2),
        ("2.2 + 5.6*exp(-0.43*x)", 3),
        ("8.8/(1 + 61*exp(-1.17*x))", 3),
        ("3.3*exp(-4.4*exp(-0.71*x))", 3),
        ("1.4 + 6.1/(1 + (x/3.7)**4.6)", 4),
        ("5.2*exp(-1.9*x) + 1.3*exp(-0.21*x)", 4),
        ("3.6*(exp(-0.2*x) - exp(-1.3*x))", 3),
        ("2.9*z*x/(0.8 + x)", 2),
        ("1.7*z*exp(-0.9*x) - 1.2*z*exp(-0.15*x)", 4),
    ],
)
def test_small_forms_are_always_among_the_candidates(law, size, seed):
    table = drawn(seed, 40, x=(0.1, 9), **({"z": (1, 4)} if "z" in law else {}))
    y = table.eval(law)
    assert min(exact_sizes(survey_of(table, y).small_forms(None), table, y)) == size


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "law",
    [
        "(a**4 - 2*a + 3)/(a**2 + 0.7)",
        "6/(2 + (a - 1)**2 + (b - 2)**2 + c**2)",
        "sqrt((a - b)**2 + (c - 1)**2)",
    ],
)
def test_a_ratio_of_polynomials_comes_from_its_linear_form(law, seed):
    table = drawn(seed, a=(0.5, 4), b=(0.5, 4), c=(0.5, 4))
    assert exact_sizes(survey_of(table, y := table.eval(law)).ratios(), table, y)


def test_a_square_leaves_the_root_of_a_ratio():
    table = drawn(a=(4, 9), b=(0.5, 3))
    (entry, *_) = survey_of(table, y := table.eval("(a - 0.7*b)/sqrt(2.3 + a*b + b**2)")).ratios()
    assert exact_sizes([entry], table, y) and "a**2" not in formula(entry.tree)


def test_a_ratio_that_only_approximates_is_not_taken_for_exact():
    table = drawn(x=(1, 2))
    assert not exact_sizes(survey_of(table, y := table.eval("tanh(x) + log(x)")).ratios(), table, y)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("law", ["a*b**2*log(1 + 0.6*c/(a*d))", "a*sqrt(d)/(exp(0.3*b*c/a) - 1)"])
def test_a_power_law_times_a_curve_of_one_product_is_found(law, seed):
    table = drawn(seed, a=(1, 5), b=(1, 3), c=(1, 3), d=(1, 5))
    assert exact_sizes(survey_of(table, y := table.eval(law)).grouped(), table, y)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("law", "column"), [("log(a/b)/0.4", 0), ("a/3 - 0.7*b + 0.5*c", 1), ("-b*log(1 - a/(9.5*c))", 0)]
)
def test_a_law_for_another_column_is_solved_for_the_target(law, column, seed):
    table = drawn(seed, a=(2, 9), b=(1, 3), c=(1, 3))
    found = survey_of(table, y := table.eval(law)).from_side(column, random.Random(seed))
    assert exact_sizes(found, table, y)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("rule", ["a > 1.5", "a > b", "a > 2*b"])
def test_a_switch_between_two_lines_is_found(rule, seed):
    table = drawn(seed, a=(0.1, 4), b=(0.1, 4))
    y = np.where(table.eval(rule), 3 * table.a + 9, 2 - table.b)
    result = ntdeap.evolve(ntdeap.make_toolbox(Problem(table, y), seed=seed), generations=60)
    assert result.stop_reason == "exact"
    assert result.best.n_weights <= 8
    assert formula(result.model).startswith("y = where(a >= ")
    np.testing.assert_allclose(result.model.predict(table), y, atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_noise_and_a_smooth_bend_give_no_switch(seed):
    table, noise = drawn(seed, 80, a=(0, 4)), np.random.default_rng(seed).normal(0, 0.1, 80)
    for y in noise, np.tanh(3 * (table.a - 2)) + noise:
        assert not any("sign" in formula(entry.tree) for entry in survey_of(table, y).first())


@pytest.mark.parametrize("period", [2.3, 17.0])
def test_waves_are_found_up_to_the_sampling_limit(period):
    t = np.arange(3000.0)[:, None]
    mean = 4 + 2 * np.sin(2 * np.pi * t[:, 0] / period + 1) + 1e-3 * t[:, 0]
    y = mean + np.random.default_rng(0).normal(0, 0.5, len(t))
    assert min(np.std(predict(e.tree, t)[:, 0] - mean) for e in survey_of(t, y).first()) < 0.1


def test_a_survey_adds_only_the_activations_that_are_allowed():
    table = drawn(x=(0.1, 4))
    entries = survey_of(table, table.eval("exp(-x)*sin(3*x)"), activations=["tanh"]).first()
    used = {node.activation for entry in entries for node in entry.tree if isinstance(node, ntdeap.Unit)}
    assert entries
    assert used <= {"identity", "tanh"}


@pytest.mark.parametrize("seed", range(6))
def test_the_units_of_measurement_do_not_change_the_curve(seed):
    """In the first units every constant is 1, which tempts a search to leave it out."""
    law = ["x/(1 + x)", "exp(-x)", "log(x)", "1 - exp(-x)", "x + z", "z*exp(-sqrt(x))"][seed]
    table = drawn(seed, 25, x=(0.1, 4), **({"z": (1, 4)} if "z" in law else {}))
    generator, clean = np.random.default_rng(seed), table.eval(law).to_numpy()
    y = clean + generator.normal(0, 0.03 * clean.std(), len(table))
    *scales, unit = 10 ** generator.uniform(-4, 4, table.shape[1] + 1)
    first, second = (
        ntdeap.evolve(ntdeap.make_toolbox(problem, seed=seed), generations=24).model
        for problem in (Problem(table, y), Problem(table * scales, y * unit))
    )
    assert first.n_weights == second.n_weights
    # Rounding in units that the columns share may move a constant by its standard error.
    tolerance = 0.03 * clean.std() if "z" in law else 1e-4
    np.testing.assert_allclose(second.predict(table * scales) / unit, first.predict(table), atol=tolerance)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("column", range(3))
def test_rescaling_any_one_column_keeps_the_curve(column, seed):
    """Few rows from 0 on, where many forms are close."""
    generator, steps = np.random.default_rng(seed), np.arange(12.0)
    table = np.column_stack([steps, generator.uniform(1, 3, 12), 0.5 + 0.4 * np.exp(0.35 * steps)])
    table[:, 2] *= table[:, 1] ** (seed % 2) * generator.normal(1, 0.01, 12)
    units = np.where(np.arange(3) == column, 10 ** generator.uniform(-5, 5), 1)
    first, second = (
        ntdeap.evolve(
            ntdeap.make_toolbox(Problem(t[:, :2], t[:, 2]), seed=seed), generations=12
        ).model.predict(t[:, :2])
        for t in (table, table * units)
    )
    np.testing.assert_allclose(second / units[2], first, rtol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_laws_are_bred_bit_for_bit_alike_in_any_units(seed):
    generator = np.random.default_rng(seed)
    X = generator.uniform(-1 + seed % 2 * 2, 4, ((12, 40, 150, 400)[seed], 1 + seed % 3))
    y = np.sin(X[:, 0]) * np.exp(0.3 * X[:, -1]) + generator.normal(0, 0.05, len(X))

    def numbers(problem):
        result = ntdeap.evolve(ntdeap.make_toolbox(problem, seed=seed, breeders=["laws"]), generations=8)
        return [[(node.weight, node.exponent) for node in tree[1:]] for tree in result.population]

    *scales, unit = 10 ** generator.uniform(-9, 9, X.shape[1] + 1)
    assert numbers(Problem(X, y)) == numbers(Problem(X[::-1] * scales, y[::-1] * unit))


@pytest.mark.parametrize(
    "law",
    [
        "sqrt(a**2 + 2.3*b**2 - a*b*cos(c - d))",
        "a/(3 + b*cos(c))",
        "a*cos(b*c)**2 + d*cos(b*c)",
        "a/(d - sin(c)/2)",
        "a*sin(b)*cos(c) + d",
    ],
)
def test_a_ratio_of_polynomials_may_hold_waves(law):
    table = drawn(a=(1, 3), b=(1, 2), c=(0.5, 3), d=(1, 4))
    assert exact_sizes(survey_of(table, y := table.eval(law)).waves(), table, y)


@pytest.mark.parametrize("seed", range(3))
def test_few_rows_of_a_growth_or_a_decay_give_no_odd_power_of_a_bracket(seed):
    x, noise = np.arange(12.0), np.random.default_rng(seed).normal(1, 0.01, 12)
    for mean in 0.5 + 0.4 * np.exp(0.35 * x), 8 + 10 * np.exp(-0.12 * x):
        best = ntdeap.evolve(
            ntdeap.make_toolbox(Problem(x[:, None], mean * noise), seed=seed), generations=12
        ).best
        assert all(abs(node.exponent) <= 2 for node in best[1:] if node.arity)


@pytest.mark.parametrize("seed", range(3))
def test_a_polynomial_is_not_left_as_a_wave_of_an_arcsine(seed):
    table = drawn(seed, x=(-1, 1))
    problem = Problem(table, table.eval("x**6 - 2*x**4 + x**2"))
    text = formula(ntdeap.evolve(ntdeap.make_toolbox(problem, seed=seed), generations=30).model)
    assert not any(name in text for name in ("sin", "cos", "sign", "abs"))


def test_a_level_may_scale_a_small_form():
    table = drawn(n_rows=40, x=(0.1, 9)).assign(treated=np.arange(40) % 2)
    y = table.eval("(7.3 + 2.1*treated)*x/(1.9 + x)")
    assert min(exact_sizes(survey_of(table, y).small_forms(None), table, y)) == 3


def test_under_noise_a_sigmoids_shift_is_fitted_even_if_it_is_1():
    table = drawn(n_rows=30, x=(0, 3))
    y = table.eval("5*tanh(1 - 0.9*x)") + np.random.default_rng(0).normal(0, 0.02, 30)
    result = ntdeap.evolve(ntdeap.make_toolbox(Problem(table, y), seed=0), generations=12)
    assert result.best.n_weights == 3


@pytest.mark.parametrize("seed", range(3))
def test_a_short_curve_that_visibly_misses_gives_way_to_a_sigmoid(seed):
    x = np.linspace(2, 4, 18)
    mean = 3 + 2 * np.tanh(3.2 * (3.25 - x))
    y = mean + np.random.default_rng(seed).normal(0, 0.17, 18)
    model = ntdeap.evolve(ntdeap.make_toolbox(Problem(x[:, None], y), seed=seed), generations=12).model
    assert np.std(model.predict(x[:, None]) - mean) < 0.17


def test_a_turn_books_its_fits_by_their_size():
    def work(n_inputs):
        X = np.random.default_rng(0).uniform(1, 2, (100, n_inputs))
        laws = ntdeap.make_toolbox(Problem(X, np.sin(3 * X).sum(axis=1)), seed=0).breeders["laws"]
        laws.local_search(laws.founders()[0])
        return laws.lineage.work

    assert work(10) > 4 * work(1) > 0


@pytest.mark.parametrize("seed", range(4))
def test_a_calibration_keeps_its_least_squares_constants(seed):
    x = np.arange(1.0, 13)
    y = np.round(2 * x + 30 + np.random.default_rng(seed).normal(0, 0.02, len(x)), 2)
    model = ntdeap.evolve(ntdeap.make_toolbox(Problem(x[:, None], y), seed=seed), generations=10).model
    np.testing.assert_allclose(model.predict(x[:, None]), np.polyval(np.polyfit(x, y, 1), x), rtol=1e-8)


def test_columns_that_plainly_share_their_units_lose_their_constants():
    table = drawn(m=(1, 5), v=(1, 2.5), c=(3, 9))
    y = table.eval("m/sqrt(1 - v**2/c**2)") + np.random.default_rng(0).normal(0, 0.005, len(table))
    result = ntdeap.evolve(ntdeap.make_toolbox(Problem(table, y), seed=0), generations=40)
    assert formula(result.model) == "y = m/sqrt(1 - v**2/c**2)"
