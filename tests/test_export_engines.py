"""The spreadsheet, SQL and ONNX exports in real engines, and the C export's status."""

import math
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace

import duckdb
import numpy as np
import pandas as pd
import pytest
import sympy
from exported import ENGINES, CModel, compile_c, onnx_outputs, predict_in, run_spreadsheet, run_sqlite
from hypothesis import given, settings
from hypothesis import strategies as st
from test_export import NAMES, ODD_NAMES, ROWS, X, assert_same, model_of, plugin_model, subtrees, table_model

from ntdeap import Input, Model, NeuralTree, NtdeapError, Output, Unit, load_model, sigma
from ntdeap.cli import main
from ntdeap.core.registry import installed
from ntdeap.export import formula, to_c, to_excel, to_onnx, to_sql
from ntdeap.export.c import check_name
from ntdeap.export.excel import WRONG_HEADER
from ntdeap.export.symbolic import FUNCTIONS
from ntdeap.tables import learn_rules, read_table
from ntdeap.tables.columns import InputRule
from ntdeap.testing import check_export

every_engine = pytest.mark.parametrize("engine", ENGINES)
TABLE = {column: [row[column] for row in ROWS] for column in ROWS[0]}
BLANK, OUT_OF_RANGE, REFUSED, UNDEFINED = 1, 2, 4, 8


def columns_of(model, values):
    return dict(zip(model.columns, np.transpose(values).tolist(), strict=True))


@every_engine
def test_the_sample_models_predict_alike(engine):
    check_export(*ENGINES[engine])


@pytest.mark.parametrize("name", sorted(installed("export")))
def test_every_export_conforms(name):
    check_export(name)


@pytest.mark.parametrize(
    ("export", "run", "fault"),
    [
        (lambda model: [formula(model)], None, "str or bytes"),
        (lambda model: "y = 1", None, "same result"),
        (lambda model: model.classes[0], None, "IndexError"),
        (lambda model: to_sql(replace(model, input_bounds=None)), ENGINES["sqlite"][1], "with guards"),
    ],
)
def test_the_conformance_check_finds_faults(export, run, fault):
    with pytest.raises(AssertionError, match=fault):
        check_export(export, run)


@every_engine
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(subtrees, min_size=1, max_size=2))
def test_random_trees_equal_predict(engine, outputs):
    model = model_of(*outputs, centre=1.0)
    assert_same(predict_in(engine, model, columns_of(model, X)), model.predict(X), 1e-8)


@every_engine
def test_every_symbolic_function_has_its_value_or_none(engine, monkeypatch):
    names = list(FUNCTIONS)
    texts = [f"{name}(x)" for name in names] + ["1/x", "x**-3", "x**0.2", "-x**2", "2 - -x"]
    # These must not hide that their argument is undefined.
    hiding = ["Max(log(x), 1)", "Min(2, log(x))", "sign(log(x))", "Piecewise((1, log(x) > 1), (2, True))"]
    points = np.array([-8.0, -0.999999, -0.3, 0.0, 1e-5, 0.6, 1.5, 30.0])
    found = predict_in(engine, plugin_model(monkeypatch, texts + hiding), {"x": points.tolist()})
    for text, values in zip(texts + hiding, found.T, strict=True):
        with np.errstate(all="ignore"):
            expected = sympy.lambdify(sympy.Symbol("x"), sympy.sympify(text), ["scipy", "numpy"])(points)
        expected = np.where(np.isfinite(expected) & ((points > 0) | (text in texts)), expected, np.nan)
        judged = (points != 0) | (text in texts)  # in floating point, log(0) is an infinity
        slack = 1e-7 if "erf" in text else 1e-12
        np.testing.assert_allclose(values[judged], expected[judged], 1e-9, slack, err_msg=text)


@every_engine
def test_blanks_and_levels_follow_the_column_rule(engine):
    model = table_model(2)
    assert_same(predict_in(engine, model, TABLE), model.predict(TABLE))


