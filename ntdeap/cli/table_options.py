"""The options of every command that reads a table."""

import argparse
import sys
from collections.abc import Collection

import ntdeap


def add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the table").add_argument
    add("--sheet", metavar="NAME", help="a workbook's sheet (default: the first that fits, or the longest)")
    add("--decimal", choices=".,", metavar="MARK", help="the decimal mark, where the file leaves it open")
    add("--encoding", metavar="NAME", help="the encoding, if not UTF-8, UTF-16 or Windows-1252")
    add("--skip", type=int, default=0, metavar="N", help="the number of lines above the header")
    add("--date-format", metavar="FORMAT", help="the form of the dates, like %%d/%%m/%%y, if it is in doubt")
    add("--blank", action="append", default=[], metavar="MARK", help="a mark for a missing number, like ND")


def open_table(path: str, args: argparse.Namespace, expected: Collection[str] = ()) -> "ntdeap.tables.Table":
    """Read a table, and say what that assumed. `expected` are names that its header should hold."""
    options = {"sheet": args.sheet, "blanks": args.blank, "skip": args.skip, "date_format": args.date_format}
    table = ntdeap.tables.read_table(path, args.decimal, args.encoding, expected=expected, **options)
    for text in table.notes:
        note(text)
    return table


def note(text: str) -> None:
    """Tell the user of a choice made for them, without disturbing standard output."""
    print(f"note: {text}", file=sys.stderr)
