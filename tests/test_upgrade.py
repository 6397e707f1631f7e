"""Checkpoints that 0.1.0 wrote, and what its programs rely on. Never write the stored files again."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from runs import table

import ntdeap
from ntdeap.cli import main

DATA = Path(__file__).with_name("data")
FIT = "fit homes.csv --population 8 --max-weights 6 --jobs 1 --quiet --json --out model.json"
PRICE = "--target price --ignore band --checkpoint price.json"
BAND = "--target band --ignore price --seed 3 --holdout 0.3 --checkpoint band.json"


@pytest.fixture
def fit(tmp_path, monkeypatch):
    """The folder's checkpoints are of these commands, after 2 generations."""
    shutil.copytree(DATA / "fit-v1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return lambda options, generations: main(f"{FIT} {options} --generations {generations}".split())


@pytest.mark.parametrize(
    ("options", "measure", "trained", "baseline"),  # the figures that 0.1.0 printed
    [(PRICE, "mse", 0.10968, 0.0103425), (BAND, "log_loss", 0.12609, 0.285078)],
)
@mock.patch("ntdeap.model.baseline.PRIOR_ROUNDS", 0)  # its baseline had a fixed penalty
def test_a_fit_that_version_1_began_goes_on_with_its_rows(fit, capsys, options, measure, trained, baseline):
    log = json.loads(Path(options.split()[-1]).read_text())["state"]["logbook"]
    for generations in 2, 4, 5:  # the later ones read what this version wrote
        assert fit(options, generations) == 0
        report, model = json.loads(capsys.readouterr().out), ntdeap.load_model("model.json")
        assert list(model.logbook[:3]) == log and len(model.logbook) == generations + 1
        assert report[f"baseline_{measure}"] == pytest.approx(baseline, rel=1e-3)
        assert report[f"train_{measure}"] < 1.5 * trained and "city=paris" in report["formula"]
    homes = pd.read_csv("homes.csv").dropna(subset=["size", "price"])
    if model.classes:
        assert np.mean(model.predict(homes) == homes["band"]) > 0.9
    else:
        assert np.abs(model.predict(homes) - homes["price"]).max() < 0.5


def test_version_1_classes_are_read_as_they_were(fit):
    """It took LOW for Low, and NA for a blank."""
    homes = pd.read_csv("homes.csv", dtype=str, keep_default_na=False)
    homes.loc[homes.index[homes["band"] == "Low"][:9], "band"] = "LOW"
    homes.loc[len(homes)] = homes.iloc[0].to_dict() | {"band": "NA", "year": "2010"}
    homes.to_csv("homes.csv", index=False)
    assert fit(BAND, 3) == 0 and ntdeap.load_model("model.json").classes == ("high", "Low")


def test_a_fit_that_version_1_began_on_other_rows_is_refused_and_kept(fit, capsys):
    Path("homes.csv").write_text("".join(Path("homes.csv").read_text().splitlines(keepends=True)[:-1]))
    assert fit(PRICE, 4) == 1 and "other data" in capsys.readouterr().err
    assert Path("price.json").read_bytes() == (DATA / "fit-v1" / "price.json").read_bytes()


def test_a_version_1_run_from_starting_trees_resumes(tmp_path):
    path = shutil.copy(DATA / "checkpoint-v1-start.json", tmp_path)

    def resume(*start):
        toolbox = ntdeap.make_toolbox(table(40), seed=1, max_weights=4, exponents=False)
        return ntdeap.evolve(toolbox, 8, 3, checkpoint=path, start=start)

    with pytest.raises(ntdeap.NtdeapError, match="start was"):
        resume()
    log = json.loads(Path(path).read_text())["state"]["logbook"]
    result = resume(ntdeap.NeuralTree.of(ntdeap.pi(ntdeap.Input(0), ntdeap.Input(1))))
    assert result.logbook[:2] == log and len(result.logbook) == 4


@pytest.mark.parametrize("generations", range(1, 10))
def test_the_last_population_holds_trees_for_the_target_whichever_lineage_bred(generations):
    X = np.random.default_rng(0).uniform(1, 5, (100, 3))
    y = np.exp(np.sin(X[:, 0] * X[:, 1])) * np.tanh(X[:, 2] - 2) ** 2 + 1
    toolbox = ntdeap.make_toolbox(ntdeap.Problem(X, y), seed=0, screen_outliers=False)
    result = ntdeap.evolve(toolbox, 20, generations)
    assert result.best in result.population
    for tree in result.population:
        error = np.mean((ntdeap.Model(tree, ("x0", "x1", "x2")).predict(X) - y) ** 2)
        assert toolbox.evaluator.score_all([tree])[0].error == pytest.approx(error, rel=1e-2)
        assert tree.fitness.values == pytest.approx(toolbox.evaluate(tree), rel=1e-2)
