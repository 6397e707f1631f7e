"""A transformed left side, such as `log(p)` or `log(k/T)`, in which the target is constant 0."""

import numpy as np

from ntdeap.algebra.expression import Expression, call, evaluate, joined, labels, number, walk
from ntdeap.core.loss import Floats
from ntdeap.errors import NtdeapError
from ntdeap.templates.functions import expanded

TARGET = Expression("constant", (), 0)
_INVERSES = {"log": "exp", "exp": "log", "asin": "sin", "acos": "cos", "atan": "tan", "asinh": "sinh"}
_BASES, _ROOTS = {"log10": 10, "log2": 2}, {"sqrt": 2, "cbrt": 3}


def solved(left: Expression, right: Expression) -> Expression:
    """The target, given `left = right`."""
    if list(walk(left)).count(TARGET) != 1:
        raise NtdeapError("the left side of a template must hold the target exactly once")
    while left != TARGET:
        operation, parts, name = left
        place = next(k for k, part in enumerate(parts) if labels([part], "constant"))
        left, others = parts[place], parts[:place] + parts[place + 1 :]
        if operation == "sum":
            right = Expression("sum", (right, *(_opposite(other, "negate") for other in others)))
        elif operation == "product":
            right = joined("product", [right, *(_opposite(o, "invert") for o in others if o != number(1))])
        elif operation == "negate":
            right = _opposite(right, "negate")
        elif operation == "invert":
            right = _over(number(1), right)
        elif operation == "power" and not place:
            right = Expression("power", (right, _over(number(1), others[0])), "plain")
        elif name in _BASES:
            right = Expression("power", (number(_BASES[name]), right), "plain")
        elif name in _ROOTS:
            right = Expression("power", (right, number(_ROOTS[name])), "plain")
        elif name in _INVERSES:
            right = call(_INVERSES[name], right)
        else:
            what = name if operation == "call" else "an exponent"
            raise NtdeapError(f"the left side of the template cannot be solved for a target within {what}")
    return right


def transformed(left: Expression, X: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The left side at flat targets `y`, and its slopes by them."""
    values, slopes = evaluate([expanded(left)], X, y[None, None], [0])
    return values[0], slopes[0, 0]


def restored(left: Expression, X: Floats, values: Floats) -> Floats:
    """The targets at which the left side has those values. Both have shape (sets, rows)."""
    return evaluate([expanded(solved(left, TARGET))], X, np.asarray(values)[:, None])[0]


def _opposite(term: Expression, operation: str) -> Expression:
    return term.parts[0] if term.operation == operation else Expression(operation, (term,))  # type: ignore[arg-type]


def _over(above: Expression, below: Expression) -> Expression:
    return Expression("product", (above, Expression("invert", (below,))))
