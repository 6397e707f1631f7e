"""A formula as nested terms, and its values and slopes for many sets of constants at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ntdeap.core.loss import Floats
from ntdeap.core.registry import load_activation
from ntdeap.trees.nodes import power

Operation = Literal[
    "number", "name", "constant", "input", "sum", "product", "negate", "invert", "power", "call", "activate"
]
Slopes = dict[int, Any]  # by a leaf's position; those that are absent are 0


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


def walk(term: Expression) -> Iterator[Expression]:
    """The term and all beneath it, in reading order."""
    waiting = [term]
    while waiting:
        term = waiting.pop()
        yield term
        waiting += reversed(term.parts)


def labels(terms: Sequence[Expression], operation: Operation) -> list[Any]:
    """The distinct labels of one operation, in reading order."""
    found = (part.label for term in terms for part in walk(term) if part.operation == operation)
    return list(dict.fromkeys(found))


def rewritten(term: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """Apply `change` to every term, from the leaves up."""
    return change(term._replace(parts=tuple(rewritten(part, change) for part in term.parts)))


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

    Args:
        X: The inputs, with shape (rows, inputs).
        constants: With shape (sets, constants).
        wanted: The positions of the leaves whose slopes are carried along.
        leaf: Whether those are constants or inputs.
    """

    def __init__(self, X: Floats, constants: Floats, wanted: Any = (), leaf: Operation = "constant") -> None:
        self.X, self.constants, self.wanted, self.leaf = X, constants, wanted, leaf

    def __call__(self, term: Expression) -> tuple[Any, Slopes]:
        operation, parts, label = term
        if operation == "number":
            return np.float64(label), {}
        if not parts:
            value = self.X[:, label] if operation == "input" else self.constants[:, label, None]
            return value, {label: 1.0} if operation == self.leaf and label in self.wanted else {}
        value, slopes = self(parts[0])
        match operation:
            case "sum":
                for other, others in map(self, parts[1:]):
                    value, slopes = value + other, _added(slopes, others)
                return value, slopes
            case "product":
                for other, others in map(self, parts[1:]):
                    value, slopes = value * other, _added(_times(slopes, other), _times(others, value))
                return value, slopes
            case "negate":
                return -value, _times(slopes, -1.0)
            case "invert":
                value = 1 / value
                return value, slopes and _times(slopes, -value * value)
            case "power":
                return _power(value, slopes, *self(parts[1]), label)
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
    evaluation, n_sets = Evaluation(X, constants, set(wanted), leaf), len(constants)
    values = np.empty((n_sets, len(terms), len(X)))
    slopes = np.zeros((n_sets, len(wanted), len(terms), len(X)))
    with np.errstate(all="ignore"):
        for output, term in enumerate(terms):
            values[:, output], found = evaluation(term)
            for place, position in enumerate(wanted):
                if position in found:
                    slopes[:, place, output] = found[position]
        if not np.isfinite(slopes.sum()):
            slopes[~np.isfinite(slopes)] = 0
    width = len(terms) * len(X)
    return values.reshape(n_sets, width), slopes.reshape(n_sets, len(wanted), width)


def value_of(term: Expression, constants: Floats | None = None) -> float:
    """The value of a term that holds no input."""
    return evaluate([term], np.zeros((1, 0)), np.zeros((1, 0)) if constants is None else constants[None])[
        0
    ].item()


def _times(slopes: Slopes, factor: Any) -> Slopes:
    return {k: factor if type(s) is float and s == 1 else s * factor for k, s in slopes.items()}


def _added(slopes: Slopes, others: Slopes) -> Slopes:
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
