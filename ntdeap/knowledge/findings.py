"""What a fitted formula is checked for: constants on their bounds, poles, and losing to a straight line."""

from typing import Any

import numpy as np

from ntdeap.algebra.expression import Evaluation, Expression, evaluate
from ntdeap.algebra.intervals import as_interval, everywhere
from ntdeap.core.problem import Problem
from ntdeap.fitting.squares import least_squares
from ntdeap.knowledge.candidates import Candidate, ranges_of
from ntdeap.uncertainty.assess import Measurements

POLE_BOXES = 2_000


def findings(candidate: Candidate, error: float, problem: Problem, data: Measurements) -> dict[str, Any]:
    """What the report may have to warn of."""
    template, values = candidate
    found: dict[str, Any] = {"error": error, "on_bound": []}
    for position, *ends in template.limits:
        name, resting = template.constants[position], np.flatnonzero(np.isin(values[..., position], ends))
        levels = [
            f"{name.partition('[')[0]}[{data.levels[k][len(data.column) + 1 :]}]"
            for k in resting
            if position in template.own
        ]
        found["on_bound"] += levels or [name] * bool(len(resting))
    if not template.own:
        found["undefined_near"] = _undefined_near(Candidate(template.explicit, values), problem)
    if not problem.loss.classifies and values.size and problem.n_rows > 2 * (len(template.inputs) + 1):
        inputs = problem.X[:, template.inputs]
        basis = np.vstack([np.ones(problem.n_rows), (inputs - inputs.mean(axis=0)).T])
        weights = np.ones(1) if problem.row_weights is None else problem.row_weights
        line = (least_squares(basis[None], weights, problem.targets.T) @ basis).T
        rounding = problem.loss.mean(problem.targets * (1 + 1e-7), problem.targets, problem.row_weights)
        if (
            line_error := max(problem.loss.mean(line, problem.targets, problem.row_weights), rounding)
        ) < error:
            found["line_error"] = line_error
    return found


def _undefined_near(candidate: Candidate, problem: Problem) -> dict[str, float]:
    """A point within the training ranges near which the formula cannot be shown to be finite, if any."""
    (template, values), box = candidate, ranges_of(problem.X, problem)

    def is_finite(term: Expression, boxes: Any) -> Any:
        bounds = as_interval(Evaluation(boxes, values[None])(term)[0])
        return np.ravel(np.isfinite(bounds.low) & np.isfinite(bounds.high))

    for term in template.terms:
        verdict = everywhere(
            lambda boxes, term=term: is_finite(term, boxes),  # type: ignore[misc]
            lambda points, term=term: ~np.isfinite(evaluate([term], points, values[None])[0][0]),  # type: ignore[misc]
            box,
            POLE_BOXES,
            template.inputs,
        )
        if not verdict.proved:
            sizes = np.nan_to_num(np.abs(evaluate([term], verdict.points, values[None])[0][0]), nan=np.inf)
            return {problem.input_names[k]: float(verdict.points[sizes.argmax(), k]) for k in template.inputs}
    return {}
