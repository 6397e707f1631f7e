"""Measured runs, read from tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ntdeap.core.loss import Floats
from ntdeap.errors import NtdeapError
from ntdeap.tables.spelling import words_of
from ntdeap.tables.table import Table

MOST_ROWS = 200_000
FEWEST_VALUES = 3
Runs = list["MeasuredRun"]
STRETCH = 256  # rows
CLOSE = 0.2  # of a variable's spread: a change so small between rows still shows the path


class MeasuredRun(NamedTuple):
    """Rising times, and a row of variables and of outside inputs for each. NaN is a blank."""

    times: Floats
    values: Floats
    inputs: Floats

    def part(self, rows: Any) -> "MeasuredRun":
        return MeasuredRun(self.times[rows], self.values[rows], self.inputs_at(self.times[rows]))

    def known_inputs(self) -> list[tuple[Floats, Floats]]:
        """For each outside input, the times at which it has a value, and those values."""
        return [(self.times[~np.isnan(u)], u[~np.isnan(u)]) for u in self.inputs.T]

    def inputs_at(self, times: Floats) -> Floats:
        """With shape (times, inputs). They go in straight lines between their values."""
        return np.reshape([np.interp(times, *known) for known in self.known_inputs()], (-1, len(times))).T


class RunColumns(NamedTuple):
    """What the runs' columns are called. Dates are counted in units of `tick`."""

    time: str
    variables: tuple[str, ...]
    inputs: tuple[str, ...]
    tick: str = ""


def velocity_of(variable: str) -> str:
    return f"{variable}_dot"


def find_time(table: Table) -> str | None:
    """The column that is called the time, or else the only one that holds dates or rises in equal steps."""
    found = [name for name in table.names if words_of(name)[:1] in (["t"], ["time"])]
    for name in () if found else table.names:
        cells = table.cells(name)
        if cells.dtype.kind in "fiu" and len(steps := np.diff(cells)):
            found += [name] * bool(steps[0] > 0 and np.allclose(steps, steps[0], 1e-3, 0))
        elif cells.dtype.kind in "mM":
            found.append(name)
    return found[0] if len(found) == 1 else None


def read_runs(parts: Sequence[tuple[Table, Any]], columns: RunColumns) -> tuple[Runs, RunColumns]:
    """A run from each table's rows. Rows of one time are merged, so variables may have rows of their own."""
    if not 0 < sum(len(rows) for _, rows in parts) <= MOST_ROWS:
        raise NtdeapError(f"the runs must have 1 to {MOST_ROWS:,} rows in all; thin them, or take a part")
    runs, read, names = [], {}, (*columns.variables, *columns.inputs)
    if not names:
        raise NtdeapError(f"there is no variable beside the time, {columns.time!r}")
    for table, rows in parts:
        if id(table) not in read:
            times, columns = _times(table, columns)
            cells = [times if name == columns.time else table.numbers(name) for name in names]
            read[id(table)] = times, np.column_stack(cells)
        times, values = (part[rows] for part in read[id(table)])
        for name, column in zip(names, values.T, strict=True):
            _check(table, name, rows[~np.isnan(column)], times[~np.isnan(column)], columns)
        merged = pd.DataFrame(values).groupby(times).mean().dropna(how="all")
        variables, inputs = np.hsplit(merged.to_numpy(), [len(columns.variables)])
        runs.append(MeasuredRun(merged.index.to_numpy(), variables, inputs))
    return runs, columns


def _times(table: Table, columns: RunColumns) -> tuple[Floats, RunColumns]:
    times = table.cells(columns.time)
    if times.dtype.kind == "O" and (table.date_format or not any(table.quantities(columns.time)[:-1])):
        times = table.dates(columns.time)
    if times.dtype.kind not in "mM":
        return table.numbers(columns.time), columns
    elapsed = pd.Series(times) - pd.Series(times).min()
    tick = columns.tick or ("day" if elapsed.diff().abs().median() >= pd.Timedelta(1, "h") else "second")
    return (elapsed / pd.Timedelta(1, tick)).to_numpy(), columns._replace(tick=tick)


def _check(table: Table, name: str, rows: Any, times: Floats, columns: RunColumns) -> None:
    """A column's values in one run, which stand in those rows."""
    for row in rows[np.isnan(times)]:
        raise table.fault(columns.time, row, "it is blank")
    if len(set(times)) < (fewest := 1 if name in columns.inputs else FEWEST_VALUES):
        where = f" in the run from row {table.row_numbers[rows[0]]}" if len(rows) else " in one of the runs"
        raise NtdeapError(f"{table.source}: {name!r} needs values at {fewest} times or more{where}")
    steps = np.diff(times)
    for row in rows[1:][steps * np.sign(np.sign(steps).sum() + 0.5) < 0]:
        remedy = "name the runs' column with --group" if table.is_file else "give a list of runs"
        raise table.fault(columns.time, row, f"the time turns back; {remedy}, or sort the rows")


def held_out(runs: Sequence[MeasuredRun]) -> tuple[list[MeasuredRun], list[MeasuredRun]]:
    """Runs to learn from, and to score on: the last quarter of them, or the last quarter of the only one."""
    if len(runs) > 1:
        cut = len(runs) - max(len(runs) // 4, 1)
        return list(runs[:cut]), list(runs[cut:])
    cut = 3 * len(runs[0].times) // 4
    return [runs[0].part(slice(cut))], [runs[0].part(slice(cut - 1, None))]


def sampled(runs: Sequence[MeasuredRun], size: int) -> list[MeasuredRun]:
    """About so many rows. Those that hardly differ are thinned out, and then stretches are taken."""
    stride, total = 1, sum(len(run.times) for run in runs)
    values = pd.DataFrame(np.vstack([run.values for run in runs]))

    def change(lag: int) -> Any:
        return (values.diff(lag) ** 2).mean()

    while total > stride * size and all(change(2 * stride) - change(1) < values.var(ddof=0) * CLOSE**2):
        stride *= 2
    thinned = [run.part(slice(None, None, min(stride, -(-len(run.times) // STRETCH)))) for run in runs]
    stretches: Runs = []
    for run in thinned:
        stretches += map(run.part, np.array_split(np.arange(len(run.times)), -(-len(run.times) // STRETCH)))
    step = sum(len(run.times) for run in thinned) / size
    some = thinned if step <= 1 else [stretches[int(k)] for k in np.arange(0, len(stretches), step)]
    counts = sum(np.isfinite(run.values).sum(axis=0) for run in some)  # a rare variable must not be lost
    return some if np.all(counts >= np.minimum(values.count(), STRETCH // 8)) else list(runs)
