import dataclasses
import re
from pathlib import Path

from ntdeap import PRESETS, Preset


def test_the_manual_describes_every_field_and_no_other():
    page = (Path(__file__).parents[1] / "docs" / "presets.md").read_text(encoding="utf-8")
    tables = re.findall(r"^\| Field \|.*?\n\n|^\| Field \|.*", page, re.MULTILINE | re.DOTALL)
    first_cells = re.findall(r"^\| ([^|]*)", "".join(tables), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", "".join(first_cells))) == {f.name for f in dataclasses.fields(Preset)}


def test_a_changed_copy_leaves_the_preset_alone():
    changed = PRESETS["paper"].replace(kinds="sigma", activations=["tanh", "tanh"])
    assert (changed.kinds, changed.activations) == (("sigma",), ("tanh",))
    assert PRESETS["paper"] == Preset()
