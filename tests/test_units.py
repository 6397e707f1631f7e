"""Fits that are told the units of their columns."""

import json

import numpy as np
import pandas as pd
import pytest

import ntdeap
from ntdeap import NeuralTreeRegressor, NtdeapError
from ntdeap.algebra.dimensions import parse_units
from ntdeap.cli import main
from ntdeap.knowledge.dimensionless import UnitSearch

PENDULUM = {"L": "m", "g": "m/s**2", "mass": "kg", "y": "s"}


def rows(law, noise=0.0, seed=0, n_rows=200, **ranges):
    random = np.random.default_rng(seed)
    X = pd.DataFrame({name: random.uniform(*ends, n_rows) for name, ends in ranges.items()})
    y = X.eval(law, engine="python")
    return X, (y + random.normal(0, noise * y.std(), n_rows)).rename("y")


def fitted(X, y, units, **options):
    return NeuralTreeRegressor(units=units, **{"generations": 4} | options).fit(X, y)


def pendulum(noise=0.02, seed=0):
    return rows("6.283185307179586*sqrt(L/g)", noise, seed, L=(0.2, 2), g=(2, 20), mass=(1, 5))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("law", "ranges", "units", "formula"),
    [
        (
            "m/sqrt(1 - v**2/c**2)",
            {"m": (1, 5), "v": (1, 2.7), "c": (3, 5)},
            {"m": "kg", "v": "m/s", "c": "m/s", "y": "kg"},
            "y = m/sqrt(1 - v**2/c**2)",
        ),
        (
            "k*(T + 273.15)/V",
            {"k": (1, 5), "T": (-50, 200), "V": (1, 2)},
            {"k": "J/K", "T": "°C", "V": "m3", "y": "Pa"},
            "y = k*(273.15 + T)/V",
        ),
        (
            "T + Q/C",
            {"T": (5, 50), "Q": (9, 99), "C": (1, 5)},
            {"T": "°C", "Q": "J", "C": "J/K", "y": "°C"},
            None,
        ),
        ("1000*a + b", {"a": (1, 2), "b": (99, 999)}, {"a": "km", "b": "m", "y": "m"}, None),
    ],
)
def test_a_noisy_law_comes_back_with_its_pure_numbers(law, ranges, units, formula, seed):
    regressor = fitted(*rows(law, 0.03, seed, **ranges), units, generations=8)
    assert regressor.formula() == (formula or f"y = {law}")


def test_degrees_are_converted_within_a_function():
    X, y = rows("F*sin(a*0.017453292519943295)", 0.05, F=(1, 5), a=(0, 170))
    regressor = fitted(X, y, {"F": "N", "a": "deg", "y": "N"})
    assert regressor.predict(pd.DataFrame({"F": [2.0], "a": [270.0]})) == pytest.approx([-2])


def test_a_column_that_never_varies_still_lends_its_unit():
    X, y = rows("6.283185307179586*sqrt(L/g)", 0.01, L=(0.2, 2), g=(9.81, 9.81))
    regressor = fitted(X, y, {"L": "m", "g": "m/s**2", "y": "s"})
    assert regressor.formula().endswith("*sqrt(L/g)") and list(regressor.constants_.unit) == ["1"]


def test_rows_in_which_the_scale_is_zero_do_no_harm():
    X, y = rows("v*t", t=(0, 9), v=(1, 5))
    X.loc[0, "t"] = y[0] = 0
    assert fitted(X, y, {"t": "s", "v": "m/s", "y": "m"}).formula() == "y = t*v"


@pytest.mark.parametrize("seed", range(2))
def test_a_constant_with_a_unit_wins_where_the_groups_cannot_fit(seed):
    X, y = rows("4.3*x**2", 0.02, seed, x=(1, 3), h=(1, 3))
    regressor = fitted(X, y, {"x": "m", "h": "m", "y": "m"}, generations=8)
    assert regressor.model_.used_columns == ("x",)
    assert regressor.constants_.unit.tolist() == ["1/m"]
    assert regressor.constants_.value.tolist() == pytest.approx([4.3], rel=0.01)


def test_a_pure_number_that_is_not_simple_stays_as_fitted():
    X, y = rows("0.372*F", 0.01, F=(1, 9))
    assert fitted(X, y, {"F": "N", "y": "N"}).constants_.value.tolist() == pytest.approx([0.372], abs=1e-3)


def test_an_interrupt_in_the_groups_still_gives_a_model():
    def search(problem, share, steer, **options):
        def interrupt(progress):
            if progress.generation == 8:
                raise KeyboardInterrupt

        steer(toolbox := ntdeap.make_toolbox(problem, seed=0))
        return ntdeap.evolve(toolbox, callback=interrupt if problem.n_inputs == 1 else None, **options)

    X, y = rows("a + b", 0.1, a=(1, 2), b=(1, 2))
    result = UnitSearch(search, parse_units(dict.fromkeys("aby", "m")))(ntdeap.Problem(X, y), 1.0, None)
    assert result.interrupted and len(result.logbook) == 1 and result.train_error < y.var() / 10


