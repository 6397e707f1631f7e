"""The column rule in SQL: a cell's number or level, whichever type an engine has given its column."""

import re
from collections.abc import Iterable

from ntdeap.errors import NtdeapError
from ntdeap.export.walk import bounds_of
from ntdeap.model.fitted import Model
from ntdeap.tables.columns import DOTTED_I, FLAGS, NUMBER_BLANKS, InputRule

FINITE = "ABS({0}) < 1e308"
_SPACES, _DIGITS = " \t", "'0123456789'"
_FLAG_WORDS = {"true": {"yes", "y", "t", "on"}, "false": {"no", "n", "f", "off"}}


class SqlCell:
    """The cell that a rule reads. `words` has each number that a word may stand for, with those words."""

    def __init__(self, model: Model, rule: InputRule) -> None:
        self.rule, self.header = rule, rule.header or rule.column
        column = quoted(self.header, '"')
        self.text = f"COALESCE(CAST({column} AS TEXT), '')"
        self.word = f"LOWER(TRIM({self.text}))"
        own = {k: other for k, other in enumerate(model.rules) if other.column == rule.column}
        self.levels = [text for other in own.values() for text in (other.level or "", *other.reference)]
        self.words = [] if rule.fill is None else [(rule.fill, sorted({*NUMBER_BLANKS, *rule.spellings}))]
        if bounds_of(model.input_ranges, min(own)) == (0, 1):
            self.words += [(0.0 if rule.flags_blank else value, [word]) for word, value in FLAGS.items()]
            # PostgreSQL casts no BOOLEAN to a number, not even in a branch that is never taken.
            column = f"CAST({column} AS TEXT)"
        self.number = f"CAST({column} AS DOUBLE PRECISION)"

    def is_readable(self) -> str:
        """The test that the column is there and, if of numbers, holds one or a word for one. It may be ""."""
        if self.rule.level is not None:  # SQLite takes the name of a column that is missing for a string
            is_a_level = any(map(InputRule(self.rule.column, self.header).matches, self.levels))
            return "" if is_a_level else f"{self.text} <> {quoted(self.header)}"
        passing = sorted(word for _, words in self.words for word in words)
        cases = [(passing, "1 = 1"), (sorted({*NUMBER_BLANKS, *self.rule.spellings} - {*passing}), "1 = 0")]
        words = "".join(f"WHEN {self.word} IN ({_list(it)}) THEN {then} " for it, then in cases if it)
        # A number is known by its text, since SQLite casts a word to 0 and the others fail the query.
        digits = f"LTRIM({self.word}, '+-')"
        rest = f"LTRIM(LTRIM(RTRIM(LTRIM({digits}, {_DIGITS}), {_DIGITS}), '.'), {_DIGITS})"
        is_number = f"{rest} IN ('', 'e', 'e+', 'e-') AND LTRIM({digits}, '.e') = LTRIM({digits}, '.')"
        return f"CASE {words}WHEN {is_number} THEN {FINITE.format(self.number)} END"

    def is_any(self, words: list[str]) -> str:
        """`is_readable` lets only numbers and its `words` pass, so a long list is known by its letters."""
        letters = "".join(sorted(set("".join(words))))
        if len(words) > 1 and not any(map(str.isdigit, letters)):
            return f"LTRIM({self.word}, {quoted(letters)}) = ''"
        return f"{self.word} IN ({_list(words)})"

    def holds_level(self) -> str:
        """The test for the rule's level."""
        text = f"TRIM(REPLACE(REPLACE({self.text}, '\xa0', ' '), '\u202f', ' '), {quoted(_SPACES)})"
        if not self.rule.match_case:
            if DOTTED_I.lower() in "".join(self.rule.spellings):
                text = f"REPLACE({text}, {_list([DOTTED_I, DOTTED_I.lower()])})"
            text = f"LOWER({text})"
        return f"{text} IN ({_list([*_spellings(self.rule), *self._as_typed()])})"

    def _as_typed(self) -> list[str]:
        """The level's text once an engine has loaded its column as BOOLEAN or as TIME."""
        level = (self.rule.level or "").lower()
        typed = [flag for flag, words in _FLAG_WORDS.items() if level in words]
        typed += [f"{level:0>5}:00"] if re.fullmatch(r"\d\d?:\d\d", level) else []
        return [text for text in typed if text not in map(str.lower, self.levels)]


def _spellings(rule: InputRule) -> Iterable[str]:
    """SQLite's LOWER knows only ASCII, so the list has what it makes of the usual capitals too."""
    if rule.match_case:
        return rule.stored_spellings
    cases = (case(it) for it in rule.stored_spellings for case in (str, str.upper, str.title, str.capitalize))
    typed = [it.replace(DOTTED_I, DOTTED_I.lower()) for it in [*cases, str(rule.level)] if rule.matches(it)]
    in_sqlite = ("".join(c.lower() if c.isascii() else c for c in text) for text in typed)
    return dict.fromkeys([*in_sqlite, *("".join(map(str.lower, text)) for text in typed)])


def _list(texts: Iterable[str]) -> str:
    return ", ".join(map(quoted, texts))


def quoted(text: str, quote: str = "'") -> str:
    """A string, or with a double `quote` a name."""
    if "\0" in text:
        raise NtdeapError(f"SQL cannot hold the NUL character in {text!r}")
    return quote + text.replace(quote, 2 * quote) + quote
