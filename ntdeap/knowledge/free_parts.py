"""A template with parts left to the search, such as `k*L**n*f(T, p)`.

A flexible stand-in for each part first gives the constants outside it. Near that fit, the loss is a weighted
least-squares problem for the part alone, which goes to the one search. Every formula on the search's front is
then put into the template, and all the constants are fitted together. A second round starts from the best.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ntdeap.algebra.expression import Expression, call, evaluate, joined, labels, number, rewritten
from ntdeap.core.loss import Floats
from ntdeap.core.problem import LARGEST_VALUE, Problem
from ntdeap.errors import NtdeapError
from ntdeap.knowledge.candidates import Candidate, losses_for, ranges_of
from ntdeap.knowledge.constraints import Claim, Constraints
from ntdeap.knowledge.fillings import Filled, Filling
from ntdeap.knowledge.steering import Search, search_within
from ntdeap.search.answer import Result
from ntdeap.templates.fit import RANKED_ROWS, fit_constants
from ntdeap.templates.functions import expanded
from ntdeap.templates.losses import rows_of, some_rows, working_response
from ntdeap.templates.template import Template
from ntdeap.uncertainty.formulas import template_of

MAX_FEATURES = 40  # of the stand-ins together
SAME_TARGETS = 0.05  # targets that moved by under this share of their noise need no second search
REFITTED = 12  # the most members of a front that are put into the template


def search_parts(
    template: Template,
    problem: Problem,
    share: float,
    constraints: Constraints | None,
    search: Search,
    random: np.random.Generator,
) -> tuple[list[Candidate], Result, Problem]:
    """Whole formulas of many sizes, the best first; the last search; and the problem under the loss taken."""
    parts = template.free_parts
    rows = rows_of(problem, some_rows(problem, template.inputs, RANKED_ROWS, random))
    fits = [(_stand_in(template, view, random), view) for view in map(rows.with_loss, losses_for(problem))]
    current, sample = min(fits, key=lambda pair: pair[0].whole().length(pair[1]))
    problem = problem.with_loss(sample.loss)
    # One search is enough if the part's problem does not depend on the fit so far.
    near, far = (_problem_of_part(current.at(k * current.whole().values), 0, sample)[0] for k in (1, 1.01))
    is_steady = template.sides == parts or _moved(near, far) <= 1e-18 * near.y.var()
    turns = list(enumerate(parts)) * (1 if is_steady and len(parts) == 1 else 2)
    found: list[tuple[float, Filled]] = []
    searched: dict[int, Problem] = {}
    for turn, (place, part) in enumerate(turns):
        inner, noise = _problem_of_part(current, place, problem)
        if place in searched and _moved(inner, searched[place]) < SAME_TARGETS * noise:
            continue
        searched[place], claims = inner, constraints and _constraints_on(current, place, constraints, inner)
        result = search_within(claims, inner, share / len(turns), search, random)[0]
        fillings = _fillings(result, part)
        # Staying above 0 may need an offset that the rows did not. Without one, the part could only go flat.
        if constraints and Claim(None) in constraints.claims:
            fillings += filter(None, map(Filling.with_offset, fillings))
        tried = [current.with_filling(place, filling).refitted(sample) for filling in fillings]
        usable = [(length, fit) for fit in tried if (length := fit.whole().length(sample)) < math.inf]
        if not usable:
            raise NtdeapError(
                f"the search found no formula for {part.label} at which the template is defined"
            )
        current = min(usable, key=lambda pair: pair[0])[1]
        found += usable if turn >= len(parts) - 1 else []  # before that, a part is still a stand-in
        if result.interrupted:
            break
    if not found:
        raise KeyboardInterrupt
    best, *others = (filled for _, filled in sorted(found, key=lambda pair: pair[0]))
    best = best.without_redundancy(sample, random)
    return [filled.whole(problem.input_names) for filled in (best, *others)], result, problem


def _values_of(terms: Sequence[Expression], X: Floats, constants: Floats) -> Floats:
    """With shape (rows, terms)."""
    return evaluate(list(map(expanded, terms)), X, constants[None])[0].reshape(len(terms), -1).T


def _arguments(part: Expression, problem: Problem) -> Floats:
    values = _values_of(part.parts, problem.X, np.empty(0))
    for row, place in np.argwhere(~(np.abs(values) <= LARGEST_VALUE))[:1]:
        inputs = labels([part.parts[place]], "input")
        cells = ", ".join(f"{problem.input_names[k]} = {problem.X[row, k]:g}" for k in inputs)
        raise NtdeapError(f"an argument of {part.label} has no finite value where {cells}")
    return values


def _stand_in(template: Template, sample: Problem, random: np.random.Generator) -> Filled:
    """The best fit with a polynomial for each part: in its arguments, or in logarithms as power laws are."""
    parts, fits, faults = template.free_parts, [], []
    room = max(min(MAX_FEATURES, sample.n_rows // 4) // len(parts), 2)
    for logarithms in False, True:
        features = [_features(part, sample, logarithms)[:room] for part in parts]
        firsts = [some[: min(len(part.parts), 4)] for some, part in zip(features, parts, strict=True)]
        filled = Filled(
            template, np.ones(len(template.constants)), tuple(_polynomial(f, logarithms) for f in firsts)
        )
        try:
            filled = filled.at(fit_constants(filled.whole().template, sample, random)[0][0])
        except NtdeapError as fault:
            faults.append(fault)
            continue
        for place, (_, values) in enumerate(filled.fillings):
            term, zeros = _polynomial(features[place], logarithms)
            filled = filled.with_filling(place, Filling(term, np.append(values, zeros[len(values) :])))
        fits.append(filled.refitted(sample))
    if not fits:
        raise faults[0]
    return min(fits, key=lambda fit: fit.whole().error(sample))


def _features(part: Expression, sample: Problem, logarithms: bool) -> list[Expression]:
    """Products of the standardised arguments, the lowest degrees first."""
    plain, curved = [], []
    for term, values in zip(part.parts, _arguments(part, sample).T, strict=True):
        if logarithms and values.min() > 0:
            term, values = call("log", term), np.log(values)
        centred = joined("sum", [term, number(-values.mean())])
        plain.append(joined("product", [centred, number(1 / (values.std() or 1))]))
        curved += plain[-1:] * (len(np.unique(values)) > 2)
    squares, pairs = [(term, term) for term in curved], itertools.combinations(plain[:MAX_FEATURES], 2)
    higher = (group for n in range(3, 9) for group in itertools.combinations_with_replacement(curved, n))
    groups = itertools.islice(itertools.chain(squares, pairs, higher), MAX_FEATURES)
    return plain + [Expression("product", group) for group in groups]


def _polynomial(features: Sequence[Expression], logarithms: bool) -> Filling:
    level, *weights = (Expression("constant", (), k) for k in range(len(features) + 1))
    terms = [Expression("product", pair) for pair in zip(weights, features, strict=True)]
    growth = joined("product", [level, call("exp", joined("sum", terms))])
    return Filling(growth if logarithms else joined("sum", [level, *terms]), np.zeros(len(features) + 1))


def _around_part(current: Filled, place: int, X: Floats) -> tuple[Floats, Floats, Floats]:
    """A part's values, and the outputs and their slopes by the part, both of shape (rows, outputs)."""
    template, first = current.template, X.shape[1]
    X = np.column_stack([X, *(_values_of([term], X, values) for term, values in current.fillings)])
    inputs = {part: Expression("input", (), first + k) for k, part in enumerate(template.free_parts)}
    terms = [expanded(rewritten(side, lambda term: inputs.get(term, term))) for side in template.sides]
    found = evaluate(terms, X, current.values[None], [first + place], "input")
    outputs, gains = (values.reshape(len(terms), -1).T for values in found)
    return X[:, first + place], outputs, gains


