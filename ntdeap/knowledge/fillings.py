"""A template with a formula in the place of each of its free parts."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ntdeap.algebra.expression import Expression, compacted, joined, number, parts_of, rewritten
from ntdeap.core.loss import Floats
from ntdeap.core.problem import Problem
from ntdeap.errors import NtdeapError
from ntdeap.knowledge.candidates import Candidate
from ntdeap.templates.fit import fit_constants
from ntdeap.templates.losses import Losses
from ntdeap.templates.template import Template
from ntdeap.uncertainty.formulas import constant_names

STEPS = 30  # of a refit; only the chosen formula goes on to the very bottom
MAX_ABSORBING = 12  # constants that are refitted from scratch to take over a part's scale


class Filling(NamedTuple):
    """A formula for one part, with constants numbered from 0."""

    term: Expression
    values: Floats

    @classmethod
    def of(cls, summands: Sequence[Expression], values: Floats) -> "Filling":
        """With only those of the values that the sum holds."""
        (term,), used = compacted([joined("sum", summands)])
        return cls(term, values[used])

    def with_constants(self, terms: Sequence[Expression]) -> Expression:
        return rewritten(self.term, lambda t: terms[t.label] if t.operation == "constant" else t)

    def with_offset(self) -> "Filling | None":
        """With a constant added, unless it has one."""
        summands = [*parts_of(self.term, "sum"), Expression("constant", (), len(self.values))]
        return None if self.without_offset() else self.of(summands, np.append(self.values, 0))

    def without_offset(self) -> "Filling | None":
        summands = parts_of(self.term, "sum")
        kept = [part for part in summands if part.operation != "constant"]
        return self.of(kept, self.values) if len(kept) < len(summands) else None

    def without_scale(self) -> "Filling | None":
        """Divided by its offset, or else by its first coefficient. Every term must have a coefficient."""
        summands = sorted(parts_of(self.term, "sum"), key=lambda part: part.operation != "constant")
        fronts, values = [parts_of(part, "product")[0] for part in summands], self.values.copy()
        if any(front.operation != "constant" for front in fronts) or not values[fronts[0].label]:
            return None
        values[[front.label for front in fronts]] /= values[fronts[0].label]
        rest = summands[0].parts[1:]
        summands[0] = joined(
            "product", rest if rest and rest[0].operation != "invert" else (number(1), *rest)
        )
        return self.of(summands, values)


class Filled(NamedTuple):
    """The template with its own constants at `values`, and a filling for each of its free parts."""

    template: Template
    values: Floats
    fillings: tuple[Filling, ...]

    def whole(self, taken: Sequence[str] = ()) -> Candidate:
        """One formula. The fillings' constants follow the template's, under names that are not `taken`."""
        template, values, terms = self.template, self.values, {}
        for part, filling in zip(template.free_parts, self.fillings, strict=True):
            first, values = len(values), np.append(values, filling.values)
            terms[part] = filling.with_constants(
                [Expression("constant", (), k) for k in range(first, len(values))]
            )
        sides = tuple(rewritten(side, lambda t: _merged(terms.get(t, t))) for side in template.sides)
        names = template.constants + constant_names(
            len(values) - len(self.values), [*template.constants, *taken]
        )
        return Candidate(replace(template, sides=sides, constants=names, own=()), values)

    def at(self, values: Floats) -> "Filled":
        """With other values, in the order of the whole formula."""
        own, *rest = np.split(values, np.cumsum([len(self.values), *(len(f.values) for f in self.fillings)]))
        fillings = (Filling(old.term, new) for old, new in zip(self.fillings, rest, strict=False))
        return Filled(self.template, own, tuple(fillings))

    def with_filling(self, place: int, filling: Filling) -> "Filled":
        return self._replace(fillings=(*self.fillings[:place], filling, *self.fillings[place + 1 :]))

    def refitted(self, problem: Problem) -> "Filled":
        template, values = self.whole()
        return self.at(Losses(template, problem).settled(values, STEPS, 1e-6))

    def without_redundancy(self, sample: Problem, random: np.random.Generator) -> "Filled":
        """Other constants take over a filling's offset or scale if they can, as `k` does in `k*f(x)`."""
        filled, outputs, changes = (
            self,
            self.whole().outputs(sample),
            (Filling.without_offset, Filling.without_scale),
        )
        for place, change in itertools.product(range(len(self.fillings)), changes):
            if not (filling := change(filled.fillings[place])):
                continue
            frozen = Filling(filling.with_constants(list(map(number, filling.values))), np.empty(0))
            if not 0 < len((trial := filled.with_filling(place, frozen)).whole().values) <= MAX_ABSORBING:
                continue
            with suppress(NtdeapError):
                trial = trial.at(
                    fit_constants(trial.whole().template, Problem(sample.X, outputs), random)[0][0]
                )
                if np.abs(trial.whole().outputs(sample) - outputs).max() <= 1e-7 * np.abs(outputs).max():
                    filled = trial.with_filling(place, filling)
        return filled


def _merged(term: Expression) -> Expression:
    """A sum within a sum, or a product within a product, needs no brackets."""
    if term.operation not in ("sum", "product"):
        return term
    first, *rest = (inner for part in term.parts for inner in parts_of(part, term.operation))
    return joined(term.operation, [first, *(part for part in rest if part != joined(term.operation, ()))])
