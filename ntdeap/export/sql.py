"""A model as an SQL expression, in the part of the language that SQLite, DuckDB and PostgreSQL share.

Each function's argument is made NULL outside its domain, since some engines would fail the whole query.
PostgreSQL also fails it at a pole, an overflow or an underflow, so those are given their limits.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from ntdeap.core.problem import LARGEST_VALUE, Floats
from ntdeap.errors import NtdeapError
from ntdeap.export.infix import Text
from ntdeap.export.program import Inline, InSteps, TooLong, words_in
from ntdeap.export.symbolic import spell
from ntdeap.export.walk import OPPOSITES, Exportable, as_model, bounds_of
from ntdeap.model.fitted import Model
from ntdeap.tables.columns import DOTTED_I, FLAGS, NUMBER_BLANKS, SPACES, InputRule

LONGEST_PLAIN = 20_000
DEEPEST_PLAIN = 13  # brackets and cases. Before 3.46, SQLite's parser had room for few more.
MOST_STEPS = 1000  # each is a column of a subquery, and SQLite takes 2,000
# SQLite casts the word to 0, and lets EXP overflow.
_INFINITY = "COALESCE(NULLIF(CAST('Infinity' AS DOUBLE PRECISION), 0), EXP(1000))"
_FINITE = "ABS({0}) < 1e308"
_SPACES = "\t\n" + "".join(space for space in SPACES if unicodedata.category(space) == "Zs")
_DIGITS = "'0123456789'"
_FLAG_WORDS = {"true": {"yes", "y", "t", "on"}, "false": {"no", "n", "f", "off"}}
_DECADES = 280  # beyond these a value is 0 or infinite, which leaves room for a weight to multiply it
_LARGEST_LOG = round(_DECADES * math.log(10))
_DOMAINS = {"sqrt": "{0} >= 0", "asin": "ABS({0}) <= 1", "acos": "ABS({0}) <= 1"}
_DOMAINS |= {"acosh": "{0} >= 1", "atanh": "ABS({0}) < 1", "sin": _FINITE, "cos": _FINITE, "tan": _FINITE}
# SQL has no erf. This is its series near 0, and elsewhere the trapezoid rule on an integral for erfc.
_NODES = " + ".join(f"{math.exp(-0.36 * k * k)!r}/({0.36 * k * k!r} + x**2)" for k in range(1, 9))
_ERFC = f"1.2/pi*Abs(x)*exp(-x**2)*(0.5/x**2 + {_NODES}) - 2/(exp(2*pi*Abs(x)/0.6) - 1)"
_SERIES = "2/sqrt(pi)*x*(1 - x**2/3 + x**4/10 - x**6/42)"
_COMPOSED = {
    "erf": f"Piecewise(({_SERIES}, Abs(x) < 0.05), (sign(x)*(1 - ({_ERFC})), True))",
    "erfc": "1 - erf(x)",
}


def to_sql(source: Exportable, probabilities: bool = False, trim_names: bool = False) -> str:
    """An SQL expression of the table's columns, to follow SELECT.

    Several results are named, with commas between them. A row that has no prediction gives NULL.

    Args:
        source: A model, a front member or a tree.
        probabilities: Give each class's probability instead of the likeliest class.
        trim_names: Drop the spaces that the file had around a column's name, as DuckDB's `read_csv` does.

    Example:
        >>> import sqlite3
        >>> expression = ntdeap.export.to_sql(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5)))
        >>> sqlite3.connect(":memory:").execute(f"SELECT {expression} FROM (SELECT 4 AS x0)").fetchall()
        [(10.0,)]
    """
    model = as_model(source)
    if trim_names:
        model = replace(model, rules=tuple(replace(rule, header=rule.header.strip()) for rule in model.rules))
    try:
        results = _Sql(model).finished(probabilities)
    except TooLong:
        results = _Stepwise(model).finished(probabilities)
    if len(results) == 1:
        return results[0][1]
    return ",\n".join(f"{text} AS " + _quoted(name, '"') for name, text in results)


class _Sql(Inline):
    """One plain expression, for a model that is small enough."""

    longest = LONGEST_PLAIN
    has_poles = False  # whether a value may be infinite

    def finished(self, probabilities: bool) -> list[tuple[str, str]]:
        results = self.results(probabilities)
        if self.has_poles and not self.model.classes:
            results = [(name, self._within(_FINITE, result)) for name, result in results]
        checks = dict.fromkeys(_Cell(self.model, rule).is_readable() for rule in self.rules)
        tests = "\nAND ".join(filter(None, checks))
        wholes = [(name, self.whole(result).text) for name, result in results]
        return [(name, f"CASE WHEN {tests}\nTHEN {text}\nEND" if tests else text) for name, text in wholes]

    def whole(self, result: Text) -> Text:
        tokens = re.findall(r"""'[^']*'|"[^"]*"|[()]|CASE|END""", self.keep(result).text)
        steps = ({"(": 1, "CASE": 1, ")": -1, "END": -1}.get(token, 0) for token in tokens)
        if max(accumulate(steps), default=0) > DEEPEST_PLAIN:
            raise TooLong
        return result

    def digits(self, magnitude: float) -> Text:
        # Without an exponent, DuckDB would compute in fixed-point decimals.
        return Text(repr(magnitude) if "e" in repr(magnitude) else f"{magnitude!r}e0")

    def input(self, index: int) -> Text:
        cell = _Cell(self.model, rule := self.model.rules[index])
        if rule.level is not None:
            cases, otherwise = [(cell.holds_level(), self.number(1).text)], self.number(0).text
        else:
            fill = "NULL" if rule.fill is None else self.number(rule.fill).text
            cases = [(cell.is_any(words), self.number(value).text) for value, words in cell.words]
            cases += [(f"{cell.number} = {self.number(mark).text}", fill) for mark in rule.blank_numbers]
            otherwise = self.number(0).text if rule.flags_blank else cell.number
        return self.keep(self.clip(self._case(cases, otherwise), self.model.input_bounds, index))

    def clip(self, value: Text, bounds: Floats | None, position: int) -> Text:
        """In one case for both ends, which repeats the value less often than a maximum and a minimum."""
        limits = zip("<>", bounds_of(bounds, position), strict=True)
        ends = [(test, self.number(end)) for test, end in limits if math.isfinite(end)]
        if not ends:
            return value
        x = self.keep(value)
        return self._case([(self._holds(x, test, end), end.text) for test, end in ends], x.text)

    def divide(self, left: Text, right: Text) -> Text:
        """x/0 is NULL or an error, where a power gives the infinity by which 1/(1 + 1/x) is 0 at 0."""
        if right.value:
            return super().divide(left, right)
        return self.multiply(left, self.power(right, self.number(-1)))

    def multiply(self, left: Text, right: Text) -> Text:
        if left.value is None and right.value is None and self.is_extreme(left) and self.is_extreme(right):
            left, right = self.keep(left), self.keep(right)
            size = " + ".join(f"LN(NULLIF(ABS({factor.text}), 0))" for factor in (left, right))
            return self._case([(f"{size} < {-_LARGEST_LOG}", "0e0")], super().multiply(left, right).text)
        return super().multiply(left, right)

    def is_extreme(self, x: Text) -> bool:
        """Whether it may be far smaller or larger than any cell."""
        return "EXP(" in x.text or "POWER(" in x.text

    def power(self, base: Text, exponent: Text) -> Text:
        p = exponent.value
        if p is None or p % 1:
            base = self._within("{0} >= 0", base)
        base, cases = self.keep(base), []
        if p is None:
            cases = [(f"{base.text} = 0 AND {exponent.text} < 0", _INFINITY)]
        elif abs(p) > (1 if self.is_extreme(base) else _DECADES / math.log10(LARGEST_VALUE)):
            size, limit = f"ABS({base.text})", 10 ** (_DECADES / abs(p))
            tiny, huge = f"{size} < {self.number(1 / limit).text}", f"{self.number(limit).text} - {size} < 0"
            infinity = f"{_INFINITY}*({base.text})" if p > 0 and p % 2 == 1 else _INFINITY
            cases = [(tiny, "0e0"), (huge, infinity)] if p > 0 else [(huge, "0e0"), (tiny, infinity)]
        elif p < 0:
            cases = [(f"{base.text} = 0", _INFINITY)]
        self.has_poles |= bool(cases)
        return self._case(cases, self.apply("POWER", base, exponent).text)

    def call(self, name: str, *arguments: Text) -> Text:
        if name in _COMPOSED:
            return self.keep(spell(_COMPOSED[name], self.keep(arguments[0]), self))
        if name in ("Max", "Min"):
            return self.extreme(name, *arguments)
        (x,) = arguments
        if name == "sign":  # an integer in both engines
            return Text(f"CAST(SIGN({x.text}) AS DOUBLE PRECISION)")
        if name == "log":
            x, self.has_poles = self.keep(x), True
            return self._case([(f"{x.text} > 0", f"LN({x.text})"), (f"{x.text} = 0", f"-{_INFINITY}")])
        if name == "exp":
            x, self.has_poles = self.keep(x), True
            low, high = self._holds(x, "<", self.number(-_LARGEST_LOG)), f"{_LARGEST_LOG} - ({x.text}) < 0"
            return self._case([(low, "0e0"), (high, _INFINITY)], f"EXP({x.text})")
        return self.apply(name.upper(), self._within(_DOMAINS[name], x) if name in _DOMAINS else x)

    def choose(self, left: Text, test: str, right: Text, then: Text, otherwise: Text) -> Text:
        holds, fails = self._holds(left, test, right), self._holds(left, OPPOSITES[test], right)
        if otherwise == left and right.value is not None:  # a NULL comes through by itself
            return self._case([(holds, then.text)], otherwise.text)
        return self._case([(holds, then.text), (fails, otherwise.text)])

    def largest(self, values: Sequence[Text]) -> Text:
        return self._at_largest(values, [value.text for value in values])

    def label(self, logits: Sequence[Text]) -> Text:
        labels = [_quoted(c) if isinstance(c, str) else repr(c).upper() for c in self.model.classes]
        if len(labels) == 2 and not self.has_poles:
            return self.choose(logits[0], ">=", logits[1], *map(Text, labels))
        return self._at_largest(logits, labels)

    def _at_largest(self, values: Sequence[Text], results: Sequence[str]) -> Text:
        """A value wins if no later one beats it, since each earlier one has been beaten."""
        values = list(map(self.keep, values))
        cases = [(f"NOT COALESCE({_FINITE.format(self.sum(values).text)}, 1 = 0)", "NULL")]
        for k, value in enumerate(values[:-1]):
            cases.append((" AND ".join(f"{value.text} >= {it.text}" for it in values[k + 1 :]), results[k]))
        return self._case(cases, results[-1])

    def _holds(self, left: Text, test: str, right: Text) -> str:
        """DuckDB ranks NaN above all numbers, so only "less than a number" is false for it."""
        if ">" in test:
            left, test, right = right, test.replace(">", "<"), left
        if right.value is None:
            excess = self.subtract(left, right) if left.value != 0 else self.negate(right)
            return f"{excess.text} {test} {self.number(0).text}"
        return f"{left.text} {test} {right.text}"

    def _within(self, domain: str, x: Text) -> Text:
        x = self.keep(x)
        return self._case([(domain.format(x.text), x.text)])

    def _case(self, cases: Sequence[tuple[str, str]], otherwise: str = "") -> Text:
        """The value beside the first test that holds."""
        whens = "".join(f"WHEN {test} THEN {value} " for test, value in cases)
        last = f"ELSE {otherwise} " if otherwise else ""
        return self.keep(Text(f"CASE {whens}{last}END")) if cases else Text(otherwise)