def test_a_limit_that_no_law_meets_is_no_interrupt():
    X, y = rows("0.37*a + 0.81*b", 0.01, a=(1, 2), b=(1, 5))
    regressor = fitted(X, y, dict.fromkeys("aby", "m"), max_weights=1, generations=2)
    assert regressor.n_weights_ <= 1 and not regressor.interrupted_


def test_a_column_without_a_unit_is_named_and_may_have_any():
    with pytest.warns(UserWarning, match="no unit is known for 'g'"):
        regressor = fitted(*pendulum(), {"L": "m", "mass": "kg", "y": "s"})
    assert regressor.formula().endswith("*sqrt(L/g)") and "[g]" in regressor.constants_.unit.iloc[0]


def test_an_unnamed_target_takes_the_key_that_is_left_over():
    X, y = pendulum()
    regressor = fitted(X.to_numpy(), y.to_numpy(), {0: "m", "x1": "m/s**2", 2: "kg", "period": "s"})
    assert regressor.model_.units == {"x0": "m", "x1": "m/s**2", "x2": "kg", "y": "s", "c1": "1"}


@pytest.mark.parametrize(
    ("units", "cause"),
    [
        (PENDULUM | {"L": "blorp"}, "the unit of 'L', 'blorp', is not known"),
        (PENDULUM | {"mas": "kg"}, "did you mean 'mass'"),
        (["m", "s"], "units must be a dict"),
        ("headers", "no column's name ends in a unit"),
    ],
)
def test_bad_units_are_refused(units, cause):
    with pytest.raises(NtdeapError, match=cause):
        fitted(*pendulum(), units)


@pytest.mark.parametrize(
    ("template", "units"),
    [
        ("A*exp(-k*t)", {"A": "mg/l", "k": "1/min"}),
        ("log(y) = a - k*t", {"a": "1", "k": "1/min"}),
        ("A[batch]*exp(-t/tau)", {"A[a]": "mg/l", "A[b]": "mg/l", "tau": "min"}),
    ],
)
def test_a_templates_constants_get_their_units(template, units):
    X, y = rows("5*exp(-0.3*t)", 0.01, t=(0, 5))
    X = X.assign(batch=["a", "b"] * 100)
    assert fitted(X, y, {"t": "min", "y": "mg/L"}, template=template).constants_.unit.to_dict() == units


def test_a_free_part_may_have_any_unit():
    regressor = fitted(*pendulum(), PENDULUM, template="f(L)/sqrt(g)")
    assert regressor.constants_.unit.tolist() == ["1"]


def test_an_inconsistent_template_is_refused_with_the_cause():
    with pytest.raises(NtdeapError, match=r"template do not agree: g is in m/s\*\*2, but it stands beside L"):
        fitted(*pendulum(), PENDULUM, template="a*sqrt(L + g)")


def test_a_template_that_divides_by_celsius_is_warned_of():
    X, y = rows("3/T", 0.01, T=(10, 50))
    with pytest.warns(UserWarning, match="add 273.15"):
        fitted(X, y, {"T": "degC", "y": "m"}, template="a/T")


def test_the_command_reads_headers_and_the_model_file_keeps_the_units(tmp_path, capsys):
    X, y = rows("4.9*t**2", 0.01, t=(1, 3), mass=(1, 5))
    data, saved = tmp_path / "fall.csv", str(tmp_path / "fall.json")
    X.set_axis(["time [s]", "mass"], axis=1).assign(**{"depth (m)": y}).to_csv(data, index=False)
    options = ["--units", "headers", "--units", "mass=kg", "--generations", "4", "--holdout", "0", "--quiet"]
    assert main(["fit", str(data), "--target", "depth (m)", "--out", saved, *options]) == 0
    capsys.readouterr()
    units = {"time [s]": "s", "depth (m)": "m", "mass": "kg", "c1": "m/s**2"}
    assert ntdeap.load_model(saved).units == units
    main(["show", saved, "--json"])
    assert json.loads(capsys.readouterr().out)["units"] == units
    main(["show", saved])
    assert any("±" in line and line.endswith("m/s**2") for line in capsys.readouterr().out.splitlines())


def test_many_rows_keep_a_number_from_being_rounded():
    X, y = rows("1.004*F", 0.3, n_rows=40_000, F=(1, 9))
    assert fitted(X, y, {"F": "N", "y": "N"}).constants_.value.tolist() == pytest.approx([1.004], abs=0.002)
