"""An editable install finds every folder, but a wheel holds only those that setup.cfg lists."""

import configparser
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_folder_of_code_is_listed():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg", "utf-8")
    folders = {".".join(path.parent.relative_to(ROOT).parts) for path in ROOT.glob("ntdeap/**/*.py")}
    assert "ntdeap.cli" in folders and folders <= set(setup["options"]["packages"].split())


def test_no_two_classes_share_a_name():
    sources = (path.read_text() for path in (Path(__file__).parents[1] / "ntdeap").rglob("*.py"))
    names = Counter(name for text in sources for name in re.findall(r"^class (\w+)", text, re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []
