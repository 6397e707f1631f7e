"""`ntdeap plot`: a picture of a saved model, its run or its predictions."""

import argparse
from typing import Any

import pandas as pd

import ntdeap
from ntdeap.cli.options import NEED_ROWS, TAKE_ROWS
from ntdeap.cli.output import check_outputs, note, picture_format, save_picture
from ntdeap.cli.settings import open_problem
from ntdeap.cli.tables import open_table
from ntdeap.errors import NtdeapError, count_of
from ntdeap.model.metrics import class_codes
from ntdeap.model.reading import actual_values
from ntdeap.plots.predictions import has_curve


def run(args: argparse.Namespace) -> None:
    has_rows = bool(args.data or args.problem)
    is_page = args.out.lower().endswith((".html", ".htm"))
    kind = args.kind or ("report" if is_page else "predictions" if has_rows else "tree")
    if kind != "report":
        picture_format(args.out)
    if kind in NEED_ROWS and not has_rows:
        raise NtdeapError(f"--kind {kind} needs --data or --problem")
    if has_rows and kind not in NEED_ROWS + TAKE_ROWS:
        raise NtdeapError(f"--kind {kind} takes no --data or --problem")
    check_outputs(args.out, inputs=[args.model, args.data])
    saved = ntdeap.load_model(args.model)
    model, output = saved.member(args.weights), args.target
    X, y = _problem_rows(args, saved) if args.problem else (None, None)
    if args.data:
        X = open_table(args.data, args, model.used_columns)
    if args.data and kind in (*NEED_ROWS, "report"):
        # With one target, a --target that is not the output's name is the table's column for it.
        is_column = (len(model.output_names) == 1 or model.classes) and output not in model.output_names
        y, output = _targets(X, saved, output if is_column else None), None if is_column else output
    if kind == "report":
        from ntdeap.cli.page import write_page
        from ntdeap.cli.show import member_to_show

        write_page(args.out, member_to_show(saved, args.weights), X, y)
        return
    kind = "fit" if has_rows and not args.kind and has_curve(model) else kind
    rows = (X, y, output) if kind in NEED_ROWS else (X, output) if kind in TAKE_ROWS else ()
    draw = getattr(ntdeap.plots, f"plot_{kind}")
    save_picture(args.out, draw, saved if kind in ("front", "run") else model, *rows)


def _targets(table: Any, model: "ntdeap.Model", column: str | None) -> Any:
    actual = actual_values(table, model, column)
    if blanks := int(pd.isna(actual).sum()):
        note(f"left out {count_of(blanks, 'blank target')}")
    return actual


def _problem_rows(args: argparse.Namespace, model: "ntdeap.Model") -> tuple[Any, Any]:
    if isinstance(problem := open_problem(args), ntdeap.Simulation):
        raise NtdeapError(f"{args.problem} is a simulation, which has no rows to draw")
    if (problem.input_names, problem.loss.link) != (model.input_names, model.loss.link):
        raise NtdeapError(f"the model's inputs are not those of {args.problem}; give the options of its run")
    X, y = (problem.X, problem.y) if problem.y_test is None else (problem.X_test, problem.y_test)
    return X, [model.classes[code] for code in class_codes(y)] if model.classes else y
