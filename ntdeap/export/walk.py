"""The one walk that turns a model into expressions, in any notation."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, cast

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.export.symbolic import spell_out
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.tables.columns import InputRule
from ntdeap.tables.spelling import parse_quantity
from ntdeap.trees import Input, NeuralTree, Node, Output, Unit, fold

Exportable = Model | FrontMember | Sequence[Node]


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
        return self.keep(spell_out(name, self.keep(net), self))

    def signed_power(self, base: Any, exponent: Any) -> Any:
        base = self.keep(base)
        return self.operate(
            "*", self.call("sign", base), self.operate("**", self.call("Abs", base), exponent)
        )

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
    return fold(model.tree, _Walk(notation).visit)


def guarded(model: Model, notation: Notation, outputs: Sequence[Any]) -> list[Any]:
    """The `expressions` within the model's guards, as `Model.outputs` gives them."""
    if model.bounds_are_relative:
        logits = list(map(notation.keep, outputs))
        largest = notation.largest(logits)
        outputs = [notation.subtract(logit, largest) for logit in logits]
    return [notation.clip(output, model.output_bounds, k) for k, output in enumerate(outputs)]


def class_logits(model: Model, notation: Notation) -> list[Any]:
    """One logit for each class. The first of the largest is the predicted class."""
    logits = list(map(notation.keep, guarded(model, notation, expressions(model, notation))))
    return logits if len(logits) > 1 else [notation.number(0.0), *logits]


def blank_numbers(rule: InputRule) -> list[float]:
    """The numbers, such as -999, that stand for a blank in a column of numbers."""
    return [found.value for mark in rule.spellings if (found := parse_quantity(mark))]


def bounds_of(bounds: Floats | None, position: int) -> tuple[float, float]:
    """The guard on one input or output, or its range."""
    return (
        (-math.inf, math.inf) if bounds is None else (float(bounds[0][position]), float(bounds[1][position]))
    )


class _Walk:
    """The tree's own arithmetic, less each step that changes nothing. Scalings count as fitted."""

    def __init__(self, notation: Notation) -> None:
        self.notation = notation

    def visit(self, node: Node, children: list[Any]) -> Any:
        if isinstance(node, Input):
            return self.leaf(node)
        if isinstance(node, Unit):
            return self.unit(node, children)
        if not children:
            return [self.plus([], centre) for centre in node.centres]
        outputs = zip(children, node.centres, node.scales, strict=True)
        return [self.plus([self.times(scale, child)], centre) for child, centre, scale in outputs]

    def leaf(self, leaf: Input) -> Any:
        x = self.plus([self.notation.input(leaf.index)], -leaf.centre)
        if leaf.exponent == 1:
            return self.times(
                leaf.weight / leaf.scale, self.power(leaf, x), leaf.free_weight or leaf.scale != 1
            )
        return self.times(leaf.weight, self.power(leaf, self.times(1 / leaf.scale, x)), leaf.free_weight)

    def unit(self, unit: Unit, children: list[Any]) -> Any:
        if unit.kind == "pi":
            factors = children or [self.notation.number(1.0)]
            children = [reduce(lambda left, right: self.notation.operate("*", left, right), factors)]
        net = self.plus(children, unit.bias, unit.free_bias)
        value = net if unit.activation == "identity" else self.notation.activate(unit.activation, net)
        return self.times(unit.weight, self.power(unit, value), unit.free_weight)

    def power(self, node: Input | Unit, base: Any) -> Any:
        # A whole power keeps or drops its base's sign by itself.
        unaided = {0.0: "drop", 1.0: "keep"}.get(node.exponent % 2)
        sign = "plain" if node.sign == unaided else node.sign
        if sign == "drop":
            base = self.notation.call("Abs", base)
        if node.exponent == 1:
            return base
        exponent = self.notation.number(node.exponent, node.free_exponent)
        if sign == "keep":
            return self.notation.signed_power(base, exponent)
        return self.notation.operate("**", base, exponent)

    def times(self, weight: float, value: Any, fitted: bool = True) -> Any:
        if not math.isfinite(weight):
            raise NtdeapError("the tree's weights multiply to a number too large to write")
        if abs(weight) == 1:
            return value if weight == 1 else self.notation.negate(value)
        return self.notation.operate("*", self.notation.number(weight, fitted), value)

    def plus(self, terms: list[Any], constant: float, fitted: bool = True) -> Any:
        if constant or not terms:
            terms = [*terms, self.notation.number(constant, fitted)]
        return terms[0] if len(terms) == 1 else self.notation.sum(terms)
