"""A law prints as a textbook would, and what is printed is the model."""

import math
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sympy
from exported import ENGINES, CModel, compile_c, formula_values, predict_in
from hypothesis import given, settings
from hypothesis import strategies as st
from test_export import as_rows, assert_same, sympy_values

import ntdeap
from ntdeap import Input, Model, NeuralTree, NtdeapError, Output, Unit
from ntdeap.algebra.expression import Expression, evaluate
from ntdeap.algebra.parser import parse
from ntdeap.export import formula, to_c, to_dot, to_latex, to_text
from ntdeap.export.text import Readable, formula_lines
from ntdeap.export.textbook.printed import Printed
from ntdeap.templates.template import resolve
from ntdeap.trees.tree import join_subtrees
from ntdeap.uncertainty.formulas import named_formulas, template_of


class Fitted(float):
    """Marks a number of a test's tree as free."""


def link(weight, exponent, sign):
    free = {"free_weight": isinstance(weight, Fitted), "free_exponent": isinstance(exponent, Fitted)}
    return {"weight": float(weight), "exponent": float(exponent), "sign": sign, **free}


def x(index, exponent=1, weight=1, sign="plain"):
    return Input(index, **link(weight, exponent, sign))


def unit(kind, *children, of="identity", weight=1, bias=0, exponent=1, sign="plain"):
    node = Unit(
        kind,
        len(children),
        of,
        bias=float(bias),
        free_bias=isinstance(bias, Fitted),
        **link(weight, exponent, sign),
    )
    return [node, *join_subtrees(children)]


def add(*children, **settings):
    return unit("sigma", *children, **settings)


def times(*children, **settings):
    return unit("pi", *children, **settings)


def law(tree, names, low=1.0, high=2.0):
    names = tuple(names.split())
    return Model(
        NeuralTree.of(tree), names, input_ranges=np.array([np.full(len(names), end) for end in (low, high)])
    )


F = Fitted
LAWS = {
    "0.023*Re**0.8*Pr**0.4": law(times(x(0, 0.8), x(1, 0.4), weight=F(0.023)), "Re Pr"),
    "2.5*a**0.73*b**(-1.21)": law(times(x(0, F(0.73)), x(1, F(-1.21)), weight=F(2.5)), "a b"),
    "8.314*n*T/V": law(times(x(2, -1), x(1), x(0), weight=F(8.314)), "n T V"),
    "4*x**2 - 3*x + 2": law(add(x(0, weight=F(-3)), x(0, 2, F(4)), bias=F(2)), "x"),
    "4.5*x**2 - 9*x + 2.5": law(add(times(x(0), add(x(0), bias=F(-2)), weight=F(4.5)), bias=F(2.5)), "x"),
    "N0*exp(-0.3*t)": law(times(add(x(1, weight=F(-0.3)), of="exponential"), x(0)), "N0 t"),
    "A*exp(-5200/T)": law(
        times(x(0), add(x(1, -1, F(5200)), of="exponential", exponent=-1)), "A T", 300, 400
    ),
    "m/sqrt(1 - v**2/c**2)": law(
        times(x(0), add(times(x(1, 2), x(2, -2), weight=-1), bias=1, exponent=-0.5)),
        "m v c",
        [1, 1, 3],
        [2, 2, 4],
    ),
    "q1*q2/(4*pi*eps*r**2)": law(times(x(0), x(1), x(2, -1), x(3, -2), weight=0.25 / math.pi), "q1 q2 eps r"),
    "a**(3/2)": law(x(0, 1.5), "a"),
    "m*v**2/2": law(times(x(0), x(1, 2), weight=0.5), "m v"),
    "4*pi*r**3/3": law(x(0, 3, 4 * math.pi / 3), "r"),
    "2*pi*sqrt(L/g)": law(times(x(0, 0.5), x(1, -0.5), weight=2 * math.pi), "L g"),
    "sqrt(2*g*h)": law(times(x(0), x(1, weight=2), exponent=0.5), "g h"),
    "exp(-z**2/2)/sqrt(2*pi)": law(add(x(0, 2, -0.5), of="exponential", weight=(2 * math.pi) ** -0.5), "z"),
    "x*(1 + r)**n": law(
        times(x(0), times(x(2), add(x(1), bias=1, of="logarithm"), of="exponential")), "x r n"
    ),
    "min(a, 2*b)": law(add(x(0), add(x(0), x(1, weight=-2), of="relu", weight=-1)), "a b", [1, 0], [3, 2]),
    "max(a, 3/2)": law(add(add(x(0), bias=-1.5, of="relu"), bias=1.5), "a"),
    "2.1*S/(0.3 + S)": law(times(x(0), add(x(0, weight=F(1 / 0.3)), bias=1, exponent=-1), weight=F(7)), "S"),
    "exp(8.1 - 1730/(T - 40.5))": law(
        add(add(x(0), bias=F(-40.5), exponent=-1, weight=F(-1730)), bias=F(8.1), of="exponential"),
        "T",
        300,
        400,
    ),
    "0.7*A*(T2 - T1)": law(times(x(0), add(x(1), x(2, weight=-1)), weight=F(-0.7)), "A T1 T2"),
    "9.81*(a + b)": law(add(x(0), x(1), weight=F(9.81)), "a b"),
    "3.5 - 1.2*x": law(add(x(0, weight=F(-1.2)), bias=F(3.5)), "x"),
    "1.0*x**2 + 0.3": law(add(x(0, 2, F(1 + 1e-9)), bias=F(0.3)), "x"),
    "1.3*sin(2.2*t)": law(add(x(0, weight=F(-2.2)), of="sine", weight=F(-1.3)), "t"),
    "asin(n*sin(a))": law(times(x(0), add(x(1), of="sine"), of="arcsine"), "n a", 0.1, 0.9),
    "abs(x)": law(add(x(0, 2), exponent=0.5), "x", -1, 1),
    "1.7*v*abs(v)": law(x(0, 2, F(1.7), "keep"), "v", -1, 1),
    "signed_power(x - 1.4, 0.6)": law(add(x(0), bias=F(-1.4), exponent=F(0.6), sign="keep"), "x"),
    'T + 273.15*"lambda"/"pi"': law(add(x(0), times(x(1), x(2, -1), weight=273.15)), "T lambda pi"),
}


