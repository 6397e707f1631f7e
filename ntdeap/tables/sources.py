"""From a path to what it holds: bytes, the text that they spell, or a workbook's cells."""

import bz2
import csv
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from ntdeap.errors import NtdeapError, unknown_name
from ntdeap.tables.columns import normalised
from ntdeap.tables.spelling import folded

STANDARD_INPUT = "-"
PARQUET, WORKBOOKS = b"PAR1", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DECOMPRESSORS = {b"\x1f\x8b": gzip, b"\xfd7zXZ\0": lzma} | {b"BZh%d1AY" % k: bz2 for k in range(1, 10)}


def read_bytes(path: str) -> bytes:
    raw = sys.stdin.buffer.read() if path == STANDARD_INPUT else Path(path).read_bytes()
    for start, library in _DECOMPRESSORS.items():
        if raw.startswith(start):
            try:
                return library.decompress(raw)
            except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error) as error:
                raise NtdeapError(f"it is compressed, and damaged or cut short ({error})") from None
    return raw


def decode(raw: bytes, encoding: str | None, notes: list[str]) -> str:
    from ftfy import guess_bytes

    try:
        text, used = (raw.decode(encoding), encoding) if encoding else guess_bytes(raw)
    except (LookupError, UnicodeError) as error:
        raise NtdeapError(f"cannot read it as {encoding or 'text'}: {error}") from None
    if not encoding and not used.startswith("utf-8"):
        notes.append(f"read as {used.removeprefix('sloppy-')}; if its text looks wrong, give --encoding")
    return text


def tidy(text: str, skip: int = 0) -> bytes:
    """UTF-8 with one kind of line end, of space and of accent. The first `skip` lines are emptied."""
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise NtdeapError(f"line {line} holds a NUL byte, so this is not a text table or needs --encoding")
    data = normalised(text.removeprefix("\ufeff")).encode(errors="replace")
    *skipped, rest = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n").rstrip(b"\n ").split(b"\n", skip)
    return b"\n" * skip + rest if len(skipped) == skip else b""


def tabbed(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue()


def sheet_text(
    raw: bytes, sheet: str | None, expected: Collection[str], decimal: str, notes: list[str]
) -> str:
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
            has_names = bool(wanted) and any(
                wanted <= {folded(str(cell)) for cell in row} for row in found[:100]
            )
            if has_names or not name or len(found) > len(rows):
                name, rows = candidate, found
            if has_names:
                break
    except CalamineError as error:
        raise NtdeapError(f"it is an archive or a damaged or locked workbook ({error})") from None
    if sheet is None and len(visible) > 1:
        others = ", ".join(repr(other) for other in visible if other != name)
        notes.append(f"read the sheet {name!r}; --sheet takes another: {others}")
    return tabbed((_cell_text(cell, decimal) for cell in row) for row in rows)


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


def parquet_frame(raw: bytes) -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise NtdeapError("reading Parquet needs pyarrow: pip install 'ntdeap[parquet]'") from None
    try:
        frame = pyarrow.parquet.ParquetFile(io.BytesIO(raw)).read(use_threads=False)
    except (pyarrow.ArrowException, OSError) as error:
        raise NtdeapError(f"it is a damaged Parquet file ({error})") from None
    # pandas stores an index that has no name under this one.
    return frame.drop_columns([name for name in frame.column_names if name.startswith("__index_level_")])
