"""A formula as nested operations, and the interpreter that gives its values and slopes."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from ntdeap.core.loss import Floats
from ntdeap.core.registry import load_activation
from ntdeap.trees.nodes import power

Operation = Literal[
    "number", "name", "constant", "input", "sum", "product", "negate", "invert", "power", "call", "activate"
]
Slopes = dict[int, Any]  # by a leaf's position; those that are absent are 0
T = TypeVar("T")


class Expression(NamedTuple):
    """One operation on `parts`.

    `label` is a number's value, a constant's or an input's position, a power's treatment of the sign (as a
    tree's nodes have it), or the name of a function or an activation.
    """

    operation: Operation
    parts: tuple["Expression", ...] = ()
    label: Any = None


def number(value: float) -> Expression:
    return Expression("number", (), float(value))


def call(name: str, *arguments: Expression) -> Expression:
    return Expression("call", arguments, name)


def raised_to(base: Expression, exponent: float, sign: str = "plain") -> Expression:
    return base if (exponent, sign) == (1, "plain") else Expression("power", (base, number(exponent)), sign)


def joined(operation: Literal["sum", "product"], parts: Sequence[Expression]) -> Expression:
    """The sum or the product of any number of parts."""
    if len(parts) > 1:
        return Expression(operation, tuple(parts))
    return parts[0] if parts else number(operation == "product")


def walk(term: Expression) -> Iterator[Expression]:
    """The term and all beneath it, in reading order."""
    waiting = [term]
    while waiting:
        term = waiting.pop()
        yield term
        waiting += reversed(term.parts)


def compacted(terms: Sequence[Expression]) -> tuple[tuple[Expression, ...], list[int]]:
    """The terms with their constants numbered from 0 in reading order, and the position that each had."""
    places = {label: place for place, label in enumerate(labels(terms, "constant"))}

    def renumbered(term: Expression) -> Expression:
        return term._replace(label=places[term.label]) if term.operation == "constant" else term

    return tuple(rewritten(term, renumbered) for term in terms), list(places)


def parts_of(term: Expression, operation: Literal["sum", "product"]) -> tuple[Expression, ...]:
    """Its summands or its factors. Any other term is its own only one."""
    return term.parts if term.operation == operation else (term,)


def labels(terms: Sequence[Expression], operation: Operation) -> list[Any]:
    """The distinct labels of one operation, in reading order."""
    found = (part.label for term in terms for part in walk(term) if part.operation == operation)
    return list(dict.fromkeys(found))


def fold(term: Expression, visit: Callable[[Expression, list[T]], T]) -> T:
    """Call `visit(term, results of its parts)` from the leaves up and from left to right, at any depth."""
    order, waiting = [], [term]
    while waiting:
        order.append(term := waiting.pop())
        waiting += term.parts
    results: list[T] = []
    for term in reversed(order):
        start = len(results) - len(term.parts)
        results[start:] = [visit(term, results[start:])]
    return results[0]


def rewritten(term: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """Apply `change` to every term, from the leaves up."""
    return fold(term, lambda part, parts: change(part._replace(parts=tuple(parts))))


def degree(term: Expression, constants: set[int]) -> float:
    """Its degree as a polynomial in those constants; infinite if it is none."""
    degrees = [degree(part, constants) for part in term.parts]
    match term.operation:
        case "constant":
            return term.label in constants
        case "sum" | "negate":
            return max(degrees)
        case "product":
            return sum(degrees)
    return math.inf if any(degrees) else 0


class Evaluation:
    """Forward differentiation. Inputs have shape (rows,) and constants (sets, 1), so values broadcast.

    The values are whatever numpy's functions take: arrays for points, or an `Interval` for boxes.

    Args:
        X: The inputs, with shape (rows, inputs); or (sets, rows, inputs) if each set has its own rows.
        constants: With shape (sets, constants); or (sets, constants, rows) if they differ by row.
        wanted: The positions of the leaves whose slopes are carried along.
        leaf: Whether those are constants or inputs.
    """

    def __init__(self, X: Floats, constants: Floats, wanted: Any = (), leaf: Operation = "constant") -> None:
        self.X, self.wanted, self.leaf = X, wanted, leaf
        self.constants = constants if np.ndim(constants) == 3 else constants[..., None]

    def __call__(self, term: Expression) -> tuple[Any, Slopes]:
        return fold(term, self._apply)

    def _apply(self, term: Expression, operands: list[tuple[Any, Slopes]]) -> tuple[Any, Slopes]:
        operation, parts, label = term
        if operation == "number":
            return np.float64(label), {}
        if not parts:
            value = self.X[..., label] if operation == "input" else self.constants[:, label]
            return value, {label: 1.0} if operation == self.leaf and label in self.wanted else {}
        value, slopes = operands[0]
        match operation:
            case "sum":
                for other, others in operands[1:]:
                    value, slopes = value + other, _added(slopes, others)
                return value, slopes
            case "product":
                for other, others in operands[1:]:
                    value, slopes = value * other, _added(_times(slopes, other), _times(others, value))
                return value, slopes
            case "negate":
                return -value, _times(slopes, -1.0)
            case "invert":
                value = 1 / value
                return value, slopes and _times(slopes, -value * value)
            case "power":
                return _power(value, slopes, *operands[1], label)
        activation = load_activation(label)
        output = activation.value(value)
        return output, _times(slopes, activation.slope(value, output)) if slopes and activation.slope else {}


def evaluate(
    terms: Sequence[Expression],
    X: Floats,
    constants: Floats,
    wanted: Sequence[int] = (),
    leaf: Operation = "constant",
) -> tuple[Floats, Floats]:
    """Values of shape (sets, outputs × rows), and slopes of shape (sets, wanted, outputs × rows).

    A slope that does not exist where the value does, as that of `(k/x)**2` under a fraction at x = 0, is 0.
    """
    evaluation, n_sets, n_rows = Evaluation(X, constants, set(wanted), leaf), len(constants), X.shape[-2]
    values = np.empty((n_sets, len(terms), n_rows))
    slopes = np.zeros((n_sets, len(wanted), len(terms), n_rows))
    with np.errstate(all="ignore"):
        for output, term in enumerate(terms):
            values[:, output], found = evaluation(term)
            for place, position in enumerate(wanted):
                if position in found:
                    slopes[:, place, output] = found[position]
        if not np.isfinite(slopes.sum()):
            slopes[~np.isfinite(slopes)] = 0
    width = len(terms) * n_rows
    return values.reshape(n_sets, width), slopes.reshape(n_sets, len(wanted), width)


def values_of(terms: Sequence[Expression], X: Floats) -> Floats:
    """The values of terms that hold no constant, with shape (terms, rows)."""
    return evaluate(terms, X, np.empty((1, 0)))[0].reshape(len(terms), len(X))


def value_of(term: Expression, constants: Floats | None = None) -> float:
    """The value of a term that holds no input."""
    nothing = np.zeros((1, 0))
    return evaluate([term], nothing, nothing if constants is None else constants[None])[0].item()


def _times(slopes: Slopes, factor: Any) -> Slopes:
    return slopes and {k: factor if type(s) is float and s == 1 else s * factor for k, s in slopes.items()}


def _added(slopes: Slopes, others: Slopes) -> Slopes:
    if not (slopes and others):
        return slopes or others
    return slopes | {k: slopes[k] + slope if k in slopes else slope for k, slope in others.items()}


def _power(base: Any, by_base: Slopes, exponent: Any, by_exponent: Slopes, sign: str) -> tuple[Any, Slopes]:
    size = base if sign == "plain" else np.abs(base)
    value = power(base, exponent, sign)
    if by_base:
        slope = exponent * size ** (exponent - 1)
        by_base = _times(by_base, slope * np.sign(base) if sign == "drop" else slope)
    if by_exponent:
        by_exponent = _times(by_exponent, value * np.log(size + 1e-308))  # so that it is 0 at 0
    return value, _added(by_base, by_exponent)