def rows_within(model, count=50):
    return np.random.default_rng(0).uniform(*model.input_ranges, (count, len(model.input_names)))


@pytest.mark.parametrize("text", LAWS)
def test_a_law_prints_as_a_textbook_would(text):
    model = LAWS[text]
    assert formula(model) == f"y = {text}"
    assert len(Printed(model).constants) == model.n_weights
    X = rows_within(model)
    assert_same(sympy_values(model, X), model.outputs(X))
    if '"' not in text:
        assert_same(formula_values(model, X), model.outputs(X), 1e-6)


@pytest.mark.parametrize(
    "text", ["q1*q2/(4*pi*eps*r**2)", "a**(3/2)", "m/sqrt(1 - v**2/c**2)", "x*(1 + r)**n", "m*v**2/2"]
)
def test_sympy_gets_fixed_numbers_exactly(text):
    assert ntdeap.to_sympy(LAWS[text]) == sympy.sympify(text)


@pytest.mark.parametrize(
    ("weight", "text"), [(0.25 / math.pi, "a/(4*pi)"), (1 / 3, "a/3"), (0.3, "0.3*a"), (0.5, "0.5*a")]
)
def test_a_fitted_number_that_was_rounded_prints_exactly(weight, text):
    assert formula(law(x(0, weight=F(weight)), "a")) == f"y = {text}"


def test_numbers_that_undo_each_other_are_left_out():
    lower = add(
        x(0, weight=F(0.5)), add(x(0, weight=F(0.5)), x(1, weight=-1), of="relu", weight=-1), weight=F(2)
    )
    assert formula(law(lower, "a b")) == "y = min(a, 2*b)"
    nested = times(x(0, 26 / 3), add(x(1, 2, -1), bias=1, exponent=-13 / 3), exponent=F(3 / 26))
    assert formula(law(nested, "m v", 0.1, 0.9)) == "y = m/sqrt(1 - v**2)"


def test_latex_and_graphviz_show_powers():
    assert to_latex(LAWS["2*pi*sqrt(L/g)"]) == r"y = 2 \cdot \pi \cdot \sqrt{\frac{L}{g}}"
    assert to_latex(LAWS["a**(3/2)"]) == "y = a^{3/2}"
    assert 'label="1.7 sign(u) |u|^2"' in to_dot(LAWS["1.7*v*abs(v)"])


