"""One run under a budget: a whole search, or one island of it."""

import math
from functools import partial
from typing import NamedTuple

from ntdeap.engine.objective import BUILT_IN, LAST_SHARE
from ntdeap.kernels.jit import running_seconds
from ntdeap.parallel.workers import OutOfTime
from ntdeap.search import answer, own_answer
from ntdeap.search.generation import advance
from ntdeap.search.run import Run
from ntdeap.search.snapshot import restore, snapshot
from ntdeap.search.toolbox import Toolbox
from ntdeap.trees import NeuralTree

SMALL_GENERATION = 16
LAST_SECONDS = 0.1  # that a thorough conclusion may take, however small the budget
IDLE_GENERATIONS = 50  # without a new tree, after which a budget of evaluations would never be spent


class Budget(NamedTuple):
    generations: int | None = None
    max_time: float | None = None
    max_evaluations: int | None = None
    patience: int | None = None


class Single(Run):
    """A run with what `evolve` and its checkpoint need of a search. `Islands` has the same members."""

    snapshot, restore = snapshot, restore

    def __init__(self, toolbox: Toolbox, size: int, start: list[NeuralTree], budget: Budget) -> None:
        super().__init__(toolbox)
        self.size, self.start, self.budget = size, start, budget
        self.pace = 0.0  # the seconds of the first breeder's last generation

    @property
    def n_evaluations(self) -> int:
        return self.objective.n_evaluations

    @property
    def cut_short(self) -> str | None:
        return self.objective.cut_short

    def take_in(self, breeder: str, trees: list[NeuralTree]) -> None:
        """Offer trees from outside to a breeder's archive, or to the last one's if it has left the run."""

        def admit() -> None:
            lineage = next((each for each in self.lineages if each.breeder == breeder), self.lineages[-1])
            with self.toolbox.evaluator.serving(lineage):
                self.assign_fitness(allowed := self.toolbox.allowed(trees))
                self.admit(allowed)

        if trees:  # a breeder may do work of its own whenever it is offered any
            self.attempt(admit)

    def stop_reason(self) -> str | None:
        objective, (generations, max_time, max_evaluations, patience) = self.objective, self.budget
        objective.most_evaluations = max_evaluations or math.inf
        objective.is_rationed = bool(max_evaluations or max_time)
        if not self.logbook:
            return None
        if self.cut_short or not objective.n_left:
            return self.cut_short or "evaluations"
        is_idle = not any(row["evals"] for row in self.logbook[-IDLE_GENERATIONS:])
        if is_idle and max_evaluations and generations is None:
            return "stalled"
        return self.attempt(lambda: self.toolbox.stop(self.logbook, generations, patience))

    def advance(self, started: float) -> bool:
        """One generation, unless the time since `started` runs out. There is always a generation 0."""
        objective, max_time, deadline = self.objective, self.budget.max_time, math.inf
        if not self.logbook:  # the starting trees also enter the archive as they are
            self.take_in(self.lineages[0].breeder, list(map(self.toolbox.clone, self.start)))
        if max_time is not None:
            reserve = 0.0 if objective.is_own else answer.seconds_to_conclude(self, self.pace)
            reserve += LAST_SHARE * max_time * objective.is_random
            deadline = started + max_time - min(reserve, max_time / 2)
        try:
            if (now := running_seconds()) < deadline:
                objective.limit_time(deadline)
                advance(self, self.size, self.start)
                self.pace = running_seconds() - now if self.lineage is self.lineages[0] else self.pace
                return True
        except OutOfTime:
            pass
        finally:
            objective.limit_time(math.inf)
        if not self.logbook:  # there was no time for it, so a small one gives the answer
            self.pace = running_seconds() - started
            if objective.kind != BUILT_IN:
                objective.most_evaluations = objective.n_evaluations + min(objective.n_left, SMALL_GENERATION)
            advance(self, min(self.size, SMALL_GENERATION), self.start)
        return False

    def conclude(self, reason: str) -> answer.Result:
        objective = self.objective
        objective.is_concluding = True
        if not objective.is_own or objective.is_stale:  # the answer is always checked
            objective.most_evaluations = max(objective.most_evaluations, objective.n_evaluations + 1)
        if objective.is_stale or objective.is_random:
            objective.cut_short = None
        if objective.is_stale and not objective.is_random:
            self.attempt(self.refresh)
        allowed = max((self.budget.max_time or 0) / 2, LAST_SECONDS)
        is_late = reason == "time" and not objective.is_own
        is_late = is_late and answer.seconds_to_conclude(self, self.pace) > allowed
        by_table = partial(answer.conclude, hurried=is_late or reason == "interrupted")
        return self.attempt(lambda: (own_answer.conclude if objective.is_own else by_table)(self, reason))
