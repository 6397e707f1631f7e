"""`ntdeap dynamics`: from measured runs in a table to their differential equations."""

import argparse
import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ntdeap.cli import INTERRUPTED
from ntdeap.cli.knowledge_options import add_template_options, given_units
from ntdeap.cli.output import check_output, picture_format, save_picture
from ntdeap.cli.search import add_budget_options, progress_bar
from ntdeap.cli.table_options import add_table_options, note, open_table
from ntdeap.errors import NtdeapError
from ntdeap.files.atomic import write_atomically

if TYPE_CHECKING:
    from ntdeap.equations.runs import MeasuredRun, RunColumns
    from ntdeap.model.fitted import Model
    from ntdeap.tables import Table

SCORING_SHARE = 0.4  # of the time


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    columns: dict[str, Any] = {"action": "append", "default": [], "metavar": "COLUMN"}
    add("data", help="a table with a header row, and a row for each time")
    add("--time", metavar="COLUMN", help="the column of times (default: found)")
    add("--group", help="a column that tells runs apart; repeat for several", **columns)
    add(
        "--input",
        help="an outside input, or the time if the rates may depend on it; repeat for more",
        **columns,
    )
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
    files = [args.data]
    for path in args.out, args.export, args.plot, args.report:
        check_output(path, *files)
        files.append(path)
    if args.plot:
        picture_format(args.plot)
    from ntdeap.cli.show import print_model
    from ntdeap.equations.answer import find_equations, with_score
    from ntdeap.equations.code import to_scipy
    from ntdeap.equations.model import RateModel
    from ntdeap.equations.search import Request

    table = open_table(args.data, args, args.column)
    runs, columns = _read(table, args)
    known = args.order, args.template, dict(args.bound), given_units(args, table)
    request = Request(*known, args.max_time, args.generations, args.max_weights, args.seed)

    def given(share: float, **changes: Any) -> Request:
        seconds = share * request.seconds
        return request._replace(max_time=seconds if seconds < math.inf else None, **changes)

    with progress_bar(args.quiet) as callback:
        share = 1 if args.no_score else 1 - SCORING_SHARE
        model, _, interrupted = find_equations(runs, columns, given(share, callback=callback))
    if interrupted:
        note("the search was interrupted; the model is the best so far")
    elif not args.no_score:
        with suppress(KeyboardInterrupt):  # the answer is kept
            model = with_score(model, runs, given(SCORING_SHARE))
    if args.out:
        model.save(args.out)
    if args.export:
        write_atomically(args.export, to_scipy(RateModel(model)))
    print_model(model)
    if args.plot or args.report:
        _draw(model, runs, args)
    return INTERRUPTED if interrupted else 0


def _read(table: "Table", args: argparse.Namespace) -> tuple[list["MeasuredRun"], "RunColumns"]:
    import numpy as np
    import pandas as pd

    from ntdeap.equations.runs import RunColumns, find_time, read_runs
    from ntdeap.tables.sentinels import blank_sentinels

    def spelt(names: list[str]) -> tuple[str, ...]:
        return tuple(table.names[table.position(name)] for name in names)

    if not (time := args.time or find_time(table)):
        raise NtdeapError(
            f"say which column holds the times with --time; there are: {', '.join(table.names)}"[:500]
        )
    (time,), groups, inputs = spelt([time]), spelt(args.group), spelt(args.input)
    variables = spelt(args.column) or tuple(n for n in table.names if n not in (time, *groups, *inputs))
    for name in {time, *groups} & set(variables):
        raise NtdeapError(f"column {name!r} is given twice")
    for text in blank_sentinels(table):
        note(text)
    labels = [table.levels(name)[0] for name in groups] or [np.zeros(table.n_rows, int)]
    for name, codes in zip(groups, labels, strict=False):
        for row in np.flatnonzero(codes == 0).tolist():
            raise table.fault(name, row, "it is blank")
    parts = sorted(pd.Series(labels[0]).groupby(labels).indices.values(), key=min)
    return read_runs([(table, rows) for rows in parts], RunColumns(time, variables, inputs))


def _draw(model: "Model", runs: list["MeasuredRun"], args: argparse.Namespace) -> None:
    import matplotlib

    from ntdeap.cli.dynamics_report import dynamics_sections
    from ntdeap.cli.page import write_dynamics_page
    from ntdeap.equations.model import RateModel
    from ntdeap.equations.plot import plot_runs

    matplotlib.use("agg")
    rates = RateModel(model)
    if args.plot:
        save_picture(plot_runs(rates, runs), args.plot)
    if args.report:
        write_dynamics_page(args.report, model, dynamics_sections(rates)[1:], lambda: plot_runs(rates, runs))
