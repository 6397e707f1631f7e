"""Reading an activation's `symbolic` text. It is parsed, never run, and needs no sympy."""

import ast
import math
from functools import cache, reduce
from typing import Any

_OPERATORS = {ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_COMPARISONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
# Each has one argument, and the same meaning in sympy, in Python's math module and in C.
FUNCTIONS = (
    *("exp", "log", "sqrt", "erf", "erfc", "floor", "Abs", "sign"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
_parse = cache(ast.parse)


def spell(text: str, x: Any, notation: Any) -> Any:
    """A symbolic form of `x`, or a SyntaxError that names the part which exports do not know."""

    def write(part: ast.expr) -> Any:
        match part:
            case ast.Name("x"):
                return x
            case ast.Name("pi"):
                return notation.pi()
            case ast.Name("E"):
                return notation.number(math.e)
            case ast.Constant(int() | float() as value) if math.isfinite(value):
                return notation.number(float(value))
            case ast.UnaryOp(ast.USub(), operand):
                return notation.negate(write(operand))
            case ast.BinOp(left, ast.Add(), right):
                return notation.sum([write(left), write(right)])
            case ast.BinOp(left, ast.Sub(), right):
                return notation.subtract(write(left), write(right))
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return notation.operate(_OPERATORS[type(operator)], write(left), write(right))
            case ast.Call(ast.Name("Piecewise"), [*cases, ast.Tuple([last, ast.Constant(True)])], []):
                return reduce(branch, reversed(cases), write(last))
            case ast.Call(ast.Name("Max" | "Min" as name), [_, _, *_] as arguments, []):
                return reduce(lambda a, b: notation.call(name, a, b), map(write, arguments))
            case ast.Call(ast.Name(name), [argument], []) if name in FUNCTIONS:
                return notation.call(name, write(argument))
        raise SyntaxError(f"exports have no form for `{ast.unparse(part)}`")

    def branch(otherwise: Any, case: ast.expr) -> Any:
        match case:
            case ast.Tuple([value, ast.Compare(left, [test], [right])]) if type(test) in _COMPARISONS:
                sign = _COMPARISONS[type(test)]
                return notation.choose(write(left), sign, write(right), write(value), otherwise)
        raise SyntaxError(f"a case must look like `(value, x > 0)`, not `{ast.unparse(case)}`")

    return write(_parse(text.strip(), mode="eval").body)
