"""Files of format version 2, as 0.2.0 wrote them, with what it predicted. Never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from runs import table

from ntdeap import NeuralTreeForecaster, evolve, load_model, make_toolbox
from ntdeap.cli import main

FOLDER = Path(__file__).with_name("data") / "version-2"
FIT = "fit pipes.csv --target loss --ignore state --holdout 0 --population 6 --max-weights 6 --jobs 1 --quiet"
FIT += " --checkpoint checkpoint-fit.json"
# The checkpoints are of these searches and of that command, after 2 generations.
SEARCHES = {"paper": ("paper", {}), "islands": ("default", {"islands": 2})}


def search(name, generations):
    preset, options = SEARCHES[name]
    toolbox = make_toolbox(table(40), preset, seed=1, max_weights=6)
    return evolve(toolbox, 6, generations, checkpoint=f"checkpoint-{name}.json", **options)


@pytest.fixture
def expected(tmp_path, monkeypatch):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("results.json").read_text())


def test_a_regression_keeps_its_predictions_intervals_and_report(expected, capsys):
    model, rows = load_model("regression.json"), pd.read_csv("pipes.csv").head(6)
    np.testing.assert_allclose([model.predict(rows), *model.predict_interval(rows)], expected["regression"])
    assert [constant.std_error for constant in model.constants] == expected["std_errors"]
    assert all(np.isfinite(member.model.predict(rows)).all() for member in model.front)
    assert main(["show", "regression.json"]) == 0 and "held out" in capsys.readouterr().out


def test_a_template_with_a_repeated_constant_keeps_its_predictions_and_its_size(expected):
    model, then = load_model("template.json"), json.loads(Path("template-results.json").read_text())
    rows = {"x": then["x"]}
    np.testing.assert_allclose([model.predict(rows), *model.predict_interval(rows)], then["predictions"])
    assert [[c.name, c.value, c.std_error] for c in model.constants] == then["constants"]
    assert model.n_weights == then["n_weights"]


def test_a_classifier_keeps_its_labels_and_probabilities(expected):
    model, rows = load_model("classifier.json"), pd.read_csv("pipes.csv").head(6)
    assert model.classes == ("fast", "slow", "steady")
    np.testing.assert_allclose(model.predict_proba(rows), expected["classifier"], atol=1e-12)


def test_a_forecaster_keeps_its_hidden_states(expected):
    forecaster, record = NeuralTreeForecaster.load("system.json"), pd.read_csv("tank.csv")
    assert forecaster.n_states_ > 0
    simulated = forecaster.simulate(record["flow"], history=record["level"][:50])
    np.testing.assert_allclose(simulated, expected["system"], rtol=1e-6)


def test_a_dated_forecaster_keeps_its_intervals(expected):
    forecaster, sales = NeuralTreeForecaster.load("sales.json"), pd.read_csv("sales.csv")
    found = [forecaster.predict(3, history=sales), *forecaster.predict_interval(3, history=sales)]
    np.testing.assert_allclose(found, expected["sales"])


def test_a_fit_resumes(expected):
    assert main(f"{FIT} --generations 4 --out resumed.json".split()) == 0
    errors = [row["error"] for row in load_model("resumed.json").logbook]
    assert errors[:3] == expected["fit"] and len(errors) == 5


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_resumes(expected, name):
    result = search(name, 4)
    errors = result.logbook.select("error")
    assert errors[:3] == expected[name] and len(errors) == 5
    assert result.train_error < table(40).y.var()
