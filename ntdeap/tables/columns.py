"""The column rule: how the cells of a user's table become a model's numeric inputs."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ntdeap.files.json_checks import FLAG, LIST, NULL, NUMBER, TEXT, checked, fields
from ntdeap.tables.spelling import parse_quantity

BLANKS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
# What programs and publishers write for a missing number, in lower case. In a column of text they are text.
NUMBER_BLANKS = BLANKS | {"n.a.", "missing", "\\n", "-", "--", "---", "–", "—", ".", "..", "...", "…", ":"}
DOTTED_I = "İ"  # the one capital that Python lowers to two characters, which other engines do not
NO_BREAK_SPACES = "\xa0\u202f"
SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))  # all that `str.strip` removes
FLAGS = {"false": 0.0, "true": 1.0}

_STORED = {"column": TEXT, "level": TEXT + NULL, "fill": NUMBER + NULL}
_OPTIONAL = {"spellings": LIST, "match_case": FLAG, "reference": LIST, "unit": TEXT, "flags_blank": FLAG}
_OPTIONAL |= {"header": TEXT, "cells": LIST}


def normalised(text: str) -> str:
    """The text with one kind of space and of accent."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\u202f", " ")


def capitals_in(text: str) -> list[tuple[str, str]]:
    """Each capital that lowers to a part of the text, with that part. Sigma's final form has one too."""
    found = [(c.upper(), c) for c in sorted(set(text)) if c.upper() != c == c.upper().lower() or c == "ς"]
    return found + [(DOTTED_I, DOTTED_I.lower())] * (DOTTED_I.lower() in text)


def text_of(cell: object) -> str:
    """A cell's normalised text without outer spaces; "" for None, NaN and pandas' missing values."""
    text = normalised(str(cell)).strip()
    return "" if not isinstance(cell, str) and text in ("None", "nan", "<NA>", "NaT") else text


@dataclass(frozen=True)
class InputRule:
    """Where one input comes from: a `column`, as a number or as one `level` of its text.

    A number is the cell's, or `fill` for a blank; with no `fill`, a blank is refused. `spellings` are marks
    for a blank beyond `NUMBER_BLANKS`. `unit` stood beside the training numbers, and another is refused.
    Under `flags_blank` every number gives 0, so that a `fill` of 1 tells the blanks from the rest.

    A level's input is 1 where the cell's text, without outer spaces and in lower case unless `match_case`,
    is one of `spellings`, and 0 elsewhere. A blank's text is "". By default the spellings are the level with
    and without a final ".0", and those of the level "" are `BLANKS`. A column's first rule names in
    `reference` the levels that have no input, the commonest first. They and any unseen level are 0 in all.

    For the exports, `header` is the column's name as its file spelt it, and `cells` are where a spreadsheet
    shows that name and the first value, as in ("C2", "C3"). Both are empty where they would say nothing new.
    """

    column: str
    level: str | None = None
    fill: float | None = None
    spellings: tuple[str, ...] = ()
    match_case: bool = False
    reference: tuple[str, ...] = ()
    unit: str = ""
    flags_blank: bool = False
    header: str = field(default="", compare=False)
    cells: tuple[str, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        if self.level is not None and not self.spellings:
            level = self.level if self.match_case else self.level.lower()
            stems = [level] if level else sorted(BLANKS)
            whole = [stem for stem in stems if not stem.endswith(".0")]
            object.__setattr__(self, "spellings", (*whole, *(f"{stem}.0" for stem in stems)))
        object.__setattr__(self, "spellings", tuple(map(normalised, self.spellings)))

    @property
    def name(self) -> str:
        is_number = self.level is None and not self.flags_blank
        return self.column if is_number else f"{self.column}={self.level or '(blank)'}"

    @property
    def title(self) -> str:
        """The column's name in an export."""
        return self.header or self.column

    @property
    def blank_numbers(self) -> list[float]:
        """The numbers, such as -999, that stand for a blank."""
        return [
            found.value for mark in self.spellings if self.level is None and (found := parse_quantity(mark))
        ]

    @property
    def stored_spellings(self) -> tuple[str, ...]:
        """The spellings with their accents joined and apart, for an engine that cannot normalise them."""
        apart = (unicodedata.normalize("NFD", text) for text in self.spellings)
        return tuple(dict.fromkeys([*self.spellings, *apart]))

    def matches(self, cell: object) -> bool:
        """Whether the cell holds this rule's level."""
        text = text_of(cell)
        return (text if self.match_case else text.lower()) in self.spellings


def by_column(rules: Sequence[InputRule]) -> dict[str, list[int]]:
    """The positions of each column's rules."""
    positions: dict[str, list[int]] = {}
    for k, rule in enumerate(rules):
        positions.setdefault(rule.column, []).append(k)
    return positions


def naming_only(rules: Sequence[InputRule], read: Collection[int]) -> tuple[InputRule, ...]:
    """The rules, in their places, with no level's text but those of the inputs that are `read`.

    A column's last level stays where all its others are read, since the formula then tells it apart too.
    """
    kept = list(rules)
    for column, positions in by_column(rules).items():
        unread = [k for k in positions if rules[k].level is not None and k not in read]
        if unread or len(rules[positions[0]].reference) > 1:
            kept[positions[0]] = replace(rules[positions[0]], reference=())
        for k in unread:
            kept[k] = InputRule(column, f"(unused {k})", header=rules[k].header, cells=rules[k].cells)
    return tuple(kept)


def rule_to_json(rule: InputRule) -> dict[str, Any]:
    """The rule's fields in a model file. Optional ones are written only where they are set."""
    return {key: value for key, value in asdict(rule).items() if key in _STORED or value}


def rule_from_json(entry: Any) -> InputRule:
    """A checked rule. An optional field that is absent has its default."""
    found = fields(entry, _STORED)
    for key, value in fields(entry, {key: kinds for key, kinds in _OPTIONAL.items() if key in entry}).items():
        found[key] = tuple(checked(text, TEXT, key) for text in value) if isinstance(value, list) else value
    return InputRule(**found)
