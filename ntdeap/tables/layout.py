"""Where the table is in a file: its separator and its header, judged from the first rows."""

import csv
import io
from collections import Counter
from itertools import islice, pairwise
from typing import Any, NamedTuple

from ntdeap.errors import NtdeapError
from ntdeap.tables.spelling import is_number

SEPARATORS = "\t;|,"  # the comma is last, and so loses ties, because it is also a decimal mark
SAMPLE_ROWS, SAMPLE_CELLS = 1_000, 50_000
MAX_COLUMNS = 20_000


class Layout(NamedTuple):
    separator: str
    header: int  # the number of rows above it
    rows: list[list[str]]  # the sample, from the top of the file

    @property
    def names(self) -> list[str]:
        return [name.strip() for name in self.rows[self.header]]

    @property
    def body(self) -> list[tuple[int, list[str]]]:
        """The sample's rows of data, numbered as a spreadsheet numbers them."""
        return list(enumerate(self.rows, 1))[self.header + 1 :]


def split_rows(data: bytes, separator: str) -> Any:
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def is_empty(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def find_layout(data: bytes) -> Layout:
    """Take the separator that splits the header, and the most rows, into one number of cells."""
    best, most = None, 0
    for separator in SEPARATORS:
        rows = _sample(data, separator)
        width, count = Counter(len(row) for row in rows if not is_empty(row)).most_common(1)[0]
        layout = Layout(separator, _find_header(rows, width), rows)
        if len(layout.names) > 1 and count > most and not _lacks_names(layout.names):
            best, most = layout, count
    if best is None:
        # One column, whose commas can only be decimal marks; or a comma is all that is left to try.
        rows = _sample(data, ";")
        best = Layout(";", _find_header(rows, 1), rows)
        if len(best.names) == 1 and not any("," in cell for row in rows[best.header :] for cell in row):
            best = best._replace(separator=",")
        if _lacks_names(best.names) or _lacks_names(best.names[0].replace("\t", ",").split(",")):
            raise NtdeapError(f"row {best.header + 1} holds numbers; add a header row that names the columns")
    return best


def _sample(data: bytes, separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    cells = filled = 0
    for row in split_rows(data, separator):
        if len(row) > MAX_COLUMNS:
            raise NtdeapError(f"row {len(rows) + 1} has {len(row):,} cells; the limit is {MAX_COLUMNS:,}")
        rows.append(row)
        cells, filled = cells + len(row), filled + (not is_empty(row))
        if len(rows) >= SAMPLE_ROWS or (cells > SAMPLE_CELLS and filled > 10):
            break
    if not filled:
        raise NtdeapError(
            f"there is nothing in its first {SAMPLE_ROWS:,} rows" if rows[99:] else "it is empty"
        )
    return rows


def _find_header(rows: list[list[str]], width: int) -> int:
    """The row with the most names, down to the first that fills the columns in use. Titles fill fewer."""
    filled = {at: {k for k, cell in enumerate(row) if cell.strip()} for at, row in enumerate(rows)}
    filled = {at: columns for at, columns in filled.items() if columns}
    uses = Counter(k for columns in filled.values() for k in columns)
    in_use = {k for k in range(width) if 2 * uses[k] > len(filled)}
    order = list(filled)
    candidates = []
    for at, below in islice(pairwise(order), 50):
        set_apart = below > at + 1 or rows[at][0].startswith(("#", "sep=", "```"))
        if set_apart and width <= 2 and _names_in(rows[below]) >= width and _has_numbers(rows[below + 1 :]):
            continue  # so narrow a table is filled by its title too
        candidates.append(at)
        if in_use <= filled[at] and len(rows[at]) >= width:
            break
    return max(
        candidates,
        key=lambda at: (_names_in(rows[at][:width]), len(rows[at]) == width, -at),
        default=order[0],
    )


def _names_in(cells: list[str]) -> int:
    return sum(bool(cell.strip()) and not is_number(cell) for cell in cells)


def _has_numbers(rows: list[list[str]]) -> bool:
    return any(is_number(cell) for row in rows for cell in row)


def _lacks_names(cells: list[str]) -> bool:
    """Are they all numbers, other than the 0, 1, 2, ... that pandas gives columns without names?"""
    named = [cell for cell in cells if cell.strip()]
    return not _names_in(cells) and (len(named) < 2 or named != [str(k) for k in range(len(named))])
