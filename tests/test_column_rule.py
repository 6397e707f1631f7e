"""How columns become inputs, and how a model applies that to each kind of `X`."""

import numpy as np
import pandas as pd
import pytest

from ntdeap import Input, Model, NeuralTree, NeuralTreeRegressor, NtdeapError, load_model, sigma
from ntdeap.tables import as_table, encode, learn_rules
from ntdeap.tables.columns import InputRule
from ntdeap.tables.kinds import kind_of
from ntdeap.tables.rules import MAX_LEVELS
from ntdeap.tables.targets import holds_classes, read_classes

ROWS = np.random.default_rng(0).permutation(40)
DAYS = pd.date_range("2024-01-01", periods=40)
RULES = InputRule("size", fill=5.0), InputRule("colour", "red"), InputRule("colour", ""), InputRule("spare")
TREE = NeuralTree.of(sigma(Input(0, 2.0), Input(1, 100.0), Input(2, 1000.0)))
MODEL = Model(TREE, tuple(rule.name for rule in RULES), rules=RULES)


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("customerID", ROWS + 1000, "identifiers"),
        ("Unnamed: 0", ROWS, "identifiers"),
        ("id", ROWS * 1.0, "identifiers"),
        ("who", [f"person {k}" for k in ROWS], "identifiers"),
        ("patient", np.arange(1, 41), "identifiers"),
        ("VisitNo", 3 * ROWS + 7, "identifiers"),
        ("account number", 10**7 + ROWS**4, "identifiers"),
        ("bid", 7 * ROWS + 100, "number"),
        ("product", ROWS**3, "number"),
        ("load", [f"{23 * k + 90:03}" for k in ROWS], "number"),
        ("market", [f"Market {k % 3}" for k in ROWS], "text"),
        ("team", [f"Junior {k % 3}" for k in ROWS], "text"),
        ("period", DAYS.year * 100 + ROWS % 12 + 1, "dates"),
        ("price", 200_001 + ROWS % 2, "number"),
        ("when", DAYS.strftime("%Y%m%d:%H%M"), "dates"),
        ("when", [f"W{k + 1:02}-2024" for k in ROWS], "dates"),
        ("#", ROWS, "identifiers"),
        ("ref", ROWS + 500_000, "identifiers"),
        ("tag", [f"{k:04}" for k in ROWS], "identifiers"),
        ("area", [f"0{k % 3}12" for k in ROWS], "text"),
        ("postcode", 10_115 + 1000 * (ROWS % 5), "text"),
        ("shift", [f"{8 * (k % 3):02}:00" for k in ROWS], "text"),
        ("release", ["1.2.10", "1.3.0", "2.0.1", "1.2.10"] * 10, "text"),
        ("dilution", ["1:10", "1:100", "1:20", "1:10"] * 10, "text"),
        ("age", ["18-", "25-", "40-", "65+"] * 10, "text"),
        ("wave", ["2024-01-31", "2024-06-30"] * 20, "dates"),
        ("clock", [f"08:{k:02}" for k in ROWS], "dates"),
        ("year", np.arange(1980, 2020), "number"),
        ("week_no", np.arange(1, 41), "number"),
        ("pressure", np.arange(40), "number"),
        ("NO", ROWS % 17, "number"),
        ("Reynolds number", 100 + ROWS**3, "number"),
        ("price index", ROWS + 90, "number"),
        ("lines of code", ROWS * 7, "number"),
        ("spend_to_date", ROWS * 311 + 30_000, "number"),
        ("day", DAYS.strftime("%Y%m%d").astype(int), "dates"),
        ("when", [f"{k % 12 + 1:02}.2021" for k in ROWS], "dates"),
        ("share", [f"{k % 3}5%" for k in ROWS], "number"),
        ("bonus", [f"{k}.5" if k < 9 else "-" for k in ROWS], "number"),
        ("sign", ["+", "-"] * 20, "text"),
        ("flag", ["TRUE", "false"] * 20, "number"),
        ("class", ["1st", "2nd", "3rd", "1st"] * 10, "text"),
        ("store_id", ROWS % 4, "text"),
        ("id", ROWS / 7, "number"),
        ("humid", ROWS, "number"),
        ("t", np.arange(40.0), "number"),
        ("days_to_date", ROWS, "number"),
        ("order date", ROWS + 45_000, "dates"),
        ("when", DAYS, "dates"),
        ("when", DAYS.tz_localize("UTC"), "dates"),
        ("when", DAYS.strftime("%d %B %Y"), "dates"),
        ("when", DAYS.strftime("%Y-%m"), "dates"),
        ("month", DAYS.strftime("%b"), "text"),
        ("term", [f"{12 * (k % 3)} months" for k in ROWS], "number"),
        ("flag", ROWS > 9, "number"),
        ("count", pd.array([None, *ROWS[1:]], dtype="Int64"), "number"),
        ("nothing", [None] * 40, "only blanks"),
    ],
)
def test_kinds_of_column(name, cells, kind):
    assert kind_of(as_table(pd.DataFrame({name: cells})), name) == kind


