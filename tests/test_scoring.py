"""The score that `ntdeap fit` reports is one of rows that the search never saw."""

import json
import multiprocessing
import os
import re
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from ntdeap import Input, Model, NeuralTree, NeuralTreeRegressor, Problem, load_loss, load_model
from ntdeap.cli import main
from ntdeap.cli.sections import sections_of
from ntdeap.cli.show import print_model
from ntdeap.estimators.fitting import Training
from ntdeap.estimators.splits import split_at_random, split_by_time, times_of, units_of
from ntdeap.estimators.validation import score, validate
from ntdeap.parallel.forks import CAN_FORK, HeadStart
from ntdeap.tables import as_table


@pytest.fixture
def fit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(frame, options=""):
        frame.to_csv("t.csv", index=False)
        line = f"fit t.csv --target y --json --out m.json --generations 2 --jobs 1 -q {options}"
        assert main(line.split()) == 0
        return json.loads(capsys.readouterr().out)

    return run


def line_of(n_rows):
    x, noise = np.random.default_rng(0).normal(size=(2, n_rows))
    return pd.DataFrame({"x": x, "y": 3 * x + noise})


def test_a_small_table_is_cross_validated_and_the_saved_model_learns_from_every_row(fit):
    frame = line_of(21)
    report = fit(frame)
    assert report["split"]["folds"] == 5 and report["test_rows"] == 21
    errors = load_model("m.json").predict(frame) - frame["y"]
    assert (
        report["train_mse"] == pytest.approx((errors**2).mean()) and report["train_mse"] < report["test_mse"]
    )
    held, unscored = fit(frame, "--holdout 0.3"), fit(frame, "--holdout 0")
    assert held["test_rows"] == 6 and unscored["test_mse"] is None
    assert held["front"] == unscored["front"] == report["front"]


def test_each_fold_learns_its_rule_and_its_baseline_from_the_other_rows():
    x, y = np.array([1, np.nan, 2, 4, 100.0, 200]), np.array([2, 4, 4, 8, 0, 0.0])
    training, seen = Training(as_table({"x": x}), ["x"], np.arange(6), y[:, None]), []

    def search(prepared):
        seen.append(prepared.problem.X[:, 0].tolist())
        return SimpleNamespace(
            model=Model(NeuralTree.of(Input(0)), ("x", "x=(blank)")), interrupted=False, stop_reason=""
        )

    found = validate(training, [np.arange(6) > 3], search, load_loss("squared"))
    assert seen == [[1, 2, 2, 4]] and found["test"]["mse"] == pytest.approx((100**2 + 200**2) / 2)
    assert found["baseline"]["mse"] == pytest.approx(4 * found["test"]["mse"])


def test_copies_stay_on_one_side_but_rows_equal_by_chance_do_not():
    cells = np.tile(np.random.default_rng(0).normal(size=(30, 3)), (4, 1))
    units = units_of(Problem(cells[:, :2], cells[:, 2]))
    folds = split_at_random(units, np.zeros(120, int), 0, n_folds=5).folds
    assert all((held.reshape(4, 30) == held[:30]).all() for held in folds) and (sum(folds) == 1).all()
    flags = np.random.default_rng(0).integers(0, 2, (200, 2))
    assert len(set(units_of(Problem(flags, flags[:, 0] ^ flags[:, 1])))) == 200


