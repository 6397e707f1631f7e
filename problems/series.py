"""What the time series problems share."""

from collections.abc import Iterable

from numpy.typing import ArrayLike

from ntdeap import NtdeapError, Problem, lag_windows, require_count


def series_problem(series: ArrayLike, lags: int | Iterable[int], n_train: int, n_test: int) -> Problem:
    """The first `n_train` lag windows to train on, and the `n_test` after them to test on."""
    require_count("n_train", n_train)
    require_count("n_test", n_test)
    X, y, input_names, output_name = lag_windows(series, lags)
    if n_train + n_test > len(X):
        raise NtdeapError(f"n_train + n_test is {n_train + n_test}, but the series gives only {len(X)} rows")
    train, test = slice(n_train), slice(n_train, n_train + n_test)
    return Problem(X[train], y[train], X[test], y[test], input_names=input_names, output_names=[output_name])