@pytest.mark.parametrize(
    "cells",
    [
        ["#DIV/0!", *map(str, ROWS[1:])],
        ["ND"] * 30 + [f"{k}.5" for k in range(10)],
        ["5k", *map(str, ROWS[1:])],
        ["3 lb", *(f"{k} kg" for k in ROWS[1:])],
        ["15", *(f"{k}%" for k in ROWS[1:])],
    ],
)
def test_numbers_with_faults_are_refused_and_not_learnt_as_levels(cells):
    with pytest.raises(NtdeapError, match=r"row 0, column 'cost': .* is not a number"):
        learn_rules(as_table({"cost": cells}), ["cost"])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["7%", "12.5 %", "0", ".."], [0.07, 0.125, 0, np.nan]),
        (["$1,250.50", "-$3", "($4.00)", "5"], [1250.5, -3, -4, 5]),
        (["1,250.50-", "3.25"], [-1250.5, 3.25]),
        (["12 kg", "3.5kg", "–"], [12, 3.5, np.nan]),
        (["₹1,23,456", "１２"], [123456, 12]),
        (["True", "0", "false", 1], [1, 0, 0, 1]),
    ],
)
def test_numbers_read_as_people_mean_them(cells, values):
    np.testing.assert_array_equal(as_table({"x": cells}).numbers("x"), values)


def test_new_rows_in_another_unit_are_refused():
    rules, _ = learn_rules(as_table({"mass": ["1 kg", "2 kg"]}), ["mass"])
    assert encode(as_table({"mass": ["4 kg"]}), rules) == encode(as_table({"mass": [4]}), rules) == 4
    with pytest.raises(NtdeapError, match="is in lb, but the model learnt numbers in kg"):
        encode(as_table({"mass": ["4 lb"]}), rules)


def test_fills_and_levels_come_from_the_training_rows_alone():
    table = as_table({"size": [1, None, 3, 8, 1000], "colour": ["Red", " Red", None, "blue", "green"]})
    rules, _ = learn_rules(table, table.names, rows=[0, 1, 2, 3])
    assert [rule.name for rule in rules] == ["size", "size=(blank)", "colour=(blank)", "colour=blue"]
    assert rules[0].fill == 3 and rules[2].reference == ("Red",)


def test_common_spellings_stay_apart_and_strays_join_their_level():
    counts = {"Co": 40, "CO": 30, "Na": 30, "NA": 20, "iron": 30, "Iron": 2, "iron.": 1, "": 12, "007": 12}
    rules, _ = learn_rules(as_table({"c": np.repeat(list(counts), list(counts.values()))}), ["c"])
    new = ["Co", "CO", "Na", "NA", "IRON", "iron.", None, 7.0]
    found = [[rules[k].level for k in np.flatnonzero(row)] for row in encode(as_table({"c": new}), rules)]
    assert found == [[], ["CO"], ["Na"], ["NA"], ["iron"], ["iron"], [""], ["007"]]


def test_a_large_table_keeps_the_levels_that_tell_most(monkeypatch):
    monkeypatch.setattr("ntdeap.tables.rules.LEVEL_CELLS", 1)
    random = np.random.default_rng(0)
    cells = {name: random.choice([f"k{k}" for k in range(40)], 4000) for name in "abc"}
    y = (cells["a"] == "k7") - 2.0 * (cells["c"] == "k31") + random.normal(0, 0.3, 4000)
    names = [rule.name for rule in learn_rules(as_table(cells), "abc", y=y)[0]]
    assert len(names) == 40 and {"a=k7", "c=k31"} <= set(names)


def test_only_the_commonest_levels_become_inputs():
    cells = [f"shop {k}" for k in range(80) for _ in range(13 + (k >= 30))]
    rules, _ = learn_rules(as_table({"shop": cells}), ["shop"])
    assert {rule.level for rule in rules} == {f"shop {k}" for k in range(80 - MAX_LEVELS, 80)}


