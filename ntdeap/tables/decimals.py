"""Which of the point and the comma is a file's decimal mark."""

import re
from collections.abc import Iterable, Sequence
from statistics import median

from ntdeap.errors import NtdeapError
from ntdeap.tables.spelling import MARKS, are_months, parse_quantity

_ENDS_IN_ZERO = re.compile(r"\d[.,]\d\d0(?!\d)")


def needed_mark(texts: Sequence[str]) -> str | None:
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


def settle_mark(
    votes: Iterable[str | None], columns: Iterable[tuple[str, list[str]]], usual: str | None
) -> str:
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


def _looks_grouped(texts: Sequence[str], mark: str) -> bool:
    """Whatever keeps the last zero of 1.680 as a decimal would also write 900 as 900.000.

    Nor would the numbers with decimals all be small, and the whole ones all in the hundreds.
    """
    marked = [text for text in texts if mark in text]
    plain = (parse_quantity(text, mark) for text in texts if mark not in text)
    whole = [abs(found.value) for found in plain if found and found.value]
    if not (marked and whole) or any(map(_ENDS_IN_ZERO.search, marked)):
        return bool(marked and whole)
    sizes = [abs(n.value) for text in marked if _reads_two_ways(text) and (n := parse_quantity(text, mark))]
    return len(sizes) == len(marked) and 10 * median(sizes) < median(whole) <= max(whole) < 1000
