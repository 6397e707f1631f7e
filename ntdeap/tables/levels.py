"""Which spellings in a column of text are one level."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ntdeap.tables.spelling import folded

_PLAIN_NUMBER = re.compile(r"(-?)([0-9]+)(?:\.([0-9]*))?")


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
