"""Numbers like -999, which loggers and old formats write for a missing value."""

from collections.abc import Iterable

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.tables.table import Table

SENTINELS = {float(f"-{'9' * whole}.{'9' * decimals}") for whole in range(2, 8) for decimals in range(4)}
FEWEST_OTHERS = 5


def sentinel_in(values: Floats) -> str | None:
    """The least value, if it is all nines and lies further below the others than they spread."""
    lowest = np.fmin.reduce(values, initial=0)
    if lowest not in SENTINELS or len(others := values[values > lowest]) < FEWEST_OTHERS:
        return None
    return f"{lowest:.12g}" if others.min() - lowest > others.max() - others.min() else None


def blank_sentinels(table: Table, kept: Iterable[str] = ()) -> list[str]:
    """Add the table's sentinels to its marks for a blank, and return a note on each.

    One that may be a true value of any column, or is one of a `kept` column, stays a number in all.
    """
    numeric = {k: cells.astype(float) for k, cells in enumerate(table.columns) if _may_hold_one(cells)}
    found = {k: sentinel_in(values) for k, values in numeric.items()}
    for position in map(table.position, kept):
        found[position] = None
    notes = []
    for mark in sorted({mark for mark in found.values() if mark} - set(table.blanks)):
        columns = [k for k, values in numeric.items() if np.fmin.reduce(values) <= float(mark)]
        if all(found[k] == mark or (found[k] and float(mark) not in numeric[k]) for k in columns):
            table.blanks = tuple(sorted({*table.blanks, mark}))
            name = next(table.names[k] for k in columns if found[k] == mark)
            notes.append(f"took {mark} as a mark for a blank, since it lies far below the rest of {name!r}")
    return notes


def _may_hold_one(cells: np.ndarray) -> bool:
    return cells.dtype.kind in "fi" and np.fmin.reduce(cells, initial=0) <= max(SENTINELS)