class _Stepwise(InSteps, _Sql):
    """A subquery in which each value is named once, by the first of a chain of tables that can hold it."""

    longest_step = 100

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.names, self.extremes = {}, set[str]()
        while any(column.lower().startswith(self.prefix) for column in model.used_columns):
            self.prefix += "_"

    def keep(self, value: Text) -> Text:
        kept = super().keep(value)
        if len(self.names) > MOST_STEPS:
            raise NtdeapError(f"as SQL the model has over {MOST_STEPS:,} steps; export a smaller one")
        if self.is_extreme(value):
            self.extremes.add(kept.text)
        return kept

    def is_extreme(self, x: Text) -> bool:
        return super().is_extreme(x) or not self.extremes.isdisjoint(words_in(x.text))

    def whole(self, result: Text) -> Text:
        depths, columns, tables = dict[str, int](), defaultdict(list), list[str]()
        for name, code in self.steps_to(result.text):
            depths[name] = 1 + max(depths.get(word, 0) for word in words_in(code))
            columns[depths[name]].append(f"\n  {code} AS {name}")
        for k, steps in sorted(columns.items()):
            kept, source = ("*,", f" FROM step{k - 1}") if tables else ("", "")
            # OFFSET stops SQLite from writing each name out again wherever it is used.
            tables.append(f"step{k} AS (SELECT {kept}{','.join(steps)}{source} LIMIT 1 OFFSET 0)")
        chain = ",\n".join(tables)
        return Text(f"(WITH {chain}\nSELECT {result.text} FROM step{len(tables)})") if tables else result


