"""The table that a command reads, the columns that its options name, and the table that it writes."""

import argparse
import csv
import io
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ntdeap.cli.output import note
from ntdeap.errors import NtdeapError
from ntdeap.files.atomic import write_atomically
from ntdeap.model.fitted import Label
from ntdeap.tables import Table, read_table
from ntdeap.tables.spelling import is_number


def open_table(path: str, args: argparse.Namespace, expected: Collection[str] = ()) -> Table:
    """Read a table, and say what that assumed. `expected` are names that its header should hold."""
    options = {"sheet": args.sheet, "blanks": args.blank, "skip": args.skip, "date_format": args.date_format}
    table = read_table(path, args.decimal, args.encoding, expected=expected, **options)
    note(*table.notes)
    return table


def spelt(table: Table, *names: str | None) -> list[str]:
    """Those that are given, as the file spells them."""
    return [table.names[table.position(name)] for name in names if name is not None]


def error_bars(table: Table, name: str, rows: np.ndarray) -> np.ndarray:
    bars = table.numbers(name)[rows]
    if not (bars > 0).all():
        raise table.fault(name, rows[(bars > 0).argmin()], "an error bar must be a number above 0")
    return bars


def grouped_rows(table: Table, names: list[str]) -> list[Any]:
    """The rows of each recording that those columns tell apart, in the order of their first rows."""
    import pandas as pd

    codes = [table.levels(name)[0] for name in names]
    for name, own in zip(names, codes, strict=True):
        for row in np.flatnonzero(own == 0).tolist():
            raise table.fault(name, row, "it is blank")
    rows = np.arange(table.n_rows)
    return sorted(pd.Series(rows).groupby(codes).indices.values(), key=min) if codes and len(rows) else [rows]


def given_units(args: argparse.Namespace, table: Table) -> dict[str, str] | None:
    from ntdeap.estimators.units import units_in_headers

    found = units_in_headers(table.names) if "headers" in args.units else {}
    for column, sign, unit in (text.rpartition("=") for text in args.units if text != "headers"):
        if not sign:
            raise NtdeapError(f"--units takes COLUMN=UNIT or the word headers, not {unit!r}")
        found[table.names[table.position(column)]] = unit
    return found or None


def write_csv(columns: Mapping[str, Sequence[Any]], path: str | None) -> None:
    """To a file, or else to standard output."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))
    if path:
        write_atomically(path, text.getvalue())
    else:
        sys.stdout.buffer.write(text.getvalue().encode())  # UTF-8 in any locale, as a file is


def as_cell(label: Label) -> Label:
    """A spreadsheet would run a label such as `=A1`; behind an apostrophe it stays text."""
    if isinstance(label, str) and label.lstrip().startswith(("=", "+", "-", "@")):
        return "'" + label if label.strip("+- ") and not is_number(label) else label
    return label
