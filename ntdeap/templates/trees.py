"""A template with values for its constants, as a neural tree."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, labels, number, value_of
from ntdeap.core.loss import Floats
from ntdeap.errors import NtdeapError
from ntdeap.trees import Input, NeuralTree, Node, Output, Unit, fold

_FIXED: dict[str, Any] = {"free_weight": False, "free_bias": False}


def as_tree(
    terms: Sequence[Expression], constants: Floats, input_names: Sequence[str], output_names: Sequence[str]
) -> NeuralTree:
    """The tree of the same function. A tree ties no numbers, so a constant is free in one place only."""
    builder = _Builder(constants, input_names)
    return NeuralTree([Output(output_names), *(node for term in terms for node in builder.nodes(term))])


def as_terms(tree: Sequence[Node]) -> tuple[Expression, ...]:
    """A term for each of a tree's outputs, with its weights as plain numbers."""

    def scaled(term: Expression, factor: float) -> Expression:
        if term.operation == "sum":  # kept as a sum, since a proof takes each input's terms alone
            return Expression("sum", tuple(scaled(part, factor) for part in term.parts))
        return term if factor == 1 else Expression("product", (number(factor), term))

    def total(terms: Sequence[Expression], offset: float) -> Expression:
        parts = [part for term in terms for part in (term.parts if term.operation == "sum" else (term,))]
        parts += [number(offset)] * bool(offset or not parts)
        return Expression("sum", tuple(parts)) if parts[1:] else parts[0]

    def visit(node: Node, children: list[Any]) -> Any:
        if isinstance(node, Output):
            outputs = zip(children or [number(0)] * len(node.names), node.scales, node.centres, strict=True)
            return tuple(total([scaled(child, scale)], centre) for child, scale, centre in outputs)
        if isinstance(node, Input):
            term = scaled(total([Expression("input", (), node.index)], -node.centre), 1 / node.scale)
        else:
            term = total(
                children if node.kind == "sigma" else [Expression("product", (*children,) or (number(1),))],
                node.bias,
            )
            term = term if node.activation == "identity" else Expression("activate", (term,), node.activation)
        if (node.exponent, node.sign) != (1, "plain"):
            term = Expression("power", (term, number(node.exponent)), node.sign)
        return scaled(term, node.weight)

    return fold(tree, visit)


def _varies(term: Expression) -> bool:
    return bool(labels([term], "input"))


class _Builder:
    def __init__(self, constants: Floats, input_names: Sequence[str]) -> None:
        self.constants, self.input_names, self.placed = constants, input_names, set[int]()

    def number(self, term: Expression) -> tuple[float, bool]:
        """The value of a term without inputs, and whether it holds a constant that has no place yet."""
        value = value_of(term, self.constants)
        if not np.isfinite(value):
            raise NtdeapError("a part of the template that holds no column is infinite or undefined")
        new = set(labels([term], "constant")) - self.placed
        self.placed |= set(sorted(new)[:1])
        return value, bool(new)

    def nodes(self, term: Expression) -> list[Any]:
        operation, parts, label = term
        if not _varies(term):
            bias, free = self.number(term)
            return [Unit("sigma", 0, bias=bias, free_weight=False, free_bias=free)]
        match operation:
            case "input":
                return [Input(label, name=self.input_names[label], free_weight=False)]
            case "negate":
                top, *rest = self.nodes(parts[0])
                return [top.replace(weight=-top.weight), *rest]
            case "sum":
                return self.unit(parts, "identity")
            case "product":
                return self.product(parts)
            case "invert":
                return self.power(parts[0], number(-1), "plain")
            case "power":
                return self.power(parts[0], parts[1], label)
        return self.unit(parts[0].parts if parts[0].operation == "sum" else parts, label)

    def unit(self, parts: Sequence[Expression], activation: str) -> list[Node]:
        steady = tuple(part for part in parts if not _varies(part))
        bias, free = self.number(Expression("sum", steady or (number(0),)))
        children = [self.nodes(part) for part in parts if _varies(part)]
        top = Unit("sigma", len(children), activation, bias=bias, free_weight=False, free_bias=free)
        return [top, *(node for child in children for node in child)]

    def product(self, parts: Sequence[Expression]) -> list[Node]:
        steady = tuple(part for part in parts if not _varies(part))
        weight, free = self.number(Expression("product", steady or (number(1),)))
        children = [self.nodes(part) for part in parts if _varies(part)]
        if len(children) == 1 and (children[0][0].weight, children[0][0].free_weight) == (1, False):
            top, *rest = children[0]
        else:
            top, rest = Unit("pi", len(children), **_FIXED), [node for child in children for node in child]
        return [top.replace(weight=weight, free_weight=free), *rest]

    def power(self, base: Expression, exponent: Expression, sign: str) -> list[Node]:
        if _varies(exponent):
            return self.nodes(self.through_logarithm(base, exponent, sign))
        top, *rest = self.nodes(base)
        if (top.weight, top.free_weight, top.exponent, top.free_exponent, top.sign) != (
            1,
            False,
            1,
            False,
            "plain",
        ):
            top, rest = Unit("sigma", 1, **_FIXED), [top, *rest]
        value, free = self.number(exponent)
        return [top.replace(exponent=value, free_exponent=free, sign=sign), *rest]

    def through_logarithm(self, base: Expression, exponent: Expression, sign: str) -> Expression:
        """A node's exponent is a number, so `u**x` becomes `exp(x*log(u))`."""
        size = base if sign == "plain" else Expression("power", (base, number(1)), "drop")
        product = Expression("product", (exponent, Expression("activate", (size,), "logarithm")))
        power = Expression("activate", (product,), "exponential")
        return (
            Expression("product", (Expression("power", (base, number(0)), "keep"), power))
            if sign == "keep"
            else power
        )
