"""How predictions are scored, whichever loss they were fitted under.

`outputs` and `y` have shape (rows, outputs), or (rows,) for one output. `weights` are the rows'.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ntdeap.core.loss import Floats, Loss
from ntdeap.core.problem import Problem
from ntdeap.core.registry import load_loss

ACCEPTANCE = 0.05  # a prediction is a hit within this share of the training targets' range


def scored_parts(problem: Problem) -> Iterator[tuple[str, Floats, Floats, Floats | None]]:
    """The name, the inputs, the targets and the weights of the training rows, and of any test rows."""
    yield "train", problem.X, problem.y, problem.row_weights
    if problem.X_test is not None and problem.y_test is not None:
        yield "test", problem.X_test, problem.y_test, None


def mse(outputs: Floats, y: Floats, weights: Floats | None = None) -> float:
    """The mean squared error; infinite if the outputs are not finite."""
    return load_loss("squared").mean(outputs, y, weights)


def nrmse(outputs: Floats, y: Floats, weights: Floats | None = None) -> float | None:
    """The root mean squared error over the targets' deviation; None if they are all constant."""
    y = _table(y)
    variance = mse(np.broadcast_to(np.average(y, axis=0, weights=weights), y.shape), y, weights)
    varies = np.ptp(y if weights is None else y[weights > 0], axis=0).any()
    return math.sqrt(mse(outputs, y, weights) / variance) if varies and variance else None


def winners(logits: Floats) -> np.ndarray:
    """The position of each row's likeliest class."""
    logits = _table(logits)
    return (logits[:, 0] > 0).astype(np.intp) if logits.shape[1] == 1 else logits.argmax(axis=1)


def class_codes(y: Floats) -> np.ndarray:
    """The position of each row's class, from the targets that log loss takes."""
    return winners(y - 0.5)


def accuracy(logits: Floats, y: Floats, weights: Floats | None = None) -> float:
    return float(np.average(winners(logits) == class_codes(y), weights=weights))


def hit_rate(outputs: Floats, y: Floats, training_y: Floats, weights: Floats | None = None) -> float:
    """The share of rows predicted closely. Where the targets take two values, the nearer one counts."""
    outputs, y, training_y = _table(outputs), _table(y), _table(training_y)
    low, high = training_y.min(axis=0), training_y.max(axis=0)
    if ((training_y == low) | (training_y == high)).all():
        hits = np.where(outputs >= (low + high) / 2, high, low) == y
    else:
        hits = np.abs(outputs - y) <= ACCEPTANCE * (high - low)
    return float(np.average(hits.all(axis=1), weights=weights))


@np.errstate(all="ignore")
def scores(outputs: Floats, y: Floats, loss: Loss) -> dict[str, Any]:
    """Log loss and accuracy for classes; else the MSE, and the outputs' mean R² if no target is constant."""
    return {key: _finite(values.mean()) for key, values in _by_row(outputs, y, loss).items()}


@np.errstate(all="ignore")
def standard_errors(outputs: Floats, y: Floats, loss: Loss, units: np.ndarray) -> dict[str, float | None]:
    """Those of `scores` and of the mean loss, as `mse_error` and so on; None where the rows cannot tell.

    `units` numbers the rows from 0. Those that share a number need not be independent.
    """
    by_row = _by_row(outputs, y, loss) | {"loss": loss.by_row(outputs, y)}
    sums = {f"{key}_error": np.bincount(units, values - values.mean()) for key, values in by_row.items()}
    return {key: _finite(np.sqrt(s @ s * len(s) / (len(s) - 1)) / len(y)) for key, s in sums.items()}


def _by_row(outputs: Floats, y: Floats, loss: Loss) -> dict[str, Floats]:
    if loss.classifies:
        right = winners(outputs) == class_codes(y)
        return {"log_loss": load_loss("log").by_row(outputs, y), "accuracy": right.astype(float)}
    missed, spread = _table(outputs - y) ** 2, _table(y - y.mean(axis=0)) ** 2 * (np.ptp(y, axis=0) > 0)
    # R² is a ratio of two means, to which this adds how each row moves it.
    shares = missed.mean(axis=0) / spread.mean(axis=0)
    shares = shares + (missed - spread * shares) / spread.mean(axis=0)
    return {"mse": missed.mean(axis=1), "r2": 1 - shares.mean(axis=1)}


def _finite(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


def _table(values: Floats) -> Floats:
    return values.reshape(len(values), -1)


def serial_correlation(outputs: Floats, y: Floats) -> float:
    """The largest correlation of an output's errors in neighbouring rows; 0 if chance explains it.

    A target by which the rows are sorted is passed over, since its errors are alike for that reason alone.
    """
    found = [0.0]
    for errors, target in zip((outputs - y).T, y.T, strict=True):
        errors, steps = errors - errors.mean(), np.diff(target)
        if steps.min() < 0 < steps.max() and errors.std() > 1e-6 * target.std():
            found.append(float(errors[1:] @ errors[:-1] / (errors @ errors)))
    return max(found) if max(found) > 3.5 / np.sqrt(len(y)) else 0.0
