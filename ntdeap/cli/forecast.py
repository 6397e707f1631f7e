"""`ntdeap forecast`: from a series in a table to its next values, as CSV."""

import argparse
import sys
from contextlib import redirect_stdout
from itertools import product
from typing import Any

from ntdeap.cli import INTERRUPTED
from ntdeap.cli.output import check_outputs, note, picture_format, print_table, save_picture
from ntdeap.cli.search import progress_bar
from ntdeap.cli.tables import as_cell, grouped_rows, open_table, spelt, write_csv
from ntdeap.errors import NtdeapError, count_of, require_count
from ntdeap.export.text import printable
from ntdeap.files.atomic import write_atomically
from ntdeap.forecasting.fitted import Fitted, check_future
from ntdeap.forecasting.recordings import RecordingReader, time_step
from ntdeap.forecasting.recursion import check_level
from ntdeap.forecasting.times.columns import check_order, find_times, holds_numbers, with_finer_parts
from ntdeap.tables import Table
from ntdeap.tables.remarks import fraction_remarks
from ntdeap.tables.sentinels import blank_sentinels

_FITTING = "lags", "input_lags", "season", "states", "floor", "keep_outliers", "holidays"
_BUDGET = "max_time", "generations", "max_weights"
_HINT = "; --group separates recordings, and --no-time takes the rows in their order"
_ORDER_HINT = "; name the times with --time, or put the oldest row first and give --no-time"
_METHODS = {"chosen": "this model", "linear": "linear autoregression"}
_SHOWN_STEPS = 5


def run(args: argparse.Namespace) -> int:
    _check_options(args)
    fitted, interrupted = Fitted.load(args.model) if args.model else None, False
    table = open_table(args.data, args, args.column or (fitted.targets if fitted else ()))
    targets, inputs, recordings = _read(table, args, fitted)
    if fitted:
        time_step(list(recordings.values()), fitted.time_step)
    else:
        fitted, _, interrupted = _fit(list(recordings.values()), targets, inputs, args)
    if args.save:
        fitted.as_model().save(args.save)
    if args.export:
        from ntdeap.forecasting.stepping import to_step

        write_atomically(args.export, to_step(fitted, "c" if args.export.endswith(".c") else "python"))
    planned = min(len(recording.future) for recording in recordings.values()) if inputs else 0
    horizon = args.horizon or min(fitted.horizon, planned or fitted.horizon)
    forecasts = {label: fitted.forecast(r, horizon, label and repr(label)) for label, r in recordings.items()}
    note(*(text for forecast in forecasts.values() for text in forecast.notes))
    if not args.quiet:
        with redirect_stdout(sys.stderr):
            _report(fitted)
    parts = [_forecast_table(fitted, label, forecast, args) for label, forecast in forecasts.items()]
    write_csv({name: [cell for part in parts for cell in part[name]] for name in parts[0]}, args.out)
    if args.plot:
        from ntdeap.forecasting.plot import plot_forecast

        save_picture(args.plot, plot_forecast, fitted, [*forecasts.values()][-1], args.level)
    if interrupted:
        note("the search was interrupted; the model is the best so far")
    return INTERRUPTED if interrupted else 0


def _floor(text: str | None) -> float | str | None:
    try:
        return "auto" if text is None else None if text.lower() == "none" else float(text)
    except ValueError:
        raise NtdeapError(f"--floor must be a number or none, not {text!r}") from None


def _check_options(args: argparse.Namespace) -> None:
    for option in (*_FITTING, *_BUDGET, "save") if args.model else ():
        if getattr(args, option) is not None:
            raise NtdeapError(f"--{option.replace('_', '-')} does not apply with --model, which is fitted")
    if args.time and args.no_time:
        raise NtdeapError("give --time or --no-time, not both")
    if args.horizon is not None:
        require_count("--horizon", args.horizon)
    check_level(args.level)
    if args.export and not args.export.endswith((".c", ".py")):
        raise NtdeapError(f"the name after --export must end in .c or .py, not {args.export!r}")
    check_outputs(args.out, args.save, args.plot, args.export, inputs=[args.data, args.model])
    if args.plot:
        picture_format(args.plot)