class _Cell:
    """The cell that a rule reads. `words` has each number that a word may stand for, with those words."""

    def __init__(self, model: Model, rule: InputRule) -> None:
        self.rule, column = rule, _quoted(rule.title, '"')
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
            is_a_level = any(map(InputRule(self.rule.column, self.rule.title).matches, self.levels))
            return "" if is_a_level else f"{self.text} <> {_quoted(self.rule.title)}"
        passing = sorted(word for _, words in self.words for word in words)
        cases = [(passing, "1 = 1"), (sorted({*NUMBER_BLANKS, *self.rule.spellings} - {*passing}), "1 = 0")]
        words = "".join(f"WHEN {self.word} IN ({_list(it)}) THEN {then} " for it, then in cases if it)
        # A number is known by its text, since SQLite casts a word to 0 and the others fail the query.
        digits = f"LTRIM({self.word}, '+-')"
        rest = f"LTRIM(LTRIM(RTRIM(LTRIM({digits}, {_DIGITS}), {_DIGITS}), '.'), {_DIGITS})"
        is_number = f"{rest} IN ('', 'e', 'e+', 'e-') AND LTRIM({digits}, '.e') = LTRIM({digits}, '.')"
        return f"CASE {words}WHEN {is_number} THEN {_FINITE.format(self.number)} END"

    def is_any(self, words: list[str]) -> str:
        """`is_readable` lets only numbers and its `words` pass, so a long list is known by its letters."""
        letters = "".join(sorted(set("".join(words))))
        if len(words) > 1 and not any(map(str.isdigit, letters)):
            return f"LTRIM({self.word}, {_quoted(letters)}) = ''"
        return f"{self.word} IN ({_list(words)})"

    def holds_level(self) -> str:
        """The test for the rule's level."""
        text = f"TRIM(REPLACE(REPLACE({self.text}, '\xa0', ' '), '\u202f', ' '), {_quoted(_SPACES)})"
        if not self.rule.match_case:
            if DOTTED_I.lower() in "".join(self.rule.spellings):
                text = f"REPLACE({text}, {_list([DOTTED_I, DOTTED_I.lower()])})"
            text = f"LOWER({text})"
        # An engine may have loaded the column as BOOLEAN or as TIME.
        level = (self.rule.level or "").lower()
        loaded = [flag for flag, words in _FLAG_WORDS.items() if level in words]
        loaded += [f"{level:0>5}:00"] if re.fullmatch(r"\d\d?:\d\d", level) else []
        loaded = [spelling for spelling in loaded if spelling not in map(str.lower, self.levels)]
        return f"{text} IN ({_list([*_spellings(self.rule), *loaded])})"


def _spellings(rule: InputRule) -> Iterable[str]:
    """SQLite's LOWER knows only ASCII, so the list has what it makes of the usual capitals too."""
    if rule.match_case:
        return rule.stored_spellings
    cases = (case(it) for it in rule.stored_spellings for case in (str, str.upper, str.title, str.capitalize))
    typed = [it.replace(DOTTED_I, DOTTED_I.lower()) for it in [*cases, str(rule.level)] if rule.matches(it)]
    in_sqlite = ("".join(c.lower() if c.isascii() else c for c in text) for text in typed)
    return dict.fromkeys([*in_sqlite, *("".join(map(str.lower, text)) for text in typed)])


def _list(texts: Iterable[str]) -> str:
    return ", ".join(map(_quoted, texts))


def _quoted(text: str, quote: str = "'") -> str:
    """A string, or with a double `quote` a name."""
    if "\0" in text:
        raise NtdeapError(f"SQL cannot hold the NUL character in {text!r}")
    return quote + text.replace(quote, 2 * quote) + quote
