"""A transformed left side, such as `log(p)` or `log(k/T)`, in which the target is constant 0."""

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate, joined, labels, number, walk
from ntdeap.algebra.parser import parse
from ntdeap.core.loss import Floats
from ntdeap.errors import NtdeapError
from ntdeap.templates.functions import applied, expanded

TARGET = Expression("constant", (), 0)
_INVERSES = {"log": "exp(u)", "log10": "10**u", "log2": "2**u", "exp": "log(u)", "invert": "1/u"}
_INVERSES |= {"sqrt": "u**2", "cbrt": "u**3"}
_INVERSES |= {"asin": "sin(u)", "acos": "cos(u)", "atan": "tan(u)", "asinh": "sinh(u)"}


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
        elif operation == "power" and not place:
            right = applied(parse("u**(1/v)"), right, others[0])
        elif (name or operation) in _INVERSES:
            right = applied(parse(_INVERSES[name or operation]), right)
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
