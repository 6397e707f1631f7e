"""How people write numbers, dates, levels and column names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

MARKS = ".,"
PERCENT = "%"


def _number_pattern(decimal: str, groups: str) -> str:
    whole = rf"[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}}|[0-9]+"
    return rf"(?:(?:{whole})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"


_CURRENCY = r"[A-Z]{0,2}[$¢£¥\u20a0-\u20c0]|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|SEK|NOK|DKK|PLN|BRL"
_UNIT = r"[%‰°]|°? ?[^\W\d_]{1,8}[23]?(?:/[^\W\d_]{1,4}[23]?)?"
_GROUPS = {".": ", '’", ",": ". '’"}
_QUANTITIES = {
    mark: re.compile(
        rf"(?P<sign>[+-]?)(?:(?P<before>{_CURRENCY}) ?(?P<inner>[+-]?))?"
        rf"(?P<digits>(?>{_number_pattern(mark, groups)})) ?(?P<after>{_CURRENCY}|{_UNIT})?"
    )
    for mark, groups in _GROUPS.items()
}
_TO_PYTHON = {mark: str.maketrans(mark, ".", groups) for mark, groups in _GROUPS.items()}
_TO_ASCII = str.maketrans("０１２３４５６７８９．，－＋％−–\xa0\u202f", "0123456789.,-+%--  ")
_MONTHS = "january february march april may june july august september october november december"
_MONTH = rf"(?:sept|{'|'.join(f'{month[:3]}(?:{month[3:]})?' for month in _MONTHS.split())})\b\.?"
_YEAR, _PART = r"[12]\d{3}", r"(?:[hq]|m|k?w)\d\d?"
_DATE = re.compile(
    rf"(?:[a-z]{{3,9}},? )?(?:(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){{1,2}})(?!\d)"
    rf"|\d{{4}}[-/]\d\d?$|\d\d?[-/]\d{{4}}$|\d\d?:[0-5]\d(?!\d)|\d{{1,4}}\.?[- ]{_MONTH}|{_MONTH}[- ]\d"
    rf"|(?:fy ?)?{_YEAR}[- ]?{_PART}$|{_PART}[-/ ]{_YEAR}$|fy ?{_YEAR}|{_YEAR}\d{{4}}[ t:_]\d{{4}})"
)
_MONTH_AND_YEAR = re.compile(r"(?:0[1-9]|1[0-2])\.(?:19|20)\d\d")
_PLAIN_NUMBER = re.compile(r"(-?)([0-9]+)(?:\.([0-9]*))?")
_LEDGER_DEBIT = re.compile(r"\d.*[.,]\d+-")  # without decimals, `18-` may be a band of ages
_PADDED = re.compile(r"0\d\d+")


class Quantity(NamedTuple):
    """A number, and the currency, percent sign or unit beside it. A percentage's value is a fraction."""

    value: float
    unit: str = ""


def parse_quantity(text: str, decimal: str = ".") -> Quantity | None:
    """What `1,234.5`, `15%`, `$2.50`, `12 kg` or an accountant's `(3.50)` spells; None for anything else."""
    text = text.translate(_TO_ASCII).strip()
    if text.endswith("-") and _LEDGER_DEBIT.fullmatch(text):
        text = "-" + text[:-1]
    bracketed = text.startswith("(") and text.endswith(")")
    found = _QUANTITIES[decimal].fullmatch(text[1:-1] if bracketed else text)
    if not found:
        return None
    sign, before, inner, digits, after = found.groups("")
    signs, digits = sign + inner + "-" * bracketed, digits.translate(_TO_PYTHON[decimal])
    if len(signs) > 1 or (before and after) or digits.count(".") > 1:
        return None
    if after == PERCENT:  # a shift of the exponent is exact, and a division is not
        mantissa, _, exponent = digits.lower().partition("e")
        digits = f"{mantissa}e{int(exponent[:9] or 0) - 2}"
    return Quantity(float(signs + digits), before or after)


