"""Products with a step as what they mean: comparisons, and `where(test, then, otherwise)`."""

from ntdeap.algebra.expression import Expression, call, joined, labels, number, rewritten
from ntdeap.export.walk import OPPOSITES

TESTS = tuple(OPPOSITES)
_ZERO, _ONE = number(0), number(1)


def switched(step: Expression, then: Expression, otherwise: Expression) -> Expression:
    """The sum that `as_cases` reads as one choice."""
    return joined("sum", [joined("product", [then, step]), joined("product", [otherwise, _denied(step)])])


def as_cases(side: Expression) -> Expression:
    """An equal expression with no step in it. A template's parser undoes this."""
    return rewritten(side, _read)


def _read(term: Expression) -> Expression:
    operation, parts, label = term
    if operation in ("call", "activate") and label == "step":
        more, less = parts[0], _ZERO
        if more.operation == "sum" and more.parts[-1].operation == "negate":
            more, (less,) = joined("sum", more.parts[:-1]), more.parts[-1].parts
        return call(">=", more, less) if labels([more], "input") else call("<=", less, more)
    if len(parts) != 2:
        return term
    first, second = parts
    if operation == "product" and _is_test(second) and not _is_test(first):
        given = rewritten(first, lambda t: t.parts[1] if _is_call(t, "where") and t.parts[0] == second else t)
        return call("where", second, given, _ZERO)
    if operation != "sum":
        return term
    if first == _ONE and second.operation == "negate" and _is_test(second.parts[0]):
        return _denied(second.parts[0])
    if _is_lone_case(first) and _is_lone_case(second) and second.parts[0] == _denied(first.parts[0]):
        return call("where", *first.parts[:2], second.parts[1])
    # How a template keeps a function defined in the branch that is not taken.
    is_held = first.operation == "product" and len(first.parts) == 2 and _is_test(first.parts[0])
    return call("where", *first.parts, _ONE) if is_held and second == _denied(first.parts[0]) else term


def _is_call(term: Expression, *names: str) -> bool:
    return term.operation == "call" and term.label in names


def _is_lone_case(term: Expression) -> bool:
    return _is_call(term, "where") and term.parts[2] == _ZERO


def _is_test(term: Expression) -> bool:
    if term.operation == "sum":
        return term.parts[:-1] == (_ONE,) and term.parts[1].operation == "negate" and _is_test(_denied(term))
    return all(_is_call(part, *TESTS) for part in (term.parts if term.operation == "product" else [term]))


def _denied(test: Expression) -> Expression:
    if _is_call(test, *TESTS):
        return test._replace(label=OPPOSITES[test.label])
    if test.operation == "sum":
        return test.parts[1].parts[0]
    return joined("sum", [_ONE, Expression("negate", (test,))])
