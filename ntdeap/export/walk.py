"""The one walk that turns a model into expressions, in any notation."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, cast

from ntdeap.core.problem import Floats
from ntdeap.core.registry import load_activation
from ntdeap.errors import NtdeapError
from ntdeap.export.symbolic import spell
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.trees import Input, NeuralTree, Node, Output, Unit, fold

Exportable = Model | FrontMember | Sequence[Node]
OPPOSITES = {">=": "<", "<": ">=", "<=": ">", ">": "<="}


class Notation:
    """How to write each part of an expression. A subclass gives the first seven methods.

    An undefined operand must give an undefined result, in `choose`, "Max" and "Min" too.
    """

    def input(self, index: int) -> Any:
        """The input at position `index`."""
        raise NotImplementedError

    def number(self, value: float, fitted: bool = False) -> Any:
        """A number, which is `fitted` if it came from the data."""
        raise NotImplementedError

    def sum(self, terms: Sequence[Any]) -> Any:
        """The sum of one term or more."""
        raise NotImplementedError

    def negate(self, value: Any) -> Any:
        """Minus `value`."""
        raise NotImplementedError

    def operate(self, operator: str, left: Any, right: Any) -> Any:
        """One of `*`, `/` and `**`."""
        raise NotImplementedError

    def call(self, name: str, *arguments: Any) -> Any:
        """One of `symbolic.FUNCTIONS`, or "Max" or "Min" of two arguments."""
        raise NotImplementedError

    def choose(self, left: Any, test: str, right: Any, then: Any, otherwise: Any) -> Any:
        """`then` where `left test right` holds. The test is `<`, `<=`, `>` or `>=`."""
        raise NotImplementedError

    def keep(self, value: Any) -> Any:
        """A value that is about to be used more than once."""
        return value

    def pi(self) -> Any:
        return self.number(math.pi)

    def subtract(self, left: Any, right: Any) -> Any:
        return self.sum([left, self.negate(right)])

    def activate(self, name: str, net: Any) -> Any:
        try:
            return self.keep(spell(load_activation(name).symbolic, self.keep(net), self))
        except SyntaxError as error:
            raise NtdeapError(f"the form of activation {name!r} cannot be exported: {error.msg}") from None

    def signed_power(self, base: Any, exponent: Any) -> Any:
        base = self.keep(base)
        size = self.operate("**", self.call("Abs", base), exponent)
        return self.operate("*", self.call("sign", base), size)

    def extreme(self, name: str, left: Any, right: Any) -> Any:
        """The "Max" or "Min" as a choice, for a language whose own would drop an undefined operand."""
        left, right = self.keep(left), self.keep(right)
        return self.choose(left, "<" if name == "Max" else ">", right, right, left)

    def clip(self, value: Any, bounds: Floats | None, position: int) -> Any:
        """An input or output within its guard."""
        for limit, bound in zip(("Max", "Min"), bounds_of(bounds, position), strict=True):
            if math.isfinite(bound):
                value = self.call(limit, value, self.number(bound, fitted=True))
        return value

    def largest(self, values: Sequence[Any]) -> Any:
        return reduce(lambda left, right: self.keep(self.call("Max", left, right)), values)


def as_model(source: Exportable) -> Model:
    """`source` as a model: itself, a front member's or an estimator's model, or a bare tree without guards.

    Example:
        >>> ntdeap.export.as_model(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5))).input_names
        ('x0',)
    """
    source = getattr(source, "model_", source)
    if isinstance(source, Model):
        return source
    if isinstance(source, FrontMember):
        return source.model
    if not (isinstance(source, Sequence) and source and isinstance(source[0], Output)):
        kind = type(source).__name__
        raise NtdeapError(f"expected a tree, a front member, a Model or a fitted estimator, not a {kind}")
    names = {node.index: node.name for node in source if isinstance(node, Input)}
    if len(set(names.values())) < len(names):
        raise NtdeapError("two different inputs of the tree have the same name")
    input_names = tuple(names.get(index, f"x{index}") for index in range(max(names, default=-1) + 1))
    return Model(NeuralTree(cast(Sequence[Node], source)), input_names)


def expressions(model: Model, notation: Notation) -> list[Any]:
    """For each output of `model`, one expression in `notation`, without the guards on the outputs.

    Example:
        >>> class Cells(ntdeap.export.Infix):
        ...     def input(self, index):
        ...         return ntdeap.export.Text(f"row[{index}]")
        >>> model = ntdeap.export.as_model(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5)))
        >>> ntdeap.export.expressions(model, Cells())[0].text
        '2.5*row[0]'
    """

    def visit(node: Node, children: list[Any]) -> Any:
        if isinstance(node, Input):  # its scaling counts as fitted
            x, weight, scale = plus([notation.input(node.index)], -node.centre), node.weight, node.scale
            if node.exponent == 1:
                return times(weight / scale, raised(node, x), node.free_weight or scale != 1)
            return times(weight, raised(node, times(1 / scale, x)), node.free_weight)
        if isinstance(node, Output):
            scaled = [[times(*pair)] for pair in zip(node.scales, children, strict=False)]
            return list(map(plus, scaled or [[]] * len(node.names), node.centres))
        if node.kind == "pi":
            children = [reduce(partial(notation.operate, "*"), children or [notation.number(1.0)])]
        net = plus(children, node.bias, node.free_bias)
        value = net if node.activation == "identity" else notation.activate(node.activation, net)
        return times(node.weight, raised(node, value), node.free_weight)

    def raised(node: Input | Unit, base: Any) -> Any:
        # A whole power keeps or drops its base's sign by itself.
        sign = "plain" if node.sign == {0.0: "drop", 1.0: "keep"}.get(node.exponent % 2) else node.sign
        base = notation.call("Abs", base) if sign == "drop" else base
        if node.exponent == 1:
            return base
        power = notation.signed_power if sign == "keep" else partial(notation.operate, "**")
        return power(base, notation.number(node.exponent, node.free_exponent))

    def times(weight: float, value: Any, fitted: bool = True) -> Any:
        if not math.isfinite(weight):
            raise NtdeapError("the tree's weights multiply to a number too large to write")
        if abs(weight) == 1:
            return value if weight == 1 else notation.negate(value)
        return notation.operate("*", notation.number(weight, fitted), value)

    def plus(terms: list[Any], constant: float, fitted: bool = True) -> Any:
        terms = [*terms, notation.number(constant, fitted)] if constant or not terms else terms
        return terms[0] if len(terms) == 1 else notation.sum(terms)

    return fold(model.tree, visit)


def guarded(model: Model, notation: Notation, outputs: Sequence[Any] = ()) -> list[Any]:
    """The `outputs`, by default the `expressions`, within the guards, as `Model.outputs` gives them."""
    outputs = outputs or expressions(model, notation)
    if model.bounds_are_relative:
        logits = list(map(notation.keep, outputs))
        largest = notation.largest(logits)
        outputs = [notation.subtract(logit, largest) for logit in logits]
    return [notation.clip(output, model.output_bounds, k) for k, output in enumerate(outputs)]


def class_logits(model: Model, notation: Notation) -> list[Any]:
    """One logit for each class. The first of the largest is the predicted class."""
    logits = list(map(notation.keep, guarded(model, notation)))
    return logits if len(logits) > 1 else [notation.number(0.0), *logits]


def bounds_of(bounds: Floats | None, position: int) -> tuple[float, float]:
    """The guard on one input or output, or its range."""
    low, high = (-math.inf, math.inf) if bounds is None else bounds[:, position]
    return float(low), float(high)
