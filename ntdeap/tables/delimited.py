"""The rows of delimited text, as columns. Those of plain numbers are parsed, and the rest stay as written."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import compress, islice, zip_longest
from typing import Any

import numpy as np

from ntdeap.errors import NtdeapError, count_of
from ntdeap.tables.columns import NUMBER_BLANKS, text_of
from ntdeap.tables.layout import Layout, is_empty, split_rows
from ntdeap.tables.spelling import MARKS, are_months, is_number, is_padded, letters_of, parse_quantity
from ntdeap.tables.table import UNNAMED, Cells, Table

LARGE = 1_000_000  # bytes, from which pandas' parser repays the third of a second that its import takes
_BLANK_SPELLINGS = {*NUMBER_BLANKS, *map(str.upper, NUMBER_BLANKS), "NaN"}
_TO_PYTHON = {".": str.maketrans("_", "x"), ",": str.maketrans("_.,", "xx.")}  # it would read 1_000 and 1.000
_ENDS_IN_ZERO = re.compile(r"\d[.,]\d\d0(?!\d)")


class _Body:
    """The rows below the header. `filled` flags those that are not empty."""

    def __init__(self, layout: Layout) -> None:
        self.names, self.separator, self.first_row = layout.names, layout.separator, layout.header + 2
        above = split_rows(layout.data, layout.separator)
        list(islice(above, layout.header + 1))
        self.data = b"".join(layout.data.split(b"\n", above.line_num)[above.line_num :])
        self.width = max(map(len, layout.rows[layout.header :]))
        self.texts: list[Cells] = []  # of a small file

    def parse(self, numeric: set[int], decimal: str) -> list[Cells]:
        """The columns of the filled rows. Those that are to be `numeric` are numbers if they can be."""
        if len(self.data) > LARGE:
            return self._parse_large(numeric, decimal)
        rows = list(self._checked_rows())
        self.filled = np.array(list(map(bool, rows)))
        columns = zip_longest(self.names, *filter(None, rows), fillvalue="")
        self.texts = [np.array(cells[1:], object) for cells in columns]
        return [_parsed(cells, decimal) if k in numeric else cells for k, cells in enumerate(self.texts)]

    def written(self, positions: list[int]) -> dict[int, Cells]:
        if self.texts or not positions:
            return {k: self.texts[k] for k in positions}
        texts = self._frame(max(positions) + 1, usecols=positions, dtype=object, na_filter=False)
        return {k: texts[k].to_numpy()[self.filled] for k in positions}

    def _parse_large(self, numeric: set[int], decimal: str) -> list[Cells]:
        """pandas pads short rows, so any that end blank are read again."""
        texts = {k: object for k in range(self.width) if k not in numeric}
        blanks = dict.fromkeys(numeric, _BLANK_SPELLINGS)
        frame = self._frame(self.width, decimal=decimal, dtype=texts, na_values=blanks)
        last = max(k for k, name in enumerate(self.names) if name)
        blank = (frame.iloc[:, last:].isna() | frame.iloc[:, last:].eq("")).to_numpy()
        if self.data.count(b"\n") + 1 == len(frame):
            self.filled = ~blank[:, 0] & blank[:, len(self.names) - last :].all(axis=1)
            lines = b"".join(compress(io.BytesIO(self.data), (~self.filled).tolist()))
            numbers = (np.flatnonzero(~self.filled) + self.first_row).tolist()
            self.filled[~self.filled] = list(map(self._is_filled, numbers, split_rows(lines, self.separator)))
        else:
            self.filled = np.array(list(map(bool, self._checked_rows())))
        kept = slice(None) if self.filled.all() else self.filled  # a slice copies nothing
        columns = [frame[k].to_numpy()[kept] for k in range(self.width)]
        failed = self.written([k for k in numeric if columns[k].dtype.kind not in "fiu"])
        return [failed.get(k, cells) for k, cells in enumerate(columns)]

    def _frame(self, width: int, **options: Any) -> Any:
        import pandas as pd

        options |= {"sep": self.separator, "header": None, "names": range(width), "index_col": False}
        options |= {"skip_blank_lines": False, "skipinitialspace": True, "keep_default_na": False}
        if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):  # its default then lost a digit
            options["float_precision"] = "round_trip"
        # A first row that is empty would tell pandas that there is only one column.
        padded = self.separator.encode() * (width - 1) if self.data[:1] == b"\n" else b""
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                return pd.read_csv(io.BytesIO(padded + self.data), **options)
        except pd.errors.ParserError as error:
            sum(map(bool, self._checked_rows()))  # the first row that is at fault says more than pandas does
            raise NtdeapError(str(error).strip()) from None

    def _checked_rows(self) -> Iterator[list[str]]:
        """Each row's cells, or none if it is empty."""
        lines, start = self.data.decode().split("\n"), 0
        rows = split_rows(self.data + b"\n\n", self.separator)  # only an open quote reaches the added line
        for row, cells in enumerate(rows, self.first_row):
            spanned, start = lines[start : rows.line_num], rows.line_num
            if not spanned:
                break
            if start > len(lines) or (len(spanned) > 1 and self._are_rows(spanned, cells)):
                raise NtdeapError(
                    f"row {row}: a quote is never closed there, and takes in the rows below; "
                    'delete it, or write a lone " as """"'
                )
            yield cells if self._is_filled(row, cells) else []

    def _is_filled(self, row: int, cells: list[str]) -> bool:
        """With a cell too many or too few, the others may have moved."""
        width = len(self.names)
        if is_empty(cells):  # a lone blank cell is written in quotes, to tell it from an empty row
            return width == 1 and cells == [""] and b'""' in self.data
        if any(self.names[len(cells) :]) or not is_empty(cells[width:]):
            raise NtdeapError(f"row {row} has {count_of(len(cells), 'cell')} but the header has {width}")
        return True

    def _are_rows(self, spanned: list[str], cells: list[str]) -> bool:
        """A cell in quotes may span lines, but not lines that are themselves rows of the table."""
        width = len(self.names)
        whole = [parts for line in spanned if len(parts := line.split(self.separator)) >= width > 1]
        if any(map(is_number, cells)):
            whole = [parts for parts in whole if any(map(is_number, parts))]
        return 3 * len(whole) > 2 * len(spanned) or (width == 1 and is_number(spanned[1]))


