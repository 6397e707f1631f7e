"""A search as the options ask for it, under a progress bar."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import ntdeap
from ntdeap.cli.settings import parse_settings, plugin_options
from ntdeap.errors import require_count
from ntdeap.parallel import scoop_link
from ntdeap.parallel.generators import borrowed_generators, seed_generators
from ntdeap.parallel.orphans import end_with


def toolbox_options(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `make_toolbox` that the search options stand for."""
    preset, options = ntdeap.load_preset(args.preset), parse_settings(args.set, ntdeap.Preset, "preset field")
    named = {"fitness": args.fitness, "activations": args.activations, "max_weights": args.max_weights}
    options |= {name: value for name, value in named.items() if value is not None}
    if args.operator:
        options["operators"] = (*options.get("operators", preset.operators), *args.operator)
    if args.fitness_option:
        name = options.get("fitness", preset.fitness)
        options["fitness"] = ntdeap.load_fitness(name, **plugin_options("fitness", name, args.fitness_option))
    return options | {"preset": args.preset, "seed": args.seed, "n_jobs": args.jobs}


def search(
    problem: "ntdeap.Problem",
    args: argparse.Namespace,
    steer: Callable[[Any], None] | None = None,
    start: Iterable[Any] = (),
) -> "ntdeap.Result":
    """`steer` edits the toolbox, and `start` has trees to begin from."""
    with _back_end(args) as back_end, progress_bar(args.quiet) as show, borrowed_generators():
        toolbox = ntdeap.make_toolbox(problem, **toolbox_options(args) | back_end)
        if steer:
            steer(toolbox)
        seed_generators(args.seed)  # a plugin may be made of DEAP's stock operators
        run = {key: getattr(args, key) for key in ("max_time", "max_evaluations", "islands", "checkpoint")}
        return ntdeap.evolve(toolbox, args.population, args.generations, callback=show, start=start, **run)


@contextmanager
def _back_end(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Islands get processes, since breeding is Python code and threads would take turns at it."""
    if args.islands < 2 or args.jobs == 1 or scoop_link.is_running():
        yield {}
        return
    from joblib import cpu_count
    from joblib.externals.loky import ProcessPoolExecutor

    if args.jobs != -1:
        require_count("--jobs, unless it is -1 for all cores,", args.jobs, 1, 4096)
    count = min(cpu_count() if args.jobs == -1 else args.jobs, args.islands)
    pool = ProcessPoolExecutor(count, initializer=end_with, initargs=(os.getpid(),))
    try:
        yield {"map": pool.map, "n_jobs": count}
    finally:
        pool.shutdown(kill_workers=True)


@contextmanager
def progress_bar(quiet: bool = False) -> Iterator[Callable[[Any], None]]:
    """A callback for `evolve` that draws on standard error.

    The bar appears with the first generation, so that an error before then stands alone.
    """
    from tqdm import tqdm

    bar = None

    def show(progress: Any) -> None:
        nonlocal bar
        error, size = progress.record["error"], progress.record["n_weights"]
        status = f"generation {progress.generation}, error {error:.4g}, {size} weights"
        if bar is None:
            bar = tqdm(
                desc=status,
                total=100,
                initial=_percent_done(progress),
                bar_format="{percentage:3.0f}%|{bar:20}| {elapsed}<{remaining}  {desc}",
                mininterval=0.1 if sys.stderr.isatty() else 10,  # a log file keeps every redraw
                miniters=0,
                smoothing=0,
                disable=quiet,
            )
        if not quiet:
            bar.set_description_str(status, refresh=False)
            bar.update(_percent_done(progress) - bar.n)

    try:
        yield show
    finally:
        if bar is not None:
            bar.close()


def _percent_done(progress: Any) -> int:
    """The share of whichever budget runs out first."""
    budgets: Any = (progress.generation, progress.generations), (progress.elapsed, progress.max_time)
    budgets += ((progress.n_evaluations, progress.max_evaluations),)
    return min(100, max((round(100 * spent / budget) for spent, budget in budgets if budget), default=0))
