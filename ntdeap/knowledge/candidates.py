"""Formulas with values for their constants, the choice between them, and the models that they make."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from ntdeap.algebra.expression import Expression, compacted, joined, number, parts_of, rewritten, walk
from ntdeap.core.problem import Floats, Problem, ranges_of
from ntdeap.fitting import costs
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.model.groups import spelt_out
from ntdeap.templates.fit import fit_constants
from ntdeap.templates.links import restored
from ntdeap.templates.losses import Losses
from ntdeap.templates.template import Template
from ntdeap.templates.trees import as_tree

ROUNDING = 1e-11  # predictions this close to their targets, as a share, are exact
RELATIVE_COST = 10.0  # nats, by which relative noise must make the rows likelier
SIGNIFICANCE = 0.05


class Candidate(NamedTuple):
    """Where the template has `own` constants, `values` has a row for each experiment of the rows' `codes`."""

    template: Template
    values: Floats

    @classmethod
    def found(cls, template: Template, problem: Problem, random: np.random.Generator) -> "Candidate":
        """With the best constants that a global search finds."""
        return cls(template, fit_constants(template, problem, random)[0][0])

    def settled(self, problem: Problem, codes: Any = None, **limits: Any) -> "Candidate":
        return self._replace(values=Losses(self.template, problem, codes).settled(self.values, **limits))

    def outputs(self, problem: Problem, codes: Any = None) -> Floats:
        return Losses(self.template, problem, codes).outputs(self.values)

    def error(self, problem: Problem, codes: Any = None) -> float:
        return problem.error(self.outputs(problem, codes))

    def length(self, problem: Problem, codes: Any = None) -> float:
        """The nats for the rows given the formula, for its constants (Schwarz) and for its operations."""
        loss, n_rows, error = problem.loss, problem.n_rows, self.error(problem, codes)
        size = len(self.template.constants)
        price = size * costs.constant(n_rows)
        price += costs.OPERATION * sum(1 for side in self.template.sides for _ in walk(side))
        if codes is not None:
            n_levels, n_own = codes.max() + 1, len(self.template.own)
            size += n_own * (n_levels - 1)
            price += n_own * n_levels * costs.constant(n_rows // n_levels)
            price += size * (size + 1) / max(n_rows - size - 1, 1e-9)  # Hurvich and Tsai's, for few rows
        if loss.noise_power is not None:
            exact = problem.error(problem.targets * (1 + ROUNDING))
            error = max(error, exact, 1e-300) * n_rows / max(n_rows - size, 1e-9)
        if loss.name == "relative":  # so that it can be set against a length under squared loss
            price += np.log(np.abs(problem.targets)).mean(axis=1).sum() + RELATIVE_COST
        return costs.misfit(error, n_rows, loss.noise_power) + price

    def member(self, problem: Problem, levels: Sequence[str] = (), codes: Any = None) -> FrontMember:
        """Its model is used as it stands, with no guard but for the sign that its loss needs.

        `levels` are the names of the experiments' inputs, which follow the problem's.
        """
        (template, values), names = self, (*problem.input_names, *levels)
        terms, targets = template.explicit.terms, problem.targets
        signs = problem.loss.sign_bounds(targets)
        if template.left:
            targets, signs = restored(template.left, problem.X, targets.T).T, None
        if template.own:
            terms, values = _by_level(terms[0], template.own, values, problem.n_inputs)
        box = np.hstack([ranges_of(problem.X), np.repeat([[0.0], [1.0]], len(levels), axis=1)])
        tree, span = as_tree(terms, values, names, problem.output_names), ranges_of(targets)
        model = Model(tree, names, problem.loss, None, signs, input_ranges=box, output_ranges=span)
        return FrontMember(model, self.error(problem, codes), False)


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
        factors = summands[0].parts[1:]
        needs_one = not factors or factors[0].operation == "invert"
        summands[0] = joined("product", [number(1)] * needs_one + list(factors))
        return self.of(summands, values)


def _by_level(term: Expression, own: Sequence[int], table: Floats, first: int) -> tuple[Any, Floats]:
    """An own constant is its typical value, plus a weight on each level's input."""
    middle, places = np.median(table, axis=0), itertools.count(table.shape[1])
    fixed = {Expression("constant", (), k): number(middle[k]) for k in own}
    steps = {k: [Expression("constant", (), next(places)) for _ in table] for k in own}
    term = spelt_out(term, tuple(range(first, first + len(table))), steps)
    term = rewritten(term, lambda part: part if part.parts else fixed.get(part, part))
    return (term,), np.append(middle, (table - middle)[:, list(own)].T)


def losses_for(problem: Problem) -> list[Any]:
    """Those between which the rows are to decide."""
    return [problem.loss, *["relative"] * problem.may_be_relative]


def enough(sizes: Sequence[int], errors: Sequence[float], problem: Problem, sigma: float) -> int:
    """Which formula error bars call for, given each one's constants and mean loss. The first was chosen.

    Among those no larger, it has the least BIC at the known noise. If the first fits closer than the bars
    allow, it is the smallest that fits as well as they allow.
    """
    counts, n_values = np.array(sizes), problem.targets.size
    weight = n_values * problem.weights.mean()
    chi2, freedom = np.array(errors) * weight / sigma**2, np.maximum(n_values - counts, 1)
    chances = special.chdtrc(freedom, chi2)
    if chances[0] > 1 - SIGNIFICANCE:
        return int(np.where(chances > SIGNIFICANCE, counts, np.inf).argmin())
    return int(np.where(counts <= counts[0], chi2 + counts * np.log(n_values), np.inf).argmin())


def front_of(chosen: FrontMember, others: Sequence[FrontMember]) -> list[FrontMember]:
    """The chosen model, and each other that beats all smaller ones."""
    front: list[FrontMember] = []
    rivals = [member._replace(chosen=False) for member in others if member.n_weights != chosen.n_weights]
    for member in sorted([chosen._replace(chosen=True), *rivals], key=lambda m: (m.n_weights, m.error)):
        if member.chosen or not front or member.error < front[-1].error:
            front.append(member)
    return front
