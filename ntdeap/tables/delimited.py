"""The rows of delimited text, as columns. Those of plain numbers are parsed, and the rest stay as written."""

import io
import re
import warnings
from itertools import compress, islice
from typing import Any

import numpy as np

from ntdeap.errors import NtdeapError, count_of
from ntdeap.tables.columns import NUMBER_BLANKS, text_of
from ntdeap.tables.layout import Layout, is_empty, split_rows
from ntdeap.tables.spelling import MARKS, are_months, is_number, is_padded, letters_of, parse_quantity
from ntdeap.tables.table import UNNAMED, Cells, Table

_BLANK_SPELLINGS = sorted({*NUMBER_BLANKS, *map(str.upper, NUMBER_BLANKS), "NaN"})
_ENDS_IN_ZERO = re.compile(r"\d[.,]\d\d0(?!\d)")


class _Body:
    """The rows below the header."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.names, self.first_row = layout, layout.names, layout.header + 2
        above = split_rows(layout.data, layout.separator)
        list(islice(above, layout.header + 1))
        self.data = b"".join(layout.data.split(b"\n", above.line_num)[above.line_num :])
        self.kept: Any = slice(None)

    def parse(self, numeric: set[int], decimal: str) -> Any:
        import pandas as pd

        try:
            if not sum(self._check_cells(row, cells) for row, cells in self.layout.body):
                raise NtdeapError("it has a header but no rows of data")
            width = max(len(self.names), *(len(cells) for _, cells in self.layout.body))
            frame = self._frame(
                width,
                decimal=decimal,
                dtype={k: object for k in range(width) if k not in numeric},
                na_values={k: _BLANK_SPELLINGS if k in numeric else [""] for k in range(width)},
            )
        except (pd.errors.ParserError, NtdeapError) as error:
            # The first row that is at fault says more than pandas does.
            self._check_quotes()
            for row, cells in enumerate(split_rows(self.data, self.layout.separator), self.first_row):
                self._check_cells(row, cells)
            cause = "a quote is never closed" if "EOF inside" in str(error) else str(error).strip()
            raise NtdeapError(cause) from None
        self.kept = self._filled_rows(frame)
        return frame

    def written(self, positions: list[int]) -> dict[int, Cells]:
        if not positions:
            return {}
        texts = self._frame(max(positions) + 1, usecols=positions, dtype=object, na_filter=False)
        return {k: texts[k].to_numpy()[self.kept] for k in positions}

    def _frame(self, width: int, **options: Any) -> Any:
        import pandas as pd

        options |= {"sep": self.layout.separator, "header": None, "names": range(width), "index_col": False}
        options |= {"skip_blank_lines": False, "skipinitialspace": True, "keep_default_na": False}
        if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):  # its default then lost a digit
            options["float_precision"] = "round_trip"
        # A first row that is empty would tell pandas that there is only one column.
        padded = self.layout.separator.encode() * (width - 1) if self.data[:1] == b"\n" else b""
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(io.BytesIO(padded + self.data), **options)

    def _filled_rows(self, frame: Any) -> Any:
        """An index of the rows that are not empty. pandas pads short rows, so any that end blank are read."""
        names, separator = self.names, self.layout.separator
        cells_span_lines = self.data.count(b"\n") + 1 != len(frame)
        if cells_span_lines:
            self._check_quotes()
        last = max(k for k, name in enumerate(names) if name)
        doubtful = (frame[last].isna() | frame.iloc[:, len(names) :].notna().any(axis=1)).to_numpy()
        if not doubtful.any():
            return slice(None)
        if cells_span_lines:
            rows = compress(split_rows(self.data, separator), doubtful.tolist())
        else:
            rows = split_rows(b"".join(compress(io.BytesIO(self.data), doubtful.tolist())), separator)
        numbers = (np.flatnonzero(doubtful) + self.first_row).tolist()
        filled = ~doubtful
        # A lone blank cell is written in quotes, to tell it from an empty row.
        filled[doubtful] = [
            self._check_cells(row, cells) or (len(names) == 1 and cells == [""] and b'""' in self.data)
            for row, cells in zip(numbers, rows, strict=True)
        ]
        return slice(None) if filled.all() else filled

    def _check_cells(self, row: int, cells: list[str]) -> bool:
        """Whether the row holds anything. With a cell too many or too few, the others may have moved."""
        width = len(self.names)
        if not is_empty(cells) and (any(self.names[len(cells) :]) or not is_empty(cells[width:])):
            raise NtdeapError(f"row {row} has {count_of(len(cells), 'cell')} but the header has {width}")
        return not is_empty(cells)

    def _check_quotes(self) -> None:
        """A cell in quotes may span lines, but not lines that are themselves rows of the table."""
        separator, width = self.layout.separator, len(self.names)
        rows, lines, start = split_rows(self.data, separator), self.data.decode().split("\n"), 0
        for row, cells in enumerate(rows, self.first_row):
            spanned, start = lines[start : rows.line_num], rows.line_num
            if len(spanned) < 2:
                continue
            whole = [parts for line in spanned if len(parts := line.split(separator)) >= width > 1]
            if any(map(is_number, cells)):
                whole = [parts for parts in whole if any(map(is_number, parts))]
            if 3 * len(whole) > 2 * len(spanned) or (width == 1 and is_number(spanned[1])):
                raise NtdeapError(
                    f"row {row}: a quote is never closed there, and takes in the rows below; "
                    'delete it, or write a lone " as """"'
                )


