"""docs/reference.md is current, covers every public name, and has examples that run."""

import doctest
import inspect
import re
import runpy
from operator import attrgetter
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import ntdeap
from ntdeap.core import registry

BUILDER = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "make_reference.py"))
NAMES = [name for names in BUILDER["SECTIONS"].values() for name in names]
SHOWN_ELSEWHERE = {"export.Notation", "export.Infix", "export.Program", "export.Text"}  # under `expressions`


def test_the_page_is_current():
    assert BUILDER["PAGE"].read_text("utf-8") == BUILDER["page"](), "run python docs/make_reference.py"


def test_every_public_name_is_there():
    public = {*ntdeap.__all__, *(f"export.{name}" for name in ntdeap.export.__all__)}
    assert public - set(NAMES) == {"PRESETS", "export.formula"}  # a dict, and `ntdeap.formula` again


@pytest.mark.parametrize("name", sorted(set(NAMES) - BUILDER["WITHOUT_SIGNATURE"] - SHOWN_ELSEWHERE))
def test_every_argument_is_described(name):
    target = attrgetter(name)(ntdeap)
    described = {*map("".join, re.findall(r"^    (\w+):|`(\w+)`", inspect.getdoc(target), re.MULTILINE))}
    if name == "NeuralTreeClassifier":
        described |= set(ntdeap.NeuralTreeRegressor().get_params())
    assert set(inspect.signature(target).parameters) <= described


@pytest.mark.parametrize("name", sorted(set(NAMES) - SHOWN_ELSEWHERE))
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered_activations", {})
    docstring, report = inspect.getdoc(attrgetter(name)(ntdeap)), []
    if "import onnxruntime" in docstring:
        pytest.importorskip("onnxruntime")
    test = doctest.DocTestParser().get_doctest(docstring, {"np": np, "ntdeap": ntdeap}, name, None, 0)
    outcome = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    plt.close("all")
    assert test.examples and not outcome.failed, "".join(report)