def _parsed(cells: Cells, decimal: str) -> Cells:
    column = "\0".join(["nan" if cell in _BLANK_SPELLINGS else cell for cell in cells])
    texts = column.translate(_TO_PYTHON[decimal]).split("\0")  # cell by cell, this takes twice as long
    for kind in np.int64, np.float64:
        with suppress(ValueError, OverflowError):
            return np.array(texts, kind)
    return cells


def read_delimited(layout: Layout, decimal: str | None, **details: Any) -> Table:
    """The decimal mark is guessed from the sample, and checked on all rows. `details` are the `Table`'s."""
    body, names, typed = _Body(layout), layout.names, layout.typed
    samples = [layout.sampled(k) for k in range(len(names))]
    numeric = {k for k, cells in enumerate(samples) if all(map(_is_number_or_blank, cells[:20]))}
    votes = {} if decimal else {k: _needed_mark(cells[:200]) for k, cells in enumerate(samples)}
    guess = decimal or max(MARKS, key=list(votes.values()).count)
    parsed = zip(names, body.parse(numeric, guess), strict=False)
    columns = {k: cells for k, (name, cells) in enumerate(parsed) if name or _holds_anything(cells)}
    used, numbers = list(columns), np.arange(len(body.filled)) + body.first_row
    if not body.filled.any():
        raise NtdeapError("it has a header but no rows of data")
    columns |= _codes_and_months(body, columns)
    if not decimal:
        undecided = _marked_cells(body, {k: columns[k] for k in used if not votes[k]}, guess)
        votes |= {k: _needed_mark(texts) for k, texts in undecided.items()}
        doubtful = [(names[k], texts) for k, texts in undecided.items() if not votes[k]]
        usual = "." if layout.separator == "," or layout.aligned else None
        if (decimal := _settled_mark([*votes.values()], doubtful, usual)) != guess:
            return read_delimited(layout, decimal, **details)
    details |= {"row_numbers": numbers[body.filled], "spelling": lambda k: body.written([used[k]])[used[k]]}
    table = Table([names[k] or f"{UNNAMED}{k}" for k in used], [*columns.values()], decimal=guess, **details)
    table.empty_rows = np.setdiff1d(numbers[~body.filled], layout.skipped).astype(np.intp)
    headers, rows = {text_of(cell): cell for cell in typed}, (layout.header + 1, table.row_numbers[0])
    is_moved = rows != (1, 2) or used[-1] >= len(used)
    for k, name in zip(used, table.names, strict=True):
        cells = tuple(f"{letters_of(k)}{row}" for row in rows if is_moved)
        table.origins[name] = {"header": "" if name in typed else headers.get(name, ""), "cells": cells}
    return table


