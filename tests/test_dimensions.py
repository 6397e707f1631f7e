"""Units from text, and the units that a formula's constants must have."""

import pytest

from ntdeap.algebra.dimensions import Inference, parse_units, units_of
from ntdeap.algebra.expression import Expression
from ntdeap.algebra.parser import parse
from ntdeap.errors import NtdeapError
from ntdeap.templates.template import resolve

COLUMNS = {"x": "m", "far": "km", "t": "s", "g": "m/s**2", "M": "kg", "F": "N", "T": "°C", "angle": "deg"}


def infer(text, result, values=None, written_out=False):
    inputs = units_of([*COLUMNS, "odd"], parse_units(COLUMNS))
    template = resolve([parse(text)], {name: Expression("input", (), k) for k, name in enumerate(inputs)})
    sides = template.terms if written_out else template.sides
    return Inference(sides, [parse_units({"y": result})["y"]], inputs, template.constants, values)


@pytest.mark.parametrize(
    ("text", "spelt", "zero"),
    [
        ("m/s^2", "m/s**2", 0),
        ("kg m-3", "kg/m**3", 0),
        ("cm3", "cm**3", 0),
        ("m·s⁻¹", "m/s", 0),
        ("1/min", "1/min", 0),
        ("µmol/L", "µmol/l", 0),
        ("%", "%", 0),
        ("-", "1", 0),
        ("", "1", 0),
        ("1", "1", 0),
        ("°C", "°C", -273.15),
        ("degF", "°F", -459.67),
        ("J/(kg*degC)", "J/kg/Δ°C", 0),
    ],
)
def test_a_unit_is_read_and_can_be_read_again(text, spelt, zero):
    unit = parse_units({"a": text})["a"]
    assert (str(unit).replace("μ", "µ"), unit.zero) == (spelt, zero)
    assert parse_units({"a": str(unit)})["a"] == unit


@pytest.mark.parametrize(
    "text", ["blorp", "m/", "(m", "m**s", "3 m", "9**9**9**9", "m**1e9", "dB", "m" * 200, 3]
)
def test_a_bad_unit_is_refused_with_its_column(text):
    with pytest.raises(NtdeapError, match="the unit of 'depth'"):
        parse_units({"depth": text})


@pytest.mark.parametrize("written_out", [False, True])
@pytest.mark.parametrize(
    ("text", "result", "units", "count"),
    [
        ("c*sqrt(x/g)", "s", {"c": "1"}, 0),
        ("c*M*g", "N", {"c": "1"}, 0),
        ("G*M**2/x**2", "N", {"G": "N*m**2/kg**2"}, 1),
        ("A*(1 - exp(-k*t)) + b", "m", {"A": "m", "k": "1/s", "b": "m"}, 3),
        ("V*x**n/(K**n + x**n)", "s", {"V": "s", "n": "1", "K": "m"}, 2),
        ("A*(t/t0)**n", "m", {"A": "m", "t0": "s", "n": "1"}, 2),
        ("x + c*far", "m", {"c": "m/km"}, 0),
        ("c*(1000*far + x)", "m", {"c": "1"}, 0),
        ("x*sin(pi*angle/180)", "m", {}, 0),
        ("A*exp(-E/(T + 273.15))", "1/s", {"A": "1/s", "E": "°C"}, 2),
        ("where(x > 2, a/x, b*max(t, 0))", "s", {"a": "m*s", "b": "1"}, 1),
        ("a*odd", "m", {"a": "m/[odd]"}, 0),
        ("a*(odd + x)", "s", {"a": "s/m"}, 1),
    ],
)
def test_each_constant_gets_its_unit(text, result, units, count, written_out):
    found = infer(text, result, written_out=written_out)
    assert {name: str(unit) for name, unit in found.checked().items()} == units
    assert found.n_dimensional == count


def test_a_fitted_exponent_enters_the_unit_in_front():
    assert str(infer("a*x**b", "s", [2.0, 1.5]).units["a"]) == "s/m**1.5"


@pytest.mark.parametrize(
    ("text", "result", "cause"),
    [
        ("a*(x + g*t)", "m", r"g\*t is in m/s, but it stands beside x, in m"),
        ("a*sin(t)", "m", "t is in s, but sin takes pure numbers"),
        ("sqrt(g/x)", "s", r"sqrt\(g/x\) is in 1/s, but the result is in s"),
        ("a/(1 + x)", "m", "x is in m, but it stands beside 1;"),
        ("a*x + a*t", "m", r"a\*t is in"),
        ("x + far", "m", "far is in km, .* multiply it by 1000$"),
        ("x*cos(angle)", "m", "multiply it by 0.01745"),
        ("a*2**t", "m", "a varying power takes pure numbers"),
        ("(odd + x)*(odd + t)", "m*s", "t is in s, but it stands beside odd, in m"),
    ],
)
def test_an_inconsistent_part_is_named(text, result, cause):
    found = infer(text, result)
    with pytest.raises(NtdeapError, match=cause):
        found.checked()
    assert found.n_dimensional >= 1
