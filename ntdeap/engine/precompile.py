"""On a first run, two processes share the compiling of the kernels that the default search needs."""

import atexit
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ntdeap.core.functions import function_table
from ntdeap.core.problem import Problem
from ntdeap.core.registry import installed
from ntdeap.engine import tasks
from ntdeap.engine.dataset import Dataset, View
from ntdeap.kernels.evidence import weigh_evidence
from ntdeap.kernels.grafts import Palette
from ntdeap.kernels.growth import GrowthRule
from ntdeap.kernels.jit import stopped_clock
from ntdeap.kernels.marquardt import FitRule
from ntdeap.kernels.rows import Rows
from ntdeap.kernels.trials import TrialRule
from ntdeap.model.prediction import predict
from ntdeap.parallel.workers import count_cores
from ntdeap.trees import NeuralTree, sigma
from ntdeap.trees.flat import flatten

Batch = tuple[Rows, list[bytes], list[int]]
LONGEST_WAIT = 60.0  # seconds; whatever the other process has not done by then is compiled here
_second_compilers: list[subprocess.Popen[bytes]] = []


def start_second_compiler(activations: Sequence[str]) -> None:
    """Only the first process to meet this version of the kernels starts one."""
    if count_cores() < 2 or getattr(sys, "frozen", False):
        return
    if not weigh_evidence._cache.is_first_use(weigh_evidence.targetctx):
        return
    plugins = [name for name in activations if name in installed("activation")]
    nowhere = subprocess.DEVNULL
    with suppress(OSError):
        command = [sys.executable, "-P", "-m", __name__, *plugins]
        process = subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere)
        threading.Thread(target=process.wait, daemon=True).start()
        atexit.register(process.kill)
        _second_compilers.append(process)


def finish_compiling() -> None:
    """Compile this process's share and wait for the other's, so that no kernel is compiled twice."""
    if _second_compilers:
        process = _second_compilers.pop()
        with stopped_clock():
            _compile_first_share()
            with suppress(subprocess.TimeoutExpired):
                process.wait(LONGEST_WAIT)


def _small_batch(exact: bool) -> tuple[Dataset, NeuralTree, Batch]:
    X = np.array([[0.0], [1.0], [2.0], [3.0]])
    dataset = Dataset(Problem(X, X[:, 0] ** 2), "standard")
    tree = NeuralTree([dataset.root, *sigma(*dataset.inputs)])
    return dataset, tree, (dataset.viewed(View(1, exact), ()), [flatten(tree)], [0])


def _fit_and_weigh(batch: Batch) -> None:
    tasks.measure(*batch, 4, 1.0)
    tasks.weigh(*batch, 0.0)
    tasks.fit(*batch, FitRule(1, 0.0, 0.0, 1.0), [], TrialRule(0, 0, 1.0, 1.0, 0.0))


def _compile_first_share() -> None:
    """The two shares take about as long as each other."""
    dataset, _, batch = _small_batch(exact=False)
    _fit_and_weigh(batch)
    tasks.prune(*batch, 0.0, 1.0)
    palette = Palette(np.zeros(0, np.int64), 0, dataset.law_inputs.power_scales)
    tasks.grow(*batch, palette, GrowthRule(1, 0.0, 10, 10, 0.0, True))


def _compile_second_share(activations: Sequence[str]) -> None:
    function_table(tuple(activations[::-1]), np.float32)  # the first process starts at the other end
    _, tree, batch = _small_batch(exact=True)
    _fit_and_weigh(batch)
    function_table(tuple(activations), np.float64)
    predict(tree, np.zeros((1, 1)))
    _, _, batch = _small_batch(exact=False)
    tasks.measure_parts(*batch, True)
    tasks.simplify(*batch)


if __name__ == "__main__":
    with stopped_clock():
        _compile_second_share(sys.argv[1:])
    os._exit(0)  # the first process is waiting, and freeing all the compiler's objects would take a second