def _is_number_or_blank(text: str) -> bool:
    return text.lower() in NUMBER_BLANKS or is_number(text)


def _holds_anything(cells: Cells) -> bool:
    return any(cells) if cells.dtype == object else not np.isnan(cells).all()


def _different(cells: Cells) -> list[str]:
    return [text for text in map(text_of, dict.fromkeys(cells)) if text]


def _codes_and_months(body: _Body, columns: dict[int, Cells]) -> dict[int, Cells]:
    """The columns like `007` and `01.2020`, which only look like numbers, as they are written."""
    padded = [re.escape(lead).encode() + rb"0\d" for lead in {body.separator, "\n", " ", '"'}]
    if not re.match(rb"0\d", body.data) and not any(re.search(pattern, body.data) for pattern in padded):
        return {}
    numeric = {k: cells for k, cells in columns.items() if cells.dtype.kind in "fiu"}
    with np.errstate(invalid="ignore"):
        likely = [k for k, cells in numeric.items() if not (cells % 1 > 0).any() or not (cells > 13).any()]
    written = ((k, cells, _different(cells)) for k, cells in body.written(likely).items())
    return {k: cells for k, cells, texts in written if any(map(is_padded, texts)) or are_months(texts)}


def _marked_cells(body: _Body, columns: dict[int, Cells], mark: str) -> dict[int, list[str]]:
    """All the different cells of those columns that may hold a number with a point or a comma."""
    parsed = [k for k in columns if columns[k].dtype.kind == "f"] if mark.encode() in body.data else []
    written = columns | body.written(parsed)
    found = ((k, _different(cells)) for k, cells in written.items() if cells.dtype == object)
    return {k: texts for k, texts in found if any(re.search(r"\d[.,]\d", text) for text in texts)}


def _needed_mark(texts: list[str]) -> str | None:
    """The one mark under which most of a column is numbers, as with `2,5`. `1.680` alone settles nothing."""
    marked = [text for text in texts if "." in text or "," in text]
    if not marked or are_months(marked):
        return None
    if all(text.startswith(("$", "£")) for text in marked):  # written first only where the mark is a point
        return "."
    point, comma = (sum(parse_quantity(text, mark) is not None for text in marked) for mark in MARKS)
    if point == comma or 2 * max(point, comma) <= len(marked):
        return None
    return "." if point > comma else ","


def _settled_mark(votes: list[str | None], columns: list[tuple[str, list[str]]], usual: str | None) -> str:
    """The mark that most columns need, or else the `usual` one for the file's separator.

    `columns` has the name and the cells of those that need neither. One that reads both ways is refused
    unless the rest of the file, or custom, settles the mark and nothing in the column speaks against it.
    """
    needed = [vote for vote in votes if vote]
    mark = max(MARKS, key=needed.count)
    for name, texts in columns:
        doubtful = [text for text in texts if _reads_two_ways(text)]
        decimals = [text for text in doubtful if mark in text]
        customary = not needed and usual == mark and (decimals == doubtful or _looks_grouped(texts, ","))
        settled = len(set(needed)) == 1 or customary
        if doubtful and (not settled or (decimals and _looks_grouped(texts, mark))):
            raise NtdeapError(
                f"column {name!r}: {doubtful[0]!r} may have a decimal mark or a thousands mark; "
                "give the decimal mark with --decimal . or --decimal ,"
            )
    return mark


def _reads_two_ways(text: str) -> bool:
    if "." not in text and "," not in text:
        return False
    point, comma = (parse_quantity(text, mark) for mark in MARKS)
    return bool(point and comma and point != comma)


def _looks_grouped(texts: list[str], mark: str) -> bool:
    """Whatever keeps the last zero of 1.680 as a decimal would also write 900 as 900.000.

    Nor would the numbers with decimals all be small, and the whole ones all in the hundreds.
    """
    marked = [text for text in texts if mark in text]
    plain = (parse_quantity(text, mark) for text in texts if mark not in text)
    whole = [abs(found.value) for found in plain if found and found.value]
    if not (marked and whole) or any(map(_ENDS_IN_ZERO.search, marked)):
        return bool(marked and whole)
    sizes = [abs(n.value) for text in marked if _reads_two_ways(text) and (n := parse_quantity(text, mark))]
    return len(sizes) == len(marked) and bool(10 * np.median(sizes) < np.median(whole) <= max(whole) < 1000)
