"""Rows of totals, subtotals or means, which would be learnt as if they were data."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.tables.columns import text_of
from ntdeap.tables.spelling import is_quantity
from ntdeap.tables.table import Table

_TOTAL = re.compile(r"(grand )?(totals?|totale|totaal|sum|summe|gesamt|suma|итого|合計|合计):?", re.I)
_MEAN = re.compile(r"(means?|averages?|avg|mittelwert|moyenne|media|média|promedio|среднее|平均)[.:]?", re.I)
FOOTER_ROWS = 8
CHECKED_ROWS, CHECKED_COLUMNS = 5_000, 20


def refuse_summaries(table: Table) -> None:
    """Look for totals and means in the first row and the last few, and for subtotals anywhere."""
    last = table.n_rows - 1
    for at in (0, *range(max(last + 1 - FOOTER_ROWS, 3), last), last) if last > 1 else ():
        if what := _summary_in(table, at):
            row, rows = table.row_numbers[at], "it and the rows below" if 0 < at < last else "it"
            raise NtdeapError(f"row {row} holds the {what} of the other rows; delete {rows}")
    # Subtotals need no label: by chance, no column falls into runs that each end in their own sum.
    for values in islice(_numbers_in_row(table, last), CHECKED_COLUMNS * (table.n_rows > 8)):
        for order in 1, -1:  # a pivot table puts each sum above its rows
            if len(found := _sums_of_runs(np.nan_to_num(values[::order][:CHECKED_ROWS]).tolist())) > 1:
                rows = ", ".join(map(str, sorted(table.row_numbers[::order][at] for at in found)[:10]))
                raise NtdeapError(f"rows {rows} hold subtotals of the others; delete all such rows")


def _summary_in(table: Table, at: int) -> str | None:
    """A label that recurs is a level, like "average". With none, only the last row may hold exact totals."""
    is_total, is_mean = (
        any(label.fullmatch(text_of(cells[at])) and cells[at] not in cells[:at] for cells in table.columns)
        for label in (_TOTAL, _MEAN)
    )
    if not (is_total or is_mean or at == table.n_rows - 1):
        return None
    sums, means, stands_out = [], [], False
    for values in islice(_numbers_in_row(table, at), None if is_total else CHECKED_COLUMNS):
        own, others = values[at], values[:at] if at else values[1:]
        if len(others := others[~np.isnan(others)]):
            # Under a label, the sum may be that of numbers since rounded.
            sums.append(own != 0 and np.isclose(others.sum(), own, 0.01 if is_total else 1e-6, 0))
            means.append(np.isclose(others.mean(), own, 0.01, 0))
            stands_out |= sums[-1] and abs(own) / 2 > np.abs(others).max()
    if any(sums) if is_total else stands_out and 2 * sum(sums) >= len(sums):
        return "totals"
    return "means" if is_mean and at > 2 and 2 * sum(means) > len(means) else None


def _numbers_in_row(table: Table, at: int) -> Iterator[Floats]:
    """The columns that have a number in that row. Text comes last, since it is slow to read."""
    columns = zip(table.names, table.columns, strict=True)
    for name, cells in sorted(columns, key=lambda column: column[1].dtype == object):
        if is_quantity(text_of(cells[at])):
            with suppress(NtdeapError):  # it is reported if the column is used
                yield table.numbers(name)


def _sums_of_runs(values: list[float]) -> list[int]:
    """Where each run's sum stands, unless such runs leave much of the column over, or are too plain."""
    found, total, addends = {}, 0.0, 0
    for at, value in enumerate(values):
        if value and abs(value - total) <= 1e-4 * abs(value):
            found[at], total, addends = addends, 0.0, 0
        else:
            total, addends = total + value, addends + bool(value)
    left = len(values) // 2 if len(values) == CHECKED_ROWS else 1  # a run cut short, or the grand total
    true_sums = {values[at] for at, count in found.items() if count > 1}  # and not a value repeated
    is_telling = len(true_sums) > 1 and sum(found.values()) > 2 * len(found) and len(set(values)) > 8
    doubles = values == sorted(values)  # each of 1, 2, 4, 8, ... is nearly the sum of all before it
    return list(found) if is_telling and not doubles and len(values) - 1 - max(found) <= left else []
