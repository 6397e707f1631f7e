"""The options by which a user says what they know of the formula."""

import argparse
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ntdeap.errors import NtdeapError

if TYPE_CHECKING:
    from ntdeap.knowledge.known import Knowledge
    from ntdeap.tables import Table


def add_knowledge_options(parser: argparse.ArgumentParser) -> None:
    template = 'fit this, as in "Vmax*S/(Km + S)", or the best of several; f(a, b) is left to the search'
    add = add_template_options(parser, template)
    add_many = partial(_add_many, add)
    add_many("--derived", "FORMULA", 'report this function of the constants, as in "log(2)/k"')
    add_many("--start", "FORMULA", "fit this, and let the search begin from it")
    add("--sigma", metavar="COLUMN", help="the target's error bars, as standard deviations")
    add("--experiments", metavar="COLUMN", help="find which constants differ between this column's levels")
    add_many("--rising", "COLUMN", "the target never falls as this column rises")
    add_many("--falling", "COLUMN", "the target never rises as this column rises")
    add("--positive", action="store_true", help="the target is never negative")


def add_template_options(parser: argparse.ArgumentParser, template: str) -> Any:
    """`template` says what one is. Returns the group's `add_argument`, for a command to add its own."""
    add = parser.add_argument_group("what you know").add_argument
    _add_many(add, "--template", "FORMULA", template, default=None)
    _add_many(add, "--bound", "NAME=LOW:HIGH", "keep a constant within these, as in k=0:", type=_bound)
    _add_many(
        add, "--units", "COLUMN=UNIT", 'as in "g=m/s**2"; the word headers reads names like "length [m]"'
    )
    return add


def _add_many(add: Any, option: str, metavar: str, text: str, **more: Any) -> None:
    more.setdefault("default", [])
    add(option, action="append", metavar=metavar, help=f"{text}; repeat for more", **more)


def _bound(text: str) -> tuple[str, tuple[float | None, ...]]:
    name, _, ends = text.rpartition("=")
    with suppress(ValueError):
        if name.strip() and ends.count(":") == 1:
            return name.strip(), tuple(float(end) if end.strip() else None for end in ends.split(":"))
    raise argparse.ArgumentTypeError(f"write NAME=LOW:HIGH, where one end may be left out, not {text!r}")


def allows_classes(args: argparse.Namespace, count: int) -> bool:
    """Whether what the user knows makes sense for that many classes. If not, whole numbers are a quantity."""
    one_formula = any("\n" not in text.strip() for text in args.template or ())
    one_formula |= args.experiments is not None
    is_for_two = one_formula or args.rising or args.falling or args.units
    return not (args.positive or args.sigma or (count > 2 and is_for_two))


def given_units(args: argparse.Namespace, table: "Table") -> dict[str, str] | None:
    from ntdeap.estimators.units import units_in_headers

    found = units_in_headers(table.names) if "headers" in args.units else {}
    for column, sign, unit in (text.rpartition("=") for text in args.units if text != "headers"):
        if not sign:
            raise NtdeapError(f"--units takes COLUMN=UNIT or the word headers, not {unit!r}")
        found[table.names[table.position(column)]] = unit
    return found or None


def knowledge_of(args: argparse.Namespace) -> "Knowledge":
    from ntdeap.knowledge.known import Knowledge

    for column in set(args.rising) & set(args.falling):
        raise NtdeapError(f"column {column!r} is given to --rising and again to --falling")
    monotonic = dict.fromkeys(args.rising, 1) | dict.fromkeys(args.falling, -1)
    return Knowledge(args.template, monotonic, args.positive, args.start, dict(args.bound), args.experiments)
