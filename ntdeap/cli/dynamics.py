"""`ntdeap dynamics`: from measured runs in a table to their differential equations."""

import argparse
from contextlib import suppress
from functools import partial
from typing import Any

from ntdeap.cli import INTERRUPTED
from ntdeap.cli.dynamics_report import dynamics_sections
from ntdeap.cli.output import check_outputs, note, picture_format, save_picture
from ntdeap.cli.search import progress_bar
from ntdeap.cli.show import print_model
from ntdeap.cli.tables import given_units, grouped_rows, open_table, spelt
from ntdeap.equations.answer import find_equations, with_score
from ntdeap.equations.code import to_scipy
from ntdeap.equations.model import RateModel
from ntdeap.equations.runs import RunColumns, find_time, read_runs
from ntdeap.equations.search import Request
from ntdeap.errors import NtdeapError
from ntdeap.files.atomic import write_atomically
from ntdeap.tables import Table
from ntdeap.tables.sentinels import blank_sentinels

SCORING_SHARE = 0.4  # of the time


def run(args: argparse.Namespace) -> int:
    check_outputs(args.out, args.export, args.plot, args.report, inputs=[args.data])
    if args.plot:
        picture_format(args.plot)
    table = open_table(args.data, args, args.column)
    runs, columns = _read(table, args)
    options = {name: getattr(args, name) for name in ("order", "template", "max_time", "generations")}
    options |= {"bounds": dict(args.bound), "units": given_units(args, table), "random_state": args.seed}
    request = partial(Request, max_weights=args.max_weights, **options)
    with progress_bar(args.quiet) as callback:
        share = 1 if args.no_score else 1 - SCORING_SHARE
        rivals, interrupted = find_equations(runs, columns, request(share=share, callback=callback))
    model = rivals[0].model
    if interrupted:
        note("the search was interrupted; the model is the best so far")
    elif not args.no_score:
        with suppress(KeyboardInterrupt):  # the answer is kept
            model = with_score(model, runs, request(share=SCORING_SHARE))
    if args.out:
        model.save(args.out)
    if args.export:
        write_atomically(args.export, to_scipy(RateModel(model)))
    print_model(model)
    if args.plot or args.report:
        from ntdeap.cli.page import write_dynamics_page
        from ntdeap.equations.plot import plot_runs

        draw = partial(plot_runs, rates := RateModel(model), runs)
        if args.plot:
            save_picture(args.plot, draw)
        if args.report:
            write_dynamics_page(args.report, model, dynamics_sections(rates)[1:], draw)
    return INTERRUPTED if interrupted else 0


def _read(table: Table, args: argparse.Namespace) -> tuple[Any, Any]:
    """The runs, and what their columns are called."""
    if not (time := args.time or find_time(table)):
        known = ", ".join(table.names)[:450]
        raise NtdeapError(f"say which column holds the times with --time; there are: {known}")
    (time,), groups, inputs = spelt(table, time), spelt(table, *args.group), spelt(table, *args.input)
    variables = spelt(table, *args.column) or [n for n in table.names if n not in (time, *groups, *inputs)]
    for name in {time, *groups} & set(variables):
        raise NtdeapError(f"column {name!r} is given twice")
    note(*blank_sentinels(table))
    parts = [(table, rows) for rows in grouped_rows(table, groups)]
    return read_runs(parts, RunColumns(time, tuple(variables), tuple(inputs)))
