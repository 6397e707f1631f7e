"""`ntdeap fit`: from a table to a saved model, with a score on unseen rows beside a linear baseline."""

import argparse
import json
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ntdeap.cli import INTERRUPTED
from ntdeap.cli.knowledge_options import add_knowledge_options, given_units, knowledge_of
from ntdeap.cli.output import check_output
from ntdeap.cli.search import add_loss_options, add_search_options
from ntdeap.cli.show import print_model, summarise
from ntdeap.cli.table_options import add_table_options, note, open_table
from ntdeap.errors import NtdeapError, require_count, require_number

if TYPE_CHECKING:
    from ntdeap.estimators.fitting import Training

MOST_FOLDS = 100
REPORT_SHARE = 0.05  # of --max-time, kept for saving and printing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", help="a table with a header row: text, a workbook or Parquet; - is standard input")
    columns: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMN"}
    add("--target", required=True, help="the column to predict; repeat for several numeric ones", **columns)
    add("--out", metavar="FILE", help="save the model, with its front and its log")
    add("--report", metavar="FILE", help="write the report, with pictures, as one web page")
    add("--task", choices=["regression", "classification"], help="by default, judged from the target")
    add_loss_options(parser)
    add("--class-weight", choices=["balanced"], help="make each class count as much as any other")
    add("--outliers", choices=["keep", "drop"], default="keep", help="what becomes of gross errors (keep)")
    add("--json", action="store_true", help="print one JSON object instead of the report")
    add_knowledge_options(parser)
    add = parser.add_argument_group("columns (repeat each for more)").add_argument
    add("--ignore", help="leave this column out", **columns)
    add("--text", help="use this column, as levels", **columns)
    add("--number", help="use this column, as numbers", **columns)
    group = parser.add_argument_group("the score (default: five folds; a fifth of a large or dated table)")
    group.add_argument(
        "--group", metavar="COLUMN", help="keep the rows that share this column's value together"
    )
    add = group.add_mutually_exclusive_group().add_argument
    add("--holdout", type=float, metavar="SHARE", help="score on this share of the rows; 0 for no score")
    add("--folds", type=int, metavar="N", help="cross-validate in this many folds")
    add_table_options(parser)
    add_search_options(parser)


def run(args: argparse.Namespace) -> int:
    from ntdeap.kernels.jit import running_seconds

    deadline = None if args.max_time is None else running_seconds() + args.max_time * (1 - REPORT_SHARE)
    _check_options(args)

    import numpy as np

    from ntdeap.cli.fit_searches import Searches
    from ntdeap.cli.fit_table import choose_split, read_training, roles_of
    from ntdeap.estimators.informed import Informed
    from ntdeap.estimators.splits import Split
    from ntdeap.estimators.validation import score
    from ntdeap.migrations.fits import as_begun
    from ntdeap.model.document import check_size
    from ntdeap.model.metrics import serial_correlation
    from ntdeap.search.presets import load_preset
    from ntdeap.tables.sentinels import blank_sentinels

    if load_preset(args.preset).screen_outliers != (args.outliers == "drop"):
        args.set = [("screen_outliers", str(args.outliers == "drop")), *args.set]
    table = open_table(args.data, args, args.target)
    roles = roles_of(table, args)
    notes: list[str] = []  # held back until the table has passed, so that an error stands alone
    notes += blank_sentinels(table, kept=roles["number"] + roles["text"])
    training = read_training(table, roles, args, notes)
    training = _with_sigma(training, args.sigma) if args.sigma else training
    informed = Informed.of(training, knowledge_of(args), given_units(args, table))
    training = informed.training
    prepared = training.prepare()
    if begun := as_begun(training, prepared.problem, args, notes):
        training = begun.training
        informed, prepared = replace(informed, training=training), training.prepare()
        split, split_by = Split("held out", []), None
    else:
        split, split_by = choose_split(training, prepared, roles, args, notes)
    remarks = informed.remarks(prepared)
    if args.out:
        check_size(prepared.rules)
    if prepared.left_out:
        remarks[0] += "; --number or --text brings a column in"
    for text in notes + remarks:
        note(text)

    problem, rules, left_out = prepared
    left_out |= dict.fromkeys(set(roles["group"]) - set(training.columns), "groups")
    left_out |= dict.fromkeys(roles["ignore"], "--ignore")
    left_out |= dict.fromkeys([table.names[table.position(args.sigma)]] if args.sigma else [], "error bars")
    left_out.pop(training.experiments or "", None)
    record: dict[str, Any] = {"targets": roles["target"], "columns": table.names, "left_out": left_out}
    record |= {"train_rows": problem.n_rows, "test_rows": 0, "test": None, "baseline": None}
    with closing(Searches(informed, problem, split.folds, args, deadline)) as searches:
        loss, result = problem.loss, searches.answer(prepared)
        model, interrupted = training.finish(result, rules, fit=record), result.interrupted
        outputs = (
            model.outputs(table)[training.rows] if training.experiments else result.model.outputs(problem.X)
        )
        record["train"] = score(outputs, problem.targets, loss)
        if not loss.classifies and np.isfinite(outputs).all():
            record["serial_correlation"] = serial_correlation(outputs, problem.targets)
        for key, rows in ("outliers", result.outliers), ("suspects", result.suspects):
            record[key] = sorted(int(table.row_numbers[training.rows[at]]) for at in rows)
        record |= begun.scores(result) if begun else {}
        del prepared, problem, result, outputs
        if interrupted:
            note("the search was interrupted; the model is the best so far")
        elif split.folds:
            if args.out:
                model.save(args.out)  # whatever becomes of the searches that score it
            try:
                record |= searches.scores(loss)
                record["split"] = {"method": split.method, "folds": len(split.folds), "by": split_by}
            except KeyboardInterrupt:
                interrupted = True
                note("the scoring was interrupted; the model is finished, and has no score on unseen rows")
    if args.out:
        model.save(args.out)
    if args.json:
        print(json.dumps(summarise(model, args.derived) | {"interrupted": interrupted}))
    else:
        print_model(model, args.derived)
    if args.report:
        from ntdeap.cli.page import write_page
        from ntdeap.model.reading import actual_values

        write_page(args.report, model, table, actual_values(table, model))
    return INTERRUPTED if interrupted else 0


def _check_options(args: argparse.Namespace) -> None:
    check_output(args.out, args.data, args.checkpoint)
    check_output(args.checkpoint, args.data)
    check_output(args.report, args.data, args.checkpoint, args.out)
    require_count("the seed", args.seed, 0)
    if args.max_time is not None:
        require_number("max_time", args.max_time, 1e-6)
    if args.holdout is not None:
        require_number("the held-out share", args.holdout, 0, 0.9)
    if args.folds is not None:
        require_count("the number of folds", args.folds, 2, MOST_FOLDS)


def _with_sigma(training: "Training", column: str) -> "Training":
    from ntdeap.estimators.informed import with_error_bars

    table = training.table
    if (name := table.names[table.position(column)]) in (training.output_names or ()):
        raise NtdeapError(f"column {name!r} is given to --target and again to --sigma")
    bars = table.numbers(name)[training.rows]
    if not (bars > 0).all():
        raise table.fault(name, training.rows[(bars > 0).argmin()], "an error bar must be a number above 0")
    return with_error_bars(replace(training, columns=[c for c in training.columns if c != name]), bars)
