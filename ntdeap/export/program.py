"""A model as code: in named steps, which works at any depth, or as one expression of a table's cells."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ntdeap.errors import NtdeapError
from ntdeap.export.infix import Infix, Text
from ntdeap.export.walk import OPPOSITES, class_logits, guarded
from ntdeap.model.fitted import Model


def words_in(code: str) -> list[str]:
    """Its names and numbers, and each text in quotes as a whole."""
    return re.findall(r"""'[^']*'|"[^"]*"|\w+""", code)


class InSteps(Infix):
    """A long expression is kept under a name, so that no compiler meets deep nesting."""

    longest_step, prefix = 80, "u"
    names: dict[str, str]  # by the code of each step

    def keep(self, value: Text) -> Text:
        if value.text.isidentifier() or value.value is not None:
            return value
        return Text(self.names.setdefault(value.text, f"{self.prefix}{len(self.names)}"))

    def steps_to(self, result: str) -> list[tuple[str, str]]:
        """The name and the code of each step that `result` depends on. An activation may leave others."""
        needed = set(words_in(result))
        for code, name in reversed(self.names.items()):
            if name in needed:
                needed.update(words_in(code))
        return [(name, code) for code, name in self.names.items() if name in needed]

    def sum(self, terms: Sequence[Text]) -> Text:
        total, *rest = terms
        for term in rest:
            total = super().sum([self._short(total), term])
        return self._short(total)

    def operate(self, operator: str, left: Text, right: Text) -> Text:
        return self._short(super().operate(operator, left, right))

    def _short(self, value: Text) -> Text:
        return self.keep(value) if len(value.text) > self.longest_step else value


class Program(InSteps):
    """`steps`, pairs of a variable and its code, that take the raw inputs `x0`, `x1`, ... to `outputs`.

    The guards are among the steps. An undefined output comes out as NaN or an infinity. A subclass gives
    its language's `conditional`, `nan`, and `function`, by sympy's name for it or "pow".
    """

    nan: str

    def __init__(self, model: Model) -> None:
        self.names, self.bounds = {}, model.input_bounds
        self.outputs = [output.text for output in guarded(model, self)]
        self.steps = self.steps_to(" ".join(self.outputs))

    def function(self, name: str) -> str:
        return name

    def conditional(self, condition: str, then: str, otherwise: str) -> str:
        raise NotImplementedError

    def input(self, index: int) -> Text:
        return self.keep(self.clip(Text(f"x{index}"), self.bounds, index))

    def power(self, base: Text, exponent: Text) -> Text:
        if exponent.value == 2:
            return self.operate("*", self.keep(base), self.keep(base))
        if exponent.value == -1:
            return self.divide(self.number(1), base)
        return self.call("sqrt", base) if exponent.value == 0.5 else self.call("pow", base, exponent)

    def call(self, name: str, *arguments: Text) -> Text:
        if name == "sign":
            x = self.keep(arguments[0]).text
            return Text(self.conditional(f"{x} > 0.0", "1.0", self.conditional(f"{x} < 0.0", "-1.0", x)))
        if name in ("Max", "Min"):
            return self.extreme(name, *arguments)
        return self._short(self.apply(self.function(name), *arguments))

    def choose(self, left: Text, test: str, right: Text, then: Text, otherwise: Text) -> Text:
        a, b, rest = self.keep(left).text, self.keep(right).text, otherwise.text
        if rest != a or right.value is None:  # else a NaN comes through by itself
            rest = self.conditional(f"{a} {OPPOSITES[test]} {b}", rest, self.nan)
        return Text(self.conditional(f"{a} {test} {b}", then.text, rest))


class TooLong(NtdeapError):
    """The expression has outgrown its language."""


class Inline(Infix):
    """Whatever is used twice is written twice, so `longest` is checked as the text grows."""

    longest: int
    too_long = ""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.rules = [model.rules[index] for index in model.used_inputs]

    def label(self, logits: Sequence[Text]) -> Text:
        """The class of the first largest logit."""
        raise NotImplementedError

    def keep(self, value: Text) -> Text:
        if len(value.text) > self.longest:
            raise TooLong(self.too_long)
        return value

    def results(self, probabilities: bool) -> list[tuple[str, Text]]:
        """The name and the expression of each output, of the class, or of each class's probability."""
        model = self.model
        if not model.classes:
            if probabilities:
                raise NtdeapError("a regression model gives no class probabilities")
            return list(zip(model.output_names, guarded(model, self), strict=True))
        if probabilities:
            logits = class_logits(model, self)
            return [(f"P({label})", self._probability(logits, k)) for k, label in enumerate(model.classes)]
        # A guard that holds 0 changes no winner, and would be written many times over.
        bounds = model.output_bounds
        harmless = bounds is None or ((bounds[0] < 0) & (bounds[1] > 0)).all()
        judged = replace(model, output_bounds=None) if harmless else model
        return [("class", self.label(class_logits(judged, self)))]

    def _probability(self, logits: Sequence[Text], k: int) -> Text:
        """The softmax, as 1 / Σ exp(other - own), with each exponent held short of overflow."""
        leads = (self.subtract(other, logits[k]) for other in [*logits[:k], *logits[k + 1 :]])
        odds = (self.call("exp", self.call("Min", lead, self.number(700.0))) for lead in leads)
        return self.operate("/", self.number(1.0), self.sum([self.number(1.0), *odds]))