def test_a_scaled_tree_prints_its_shortest_equal_form():
    u = Input(0, centre=3.0, scale=2.0)
    tree = NeuralTree(
        [Output(["y"], [29.0], [8.0]), *ntdeap.sigma(ntdeap.pi(u, u, weight=2.0), u.replace(weight=5.25))]
    )
    assert formula(tree) == "y = 4*x0**2 - 3*x0 + 2"
    product = ntdeap.pi(Input(0), ntdeap.sigma(Input(0), bias=-6), weight=4)
    assert formula(NeuralTree.of(ntdeap.sigma(Input(0, 21), product, bias=2))) == "y = 4*x0**2 - 3*x0 + 2"


def test_constants_that_cancel_get_more_digits():
    drift = law(add(x(0, weight=F(math.pi / 100)), bias=F(-1.7e7 * math.pi)), "t", 1.7e9, 1.7e9 + 600)
    wave = law(add(x(0, weight=F(math.e / 100)), bias=F(0.5), of="sine"), "t", 1.7e9, 1.7e9 + 600)
    step = law(add(x(0), bias=F(-1.7e9 - 300.123), of="threshold"), "t", 1.7e9, 1.7e9 + 600)
    for model in drift, wave, step:
        X = rows_within(model, 2000)
        assert np.abs(formula_values(model, X) - model.outputs(X)).max() < 1e-4 * np.ptp(model.outputs(X))
    twins = law(add(x(0, weight=F(1e4 * math.pi + 1.234)), x(1, weight=F(-1e4 * math.pi))), "a b")
    twins, X = replace(twins, output_ranges=np.array([[1.234], [2.468]])), np.array([[1.0, 1], [2, 2]])
    assert_same(formula_values(twins, X), twins.outputs(X), 1e-4)
    assert formula(law(add(x(0, weight=F(math.log(5))), bias=F(-math.e)), "a")) == "y = 1.60944*a - 2.71828"


def test_each_constant_can_have_its_own_digits():
    model = law(add(x(0, F(-1.4142), F(3.1416)), bias=F(-math.e)), "a")
    assert Printed(model).constants == [3.1416, -1.4142, -math.e]
    assert formula(model, [2, 3, 4]) == "y = 3.1*a**(-1.41) - 2.718"
    with pytest.raises(NtdeapError, match="2 counts for 3 constants"):
        formula(model, [2, 3])


def test_the_inputs_can_be_printed_in_another_order():
    model = LAWS["2.5*a**0.73*b**(-1.21)"]
    printed = Printed(model, order=["b", "a"])
    assert printed.write(Readable(model))[0].text == "2.5*b**(-1.21)*a**0.73"


def test_slopes_by_the_printed_constants():
    def slopes(model):
        template, values = template_of(model)
        return evaluate(template.terms, S[:, None], values[None], range(len(values)))[1][0].T

    S = np.linspace(0, 3, 7)
    expected = np.column_stack([S / (0.3 + S), -2.1 * S / (0.3 + S) ** 2])
    assert_same(slopes(LAWS["2.1*S/(0.3 + S)"]), expected)
    assert_same(slopes(LAWS["3.5 - 1.2*x"]), np.column_stack([np.ones(7), S]))


def test_the_text_and_latex_exports_show_the_guards():
    guards = {"input_bounds": np.array([[0.5], [np.inf]]), "output_bounds": np.array([[-1e6], [-1e6 + 0.25]])}
    model = replace(LAWS["3.5 - 1.2*x"], **guards)
    assert to_text(model).splitlines()[1:] == [
        "x is held at or above 0.5",
        "y is held between -1e6 and -999999.75",
    ]
    assert r"x \text{ is held in } [0.5, \infty)" in to_latex(model) and "held" not in to_latex(
        model, guards=False
    )


def test_the_formula_needs_no_sympy():
    code = "import ntdeap, sys; ntdeap.formula(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.0)))"
    code += "; assert 'sympy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


fitted = st.integers(-150, 150).map(lambda k: F(k / 67 + 0.0021))
links = st.fixed_dictionaries(
    {
        "weight": st.sampled_from([1, 1, -1, 2, 0.5, math.pi]) | fitted,
        "exponent": st.just(1) | st.sampled_from([2, -1, 0.5, -0.5, 3, 1.5, -2, 1 / 3]) | fitted,
        "sign": st.sampled_from(["plain", "plain", "keep", "drop"]),
    }
)
ACTIVATIONS = ["exponential", "logarithm", "sine", "cosine", "arcsine", "relu", "tanh", "gaussian"]
trees = st.recursive(
    st.builds(lambda index, link: x(index, **link), st.integers(0, 2), links),
    lambda children: st.builds(
        lambda kind, below, of, bias, link: unit(kind, *below, of=of, bias=bias, **link),
        st.sampled_from(["sigma", "pi"]),
        st.lists(children, min_size=1, max_size=3),
        st.just("identity") | st.sampled_from(ACTIVATIONS),
        st.sampled_from([0, 0, 1]) | fitted,
        links,
    ),
    max_leaves=7,
)
SIGNED = np.random.default_rng(1).uniform(0.3, 1.7, (12, 3)) * np.where(
    np.arange(36).reshape(12, 3) % 7 < 5, 1, -1
)