def test_blanks_and_unseen_levels_in_every_kind_of_input():
    columns = {"colour": [" RED", "mauve", None, "n/a"], "size": [1, None, np.nan, "3"]}
    array = [[size, colour, None] for colour, size in zip(*columns.values(), strict=True)]
    for X in columns, pd.DataFrame(columns), pd.DataFrame(columns).rename(columns=str.upper), array:
        np.testing.assert_allclose(MODEL.predict(X), [102, 10, 1010, 1006])
    np.testing.assert_allclose(MODEL.predict({"size": 2, "colour": "red"}), [104])


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_other_frames_are_matched_by_name(library):
    module = pytest.importorskip(library)
    frame = getattr(module, "table", None) or module.DataFrame
    X = frame({"spare": [0, 0], "colour": ["red", None], "size": [None, 2]})
    np.testing.assert_allclose(MODEL.predict(X), [110, 1004])


def test_a_float_array_reaches_the_kernel_uncopied_and_blanks_are_filled_in_a_copy():
    model = Model(TREE, ("a", "b", "c"), rules=tuple(InputRule(name, fill=1.0) for name in "abc"))
    X = np.zeros((2, 3))
    assert model.inputs(X) is X
    X[1, 1] = np.nan
    np.testing.assert_allclose(model.predict(X), [0, 100])
    assert np.isnan(X[1, 1])
    assert model.predict(X[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        ([[1, np.nan, 1]], "row 0, column 'b': it is blank or NaN"),
        ([[1, 1, 1], [np.inf, 1, 1]], "row 1, column 'a': inf is not a finite"),
        ([[1, "two", 1]], "'two' is not a number"),
        (np.ones((1, 3), complex), "is not a number"),
        (np.ones((2, 4)), r"shape \(rows, 3\), not \(2, 4\)"),
        ([1, 2, 3], r"shape \(rows, 3\), not \(3,\)"),
        ({"a": [1], "b": [1]}, "unknown column 'c'"),
        ({"a": [1], "b": [1], "c": [1, 2]}, "of one length"),
    ],
)
def test_bad_rows_are_refused(X, cause):
    with pytest.raises(NtdeapError, match=cause):
        Model(TREE, ("a", "b", "c")).predict(X)


def test_one_column_never_stands_in_for_two_that_differ_by_case():
    model = Model(TREE, ("n", "N", "e"))
    np.testing.assert_allclose(model.predict({"N": 1, "e": 0, "n": 2}), [104])
    with pytest.raises(NtdeapError, match="no column 'N'"):
        model.predict({"n": 2, "e": 0})


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["a", "b"] * 20, True),
        (ROWS % 2 * 2 - 1, True),
        (ROWS % 7, True),
        (ROWS % 6 + 3, False),
        (np.repeat(range(7), [5, 11, 10, 7, 4, 2, 1]), False),
        (np.repeat(range(3), [20, 19, 1]), True),
        (ROWS, False),
        (np.repeat(range(9), [3500, 600, 170, 50, 20, 12, 8, 5, 6]), False),
        (np.repeat(range(4), [60, 25, 10, 5]), False),
    ],
)
def test_telling_classes_from_quantities(cells, expected):
    assert holds_classes(as_table({"y": cells}), "y") is expected


def test_a_class_keeps_its_commonest_spelling():
    codes, labels = read_classes(as_table({"y": ["yes", "Yes", "Yes ", "Yes", "None", ""]}), "y")
    assert (codes.tolist(), labels) == ([1, 1, 1, 1, 0, -1], ["None", "Yes"])


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["NA", "EU", "#N/A"], ["EU", "NA"]),
        (["010", "007", "1.10", "NA"], ["1.10", "007", "010"]),
        (["10", "9", "."], [9, 10]),
        (["+1", "-1"], ["-1", "+1"]),
        (["+", "-"], ["+", "-"]),
    ],
)
def test_labels_are_as_they_were_typed(cells, labels):
    assert read_classes(as_table({"y": cells}), "y")[1] == labels


def league(n_rows=60):
    random = np.random.default_rng(3)
    frame = pd.DataFrame({"budget": random.normal(size=n_rows), "luck": random.normal(size=n_rows)})
    frame["points"] = 2 * frame.budget + random.normal(size=n_rows)
    return frame.sort_values("points", ascending=False).assign(Platz=np.arange(1, n_rows + 1))


@pytest.mark.parametrize("rows", [slice(None), np.random.default_rng(0).permutation(60)[:48]])
@pytest.mark.parametrize("target", [lambda points: points, np.round, lambda points: 1.0 * (points > 0)])
def test_a_count_of_rows_sorted_by_the_target_is_no_input(rows, target):
    frame = league().sample(frac=1, random_state=0)
    frame["Platz"] += 0 if isinstance(rows, slice) else 5000
    table, y = as_table(frame), target(frame.points.to_numpy())[rows]
    assert learn_rules(table, ["Platz", "budget", "luck"], rows, y=y)[1] == {"Platz": "the target's ranks"}
    assert not learn_rules(table, ["Platz", "budget"], rows, as_number=["Platz"], y=y)[1]


