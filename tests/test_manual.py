"""The tutorial and the README print what they say, and every link leads somewhere."""

import doctest
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from ntdeap.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])


def blocks(page, language):
    return [code for kind, code in FENCED.findall((ROOT / page).read_text("utf-8")) if kind == language]


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readmes_first_run(capsys):
    command = blocks("README.md", "sh")[0].partition(".venv/bin/ntdeap ")[2]
    assert main(shlex.split(command)) == 0
    assert capsys.readouterr().out.endswith(blocks("README.md", "text")[0])


def test_ci_repeats_the_readmes_test_command():
    (command,) = [code for code in blocks("README.md", "sh") if "pytest" in code]
    assert command in (ROOT / ".ci" / "run").read_text("utf-8")


@WITH_EXAMPLES
def test_the_commands_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "problems" / "data", tmp_path / "problems" / "data")
    monkeypatch.chdir(tmp_path)
    steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]
    assert steps
    for step in steps:
        command, _, shown = step.partition("\n")
        if command.startswith("ntdeap "):
            assert main(shlex.split(command)[1:]) == 0
        else:
            subprocess.run(command, shell=True, check=True)
        printed = capsys.readouterr().out
        assert doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS), printed


@WITH_EXAMPLES
def test_the_python_prints_what_is_shown(page):
    session, report = "\n".join(blocks(page, "pycon")), []
    test = doctest.DocTestParser().get_doctest(session, {}, page, None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    outcome = runner.run(test, out=report.append)
    assert outcome.attempted and not outcome.failed, "".join(report)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
