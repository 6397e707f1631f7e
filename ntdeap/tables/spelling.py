"""How people write numbers, dates and column names."""

import re
import unicodedata
from collections.abc import Iterable

from ntdeap.errors import NtdeapError


def _number_pattern(decimal: str, groups: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}})+"
    return re.compile(rf"[+-]?(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?")


_NUMBERS = {".": _number_pattern(".", ", '’"), ",": _number_pattern(",", ". '’")}
_TO_PYTHON = {".": str.maketrans("", "", ", '’"), ",": str.maketrans(",", ".", ". '’")}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}(?!\d)|\d{{4}}[-/]\d\d?$|\d\d?[-/]\d{{4}}$"
    rf"|\d{{4}}[- ]?[qwm]\d\d?$|q\d[- ]\d{{4}}$|\d\d?:\d\d|\d{{1,4}}\.?[- ]{_MONTH}|{_MONTH}[- ]\d)"
)
_DECORATED = re.compile(r"[^\w\s]{0,2} ?\d[\d.,' ]{0,30}(?:[^\d\s]{1,8}\d?)?|[A-Za-z]{3} \d[\d.,]{0,30}")


def parse_number(text: str, decimal: str = ".") -> float | None:
    """The number that `text` spells, with any marks between its thousands; None if it spells none."""
    text = text.strip().replace("−", "-")
    return float(text.translate(_TO_PYTHON[decimal])) if _NUMBERS[decimal].fullmatch(text) else None


def is_number(text: str) -> bool:
    return any(parse_number(text, decimal) is not None for decimal in _NUMBERS)


def is_date(level: str) -> bool:
    return _DATE.match(level) is not None


def is_decorated_number(level: str) -> bool:
    """Like `$5`, `12 kg` or `(3.5)`."""
    return _DECORATED.fullmatch(level) is not None


def decimal_mark(rows: Iterable[tuple[int, list[str]]], separator: str) -> str:
    """The mark that most of the numbers in some numbered rows need. `1.234` alone settles nothing."""
    votes = dict.fromkeys(_NUMBERS, 0)
    doubt = None
    for row, cells in rows:
        for cell in cells:
            if "." not in cell and "," not in cell:
                continue
            marks = [mark for mark in votes if parse_number(cell, mark) is not None]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks and not doubt and (separator != "," or "," in cell):
                doubt = f"row {row}: {cell.strip()!r} may have a decimal mark or a thousands mark"
    if doubt and votes["."] == votes[","]:
        raise NtdeapError(f"{doubt}; give the decimal mark with --decimal . or --decimal ,")
    return max(votes, key=votes.__getitem__)


def folded(name: str) -> str:
    """A column's name without what differs from one typist or program to the next."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def words_of(name: str) -> list[str]:
    """`customerID` and `customer_id` are both "customer" and "id"."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
