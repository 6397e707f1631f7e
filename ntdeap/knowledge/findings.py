"""What a fitted formula is checked for: constants on their bounds, poles, and losing to a straight line."""

import itertools
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Evaluation, evaluate
from ntdeap.algebra.intervals import everywhere
from ntdeap.core.loss import Floats
from ntdeap.core.problem import Problem
from ntdeap.fitting.squares import least_squares
from ntdeap.knowledge.candidates import Candidate, ranges_of
from ntdeap.knowledge.constraints import is_finite
from ntdeap.uncertainty.assess import Measurements

POLE_BOXES = 2_000


def findings(candidate: Candidate, error: float, problem: Problem, data: Measurements) -> dict[str, Any]:
    """What the report may have to warn of."""
    (template, values), targets, weights = candidate, problem.targets, problem.row_weights
    found: dict[str, Any] = {"error": error, "on_bound": []}
    levels = [name.removeprefix(f"{data.column}=") for name in data.levels]
    for position, *ends in template.limits:
        stem, resting = template.constants[position].partition("[")[0], np.isin(values[..., position], ends)
        names = [f"{stem}[{level}]" for level in levels] if position in template.own else [stem]
        found["on_bound"] += itertools.compress(names, resting.flat)
    if not template.own:
        found["undefined_near"] = _undefined_near(candidate, problem)
    if not problem.loss.classifies and values.size and problem.n_rows > 2 * (len(template.inputs) + 1):
        inputs = problem.X[:, template.inputs]
        basis = np.vstack([np.ones(problem.n_rows), (inputs - inputs.mean(axis=0)).T])
        line = (least_squares(basis[None], np.ones(1) if weights is None else weights, targets.T) @ basis).T
        line_error = max(problem.loss.mean(y, targets, weights) for y in (line, targets * (1 + 1e-7)))
        found |= {"line_error": line_error} if line_error < error else {}
    return found


def _undefined_near(candidate: Candidate, problem: Problem) -> dict[str, float]:
    """A point within the training ranges near which the formula cannot be shown to be finite, if any."""
    terms, inputs, values = (
        candidate.template.explicit.terms,
        candidate.template.inputs,
        candidate.values[None],
    )

    def holds(boxes: Any) -> Any:
        return np.ravel(is_finite(sum(Evaluation(boxes, values)(term)[0] for term in terms)))

    def sizes(points: Floats) -> Floats:
        found = np.abs(evaluate(terms, points, values)[0]).reshape(len(terms), -1).max(axis=0)
        return np.where(np.isnan(found), np.inf, found)

    verdict = everywhere(holds, lambda at: np.isinf(sizes(at)), ranges_of(problem.X), POLE_BOXES, inputs)
    if verdict.proved:
        return {}
    return {problem.input_names[k]: float(verdict.points[sizes(verdict.points).argmax(), k]) for k in inputs}