def _read(table: Table, args: argparse.Namespace, fitted: Fitted | None) -> tuple[Any, Any, Any]:
    """The targets and the inputs, spelt as the file spells them, and the recordings by their label."""
    targets = spelt(table, *args.column or (fitted.targets if fitted else ()))
    inputs = spelt(table, *args.input or (fitted.inputs if fitted else ()))
    taken = [*targets, *inputs, *spelt(table, args.group, args.time)]
    for name in {name for name in taken if taken.count(name) > 1}:
        raise NtdeapError(f"column {name!r} is given twice")
    if fitted and (len(targets), len(inputs)) != (len(fitted.targets), len(fitted.inputs)):
        raise NtdeapError(f"the model needs a column for each of {', '.join(fitted.names)}")
    parts = grouped_rows(table, spelt(table, args.group))
    codes, cells = table.distinct(args.group) if args.group else ([0] * table.n_rows, [""])
    groups = {str(cells[codes[rows[0]]]) if len(rows) else "": rows for rows in parts}
    times, dated, free = None, list[str](), [name for name in table.names if name not in taken]
    if args.time:
        times, dated = with_finer_parts(table, spelt(table, args.time)[0], free, len(groups))
    elif not args.no_time and (targets or len(free) > 1):
        times, dated = find_times(table, taken, len(groups))
    targets = targets or [name for name in table.names if name not in taken + dated]
    if not (args.column or fitted):
        targets = [name for name in targets if len(targets) == 1 or holds_numbers(table, name)]
        if len(targets) != 1:
            known = ", ".join(table.names)[:450]
            raise NtdeapError(f"say which column to forecast with --column; there are: {known}")
    notes: list[str] = []  # held back until the table has passed, so that an error stands alone
    if times is None and not args.no_time:
        check_order(table, [name for name in free if args.column or name not in targets], notes, _ORDER_HINT)
    notes += blank_sentinels(table) + fraction_remarks(table, targets)
    closures = fitted.preprocessing.closures if fitted else None
    reader = RecordingReader(table, targets + inputs, len(targets), times, closures, _HINT, notes)
    recordings = {label: reader.read(rows) for label, rows in groups.items()}
    note(*dict.fromkeys(notes))
    return targets, inputs, recordings


def _fit(recordings: Any, targets: list[str], inputs: list[str], args: argparse.Namespace) -> tuple[Any, ...]:
    from ntdeap.forecasting.plan import FitSettings
    from ntdeap.forecasting.training import train  # a saved model needs no search

    if args.horizon and not args.save:  # a search would be wasted if no forecast could follow it
        nearest = min(args.input_lags) if isinstance(args.input_lags, list) else 0
        for recording, (k, name) in product(recordings, enumerate(inputs)):
            check_future(recording.future[:, k], name, args.horizon, nearest)
    options = {name: getattr(args, name) for name in (*_FITTING, *_BUDGET, "horizon")}
    options |= {"floor": _floor(args.floor), "n_jobs": args.jobs, "random_state": args.seed}
    with progress_bar(args.quiet) as callback:
        return train(recordings, targets, inputs, FitSettings(**options, callback=callback))


def _report(fitted: Fitted) -> None:
    kind = "Linear autoregression" if fitted.linear else "Neural tree"
    season = f", with a season of {fitted.season} steps" * (fitted.season > 1)
    states = f" and {count_of(fitted.recursion.n_states, 'hidden state')}" * (fitted.recursion.n_states > 0)
    print(f"{kind} of {count_of(fitted.recursion.model.n_weights, 'weight')}{states}{season}")
    print(*("  " + line for line in fitted.formula().splitlines()), sep="\n")
    for each in fitted.preprocessing.effects:
        spans = (f"{kind} ({min(table):+.3g} to {max(table):+.3g})" for kind, table in each.tables.items())
        print(f"  calendar[t] adds up the effects of: {', '.join(spans) or 'nothing'}")
    if fitted.preprocessing.scaled:
        print("  A scaled value is a share of its recording's mean size, as are the errors below.")
    first = next(iter(fitted.backtest.values()))
    shown = sorted({round(len(first) ** (k / (_SHOWN_STEPS - 1))) for k in range(_SHOWN_STEPS)})
    for k, name in enumerate(fitted.targets):
        print(f"Held-out RMS error of {printable(name)}, by steps ahead")
        rows = [
            [_METHODS.get(method, method), *(float(errors[step - 1, k]) for step in shown)]
            for method, errors in fitted.backtest.items()
            if method != "linear" or (errors != first).any()
        ]
        print_table([["", *shown], *rows], "<" + ">" * len(shown))


def _forecast_table(fitted: Fitted, label: str, forecast: Any, args: argparse.Namespace) -> dict[Any, Any]:
    """One recording's columns."""
    (recording,), count, values = forecast.prepared.recordings, len(forecast.values), {}
    tables = forecast.values, *fitted.interval(forecast, args.level)
    for part, table in zip(("forecast", "lower", "upper"), tables, strict=True):
        for name, column in zip(fitted.targets, table.T, strict=True):
            values[as_cell(part + f"_{name}" * (len(fitted.targets) > 1))] = column.tolist()
    keys: Any = {args.group: [as_cell(label)] * count} if args.group else {}
    times = recording.next_times(count)
    keys |= {times.name or "time": times.astype(str)} if recording.calendar else {"step": range(1, count + 1)}
    return {as_cell(f"{name}{'_' * (name in values)}"): cells for name, cells in keys.items()} | values
