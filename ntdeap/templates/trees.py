"""A template with values for its constants, as a neural tree."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ntdeap.algebra.expression import Expression, joined, labels, number, parts_of, value_of, walk
from ntdeap.core.loss import Floats
from ntdeap.errors import NtdeapError
from ntdeap.trees import Input, NeuralTree, Node, Output, Unit
from ntdeap.trees.tree import join_subtrees

_FIXED: dict[str, Any] = {"free_weight": False, "free_bias": False}


def as_tree(
    terms: Sequence[Expression], constants: Floats, input_names: Sequence[str], output_names: Sequence[str]
) -> NeuralTree:
    """The tree of the same function. Constant k, if it stands in several places, has the tie k + 1."""
    builder = _Builder(terms, constants, input_names)
    return NeuralTree([Output(output_names), *(node for term in terms for node in builder.nodes(term))])


def _has_room(top: Input | Unit, arguments: dict[str, Any]) -> bool:
    """Whether a node has a plain link, and would not get a second tie."""
    return top.weight == 1 and not top.free_weight and not (top.tie and "tie" in arguments)


class _Builder:
    """A part that holds no input and no tie becomes one number, as does a tied constant on its own."""

    def __init__(self, terms: Sequence[Expression], constants: Floats, input_names: Sequence[str]) -> None:
        self.constants, self.input_names = constants, input_names
        parts = [part for term in terms for part in walk(term)]
        uses = Counter(part.label for part in parts if part.operation == "constant")
        # `through_logarithm` writes these bases twice.
        signed = [part.parts for part in parts if (part.operation, part.label) == ("power", "keep")]
        uses.update(labels([base for base, exponent in signed if exponent.operation != "number"], "constant"))
        self.repeated = {label for label, count in uses.items() if count > 1}

    def varies(self, term: Expression) -> bool:
        if term.parts:
            return any(map(self.varies, term.parts))
        return term.operation == "input" or (term.operation == "constant" and term.label in self.repeated)

    def is_number(self, term: Expression) -> bool:
        return term.operation == "constant" or not self.varies(term)

    def number(self, term: Expression, field: str) -> dict[str, Any]:
        """The arguments that make it a node's weight, bias or exponent."""
        value = self.constants[term.label] if term.operation == "constant" else value_of(term, self.constants)
        if not math.isfinite(value):
            raise NtdeapError("a part of the template that holds no column is infinite or undefined")
        tie = {"tie": term.label + 1, "tied": field} if self.varies(term) else {}
        return {field: float(value), f"free_{field}": bool(labels([term], "constant"))} | tie

    def split(self, parts: Sequence[Expression], field: str) -> tuple[dict[str, Any], list[Expression]]:
        """A sum's bias or a product's weight, and its other parts."""
        rest = list(filter(self.varies, parts))
        steady = list(itertools.filterfalse(self.varies, parts))
        if not steady and (tied := list(filter(self.is_number, rest))):
            steady.append(rest.pop(rest.index(tied[0])))
        return self.number(joined("product" if field == "weight" else "sum", steady), field), rest

    def nodes(self, term: Expression) -> list[Any]:
        operation, parts, label = term
        if self.is_number(term):
            return [Unit("sigma", 0, **_FIXED | self.number(term, "bias"))]
        match operation:
            case "input" | "product":
                return self.product(parts or [term])
            case "negate":
                top, *rest = self.nodes(parts[0])
                if top.tie and top.tied == "weight":
                    return [Unit("sigma", 1, weight=-1.0, **_FIXED), top, *rest]
                return [top.replace(weight=-top.weight), *rest]
            case "sum":
                return self.unit(parts, "identity")
            case "invert":
                return self.power(parts[0], number(-1), "plain")
            case "power":
                return self.power(parts[0], parts[1], label)
        return self.unit(parts_of(parts[0], "sum"), label)

    def unit(self, parts: Sequence[Expression], activation: str) -> list[Node]:
        bias, rest = self.split(parts, "bias")
        return [Unit("sigma", len(rest), activation, **_FIXED | bias), *join_subtrees(map(self.nodes, rest))]

    def product(self, parts: Sequence[Expression]) -> list[Node]:
        weight, rest = self.split(parts, "weight")
        if [part.operation for part in rest] == ["input"]:
            return [Input(rest[0].label, name=self.input_names[rest[0].label], **weight)]
        children = list(map(self.nodes, rest))
        if len(children) == 1 and _has_room(children[0][0], weight):
            return [children[0][0].replace(**weight), *children[0][1:]]
        return [Unit("pi", len(children), **_FIXED | weight), *join_subtrees(children)]

    def power(self, base: Expression, exponent: Expression, sign: str) -> list[Node]:
        if not self.is_number(exponent):
            return self.nodes(self.through_logarithm(base, exponent, sign))
        (top, *rest), raising = self.nodes(base), self.number(exponent, "exponent")
        if not _has_room(top, raising) or (top.exponent, top.free_exponent, top.sign) != (1, False, "plain"):
            top, rest = Unit("sigma", 1, **_FIXED), [top, *rest]
        return [top.replace(sign=sign, **raising), *rest]

    def through_logarithm(self, base: Expression, exponent: Expression, sign: str) -> Expression:
        """A node's exponent is a number, so `u**x` becomes `exp(x*log(u))`."""
        size = base if sign == "plain" else Expression("power", (base, number(1)), "drop")
        product = Expression("product", (exponent, Expression("activate", (size,), "logarithm")))
        signs = [Expression("power", (base, number(0)), "keep")] * (sign == "keep")
        return joined("product", [*signs, Expression("activate", (product,), "exponential")])
