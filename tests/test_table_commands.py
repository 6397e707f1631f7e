"""`ntdeap fit`, `predict` and `show`, from a file to predictions."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from ntdeap import Input, Model, NeuralTree, load_model, sigma
from ntdeap.cli import main
from ntdeap.tables.columns import rule_from_json

QUICK = ["--generations", "4", "--max-weights", "12", "--jobs", "1", "--quiet"]


@pytest.fixture
def homes(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"area": random.uniform(30, 200, 100).round(1)})
    frame["city"] = random.choice(["Zürich", "Paris"], 100)
    frame["price"] = 3 * frame["area"] + 500 * (frame["city"] == "Zürich")
    frame = frame.sort_values("price", ignore_index=True)
    frame["home_id"], frame["sold"] = frame.index + 1, pd.date_range("2024", periods=100)
    monkeypatch.chdir(tmp_path)
    frame.to_csv("homes.csv", index=False)
    return frame


@pytest.fixture
def ntdeap(capsys):
    def run(line, status=0):
        words = line.split()
        assert main(words + QUICK * (words[0] == "fit")) == status
        return capsys.readouterr()

    return run


def test_fit_show_and_predict(homes, ntdeap):
    report, notes = ntdeap("fit homes.csv --target price --out m.json")
    assert "price = " in report and "linear regression, held out" in report and "Front" in report
    assert "'home_id' (identifiers), 'sold' (dates)" in notes
    assert ntdeap("show m.json").out == report
    Path("new.csv").write_text("CITY,area\nparis,100\n\nZürich,\nOslo,50\n", encoding="utf-8")
    output, notes = ntdeap("predict m.json new.csv")
    predicted, fill = pd.read_csv(io.StringIO(output))["prediction"], load_model("m.json").rules[0].fill
    np.testing.assert_allclose(predicted[:3], [300, np.nan, 500 + 3 * fill], rtol=1e-3)
    assert len(predicted) == 4 and np.isfinite(predicted[3])
    assert "row 4" in notes and "unseen level such as 'Oslo'" in notes and "1 empty row" in notes
    assert all(f"  {name!r}  " in report for name in homes)


def test_predictions_line_up_with_empty_rows_at_either_end(homes, ntdeap, monkeypatch):
    Model(NeuralTree.of(Input(0)), ("area",)).save("m.json")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"area,b\n,\n\n5,1\n# note\n6,1\n,\n\n")))
    assert ntdeap("predict m.json -").out.split() == ["prediction", '""', '""', "5.0", "6.0", '""']


def test_rows_far_outside_the_training_range_are_named(homes, ntdeap):
    Model(NeuralTree.of(Input(0)), ("area",), input_ranges=np.array([[30.0], [200.0]])).save("m.json")
    Path("new.csv").write_text("area\n210\n500\n-90\n")
    output, notes = ntdeap("predict m.json new.csv")
    assert "2 cells well outside the training range, 30 to 200 (the first is in row 3)" in notes
    assert output.split()[2] == "500.0" and "numbers from 30 to 200" in ntdeap("show m.json").out


def test_an_undefined_value_is_an_empty_cell_and_its_row_is_named(homes, ntdeap):
    Model(NeuralTree.of(sigma(Input(0), activation="logarithm")), ("area",)).save("m.json")
    Path("new.csv").write_text("area\n-1\n1\n0\n")
    output, notes = ntdeap("predict m.json new.csv")
    assert output.split()[1:] == ['""', "0.0", '""'] and "undefined in 2 rows: 2, 4" in notes


def test_a_version_1_model_shows_its_guards_and_keeps_its_rule(ntdeap):
    path = Path(__file__).parent / "data" / "model-v1.json"
    assert "is held between" in ntdeap(f"show {path}").out
    rule = rule_from_json({"column": "c", "level": "", "fill": None})
    assert rule.matches("NA") and not rule.matches("-")


def test_marks_for_a_blank_are_saved_with_the_model(homes, ntdeap):
    homes.assign(area=homes["area"].mask(homes.index < 3, -999)).to_csv("gaps.csv", index=False)
    assert "3 cells blank" in ntdeap("fit gaps.csv --target price --blank -999 --holdout 0 --out m.json").err
    assert "3 cells blank" in ntdeap("predict m.json gaps.csv").err


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a limit on the size of files")
def test_a_short_write_is_a_failure(homes):
    Model(NeuralTree.of(Input(0)), ("area",)).save("m.json")
    Path("long.csv").write_text("area\n" + "1.25\n" * 50_000)
    command = f"ulimit -f 8; '{sys.executable}' -m ntdeap predict m.json long.csv > out.csv"
    main(["predict", "m.json", "homes.csv"])  # the kernels are cached while files may still be large
    done = subprocess.run(
        command, shell=True, capture_output=True, env=os.environ | {"PYTHONUNBUFFERED": "1"}
    )
    assert done.returncode == 1 and b"too large" in done.stderr and done.stderr.count(b"\n") == 1


WRITERS = {
    "t.csv": lambda frame, path: frame.to_csv(path, index=False),
    "t.tsv.gz": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "t.de": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", encoding="cp1252"),
    "t.txt": lambda frame, path: Path(path).write_text(frame.to_string(index=False, na_rep=""), "utf-8"),
    "t.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "t.parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("path", WRITERS)
@settings(
    max_examples=1,
    deadline=None,
    derandomize=True,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(seed=st.integers(0, 10**6))
def test_any_order_and_any_format_give_the_same_model_and_score(homes, ntdeap, path, seed):
    random = np.random.default_rng([seed, *path.encode()])
    frame = pd.DataFrame({"year": np.arange(1980, 2020), "SiteNo": np.arange(40) * 2})
    frame["rain"] = pd.Series(random.uniform(0, 9, 40).round(2)).mask(frame.index % 9 == 4)
    frame["region"] = random.permutation(["NA", "Côte", "Aa", "AA"] * 10)
    frame["crop"] = (frame["year"] % 7 + 3 * (frame["region"] == "Aa") + random.normal(size=40)).round(2)
    WRITERS["t.csv"](frame, "clean.csv")
    WRITERS[path](frame.iloc[random.permutation(40), random.permutation(5)], path)
    first, second = (
        json.loads(ntdeap(f"fit {data} --target crop --holdout 0.25 --json --out {k}.json").out)
        for k, data in enumerate(["clean.csv", path])
    )
    assert first["read_as"] == second["read_as"] and first["n_weights"] == second["n_weights"]
    assert first["test_mse"] == pytest.approx(second["test_mse"])
    np.testing.assert_allclose(load_model("0.json").predict(frame), load_model("1.json").predict(frame))


def test_classes_are_told_from_quantities_and_labels_come_back(homes, ntdeap):
    homes["band"] = pd.cut(homes["area"], 3, labels=["Small", "medium, or so", "None"])
    homes["code"] = homes["band"].cat.codes
    homes.loc[3, "band"] = None
    homes[["area", "band"]].to_csv("bands.csv", index=False)
    homes[["area", "code"]].to_csv("codes.csv", index=False)
    report, notes = ntdeap("fit bands.csv --target band --out m.json")
    assert "logistic regression" in report and "1 row with a blank target, from row 5" in notes
    table = pd.read_csv(io.StringIO(ntdeap("predict m.json bands.csv --probabilities").out), na_filter=False)
    assert (table["prediction"] == homes["band"]).mean() > 0.85
    np.testing.assert_allclose(table.iloc[:, 1:].sum(axis=1), 1)
    assert json.loads(ntdeap("fit codes.csv --target code --json").out)["classes"] == [0, 1, 2]
    assert (
        json.loads(ntdeap("fit codes.csv --target code --task regression --json").out)["task"] == "regression"
    )


def test_several_targets_and_chosen_columns(homes, ntdeap):
    ntdeap(
        "fit homes.csv --target price --target area --number home_id --ignore city --holdout 0 --out m.json"
    )
    assert load_model("m.json").columns == ("home_id",)
    ntdeap("predict m.json homes.csv --out p.csv")
    assert list(pd.read_csv("p.csv")) == ["prediction_price", "prediction_area"]


def test_a_label_that_a_spreadsheet_would_run_stays_text(homes, ntdeap):
    Model(NeuralTree.of(Input(0, centre=100)), ("area",), "log", classes=("-", "=1+1")).save("m.json")
    assert set(ntdeap("predict m.json homes.csv").out.split()) == {"prediction", "-", "'=1+1"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit homes.csv --target prise", "homes.csv: unknown column 'prise'; did you mean 'price'?"),
        ("fit bad.csv --target price", "bad.csv, row 4, column 'area': '12 m2' is not a number"),
        ("fit homes.csv --target sold", "holds dates"),
        ("fit homes.csv --target city --task regression", "row 2, column 'city': 'Paris' is not a number"),
        ("fit homes.csv --target home_id --task classification", "too many to be classes"),
        ("fit homes.csv --target price --ignore area --ignore city", "no column that can be an input"),
        ("fit homes.csv --target price --text price", "given to --target and again to --text"),
        ("fit homes.csv --target price --holdout 20", "from 0 to 0.9"),
        ("fit absent.csv --target price", "absent.csv: No such file"),
        ("fit old.txt --target price", "would replace a file that this command reads"),
        ("predict m.json bad.csv", "bad.csv, row 4, column 'area'"),
        ("predict m.json homes.csv --probabilities", "no class probabilities"),
        ("predict homes.csv m.json", "homes.csv: not a model file"),
    ],
)
def test_a_failure_is_one_line_and_harms_no_output(homes, ntdeap, line, cause):
    homes.assign(area=homes["area"].astype(object).mask(homes.index == 2, "12 m2")).to_csv("bad.csv")
    Model(NeuralTree.of(Input(0)), ("area",)).save("m.json")
    Path("old.txt").write_text("precious")
    output, errors = ntdeap(f"{line} --out old.txt", status=1)
    assert not output and cause in errors and errors.count("\n") == 1
    assert Path("old.txt").read_text() == "precious"


@pytest.mark.parametrize("mark", [-999, -99.9])
def test_a_sentinel_far_below_its_column_is_a_blank(homes, ntdeap, mark):
    frame = pd.DataFrame({"area": homes.area / 10, "price": homes.area / 5 + 1})
    frame.loc[::10, "area"] = frame.loc[5::20, "price"] = np.nan
    frame.to_csv("blank.csv", index=False)
    frame.fillna(mark).to_csv("marked.csv", index=False)
    report, notes = ntdeap("fit marked.csv --target price --holdout 0 --out m.json")
    assert report == ntdeap("fit blank.csv --target price --holdout 0").out and f"took {mark} as" in notes
    model = load_model("m.json")
    assert model.predict([[mark]]) == model.predict({"area": [mark]}) == model.predict([[np.nan]])
    assert "taken as a number" in ntdeap("fit marked.csv --target price --holdout 0 --number area").err


def test_a_number_of_nines_among_its_like_is_no_sentinel(homes, ntdeap):
    homes.assign(balance=np.linspace(-999, 990, 100)).to_csv("homes.csv", index=False)
    report, notes = ntdeap("fit homes.csv --target price --holdout 0")
    assert "numbers from -999 to 990" in report and "-999" not in notes


def test_a_target_of_percentages_is_said_to_give_fractions(homes, ntdeap):
    homes.assign(price=[f"{area / 2}%" for area in homes.area]).to_csv("homes.csv", index=False)
    assert "0.15 is 15%" in ntdeap("fit homes.csv --target price --holdout 0").err


def test_the_report_says_when_neighbouring_rows_are_not_independent(homes, ntdeap):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.normal(size=150)})
    noise = random.normal(size=150)
    tables = {
        True: [frame.assign(y=frame.a + noise.cumsum())],
        False: [frame.assign(y=frame.a + noise), frame.assign(y=frame.a + 3 * noise).sort_values("y")],
    }
    for alike, frames in tables.items():
        for table in frames:
            table.to_csv("t.csv", index=False)
            report = ntdeap("fit t.csv --target y --holdout 0.2").out
            assert ("like errors" in report) == ("later rows or new groups" in report) == alike


def test_an_overload_code_is_a_blank_in_the_target_and_in_an_input(homes, ntdeap):
    frame = pd.DataFrame({"x": homes.area, "y": 2 * homes.area + 1})
    frame.loc[3, "y"], frame.loc[5:20, "x"], frame.loc[5:20, "y"] = 9.91e37, -1e99, 7
    frame.to_csv("t.csv", index=False)
    assert (
        "took 9.91e+37 as a mark for a blank" in ntdeap("fit t.csv --target y --holdout 0 --out m.json").err
    )
    np.testing.assert_allclose(load_model("m.json").predict({"x": [100, -1e99, None]}), [201, 7, 7], 1e-4)


def test_what_the_values_cannot_settle_is_kept_and_named(homes, ntdeap):
    frame = pd.DataFrame({"chart": 70_000 + 3 * homes.index + homes.index % 2, "area": homes.area})
    frame.assign(y=[9999, *homes.area[1:]]).to_csv("t.csv", index=False)
    notes = ntdeap("fit t.csv --target y --holdout 0").err
    assert "took column 'chart' as a quantity" in notes and "give --blank 9999" in notes
    assert "not used" not in notes


def test_predictions_are_not_written_under_a_workbooks_name(ntdeap, homes):
    Model(NeuralTree.of(Input(0)), ("area",)).save("m.json")
    assert main(["predict", "m.json", "homes.csv", "--out", "p.xlsx"]) != 0 and not Path("p.xlsx").exists()


def test_the_documented_packages_load_after_a_bare_import():
    code = "import ntdeap; ntdeap.export.to_sql; ntdeap.tables.read_table"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_many_outputs_in_little_time_are_scored_once_and_shown_in_part(tmp_path, monkeypatch, ntdeap):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).uniform(1, 2, 40)
    pd.DataFrame({"x": x} | {f"y{k}": (k + 2) * x for k in range(14)}).to_csv("t.csv", index=False)
    targets = " ".join(f"--target y{k}" for k in range(14))
    report = ntdeap(f"fit t.csv {targets} --max-time 0.5").out
    assert "a second search held out 8" in report and "y0 = " in report.splitlines()[2]
    assert "y13 = " in report.partition("Model of")[2]
