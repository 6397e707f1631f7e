import json
import math
import os
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ntdeap
from ntdeap import Activation, NtdeapError, Problem, testing
from ntdeap.cli import main
from ntdeap.core import registry

EXAMPLE = Path(__file__).parents[1] / "examples" / "plugin"
CUBE = Activation(lambda x: x**3, lambda x, y: 3 * x**2, "x**3")


def test_our_own_plugins_conform():
    testing.check_package("ntdeap")


def test_the_example_package_installs_conforms_and_runs(tmp_path):
    source, site = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "site"
    environment = os.environ | {"PYTHONPATH": str(site)}

    def python(*arguments):
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    python(
        "-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", site, source
    )
    shutil.rmtree(source)
    listed = [line.split()[:2] for line in python("-m", "ntdeap", "list").splitlines()]
    assert all(
        [name, "ntdeap-example"] in listed
        for name in ("henon", "aic", "softsign", "shrink", "soft", "powers")
    )
    python("-c", "import ntdeap.testing; ntdeap.testing.check_package('ntdeap-example')")
    command = "run henon -o b=0.2 --preset paper --fitness aic --fitness-option cost=1 --activations softsign"
    budget = "--generations 5 --population 40 --jobs 1 --json"
    report = json.loads(python("-m", "ntdeap", *command.split(), *budget.split()))
    assert "softsign(" in report["formula"] and math.isfinite(report["test_mse"])
    by_parts = json.loads(python("-m", "ntdeap", *command.split(), "--operator", "shrink", *budget.split()))
    command = "run henon -o b=0.2 --preset soft --fitness-option cost=1"
    by_preset = json.loads(python("-m", "ntdeap", *command.split(), *budget.split()))
    assert by_preset["formula"] == by_parts["formula"] != report["formula"]


@pytest.fixture
def faulty_package(tmp_path, monkeypatch):
    (tmp_path / "crashing.py").write_text("raise RuntimeError('no licence\\nfound')")
    (tmp_path / "quitting.py").write_text("import sys; sys.exit(3)")
    info = tmp_path / "faulty-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[ntdeap.problems]\ncrash = crashing:problem\nquit = quitting:problem\nlaser = os:getcwd\n"
        "folder = os:getcwd\nunsigned = builtins:dict\n"
        "[ntdeap.fitness]\nabsent = no_such_module:Fitness\n[ntdeap.activations]\nbare = math:sin\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry.installed.cache_clear()
    yield
    registry.installed.cache_clear()


def test_list_names_faulty_plugins_and_shows_the_rest(faulty_package, capsys):
    assert main(["list"]) == 0
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    for name in "crash", "quit", "absent", "bare":
        assert "faulty is broken" in lines[name]
    assert "no licence found" in lines["crash"] and "faulty and ntdeap provide it" in lines["laser"]
    assert "UNUSABLE" not in lines["parity"] + lines["mdl"] + lines["tanh"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("crash", "RuntimeError"), ("quit", "SystemExit"), ("laser", "duplicate"), ("folder", "not a Problem")],
)
def test_a_faulty_plugin_is_one_line_and_breaks_no_other(faulty_package, capsys, name, cause):
    assert main(["run", name]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert repr(name) in line and cause in line
    assert ntdeap.load_problem("parity").n_rows == 64


def test_an_unknown_name_gets_close_matches():
    with pytest.raises(NtdeapError, match="did you mean 'laser'"):
        ntdeap.load_problem("Lazer")


def test_activations_outside_the_vector_functions_conform():
    testing.check_activation(CUBE)
    testing.check_activation(Activation(lambda x: np.floor(x), None, "floor(x)"))


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"slope": lambda x, y: 2 * x**2}, "not the derivative"),
        ({"symbolic": "x**2"}, "symbolic form and its value differ"),
        ({"symbolic": "gamma(x)"}, "cannot be exported"),
        ({"value": lambda x: np.log(x)}, "not finite at x = -1"),
        ({"value": lambda x: math.pow(x, 3)}, "must take an array"),
        ({"value": lambda x: np.polyval([1, 0, 0, 0], x)}, "numba cannot compile"),
        ({"value": lambda x: np.exp(3 * x) / np.exp(3 * x) * x**3 * 1e-60 / 1e-60}, "float32 kernels"),
    ],
)
def test_a_wrong_activation_is_caught(changes, fault):
    with pytest.raises(AssertionError, match=fault):
        testing.check_activation(replace(CUBE, **changes))


class Hoarder:
    def __call__(self, score):
        return score.error

    def update(self, best):
        self.best = best


@pytest.mark.parametrize(
    ("factory", "fault"),
    [
        (lambda: lambda score: -score.error, "lower must be fitter"),
        (lambda: lambda score: math.log(score.error) if score.error else -math.inf, "gives -inf"),
        (lambda: lambda score: random.random(), "two different values"),
        (Hoarder, "'best' is not a JSON value"),
    ],
)
def test_a_wrong_fitness_variant_is_caught(factory, fault):
    with pytest.raises(AssertionError, match=fault):
        testing.check_fitness(factory)


@pytest.mark.parametrize(
    ("factory", "fault"),
    [
        (lambda: ([[1]], [1]), "must return a Problem"),
        (lambda: Problem([[1]], [np.random.rand()]), "global random generator"),
        (lambda: Problem([[1]], [np.random.default_rng().random()]), "its y differs"),
    ],
)
def test_a_wrong_problem_is_caught(factory, fault):
    with pytest.raises(AssertionError, match=fault):
        testing.check_problem(factory)
