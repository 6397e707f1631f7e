"""Simulated systems: Lorenz's chaotic flow, and NARMA-10, which a random input drives."""

import numpy as np
from numpy.typing import NDArray

from ntdeap import NtdeapError, Problem, lag_windows, require_count, require_number

from .series import series_problem

MAX_COUNT = 1_000_000
SIGMA, RHO, BETA = 10.0, 28.0, 8 / 3
LONGEST_STEP, SETTLING_TIME = 0.01, 10.0
NARMA_ORDER, NARMA_SETTLING = 10, 100


def lorenz(lags: int = 8, interval: float = 0.05, n_train: int = 1000, n_test: int = 1000) -> Problem:
    """The next x of the Lorenz system, from earlier values of x alone.

    It is read every `interval` time units.
    """
    series = lorenz_states(_length(lags, n_train, n_test), interval)[:, 0]
    return series_problem(series, lags, n_train, n_test)


def narma10(lags: int = 10, n_train: int = 1000, n_test: int = 1000, seed: int = 0) -> Problem:
    """The next output of the tenth-order NARMA system, from its earlier outputs and inputs."""
    y, u = narma10_record(_length(lags, n_train, n_test), seed)
    own, outside = lag_windows(y, lags, "y"), lag_windows(u, lags, "u")
    X, names = np.hstack([own.X, outside.X]), own.input_names + outside.input_names
    parts = X[:n_train], own.y[:n_train], X[n_train:], own.y[n_train:]
    return Problem(*parts, input_names=names, output_names=[own.output_name])


def lorenz_states(length: int, interval: float = 0.05) -> NDArray[np.float64]:
    """Rows of x, y and z on the attractor, by fourth-order Runge-Kutta steps."""
    require_number("interval", interval, 0.001, 1)

    def slope(state: NDArray[np.float64]) -> NDArray[np.float64]:
        x, y, z = state.tolist()
        return np.array([SIGMA * (y - x), x * (RHO - z) - y, x * y - BETA * z])

    n_steps = int(np.ceil(interval / LONGEST_STEP - 1e-9))
    step, state, states = interval / n_steps, np.ones(3), []
    for _ in range(round(SETTLING_TIME / interval) + length):
        for _ in range(n_steps):
            a = slope(state)
            b = slope(state + step / 2 * a)
            c = slope(state + step / 2 * b)
            state = state + step / 6 * (a + 2 * b + 2 * c + slope(state + step * c))
        states.append(state)
    return np.array(states[-length:])


def narma10_record(length: int, seed: int = 0) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """y and u, where y[t] = 0.3·y[t-1] + 0.05·y[t-1]·(y[t-1] + … + y[t-10]) + 1.5·u[t-1]·u[t-10] + 0.1."""
    require_count("seed", seed, 0)
    u = np.random.default_rng(seed).uniform(0, 0.5, NARMA_SETTLING + length)
    y = [0.0] * NARMA_ORDER
    for t in range(NARMA_ORDER, len(u)):
        y.append(y[-1] * (0.3 + 0.05 * sum(y[-NARMA_ORDER:])) + 1.5 * u[t - 1] * u[t - NARMA_ORDER] + 0.1)
        if y[-1] > 10:  # the system is known to run away on a few of its input sequences
            raise NtdeapError(
                f"NARMA-10 diverges at step {t} with seed {seed}; take another seed or fewer rows"
            )
    return np.array(y[NARMA_SETTLING:]), u[NARMA_SETTLING:]


def _length(lags: int, n_train: int, n_test: int) -> int:
    require_count("lags", lags, 1, 1000)
    require_count("n_train", n_train, 1, MAX_COUNT)
    require_count("n_test", n_test, 1, MAX_COUNT)
    return lags + n_train + n_test
