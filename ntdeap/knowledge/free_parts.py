"""A template with parts left to the search, such as `k*L**n*f(T, p)`.

A flexible stand-in for each part first gives the constants outside it. Near that fit, the loss is a weighted
least-squares problem for the part alone, which goes to the one search. Every formula on the search's front is
then put into the template, and all the constants are fitted together. A second round starts from the best.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, call, evaluate, joined, labels, number, rewritten, walk
from ntdeap.core.problem import LARGEST_VALUE, Floats, Problem
from ntdeap.errors import NtdeapError
from ntdeap.knowledge.candidates import Candidate, Filling, losses_for
from ntdeap.knowledge.steering import Search
from ntdeap.search.answer import Result
from ntdeap.templates.fit import RANKED_ROWS
from ntdeap.templates.functions import expanded
from ntdeap.templates.losses import some_rows, telling, working_response
from ntdeap.templates.template import Template
from ntdeap.uncertainty.formulas import constant_names, template_of

MAX_FEATURES = 40  # of the stand-ins together
SAME_TARGETS = 0.05  # targets that moved by under this share of their noise need no second search
REFITTED = 12  # the most members of a front that are put into the template
REFIT: Any = {"steps": 30, "tolerance": 1e-6}  # only the chosen formula goes on to the very bottom
MAX_ABSORBING = 12  # constants that are refitted from scratch to take over a part's scale


class FreeParts:
    """In its formulas, a part is a sum of one term that is labelled with the part's name.

    `problem` is under the loss that suits the stand-ins, and `current` is the best formula so far.
    """

    def __init__(self, template: Template, problem: Problem, random: np.random.Generator) -> None:
        self.template, self.parts, self.random = replace(template, own=()), template.free_parts, random
        self.taken = (*template.constants, *problem.input_names)
        rows = problem.subset(some_rows(problem, RANKED_ROWS, template.inputs, random))
        fits = [(self._stand_in(view), view) for view in map(rows.with_loss, losses_for(problem))]
        self.current, self.sample = min(fits, key=lambda pair: pair[0].length(pair[1]))
        self.problem = problem.with_loss(self.sample.loss)

    def search(self, search: Search, share: float, positive: bool) -> tuple[list[Candidate], Result]:
        """Whole formulas of many sizes, the best first; and the last search's result."""
        turns = self.parts * (1 if self._needs_one_search() else 2)
        found: list[tuple[float, Candidate]] = []
        searched: dict[Expression, Problem] = {}
        for turn, part in enumerate(turns):
            inner, noise = _problem_of(part, self.current, self.problem)
            if part in searched and _moved(inner, searched[part]) < SAME_TARGETS * noise:
                continue
            searched[part], result = inner, search(inner, share / len(turns), None)
            fillings = list(_fillings(result, part))
            if positive:  # that may need an offset which the rows did not, or the part could only go flat
                fillings += filter(None, [filling.with_offset() for filling in fillings])
            tried = [self._filled(self.current, part, f).settled(self.sample, **REFIT) for f in fillings]
            usable = [(length, fit) for fit in tried if (length := fit.length(self.sample)) < math.inf]
            if not usable:
                raise NtdeapError(f"the search found no formula for {part.label} that leaves a finite value")
            self.current = min(usable, key=lambda pair: pair[0])[1]
            found += usable if turn >= len(self.parts) - 1 else []  # before that, a part is still a stand-in
            if result.interrupted:
                break
        if not found:
            raise KeyboardInterrupt
        best, *others = (formula for _, formula in sorted(found, key=lambda pair: pair[0]))
        return list(map(_unmarked, [self._without_redundancy(best), *others])), result

    def _filled(self, formula: Candidate, part: Expression, filling: Filling) -> Candidate:
        """The typed constants come first, and the others follow in reading order."""
        values, names = np.append(formula.values, filling.values), self.template.constants
        constants = [Expression("constant", (), k) for k in range(len(values))]
        marked = Expression("sum", (filling.with_constants(constants[len(formula.values) :]),), part.label)
        whole = Expression("sum", (*constants[: len(names)], *_replaced(part, marked, formula)))
        term, values = Filling.of([whole], values)
        sides, others = term.parts[len(names) :], constant_names(len(values) - len(names), self.taken)
        return Candidate(replace(self.template, sides=sides, constants=names + others), values)

    def _stand_in(self, rows: Problem) -> Candidate:
        """The best fit with a polynomial for each part: in its arguments, or in their logarithms."""
        room, fits, faults = max(min(MAX_FEATURES, rows.n_rows // 4) // len(self.parts), 2), [], []
        for logarithms in False, True:
            features = {part: _features(part, rows, logarithms)[:room] for part in self.parts}
            formula = Candidate(self.template, np.ones(len(self.template.constants)))
            for part, terms in features.items():
                first = _polynomial(terms[: min(len(part.parts), 4)], logarithms)
                formula = self._filled(formula, part, first)
            try:
                formula = Candidate.found(formula.template, rows, self.random)
            except NtdeapError as fault:
                faults.append(fault)
                continue
            for part, terms in features.items():
                filling = _polynomial(terms, logarithms, _filling_of(part, formula).values)
                formula = self._filled(formula, part, filling)
            fits.append(formula.settled(rows, **REFIT))
        if not fits:
            raise faults[0]
        return min(fits, key=lambda fit: fit.error(rows))

    def _needs_one_search(self) -> bool:
        """Whether there is one part, whose problem does not depend on the fit so far."""
        if self.parts[1:] or self.template.sides == self.parts:
            return len(self.parts) == 1
        shifted = self.current._replace(values=1.01 * self.current.values)
        near, far = (_problem_of(self.parts[0], fit, self.sample)[0] for fit in (self.current, shifted))
        return _moved(near, far) <= 1e-18 * near.y.var()

    def _without_redundancy(self, formula: Candidate) -> Candidate:
        """Other constants take over a filling's offset or scale if they can, as `k` does in `k*f(x)`."""
        curve = formula.outputs(self.sample)
        for part, change in itertools.product(self.parts, (Filling.without_offset, Filling.without_scale)):
            if not (filling := change(_filling_of(part, formula))):
                continue
            frozen = Filling(filling.with_constants(list(map(number, filling.values))), np.empty(0))
            if 0 < len((others := self._filled(formula, part, frozen)).values) <= MAX_ABSORBING:
                with suppress(NtdeapError):
                    others = Candidate.found(others.template, Problem(self.sample.X, curve), self.random)
                    if np.abs(others.outputs(self.sample) - curve).max() <= 1e-7 * np.abs(curve).max():
                        formula = self._filled(others, part, filling)
        return formula


def _replaced(part: Expression, term: Expression, formula: Candidate) -> list[Expression]:
    return [rewritten(s, lambda t: term if t.label == part.label else t) for s in formula.template.sides]


def _filling_of(part: Expression, formula: Candidate) -> Filling:
    marked = next(term for side in formula.template.sides for term in walk(side) if term.label == part.label)
    return Filling.of(marked.parts, formula.values)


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


def _polynomial(features: Sequence[Expression], logarithms: bool, values: Any = ()) -> Filling:
    """Its first coefficients have those `values`, and the rest are 0."""
    level, *weights = (Expression("constant", (), k) for k in range(len(features) + 1))
    terms = [Expression("product", pair) for pair in zip(weights, features, strict=True)]
    growth = joined("product", [level, call("exp", joined("sum", terms))])
    values = np.append(values, np.zeros(len(features) + 1 - len(values)))
    return Filling(growth if logarithms else joined("sum", [level, *terms]), values)


def _problem_of(part: Expression, formula: Candidate, problem: Problem) -> tuple[Problem, float]:
    """The targets and weights that one Gauss-Newton step asks of a part; and its filling's error on them."""
    arguments = _arguments(part, problem)
    if [side.label for side in formula.template.sides] == [part.label]:
        return Problem(arguments, problem.y, row_weights=problem.row_weights, loss=problem.loss), 0.0
    (term, values), last = _filling_of(part, formula), problem.n_inputs
    own = _values_of([term], problem.X, values)
    terms = list(map(expanded, _replaced(part, Expression("input", (), last), formula)))
    found = evaluate(terms, np.hstack([problem.X, own]), formula.values[None], [last], "input")
    outputs, gains = (each.reshape(len(terms), -1).T for each in found)  # gains are slopes by the part
    gains = telling(problem.loss, gains[..., None], outputs)[..., 0]
    targets, weights = working_response(problem.loss, outputs, problem.targets)
    if problem.loss.curvature is None and not problem.loss.classifies:
        weights = np.minimum(weights, np.median(weights))  # a kink gives the nearest rows all the weight
    with np.errstate(all="ignore"):
        information = (weights * gains**2).sum(axis=1)
        steps = (weights * gains * (targets - outputs)).sum(axis=1) / information
    wanted = own[:, 0] + steps
    information *= problem.weights
    rows = (np.abs(wanted) <= LARGEST_VALUE) & (information > 0) & (information < np.inf)
    if rows.sum() < 2:
        raise NtdeapError(f"the template's value does not depend on {part.label} on these rows")
    rows &= information > 1e-12 * np.median(information[rows])
    weights = information[rows] / information[rows].mean()
    inner = Problem(arguments[rows], wanted[rows], row_weights=weights if np.ptp(weights) > 1e-9 else None)
    return inner, float(np.mean(weights * steps[rows] ** 2))


def _moved(new: Problem, old: Problem) -> float:
    """The mean square by which a part's targets have moved, apart from a scale and an offset."""
    if new.n_rows != old.n_rows:
        return math.inf
    roots = np.sqrt(new.weights)
    design = np.column_stack([roots, roots * (old.y - old.y.mean()) / (old.y.std() or 1)])
    target = roots * new.y
    return float(np.mean((target - design @ np.linalg.lstsq(design, target, rcond=None)[0]) ** 2))


def _fillings(result: Result, part: Expression) -> Iterator[Filling]:
    """The chosen formula and smaller ones, which may match it once the other constants are refitted."""
    smaller = [member.model for member in result.front if member.n_weights < result.model.n_weights]
    models = [*smaller[:4], *smaller[4 :: len(smaller) // REFITTED + 1], result.model]
    for template, values in map(template_of, models):
        term = rewritten(template.sides[0], lambda t: part.parts[t.label] if t.operation == "input" else t)
        yield Filling(term, values)


def _unmarked(formula: Candidate) -> Candidate:
    """A sum within a sum, or a product within a product, needs no brackets."""

    def merged(term: Any) -> Expression:
        if (kind := term.operation) not in ("sum", "product"):
            return term
        first, *rest = (inner for p in term.parts for inner in (p.parts if p.operation == kind else [p]))
        return joined(kind, [first, *(part for part in rest if part != joined(kind, ()))])

    sides = tuple(rewritten(side, merged) for side in formula.template.sides)
    return formula._replace(template=replace(formula.template, sides=sides))
