"""Checkpoints that 0.2.0 wrote deep into runs of each kind, with its results. Never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from runs import table

import ntdeap

FOLDER = Path(__file__).with_name("data") / "version-2"
GENERATIONS = {"restarts": 30, "own-objective": 3, "simulation": 3, "intense": 4}  # that each file holds


def search(name, generations, checkpoint):
    problem, settings = table(40), {"seed": 1, "max_weights": 4, "search_steps": 3}
    if name == "simulation":
        problem = ntdeap.Simulation(lambda f: abs(f(0.5) - 2) + abs(f(-1.0)), 1)
    if name == "intense":
        settings |= {"preset": "paper", "intense_generation": 6, "intense_steps": 10, "max_weights": 8}
    toolbox = ntdeap.make_toolbox(problem, **settings, restart_patience=3)
    if name == "own-objective":
        toolbox.register("evaluate", lambda tree: (np.abs(toolbox.predict_all([tree]) - problem.y).max(),))
    return ntdeap.evolve(toolbox, 6, generations, checkpoint=checkpoint)


@pytest.fixture
def stored(name, tmp_path):
    return Path(shutil.copy(FOLDER / f"checkpoint-{name}.json", tmp_path))


@pytest.mark.parametrize("name", GENERATIONS)
def test_a_run_goes_on_from_its_best_tree_and_keeps_its_log(name, stored):
    log = json.loads(stored.read_text())["state"]["logbook"]
    result = search(name, GENERATIONS[name] + 3, stored)
    assert result.logbook[: len(log)] == log and len(result.logbook) == len(log) + 3
    assert result.logbook[-1]["least_risk"] <= log[-1]["least_risk"] * (1 + 1e-6)


@pytest.mark.parametrize("name", ["intense"])
def test_a_papers_run_ends_as_an_unbroken_one(name, stored):
    resumed, unbroken = search(name, 9, stored), search(name, 9, None)
    np.testing.assert_allclose(resumed.logbook.select("error"), unbroken.logbook.select("error"), rtol=1e-4)