@pytest.mark.parametrize(
    ("columns", "target"),
    [
        (["Platz"], "points"),
        (["Platz", "luck"], "points"),
        (["week", "budget"], "points"),
        (["Platz", "budget"], "luck"),
        (["Platz", "budget"], "square"),
        (["Platz", "budget"], "growth"),
    ],
)
def test_a_count_that_may_be_the_cause_is_an_input(columns, target):
    frame = league().eval("week = Platz\nsquare = Platz**2\ngrowth = 3.0**Platz")
    assert not learn_rules(as_table(frame), columns, y=frame[target].to_numpy(float))[1]


@pytest.mark.filterwarnings("error")
def test_an_infinite_cell_is_refused_without_a_warning():
    with pytest.raises(NtdeapError, match=r"row 1.*not a finite number"):
        learn_rules(as_table({"a": [1.0, np.inf, 3.0]}), ["a"])


def test_a_masked_cell_is_a_blank():
    model = Model(NeuralTree.of(Input(0, 2.0)), ("size",), rules=RULES[:1])
    sizes = np.ma.masked_greater([1, 10**9], 100)
    assert list(model.predict({"size": sizes})) == list(model.predict(sizes[:, None])) == [2, 10]


def input_names(cells, **options):
    table = as_table(cells)
    return [rule.name for rule in learn_rules(table, table.names, **options)[0]]


@pytest.mark.parametrize(
    ("counts", "inputs"),
    [
        ([500, 300, 3], "b"),
        ([500, 300, 6, 6], "ab"),  # the rare levels are together enough to be measured from
        ([3, 3, 3, 3], "bcd"),
    ],
)
def test_a_level_of_few_rows_is_pooled(counts, inputs):
    cells = {"c": np.repeat(list("abcd")[: len(counts)], counts)}
    assert input_names(cells) == [f"c={level}" for level in inputs]
    assert len(input_names(cells, unpooled=["c"])) == len(counts) - 1


def test_a_column_of_rare_levels_is_used_only_on_request():
    table = as_table({"plot": [f"p{k % 300}" for k in range(900)], "x": np.arange(900) / 7})
    assert learn_rules(table, table.names)[1] == {"plot": "levels of a few rows each"}
    assert len(learn_rules(table, ["plot"], as_text=["plot"])[0]) == MAX_LEVELS
    assert len(learn_rules(table, ["plot"], unpooled=["plot"])[0]) == 299


def test_a_blank_is_told_from_the_median(tmp_path):
    table = as_table({"pay": [1.5, None, 3, 8]})
    rules, _ = learn_rules(table, ["pay"])
    np.testing.assert_array_equal(encode(table, rules), [[1.5, 0], [3, 1], [3, 0], [8, 0]])
    tree = NeuralTree.of(sigma(Input(0, 2.0), Input(1, 100.0)))
    Model(tree, ("pay", "pay=(blank)"), rules=rules).save(tmp_path / "m.json")
    assert list(load_model(tmp_path / "m.json").predict([[3.0], [np.nan]])) == [6, 106]


def test_a_few_blanks_get_no_weight_of_their_own_among_classes():
    assert input_names({"pay": np.where(ROWS < 2, np.nan, ROWS / 3)}, y=ROWS % 2) == ["pay"]
    assert input_names({"pay": np.where(ROWS < 15, np.nan, ROWS / 3)}, y=ROWS % 2) == ["pay", "pay=(blank)"]


@pytest.mark.parametrize(
    ("others", "value", "is_blank"),
    [
        (ROWS / 3, 9.9e37, True),
        (ROWS / 3, -3.4028235e38, True),
        (ROWS / 3, 1e7, False),
        (ROWS * 1e35, 9.9e37, False),
    ],
)
def test_only_what_cannot_be_a_measurement_is_a_blank(others, value, is_blank):
    table = as_table({"volts": [value, *others]})
    inputs = encode(table, learn_rules(table, ["volts"])[0])
    assert list(inputs[0]) == ([np.median(others), 1] if is_blank else [value])


def test_overload_codes_in_arrays_are_blanks():
    X, y = ROWS[:, None] / 3, 2 * ROWS / 3 + 1
    X[:8], y[:8], y[9] = 9.9e37, 50, -9.9e37
    with pytest.warns(UserWarning, match="overload code: 9|8 cells blank"):
        regressor = NeuralTreeRegressor(generations=3, random_state=0).fit(X, y)
    np.testing.assert_allclose(regressor.model_.predict([[4.0], [9.9e37]]), [9, 50], 1e-4)
