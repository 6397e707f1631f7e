"""The Mackey-Glass delay equation, dx/dt = a·x(t−τ)/(1 + x(t−τ)¹⁰) − b·x(t), in unit Euler steps."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ntdeap import NtdeapError, Problem, require_count

from .series import series_problem

A, B, DELAY = 0.2, 0.1, 17
MAX_COUNT = 1_000_000
# x(0) to x(17), from Zhang, Ohm and Mühlenbein (1997).
START = (
    *(1.000, 1.002, 1.000, 0.992, 0.983, 0.973, 0.966, 0.963, 0.972),
    *(0.987, 1.004, 1.025, 1.049, 1.077, 1.101, 1.123, 1.139, 1.133),
)


def one_step(lags: int = 10, n_train: int = 100, n_test: int = 400) -> Problem:
    """The next value of the Mackey-Glass series, divided by 10."""
    require_count("lags", lags, 1, 1000)
    return series_problem(_trajectory(lags, n_train, n_test) / 10, lags, n_train, n_test)


def far_ahead(
    lags: Sequence[int] = (0, 6, 12, 18), horizon: int = 85, n_train: int = 500, n_test: int = 500
) -> Problem:
    """The Mackey-Glass series 85 steps ahead.

    `lags` count back from the last known value, so lag 6 at horizon 85 is the input `x[t-91]`.
    """
    require_count("horizon", horizon, 1, MAX_COUNT)
    if not np.iterable(lags) or not len(lags):
        raise NtdeapError(f"lags must list steps back from the last known value, like (0, 6), not {lags!r}")
    for lag in lags:
        require_count("a lag", lag, 0, MAX_COUNT)
    steps = [horizon + lag for lag in lags]
    return series_problem(_trajectory(max(steps), n_train, n_test), steps, n_train, n_test)


def _trajectory(reach: int, n_train: int, n_test: int) -> NDArray[np.float64]:
    require_count("n_train", n_train, 1, MAX_COUNT)
    require_count("n_test", n_test, 1, MAX_COUNT)
    x = list(START)
    while len(x) < reach + n_train + n_test:
        delayed = x[-1 - DELAY]
        x.append(x[-1] + A * delayed / (1 + delayed**10) - B * x[-1])
    return np.array(x)
