"""Numbers that instruments and old formats write for a missing value, such as -999 and 9.9e37."""

from collections.abc import Iterable

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.tables.table import Table

NINES = {float(f"{'9' * whole}.{'9' * decimals}") for whole in range(2, 8) for decimals in range(4)}
FEWEST_OTHERS = 5
LEAST_OVERLOAD, OVERLOAD_GAP = 1e15, 1e9


def nines_in(values: Floats, sign: int = -1) -> list[str]:
    """The least value, or the greatest, if it is all nines and further from the others than they spread."""
    end = np.fmax.reduce(values := sign * values, initial=0)
    if end not in NINES or len(others := values[values < end]) < FEWEST_OTHERS:
        return []
    return [f"{sign * end:.12g}"] if end - others.max() > np.ptp(others) else []


def overloads_in(values: Floats) -> list[str]:
    """The values that no measurement can be: of one vast size, and a billion times all the others."""
    top = np.fmax.reduce(sizes := np.abs(values), initial=0)
    if not LEAST_OVERLOAD <= top < np.inf or len(others := sizes[sizes < 0.99 * top]) < FEWEST_OTHERS:
        return []
    codes = np.unique(values[sizes >= 0.99 * top]).tolist()
    return list(map(repr, codes)) if 0 < others.max() < top / OVERLOAD_GAP and len(codes) <= 3 else []


def blank_sentinels(table: Table, kept: Iterable[str] = ()) -> list[str]:
    """Add the table's sentinels to its marks for a blank, and return a note on each.

    One that may be a true value of any column, or is one of a `kept` column, stays a number in all.
    """
    numeric = {k: cells for k, cells in enumerate(table.columns) if cells.dtype.kind in "fi"}
    found = {k: nines_in(values) + overloads_in(values) for k, values in numeric.items()}
    found |= {table.position(name): [] for name in kept}
    notes = []
    for mark in sorted({mark for marks in found.values() for mark in marks} - set(table.blanks)):
        value = float(mark)
        reach = [k for k, cells in numeric.items() if (cells / value >= 1).any()]
        if all(mark in found[k] or (found[k] and value not in numeric[k]) for k in reach):
            table.blanks = tuple(sorted({*table.blanks, mark}))
            name = next(table.names[k] for k in numeric if mark in found[k])
            side = "below" if value < 0 else "above"
            notes.append(f"took {mark} as a mark for a blank, since it lies far {side} the rest of {name!r}")
    return notes