@pytest.mark.parametrize("target", ["copied", "measured again", "classes"])
@pytest.mark.parametrize("extra", ["nothing", "a counter", "a counter and a clock"])
def test_repeats_stay_on_one_side_whatever_tells_them_apart(target, extra):
    random, origin = np.random.default_rng(3), np.tile(np.arange(40), 4)
    X, y = random.normal(size=(40, 3)).round(2)[origin], random.normal(size=40)[origin]
    y = {"copied": y, "measured again": y + random.normal(0, 0.05, 160), "classes": 1.0 * (y > 0)}[target]
    columns = [np.arange(160) // 40, random.random(160)][: extra.count("a ")]
    X = np.column_stack([X, *columns])
    units = units_of(Problem(X, y))
    assert (units == units[origin]).all() and len(set(units)) == 40
    order = random.permutation(160)
    assert (units_of(Problem(X[order], y[order])) == units[order]).all()


def test_a_designed_experiment_and_the_levels_of_a_text_are_not_held_out_whole():
    random = np.random.default_rng(0)
    doses, levels = np.repeat([1.0, 2, 5, 10], 10)[:, None], np.eye(30)[np.arange(300) % 30]
    for X in doses, levels:
        assert len(
            set(units_of(Problem(X, X @ random.normal(size=X.shape[1]) + random.random(len(X)))))
        ) == len(X)


def scored(x, y, tree, units=None, **options):
    """The record of five folds in which the search always finds `tree`."""
    training = Training(as_table({"x": x}), ["x"], np.arange(len(x)), y[:, None], as_number=["x"])
    result = SimpleNamespace(model=Model(NeuralTree.of(tree), ("x",)), interrupted=False, stop_reason="")
    units = np.arange(len(x)) if units is None else units
    folds = split_at_random(units, np.zeros(len(x), int), 0, n_folds=5).folds
    return validate(training, folds, lambda _: result, load_loss("squared"))


def test_standard_errors_are_the_scatter_of_the_scores_and_copies_do_not_shrink_them():
    found = []
    for seed in range(60):
        x, noise = np.random.default_rng(seed).normal(size=(2, 100))
        found.append(scored(x, 2 * x + noise, Input(0, 2.0))["test"])
    for key in "mse", "r2":
        errors = [record[f"{key}_error"] for record in found]
        assert np.mean(errors) == pytest.approx(np.std([record[key] for record in found]), rel=0.2)
    origin = np.tile(np.arange(100), 9)
    copied = scored(x[origin], (2 * x + noise)[origin], Input(0, 2.0), origin)["test"]
    assert copied["mse_error"] == pytest.approx(found[-1]["mse_error"])


def test_the_verdict_needs_more_than_chance():
    x, noise = np.linspace(1, 9, 60), np.random.default_rng(0).normal(size=60)
    square = Input(0, exponent=2)
    assert scored(x[::7], x[::7] ** 2, square)["verdict"] == {"baseline": "better", "constant": "better"}
    assert scored(x, x + noise, square)["verdict"] == {"baseline": "worse", "constant": "worse"}
    assert scored(x, 0.3 * x, Input(0, 0.3))["verdict"]["baseline"] == "equal"
    assert scored(x, x + noise, Input(0, 1.03))["verdict"]["baseline"] == "undecided"


def test_a_row_without_a_prediction_is_scored_as_a_constant():
    x = -np.arange(1.0, 21)
    record = scored(x, 3 * x, Input(0, exponent=0.5))
    assert record["test"]["undefined"] == record["test_rows"] == 20
    assert record["test"]["mse"] == record["constant"]["mse"] and record["verdict"]["baseline"] == "worse"


def test_the_report_ends_with_the_verdict(fit, capsys):
    random = np.random.default_rng(1)
    frame = pd.DataFrame(random.normal(size=(25, 4)), columns=list("abcy"))
    report = fit(pd.concat([frame.assign(run=k) for k in range(5)]))
    assert report["test_r2"] < 0.15 and report["test_r2_error"] > 0
    print_model(load_model("m.json"))
    text = capsys.readouterr().out
    assert "expected" not in text
    assert text.endswith("do not show that the formula predicts anything.\n")


def test_a_fitted_number_is_a_fraction_only_where_the_rows_are_exact(fit):
    x = np.arange(1.0, 8)
    noisy = fit(pd.DataFrame({"x": x, "y": [13, 15, 19, 20, 25, 26, 29]}), "--holdout 0")
    assert len(noisy["constants"]) == noisy["n_weights"] == 2
    assert not any(re.search(r"\d/\d|x/\d", member["formula"]) for member in noisy["front"])
    exact = fit(pd.DataFrame({"x": x, "y": x**2 / 3}), "--holdout 0 --generations 5")
    assert exact["formula"] == "y = x**2/3" and exact["formula"] in [m["formula"] for m in exact["front"]]


def test_groups_stay_together_and_are_no_input(fit):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"farm": list("abcdefgh"), "x": random.normal(size=8), "y": random.normal(size=8)})
    frame = frame.loc[frame.index.repeat(10)].assign(y=lambda f: f["y"] + random.normal(0, 0.01, 80))
    report = fit(frame, "--group farm")
    assert report["test_r2"] < 0.3 and report["read_as"]["farm"] == "left out: groups"
    frame["x"] = random.normal(size=80)
    assert fit(frame)["baseline_r2"] > 0.99


def test_a_dated_table_is_scored_on_its_latest_rows_whatever_their_order(fit):
    frame = line_of(100).assign(day=pd.date_range("2024", periods=100).strftime("%d/%m/%Y"))
    frame.loc[80:, "y"] += 50
    report = fit(frame.sample(frac=1, random_state=0))
    assert report["split"] == {"method": "later rows", "folds": 1, "by": "day"} and report["test_rows"] == 20
    assert report["baseline_mse"] == pytest.approx(2500, rel=0.05)


def test_the_rows_of_one_date_stay_together():
    times = times_of(as_table({"week": ["2024-W9"] * 6 + ["2024-W10"] * 6 + [""]}), "week")
    assert split_by_time(times, 0.2).folds[0].tolist() == [False] * 6 + [True] * 6 + [False]


