"""Error bars, as weights and an absolute scale."""

from dataclasses import replace
from typing import Any

import numpy as np

from ntdeap.core.problem import Floats, checked_numbers
from ntdeap.core.registry import as_loss
from ntdeap.errors import NtdeapError
from ntdeap.estimators.fitting import Training


def with_error_bars(training: Training, sigma: Floats) -> Training:
    """`sigma` has a standard deviation for each of the training rows."""
    if training.loss != "auto" and as_loss(training.loss).name != "squared":
        raise NtdeapError(f"error bars need squared loss, not {as_loss(training.loss)}")
    if training.weights is not None:
        raise NtdeapError("give error bars or weights for the rows, not both")
    weights = (sigma.min() / sigma) ** 2  # below 1, as whole weights would count as repeated rows
    return replace(
        training, loss="squared", weights=weights if np.ptp(sigma) else None, sigma=float(sigma.min())
    )


def checked_bars(sigma: Any, n_rows: int) -> Floats:
    """One number stands for all the rows."""
    bars = checked_numbers(sigma, "sigma")
    if np.ndim(sigma) and bars.shape != (n_rows,):
        raise NtdeapError(f"sigma must be a number or have shape ({n_rows},), not {bars.shape}")
    if bars.min() <= 0:
        raise NtdeapError(f"error bars must be above 0, but sigma is {bars.min():g} at row {bars.argmin()}")
    return np.broadcast_to(bars, n_rows)
