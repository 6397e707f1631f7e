"""Expressions as text with as few brackets as possible: what formulas, LaTeX and code share."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from ntdeap.export.symbolic import spell_out

SUM, PRODUCT, POWER, ATOM = range(4)


class Text(NamedTuple):
    """A written expression, and how tightly it binds."""

    text: str
    binding: int = ATOM


class Infix:
    """A `Notation` in Python's syntax. Subclasses say how to write inputs, numbers and calls."""

    tidy = True
    times = "*"
    brackets = "(", ")"

    def input(self, index: int) -> Text:
        raise NotImplementedError

    def digits(self, magnitude: float, scale: float) -> Text:
        raise NotImplementedError

    def call(self, name: str, *arguments: Text) -> Text:
        opening, closing = self.brackets
        return Text(f"{name}{opening}{', '.join(argument.text for argument in arguments)}{closing}")

    def choose(self, left: Text, test: str, right: Text, then: Text, otherwise: Text) -> Text:
        return Text(f"({then.text} if {left.text} {test} {right.text} else {otherwise.text})")

    def number(self, value: float) -> Text:
        return self.sum([], value)

    def activate(self, name: str, net: Text) -> Text:
        return spell_out(name, net, self)

    def sum(self, terms: Sequence[tuple[float, Text]], constant: float, scale: float = math.inf) -> Text:
        if len(terms) == 1 and terms[0][0] == 1 and not constant:
            return terms[0][1]
        parts = [(weight < 0, self.scaled(abs(weight), term)) for weight, term in terms]
        if constant or not parts:
            parts.append((constant < 0, self.digits(abs(constant), scale)))
        (negative, first), *rest = parts
        if not negative and not rest:
            return first
        text = "".join(f" {'-' if minus else '+'} {self.bound(part, PRODUCT)}" for minus, part in rest)
        return Text("-" * negative + self.bound(first, PRODUCT) + text, SUM)

    def scaled(self, weight: float, term: Text) -> Text:
        number = self.digits(weight, math.inf)
        return term if number == self.digits(1.0, math.inf) else self.operate("*", number, term)

    def product(self, powers: Sequence[tuple[Text, int]]) -> Text:
        factors = (base if n == 1 else self.operate("**", base, self.number(n)) for base, n in powers)
        return reduce(lambda left, right: self.operate("*", left, right), factors)

    def operate(self, operator: str, left: Text, right: Text) -> Text:
        if operator in ("+", "-"):
            return Text(f"{left.text} {operator} {self.bound(right, PRODUCT)}", SUM)
        if operator == "**":
            return Text(f"{self.bound(left, ATOM)}**{self.bound(right, ATOM)}", POWER)
        if operator == "/":
            return Text(f"{self.bound(left, PRODUCT)}/{self.bound(right, POWER)}", PRODUCT)
        factor = self.bound(right, PRODUCT)
        tail = factor[1:] if factor.startswith("1/") else self.times + factor
        return Text(self.bound(left, PRODUCT) + tail, PRODUCT)

    def bound(self, part: Text, binding: int) -> str:
        """Its text, in brackets if it binds less tightly than its place needs."""
        return part.text if part.binding >= binding else part.text.join(self.brackets)
