"""A model as a formula for people."""

import keyword
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from ntdeap.algebra.expression import labels
from ntdeap.export.infix import PRODUCT, SUM, Infix, Text
from ntdeap.export.textbook.cases import TESTS
from ntdeap.export.textbook.outline import Outline
from ntdeap.export.textbook.printed import DIGITS, Digits, Printed, written
from ntdeap.export.walk import Exportable, as_model, bounds_of
from ntdeap.model.fitted import Model

PLAIN_NAME = re.compile(r"(?P<stem>[^\W\d]\w*)(?:\[(?P<time>t(?:[-+]\d+)?)\])?")
GREEK = {
    unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda"): letter
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
GREEK |= {name.title(): letter.upper() for name, letter in GREEK.items() if letter.upper() in "ΓΔΘΛΞΠΣΦΨΩ"}
_SYMBOL = re.compile(rf"({'|'.join(GREEK)}|[A-Za-z{''.join(GREEK.values())}])(?:_?([0-9]+)|_([A-Za-z0-9]+))?")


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
    model = as_model(source)
    printed = Printed(source, clamps)
    sides = printed.write(Readable(model), printed.rounded(digits))
    return "\n".join(
        f"{printable(name)} = {side.text}" for name, side in zip(model.output_names, sides, strict=True)
    )


def formula_lines(source: Exportable) -> list[str]:
    """The lines of `formula`, or if that is long, a line for each term of its named parts."""
    lines = []
    for name, (first, *rest) in equations(source, Readable(as_model(source))):
        lines += [f"{printable(name)} = {first}", *(" " * len(printable(name)) + line for line in rest)]
    return lines


def equations(
    source: Exportable, notation: "Readable", digits: Digits = None, named: bool = False
) -> list[tuple[str, list[str]]]:
    """Each output and each part, with the lines of its right side. All but the first begin with a sign.

    If `named`, the statement's constants stand by their names. Those that differ by experiment always do.
    """
    printed = Printed(source)
    model, outline, numbers = printed.model, Outline(printed), {} if named else printed.rounded(digits)
    notation.names = (*outline.names, *(constant.name for constant in reversed(model.constants)))
    own = model.statement.groups.own if model.statement and model.statement.groups else ()
    numbers = {
        leaf: x for leaf, x in numbers.items() if leaf.operation != "constant" or leaf.label not in own
    }
    found = []
    for k, (name, terms) in enumerate(outline.definitions):
        first, *rest = (written(term, notation, numbers) for term in terms)
        if model.states_bounds and k < len(model.output_names) and not named:
            first = notation.clip(first, model.output_bounds, k)
        found.append(
            (name, [notation.bound(first, SUM), *(notation.sum([Text(""), term]).text for term in rest)])
        )
    return found


def terms_of_constants(model: Model) -> list[str]:
    """For each of the `constants`, its line in `formula_lines`, with names. Empty if the formula is short."""
    outline, notation = Outline(Printed(model)), Readable(model)
    notation.names = (*outline.names, *(constant.name for constant in reversed(model.constants)))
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
        if low is not None and high is not None:
            span = f"between {plain_number(low)} and {plain_number(high)}"
        else:
            span = f"at or above {plain_number(low)}" if high is None else f"at or below {plain_number(high)}"
        lines.append(f"{printable(name)} is held {span}")
    return lines


def guards_of(model: Model) -> Iterator[tuple[str, float | None, float | None]]:
    """What each guard bounds, and its rounded ends. One that cannot act on a level's 0 or 1 is left out."""
    found = [(model.input_names[k], *bounds_of(model.input_bounds, k)) for k in model.used_inputs]
    levels = {model.input_names[k] for k in model.used_inputs if model.rules[k].level is not None}
    found = [
        (name, low, high) for name, low, high in found if not (name in levels and low <= 0 and high >= 1)
    ]
    outputs = [(name, *bounds_of(model.output_bounds, k)) for k, name in enumerate(model.output_names)]
    if model.bounds_are_relative:
        outputs = [(f"{name} less the largest logit", low, high) for name, low, high in outputs]
    for name, low, high in [*found, *outputs]:
        if math.isfinite(low) or math.isfinite(high):
            yield name, *rounded_ends(low, high)


def rounded_ends(low: float, high: float, digits: int = DIGITS) -> tuple[float | None, float | None]:
    """A range's ends, with more digits if it is narrow and far from zero; None for an infinite one."""
    size, width = max(abs(low), abs(high)), high - low
    digits += int(math.log10(size / width)) if 0 < width < size else 0
    rounded = [float(f"{end:.{digits}g}") if math.isfinite(end) else None for end in (low, high)]
    return rounded[0], rounded[1]


def plain_number(value: float | None) -> str:
    """The shortest text of a number that is already rounded."""
    plain = repr(value).removesuffix(".0")
    if value is not None and plain.endswith("00000"):
        plain = f"{value:.{len(plain.strip('-0'))}g}"
    return re.sub(r"e\+?(-?)0*", r"e\1", plain)


def printable(name: str) -> str:
    """A user's text on one line: backslashes, line breaks and control characters are escaped."""
    return "".join(c if c.isprintable() and c != "\\" else repr(c)[1:-1] for c in name)


class Readable(Infix):
    """The inputs' own names, and activations by name."""

    one = Text("1.0")
    for_people = True  # it writes `log10`, comparisons and `where`
    tests = tuple(f" {test} " for test in TESTS)

    def __init__(self, model: Model) -> None:
        self.names, self.outputs = model.input_names, model.output_names

    @cached_property
    def symbols(self) -> dict[str, tuple[str, str]]:
        """The letter and the subscript of each name like `x1`, `k_on` or `theta` that no other has too."""
        stems = (name.partition("[")[0] for name in (*self.names, *self.outputs))
        matches = (_SYMBOL.fullmatch(stem) for stem in stems if stem != "pi")
        found = {m[0]: (GREEK.get(m[1], m[1]), m[2] or m[3] or "") for m in matches if m}
        counts = Counter(found.values())
        return {name: symbol for name, symbol in found.items() if counts[symbol] == 1}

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
