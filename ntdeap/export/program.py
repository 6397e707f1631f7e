"""A model as straight-line code, which works at any depth. The Python and C exports build on it."""

from collections.abc import Sequence

from ntdeap.export.infix import Infix, Text
from ntdeap.export.walk import expressions, guarded
from ntdeap.model.fitted import Model

OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class InSteps(Infix):
    """A long expression is kept under a name, so that no compiler meets deep nesting."""

    longest_step = 80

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
        self.steps: list[tuple[str, str]] = []
        self.inputs = {
            k: self.keep(self.clip(Text(f"x{k}"), model.input_bounds, k)) for k in model.used_inputs
        }
        self.outputs = [output.text for output in guarded(model, self, expressions(model, self))]

    def function(self, name: str) -> str:
        return name

    def conditional(self, condition: str, then: str, otherwise: str) -> str:
        raise NotImplementedError

    def keep(self, value: Text) -> Text:
        if value.text.isidentifier() or value.value is not None:
            return value
        self.steps.append((f"u{len(self.steps)}", value.text))
        return Text(self.steps[-1][0])

    def input(self, index: int) -> Text:
        return self.inputs[index]

    def power(self, base: Text, exponent: Text) -> Text:
        if exponent.value == 2:
            base = self.keep(base)
            return self.operate("*", base, base)
        if exponent.value == -1:
            return self.divide(self.number(1), base)
        return self.call("sqrt", base) if exponent.value == 0.5 else self.call("pow", base, exponent)

    def call(self, name: str, *arguments: Text) -> Text:
        if name == "sign":
            x = self.keep(arguments[0]).text
            return Text(self.conditional(f"{x} > 0.0", "1.0", self.conditional(f"{x} < 0.0", "-1.0", x)))
        if name not in ("Max", "Min"):
            return self._short(self.apply(self.function(name), *arguments))
        # The languages' own max and min would drop a NaN.
        left, right = map(self.keep, arguments)
        test = "<" if name == "Max" else ">"
        if right.value is None:
            return self.choose(left, test, right, right, left)
        return Text(self.conditional(f"{left.text} {test} {right.text}", right.text, left.text))

    def choose(self, left: Text, test: str, right: Text, then: Text, otherwise: Text) -> Text:
        a, b = self.keep(left).text, self.keep(right).text
        rest = self.conditional(f"{a} {OPPOSITES[test]} {b}", otherwise.text, self.nan)
        return Text(self.conditional(f"{a} {test} {b}", then.text, rest))
