"""The functions that a template may call, each in the operations that a tree has."""

import re
from functools import cache

from ntdeap.algebra.expression import Expression, number, rewritten, walk
from ntdeap.algebra.parser import parse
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
}
_OF_TWO = ("max", "min", "pow", "signed_power")


def checked_call(call: Expression) -> Expression:
    """The call under its function's usual name, or an error that says what is wrong with it."""
    name = re.sub(r"^(np|numpy|math)\.", "", call.label)
    own = {*_ACTIVATIONS, *_POWERS, *_DEFINITIONS, *_OF_TWO, *ALIASES}
    name = ALIASES.get(name.lower(), name.lower()) if name.lower() in own else name
    if name not in own:
        try:
            load_activation(name)
        except NtdeapError:
            if name in installed("activation"):
                raise
            hint = f"A part left to the search is called f, g or h, and a product is written {name}*(...)"
            cause = str(unknown_name("function", name, own | {*installed("activation")}))
            raise NtdeapError(f"{cause}{'.' * (cause[-1] != '?')} {hint}") from None
    wanted = 2 if name in _OF_TWO else 1
    if len(call.parts) != wanted:
        raise NtdeapError(f"the template gives {name} {len(call.parts)} arguments, but it takes {wanted}")
    return call._replace(label=name)


def expanded(term: Expression) -> Expression:
    """The same formula with no calls: only powers and activations."""
    term = rewritten(term, _expand)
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
        arguments = dict(zip("uv", parts, strict=False))
        return rewritten(_definition(name), lambda t: arguments[t.label.text] if t.operation == "name" else t)
    return Expression("activate", parts, _ACTIVATIONS.get(name, name))


@cache
def _definition(name: str) -> Expression:
    return rewritten(parse(_DEFINITIONS[name]), _expand)
