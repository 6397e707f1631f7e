"""A noisy polynomial of one variable."""

from collections.abc import Sequence

import numpy as np

from ntdeap import NtdeapError, Problem, require_count, require_number


def polynomial(
    coefficients: Sequence[float] = (0.5, -1.0, 0.5, 2.0),
    noise: float = 0.05,
    n_train: int = 100,
    n_test: int = 400,
    seed: int = 0,
) -> Problem:
    """A noisy cubic on [-1, 1].

    `coefficients` start with the constant. Training targets get Gaussian noise with the standard deviation
    `noise`; test targets are exact.
    """
    if not np.iterable(coefficients) or not len(coefficients):
        raise NtdeapError(f"coefficients must list one or more numbers, not {coefficients!r}")
    for coefficient in coefficients:
        require_number("a coefficient", coefficient, -1e30, 1e30)
    require_number("noise", noise)
    require_count("n_train", n_train, 1, 10_000_000)
    require_count("n_test", n_test, 1, 10_000_000)
    require_count("seed", seed, 0)
    curve = np.polynomial.Polynomial(coefficients)
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, n_train)
    y = curve(x) + rng.normal(0, noise, n_train)
    x_test = np.linspace(-1, 1, n_test)
    return Problem(x[:, None], y, x_test[:, None], curve(x_test), input_names=["x"])
