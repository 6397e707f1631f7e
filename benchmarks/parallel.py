"""What a second worker gains, with and without islands, and how soon islands reach a given error.

python benchmarks/parallel.py [--scale 1] [--parts speed,target,single,memory]

It takes about three and a half minutes on two idle cores; `--scale` multiplies the generations.
scoop is started only inside a network namespace that has nothing but loopback (Linux, `unshare -rn`).
"""

import argparse
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from workloads import problem_for, timed

import ntdeap
from ntdeap.parallel.workers import Workers
from ntdeap.search import island

N_ISLANDS = 16
# (problem, preset, islands, population, generations)
ISLAND_CASES = [(500, "default", N_ISLANDS, 60, 39), (500, "paper", N_ISLANDS, 125, 29)]
ISLAND_CASES += [("pendulum", "default", N_ISLANDS, 4, 9)]
SINGLE_CASES = [
    (20_000, "default", 1, None, 40),
    (20_000, "paper", 1, None, 30),
    ("pendulum", "default", 1, None, 1),
]
# (problem, preset, the training error to reach, generations)
TARGET_CASES = [("laser", "paper", 0.009, 150), ("mackey-glass-85", "default", 0.004, 150)]
SEEDS = range(100, 107)
LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec timeout 600 "$@"', "sh"]
SCOOP = [sys.executable, "-m", "scoop", "-q", "--hosts", "127.0.0.1", "--external-hostname", "127.0.0.1"]


def timed_by_island(case):
    """A serial run, and the seconds of each island in each epoch."""
    work, epochs = island.work, []

    def recorded(blueprint, orders):
        reports, seconds = [], []
        for order in orders:
            started = time.perf_counter()
            reports += work(blueprint, [order])
            seconds.append(time.perf_counter() - started)
        epochs.append(seconds)
        return reports

    island.work = recorded
    try:
        return timed(case), epochs
    finally:
        island.work = work


def projected(total, epochs, count=64):
    """With `count` islands on as many workers, an epoch lasts as long as its slowest island.

    The islands' times are drawn from those measured, and the root's time grows with their number.
    """
    rng, n_measured = np.random.default_rng(0), len(epochs[0])
    work = sum(map(sum, epochs))
    root = (total - work) * count / n_measured
    slowest = sum(rng.choice(seconds, (1000, count)).max(axis=1).mean() for seconds in epochs)
    return (root + work * count / n_measured) / (root + slowest)


def warm_up(_=None):
    """Load the kernels, and compile the pendulum."""
    for case in (200, "default", 1, 20, 10), (200, "paper", 1, 20, 2), ("pendulum", "default", 1, 4, 1):
        timed(case)
    return os.getpid()


def warm_up_all(map):
    while len(set(map(warm_up, range(2)))) < 2:
        pass


def inside_scoop(file):
    warm_up_all(ntdeap.make_toolbox(problem_for(200)).map)
    file.write_text(json.dumps([timed(case) for case in json.loads(file.read_text())]))


def scoop_runs(cases):
    if subprocess.run([*LOOPBACK_ONLY, "true"]).returncode:
        sys.exit("scoop is measured only inside `unshare -rn`, which is not allowed here")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "plan.json")
        file.write_text(before := json.dumps(cases))
        subprocess.run([*LOOPBACK_ONLY, *SCOOP, "-n", "2", __file__, "--inside-scoop", file], check=True)
        if file.read_text() == before:  # scoop's own status is 0 whatever happens
            sys.exit("the run under scoop failed")
        return json.loads(file.read_text())


def gains(serial, *others):
    same = len({error for _, error in (serial, *others)}) == 1
    return [serial[0], *(serial[0] / seconds for seconds, _ in others), "yes" if same else "NO"]


