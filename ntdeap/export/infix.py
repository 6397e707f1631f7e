"""Expressions as text with as few brackets as possible: what formulas, LaTeX and code share."""

from collections.abc import Sequence
from typing import NamedTuple

from ntdeap.export.walk import Notation

SUM, PRODUCT, POWER, ATOM = range(4)


class Text(NamedTuple):
    """A written expression, and how tightly it binds.

    Attributes:
        text: The expression.
        binding: The higher, the fewer places need it in brackets. The default is that of a name or a call.
        negated: What follows its minus sign, if it begins with one.
        value: Its value, if it is a number.
    """

    text: str
    binding: int = ATOM
    negated: "Text | None" = None
    value: float | None = None


class Infix(Notation):
    """A `Notation` in Python's syntax. Subclasses say how to write inputs, and change what differs."""

    plus, minus, times, negative, comma = " + ", " - ", "*", "-", ", "
    brackets = "(", ")"

    def digits(self, magnitude: float) -> Text:
        """A number that is not negative."""
        return Text(repr(magnitude))

    def number(self, value: float, fitted: bool = False) -> Text:
        written = self.digits(abs(float(value)))._replace(value=abs(value))
        return self.negate(written) if value < 0 else written

    def negate(self, value: Text) -> Text:
        number = None if value.value is None else -value.value
        return value.negated or Text(self.negative + self.bound(value, PRODUCT), SUM, value, number)

    def sum(self, terms: Sequence[Text]) -> Text:
        first, *rest = terms
        signed = ((self.minus, term.negated) if term.negated else (self.plus, term) for term in rest)
        tail = "".join(sign + self.bound(term, PRODUCT) for sign, term in signed)
        return Text(first.text + tail, SUM) if rest else first

    def operate(self, operator: str, left: Text, right: Text) -> Text:
        if operator == "**":
            return self.power(left, right)
        if left.negated:
            return self.negate(self.operate(operator, left.negated, right))
        return self.multiply(left, right) if operator == "*" else self.divide(left, right)

    def multiply(self, left: Text, right: Text) -> Text:
        return Text(self.bound(left, PRODUCT) + self.times + self.bound(right, POWER), PRODUCT)

    def divide(self, left: Text, right: Text) -> Text:
        return Text(f"{self.bound(left, PRODUCT)}/{self.bound(right, POWER)}", PRODUCT)

    def power(self, base: Text, exponent: Text) -> Text:
        return Text(f"{self.bound(base, ATOM)}**{self.bound(exponent, ATOM)}", POWER)

    def call(self, name: str, *arguments: Text) -> Text:
        return self.apply(name, *arguments)

    def apply(self, function: str, *arguments: Text) -> Text:
        """A call of a function that is spelt as the language spells it."""
        return Text(function + self.comma.join(argument.text for argument in arguments).join(self.brackets))

    def bound(self, part: Text, binding: int) -> str:
        """Its text, in brackets if it binds less tightly than its place needs."""
        return part.text if part.binding >= binding else part.text.join(self.brackets)
