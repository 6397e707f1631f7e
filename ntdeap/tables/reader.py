"""The one place where a file becomes a `Table`."""

import csv
import io
import re
from collections.abc import Collection
from itertools import islice
from os import PathLike
from typing import Any

import numpy as np

from ntdeap.errors import NtdeapError, require_count
from ntdeap.files.json_checks import within
from ntdeap.tables import sources
from ntdeap.tables.checks import refuse_summaries
from ntdeap.tables.delimited import read_delimited
from ntdeap.tables.inputs import as_table
from ntdeap.tables.layout import MAX_COLUMNS, SEPARATORS, find_layout
from ntdeap.tables.table import Table

HEADER_CHARACTERS = 1_000_000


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
    source = "standard input" if path == sources.STANDARD_INPUT else str(path)
    notes: list[str] = []
    require_count("the number of lines to skip", skip, 0)
    with within(source):
        raw = sources.read_bytes(str(path))
        is_workbook = raw.startswith(sources.WORKBOOKS)
        if sheet is not None and not is_workbook:
            raise NtdeapError("it is not a workbook, so it has no sheets")
        if raw.startswith(sources.PARQUET) and b"\0" in raw:
            table = _read_parquet(raw, source, decimal=decimal or ".", blanks=blanks)
        else:
            if is_workbook:
                decimal = decimal or "."
                text = sources.sheet_text(raw, sheet, expected, decimal, notes)
            else:
                text = sources.decode(raw, encoding, notes)
            data = sources.tidy(text, skip)
            top = text[:HEADER_CHARACTERS].removeprefix("\ufeff")
            del raw, text
            try:
                layout = find_layout(data, expected, "\t" if is_workbook else SEPARATORS, notes)
                lines = islice(io.StringIO(top, newline=None), layout.header, layout.header + 1)
                typed = next(csv.reader(lines, delimiter=layout.separator), [])
                table = read_delimited(layout, decimal, typed, source=source, blanks=blanks)
            except csv.Error as error:
                raise NtdeapError(f"it is not a table, or a quote is never closed ({error})") from None
        refuse_summaries(table)
        table.date_format = date_format or ""
        try:
            if date_format and not any(map(table.has_date_format, table.names)):
                raise NtdeapError("no column has such dates")
        except (ValueError, re.error) as error:
            raise NtdeapError(f"the date format {date_format!r}: {error}") from None
    table.notes = [f"{source}: {text}" for text in notes]
    return table


def _read_parquet(raw: bytes, source: str, **details: Any) -> Table:
    found = as_table(sources.parquet_frame(raw), source)
    if not found.n_rows:
        raise NtdeapError("it has no rows of data")
    if len(found.names) > MAX_COLUMNS:
        raise NtdeapError(f"it has {len(found.names):,} columns; the limit is {MAX_COLUMNS:,}")
    details |= {"row_numbers": np.arange(1, found.n_rows + 1), "categories": found.categories}
    return Table(found.names, found.columns, source=source, **details)
