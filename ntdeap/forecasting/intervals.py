"""Prediction intervals from the errors of a backtest."""

from numbers import Real
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.forecasting.history import History, Indices, Lag, Windows
from ntdeap.forecasting.recursion import Recursion

BORROWED_TRIALS = 4.0  # how much a step's own errors are pulled towards the curve through all steps
MOST_FREEDOM = 30  # the size of the errors drifts, so no backtest is long enough to fix it
NOISE_ROWS, BORROWED_ROWS = 512, 2  # that measure a recording's noise, and that the others' noise counts as


class Spread(NamedTuple):
    """How far forecasts missed. The arrays run over the steps that the backtest reached."""

    deviations: Floats  # (steps, targets); of the logarithm, if the model is of that
    trials: Floats  # about how many independent errors each step had
    growth: Floats  # for each target, the power of the step by which later deviations grow

    def widths(self, level: float, steps: Indices) -> Floats:
        """Half those of the intervals at some `steps`, by Student's t so that few trials widen them."""
        check_level(level)
        known = np.minimum(steps, len(self.trials) - 1)
        deviations = self.deviations[known] * ((steps + 1) / (known + 1))[:, None] ** self.growth
        freedom = 1 / (1 / (self.trials[known] + 2) + 1 / MOST_FREEDOM)
        return deviations * stdtrit(freedom, (1 + level) / 2)[:, None]


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise NtdeapError(f"level must lie between 0 and 1, like 0.9, not {level!r}")


def measure_spread(errors: Floats, trending: bool) -> Spread:
    """From a backtest's errors, with shape (origins, steps, targets)."""
    counts = np.count_nonzero(~np.isnan(errors[..., 0]), axis=0)
    n_steps = int(np.append(counts, 0).argmin())
    variances = np.nansum(np.square(errors[:, :n_steps]), axis=0) / counts[:n_steps, None]
    steps = np.arange(1, n_steps + 1)
    trials = counts[:n_steps] / steps**0.75  # neighbouring origins share most of a long forecast's error
    least, logs = 0.5 * trending, np.log(np.maximum(variances, 1e-300)) / 2
    growth, offset = _power_law(steps, logs, trials, least)
    curve = np.exp(2 * (offset + growth * np.log(steps)[:, None]))
    own = (trials / (trials + BORROWED_TRIALS))[:, None]
    deviations = np.maximum.accumulate(np.sqrt(own * variances + (1 - own) * curve))
    late = slice(n_steps // 4, None)
    return Spread(deviations, trials, _power_law(steps[late], logs[late], trials[late], least)[0])


def _power_law(steps: np.ndarray, logs: Floats, weights: Floats, least: float) -> tuple[Floats, Floats]:
    """The slope, from `least` to 1, and the offset of a line through the logs against the log of the step."""
    x, weights = np.log(steps), weights / weights.sum()
    centred = x - weights @ x
    slope = (weights * centred) @ logs / (weights @ centred**2) if len(x) > 1 else np.full(logs.shape[1], 0.5)
    slope = slope.clip(least, 1)
    return slope, weights @ logs - slope * (weights @ x)


def own_noise(recursion: Recursion, history: History) -> tuple[Floats, Floats]:
    """Each recording's recent one-step RMS errors, with shape (recordings, targets), and their counts."""
    rows = Windows(history, (Lag(0, 1), *recursion.used_terms)).rows()
    rows, count = rows[history.left[rows] <= NOISE_ROWS], len(history.lengths)
    misses = recursion.misses(recursion.run(history, rows, 1)[:, 0], history.targets[rows])
    squares = np.column_stack([np.bincount(history.owner[rows], column**2, count) for column in misses.T])
    counts = np.bincount(history.owner[rows], minlength=count)[:, None].astype(float)
    return np.sqrt(squares / np.maximum(counts, 1) + 1e-200), counts


def noise_factors(noise: Floats, counts: Floats, usual: Floats) -> Floats:
    """How many times the usual errors to expect of each recording; near 1 for one that is short."""
    return np.asarray((noise / usual) ** (counts / (counts + BORROWED_ROWS)))
