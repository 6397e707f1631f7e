"""`ntdeap show`: a saved model, as `ntdeap fit` reported it."""

import argparse
import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ntdeap.cli.output import add_member_option, print_front, print_table, summarise_front

if TYPE_CHECKING:
    from ntdeap.model.fitted import Model

_OF_THE_TABLE = {"targets": list, "columns": list, "left_out": dict}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model file")
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of the report")
    add_member_option(parser)


def run(args: argparse.Namespace) -> None:
    from ntdeap.model.file import load_model

    model = member_to_show(load_model(args.model), args.weights)
    if args.json:
        print(json.dumps(summarise(model)))
    else:
        print_model(model)


def member_to_show(saved: "Model", n_weights: int | None) -> "Model":
    """The front's model of that size, without the stored scores, which are the chosen model's."""
    from dataclasses import replace

    from ntdeap.cli.sections import stored

    model = saved.member(n_weights)
    record = {key: stored(saved, key, kind) for key, kind in _OF_THE_TABLE.items()}
    return saved if model is saved else replace(model, sections={"fit": record})


def summarise(model: "Model", derived: Sequence[str] = ()) -> dict[str, Any]:
    from ntdeap.cli.sections import HEADINGS, PARTS, describe_columns, stored, stored_recall, stored_score
    from ntdeap.cli.statistics import summarise_statistics
    from ntdeap.export import formula
    from ntdeap.knowledge.report import notes

    summary: dict[str, Any] = {
        "task": "classification" if model.classes else "regression",
        "formula": formula(model),
        "n_weights": model.n_weights,
        "constants": {
            c.name: {"value": c.value, "std_error": c.std_error if c.std_error < math.inf else None}
            for c in model.constants
        },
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
    return summary | summarise_statistics(model, derived) | {"front": summarise_front(model.front)}


def print_model(model: "Model", derived: Sequence[str] = ()) -> None:
    from ntdeap.cli.sections import sections_of
    from ntdeap.cli.statistics import statistics_sections

    if "dynamics" in model.sections:
        from ntdeap.cli.dynamics_report import dynamics_sections
        from ntdeap.equations.model import RateModel

        sections = dynamics_sections(RateModel(model))
    else:
        sections = sections_of(model)
        sections[2:2] = statistics_sections(model, derived)
    if model.front:
        print_front(model.front)
    for at, section in enumerate(sections):
        print("\n" * bool(at or model.front) + section.heading)
        print_table(section.rows, section.align)
        for line in section.lines:
            print("  " + line)