@every_engine
def test_levels_that_differ_in_case_or_look_like_code(engine):
    levels = ["AA", "Aa", "aa", "*", "a?", ".", "=1+1", "'; --", "жук"]
    rules = tuple(InputRule("c", level, spellings=(level,), match_case=True) for level in levels)
    rules += (InputRule("d", "Жук"), InputRule("d", "ΟΔΟΣ"), InputRule("d", "7"))
    terms = (Input(k, 2.0**k) for k in range(len(rules)))
    model = model_of(sigma(*terms), names=tuple(rule.name for rule in rules), rules=rules)
    table = {
        "c": [*levels, "ab", "ЖУК"],
        "d": ["Жук", "ЖУК", "жук", "ΟΔΟΣ", "οδος", "7", "7.0", "70", "", "ж", " 7"],
    }
    assert len(set(model.predict(table))) == 11
    assert_same(predict_in(engine, model, table), model.predict(table))


@pytest.mark.parametrize("engine", ["python", "sqlite", "duckdb", "postgresql", "spreadsheet"])
def test_numbers_that_arrive_as_text_or_flags(engine):
    rules = InputRule("a", fill=7.0), InputRule("flag", fill=0.0)
    tree = NeuralTree.of(sigma(Input(0, 2.0), Input(1, 100.0)))
    model = Model(tree, ("a", "flag"), rules=rules, input_ranges=np.array([[0.0, 0], [9, 1]]))
    table = {"a": ["1.5", "", "NA", " n/a ", "-", "-3"], "flag": [True, False, True, False, True, False]}
    assert_same(predict_in(engine, model, table), [103, 14, 114, 14, 114, -6])


@pytest.mark.parametrize("engine", ["sqlite", "duckdb", "postgresql", "spreadsheet"])
@pytest.mark.parametrize("fill", [None, 7.0])
def test_a_word_among_numbers_is_not_read_as_zero(engine, fill):
    guards = np.array([[0.0], [9.0]])
    model = Model(
        NeuralTree.of(Input(0, 2.0)), ("a",), input_bounds=guards, rules=(InputRule("a", fill=fill),)
    )
    found = predict_in(engine, model, {"a": ["1", "one", "3 apples", "e5", "1.2.3", None]})
    assert_same(found, [2, *[math.nan] * 4, 2 * (fill or math.nan)])


@pytest.mark.parametrize("engine", ["sqlite", "duckdb", "postgresql", "onnxruntime"])
def test_a_guard_does_not_hide_a_missing_or_infinite_reading(engine):
    model = Model(NeuralTree.of(Input(0, 2.0)), ("a",), input_bounds=np.array([[0.0], [9.0]]))
    found = predict_in(engine, model, {"a": [1.0, 50.0, math.nan, math.inf]})
    assert_same(found, [2, 18, math.nan, math.nan])


@every_engine
def test_a_number_that_marks_a_blank_is_filled(engine, tmp_path):
    rules = InputRule("a", fill=7.0, spellings=("-999", "nd")), InputRule("b", spellings=("0",))
    model = Model(NeuralTree.of(sigma(Input(0, 2.0), Input(1))), ("a", "b"), rules=rules)
    assert_same(predict_in(engine, model, {"a": [-999.0, 999.0, None], "b": [1.0] * 3}), [15, 1999, 15])
    if engine == "python":
        assert CModel(model, tmp_path).checked({"a": -999.0, "b": 1.0}) == (BLANK, [15])
    else:
        assert math.isnan(predict_in(engine, model, {"a": [1.0], "b": [0.0]})[0])
    if engine != "onnxruntime":
        assert_same(predict_in(engine, model, {"a": ["ND", "9"], "b": [1.0] * 2}), [15, 19])


@pytest.mark.parametrize("engine", sorted(ENGINES.keys() - {"spreadsheet"}))
def test_a_pole_that_the_formula_absorbs_gives_its_limit(engine, monkeypatch):
    model = plugin_model(monkeypatch, ["1/(1 + 2/x)", "3/(1 + x**-1.5)", "exp(2*log(x))", "1 + 1/x"])
    assert_same(predict_in(engine, model, {"x": [0.0]}), [[0, 0, 0, math.nan]])


@every_engine
def test_awkward_names(engine):
    names = (*ODD_NAMES, "t0", "c0", "x0", "u0", "y0")
    model = model_of(sigma(*(Input(k, k + 2.0) for k in range(len(names)))), names=names)
    values = np.random.default_rng(0).normal(size=(3, len(names)))
    assert_same(predict_in(engine, model, columns_of(model, values)), model.predict(values))


