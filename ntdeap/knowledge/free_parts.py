"""A template with parts left to the search, such as `k*L**n*f(T, p)`.

A flexible stand-in for each part first gives the constants outside it. Near that fit, the loss is a weighted
least-squares problem for the part alone, which goes to the one search. Every formula on the search's front is
then put into the template, and all the constants are fitted together. A second round starts from the best.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ntdeap.algebra.expression import Expression, degree, evaluate, labels, number, rewritten
from ntdeap.core.loss import Floats
from ntdeap.core.problem import LARGEST_VALUE, Problem
from ntdeap.errors import NtdeapError
from ntdeap.knowledge.candidates import Candidate, description_length, ranges_of, rows_of
from ntdeap.knowledge.constraints import Claim, Constraints
from ntdeap.knowledge.fillings import Filled, Filling, values_of, with_offset
from ntdeap.knowledge.redundancy import without_redundancy
from ntdeap.knowledge.stand_ins import stand_in
from ntdeap.search.answer import Result
from ntdeap.templates.fit import RANKED_ROWS, Losses, some_rows, working_response
from ntdeap.templates.functions import expanded
from ntdeap.templates.template import Template
from ntdeap.uncertainty.formulas import template_of

SAME_TARGETS = 0.05  # targets that moved by under this share of their noise need no second search
REFITTED = 12  # the most members of a front that are put into the template

# Given the problem of a part, its share of the budget, and the constraints on it.
PartSearch = Callable[[Problem, float, Constraints | None], Result]


def search_parts(
    template: Template,
    problem: Problem,
    constraints: Constraints | None,
    search: PartSearch,
    random: np.random.Generator,
) -> tuple[list[Candidate], Result]:
    """Whole formulas of many sizes, and the last search's result."""
    parts = template.free_parts
    arguments = [_arguments(part, problem) for part in parts]
    sample = rows_of(problem, some_rows(problem, template.inputs, RANKED_ROWS, random))
    current = stand_in(template, sample, random)
    rounds = 1 if _needs_one_round(template, problem) else 2
    found: list[tuple[float, Filled]] = []
    searched: dict[int, Problem] = {}
    for step, (place, part) in enumerate(list(enumerate(parts)) * rounds):
        inner = _problem_of_part(current, place, arguments[place], problem)
        if place in searched and _is_much_the_same(inner, searched[place], current.fillings[place], part):
            continue
        result = search(inner, 1 / (rounds * len(parts)), _constraints_on(current, place, constraints, inner))
        searched[place] = inner
        tried = []
        fillings = _fillings(result, part)
        # Staying above 0 may need an offset that the rows did not. Without one, the part could only go flat.
        if constraints and Claim(None) in constraints.claims:
            fillings += filter(None, map(with_offset, fillings))
        for filling in fillings:
            filled, cost = current.with_filling(place, filling).refitted(sample)
            tried.append((description_length(filled.whole(), sample), filled) if cost < math.inf else None)
        usable = [pair for pair in tried if pair]
        if not usable:
            raise NtdeapError(
                f"the search found no formula for {part.label} that the template is defined with"
            )
        current = min(usable, key=lambda pair: pair[0])[1]
        found += usable if step >= len(parts) - 1 else []  # before that, a part is still a stand-in
        if result.interrupted:
            break
    if not found:
        raise KeyboardInterrupt
    found.sort(key=lambda pair: pair[0])
    best = without_redundancy(found[0][1], sample, random)
    return [filled.whole(problem.input_names) for filled in (best, *(pair[1] for pair in found[1:]))], result


def _arguments(part: Expression, problem: Problem) -> Floats:
    values = values_of(part.parts, problem.X)
    if not (tame := np.abs(values) <= LARGEST_VALUE).all():
        row, place = np.argwhere(~tame)[0]
        cells = (
            f"{problem.input_names[k]} = {problem.X[row, k]:g}" for k in labels([part.parts[place]], "input")
        )
        raise NtdeapError(f"an argument of {part.label} has no finite value where {', '.join(cells)}")
    return values


def _with_parts_as(template: Template, terms: Sequence[Expression]) -> list[Expression]:
    changes = dict(zip(template.free_parts, terms, strict=True))
    return [expanded(rewritten(side, lambda term: changes.get(term, term))) for side in template.sides]


def _needs_one_round(template: Template, problem: Problem) -> bool:
    """Whether the part's problem does not depend on the fit so far."""
    if len(template.free_parts) > 1 or template.sides == template.free_parts:
        return len(template.free_parts) == 1
    count = len(template.constants)
    terms = _with_parts_as(template, [Expression("constant", (), count)])
    factors = [t for term in terms for t in (term.parts if term.operation == "product" else ())]
    only_scales = count == 0 or (
        count == 1 and factors.count(Expression("constant", (), 0)) == len(terms) == 1
    )
    is_linear = all(degree(term, {count}) <= 1 and degree(term, {0}) <= 1 for term in terms)
    return only_scales and is_linear and Losses.of((), problem).is_quadratic()


