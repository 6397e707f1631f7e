"""On a first run, a second process compiles the float64 kernels while this one compiles the rest."""

import atexit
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
from ntdeap.engine.dataset import Dataset
from ntdeap.kernels.evidence import weigh_evidence
from ntdeap.kernels.marquardt import FitRule
from ntdeap.kernels.trials import TrialRule
from ntdeap.model.prediction import predict
from ntdeap.parallel.workers import count_cores
from ntdeap.trees import NeuralTree, sigma
from ntdeap.trees.flat import flatten


def start_second_compiler(activations: Sequence[str]) -> None:
    """Only the first process to meet this version of the kernels starts one. Nothing waits for it."""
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


def compile_float64(activations: Sequence[str]) -> None:
    """In the order in which the default search needs them."""
    X = np.array([[0.0], [1.0], [2.0], [3.0]])
    dataset = Dataset(Problem(X, X[:, 0] ** 2), "standard")
    tree = NeuralTree([dataset.root, *sigma(*dataset.inputs)])
    batch = dataset.exact_rows(1, ()), [flatten(tree)], [0]
    tasks.measure(*batch, 4, 1.0)
    tasks.weigh(*batch, 0.0)
    function_table(tuple(activations), np.float64)
    tasks.fit(*batch, FitRule(1, 0.0, 0.0, 1.0), [], TrialRule(0, 0, 1.0, 1.0, 0.0))
    predict(tree, X)


if __name__ == "__main__":
    compile_float64(sys.argv[1:])