def _constraints_on(current: Filled, place: int, whole: Constraints, inner: Problem) -> Constraints | None:
    """The claims that fall to a part alone. They only steer its search: the proof is of the whole formula."""
    part, claims = current.template.free_parts[place], []
    own, outputs, gains = _around_part(current, place, whole.probes)
    way = int((gains >= 0).all()) - int((gains <= 0).all())
    rest = [rewritten(side, lambda t: number(0) if t == part else t) for side in current.template.sides]
    for position, direction in whole.claims if way else ():
        holders = [argument for argument in part.parts if position in labels([argument], "input")]
        if position is None and way > 0 and np.allclose(outputs, gains * own[:, None], atol=0):
            claims.append(Claim(None))
        elif holders == [Expression("input", (), position)] and position not in labels(rest, "input"):
            claims.append(Claim(part.parts.index(holders[0]), direction * way))
    return Constraints(tuple(claims), ranges_of(inner.X)) if claims else None


def _problem_of_part(current: Filled, place: int, problem: Problem) -> tuple[Problem, float]:
    """The targets and weights that one Gauss-Newton step asks of a part; and its filling's error on them."""
    arguments = _arguments(part := current.template.free_parts[place], problem)
    if current.template.sides == (part,):
        return Problem(arguments, problem.y, row_weights=problem.row_weights, loss=problem.loss), 0.0
    own, outputs, gains = _around_part(current, place, problem.X)
    targets, weights = working_response(problem.loss, outputs, problem.targets)
    if problem.loss.curvature is None and not problem.loss.classifies:
        weights = np.minimum(weights, np.median(weights))  # a kink gives the nearest rows all the weight
    with np.errstate(all="ignore"):
        information = (weights * gains**2).sum(axis=1)
        steps = (weights * gains * (targets - outputs)).sum(axis=1) / information
    information *= 1 if problem.row_weights is None else problem.row_weights
    rows = (np.abs(own + steps) <= LARGEST_VALUE) & (information > 0) & (information < np.inf)
    if rows.sum() < 2:
        raise NtdeapError(f"the template's value does not depend on {part.label} on these rows")
    rows &= information > 1e-12 * np.median(information[rows])
    weights = information[rows] / information[rows].mean()
    inner = Problem(
        arguments[rows], (own + steps)[rows], row_weights=weights if np.ptp(weights) > 1e-9 else None
    )
    return inner, float(np.mean(weights * steps[rows] ** 2))


def _moved(new: Problem, old: Problem) -> float:
    """The mean square by which a part's targets have moved, apart from a scale and an offset."""
    if new.n_rows != old.n_rows:
        return math.inf
    roots = np.ones(new.n_rows) if new.row_weights is None else np.sqrt(new.row_weights)
    design = np.column_stack([roots, roots * (old.y - old.y.mean()) / (old.y.std() or 1)])
    return float(np.mean((roots * new.y - design @ np.linalg.lstsq(design, roots * new.y)[0]) ** 2))


def _fillings(result: Result, part: Expression) -> list[Filling]:
    """The chosen formula and smaller ones, which may match it once the other constants are refitted."""
    smaller = [member.model for member in result.front if member.n_weights < result.model.n_weights]
    models = [*smaller[:4], *smaller[4 :: len(smaller) // REFITTED + 1], result.model]
    return [
        Filling(
            rewritten(inner.sides[0], lambda t: part.parts[t.label] if t.operation == "input" else t), values
        )
        for inner, values in map(template_of, models)
    ]