def test_each_class_has_its_recall_even_one_that_a_fold_never_learnt(fit):
    frame = line_of(60).assign(y=lambda f: np.where(f["x"] > 0, "high", "low"))
    frame.loc[0, "y"] = "odd"
    report = fit(frame)
    assert (
        report["test_recall"][2] == report["baseline_recall"][2] == 0 and min(report["test_recall"][:2]) > 0.8
    )


def test_undefined_predictions_are_counted_apart():
    found = score(np.array([[1.0], [np.nan], [np.inf]]), np.zeros((3, 1)), load_loss("squared"))
    assert (found["mse"], found["undefined"]) == (1, 2)


def test_the_report_names_the_noise_the_ranges_and_the_expected_errors(fit):
    x, noise = np.linspace(1, 100, 200), np.random.default_rng(0).normal(size=200)
    frame = pd.DataFrame({"x": x, "y": 2 * x**2 * (1 + 0.1 * noise)})
    report = fit(frame, "--holdout 0 --generations 4")
    assert report["loss"] == "relative" and "from 1 to 100" in report["read_as"]["x"]
    (chosen,) = (member for member in report["front"] if member["chosen"])
    assert chosen["train_error"] < chosen["expected_error"] < 1.2 * chosen["train_error"]
    assert fit(frame, "--holdout 0 --loss squared")["loss"] == "squared"


def test_an_interrupted_scoring_keeps_the_finished_model(fit, monkeypatch, capsys):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    formula = fit(line_of(30), "--holdout 0")["formula"]
    monkeypatch.setattr("ntdeap.cli.fit_searches.hold_out", interrupt)
    line = "fit t.csv --target y --json --out kept.json --generations 2 --jobs 1 -q"
    assert main(line.split()) == 130
    report = json.loads(capsys.readouterr().out)
    assert report["formula"] == formula and report["test_mse"] is None and load_model("kept.json").front


def test_outliers_are_named_by_their_rows_in_the_file(fit):
    frame = line_of(100)
    frame.loc[5, "y"], frame.loc[[20, 71], "y"] = np.nan, [90, -70]
    assert fit(frame, "--holdout 0 --generations 12")["outliers"] == []
    assert "2 rows: 22, 73" in next(
        s.lines for s in sections_of(load_model("m.json")) if "Suspects" in s.heading
    )
    assert fit(frame, "--holdout 0 --generations 12 --outliers drop")["outliers"] == [22, 73]
    with pytest.warns(UserWarning, match="gross errors: rows 20, 71"):
        NeuralTreeRegressor(generations=12, outliers="drop").fit(
            frame[["x"]], frame["y"].fillna(0), frame["y"].notna()
        )


def test_far_from_zero_the_report_keeps_its_digits_and_gives_the_miss_in_the_targets_units(fit):
    x = np.linspace(1, 5, 60)
    y = 3e12 + 2.44 * x + np.random.default_rng(0).normal(0, 0.1, 60)
    report = fit(pd.DataFrame({"x": x, "y": y}))
    printed = float(re.search(r"([\d.]+)\*x", report["formula"])[1])
    assert printed == pytest.approx(np.polyfit(x, y - 3e12, 1)[0], abs=0.02)  # two standard errors
    text = "\n".join(line for section in sections_of(load_model("m.json")) for line in section.lines)
    assert float(re.search(r"missed by (\S+)", text)[1]) == pytest.approx(report["test_mse"] ** 0.5, rel=0.01)
    assert all(float(low) < float(high) for low, high in re.findall(r"from (\S+) to (\S+):", text))


@pytest.mark.parametrize("options", ["", "--holdout 0.3"])
def test_spare_cores_give_the_model_and_the_score_of_one(fit, options):
    frame = line_of(40)
    assert fit(frame, f"{options} --jobs 3") == fit(frame, f"{options} --jobs 1")
    assert not multiprocessing.active_children()


@pytest.mark.skipif(not CAN_FORK, reason="copies are made only on Linux")
@pytest.mark.parametrize("fate", ["succeeds", "raises", "dies"])
def test_jobs_that_a_copy_leaves_undone_are_done_here(fate):
    here = os.getpid()

    def job(place):
        if os.getpid() != here and fate != "succeeds":
            raise ValueError if fate == "raises" else os._exit(1)
        return place**2, os.getpid() == here

    with closing(HeadStart(job, 3)) as jobs:
        jobs.start(1)
        for copy in multiprocessing.active_children():
            copy.join(20)
        assert dict(jobs.results()) == {k: (k**2, fate != "succeeds") for k in range(3)}
