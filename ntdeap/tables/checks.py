"""Rows that would be misread: those with cells too many or too few, a stray quote, totals or means."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, count_of
from ntdeap.tables.columns import text_of
from ntdeap.tables.layout import is_empty, split_rows
from ntdeap.tables.spelling import is_number, is_quantity
from ntdeap.tables.table import Table

_TOTAL = re.compile(
    r"(grand )?(totals?|totale|totaal|sum|summe|gesamt|suma|итого|合計|合计):?", re.IGNORECASE
)
_MEAN = re.compile(
    r"(means?|averages?|avg|mittelwert|moyenne|media|média|promedio|среднее|平均)[.:]?", re.IGNORECASE
)
FOOTER_ROWS = 8
CHECKED_ROWS, CHECKED_COLUMNS = 5_000, 20  # for subtotals


def check_cells(row: int, cells: list[str], names: list[str]) -> bool:
    """Whether the row holds anything. With a cell too many or too few, the others may have moved."""
    if is_empty(cells):
        return False
    if any(names[len(cells) :]) or not is_empty(cells[len(names) :]):
        raise NtdeapError(f"row {row} has {count_of(len(cells), 'cell')} but the header has {len(names)}")
    return True


def check_quotes(body: bytes, separator: str, names: list[str], first_row: int) -> None:
    """A cell in quotes may span lines, but not lines that are themselves rows of the table."""
    rows, lines, start = split_rows(body, separator), body.decode().split("\n"), 0
    for row, cells in enumerate(rows, first_row):
        spanned, start = lines[start : rows.line_num], rows.line_num
        if len(spanned) < 2:
            continue
        split = [line.split(separator) for line in spanned]
        whole = [parts for parts in split if len(parts) >= len(names) > 1]
        if any(map(is_number, cells)):
            whole = [parts for parts in whole if any(map(is_number, parts))]
        if 3 * len(whole) > 2 * len(spanned) or (len(names) == 1 and is_number(spanned[1])):
            raise NtdeapError(
                f"row {row}: a quote is never closed there, and takes in the rows below; "
                'delete it, or write a lone " as """"'
            )


def refuse_summaries(table: Table) -> None:
    """Statistics beneath the data are known by a row that is labelled as the total or the mean."""
    for at in range(max(table.n_rows - FOOTER_ROWS, 3), table.n_rows):
        for what, label, statistic in ("totals", _TOTAL, np.nansum), ("means", _MEAN, np.nanmean):
            marked = (cells for cells in table.columns if label.fullmatch(text_of(cells[at])))
            if not any(cells[at] not in cells[:at] for cells in marked):  # else it is a level, like "average"
                continue
            columns = [v for v in _numbers_in_row(table, at) if not np.isnan(v[:at]).all()]
            if 2 * sum(np.isclose(statistic(v[:at]), v[at], 0.01, 0) for v in columns) > len(columns):
                rows = "it" if at == table.n_rows - 1 else "it and the rows below"
                raise NtdeapError(
                    f"row {table.row_numbers[at]} holds the {what} of the other rows; delete {rows}"
                )
    _refuse_totals(table)
    _refuse_subtotals(table)


def _numbers_in_row(table: Table, at: int) -> Iterator[Floats]:
    """The columns that have a number in that row. Text comes last, since it is slow to read."""
    columns = zip(table.names, table.columns, strict=True)
    for name, cells in sorted(columns, key=lambda column: column[1].dtype == object):
        if is_quantity(text_of(cells[at])):
            with suppress(NtdeapError):  # it is reported if the column is used
                yield table.numbers(name)


def _refuse_totals(table: Table) -> None:
    """A sum above or beneath the data would be learnt as one enormous row."""
    for at in {0, table.n_rows - 1} if table.n_rows > 2 else ():
        labelled = any(_TOTAL.fullmatch(text_of(column[at])) for column in table.columns)
        if not (labelled or at):
            continue
        summed = stands_out = numeric = 0
        most = sum(is_quantity(text_of(cells[at])) for cells in table.columns)
        for values in _numbers_in_row(table, at):
            others = np.nan_to_num(np.delete(values, at))
            # Under a label, the sum may be that of numbers since rounded.
            is_sum = bool(values[at] and np.isclose(others.sum(), values[at], 0.01 if labelled else 1e-6, 0))
            numeric, summed = numeric + 1, summed + is_sum
            stands_out += is_sum and abs(values[at]) / 2 > np.abs(others).max()
            if not labelled and 2 * (numeric - summed) > most:
                break
        if (labelled and summed) or (stands_out and 2 * summed >= numeric):
            raise NtdeapError(f"row {table.row_numbers[at]} holds the totals of the other rows; delete it")


def _refuse_subtotals(table: Table) -> None:
    """They need no label: by chance, no column falls into runs that each end in their own sum."""
    for values in islice(_numbers_in_row(table, table.n_rows - 1), CHECKED_COLUMNS * (table.n_rows > 8)):
        for order in 1, -1:  # a pivot table puts each sum above its rows
            if len(found := _sums_of_runs(np.nan_to_num(values[::order][:CHECKED_ROWS]).tolist())) > 1:
                rows = ", ".join(map(str, sorted(table.row_numbers[::order][at] for at in found)[:10]))
                raise NtdeapError(f"rows {rows} hold subtotals of the others; delete all such rows")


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
    is_telling = (
        len(true_sums) > 1 and sum(found.values()) > 2 * len(found) and len(set(values)) > FOOTER_ROWS
    )
    doubles = values == sorted(values)  # each of 1, 2, 4, 8, ... is nearly the sum of all before it
    return list(found) if is_telling and not doubles and len(values) - 1 - max(found) <= left else []
