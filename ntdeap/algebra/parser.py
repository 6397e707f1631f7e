"""From a typed formula to terms. The text is only read, never run."""

import ast
import math
import re
from collections.abc import Callable
from typing import NamedTuple

from ntdeap.algebra.expression import Expression, call, joined, number, raised_to
from ntdeap.errors import NtdeapError

MAX_CHARACTERS = 50_000
MAX_NESTING = 40

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<raised>[²³])
    | (?P<name>[^\W\d²³](?:[^\W²³]|\.(?=[^\W²³]))*(?:\[t(?:[-+]\d+)?\])?)
    | (?P<quoted>"(?:[^"\\]|\\.)*"|`[^`]*`|'[^']*')
    | (?P<sign>\*\*|[<>=!]=|\S)
    )""",
    re.VERBOSE,
)
_SAME_SIGNS = {"^": "**", "×": "*", "·": "*", "⋅": "*", "−": "-", "–": "-", "÷": "/", "[": "(", "]": ")"}
_SAME_SIGNS |= {"≤": "<=", "≥": ">=", "≠": "!="}
COMPARISONS = "<", "<=", ">", ">=", "==", "!="
_ESCAPE = re.compile(r"""\\(?:[\\"nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})""")


class Name(NamedTuple):
    """The label of a name that is not yet known to be a column or a constant.

    In `V[Subject]`, `Subject` is the column `by` which it varies.
    """

    text: str
    quoted: bool
    by: str | None = None


class _Token(NamedTuple):
    kind: str
    text: str
    place: int


def parse(text: str, is_function: Callable[[str], bool] = bool) -> Expression:
    """One expression, with `Name` leaves, and with every function and comparison as a call.

    Square brackets after a name hold an index, unless the name `is_function`.
    """
    if len(text) > MAX_CHARACTERS:
        raise NtdeapError(f"a template may have at most {MAX_CHARACTERS:,} characters")
    parser = _Descent(text, is_function)
    term = parser.comparison(0)
    if parser.next.kind != "end":
        raise parser.fault("an operator such as * or +")
    return term


class _Descent:
    """Recursive descent, with Python's precedence."""

    def __init__(self, text: str, is_function: Callable[[str], bool]) -> None:
        self.is_function = is_function
        self.text, self.tokens = text, [_Token("end", "", len(text))]
        for match in reversed(list(_TOKEN.finditer(text.rstrip()))):
            kind = str(match.lastgroup)
            self.tokens.append(_Token(kind, match[kind], match.start(kind)))

    @property
    def next(self) -> _Token:
        return self.tokens[-1]

    def take(self, *signs: str) -> str | None:
        """The next token, if it is one of those signs."""
        sign = _SAME_SIGNS.get(self.next.text, self.next.text)
        return self.tokens.pop().text and sign if sign in signs else None

    def fault(self, wanted: str) -> NtdeapError:
        kind, text, place = self.next
        before = self.text[:place].strip()[-30:]
        where = f"after {before!r}" if before else "at its start"
        found = "it ends there" if kind == "end" else f"has {text[:30]!r}"
        return NtdeapError(f"the template needs {wanted} {where}, but {found}")

    def comparison(self, depth: int) -> Expression:
        left, tests = self.sum(depth), []
        while sign := self.take(*COMPARISONS):
            tests.append(call(sign, left, left := self.sum(depth)))
        return joined("product", tests or [left])

    def sum(self, depth: int) -> Expression:
        parts = [self.product(depth)]
        while sign := self.take("+", "-"):
            part = self.product(depth)
            parts.append(part if sign == "+" else Expression("negate", (part,)))
        return joined("sum", parts)

    def product(self, depth: int) -> Expression:
        parts = [self.signed(depth)]
        while sign := self.take("*", "/"):
            part = self.signed(depth)
            parts.append(part if sign == "*" else Expression("invert", (part,)))
        return joined("product", parts)

    def signed(self, depth: int) -> Expression:
        if depth > MAX_NESTING:
            raise NtdeapError(f"a template may nest at most {MAX_NESTING} levels deep")
        if sign := self.take("+", "-"):
            part = self.signed(depth + 1)
            return part if sign == "+" else Expression("negate", (part,))
        base = self.atom(depth)
        if self.next.kind == "raised":
            return raised_to(base, 2 if self.tokens.pop().text == "²" else 3)
        return Expression("power", (base, self.signed(depth + 1)), "plain") if self.take("**") else base

    def atom(self, depth: int) -> Expression:
        if self.take("("):
            return self.closed(self.comparison(depth + 1))
        if self.next.kind not in ("number", "name", "quoted"):
            raise self.fault("a number, a name or a bracket")
        kind, text, _ = self.tokens.pop()
        if kind == "number":
            if math.isinf(float(text)):
                raise NtdeapError(f"the template's number {text[:30]} is too large")
            return number(float(text))
        if kind == "quoted":
            return Expression("name", (), Name(_unquoted(text), True))
        after = self.tokens[:-4:-1]
        if [token.text for token in after[::2]] == ["[", "]"] and not self.is_function(text):
            del self.tokens[-3:]
            index = _unquoted(after[1].text) if after[1].kind == "quoted" else after[1].text
            return Expression("name", (), Name(f"{text}[{after[1].text}]", False, index))
        if not self.take("("):
            return Expression("name", (), Name(text, False))
        arguments = [self.comparison(depth + 1)]
        while self.take(","):
            arguments.append(self.comparison(depth + 1))
        return self.closed(call(text, *arguments))

    def closed(self, term: Expression) -> Expression:
        if not self.take(")"):
            raise self.fault("an operator or a closing bracket")
        return term


def _unquoted(text: str) -> str:
    """Double quotes take the escapes that a printed formula writes."""
    if text[0] != '"':
        return text[1:-1]
    return _ESCAPE.sub(lambda escape: ast.literal_eval(f'"{escape[0]}"'), text[1:-1])
