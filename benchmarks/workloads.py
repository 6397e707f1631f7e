"""Made-up work, and ways to time it, that several benchmarks share. It needs only ntdeap's public names."""

import time
import timeit
from functools import cache

import numpy as np

import ntdeap

N_INPUTS, N_TREES = 10, 200


@cache
def load_kernels():
    """What importing its library is to a peer."""
    ntdeap.evolve(ntdeap.make_toolbox(ntdeap.Problem(*three_terms(50, 3), loss="auto"), seed=0), 8, 14)


def three_terms(n_rows, n_columns):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows, n_columns))
    a, b, c, d = (X[:, k % n_columns] for k in (1, 7, 12, 18))
    return X, 2 * a + b * c + 3 * np.tanh(2 * d) + 0.1 * generator.normal(size=n_rows)


def problem_for(source):
    """A plugin, or so many rows of Friedman's first function with noise."""
    if isinstance(source, str):
        return ntdeap.load_problem(source)
    rng = np.random.default_rng(0)
    X = rng.random((source, 10))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]
    return ntdeap.Problem(X, y + rng.normal(size=source))


def timed(case, **back_end):
    source, preset, islands, size, generations = case
    toolbox = ntdeap.make_toolbox(problem_for(source), preset, seed=0, **back_end)
    started = time.perf_counter()
    result = ntdeap.evolve(toolbox, size, generations, islands=islands)
    return time.perf_counter() - started, result.train_error


def seconds(jobs):
    """The best time of each job. They take turns, so that a slow spell of the machine hits all alike."""
    timers = [timeit.Timer(job, timer=time.process_time) for job in jobs]
    numbers = [max(int(0.02 / max(timer.timeit(1), 1e-5)), 1) for timer in timers]
    rounds, started = [], time.process_time()
    while len(rounds) < 3 or time.process_time() - started < 2:
        rounds.append([timer.timeit(n) / n for timer, n in zip(timers, numbers, strict=True)])
    return np.min(rounds, axis=0)


def draw_trees(toolbox, count, least, most):
    """The papers' random trees, of `least` to `most` nodes."""
    trees = []
    while len(trees) < count:
        if least <= len(tree := toolbox.individual()) - 1 <= most:
            trees.append(tree)
    return trees


def error_only_toolbox(n_rows, activations):
    """A toolbox that draws the papers' trees and scores them on random rows, and those rows."""
    generator = np.random.default_rng(0)
    X, y = generator.uniform(-1, 1, (n_rows, N_INPUTS)), generator.uniform(-1, 1, n_rows)
    settings = {"scaling": "none", "max_fan_in": 5, "initial_layers": 4, "activations": activations}
    return ntdeap.make_toolbox(ntdeap.Problem(X, y), "paper", "error-only", seed=0, **settings), X, y
