"""A model's file, page and exports name only the levels that its formulas read."""

import numpy as np
import pandas as pd
import pytest
from exported import CModel

from ntdeap import Input, Model, NeuralTree, load_model, sigma
from ntdeap.cli import main
from ntdeap.core.registry import installed, load_plugin
from ntdeap.model.fitted import FrontMember
from ntdeap.tables import as_table, learn_rules

DOCTORS = ["abbott", "bakker", "castro", "dupont"]
VISITS = {"doctor": np.repeat(DOCTORS, [30, 20, 20, 20]), "ward": ["quayside", "uplands"] * 45}
VISITS |= {"dose": np.linspace(1, 9, 90)}
RULES = learn_rules(as_table(VISITS), list(VISITS))[0]
NAMES = tuple(rule.name for rule in RULES)


def reading(*names):
    return Model(NeuralTree.of(sigma(*(Input(NAMES.index(name), 2.0) for name in names))), NAMES, rules=RULES)


def named_in(content):
    data = content if isinstance(content, bytes) else content.encode()
    return [level for level in [*DOCTORS, "quayside", "uplands"] if level.encode() in data]


def test_a_file_names_the_levels_of_its_front_and_predicts_as_before(tmp_path):
    front = [FrontMember(reading("doctor=castro", "doctor=dupont", "dose"), 1.0, False)]
    model = reading("doctor=castro", "dose").with_run(front, [])
    model.save(tmp_path / "m.json")
    assert named_in((tmp_path / "m.json").read_text()) == ["castro", "dupont"]
    loaded, rows = load_model(tmp_path / "m.json"), pd.DataFrame(VISITS).to_numpy()
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(VISITS))
    np.testing.assert_array_equal(loaded.front[0].model.predict(VISITS), front[0].model.predict(VISITS))


@pytest.mark.parametrize("export", sorted(installed("export")))
def test_an_export_names_only_its_own_levels(export):
    assert named_in(load_plugin("export", export)(reading("doctor=castro", "dose"))) == ["castro"]


@pytest.mark.parametrize("names", [["dose"], ["doctor=castro", "dose"]])
def test_c_takes_a_level_that_it_does_not_name(names, tmp_path):
    row = {"doctor": "bakker", "ward": "uplands", "dose": 3.0}
    assert CModel(reading(*names), tmp_path).checked(row) == (0, [6])


def test_a_column_of_people_reaches_no_file_and_no_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"who": [f"client{k}" for k in random.integers(150, size=600)]})
    frame["x"], frame["ward"] = random.uniform(1, 9, 600), random.choice(["quayside", "uplands"], 600)
    frame.assign(y=3 * frame.x).to_csv("t.csv", index=False)
    line = "fit t.csv --target y --out m.json --report p.html --generations 2 --holdout 0 --jobs 1 -q"
    assert main(line.split()) == 0
    for text in (tmp_path / "m.json").read_text(), (tmp_path / "p.html").read_text(), capsys.readouterr().out:
        assert "client" not in text and not named_in(text)
