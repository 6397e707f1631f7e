"""A search tunes its weights on a sample of a large table. They earn the errors of all rows only by this."""

from dataclasses import replace

import numpy as np

from ntdeap.core.problem import Floats, Problem
from ntdeap.fitting.marquardt import RIDGE, solve
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.model.statement import blocks
from ntdeap.model.weights import WeightVector, jacobian
from ntdeap.templates.losses import telling
from ntdeap.uncertainty.covariance import slopes_and_curvatures

STEPS = 3
SETTLED = 1.0  # nats; after a step that gains less, the next would gain next to nothing


def on_all_rows(model: Model, problem: Problem) -> Model:
    """After Newton's steps on every row, as far as they lower the loss."""
    loss, X, y, count = model.loss, problem.X, problem.targets, model.n_weights
    weights = problem.weights[:, None]
    best, outputs = model, model.outputs(X)
    error = loss.mean(outputs, y, problem.row_weights)
    for _ in range(STEPS if count and loss.slope and 0 < error < np.inf else 0):
        pulls, curvatures = (part * weights for part in slopes_and_curvatures(loss, outputs, y, count))
        hessian, gradient, vector = np.zeros((count, count)), np.zeros(count), WeightVector(best.tree)
        for rows in blocks(len(X), max(count * y.shape[1], X.shape[1])):
            slopes: Floats = jacobian(best.tree, X[rows]).reshape(-1, y.shape[1], count)
            slopes = telling(loss, slopes, outputs[rows]).reshape(-1, count)
            hessian += (slopes.T * curvatures[rows].ravel()) @ slopes
            gradient += pulls[rows].ravel() @ slopes
        (step,) = solve(hessian[None], gradient[None], 1e3 * RIDGE)
        trial = replace(best, tree=vector.tree(vector.values - step))
        if not (found := loss.mean(outputs := trial.outputs(X), y, problem.row_weights)) < error:
            break
        best, error, gain = trial, found, len(y) * (1 - found / error)
        if gain < SETTLED * count:
            break
    if best is model:
        return model
    chosen = FrontMember(replace(best, front=()), error, True)
    front = [chosen._replace(expected_error=m.expected_error) if m.chosen else m for m in model.front]
    return best.with_run(front, model.logbook)
