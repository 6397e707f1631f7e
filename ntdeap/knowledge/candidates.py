"""Whole formulas with values for their constants: how they compare, and the models that they make."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ntdeap.algebra.expression import Expression, number, rewritten, walk
from ntdeap.core.loss import Floats
from ntdeap.core.problem import Problem
from ntdeap.fitting import costs
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.model.groups import spelt_out
from ntdeap.templates.fit import Losses
from ntdeap.templates.links import restored
from ntdeap.templates.template import Template
from ntdeap.templates.trees import as_tree
from ntdeap.uncertainty.levels import typical

ROUNDING = 1e-11  # predictions this close to their targets, as a share, are exact


class Candidate(NamedTuple):
    """Where the template has `own` constants, `values` has a row for each experiment."""

    template: Template
    values: Floats

    def outputs(self, problem: Problem) -> Floats:
        return Losses.of(self.template.terms, problem).outputs(self.values)

    def error(self, problem: Problem, codes: Any = None) -> float:
        """`codes` has each row's experiment."""
        values = self.values[codes].T if self.values.ndim > 1 else self.values
        return problem.loss.mean(
            self._replace(values=values).outputs(problem), problem.targets, problem.row_weights
        )

    def model(self, problem: Problem, levels: Sequence[str] = ()) -> Model:
        """It is used as it stands, with no guard but for the sign that its loss needs.

        `levels` are the names of the experiments' inputs, which follow the problem's.
        """
        template, values = self
        terms, targets, signs = (
            template.explicit.terms,
            problem.targets,
            problem.loss.sign_bounds(problem.targets),
        )
        if template.left:
            targets, signs = restored(template.left, problem.X, targets.T).T, None
        if template.own:
            terms, values = _by_level(terms[0], template.own, values, problem.n_inputs)
        tree = as_tree(terms, values, (*problem.input_names, *levels), problem.output_names)
        ranges = {"input_ranges": ranges_of(problem.X, problem), "output_ranges": ranges_of(targets, problem)}
        return with_levels(Model(tree, problem.input_names, problem.loss, None, signs, **ranges), levels)  # type: ignore[arg-type]


def _by_level(
    term: Expression, own: Sequence[int], table: Floats, first: int
) -> tuple[tuple[Expression], Floats]:
    """An own constant is its typical value, plus a weight on each level's input."""
    middle, places = typical(table), itertools.count(table.shape[1])
    steps = {k: [Expression("constant", (), next(places)) for _ in table] for k in own}
    term = spelt_out(term, tuple(range(first, first + len(table))), steps)
    term = rewritten(
        term, lambda t: number(middle[t.label]) if t.operation == "constant" and t.label in own else t
    )
    return (term,), np.append(middle, (table - middle)[:, list(own)].T)


def with_levels(model: Model, levels: Sequence[str]) -> Model:
    """The model with those further inputs, each 0 or 1, unless it has them."""
    if not levels or levels[-1] in model.input_names:
        return model
    spans = {field: getattr(model, field) for field in ("input_bounds", "input_ranges")}
    flags = np.repeat([[0.0], [1.0]], len(levels), axis=1)
    wider: Any = {field: np.hstack([span, flags]) for field, span in spans.items() if span is not None}
    front = tuple(member._replace(model=with_levels(member.model, levels)) for member in model.front)
    return replace(model, input_names=(*model.input_names, *levels), rules=(), front=front, **wider)


def rows_of(problem: Problem, rows: np.ndarray) -> Problem:
    weights = None if problem.row_weights is None else problem.row_weights[rows]
    names = {"input_names": problem.input_names, "output_names": problem.output_names}
    return Problem(problem.X[rows], problem.y[rows], row_weights=weights, loss=problem.loss, **names)  # type: ignore[arg-type]


def without(outliers: Sequence[int], problem: Problem) -> Problem:
    return rows_of(problem, np.delete(np.arange(problem.n_rows), list(outliers))) if outliers else problem


def ranges_of(columns: Floats, problem: Problem) -> Floats:
    seen = columns if problem.row_weights is None else columns[problem.row_weights > 0]
    return np.stack([seen.min(axis=0), seen.max(axis=0)])


def description_length(candidate: Candidate, problem: Problem) -> float:
    """The nats for the rows given the formula, for its constants (Schwarz) and for its operations."""
    count = len(candidate.values)
    price = count * costs.constant(problem.n_rows)
    return length_of(candidate.template, candidate.error(problem), count, problem) + price


def length_of(template: Template, error: float, count: int, problem: Problem) -> float:
    """The nats for the operations, and for the rows, given their mean loss after `count` constants."""
    loss, n_rows = problem.loss, problem.n_rows
    if loss.noise_power is not None:
        exact = loss.mean(problem.targets * (1 + ROUNDING), problem.targets, problem.row_weights)
        error = max(error, exact, 1e-300) * n_rows / max(n_rows - count, 1e-9)
    size = sum(1 for side in template.sides for _ in walk(side))
    return costs.misfit(error, n_rows, loss.noise_power) + costs.OPERATION * size


def front_of(chosen: FrontMember, others: Sequence[FrontMember]) -> list[FrontMember]:
    """The chosen model, and each other that beats all smaller ones."""
    front: list[FrontMember] = []
    rivals = [member._replace(chosen=False) for member in others if member.n_weights != chosen.n_weights]
    for member in sorted([chosen, *rivals], key=lambda member: (member.n_weights, member.error)):
        if member.chosen or not front or member.error < front[-1].error:
            front.append(member)
    return front
