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
    symbols = {part: sympy.Symbol(f"s{k}") for k, part in enumerate(dict.fromkeys(parts))}
    meanings = {symbol: part for part, symbol in symbols.items()}
    slopes = {symbols[Expression("input", (), position)]: 1}

    def slope_of(ratio: Any) -> Any:
        return sum(ratio.diff(symbol) * slope for symbol, slope in slopes.items())

    def as_ratio(part: Expression) -> Any:
        (operation, inner, label), symbol = part, symbols[part]
        if not inner or position not in labels([part], "input"):
            return sympy.Integer(1) if part == number(1) else symbol
        u, *rest = map(as_ratio, inner)
        if operation == "power" and label == "plain" and not labels(inner[1:], "input"):
            if (exponent := value_of(inner[1], values)) in (-3, -2, -1, 1, 2, 3):
                return u ** int(exponent)
            slopes[symbol] = rest[0] * symbol / u * slope_of(u)
        elif label in ("exponential", "logarithm"):
            slopes[symbol] = slope_of(u) * (symbol if label == "exponential" else 1 / u)
        else:
            ratios = {
                "sum": sympy.Add(u, *rest),
                "product": sympy.Mul(u, *rest),
                "negate": -u,
                "invert": 1 / u,
            }
            return ratios[operation]
        return symbol

    def as_term(ratio: Any) -> Expression:
        if not (operands := tuple(map(as_term, ratio.args))):
            return meanings.get(ratio) or number(ratio)
        if ratio.is_Pow:
            return Expression("power", operands, "plain")
        return Expression("sum" if ratio.is_Add else "product", operands)

    try:
        return as_term(sympy.factor(slope_of(as_ratio(term))))
    except KeyError:  # a function with no rule here
        return None