@every_engine
def test_a_constant_gives_a_value_for_each_row(engine):
    model = Model(NeuralTree([Output(["y"], [-2.5], arity=0)]), NAMES)
    assert_same(predict_in(engine, model, columns_of(model, X)), [-2.5] * len(X))


@every_engine
@pytest.mark.parametrize("classes", [("no", 'it\'s "so"\t=é'), (3, 7, 9), (False, True), ("a", "b", "c")])
def test_classes_and_their_probabilities(engine, classes):
    n_outputs = 1 if len(classes) == 2 else 3
    guards = np.repeat([[-1.0], [1.0]], n_outputs, axis=1)
    model = table_model(n_outputs, loss="log", classes=classes, output_bounds=guards)
    labels = model.predict(TABLE).tolist()
    assert len(set(labels)) > 1 and predict_in(engine, model, TABLE).tolist() == labels
    if engine == "onnxruntime":
        assert_same(onnx_outputs(to_onnx(model), TABLE)["probabilities"], model.predict_proba(TABLE))
    elif engine != "python":
        model = replace(model, output_bounds=None) if (engine, n_outputs) == ("spreadsheet", 3) else model
        assert_same(predict_in(engine, model, TABLE, probabilities=True), model.predict_proba(TABLE))


@every_engine
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_an_undefined_logit_gives_no_class(engine, n_outputs, monkeypatch):
    model = plugin_model(monkeypatch, ["log(x)", "x", "2*x"][:n_outputs])
    model = replace(model, loss="log", classes=("a", "b", "c")[: max(n_outputs, 2)])
    first, second = predict_in(engine, model, {"x": [-1.0, 2.0]})
    assert math.isnan(first) and second == model.classes[-1]


def test_a_formula_follows_the_sheet_and_refuses_another_layout(tmp_path, capsysbinary):
    model = Model(NeuralTree.of(sigma(Input(0, 2.0), Input(1, 3.0))), ("a", "b"))
    sheet = {f"other {k}": [0.0] for k in range(26)} | {"b": [10.0], "a": [1.0]}
    assert run_spreadsheet(to_excel(model), sheet).tolist() == [WRONG_HEADER]
    model.save(tmp_path / "m.json")
    (tmp_path / "sheet.csv").write_text(",".join(sheet) + "\n" + ",".join("1" * len(sheet)) + "\n")
    assert (
        main(["export", str(tmp_path / "m.json"), "--to", "excel", "--data", str(tmp_path / "sheet.csv")])
        == 0
    )
    assert run_spreadsheet(capsysbinary.readouterr().out.decode().strip(), sheet).tolist() == [32]
    assert main(["export", str(tmp_path / "m.json"), "--to", "onnx", "--out", str(tmp_path / "m.onnx")]) == 0
    assert onnx_outputs((tmp_path / "m.onnx").read_bytes(), sheet)["y"].tolist() == [32]
    as_fitted = replace(model, sections={"fit": {"columns": list(sheet)}})
    assert run_spreadsheet(to_excel(as_fitted), sheet).tolist() == [32]
    with pytest.raises(NtdeapError, match="needs a column 'b'"):
        to_excel(model, columns=["a"])


@pytest.mark.parametrize("engine", ["sqlite", "duckdb", "postgresql"])
@pytest.mark.parametrize("activation", ["sine", "softplus", "tanh"])
def test_sql_is_never_too_deep_for_its_engine(engine, activation):
    rules = InputRule("u1", fill=0.5), InputRule("U0", "u0")
    table = {"u1": [0.3, None, -2.0, 50.0], "U0": ["u0", "no", None, "u0"]}
    link = [Unit("sigma", 2, activation, -0.9, 0.1), Input(1, 0.7)]
    for depth in *range(1, 10), 15 if engine == "postgresql" else 40:  # its planner takes cubic time
        guards = {"input_bounds": np.array([[-1.0, 0], [1, 1]]), "output_bounds": np.array([[-0.6], [0.6]])}
        model = Model(NeuralTree.of(link * depth + [Input(0)]), ("u1", "U0=u0"), rules=rules, **guards)
        assert_same(predict_in(engine, model, table), model.predict(table))


