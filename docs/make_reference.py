"""Write docs/reference.md from the docstrings of the public names: `python docs/make_reference.py`."""

import inspect
import re
import textwrap
from operator import attrgetter
from pathlib import Path

import ntdeap
import ntdeap.export
import ntdeap.plots
import ntdeap.testing

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """\
# API reference

[`make_reference.py`](make_reference.py) builds this page from the docstrings, and the tests run its examples.
They assume `import numpy as np` and `import ntdeap`, with `ntdeap.export`, `ntdeap.plots` or `ntdeap.testing`
imported where they use one. A `source` is a model, a front member or a tree."""

EXPORTS = "to_text to_latex to_dot to_python to_c to_excel to_sql to_onnx guard_lines"
WRITING_EXPORTS = "as_model expressions Notation Infix Program Text"
SECTIONS = {
    "Estimators": [
        "NeuralTreeRegressor",
        "NeuralTreeClassifier",
        "NeuralTreeForecaster",
        "NeuralTreeDynamics",
    ],
    "Models": ["Model", "load_model", "formula", "to_sympy"],
    "Problems": ["Problem", "Simulation", "load_problem", "lag_windows"],
    "Searches": [
        "make_toolbox",
        "Toolbox",
        "evolve",
        "Result",
        "refit",
        "Preset",
        "load_preset",
        "Variation",
        "Breeder",
        "Edit",
    ],
    "Trees": ["NeuralTree", "sigma", "pi", "Input", "Unit", "Output", "TreeFunction"],
    "Weights": ["get_weights", "set_weights", "jacobian"],
    "Plugins": [
        *("Activation", "register_activation", "Loss", "load_loss", "Operator", "load_operator"),
        *("Score", "load_fitness", "NtdeapError", "require_count", "require_number"),
    ],
    "Exports": [f"export.{name}" for name in EXPORTS.split()],
    "Writing an export": [f"export.{name}" for name in WRITING_EXPORTS.split()],
    "Pictures": [f"plots.{name}" for name in ntdeap.plots.__all__],
    "Checks of plugins": [f"testing.{name}" for name in dir(ntdeap.testing) if name.startswith("check_")],
}
MEMBERS = {
    "NeuralTreeRegressor": "fit predict predict_interval predict_band formula constants_ statistics_ derived",
    "NeuralTreeClassifier": "fit predict predict_proba formula",
    "NeuralTreeForecaster": "fit predict predict_interval simulate formula plot export save load",
    "NeuralTreeDynamics": "fit formula simulate score plot to_scipy save load",
    "Model": "predict predict_proba predict_interval outputs member save n_weights columns used_columns",
    "Problem": "with_loss",
    "Simulation": "score",
    "Toolbox": "add forget",
    "Breeder": "founders population select mutate survive renew applies prospect",
    "Result": "best front rivals interrupted",
    "Preset": "replace",
    "NeuralTree": "of n_weights",
    "Input": "replace",
    "Unit": "replace",
    "Loss": "mean by_row",
    "Score": "complexity",
    "export.Notation": "number input sum operate negate call choose",
}
WITHOUT_SIGNATURE = {
    "Preset",
    "Toolbox",
    "Result",
    "NtdeapError",
}  # too long to help, or not for users to build


def page() -> str:
    contents = [f"| {title} | {', '.join(map(_link, names))} |" for title, names in SECTIONS.items()]
    parts = [INTRODUCTION, "\n".join(["| | |", "|---|---|", *contents])]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *map(_entry, names)]
    return "\n\n".join(parts) + "\n"


def _link(name: str) -> str:
    return f"[`{name.rpartition('.')[2]}`](#{name.replace('.', '').lower()})"


def _entry(name: str) -> str:
    target = attrgetter(name)(ntdeap)
    parts = [f"### `{name}`"]
    if name not in WITHOUT_SIGNATURE:
        call = textwrap.fill(f"ntdeap.{name}{_arguments(target)}", 110, subsequent_indent="    ")
        parts.append(f"```text\n{call}\n```")
    parts.append(_markdown(inspect.getdoc(target)))
    for member_name in MEMBERS.get(name, "").split():
        member = getattr(target, member_name)
        arguments = _arguments(member) if callable(member) else ""
        parts.append(f"**`.{member_name}{arguments}`** {_markdown(inspect.getdoc(member))}")
    return "\n\n".join(parts)


def _arguments(target: object) -> str:
    """Its signature without types, which differ between versions of Python and numpy."""
    given = inspect.signature(target).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return str(inspect.Signature(bare))


def _markdown(docstring: str) -> str:
    prose, *sections = re.split(r"^(Args|Attributes|Returns|Example):\n", docstring, flags=re.MULTILINE)
    parts = [re.sub(r"`?docs/([\w-]+\.md)`?", r"[\1](\1)", prose.strip())]
    for heading, indented in zip(sections[::2], sections[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if heading == "Example":
            parts.append(f"```pycon\n{body}\n```")
        elif heading == "Returns":
            parts.append(f"Returns: {body}")
        else:
            parts.append(re.sub(r"^(\w+):", r"- `\1`:", body, flags=re.MULTILINE).replace("\n    ", "\n  "))
    return "\n\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