def speed(cases, pool):
    rows = []
    for case, under_scoop in zip(cases, scoop_runs(cases), strict=True):
        serial, epochs = timed_by_island(case)
        share = 1 - sum(map(sum, epochs)) / serial[0]
        measured = gains(serial, timed(case, map=pool.map, n_jobs=2), under_scoop)
        rows.append([*case, *measured, f"{share:.2%}", projected(serial[0], epochs)])
    header = ["problem", "preset", "islands", "population", "generations", "serial s", "2 processes"]
    return [*header, "2 scoop workers", "same result", "serial share", "PROJECTED: 64 on 64"], rows


def single(cases):
    rows = [
        [*case[:2], case[4], *gains(timed(case), timed(case, n_jobs=2), under_scoop)]
        for case, under_scoop in zip(cases, scoop_runs(cases), strict=True)
    ]
    return [
        "problem",
        "preset",
        "generations",
        "serial s",
        "2 threads",
        "2 scoop workers",
        "same result",
    ], rows


def time_to_goal(case, seed, islands=1, share=None, **back_end):
    """Seconds to the goal, as measured and as if each island had a worker; infinite if it is missed."""
    source, preset, goal, generations = case
    toolbox = ntdeap.make_toolbox(problem_for(source), preset, seed=seed, intense_generation=None, **back_end)
    size, run_long, slowest = share and round(share * toolbox.preset.population_size), Workers.run_long, []

    def recorded(*arguments):
        reports = run_long(*arguments)
        slowest.append(max(report.seconds for report in reports))
        return reports

    Workers.run_long, started = recorded, time.perf_counter()
    try:
        result = ntdeap.evolve(
            toolbox, size, generations, callback=lambda now: now.record["error"] <= goal, islands=islands
        )
    finally:
        Workers.run_long = run_long
    reached = result.logbook[-1]["error"] <= goal
    return (time.perf_counter() - started, sum(slowest)) if reached else (math.inf, math.inf)


def target(cases, pool):
    """The median and the longest time over the seeds. One search has both cores too, as threads."""
    rows, processes = [], {"map": pool.map, "n_jobs": 2}
    ways = {
        "one search": lambda *run: time_to_goal(*run, n_jobs=2)[0],
        "2 islands": lambda *run: time_to_goal(*run, 2, **processes)[0],
        "2 islands of half the population": lambda *run: time_to_goal(*run, 2, 0.5, **processes)[0],
        "PROJECTED: 8 islands on 8 workers": lambda *run: time_to_goal(*run, 8, **processes)[1],
    }
    for case in cases:
        for name, way in ways.items():
            seconds = [way(case, seed) for seed in SEEDS]
            rows.append([*case[:3], name, np.median(seconds), max(seconds)])
    return ["problem", "preset", "goal", "way", "median s", "longest s"], rows


def memory(generations):
    """Resident megabytes at each fifth of a checkpointed run on two threads."""
    marks = []

    def look(progress):
        if progress.generation and progress.generation % (generations // 5) == 0:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            marks.append((progress.generation, f"{pages * resource.getpagesize() / 1e6:.1f}"))

    with tempfile.TemporaryDirectory() as folder:
        toolbox = ntdeap.make_toolbox(problem_for(200), seed=0, n_jobs=2)
        ntdeap.evolve(toolbox, None, generations, checkpoint=Path(folder, "run.json"), callback=look)
    return ["generation", "resident MB"], marks


def main(args):
    from peers import markdown

    def scaled(cases):
        return [(*case[:-1], math.ceil(case[-1] * args.scale)) for case in cases]

    warm_up()
    with ProcessPoolExecutor(2) as pool:
        warm_up_all(pool.map)
        parts = {
            "memory": lambda: memory(math.ceil(200 * args.scale) * 5),
            "speed": lambda: speed(scaled(ISLAND_CASES), pool),
            "target": lambda: target(scaled(TARGET_CASES), pool),
            "single": lambda: single(scaled(SINGLE_CASES)),
        }
        for name in args.parts.split(","):
            print(f"\n{name}\n", markdown(*parts[name]()), sep="\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--parts", default="speed,target,single", help="memory takes two minutes more")
    parser.add_argument("--inside-scoop", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    inside_scoop(arguments.inside_scoop) if arguments.inside_scoop else main(arguments)
