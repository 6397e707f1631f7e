"""The functions that a template may call, each in the operations that a tree has."""

import re
from functools import cache

from ntdeap.algebra.expression import Expression, call, joined, number, rewritten, walk
from ntdeap.algebra.parser import COMPARISONS, parse
from ntdeap.core.registry import installed, load_activation
from ntdeap.errors import NtdeapError, unknown_name

MAX_TERMS = 20_000  # after expansion, which repeats the arguments of `min`, `tan` and the like

FREE_PART = re.compile(r"[fgh]\d*(?:_\w+)?")
ALIASES = {"ln": "log", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arcsinh": "asinh"}
_ACTIVATIONS = {
    "exp": "exponential",
    "log": "logarithm",
    "sin": "sine",
    "cos": "cosine",
    "asin": "arcsine",
    "atan": "arctangent",
}
_POWERS = {"abs": ("drop", 1), "sign": ("keep", 0), "sqrt": ("plain", 0.5), "cbrt": ("keep", 1 / 3)}
_DEFINITIONS = {
    "log10": "log(u)/2.302585092994046",
    "log2": "log(u)/0.6931471805599453",
    "tan": "sin(u)/cos(u)",
    "acos": "1.5707963267948966 - asin(u)",
    "sinh": "(exp(u) - exp(-u))/2",
    "cosh": "(exp(u) + exp(-u))/2",
    "max": "v + relu(u - v)",
    "min": "v - relu(v - u)",
    "pow": "u**v",
    "erfc": "1 - erf(u)",
    # Stirling's series, eight steps further on, which gives 12 digits for any u above 0.
    "gamma": "exp((u + 7.5)*log(u + 8) - u - 8 + 0.9189385332046728 + (u + 8)**-1/12 - (u + 8)**-3/360"
    " + (u + 8)**-5/1260 - (u + 8)**-7/1680 + (u + 8)**-9/1188"
    " - log(u) - log((u + 1)*(u + 2)*(u + 3)*(u + 4)*(u + 5)*(u + 6)*(u + 7)))",
}
_OF_TWO = ("max", "min", "pow", "signed_power")
_OWN = {*_ACTIVATIONS, *_POWERS, *_DEFINITIONS, *_OF_TWO, *ALIASES}
_PARTIAL = {"log", "log10", "log2", "logarithm", "sqrt", "asin", "acos", "pow", "gamma"}
_ONE = number(1)


def is_function(name: str) -> bool:
    """Whether `name[x]` is a call, as NIST writes one. `gamma` and `step` are likelier to be constants."""
    return name not in ("gamma", "step") and (name in _OWN or name in installed("activation"))


def checked_call(term: Expression) -> Expression:
    """The call under its function's usual name, or an error that says what is wrong with it."""
    name = re.sub(r"^(np|numpy|math)\.", "", term.label)
    name = ALIASES.get(name.lower(), name.lower()) if name.lower() in _OWN else name
    if name in COMPARISONS:
        return _compared(name, *term.parts)
    if name not in _OWN and name != "where":
        try:
            load_activation(name)
        except NtdeapError:
            if name in installed("activation"):
                raise
            hint = f"A part left to the search is called f, g or h, and a product is written {name}*(...)"
            cause = str(unknown_name("function", name, _OWN | {"where", *installed("activation")}))
            raise NtdeapError(f"{cause}{'.' * (cause[-1] != '?')} {hint}") from None
    wanted = 3 if name == "where" else 2 if name in _OF_TWO else 1
    if len(term.parts) != wanted:
        raise NtdeapError(f"the template gives {name} {len(term.parts)} arguments, but it takes {wanted}")
    return _chosen(*term.parts) if name == "where" else term._replace(label=name)


def _compared(test: str, left: Expression, right: Expression) -> Expression:
    """1 where the test holds, and 0 elsewhere."""
    if test in ("<", ">", "!="):
        return _denied(_compared({"<": ">=", ">": "<=", "!=": "=="}[test], left, right))
    if test == "==":
        return joined("product", [_compared(">=", left, right), _compared("<=", left, right)])
    more, less = (left, right) if test == ">=" else (right, left)
    return call("step", more if less == number(0) else joined("sum", [more, Expression("negate", (less,))]))


def _denied(test: Expression) -> Expression:
    if test.operation == "sum":
        return test.parts[1].parts[0]
    return Expression("sum", (_ONE, Expression("negate", (test,))))


def _is_test(term: Expression) -> bool:
    if term.operation == "product":
        return all(map(_is_test, term.parts))
    if term.operation == "sum":
        is_denial = term.parts[:-1] == (_ONE,) and term.parts[1].operation == "negate"
        return is_denial and _is_test(_denied(term))
    return term.operation == "call" and term.label == "step"


def _chosen(test: Expression, then: Expression, otherwise: Expression) -> Expression:
    """A tree computes both branches, so in the idle one, whatever might be undefined is given a 1."""
    test = test if _is_test(test) else _compared("!=", test, number(0))

    def branch(taken: Expression, value: Expression) -> Expression:
        def guarded(term: Expression) -> Expression:
            operation, parts, name = term
            exponent = parts[1] if operation == "power" else _ONE
            is_whole = exponent.operation == "number" and exponent.label % 1 == 0
            may_fail = operation == "invert" or not is_whole or (operation == "call" and name in _PARTIAL)
            if not (may_fail and any(part.operation == "input" for part in walk(parts[0]))):
                return term
            held = joined("sum", [joined("product", [taken, parts[0]]), _denied(taken)])
            return _within_limit(term._replace(parts=(held, *parts[1:])))

        return joined("product", [rewritten(value, guarded), taken])

    pairs = (test, then), (_denied(test), otherwise)
    return _within_limit(joined("sum", [branch(*pair) for pair in pairs if pair[1] != number(0)]))


def expanded(term: Expression) -> Expression:
    """The same formula with no calls: only powers and activations."""
    return _within_limit(rewritten(term, _expand))


def _within_limit(term: Expression) -> Expression:
    if any(count == MAX_TERMS for count, _ in enumerate(walk(term))):
        raise NtdeapError(f"a template may have at most {MAX_TERMS:,} operations once it is written out")
    return term


def _expand(term: Expression) -> Expression:
    operation, parts, name = term
    if operation != "call":
        return term
    if name == "signed_power":
        return Expression("power", parts, "keep")
    if name in _POWERS:
        sign, exponent = _POWERS[name]
        return Expression("power", (parts[0], number(exponent)), sign)
    if name in _DEFINITIONS:
        if name in ("min", "max") and not parts[0].parts and parts[0].operation != "input":
            parts = parts[::-1]  # the second is written twice, and is exact where it wins
        return applied(_definition(name), *parts)
    return Expression("activate", parts, _ACTIVATIONS.get(name, name))


def applied(formula: Expression, *arguments: Expression) -> Expression:
    """A formula of `u` and `v`, at those arguments."""
    return rewritten(formula, lambda t: arguments["uv".index(t.label.text)] if t.operation == "name" else t)


@cache
def _definition(name: str) -> Expression:
    return rewritten(parse(_DEFINITIONS[name]), _expand)
