"""Typed formulas: their grammar, their fit from no starting values, and the parts left to the search."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import curve_fit, linprog
from scipy.special import erf, gamma

from ntdeap import NeuralTreeClassifier, NeuralTreeRegressor, NtdeapError, load_model
from ntdeap.cli import main
from ntdeap.export import formula, to_latex
from ntdeap.export.sympy_form import to_sympy

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RANDOM.uniform(0.1, 0.9, 60), "temperature": RANDOM.uniform(280, 360, 60)})
X, T = TABLE.to_numpy().T
Y = pd.Series(3 * X / (0.2 + X) + RANDOM.normal(0, 0.02, 60), name="rate")


def fit(template, table=TABLE, y=Y, **settings):
    return NeuralTreeRegressor(template=template, **settings).fit(table, y)


def values(regressor):
    return regressor.constants_["value"].to_dict()


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("-x**2 + 2**-x - 3/x/2*x", -(X**2) + 2**-X - 1.5),
        ("x^x^2 + x² × 2 − e^(-x)", X**X**2 + 2 * X**2 - np.exp(-X)),
        ("rate = sqrt(x)*ln(x) + log10(temperature)/log2(3)", X**0.5 * np.log(X) + np.log10(T) / np.log2(3)),
        ("y ~ tan(x) + acos(x) - arctan[1/x]*pi", np.tan(X) + np.arccos(X) - np.arctan(1 / X) * np.pi),
        ("np.sinh(x) + cosh(x)*tanh(x)", 2 * np.sinh(X)),
        ("max(x, .5) - min(0.3, x)*abs(x - 0.4)", np.maximum(X, 0.5) - np.minimum(X, 0.3) * abs(X - 0.4)),
        ("erf(3*x - 1) + erfc(x) + gamma(5*x)", erf(3 * X - 1) + 1 - erf(X) + gamma(5 * X)),
        ("(x > 0.5) + 2*(0.2 <= x < 0.4) + (x != x)", (X > 0.5) + 2 * ((X >= 0.2) & (X < 0.4))),
        (
            "where(x >= 0.5, sqrt(x - 0.5), log(0.5 - x))",
            np.where(X >= 0.5, abs(X - 0.5) ** 0.5, np.log(abs(0.5 - X))),
        ),
        ("log(rate/temperature) = x - 1", T * np.exp(X - 1)),
        ("logit(rate/5) = x", 5 / (1 + np.exp(-X))),
        ("1/sqrt(y) - 1 = x", (1 + X) ** -2),
        ("sign(x - 0.5)*cbrt(x - 0.7)", np.sign(X - 0.5) * np.cbrt(X - 0.7)),
        (
            "signed_power(x - 0.5, 1.5) + logistic(`x`)",
            (X - 0.5) * abs(X - 0.5) ** 0.5 + 1 / (1 + np.exp(-X)),
        ),
    ],
)
def test_a_formula_predicts_as_numpy_does_and_prints_as_it_reads(template, expected):
    regressor = fit(template)
    np.testing.assert_allclose(regressor.predict(TABLE), expected, 1e-12, 1e-12)
    np.testing.assert_allclose(fit(regressor.formula()).predict(TABLE), expected, 1e-12, 1e-12)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("a*temprature + b*x", "did you mean 'temperature'"),
        ("a*temp", "did you mean 'temperature'"),
        ("a*X/(b + X)", "did you mean 'x'"),
        ('a*"temperatur"', "did you mean 'temperature'"),
        ("a*S/(b + S)", "names no column"),
        ("a*exq(x)", "did you mean 'exp'"),
        ("a(x + 1)", r"a\*\(...\)"),
        ("2x", "needs an operator"),
        ("a*(x + 1", "closing bracket"),
        ("", "at its start"),
        ("max(x)", "takes 2"),
        ("a*rate", "the target"),
        ("x = a*temperature", "left side"),
        ("log(x) = a*temperature", "lacks the target"),
        ("rate*log(rate) = a*x", "exactly once"),
        ("log(rate - 2) = a*x", "undefined, or cannot be undone"),
        ("log(rate - c) = a*x", "only the target, columns and numbers"),
        ("a[batch]*x", "unknown column 'batch'"),
        ("a[x]*x", "neither the target nor an input"),
        ("a[x] + b[temperature]", "only one column"),
        ("a[temperature]*x + a", "both a and"),
        pytest.param("where(" * 30 + "x" + ", 1, 2)" * 30, "operations", id="nested cases"),
        ("a*log(x - 0.5)", "no finite value where x = 0.[1-4]"),
        ("f(x - c)", "'c' is not one"),
        ("f(x) + f(temperature)", "its own name"),
        ("open('a').read()", "needs an operator"),
        ("1e999*x", "too large"),
        pytest.param("(" * 5000 + "x", "levels deep", id="deep"),
        pytest.param("x+" * 30_000 + "x", "characters", id="long"),
        pytest.param("tan(" * 30 + "x" + ")" * 30, "operations", id="doubling"),
        pytest.param("x" + "".join(f"+a{k}" for k in range(101)), "100 constants", id="many"),
        (3, "must be text"),
    ],
)
def test_a_bad_template_is_refused_with_its_cause(template, message):
    with pytest.raises(NtdeapError, match=message):
        fit(template)


def test_constants_may_be_named_after_the_columns_that_they_go_with():
    y = 2 * np.exp(-((X - 0.5) ** 2)) + T / 300
    found = values(fit("e*exp(-(x - x0)**2) + temperature/temperature_ref", y=y))
    assert found == pytest.approx({"e": 2, "x0": 0.5, "temperature_ref": 300})


@pytest.mark.parametrize(
    ("template", "truth", "low", "high"),
    [
        ("A*exp(-E/(8.314*x))", {"A": 1e13, "E": 9e4}, 300, 400),
        ("d + (a - d)/(1 + (x/c)**b)", {"d": 10, "a": 100, "c": 3e-8, "b": 1.7}, 0, 1e-6),
        ("V/(1 + (K/x)**n)", {"V": 5, "K": 30, "n": 2.5}, 0, 100),
        ("K/(1 + exp(-r*(x - x0)))", {"K": 1e6, "r": 0.3, "x0": 1990}, 1950, 2020),
        ("A*sin(w*x + p) + c", {"A": 2, "w": 17, "p": 1, "c": 3}, 0, 10),
        ("a*exp(-(x - m)**2/(2*s**2)) + b", {"a": 5, "m": 656.3, "s": 2, "b": 1}, 600, 700),
        ("a + b*max(x - c, 0)", {"a": 1, "b": 2, "c": 60.1}, 0, 100),
    ],
)
def test_constants_are_found_at_any_scale_with_their_plainest_signs(template, truth, low, high):
    x = np.linspace(low, high, 200)
    with np.errstate(divide="ignore"):
        y = eval(template, {"exp": np.exp, "sin": np.sin, "max": np.maximum, "x": x} | truth)
    regressor = fit(template, {"x": x}, y)
    assert values(regressor) == pytest.approx(truth, rel=1e-6)
    np.testing.assert_allclose(regressor.predict({"x": x}), y, 1e-6, 1e-9 * y.max())


def test_weights_and_other_losses_reach_the_fit():
    weights = 1 / X
    weighted = NeuralTreeRegressor(template="V*x/(K + x)").fit(TABLE, Y, weights).constants_
    best, covariance = curve_fit(lambda x, V, K: V * x / (K + x), X, Y, sigma=weights**-0.5)
    np.testing.assert_allclose(weighted.T, [best, covariance.diagonal() ** 0.5], 1e-4)
    spoilt, rows = np.where(np.arange(60) % 6, 2 * X + Y / 9, 40), np.eye(60)
    design, bounds = np.column_stack([X, X**0, rows, -rows]), [(None, None)] * 2 + [(0, None)] * 120
    least = linprog([0, 0] + [1] * 120, A_eq=design, b_eq=spoilt, bounds=bounds).fun
    assert abs(fit("a*x + b", y=spoilt, loss="absolute").predict(TABLE) - spoilt).sum() == pytest.approx(
        least, 1e-5
    )


def test_outputs_share_their_constants():
    y = pd.DataFrame({"A": 2 * np.exp(-3 * X), "B": 2 - 2 * np.exp(-3 * X)})
    assert values(fit("B = c*(1 - exp(-k*x))\nA = c*exp(-k*x)", y=y)) == pytest.approx({"c": 2, "k": 3})


def test_levels_are_named_in_quotes_and_rows_with_blanks_are_left_out():
    site = np.array(["north", "north", "south"] * 20)
    table = pd.DataFrame({"x": np.where(np.arange(60) < 5, np.nan, X), "site": site})
    with pytest.warns(UserWarning, match="left out 5 rows with a blank in 'x'"):
        regressor = fit('a*x*"site=north" + b*"site=south"', table, np.where(site == "north", 4 * X, 7))
    assert values(regressor) == pytest.approx({"a": 4, "b": 7})
    with pytest.raises(NtdeapError, match='"site=south"'):
        fit("a*site", table)


def test_a_searched_formula_can_be_pasted_back():
    names = ["T (°C)", "lambda", 'a "b"\n\\', "pi", "c1"]
    table = pd.DataFrame(np.random.default_rng(1).uniform(1, 2, (80, 5)), columns=names)
    a, b, c, d, e = table.to_numpy().T
    y = pd.Series(a * b + np.tanh(3 * (c - d)) + e + RANDOM.normal(0, 0.02, 80), name="yield = out/in")
    searched = NeuralTreeRegressor(generations=3).fit(table, y)
    noise = (searched.predict(table) - y).std()
    assert len(searched.model_.used_columns) == 5
    assert abs(fit(searched.formula(), table, y).predict(table) - searched.predict(table)).max() < noise / 10
    refitted = fit(searched.model_.statement.formulas[0], table, y)
    assert list(refitted.constants_.index) == list(searched.constants_.index)


def test_a_classifier_takes_a_template_for_its_logit():
    from sklearn.linear_model import LogisticRegression

    labels = np.where(RANDOM.random(60) < X, "dead", "alive")
    found = values(NeuralTreeClassifier(template="a*log(x) + b").fit(TABLE, labels))
    peer = LogisticRegression(C=1e12, tol=1e-10).fit(np.log(X)[:, None], labels)
    assert found == pytest.approx({"a": peer.coef_.item(), "b": peer.intercept_.item()}, 1e-4)


@pytest.mark.parametrize(
    ("template", "y", "truth"),
    [
        ("k*x**n*f(temperature)", 3 * X**1.7 * np.sqrt(T), {"k": 3, "n": 1.7}),
        ("V*x/(K*f(temperature) + x)", 5 * X / (X + 90 / T), {"V": 5, "K": 90}),
    ],
)
def test_a_free_part_is_searched_and_the_constants_outside_it_take_its_scale(template, y, truth):
    regressor = fit(template, y=y, generations=10)
    assert values(regressor) == pytest.approx(truth, rel=1e-6)
    assert "search chose" in regressor.model_.statement.caveat


def test_a_free_part_sees_only_its_arguments():
    assert fit("f(temperature)", y=9 * X + T / 20, generations=2).model_.used_columns in [
        ("temperature",),
        (),
    ]


def test_the_commands_fit_save_show_and_export_the_form_typed(tmp_path, capsys):
    data, saved = str(tmp_path / "rates.csv"), str(tmp_path / "model.json")
    TABLE.assign(rate=Y).to_csv(data, index=False)
    assert not main(["fit", data, "--target", "rate", "--template", "V*x/(K + x)", "--out", saved, "--json"])
    report, regressor = json.loads(capsys.readouterr().out), fit("V*x/(K + x)")
    np.testing.assert_allclose(pd.DataFrame(report["constants"]).T, regressor.constants_, 1e-7)
    assert report["test_r2"] > 0.99 and report["formula"] == regressor.formula()
    main(["show", saved])
    assert "rate = V*x/(K + x)" in capsys.readouterr().out
    model = load_model(saved)
    assert formula(model) == regressor.formula() and r"\frac" in to_latex(model)
    assert float(to_sympy(model).subs("x", X[0])) == pytest.approx(regressor.predict(TABLE)[0])


def test_a_constant_may_be_named_after_the_target(tmp_path, capsys):
    TABLE.assign(rate=Y).to_csv(data := str(tmp_path / "rates.csv"), index=False)
    assert not main(["fit", data, "--target", "rate", "--template", "rate0*x", "--holdout", "0"])
    assert main(["fit", data, "--target", "rate", "--template", "a*x + b*temperatur"])
    assert "did you mean 'temperature'" in capsys.readouterr().err


def test_redundant_constants_and_poles_are_pointed_out():
    with pytest.warns(UserWarning, match="do not determine a, b:"):
        errors = fit("a*b*x + c").constants_["std_error"]
    assert np.isinf(errors[["a", "b"]]).all()
    assert errors["c"] == pytest.approx(fit("a*x + c").constants_["std_error"]["c"])
    with pytest.warns(UserWarning, match="pole .* near x = 0.5"):
        fit("a/(x - c)", y=1 / (X - 0.5))
