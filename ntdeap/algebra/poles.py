"""The search for a pole or an undefined value of a tree: in a box of inputs, or between rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Evaluation, Expression, labels, values_of, walk
from ntdeap.algebra.forms import base_expression, read
from ntdeap.algebra.intervals import as_interval, everywhere
from ntdeap.core.problem import Floats
from ntdeap.core.registry import load_activation
from ntdeap.trees import Node
from ntdeap.trees.flat import flatten

FOLLOWED, ROUNDS, PROBES = 256, 60, 4096  # doubtful boxes, their halvings, and points between rows


def is_defined(tree: Sequence[Node], bounds: Floats) -> bool:
    """Whether a tree is finite over the whole box `bounds`, whose rows are the inputs' lows and highs.

    A divisor that keeps a doubt open counts as a pole, but a root whose argument only touches 0 is given the
    benefit of it.
    """
    waiting = _terms(tree)
    for term in waiting:  # only the outermost parts that may fail need bounds
        if not _may_fail(term):
            waiting += term.parts
        elif not _is_finite(term, bounds):
            return False
    return True


def is_defined_between(tree: Sequence[Node], X: Floats) -> bool:
    """Whether a tree is finite, and each divisor keeps its sign, at the rows and on lines that join them."""
    terms, chance = _terms(tree), np.random.default_rng(0)
    ones, others = X[chance.integers(len(X), size=(2, PROBES))]
    points = np.vstack([X, ones + chance.random((PROBES, 1)) * (others - ones)])
    values = values_of([*terms, *(divisor for term in terms for divisor in _divisors(term))], points)
    signs = np.sign(values[len(terms) :])
    return bool(np.isfinite(values).all() and (signs == signs[:, :1]).all())


def has_cusp(tree: Sequence[Node], X: Floats) -> bool:
    """Whether it takes a root of a sum that changes sign among the rows, where its slope is infinite."""
    powers = (part.parts for term in _terms(tree) for part in walk(term) if part.operation == "power")
    bases = [base for base, exponent in powers if 0 < exponent.label < 1]
    bases = [base for base in bases if any(part.operation == "sum" for part in walk(base))]
    return any(row.min() < 0 < row.max() for row in values_of(bases, X))


def _terms(tree: Sequence[Node]) -> list[Expression]:
    return list(map(base_expression, read(flatten(list(tree)[1:]))))


def _divisors(term: Expression) -> list[Expression]:
    return [part.parts[0] for part in walk(term) if part.operation == "power" and part.parts[1].label < 0]


def _may_fail(term: Expression) -> bool:
    if term.operation == "power":
        exponent = term.parts[1].label
        return exponent < 0 or (exponent % 1 > 0 and term.label == "plain")
    return term.operation == "activate" and not load_activation(term.label).finite


def _is_finite(term: Expression, box: Floats) -> bool:
    divisors, near_pole = _divisors(term), False

    def holds(boxes: Any) -> Any:
        nonlocal near_pole
        evaluation = Evaluation(boxes, np.empty((1, 0)))
        value, *others = (as_interval(evaluation(part)[0]) for part in (term, *divisors))
        crossings = sum((other.low <= 0) & (other.high >= 0) for other in others)
        near_pole = bool(np.any(crossings))
        return np.isfinite(value.low) & np.isfinite(value.high) & (crossings == 0)

    def fails(points: Floats) -> Any:
        """Where it is not finite, or a divisor has another sign than at the box's centre."""
        values = values_of([term, *divisors], np.vstack([box.mean(axis=0), points]))
        signs = np.sign(values[1:])
        return ~np.isfinite(values[0, 1:]) | (signs[:, 1:] * signs[:, :1] <= 0).any(axis=0)

    verdict = everywhere(holds, fails, box, 2 * FOLLOWED * ROUNDS, labels([term], "input"), FOLLOWED)
    return not (verdict.refuted or near_pole)