def is_steady(model):
    """The rows whose value, or lack of one, does not hang on rounding or overflow."""
    values, *nearby = (
        model.predict(SIGNED * (1 + step * np.array([1, -2, 3]))) for step in (0, 1e-13, -1e-13)
    )
    return (
        np.isclose(values, nearby, 1e-9, 0, equal_nan=True).all(axis=0)
        & ~(np.abs(values) > 1e30)
        & (values != 0)
    )


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(trees)
def test_the_formula_of_any_tree_equals_it_and_has_no_more_constants(tree):
    model = law(tree, "a b c", -2, 2)
    expected = model.predict(SIGNED)
    rows = is_steady(model) & np.isfinite(expected)
    with np.errstate(all="ignore"):
        assert_same(formula_values(model, SIGNED, 17)[rows, 0], expected[rows], 1e-7)
    assert len(Printed(model).constants) <= model.n_weights


def values_of_lines(model, X):
    """The outline put together again, from the last part to the first."""
    sides = dict(
        line.split(" = ") for line in re.sub(r"\n +", " ", "\n".join(formula_lines(model))).splitlines()
    )
    text = sides.pop("y")
    for name, side in sides.items():
        text = re.sub(rf"\b{name}\b", f"({side})", text)
    scope = {"tanh": np.tanh, "min": np.minimum, "max": np.maximum}
    return eval(text, scope | dict(zip(model.input_names, X.T, strict=True)))


def test_a_long_formula_has_named_parts_and_its_largest_effects_first():
    names = "income savings part1 mortgage children distance"
    linear = [x(k, weight=F(w)) for k, w in enumerate([0.11, -7.3, 0.52, 2.9, -0.013, 19.7])]
    wave = add(*(x(k, weight=F(0.3 * (-1) ** k + k / 91)) for k in range(6)), of="tanh", weight=F(0.001))
    below = add(*(x(k, 2, F(1.1 + k)) for k in range(6)), bias=1, exponent=-1)
    model = law(add(*linear, times(wave, below), bias=F(1000.5)), names)
    lines = formula_lines(model)
    assert (
        lines[:3] == ["y = 19.7*distance", "  - 7.3*savings", "  + 2.9*mortgage"] and lines[7] == "  + 1000.5"
    )
    assert max(map(len, lines)) < 80 and not any(line.startswith("part1 =") for line in lines)
    assert to_latex(model).count("\\\\") == len(lines) - 1
    X = rows_within(model)
    assert_same(values_of_lines(model, X), model.predict(X), 1e-6)
    bounded = replace(model, output_bounds=np.array([[1020.0], [1025.0]]))
    assert formula_lines(bounded)[0] == "y = min(max(part2, 1020), 1025)"
    assert_same(values_of_lines(bounded, X), bounded.predict(X), 1e-6)
    assert all(formula_lines(short) == [formula(short)] for short in LAWS.values())


def test_latex_has_greek_letters_logarithms_and_constants_with_their_errors():
    theta = np.linspace(1, 9, 30)
    y = 2.5e-7 * np.log10(theta) + 3e-7 + np.random.default_rng(0).normal(0, 1e-8, 30)
    fitted = ntdeap.NeuralTreeRegressor(template="alpha*log10(theta) + k_off", loss="squared")
    model = fitted.fit(pd.DataFrame({"theta": theta}), y).model_
    rows = to_latex(model, guards=False).splitlines()
    assert rows[2].startswith(r"y &= \alpha \cdot \log_{10}\left(\theta\right) + k_{\mathrm{off}}")
    value, error = re.match(r"\\alpha &= \((.*) \\pm (.*)\) \\times 10\^\{-7\}", rows[3]).groups()
    assert float(value) == pytest.approx(model.constants[0].value * 1e7, abs=0.01)
    assert float(error) == pytest.approx(model.constants[0].std_error * 1e7, rel=0.05)
    assert r"\pm" not in to_latex(model, constants=False) and "log10(theta)" in formula(model)
    twins = law(add(x(0), x(1), x(2), x(3)), "mu μ pi Omega2")
    assert to_latex(twins) == r"y = \mathrm{mu} + \mathrm{{\mu}} + \mathrm{pi} + \Omega_{2}"


