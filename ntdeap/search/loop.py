"""`evolve`: the loop over generations, with its budgets, callback and checkpoint."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from os import PathLike
from typing import Any

from ntdeap.errors import NtdeapError, require_count, require_number
from ntdeap.kernels.collector import rarer_collections
from ntdeap.kernels.jit import running_seconds
from ntdeap.search.answer import Result
from ntdeap.search.checkpoint import Checkpointer, checkpointing
from ntdeap.search.islands import MOST_ISLANDS, Islands
from ntdeap.search.run import Progress
from ntdeap.search.single import Budget, Single
from ntdeap.search.toolbox import Toolbox
from ntdeap.trees import NeuralTree

Callback = Callable[[Progress], Any]


@rarer_collections()
def evolve(
    toolbox: Toolbox,
    population_size: int | None = None,
    generations: int | None = None,
    *,
    max_time: float | None = None,
    max_evaluations: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    callback: Callback | None = None,
    start: Iterable[Any] = (),
    islands: int = 1,
    migration_interval: int = 10,
    moving: bool = False,
) -> Result:
    """Evolve trees until a budget is spent. With none given, the preset decides.

    Args:
        toolbox: From `make_toolbox`. Whatever its alias `evaluate` gives is what is optimised.
        population_size: Children in each generation, on each island. By default it is the preset's, divided
            by the square root of `islands`.
        generations: Generations after the first.
        max_time: Seconds, not counting compilation.
        max_evaluations: Calls of `evaluate`, on all islands together. A tree needs one, unless its value
            is random or the objective changes.
        checkpoint: A file. The same call resumes from it, and the budgets count the earlier part.
        callback: Is given a `Progress` after each generation, or with islands before each migration. A true
            return stops the run, as Ctrl-C does.
        start: Trees, models or front members to begin from.
        islands: Populations that evolve side by side, each as one task for the toolbox's back end.
        migration_interval: Generations between the islands' exchanges of their best trees.
        moving: Whether the objective changes as the run goes; `toolbox.forget()` then follows each callback.

    Example:
        >>> toolbox = ntdeap.make_toolbox(ntdeap.load_problem("planets"), seed=0)
        >>> ntdeap.formula(ntdeap.evolve(toolbox, generations=3).model, digits=3)
        'period = 0.199*distance**(3/2)'
    """
    if not isinstance(toolbox, Toolbox):
        raise NtdeapError(f"evolve needs a toolbox from make_toolbox, not a {type(toolbox).__name__}")
    if callback is not None and not callable(callback):
        raise NtdeapError(f"callback must be a function of the progress, not {callback!r}")
    preset, workers = toolbox.preset, toolbox.evaluator.workers
    require_count("islands", islands, 1, MOST_ISLANDS)
    size = population_size
    if size is None:  # whole populations would search wider but no faster, and equal shares the reverse
        size = max(round(preset.population_size / math.sqrt(islands)), 2)
    preset.replace(population_size=size, generations=generations or 0)  # checks them
    require_count("migration_interval", migration_interval)
    if max_time is not None:
        require_number("max_time", max_time, 1e-6)
    if max_evaluations is not None:
        require_count("max_evaluations", max_evaluations, 2 * islands)
    budget = Budget(generations, max_time, max_evaluations)
    if budget == Budget():
        budget = Budget(preset.generations, preset.max_time, None, preset.patience)
    started, trees = running_seconds(), _starting_trees(start, toolbox)
    toolbox.forget()
    ring = {"islands": int(islands), "migration_interval": int(migration_interval)} if islands > 1 else {}
    search = Islands(toolbox, size, trees, budget, ring) if ring else Single(toolbox, size, trees, budget)
    try:
        with checkpointing(checkpoint, search, ring) as checkpointer:
            reason = _search(search, started - checkpointer.elapsed, callback, checkpointer, moving)
            try:
                result = search.conclude(reason)
            except KeyboardInterrupt:
                workers.alone = True
                result = search.conclude("interrupted")
            checkpointer.finished = not result.interrupted
            return replace(result, n_evaluations=search.n_evaluations)
    finally:
        workers.deadline, workers.alone = math.inf, False


def _search(
    search: Single | Islands, started: float, callback: Callback | None, file: Checkpointer, moving: bool
) -> str:
    """Go on until there is a reason to stop, and return it."""
    budget = search.budget
    try:
        while not (reason := search.stop_reason()):
            if not search.advance(started):
                return "time"
            elapsed, record = running_seconds() - started, search.logbook[-1]
            course = record["gen"], budget.generations, elapsed, budget.max_time, record
            spending = search.n_evaluations, budget.max_evaluations
            try:
                if callback and callback(Progress(*course, search.population, search.best, *spending)):
                    return "callback"
            finally:
                # After the callback, which may change the population. What a budget cut short is done again.
                if moving:
                    search.toolbox.forget()
                if not (search.cut_short and file.latest):
                    file.note(elapsed)
    except KeyboardInterrupt:
        if not search.logbook:
            raise
        search.toolbox.evaluator.workers.alone = True  # Ctrl-C ends a pool's processes too
        return "interrupted"
    return reason


def _starting_trees(trees: Iterable[Any], toolbox: Toolbox) -> list[NeuralTree]:
    """Checked copies of the given trees, beneath the problem's root."""
    given = [trees] if isinstance(trees, NeuralTree) or hasattr(trees, "tree") else trees
    copies = [NeuralTree(getattr(tree, "tree", tree)) for tree in given]  # models and front members too
    for tree in copies:
        toolbox.evaluator.codec.adopt(tree)
        if not toolbox.limits.allow(tree):
            raise NtdeapError(f"a starting tree of {tree.n_weights} weights is past the {toolbox.limits}")
        if not toolbox.within_static_limits([tree]):
            raise NtdeapError(f"a starting tree of {len(tree)} nodes is past a static limit on the toolbox")
        if not toolbox.allowed([tree]):
            raise NtdeapError("a starting tree is not feasible")
    return copies
