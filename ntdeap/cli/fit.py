"""`ntdeap fit`: from a table to a saved model, with a score on unseen rows beside a linear baseline."""

import argparse
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from ntdeap.cli import INTERRUPTED
from ntdeap.errors import require_count, require_number
from ntdeap.kernels.jit import running_seconds

MOST_FOLDS = 100
REPORT_SHARE = 0.05  # of --max-time, kept for saving and printing


def run(args: argparse.Namespace) -> int:
    deadline = None if args.max_time is None else running_seconds() + args.max_time * (1 - REPORT_SHARE)
    # The time that these imports take counts too.
    from ntdeap.cli.fit_searches import Searches
    from ntdeap.cli.fit_table import choose_split, read_training, roles_of, with_knowledge
    from ntdeap.cli.front import print_json
    from ntdeap.cli.output import check_outputs, note
    from ntdeap.cli.show import print_model, summarise
    from ntdeap.cli.tables import open_table, spelt
    from ntdeap.estimators.splits import Split
    from ntdeap.estimators.validation import score
    from ntdeap.migrations.fits import as_begun
    from ntdeap.model.document import check_size
    from ntdeap.model.metrics import serial_correlation
    from ntdeap.search.presets import load_preset
    from ntdeap.tables.sentinels import blank_sentinels

    check_outputs(args.checkpoint, args.out, args.report, inputs=[args.data])
    _check_numbers(args)
    if load_preset(args.preset).screen_outliers != (args.outliers == "drop"):
        args.set = [("screen_outliers", str(args.outliers == "drop")), *args.set]
    table = open_table(args.data, args, args.target)
    roles = roles_of(table, args)
    # Held back until the table has passed, so that an error stands alone.
    notes = blank_sentinels(table, kept=roles["number"] + roles["text"])
    informed = with_knowledge(read_training(table, roles, args, notes), args)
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
    note(*notes, *remarks)

    problem, rules, left_out = prepared
    left_out |= dict.fromkeys(set(roles["group"]) - set(training.columns), "groups")
    left_out |= dict.fromkeys(roles["ignore"], "--ignore")
    left_out |= dict.fromkeys(spelt(table, args.sigma or None), "error bars")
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
        print_json(summarise(model, args.derived) | {"interrupted": interrupted}, model.front)
    else:
        print_model(model, args.derived)
    if args.report:
        from ntdeap.cli.page import write_page
        from ntdeap.model.reading import actual_values

        write_page(args.report, model, table, actual_values(table, model))
    return INTERRUPTED if interrupted else 0


def _check_numbers(args: argparse.Namespace) -> None:
    require_count("the seed", args.seed, 0)
    if args.max_time is not None:
        require_number("max_time", args.max_time, 1e-6)
    if args.holdout is not None:
        require_number("the held-out share", args.holdout, 0, 0.9)
    if args.folds is not None:
        require_count("the number of folds", args.folds, 2, MOST_FOLDS)
