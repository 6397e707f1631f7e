"""A template with a formula in the place of each of its free parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate, joined, parts_of, rewritten
from ntdeap.core.loss import Floats
from ntdeap.core.problem import Problem
from ntdeap.fitting.marquardt import descend
from ntdeap.knowledge.candidates import Candidate
from ntdeap.templates.fit import Losses, polish
from ntdeap.templates.functions import expanded
from ntdeap.templates.template import Template
from ntdeap.uncertainty.formulas import constant_names

STEPS = 30  # of a refit; only the chosen formula goes on to the very bottom


class Filling(NamedTuple):
    """A formula for one part, with constants numbered from 0."""

    term: Expression
    values: Floats


@dataclass(frozen=True)
class Filled:
    """The template with its own constants at `values`, and a filling for each of its free parts."""

    template: Template
    values: Floats
    fillings: tuple[Filling, ...]

    def whole(self, taken: Sequence[str] = ()) -> Candidate:
        """One formula. The fillings' constants follow the template's, under names that are not `taken`."""
        count, terms = len(self.values), {}
        for part, (term, values) in zip(self.template.free_parts, self.fillings, strict=True):
            terms[part] = rewritten(term, partial(_renumbered, first=count))
            count += len(values)
        sides = tuple(rewritten(side, lambda t: _merged(terms.get(t, t))) for side in self.template.sides)
        own = self.template.constants
        names = own + constant_names(count - len(own), [*own, *taken])
        return Candidate(
            replace(self.template, sides=sides, constants=names),
            np.concatenate([self.values, *(f.values for f in self.fillings)]),
        )

    def at(self, values: Floats) -> "Filled":
        """With other values, in the order of the whole formula."""
        own, *rest = np.split(values, np.cumsum([len(self.values), *(len(f.values) for f in self.fillings)]))
        return Filled(
            self.template, own, tuple(Filling(f.term, v) for f, v in zip(self.fillings, rest, strict=False))
        )

    def with_filling(self, place: int, filling: Filling) -> "Filled":
        return replace(self, fillings=(*self.fillings[:place], filling, *self.fillings[place + 1 :]))

    def refitted(self, problem: Problem) -> "tuple[Filled, float]":
        """With all the constants fitted together, and the summed loss."""
        template, values = self.whole()
        losses = Losses.of(template.terms, problem, bounds=template.bounds)
        if not len(values):
            return self, float(losses.costs(values[None])[0])
        if problem.loss.slope is None:
            sets, costs = polish(losses, values[None])
        else:
            sets, costs = descend(
                losses.squares() if losses.is_quadratic() else losses, values[None], STEPS, 1e-6
            )
        return self.at(sets[0]), float(costs[0])


def with_offset(filling: Filling) -> Filling | None:
    """With a constant added, unless it has one."""
    summands, offset = parts_of(filling.term, "sum"), Expression("constant", (), len(filling.values))
    if any(part.operation == "constant" for part in summands):
        return None
    return Filling(joined("sum", [*summands, offset]), np.append(filling.values, 0))


def _renumbered(term: Expression, first: int) -> Expression:
    return term._replace(label=first + term.label) if term.operation == "constant" else term


def _merged(term: Expression) -> Expression:
    """A sum within a sum, or a product within a product, needs no brackets."""
    if term.operation not in ("sum", "product"):
        return term
    first, *rest = (inner for part in term.parts for inner in parts_of(part, term.operation))
    return joined(term.operation, [first, *(part for part in rest if part != joined(term.operation, ()))])


def values_of(terms: Sequence[Expression], X: Floats, constants: Floats | None = None) -> Floats:
    """With shape (rows, terms)."""
    sets = np.empty((1, 0)) if constants is None else constants[None]
    return evaluate([expanded(term) for term in terms], X, sets)[0].reshape(len(terms), -1).T
