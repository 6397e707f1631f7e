"""A derivative in factors. Intervals cannot see that two nearly equal terms cancel, but algebra can."""

from typing import Any

from ntdeap.algebra.expression import Expression, labels, number, value_of, walk
from ntdeap.core.loss import Floats

MAX_TERMS = 60  # beyond this, factoring may take long


def factored_slope(term: Expression, values: Floats, position: int) -> Expression | None:
    """The derivative by one input, if the formula is short and has something to factor.

    That of `x**n/(k + x**n)` is a difference, whose bounds say nothing once the curve has levelled off.
    """
    parts = list(walk(term))
    if len(parts) > MAX_TERMS or not any(part.operation in ("invert", "power") for part in parts):
        return None
    import sympy

    # Each function is a symbol of its own, so that what is factored is a ratio of polynomials.
    meanings: dict[Any, Expression] = {}
    symbols: dict[Expression, Any] = {}

    def symbol(part: Expression) -> Any:
        if part not in symbols:
            symbols[part] = sympy.Symbol(f"s{len(symbols)}")
            meanings[symbols[part]] = part
        return symbols[part]

    def differentiate(part: Expression) -> tuple[Any, Any]:
        """Its value and its derivative."""
        operation, inner, label = part
        if position not in labels([part], "input"):
            return (sympy.Integer(1) if part == number(1) else symbol(part)), 0
        if operation == "input":
            return symbol(part), 1
        (u, du), *rest = found = [differentiate(operand) for operand in inner]
        match operation:
            case "sum":
                return sum(v for v, _ in found), sum(dv for _, dv in found)
            case "product":
                for v, dv in rest:
                    u, du = u * v, du * v + u * dv
                return u, du
            case "negate":
                return -u, -du
            case "invert":
                return 1 / u, -du / u**2
            case "power" if label == "plain" and not labels(inner[1:], "input"):
                exponent = value_of(inner[1], values)
                if exponent in (-3, -2, -1, 1, 2, 3):
                    return u ** int(exponent), int(exponent) * u ** int(exponent - 1) * du
                return symbol(part), rest[0][0] * symbol(part) / u * du
            case "activate" if label in ("exponential", "logarithm"):
                return symbol(part), du * (symbol(part) if label == "exponential" else 1 / u)
        raise NotImplementedError

    def as_term(expression: Any) -> Expression:
        if expression.is_Symbol or expression.is_Number:
            return meanings[expression] if expression.is_Symbol else number(expression)
        operands = tuple(map(as_term, expression.args))
        if expression.is_Pow:
            return Expression("power", operands, "plain")
        return Expression("sum" if expression.is_Add else "product", operands)

    try:
        return as_term(sympy.factor(differentiate(term)[1]))
    except NotImplementedError:
        return None
