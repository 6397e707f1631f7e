"""Small runs that the tests of back ends and checkpoints share, here and in the scripts they start."""

import hashlib
import os
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import ntdeap

LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
SCOOP = [sys.executable, "-m", "scoop", "-q", "--hosts", "127.0.0.1", "--external-hostname", "127.0.0.1"]


def table(n_rows=300, shift=0):
    """Whole numbers and exact arithmetic, so that the rows are the same bits on every machine."""
    k = np.arange(n_rows, dtype=np.int64) + shift
    X = np.column_stack([k * k % 1009, k * 37 % 211, k * 101 % 4099]) / [512, 128, 2048]
    return ntdeap.Problem(X, X[:, 0] * X[:, 1] + abs(X[:, 2] - 1) + k * 7919 % 13 / 64)


def run(generations=8, problem=None, checkpoint=None, callback=None, size=20, max_time=None, **settings):
    toolbox = ntdeap.make_toolbox(problem or table(), **{"seed": 1} | settings)
    return ntdeap.evolve(
        toolbox, size, generations, checkpoint=checkpoint, callback=callback, max_time=max_time
    )


def outcome(result):
    """A digest of every bit of the log, the front and the population."""
    front = [(member.error, member.chosen, list(member.tree)) for member in result.front]
    population = [(list(tree), tree.fitness.values) for tree in result.population]
    return hashlib.sha256(repr((list(result.logbook), front, population)).encode()).hexdigest()


def under_scoop(*arguments, workers=2, cwd=None):
    return confined([*SCOOP, "-n", workers, *arguments], cwd)


def confined(command, cwd=None):
    """scoop and Dask listen on ports, so they run in a network namespace that has only loopback."""
    with suppress(FileNotFoundError):
        if subprocess.run([*LOOPBACK_ONLY, "true"], capture_output=True).returncode == 0:
            return _in_own_group([*LOOPBACK_ONLY, *map(str, command)], cwd)
    pytest.skip("a cluster runs only in a private network namespace, and `unshare -rn` is not allowed here")


def _in_own_group(command, cwd):
    """scoop can leave workers behind when it fails, so its whole process group is ended."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=cwd, start_new_session=True, **pipes) as process:
        try:
            return subprocess.CompletedProcess(command, None, *process.communicate(timeout=180))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
