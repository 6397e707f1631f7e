"""`ntdeap show`: a saved model, as `ntdeap fit` reported it."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ntdeap.cli.front import front_section, print_json
from ntdeap.cli.output import print_table
from ntdeap.cli.sections import HEADINGS, PARTS, describe_columns, sections_of, stored_recall, stored_score
from ntdeap.export import formula
from ntdeap.export.text import formula_lines
from ntdeap.knowledge.report import comparison_of, notes
from ntdeap.model.file import load_model
from ntdeap.model.fitted import Model
from ntdeap.model.reading import stored
from ntdeap.model.rivalry import stored_rivals
from ntdeap.uncertainty.derived import derived

_OF_THE_TABLE = {"targets": list, "columns": list, "left_out": dict}


def run(args: argparse.Namespace) -> None:
    model = member_to_show(load_model(args.model), args.weights)
    if args.json:
        print_json(summarise(model), model.front)
    else:
        print_model(model)


def member_to_show(saved: Model, n_weights: int | None) -> Model:
    """The front's model of that size, without the stored scores, which are the chosen model's."""
    model = saved.member(n_weights)
    record = {key: stored(saved, key, kind) for key, kind in _OF_THE_TABLE.items()}
    return saved if model is saved else replace(model, sections={"fit": record})


def summarise(model: Model, quantities: Sequence[str] = ()) -> dict[str, Any]:
    """The report for `--json`."""

    def entries(constants: Any) -> dict[str, Any]:
        return {c.name: {"value": c.value, "std_error": c.std_error} for c in constants}

    summary: dict[str, Any] = {
        "task": "classification" if model.classes else "regression",
        "formula": formula(model),
        "n_weights": model.n_weights,
        "constants": entries(model.constants),
        "named_formulas": model.statement.formulas if model.statement else (),
        "notes": notes(model),
        "loss": str(model.loss),
        "columns": model.used_columns,
        "read_as": describe_columns(model),
        "classes": model.classes,
        "split": stored(model, "split", dict) or None,
        "verdict": stored(model, "verdict", dict) or None,
        "test_rows": stored(model, "test_rows", int),
        "outliers": stored(model, "outliers", list),
    }
    for part in PARTS:
        summary |= {f"{part}_{key}": stored_score(model, part, key) for key in HEADINGS}
        if model.classes:
            summary[f"{part}_recall"] = stored_recall(model, part)
    if statement := model.statement:
        summary |= {
            "statistics": statement.statistics,
            "units": model.units,
            "by_group": {level: entries(constants) for level, constants in statement.by_group.items()},
            "profiles": statement.profiles,
            "correlations": statement.correlations,
            "derived": entries(c for text in quantities for c in derived(statement, text)),
            "comparison": comparison_of(model),
            "rivals": dict(zip(("forms", "partings"), stored_rivals(model.sections), strict=True)),
        }
    return summary


def print_model(model: Model, quantities: Sequence[str] = ()) -> None:
    if "dynamics" in model.sections:
        from ntdeap.cli.dynamics_report import dynamics_sections
        from ntdeap.equations.model import RateModel

        sections = dynamics_sections(RateModel(model))
    else:
        sections = sections_of(model, quantities)
    for at, section in enumerate([front_section(model.front), *sections] if model.front else sections):
        print("\n" * bool(at) + section.heading)
        print_table(section.rows, section.align)
        equations = formula_lines(model, section.formula == "names") if section.formula else []
        for line in *equations, *section.lines:
            print("  " + line)