def switch(*children, **settings):
    return add(*children, of="threshold", **settings)


RULES = {
    "where(a >= b, 2*a + 1, b - 3)": add(
        x(0, weight=F(1)),
        x(1, weight=F(0.5)),
        times(add(x(0, weight=F(1)), x(1, weight=F(-0.5)), bias=F(2)), switch(x(0), x(1, weight=-1))),
        bias=F(-1),
    ),
    "2.5*b + where(a <= 1.6, 4.4, 0.2)": add(
        x(1, weight=F(2.5)), switch(x(0, weight=F(-0.5)), bias=F(0.8), weight=F(2.1)), bias=F(2.3)
    ),
    "where(a >= 1.4, 3.3*b, 0.9*b)": times(
        x(1), add(add(x(0), bias=F(-1.4), exponent=0, sign="keep", weight=F(1.2)), bias=F(2.1))
    ),
    "where(a >= 1.3, 0.7*b**2, 0)": times(x(1, 2, F(0.7)), add(x(0), bias=F(-1.3), of="step")),
    "2.5*b + where(a >= 1.3, 0, 0.7)": add(
        x(1, weight=F(2.5)), add(add(x(0), bias=F(-1.3), of="step", weight=-1), bias=1, weight=F(0.7))
    ),
}


@pytest.mark.parametrize("text", RULES)
def test_a_tree_with_one_switch_prints_as_a_rule(text):
    model = law(RULES[text], "a b")
    X = rows_within(model, 200)
    printed = formula(model).removeprefix("y = ")
    assert printed == text
    assert_same(eval(printed, {"where": np.where, "a": X[:, 0], "b": X[:, 1]}), model.predict(X))
    assert_same(sympy_values(model, X), model.outputs(X))
    template, values = template_of(model)
    assert_same(evaluate(template.terms, X, values[None])[0][0], model.predict(X))
    assert len(values) <= model.n_weights and r"\begin{cases}" in to_latex(model)


@pytest.mark.parametrize(
    "text",
    [
        "where(u < 2, a*u + b, c*log(u - 1))",
        "where(u > 0, a*sqrt(u), 0)",
        "where(u <= 1, a, where(u >= 3, b/u, c))",
        "where((u > 1)*(u < 3), a*log(u), b)",
        "(u >= 1) + a*u",
    ],
)
def test_a_templates_comparisons_print_as_they_were_typed(text):
    template = resolve([parse(text)], {"u": Expression("input", (), 0)})
    assert named_formulas(template, law(x(0), "u")) == (text,)


def test_every_engine_raises_to_powers_and_reports_undefined_rows(tmp_path):
    models = []

    @settings(max_examples=40, derandomize=True, deadline=None, database=None)
    @given(trees)
    def collect(tree):
        models.append(law(tree, "a b c", -2, 2))

    collect()
    library = compile_c("".join(to_c(model, f"m{k}") for k, model in enumerate(models)), tmp_path)
    undefined = 0
    for k, model in enumerate(models):
        expected, rows = model.predict(SIGNED), is_steady(model)
        undefined += np.isnan(expected).sum()
        c = CModel(model, tmp_path, library, f"m{k}")
        found = {
            engine: predict_in(engine, model, dict(zip("abc", SIGNED.T.tolist(), strict=True)))
            for engine in ENGINES
        }
        for engine, values in (found | {"c": np.array(list(map(c.predict, as_rows(model, SIGNED))))}).items():
            np.testing.assert_allclose(
                values[rows], expected[rows], 1e-7, 1e-9, err_msg=f"{engine}: {formula(model)}"
            )
    assert 20 < undefined < 400


def test_a_long_product_is_split_into_parts_that_equal_it():
    tree = NeuralTree.of(ntdeap.pi(*(Input(k, exponent=2 + k % 2) for k in range(30))))
    lines, values = formula_lines(tree), {f"x{k}": 1 + k / 100 for k in range(30)}
    assert max(map(len, lines)) < 80
    for line in reversed(lines):
        name, side = line.split(" = ")
        values[name] = eval(side, {}, values)
    assert values["y"] == pytest.approx(np.prod([values[f"x{k}"] ** (2 + k % 2) for k in range(30)]))
