"""Whole formulas with values for their constants: how they compare, and the models that they make."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntdeap.algebra.expression import walk
from ntdeap.core.loss import Floats
from ntdeap.core.problem import Problem
from ntdeap.fitting import costs
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.templates.fit import Losses
from ntdeap.templates.template import Template
from ntdeap.templates.trees import as_tree

ROUNDING = 1e-11  # predictions this close to their targets, as a share, are exact


class Candidate(NamedTuple):
    template: Template
    values: Floats

    def outputs(self, problem: Problem) -> Floats:
        return Losses.of(self.template.terms, problem).outputs(self.values)

    def error(self, problem: Problem) -> float:
        return problem.loss.mean(self.outputs(problem), problem.targets, problem.row_weights)

    def model(self, problem: Problem) -> Model:
        """It has no guards: a formula that was typed, or proved to keep a shape, is used as it stands."""
        tree = as_tree(self.template.terms, self.values, problem.input_names, problem.output_names)
        ranges = {
            "input_ranges": ranges_of(problem.X, problem),
            "output_ranges": ranges_of(problem.targets, problem),
        }
        return Model(tree, problem.input_names, problem.loss, **ranges)  # type: ignore[arg-type]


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
    loss, n_rows, count = problem.loss, problem.n_rows, len(candidate.values)
    error = candidate.error(problem)
    if loss.noise_power is not None:
        exact = loss.mean(problem.targets * (1 + ROUNDING), problem.targets, problem.row_weights)
        error = max(error, exact, 1e-300) * n_rows / max(n_rows - count, 1e-9)
    size = sum(1 for side in candidate.template.sides for _ in walk(side))
    misfit = costs.misfit(error, n_rows, loss.noise_power)
    return misfit + count * costs.constant(n_rows) + costs.OPERATION * size


def front_of(chosen: FrontMember, others: Sequence[FrontMember]) -> list[FrontMember]:
    """The chosen model, and each other that beats all smaller ones."""
    front: list[FrontMember] = []
    rivals = [member._replace(chosen=False) for member in others if member.n_weights != chosen.n_weights]
    for member in sorted([chosen, *rivals], key=lambda member: (member.n_weights, member.error)):
        if member.chosen or not front or member.error < front[-1].error:
            front.append(member)
    return front
