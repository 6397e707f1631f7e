"""Between a printed formula's parts and a template's terms."""

import math
from collections.abc import Sequence
from functools import reduce

from ntdeap.algebra.expression import Expression, number
from ntdeap.export.textbook.layout import Part
from ntdeap.templates.functions import checked_call
from ntdeap.templates.template import Template

_CALLS = {"abs": "Abs", "max": "Max", "min": "Min"}
_PLAIN_CALLS = {"exp", "log", "sqrt", "sign", "signed_power", "sinh", "cosh", "tanh", "asinh"}
_PLAIN_CALLS |= {"sin", "cos", "tan", "asin", "acos", "atan"}


def parts_of(template: Template, values: Sequence[float] | None) -> tuple[list[Part], list[Part]]:
    """The part for each side, in the form typed, and the part for each constant.

    Without `values`, constant k is the input at -1 - k.
    """
    constants = [
        Part("input", value=-1 - k) if values is None else Part("fitted", value=values[k])
        for k in range(len(template.constants))
    ]

    def part(term: Expression) -> Part:
        operation, inner, label = term
        if operation == "product":
            return reduce(factor, inner[1:], part(inner[0]))
        operands = tuple(map(part, inner))
        match operation:
            case "number":
                return Part("pi") if label == math.pi else Part("fixed", value=label)
            case "input":
                return Part("input", value=label)
            case "constant":
                return (
                    Part("negate", (constants[label],)) if values and values[label] < 0 else constants[label]
                )
            case "sum" | "negate":
                return Part(operation, operands)
            case "power":
                return Part("**", operands)
        return _call(label, operands)

    def factor(left: Part, term: Expression) -> Part:
        divides = term.operation == "invert"
        return Part("/" if divides else "*", (left, part(term.parts[0] if divides else term)))

    return list(map(part, template.sides)), constants


def _call(name: str, operands: tuple[Part, ...]) -> Part:
    if name in ("log10", "log2"):
        return Part("/", (_call("log", operands), _call("log", (Part("fixed", value=float(name[3:])),))))
    if name == "cbrt":
        return _call(
            "signed_power", (*operands, Part("/", (Part("fixed", value=1.0), Part("fixed", value=3.0))))
        )
    if name == "pow":
        return Part("**", operands)
    is_known = name in _PLAIN_CALLS or name in _CALLS
    return Part("call" if is_known else "activation", operands, _CALLS.get(name, name))


def terms_of(parts: Sequence[Part], constants: dict[Part, int]) -> dict[Part, Expression]:
    """Each part's term. `parts` has operands first. A constant takes in the sign before it."""
    terms: dict[Part, Expression] = {}
    for part in parts:
        operands = tuple(terms[operand] for operand in part.operands)
        match part.kind:
            case "input":
                term = Expression("input", (), part.value)
            case "fixed" | "pi":
                term = number(math.pi if part.kind == "pi" else abs(part.value))
            case "fitted":
                term = Expression("constant", (), constants[part])
                term = Expression("negate", (term,)) if part.value < 0 else term
            case "negate":
                term = _negated(*operands)
            case "sum":
                term = Expression("sum", operands)
            case "**":
                term = Expression("power", operands, "plain")
            case "*" | "/":
                left, right = operands
                right = right if part.kind == "*" else Expression("invert", (right,))
                term = Expression(
                    "product", (*(left.parts if left.operation == "product" else [left]), right)
                )
            case _:
                term = checked_call(Expression("call", operands, part.value))
        terms[part] = term
    return terms


def _negated(term: Expression) -> Expression:
    if term.operation == "product" and term.parts[0].operation == "negate":
        return Expression("product", (term.parts[0].parts[0], *term.parts[1:]))
    return term.parts[0] if term.operation == "negate" else Expression("negate", (term,))
