"""The first search, for trees that fit one step ahead."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ntdeap.forecasting.recursion import Recursion
from ntdeap.forecasting.search import FitBudget, Search
from ntdeap.forecasting.selection import Contender, Holdout
from ntdeap.kernels.jit import running_seconds
from ntdeap.search.answer import Result
from ntdeap.search.loop import evolve
from ntdeap.search.run import Progress
from ntdeap.trees import NeuralTree

CHECKS = 0.25, 0.45, 0.65  # the shares of the budget at which the fittest tree is run freely
CLOSE_FIT, JITTER = 0.02, 4.0  # a one-step RMS error in deviations, and the noise to add in such errors
FIRST_REVIEW, ROWS_A_GENERATION = 2, 25  # the first review waits for the later of the two
LATEST_REFIT = 0.9  # with a later cut, the held-out rows add too little to be worth a refit


def explore(
    search: Search, budget: FitBudget, deadline: float, holdout: Holdout
) -> tuple[list[Contender], Result]:
    """The candidates, latest first, and the last run's result.

    A close fit to a clean series can amplify its own small errors until it diverges. If the fittest tree
    does, the search starts again with noise in the lags, which teaches the trees to return to the series.
    """
    found: list[Contender] = []
    monitor = _Monitor(budget, holdout)
    generations, seconds = budget.generations, None
    while True:
        toolbox = search.toolbox(budget)
        seconds = max(deadline - running_seconds(), 1e-3) if deadline < math.inf else seconds
        monitor.begin(search, float(toolbox.problem.targets.var(axis=0).mean()))
        result = evolve(toolbox, generations=generations, max_time=seconds, callback=monitor)
        trees = [*(member.tree for member in result.front), *monitor.steady]
        pairs = zip(search.recursions(trees, search.plan.cut), trees, strict=True)
        found = [
            Contender(r, partial(_finals, search, t), bool(search.space.log_units)) for r, t in pairs
        ] + found
        if not monitor.jitter or result.interrupted:
            return found, result
        search, last = replace(search, jitter=monitor.jitter), monitor.last
        generations = last.generations and max(last.generations - last.generation, 1)
        seconds = last.max_time and max(last.max_time - last.elapsed, 1e-3)


def _finals(search: Search, tree: NeuralTree) -> Iterator[Recursion]:
    yield from search.recursions(
        [search.refitted(tree), tree] if search.plan.cut < LATEST_REFIT else [tree], 1.0
    )


class _Monitor:
    """A callback that counts several runs as one, and stops a run that diverges or will plainly lose."""

    def __init__(self, budget: FitBudget, holdout: Holdout) -> None:
        self.callback, self.checks, self.holdout = budget.callback, list(CHECKS), holdout
        self.last = Progress(0, None, 0.0, None, {}, [], None)

    def begin(self, search: Search, variance: float) -> None:
        self.search, self.variance, self.earlier, self.jitter = search, variance, self.last, 0.0
        self.steady: list[NeuralTree] = []  # kept in case the run ends with none that is
        first = max(FIRST_REVIEW, len(search.rows(search.plan.cut)) // ROWS_A_GENERATION)
        self.review, self.reviewed_error = first // 2, math.inf

    def __call__(self, progress: Progress) -> bool:
        now = self.last = progress._replace(
            generation=progress.generation + self.earlier.generation,
            elapsed=progress.elapsed + self.earlier.elapsed,
            generations=self.earlier.generations or progress.generations,
            max_time=self.earlier.max_time or progress.max_time,
        )
        if self.callback:
            self.callback(now)
        if progress.generation >= self.review and not self._is_promising(progress):
            return True
        spent = max(now.generation / (now.generations or math.inf), now.elapsed / (now.max_time or math.inf))
        if not (self.checks and self.checks[0] <= spent < 0.8):
            return False
        self.checks.pop(0)
        tree, error = NeuralTree(now.best or ()), math.sqrt(now.record["error"] / (self.variance or math.inf))
        cut = self.search.plan.cut
        if self.search.diverges(self.search.recursions([tree], cut)[0], cut):
            self.jitter = JITTER * error if error < CLOSE_FIT else 0.0
        elif tree.n_weights <= self.search.plan.max_weights:  # a search may pass the limit on its way
            self.steady.append(tree)
        return self.jitter > 0

    def _is_promising(self, progress: Progress) -> bool:
        """Half the margin must be in hand, or have been gained since the run was half as old."""
        errors = self.holdout.errors(
            self.search.recursions([NeuralTree(progress.best or ())], self.search.plan.cut)
        )[0]
        gained, self.reviewed_error = self.reviewed_error - errors[1], errors[1]
        self.review = 2 * progress.generation
        return self.holdout.is_within_reach(errors) or gained >= self.holdout.margin / 2
