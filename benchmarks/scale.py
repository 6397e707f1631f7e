"""Each feature through each interface, on small and large inputs.

    python benchmarks/scale.py [operators] [loops] [searches] [share] [commands] [start]

`start` compiles into an empty cache, so it takes a minute and a half.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from deap import algorithms, gp, tools
from numba.extending import is_jitted
from peers import markdown
from workloads import three_terms

import ntdeap
from ntdeap.engine import precompile

COMMAND = [sys.executable, "-m", "ntdeap"]
# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def timed(function, *args, **kwargs):
    started = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - started


def process(*arguments, **environment):
    """The seconds and peak megabytes of a command."""
    command, variables = [sys.executable, "-c", MEASURE, *map(str, arguments)], os.environ | environment
    seconds, kilobytes = subprocess.run(
        command, env=variables, capture_output=True, check=True
    ).stdout.split()
    return float(seconds), round(int(kilobytes) / 1000)


def tree_of(n_nodes, rng):
    def leaf():
        return ntdeap.Input(rng.randrange(10), rng.uniform(-1, 1))

    units = [ntdeap.sigma(leaf(), leaf(), leaf(), activation="tanh", weight=0.1) for _ in range(n_nodes // 4)]
    return ntdeap.NeuralTree.of(ntdeap.sigma(*units, bias=0.0))


def operators():
    """Milliseconds a call, on 1,000 rows."""
    problem, rng, rows = ntdeap.Problem(*three_terms(1000, 10)), random.Random(0), []
    default, paper = (
        ntdeap.make_toolbox(problem, preset, seed=0, max_weights=1000, max_nodes=2000, activations=["tanh"])
        for preset in ("default", "paper")
    )
    calls = {
        "`evaluate`": default.evaluate,
        "`mate`": lambda tree: paper.mate(tree, paper.clone(tree)),
        "`mutate`": paper.mutate,
        "`local_search`, BGA": paper.local_search,
        "`local_search`, Levenberg-Marquardt": default.local_search,
        "`grow`": default.grow,
        "`prune`, by saliency": default.prune,
        "`simplify`": default.simplify,
        "`formula`": ntdeap.formula,
        "`to_sympy`": ntdeap.to_sympy,
    }
    for name, call in calls.items():
        times = [min(timed(call, tree_of(n_nodes, rng)) for _ in range(4)) for n_nodes in (5, 100, 1000)]
        rows.append([name, *(1000 * seconds for seconds in times)])
    return ["ms a call", "5 nodes", "100 nodes", "1,000 nodes"], rows


def loops():
    """Microseconds for each individual of each generation, on 1,000 rows."""
    problem = ntdeap.Problem(*three_terms(1000, 10))

    def stock(size):
        toolbox = ntdeap.make_toolbox(problem, "paper", seed=0)
        toolbox.register("mate", gp.cxOnePoint)
        toolbox.register("select", tools.selTournament, tournsize=3)
        algorithms.eaSimple(toolbox.population(n=size), toolbox, 0.5, 0.2, 2, verbose=False)

    def ours(size, preset, **options):
        ntdeap.evolve(ntdeap.make_toolbox(problem, preset, seed=0), size, 2, **options)

    def checkpointed(size):
        with tempfile.TemporaryDirectory() as folder:
            ours(size, "paper", checkpoint=Path(folder, "run.json"))

    runs = {
        "DEAP's `eaSimple`": stock,
        "`evolve`, paper": lambda size: ours(size, "paper"),
        "the same with a checkpoint": checkpointed,
        "`evolve`, default": lambda size: ours(size, "default"),
    }
    for run in runs.values():
        run(10)
    rows = [
        [name, *(round(timed(run, n) / n / 3 * 1e6) for n in (100, 1000, 10_000))]
        for name, run in runs.items()
    ]
    return ["µs an individual", "100", "1,000", "10,000"], rows


def searches():
    """The regressor with a 5 s budget, each in a process of its own, on 2a + bc + 3 tanh(2d) plus noise."""
    rows = []
    for shape in (100, 2), (1000, 20), (1000, 500), (100_000, 500), (1_000_000, 20):
        with tempfile.NamedTemporaryFile("r") as report:
            _, megabytes = process(sys.executable, __file__, "--search", *shape, report.name)
            rows.append(["{:,} × {}".format(*shape), *report.read().split(";"), megabytes])
    return ["Rows × columns", "seconds", "weights", "right inputs", "test MSE ÷ noise", "peak MB"], rows


def search(n_rows, n_columns, report):
    X, y = three_terms(n_rows + 2000, n_columns)
    ntdeap.NeuralTreeRegressor(generations=1).fit(X[:50], y[:50])
    regressor = ntdeap.NeuralTreeRegressor(max_time=5, n_jobs=1, random_state=0)
    seconds = timed(regressor.fit, X[:n_rows], y[:n_rows])
    right = set(regressor.model_.used_inputs) == {k % n_columns for k in (1, 7, 12, 18)}
    error = np.mean((regressor.predict(X[n_rows:]) - y[n_rows:]) ** 2) / 0.01
    Path(report).write_text(f"{seconds:.1f};{regressor.n_weights_};{'yes' if right else 'no'};{error:.2f}")


def share():
    """The part of a whole default run that is spent outside the kernels."""
    from sklearn.datasets import make_friedman1

    inside, rows = [], []

    def counted(kernel, *arguments):
        started = time.perf_counter()
        result = kernel(*arguments)
        inside.append(time.perf_counter() - started)
        return result

    ntdeap.evolve(ntdeap.make_toolbox(ntdeap.Problem(*three_terms(50, 5))), generations=2)
    callers = [module for name, module in sys.modules.items() if name.startswith("ntdeap.")]
    callers.remove(precompile)  # it only asks a kernel about its cache
    places = [
        (module, name, value)
        for module in callers
        for name, value in vars(module).items()
        if is_jitted(value) and not value.targetoptions.get("no_cpython_wrapper")
    ]
    for name, data in {
        "three terms, 1,000 × 20": three_terms(1000, 20),
        "Friedman 1, 1,000 × 10": make_friedman1(1000, noise=1, random_state=0),
    }.items():
        inside.clear()
        with ExitStack() as patches:
            for module, kernel_name, kernel in places:
                patches.enter_context(mock.patch.object(module, kernel_name, partial(counted, kernel)))
            seconds = timed(ntdeap.evolve, ntdeap.make_toolbox(ntdeap.Problem(*data), seed=0))
        rows.append([name, seconds, f"{1 - sum(inside) / seconds:.0%}"])
    return ["A default run", "seconds", "in Python"], rows


def commands():
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        for size, n_rows in ("small", 100), ("large", 1_000_000):
            X, y = three_terms(n_rows, 10)
            pd.DataFrame(X).add_prefix("x").assign(y=y).round(6).to_csv(folder / size, index=False)
        small, large, model = folder / "small", folder / "large", folder / "model.json"
        for label, arguments in {
            "`--help`": ["--help"],
            "`list`": ["list"],
            "`fit`, 100 rows, 1 s": ["fit", small, "--target", "y", "--out", model, "--max-time", 1],
            "`fit`, 1,000,000 rows, 5 s": ["fit", large, "--target", "y", "--out", model, "--max-time", 5],
            "`predict`, 100 rows": ["predict", model, small],
            "`predict`, 1,000,000 rows": ["predict", model, large],
            "`show`": ["show", model],
            "`export --to c`": ["export", model, "--to", "c"],
            "`plot`": ["plot", model, "--out", folder / "model.png"],
            "`forecast`, 100 rows, 1 s": [
                "forecast",
                small,
                "--column",
                "y",
                "--horizon",
                20,
                "--max-time",
                1,
            ],
        }.items():
            rows.append(
                [label, *min(process(*COMMAND, *arguments) for _ in range(1 if large in arguments else 2))]
            )
    rows.append(["`import numba`, for scale", *process(sys.executable, "-c", "import numba")])
    return ["Command", "seconds", "peak MB"], rows


def start():
    """Each interface with its defaults on 100 rows, first with an empty kernel cache and then again."""
    X, y = three_terms(100, 10)
    with tempfile.TemporaryDirectory() as name:
        table, rows = Path(name, "table.csv"), []
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(table, index=False)
        read = "import sys, numpy, ntdeap; t = numpy.loadtxt(sys.argv[1], delimiter=',', skiprows=1)"
        calls = {
            "`evolve`": "ntdeap.evolve(ntdeap.make_toolbox(ntdeap.Problem(t[:, :-1], t[:, -1]), seed=0))",
            "the regressor": "ntdeap.NeuralTreeRegressor(random_state=0).fit(t[:, :-1], t[:, -1])",
        }
        runs = {label: [sys.executable, "-c", f"{read}; {call}", table] for label, call in calls.items()}
        runs["`ntdeap fit`"] = [*COMMAND, "fit", table, "--target", "y"]
        runs["`ntdeap run laser --preset paper`"] = [*COMMAND, "run", "laser", "--preset", "paper"]
        for label, command in runs.items():
            with tempfile.TemporaryDirectory() as cache:
                first, *later = (process(*command, NUMBA_CACHE_DIR=cache) for _ in range(3))
            rows.append([label, first[0], min(later)[0], first[1], min(later)[1]])
    return ["Run", "first, seconds", "later, seconds", "first, peak MB", "later, peak MB"], rows


if __name__ == "__main__":
    parts = {part.__name__: part for part in (operators, loops, searches, share, commands, start)}
    if sys.argv[1:2] == ["--search"]:
        search(int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
    else:
        for part in sys.argv[1:] or parts:
            print(markdown(*parts[part]()), end="\n\n", flush=True)