def _around_part(current: Filled, place: int, X: Floats) -> tuple[Floats, Floats, Floats]:
    """A part's values, and the outputs and their slopes by the part, both of shape (rows, outputs)."""
    parts, first = (
        np.column_stack([values_of([term], X, values) for term, values in current.fillings]),
        X.shape[1],
    )
    terms = _with_parts_as(
        current.template, [Expression("input", (), first + k) for k in range(parts.shape[1])]
    )
    found = evaluate(terms, np.column_stack([X, parts]), current.values[None], [first + place], "input")
    outputs, gains = (values.reshape(len(terms), -1).T for values in found)
    return parts[:, place], outputs, gains


def _constraints_on(
    current: Filled, place: int, whole: Constraints | None, inner: Problem
) -> Constraints | None:
    """The claims that fall to a part alone. They only steer its search: the proof is of the whole formula."""
    if whole is None:
        return None
    part, (own, outputs, gains) = (
        current.template.free_parts[place],
        _around_part(current, place, whole.probes),
    )
    if not (way := int((gains >= 0).all()) - int((gains <= 0).all())):
        return None
    rest = [
        rewritten(side, lambda term: number(0) if term == part else term) for side in current.template.sides
    ]
    claims = []
    for position, direction in whole.claims:
        holders = [k for k, argument in enumerate(part.parts) if position in labels([argument], "input")]
        if position is None and way > 0 and np.allclose(outputs, gains * own[:, None], atol=0):
            claims.append(Claim(None))
        elif [part.parts[k].operation for k in holders] == ["input"] and position not in labels(
            rest, "input"
        ):
            claims.append(Claim(holders[0], direction * way))
    return Constraints(tuple(claims), ranges_of(inner.X, inner)) if claims else None


def _problem_of_part(current: Filled, place: int, arguments: Floats, problem: Problem) -> Problem:
    """The targets and weights that one Gauss-Newton step asks of a part."""
    template = current.template
    if template.sides == template.free_parts[:1]:
        return Problem(arguments, problem.y, row_weights=problem.row_weights, loss=problem.loss)
    own, outputs, gains = _around_part(current, place, problem.X)
    targets, weights = working_response(problem.loss, outputs, problem.targets)
    if problem.loss.curvature is None and not problem.loss.classifies:
        weights = np.minimum(weights, np.median(weights))  # a kink gives the nearest rows all the weight
    with np.errstate(all="ignore"):
        information = (weights * gains**2).sum(axis=1)
        wanted = own + (weights * gains * (targets - outputs)).sum(axis=1) / information
    information *= 1 if problem.row_weights is None else problem.row_weights
    rows = (np.abs(wanted) <= LARGEST_VALUE) & np.isfinite(information)
    rows &= (
        information > 1e-12 * np.median(information[rows & (information > 0)])
        if information[rows].any()
        else False
    )
    if rows.sum() < 2:
        raise NtdeapError(
            f"the template's value does not depend on {template.free_parts[place].label} on these rows"
        )
    weights = information[rows] / information[rows].mean()
    return Problem(arguments[rows], wanted[rows], row_weights=None if np.ptp(weights) < 1e-9 else weights)


def _is_much_the_same(new: Problem, old: Problem, filling: Filling, part: Expression) -> bool:
    """Whether a part's targets have moved by much less than their noise, apart from a scale and an offset."""
    if new.n_rows != old.n_rows:
        return False
    roots = np.ones(new.n_rows) if new.row_weights is None else np.sqrt(new.row_weights)
    design = np.column_stack([roots, roots * (old.y - old.y.mean()) / (old.y.std() or 1)])
    moved = roots * new.y - design @ np.linalg.lstsq(design, roots * new.y)[0]
    noise = roots * (new.y - values_of([_of_arguments(filling.term, part)], new.X, filling.values)[:, 0])
    return bool(moved @ moved < SAME_TARGETS * (noise @ noise))


def _of_arguments(term: Expression, part: Expression) -> Expression:
    """A filling whose inputs are the part's arguments, as in the part's own problem."""
    if term in part.parts:
        return Expression("input", (), part.parts.index(term))
    return term._replace(parts=tuple(_of_arguments(inner, part) for inner in term.parts))


def _fillings(result: Result, part: Expression) -> list[Filling]:
    """The chosen formula and smaller ones, which may match it once the other constants are refitted."""
    smaller = [member.model for member in result.front if member.n_weights < result.model.n_weights]
    step = math.ceil(len(smaller) / REFITTED) or 1
    fillings = []
    for model in [*smaller[:4], *smaller[4::step], result.model]:
        inner, values = template_of(model)
        term = rewritten(inner.sides[0], lambda t: part.parts[t.label] if t.operation == "input" else t)
        fillings.append(Filling(term, values))
    return fillings
