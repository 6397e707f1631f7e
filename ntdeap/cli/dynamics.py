"""`ntdeap dynamics`: from measured runs in a table to their differential equations."""

import argparse
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

import ntdeap
from ntdeap.cli import INTERRUPTED
from ntdeap.cli.knowledge_options import add_template_options, given_units
from ntdeap.cli.output import save_picture
from ntdeap.cli.recordings import check_files, grouped_rows, spelt
from ntdeap.cli.search import add_budget_options, progress_bar
from ntdeap.cli.table_options import add_table_options, note, open_table
from ntdeap.errors import NtdeapError
from ntdeap.files.atomic import write_atomically

SCORING_SHARE = 0.4  # of the time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    columns: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMN"}
    add("data", help="a table with a header row, and a row for each time")
    add("--time", metavar="COLUMN", help="the column of times (default: found)")
    add("--group", help="a column that tells runs apart; repeat for several", **columns)
    add("--input", help="an outside input, or the time if rates depend on it; repeat for more", **columns)
    add("--column", help="a variable; repeat for more (default: all other columns)", **columns)
    add("--no-score", action="store_true", help="skip the search without a held-out run or stretch")
    add = add_template_options(parser, 'one rate, as in "dx/dt = -k*x"')
    add("--order", type=int, choices=(1, 2), help="2 gives each variable a velocity (default: found)")
    add = parser.add_argument_group("files").add_argument
    add("--out", metavar="FILE", help="save the model, for `show` and `export`")
    add("--export", metavar="FILE", help="write the rates as a Python module for scipy's solve_ivp")
    add("--plot", metavar="FILE", help="draw the runs, their paths and the phase plane: .png, .svg or .pdf")
    add("--report", metavar="FILE", help="write the report with that picture as a web page")
    add_table_options(parser)
    add_budget_options(parser)


def run(args: argparse.Namespace) -> int:
    check_files(args, [args.out, args.export, args.plot, args.report])
    from ntdeap.cli.show import print_model
    from ntdeap.equations.answer import find_equations, with_score
    from ntdeap.equations.code import to_scipy
    from ntdeap.equations.model import RateModel
    from ntdeap.equations.search import Request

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
        import_module("matplotlib").use("agg")
        from ntdeap.cli.dynamics_report import dynamics_sections
        from ntdeap.cli.page import write_dynamics_page
        from ntdeap.equations.plot import plot_runs

        draw = partial(plot_runs, rates := RateModel(model), runs)
        if args.plot:
            save_picture(draw(), args.plot)
        if args.report:
            write_dynamics_page(args.report, model, dynamics_sections(rates)[1:], draw)
    return INTERRUPTED if interrupted else 0


def _read(table: "ntdeap.tables.Table", args: argparse.Namespace) -> tuple[Any, Any]:
    """The runs, and what their columns are called."""
    from ntdeap.equations.runs import RunColumns, find_time, read_runs
    from ntdeap.tables.sentinels import blank_sentinels

    if not (time := args.time or find_time(table)):
        known = ", ".join(table.names)[:450]
        raise NtdeapError(f"say which column holds the times with --time; there are: {known}")
    (time,), groups, inputs = spelt(table, [time]), spelt(table, args.group), spelt(table, args.input)
    variables = spelt(table, args.column) or [n for n in table.names if n not in (time, *groups, *inputs)]
    for name in {time, *groups} & set(variables):
        raise NtdeapError(f"column {name!r} is given twice")
    for text in blank_sentinels(table):
        note(text)
    parts = [(table, rows) for rows in grouped_rows(table, groups)]
    return read_runs(parts, RunColumns(time, tuple(variables), tuple(inputs)))
