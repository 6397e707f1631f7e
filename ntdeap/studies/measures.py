"""What is measured of every method's predictions, in the same way."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ntdeap.core.problem import Floats, Problem
from ntdeap.core.simulation import Simulation
from ntdeap.engine.costs import Cost
from ntdeap.errors import NtdeapError
from ntdeap.model.metrics import accuracy, hit_rate, nrmse
from ntdeap.trees import NeuralTree

Predict = Callable[[Floats], Floats]


def measure(predict: Predict, tree: NeuralTree | None, problem: Problem, seed: int) -> dict[str, float]:
    """A simulation runs `tree`, or else `predict` row by row, on the episodes that `seed` gives a search."""
    if not isinstance(problem, Simulation):
        return measure_predictions(predict, problem)

    def by_rows(*inputs: float) -> Any:
        outputs = np.ravel(predict(np.array([inputs], np.float64))).tolist()
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    cost, parts = Cost(problem, seed), {"train_error": False} | ({"test_error": True} if problem.test else {})
    return {
        name: cost([tree], test)[0].objectives[0] if tree else problem.score(by_rows, cost.seeds[test], test)
        for name, test in parts.items()
    }


def measure_predictions(predict: Predict, problem: Problem) -> dict[str, float]:
    """The error, the normalised error and the hit rate, on the training rows and on any test rows."""
    measures = {}
    parts = {
        "train": (problem.X, problem.y, problem.row_weights),
        "test": (problem.X_test, problem.y_test, None),
    }
    for part, (X, y, weights) in parts.items():
        if X is None or y is None:
            continue
        targets, outputs = y.reshape(len(y), -1), np.asarray(predict(X), dtype=np.float64)
        if outputs.size != targets.size or len(outputs) != len(targets):
            raise NtdeapError(f"predictions of shape {outputs.shape} do not fit targets of shape {y.shape}")
        outputs = outputs.reshape(targets.shape)
        measures[f"{part}_error"] = problem.loss.mean(outputs, targets, weights)
        if problem.loss.classifies:
            measures[f"{part}_hit_rate"] = accuracy(outputs, targets, weights)
            continue
        measures[f"{part}_hit_rate"] = hit_rate(outputs, targets, problem.targets, weights)
        if (normalised := nrmse(outputs, targets, weights)) is not None:
            measures[f"{part}_nrmse"] = normalised
    return measures
