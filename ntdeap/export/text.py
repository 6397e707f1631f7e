"""A model as a formula for people."""

import keyword
import math
import re
from collections.abc import Sequence

from ntdeap.algebra.expression import Expression, labels
from ntdeap.export.infix import PRODUCT, SUM, Infix, Text
from ntdeap.export.textbook.cases import TESTS
from ntdeap.export.textbook.outline import Outline
from ntdeap.export.textbook.printed import Digits, Printed, written
from ntdeap.export.walk import Exportable, as_model, bounds_of
from ntdeap.model.estimates import plain_number, told_apart
from ntdeap.model.fitted import Model

PLAIN_NAME = re.compile(r"(?P<stem>[^\W\d]\w*)(?:\[(?P<time>t(?:[-+]\d+)?)\])?")


def formula(source: Exportable, digits: Digits = None, clamps: bool = True) -> str:
    """One line `name = expression` for each output, in the user's names and units.

    An empirical formula's bound is a part of it, and other guards are left out.

    Args:
        source: A model, a front member or a tree.
        digits: Significant digits; a number gets more where terms cancel. By default they are those that a
            fit's standard errors earn, or else 6. A list gives each fitted number its own, from the left.
        clamps: Whether the activations `log` and `exp` show their limits.

    Example:
        >>> ntdeap.formula(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5)), digits=2)
        'y = 2.5*x0'
    """
    printed = Printed(source, clamps)
    sides = printed.write(Readable(printed.model), printed.rounded(digits))
    names = map(printable, printed.model.output_names)
    return "\n".join(f"{name} = {side.text}" for name, side in zip(names, sides, strict=True))


def formula_lines(source: Exportable, named: bool = False) -> list[str]:
    """The lines of `formula`, or if that is long, a line for each term of its named parts."""
    lines = []
    for name, (first, *rest) in Readable(as_model(source)).equations(source, named=named):
        lines += [f"{printable(name)} = {first}", *(" " * len(printable(name)) + line for line in rest)]
    return lines


def terms_of_constants(model: Model) -> list[str]:
    """For each of the `constants`, its line in `formula_lines`, with names. Empty if the formula is short."""
    outline = Outline(Printed(model))
    notation = Readable(model, outline.names)
    found = {
        k: f"{printable(name)}: {written(term, notation, {}).text}"
        for name, terms in reversed(outline.definitions)
        for term in terms
        for k in labels([term], "constant")
    }
    return [found.get(k, "") for k in range(len(model.constants))] if outline.is_long else []


def to_text(source: Exportable, digits: int | None = None) -> str:
    """The formula, and a line for each of the model's guards.

    Args:
        source: A model, a front member or a tree.
        digits: As for `formula`.

    Example:
        >>> print(ntdeap.export.to_text(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5))))
        y = 2.5*x0
    """
    return "\n".join([formula(source, digits), *guard_lines(source)])


def guard_lines(source: Exportable) -> list[str]:
    """A sentence for each bound that `predict` puts on an input or an output of `source`, if it has any.

    Example:
        >>> tree = ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5))
        >>> ntdeap.export.guard_lines(ntdeap.Model(tree, ("x0",), input_bounds=np.array([[0.0], [5.0]])))
        ['x0 is held between 0 and 5']
    """
    lines = []
    for name, low, high in guards_of(as_model(source)):
        one_end = "at or above {0}" if math.isfinite(low) else "at or below {1}"
        span = "between {0} and {1}" if math.isfinite(high - low) else one_end
        lines.append(f"{printable(name)} is held {span.format(*told_apart(low, high))}")
    return lines


def guards_of(model: Model) -> list[tuple[str, float, float]]:
    """What each guard bounds, and its ends."""
    found, less = [], " less the largest logit" * model.bounds_are_relative
    for k in model.used_inputs:
        low, high = bounds_of(model.input_bounds, k)
        if model.rules[k].level is None or low > 0 or high < 1:  # else it cannot act on the level's 0 or 1
            found.append((model.input_names[k], low, high))
    found += [(name + less, *bounds_of(model.output_bounds, k)) for k, name in enumerate(model.output_names)]
    return [(name, low, high) for name, low, high in found if math.isfinite(low) or math.isfinite(high)]


def printable(name: str) -> str:
    """A user's text on one line: backslashes, line breaks and control characters are escaped."""
    return "".join(c if c.isprintable() and c != "\\" else repr(c)[1:-1] for c in name)


class Readable(Infix):
    """The inputs' own names, and activations by name. Other `names` end with the constants', in reverse."""

    one = Text("1.0")
    for_people = True  # it writes `log10`, comparisons and `where`
    tests = tuple(f" {test} " for test in TESTS)

    def __init__(self, model: Model, names: Sequence[str] = ()) -> None:
        self.names, self.outputs = names or model.input_names, model.output_names

    def equations(
        self, source: Exportable, digits: Digits = None, named: bool = False
    ) -> list[tuple[str, list[str]]]:
        """Each output and each part, with the lines of its right side. All but the first begin with a sign.

        If `named`, the statement's constants stand by their names. Those that differ by experiment always do.
        """
        outline = Outline(printed := Printed(source))
        model, numbers, self.names = printed.model, {} if named else printed.rounded(digits), outline.names
        for k in model.statement.form.own if model.statement else ():
            numbers.pop(Expression("constant", (), k), None)
        found = []
        for k, (name, terms) in enumerate(outline.definitions):
            first, *rest = (written(term, self, numbers) for term in terms)
            if model.states_bounds and k < len(model.output_names) and (outline.is_long or not named):
                first = self.clip(first, model.output_bounds, k)
            found.append((name, [self.bound(first, SUM), *(self.sum([Text(""), t]).text for t in rest)]))
        return found

    def input(self, index: int) -> Text:
        name = self.names[index]
        if index < 0:  # a constant, as it was typed
            return Text(name)
        plain = PLAIN_NAME.fullmatch(name)
        if plain and plain["stem"].isidentifier() and not keyword.iskeyword(plain["stem"]) and name != "pi":
            return Text(name)
        return Text('"' + printable(name).replace('"', r"\"") + '"')

    def digits(self, magnitude: float) -> Text:
        return Text(plain_number(magnitude))

    def operate(self, operator: str, left: Text, right: Text) -> Text:
        # Only a fitted factor or exponent that rounds to 1 is printed at all.
        if operator == "*" and left.value == 1:
            left = self.one
        return super().operate(operator, left, self.one if right.value == 1 else right)

    def multiply(self, left: Text, right: Text) -> Text:
        """Unlike code, a formula need not keep the order of its multiplications."""
        return Text(self.bound(left, PRODUCT) + self.times + self.bound(right, PRODUCT), PRODUCT)

    def pi(self) -> Text:
        return Text("pi")

    def sum(self, terms: Sequence[Text]) -> Text:
        return super().sum([terms[0]._replace(text=self.bound(terms[0], SUM)), *terms[1:]])

    def call(self, name: str, *arguments: Text) -> Text:
        if name in TESTS:
            sign = self.tests[TESTS.index(name)]
            return Text(sign.join(self.bound(side, SUM) for side in arguments), SUM - 1)
        return self.apply(name.lower() if name in ("Max", "Min", "Abs") else name, *arguments)

    def activate(self, name: str, net: Text) -> Text:
        return self.call(name, net)

    def signed_power(self, base: Text, exponent: Text) -> Text:
        return self.call("signed_power", base, exponent)