def test_a_model_too_large_to_write_out_is_refused():
    doubling = NeuralTree.of([Unit("sigma", 1, "softplus")] * 600 + [Input(0)])
    for export, tree in (
        (to_sql, doubling),
        (to_excel, doubling),
        (to_excel, [doubling[0], *[Unit("sigma", 1, "tanh")] * 70, Input(0)]),
    ):
        with pytest.raises(NtdeapError, match="export a smaller one"):
            export(tree)


def test_c_tells_what_was_wrong_with_a_row(tmp_path, monkeypatch):
    rules = InputRule("a", fill=4.0), InputRule("b"), InputRule("c", "red", reference=("Blue",))
    plugin_model(monkeypatch, ["Max(sqrt(x), 1)"])
    tree = NeuralTree.of(sigma(sigma(Input(0), activation="f0"), Input(1), Input(2, 10.0)))
    model = Model(tree, ("a", "b", "c=red"), rules=rules, input_ranges=np.array([[0.0, 1, 0], [9, 2, 1]]))
    c, row = CModel(model, tmp_path), {"a": 9.0, "b": 1.0, "c": "red"}
    for change, status, value in [
        ({}, 0, 14),
        ({"c": "blue"}, 0, 4),
        ({"a": None}, BLANK, 13),
        ({"a": 16.0}, OUT_OF_RANGE, 15),
        ({"c": "green"}, OUT_OF_RANGE, 4),
        ({"a": None, "b": 0.0}, BLANK | OUT_OF_RANGE, 12),
        ({"b": None}, BLANK | REFUSED, math.nan),
        ({"a": math.inf}, OUT_OF_RANGE | REFUSED, math.nan),
        ({"a": -1.0}, OUT_OF_RANGE | UNDEFINED, math.nan),
    ]:
        found, outputs = c.checked(row | change)
        assert found == status
        assert_same([*outputs, c.predict(row | change)], [value, value])
        assert (c.outputs(row | change) is None) == math.isnan(value)