def read_delimited(layout: Layout, decimal: str | None, **details: Any) -> Table:
    """The decimal mark is guessed from the sample, and checked on all rows. `details` are the `Table`'s."""
    body, names, typed = _Body(layout), layout.names, layout.typed
    samples = [layout.sampled(k) for k in range(len(names))]
    numeric = {k for k, cells in enumerate(samples) if all(map(_is_number_or_blank, cells[:20]))}
    votes = {} if decimal else {k: _needed_mark(cells[:200]) for k, cells in enumerate(samples)}
    guess = decimal or max(MARKS, key=list(votes.values()).count)
    frame = body.parse(numeric, guess)
    used = [k for k, name in enumerate(names) if name or frame[k].notna().any()]
    columns = {k: frame[k].to_numpy()[body.kept] for k in used}
    numbers = np.arange(body.first_row, body.first_row + len(frame))
    del frame
    columns |= body.written([k for k in used if k in numeric and columns[k].dtype.kind not in "fiu"])
    columns |= _codes_and_months(body, columns)
    if not decimal:
        undecided = _marked_cells(body, {k: columns[k] for k in used if not votes[k]}, guess)
        votes |= {k: _needed_mark(texts) for k, texts in undecided.items()}
        doubtful = [(names[k], texts) for k, texts in undecided.items() if not votes[k]]
        usual = "." if layout.separator == "," or layout.aligned else None
        if (decimal := _settled_mark([*votes.values()], doubtful, usual)) != guess:
            return read_delimited(layout, decimal, **details)
    details |= {"row_numbers": numbers[body.kept], "spelling": lambda k: body.written([used[k]])[used[k]]}
    table = Table([names[k] or f"{UNNAMED}{k}" for k in used], [*columns.values()], decimal=guess, **details)
    if len(numbers) > table.n_rows:
        table.empty_rows = np.setdiff1d(numbers[~body.kept], layout.skipped)
    headers, rows = {text_of(cell): cell for cell in typed}, (layout.header + 1, table.row_numbers[0])
    is_moved = rows != (1, 2) or used[-1] >= len(used)
    for k, name in zip(used, table.names, strict=True):
        cells = tuple(f"{letters_of(k)}{row}" for row in rows if is_moved)
        table.origins[name] = {"header": "" if name in typed else headers.get(name, ""), "cells": cells}
    return table


def _is_number_or_blank(text: str) -> bool:
    return text.lower() in NUMBER_BLANKS or is_number(text)


def _different(cells: Cells) -> list[str]:
    import pandas as pd

    return [text for text in map(text_of, pd.unique(cells)) if text]


def _codes_and_months(body: _Body, columns: dict[int, Cells]) -> dict[int, Cells]:
    """The columns like `007` and `01.2020`, which only look like numbers, as they are written."""
    padded = [re.escape(lead).encode() + rb"0\d" for lead in {body.layout.separator, "\n", " ", '"'}]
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