def is_number(text: str) -> bool:
    """Whether `text` is a plain number, with either decimal mark."""
    return any((found := parse_quantity(text, mark)) and not found.unit for mark in MARKS)


def is_quantity(text: str) -> bool:
    """Whether `text` is a number with or without a unit."""
    return any(parse_quantity(text, mark) for mark in MARKS)


def is_currency(unit: str) -> bool:
    return re.fullmatch(_CURRENCY, unit) is not None


def is_date(text: str) -> bool:
    return _DATE.match(text.lower()) is not None and not is_number(text)


def are_months(texts: list[str]) -> bool:
    """Whether all are like `01.2020`. One alone might be a number; the leading zeros say otherwise."""
    return all(map(_MONTH_AND_YEAR.fullmatch, texts)) and any(text[0] == "0" for text in texts)


def is_padded(text: str) -> bool:
    """Like `007` or `02134`. Two digits are how months and hours are written, and show nothing."""
    return _PADDED.fullmatch(text) is not None


def folded(name: str) -> str:
    """A name without what differs from one typist or program to the next."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def words_of(name: str) -> list[str]:
    """`customerID` and `customer_id` are both "customer" and "id"."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def letters_of(position: int) -> str:
    """A spreadsheet's column: A, B, ... Z, AA, ..."""
    head, last = divmod(position, 26)
    return (letters_of(head - 1) if head else "") + chr(ord("A") + last)


class Level(NamedTuple):
    """`typed` has each spelling that was seen and its count, the commonest first."""

    typed: dict[str, int]
    stands_apart: bool  # from another level that differs only as stray spellings do

    @property
    def name(self) -> str:
        return next(iter(self.typed))

    @property
    def n_rows(self) -> int:
        return sum(self.typed.values())

    @property
    def spellings(self) -> tuple[str, ...]:
        """What an `InputRule` matches. A code also matches the number that a spreadsheet makes of it."""
        texts = list(self.typed) if self.stands_apart else [*map(str.lower, self.typed)]
        if not self.stands_apart and _PLAIN_NUMBER.fullmatch(self.name):
            texts.append(plainest(self.name))
        texts += [f"{text}.0" for text in texts if text.lstrip("-").isdigit()]
        return tuple(dict.fromkeys(texts))


def find_levels(texts: Iterable[str], counts: Iterable[int]) -> list[Level]:
    """The levels, sorted by name, of cells that occur so many times.

    Spellings that differ only in case, spacing, a final point or a number's zeros are one level, unless two
    of them are common: then such differences mean something there, and each spelling is a level.
    """
    groups: dict[str, Counter[str]] = {}
    for text, count in zip(texts, counts, strict=True):
        if count:
            groups.setdefault(plainest(text), Counter())[text] += int(count)
    levels = []
    for group in groups.values():
        typed = dict(sorted(group.items(), key=lambda pair: (-pair[1], pair[0])))
        variants: dict[str, dict[str, int]] = {}
        for text, count in typed.items():  # pandas makes floats of whole numbers beside a blank
            variants.setdefault(text.removesuffix(".0"), {})[text] = count
        most, second = [*sorted((sum(v.values()) for v in variants.values()), reverse=True), 0][:2]
        if second > 1 and second**2 >= most:
            levels += [Level(variant, True) for variant in variants.values()]
        else:
            levels.append(Level(typed, False))
    return sorted(levels, key=lambda level: (level.name.lower(), level.name))


def plainest(text: str) -> str:
    """What all the spellings of a level share."""
    if number := _PLAIN_NUMBER.fullmatch(text):
        sign, whole, fraction = number.groups("")
        whole, fraction = whole.lstrip("0") or "0", fraction.rstrip("0")
        return f"{sign}{whole}.{fraction}" if fraction else sign + whole
    return folded(text).removesuffix(".") or text