def test_every_name_that_the_c_export_accepts_compiles(tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    headers = "#include <math.h>\n#include <string.h>\n"
    declared = subprocess.run(
        ["cc", "-E", "-dD", "-P", "-"], input=headers, text=True, capture_output=True, check=True
    )
    names = []
    for name in sorted({*re.findall(r"\b[A-Za-z]\w*", declared.stdout), "stress", "row", "status", "x0"}):
        with suppress(NtdeapError):
            check_name(name)
            names.append(name)
    assert {"stress", "row"} < set(names)
    functions = "".join(f"double {name}(const double *cells) {{ return *cells; }}\n" for name in names)
    subprocess.run(
        ["cc", "-Werror", "-fsyntax-only", "-xc", "-"], input=headers + functions, text=True, check=True
    )
    for name in "row", "outputs", "status", "k", "x0", "text", "level", "probabilities":
        compile_c(to_c(table_model(1, loss="log"), name), tmp_path)
    for name in "double", "exp", "powf", "y0", "main", "printf", "NAN", "2x", "a-b", "":
        with pytest.raises(NtdeapError, match="C function's name"):
            to_c(table_model(1), name)


@pytest.mark.parametrize("engine", [*ENGINES, "c"])
def test_levels_match_in_any_alphabets_capitals(engine, tmp_path):
    towns = ["İzmir", "Şile", "Οδός", "Gießen"]
    rules = tuple(InputRule("town", town) for town in towns)
    tree = NeuralTree.of(sigma(*(Input(k, k + 1.0) for k in range(len(towns)))))
    model, cells = (
        Model(tree, tuple(rule.name for rule in rules), rules=rules),
        [*towns, "İzmir".lower(), "izmir", "ŞILE"],
    )
    if engine == "c":
        found = [CModel(model, tmp_path).predict({"town": cell}) for cell in cells]
    else:
        found = predict_in(engine, model, {"town": cells})
    assert list(found) == list(model.predict({"town": cells})) == [1, 2, 3, 4, 1, 0, 2]


def summed(path):
    """A model that reads every input of the file."""
    table = read_table(path)
    rules, _ = learn_rules(table, table.names)
    tree = NeuralTree.of(sigma(*(Input(k, 10.0**k) for k in range(len(rules)))))
    return Model(tree, tuple(rule.name for rule in rules), rules=rules), table


@pytest.mark.parametrize("engine", [*ENGINES, "c", "frame"])
def test_spaces_and_accents_as_the_file_has_them(engine, tmp_path):
    towns = ["Le\xa0Mans", "Le\u202fMans", "Le Mans", "Ni\u0302mes", "Nîmes", "NI\u0302MES", *["Pau"] * 4]
    columns = {"cite\u0301 ": towns, "T\xa0(K)": np.arange(0.5, 10).tolist()}
    pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
    model, table = summed(tmp_path / "t.csv")
    model.save(tmp_path / "m.json")
    model = load_model(tmp_path / "m.json")
    if engine == "c":
        c = CModel(model, tmp_path)
        found = [
            c.predict(dict(zip(model.columns, row, strict=True)))
            for row in zip(*columns.values(), strict=True)
        ]
    else:
        found = model.predict(columns) if engine == "frame" else predict_in(engine, model, columns)
    assert_same(model.predict(table), np.repeat([1, 10, 0], [3, 3, 4]) + 100 * np.arange(0.5, 10))
    assert_same(found, model.predict(table))


@every_engine
def test_levels_that_differ_in_their_inner_spaces_stay_apart(engine, tmp_path):
    columns = {"code": ["a b", "a  b", "a\xa0 b ", "c", "c", "c", "a b"]}
    pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
    assert_same(predict_in(engine, summed(tmp_path / "t.csv")[0], columns), [10, 1, 1, 0, 0, 0, 10])


@every_engine
def test_a_level_matches_between_spaces_of_any_width(engine):
    model = Model(NeuralTree.of(Input(0)), ("c=red",), rules=(InputRule("c", "red"),))
    found = predict_in(engine, model, {"c": ["red\u3000", "\u2009red\n", "r\u2009ed", "red", ""]})
    assert_same(found, [*[np.nan if engine == "spreadsheet" else 1] * 2, 0, 1, 0])


def test_sql_reads_levels_that_duckdb_has_loaded_as_flags_and_times(tmp_path):
    (path := tmp_path / "t.csv").write_text("paid, shift\n" + "yes,06:00\nno,14:00\nno,06:00\n" * 4)
    model, table = summed(path)
    loaded = duckdb.read_csv(str(path))
    assert list(map(str, loaded.types)) == ["BOOLEAN", "TIME"]
    assert_same(np.ravel(loaded.select(to_sql(model, trim_names=True)).fetchall()), model.predict(table))


def test_sqlite_gives_null_without_a_text_column():
    model = Model(NeuralTree.of(Input(0)), ("c=red",), rules=(InputRule("c", "red"),))
    assert np.isnan(run_sqlite(to_sql(model), {"other": ["red"]})).all()


@pytest.mark.parametrize("engine", ["sqlite", "duckdb", "postgresql"])
def test_sql_survives_underflow_and_overflow(engine, monkeypatch):
    texts = [
        "exp(-x**2)",
        "1/(1 + exp(x))",
        "exp(-x)*exp(-x - 1)",
        "exp(-x)**3 + 1",
        "1/(1 + x**200)",
        "exp(x)",
    ]
    x = np.array([0.5, 30, 400, 900])
    with np.errstate(all="ignore"):
        expected = np.transpose([eval(text, {"exp": np.exp, "x": x}) for text in texts])
    found = predict_in(engine, plugin_model(monkeypatch, texts), {"x": x.tolist()})
    np.testing.assert_allclose(found, np.where(np.isinf(expected), np.nan, expected), 1e-9, 1e-270)


def test_a_formula_refers_to_the_cells_of_a_table_that_starts_elsewhere(tmp_path, capsysbinary):
    frame = pd.DataFrame({"a": [1.5, 2.5], "b": [3.5, 5.5]})
    frame.to_excel(tmp_path / "t.xlsx", index=False, startrow=1, startcol=2)
    frame.to_excel(tmp_path / "u.xlsx", index=False, startrow=4, startcol=1)
    summed(tmp_path / "t.xlsx")[0].save(tmp_path / "m.json")
    for data, cells in ([], "$C$2 $D$2 $C3 $D3"), (["--data", str(tmp_path / "u.xlsx")], "$B$5 $C$5 $B6 $C6"):
        assert main(["export", str(tmp_path / "m.json"), "--to", "excel", *data]) == 0
        assert set(re.findall(r"\$\w\$?\d+", capsysbinary.readouterr().out.decode())) == set(cells.split())
