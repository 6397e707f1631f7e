"""The one place where a file becomes a `Table`."""

import bz2
import csv
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, require_count, unknown_name
from ntdeap.files.json_checks import within
from ntdeap.tables.columns import text_of
from ntdeap.tables.delimited import read_delimited
from ntdeap.tables.inputs import as_table
from ntdeap.tables.layout import MAX_COLUMNS, SEPARATORS, find_layout, tabbed
from ntdeap.tables.spelling import folded, is_quantity
from ntdeap.tables.table import Table

_PARQUET, _WORKBOOKS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DECOMPRESSORS = {b"\x1f\x8b": gzip, b"\xfd7zXZ\0": lzma} | {b"BZh%d1AY" % k: bz2 for k in range(1, 10)}
_TOTAL = re.compile(r"(grand )?(totals?|totale|totaal|sum|summe|gesamt|suma|итого|合計|合计):?", re.I)
_MEAN = re.compile(r"(means?|averages?|avg|mittelwert|moyenne|media|média|promedio|среднее|平均)[.:]?", re.I)
FOOTER_ROWS = 8
CHECKED_ROWS, CHECKED_COLUMNS = 5_000, 20


def read_table(
    path: str | PathLike[str],
    decimal: str | None = None,
    encoding: str | None = None,
    *,
    sheet: str | None = None,
    blanks: Collection[str] = (),
    expected: Collection[str] = (),
    skip: int = 0,
    date_format: str | None = None,
) -> Table:
    """Read delimited or aligned text, a workbook or Parquet, compressed or not; "-" is standard input.

    `decimal` is the decimal mark, `encoding` that of the text, and `sheet` a workbook's sheet. `blanks` are
    further marks for a missing number. `expected` are names that the header should hold, which tell it from
    other rows of words. `skip` is the number of lines above the header, and `date_format` the dates' form in
    the codes of `strptime`; by default both are found. The table's `notes` list what was assumed.
    """
    source, notes = "standard input" if path == "-" else str(path), list[str]()
    require_count("the number of lines to skip", skip, 0)
    with within(source):
        content: Any = _decompressed(sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes())
        is_workbook = content.startswith(_WORKBOOKS)
        if sheet is not None and not is_workbook:
            raise NtdeapError("it is not a workbook, so it has no sheets")
        if content.startswith(_PARQUET) and b"\0" in content:
            table = _read_parquet(content, source=source, decimal=decimal or ".", blanks=blanks)
        else:
            if is_workbook:
                content = _sheet_text(content, sheet, expected, decimal := decimal or ".", notes)
            else:
                content = _decoded(content, encoding, notes)
            try:
                layout = find_layout(content, skip, expected, "\t" if is_workbook else SEPARATORS, notes)
                del content  # a large file is not held twice
                table = read_delimited(layout, decimal, source=source, blanks=blanks)
            except csv.Error as error:
                raise NtdeapError(f"it is not a table, or a quote is never closed ({error})") from None
        _refuse_summaries(table)
        table.date_format = date_format or ""
        try:
            if date_format and not any(map(table.has_date_format, table.names)):
                raise NtdeapError("no column has such dates")
        except (ValueError, re.error) as error:
            raise NtdeapError(f"the date format {date_format!r}: {error}") from None
    table.notes = [f"{source}: {text}" for text in notes]
    return table


def _decompressed(raw: bytes) -> bytes:
    library = next((library for start, library in _DECOMPRESSORS.items() if raw.startswith(start)), None)
    try:
        return library.decompress(raw) if library else raw
    except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error) as error:
        raise NtdeapError(f"it is compressed, and damaged or cut short ({error})") from None


def _decoded(raw: bytes, encoding: str | None, notes: list[str]) -> str:
    from ftfy import guess_bytes

    try:
        text, used = (raw.decode(encoding), encoding) if encoding else guess_bytes(raw)
    except (LookupError, UnicodeError) as error:
        raise NtdeapError(f"cannot read it as {encoding or 'text'}: {error}") from None
    if not encoding and not used.startswith("utf-8"):
        notes.append(f"read as {used.removeprefix('sloppy-')}; if its text looks wrong, give --encoding")
    return text.removeprefix("\ufeff")


def _sheet_text(raw: bytes, sheet: str | None, expected: Collection[str], mark: str, notes: list[str]) -> str:
    """One sheet as tab-separated text, so that it is read by the same rules as any other file.

    With none named, it is the first visible one that has the `expected` names in a row, or else the longest.
    """
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    rows: list[list[Any]] = []
    name, wanted = "", set(map(folded, expected))
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        if sheet is not None and sheet not in book.sheet_names:
            raise unknown_name("sheet", sheet, book.sheet_names)
        visible = [it.name for it in book.sheets_metadata if it.visible == SheetVisibleEnum.Visible]
        for candidate in visible if sheet is None else [sheet]:
            found = _unmerged(book, candidate)
            has_names = wanted and any(wanted <= {folded(str(cell)) for cell in row} for row in found[:100])
            if has_names or not name or len(found) > len(rows):
                name, rows = candidate, found
            if has_names:
                break
    except CalamineError as error:
        raise NtdeapError(f"it is an archive or a damaged or locked workbook ({error})") from None
    if sheet is None and len(visible) > 1:
        others = ", ".join(repr(other) for other in visible if other != name)
        notes.append(f"read the sheet {name!r}; --sheet takes another: {others}")
    return tabbed((_cell_text(cell, mark) for cell in row) for row in rows)


def _unmerged(book: Any, name: str) -> list[list[Any]]:
    """The rows, with a merged cell's value in each that it covers. Words that run across are only a title."""
    from python_calamine import CalamineError

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges or ()
    except CalamineError:  # it cannot list those of an ODS file
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), ()
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, right) in merged:
        for row in rows[top : bottom + 1] if rows and left < len(rows[0]) else ():
            value = rows[top][left]
            end = left + 1 if isinstance(value, str) else min(right + 1, len(row))
            row[left:end] = [value] * (end - left)
    return rows


def _cell_text(cell: object, decimal: str) -> str:
    """As a spreadsheet would write it to CSV. An error cell has its text, such as #DIV/0!, as `value`."""
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(getattr(cell, "value", cell))


def _read_parquet(raw: bytes, **details: Any) -> Table:
    try:
        import pyarrow.parquet
    except ImportError:
        raise NtdeapError("reading Parquet needs pyarrow: pip install 'ntdeap[parquet]'") from None
    try:
        frame = pyarrow.parquet.ParquetFile(io.BytesIO(raw)).read(use_threads=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise NtdeapError(f"it is a damaged Parquet file ({error})") from None
    # pandas stores an index that has no name under this one.
    found = as_table(frame.drop_columns([n for n in frame.column_names if n.startswith("__index_level_")]))
    if not found.n_rows:
        raise NtdeapError("it has no rows of data")
    if len(found.names) > MAX_COLUMNS:
        raise NtdeapError(f"it has {len(found.names):,} columns; the limit is {MAX_COLUMNS:,}")
    details |= {"row_numbers": np.arange(1, found.n_rows + 1), "categories": found.categories}
    return Table(found.names, found.columns, **details)


def _refuse_summaries(table: Table) -> None:
    """Totals and means in the first row or the last few, and subtotals anywhere, would be learnt as data."""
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
