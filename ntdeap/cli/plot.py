"""`ntdeap plot`: a picture of a saved model, its run or its predictions."""

import argparse
from typing import TYPE_CHECKING, Any

from ntdeap.cli.output import add_member_option, check_output, picture_format, save_picture
from ntdeap.cli.run import add_problem_options, open_problem
from ntdeap.cli.table_options import add_table_options, count_of, note, open_table
from ntdeap.errors import NtdeapError

if TYPE_CHECKING:
    from ntdeap.model.fitted import Model

NEED_ROWS, TAKE_ROWS = ("fit", "predictions", "residuals"), ("importance", "effects", "report")
KINDS = ("tree", "front", "run", *NEED_ROWS, *TAKE_ROWS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help="a model file")
    add("--out", required=True, metavar="FILE", help="the picture: .png, .svg or .pdf; or a report, .html")
    add("--kind", choices=KINDS, help="default: fit or predictions with rows, else tree; report for .html")
    add_member_option(parser)
    group = parser.add_argument_group("rows for fit, predictions, residuals, importance, effects and report")
    source = group.add_mutually_exclusive_group()
    source.add_argument("--data", metavar="FILE", help="a CSV file with the inputs and the target")
    source.add_argument("--problem", metavar="NAME", help="a problem's test rows, or else its training rows")
    add_problem_options(group)
    group.add_argument("--target", metavar="NAME", help="which of several outputs, or a lone target's column")
    add_table_options(parser)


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
    check_output(args.out, args.model, args.data)

    import matplotlib

    matplotlib.use("agg")
    from ntdeap import plots
    from ntdeap.model.file import load_model
    from ntdeap.plots.curve import has_curve

    saved = load_model(args.model)
    model = saved.member(args.weights)
    if kind == "report":
        _write_report(args, saved)
        return
    if has_rows and not args.kind and has_curve(model):
        kind = "fit"
    draw = getattr(plots, f"plot_{kind}")
    if kind in NEED_ROWS:
        X, y = _table_rows(args, saved) if args.data else _problem_rows(args, saved)
        figure = draw(model, X, y, None if _target_column(args, model) else args.target)
    elif kind in TAKE_ROWS:
        X = _problem_rows(args, saved)[0] if args.problem else None
        X = open_table(args.data, args, model.used_columns) if args.data else X
        figure = draw(model, X, args.target)
    else:
        figure = draw(model if kind == "tree" else saved)
    save_picture(figure, args.out)


def _target_column(args: argparse.Namespace, model: "Model") -> str | None:
    """What --target names, if it is no output but the table's column for the model's one target."""
    has_one_target = len(model.output_names) == 1 or model.classes
    return args.target if args.data and has_one_target and args.target not in model.output_names else None


def _write_report(args: argparse.Namespace, saved: "Model") -> None:
    from ntdeap.cli.page import write_page
    from ntdeap.cli.show import member_to_show

    rows = _table_rows(args, saved) if args.data else _problem_rows(args, saved) if args.problem else ()
    write_page(args.out, member_to_show(saved, args.weights), *rows)


def _table_rows(args: argparse.Namespace, model: "Model") -> tuple[Any, Any]:
    import pandas as pd

    from ntdeap.model.reading import actual_values

    table = open_table(args.data, args, model.used_columns)
    actual = actual_values(table, model, _target_column(args, model))
    if blanks := int(pd.isna(actual).sum()):
        note(f"left out {count_of(blanks, 'blank target')}")
    return table, actual


def _problem_rows(args: argparse.Namespace, model: "Model") -> tuple[Any, Any]:
    import numpy as np

    from ntdeap.core.simulation import Simulation

    problem = open_problem(args)
    if isinstance(problem, Simulation):
        raise NtdeapError(f"{args.problem} is a simulation, which has no rows to draw")
    if (problem.input_names, problem.loss.link) != (model.input_names, model.loss.link):
        raise NtdeapError(
            f"the model was not fitted to the inputs of {args.problem}; give the options of its run"
        )
    X, y = (problem.X, problem.y) if problem.y_test is None else (problem.X_test, problem.y_test)
    if model.classes:
        y = y.reshape(len(y), -1)
        y = np.array(model.classes)[y.argmax(axis=1) if y.shape[1] > 1 else (y[:, 0] > 0.5).astype(int)]
    return X, y
