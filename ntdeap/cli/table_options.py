"""The options of every command that reads a table."""

import argparse
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ntdeap.tables import Table


def add_table_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the table").add_argument
    add("--decimal", choices=".,", metavar="MARK", help="the decimal mark, where the file leaves it open")
    add("--encoding", metavar="NAME", help="the encoding, if not UTF-8, UTF-16 or Windows-1252")


def open_table(path: str, args: argparse.Namespace) -> "Table":
    from ntdeap.tables import read_table

    return read_table(path, args.decimal, args.encoding)


def note(text: str) -> None:
    """Tell the user of a choice made for them, without disturbing standard output."""
    print(f"note: {text}", file=sys.stderr)


def count_of(count: int, thing: str) -> str:
    return f"{count:,} {thing}" + ("" if count == 1 else "s")
