"""One run under a budget: a whole search, or one island of it."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from deap import tools

from ntdeap.engine.objective import BUILT_IN, LAST_SHARE
from ntdeap.errors import NtdeapError
from ntdeap.kernels.jit import running_seconds
from ntdeap.parallel.workers import OutOfTime
from ntdeap.search import answer, own_answer
from ntdeap.search.generation import advance
from ntdeap.search.run import Run
from ntdeap.search.snapshot import Snapshot, restore
from ntdeap.search.toolbox import Toolbox
from ntdeap.trees import NeuralTree

SMALL_GENERATION = 16
IDLE_GENERATIONS = 50  # without a new tree, after which a budget of evaluations would never be spent


class Budget(NamedTuple):
    generations: int | None = None
    max_time: float | None = None
    max_evaluations: int | None = None
    patience: int | None = None


class Single:
    """What `evolve` and its checkpoint need of a search. `Islands` has the same members."""

    settings: tuple[tuple[str, int], ...] = ()  # that a checkpoint must agree on, beyond the preset's

    def __init__(self, run: Run, size: int, start: list[NeuralTree]) -> None:
        self.run, self.toolbox, self.size, self.start = run, run.toolbox, size, start
        self.elapsed = 0.0

    @classmethod
    def begun(cls, toolbox: Toolbox, size: int, start: list[NeuralTree]) -> Self:
        """A new run. The starting trees also enter its archive as they are."""
        single = cls(Run(toolbox), size, start)
        single.admit(single.run.lineages[0].breeder, list(map(toolbox.clone, start)))
        return single

    @property
    def logbook(self) -> tools.Logbook:
        return self.run.logbook

    @property
    def population(self) -> list[NeuralTree]:
        return self.run.population

    @property
    def best(self) -> NeuralTree:
        return self.run.best

    @property
    def n_evaluations(self) -> int:
        return self.run.objective.n_evaluations

    @property
    def cut_short(self) -> str | None:
        return self.run.objective.cut_short

    def admit(self, breeder: str, trees: list[NeuralTree]) -> None:
        """Offer trees from outside to a breeder's archive, or to the last one's if it has left the run."""
        run = self.run

        def admit() -> None:
            lineage = next((each for each in run.lineages if each.breeder == breeder), run.lineages[-1])
            with self.toolbox.evaluator.serving(lineage):
                run.assign_fitness(allowed := self.toolbox.allowed(trees))
                run.admit(allowed)

        if trees:  # a breeder may do work of its own whenever it is offered any
            run.attempt(admit)

    def stop_reason(self, budget: Budget) -> str | None:
        run = self.run
        run.objective.most_evaluations = budget.max_evaluations or math.inf
        run.objective.is_rationed = bool(budget.max_evaluations or budget.max_time)
        if not run.logbook:
            return None
        if self.cut_short or not run.objective.n_left:
            return self.cut_short or "evaluations"
        recent = [row["evals"] for row in run.logbook[-IDLE_GENERATIONS:]]
        if budget.max_evaluations and budget.generations is None and not any(recent):
            return "stalled"
        return run.attempt(lambda: self.toolbox.stop(run.logbook, budget.generations, budget.patience))

    def advance(self, budget: Budget, started: float) -> bool:
        """One generation, unless the time since `started` runs out. There is always a generation 0."""
        run, objective, deadline = self.run, self.run.objective, math.inf
        if budget.max_time is not None:
            reserve = 0.0 if objective.is_own else answer.seconds_to_conclude(run)
            reserve += LAST_SHARE * budget.max_time * objective.is_random
            deadline = started + budget.max_time - min(reserve, budget.max_time / 2)
        try:
            if running_seconds() < deadline:
                objective.limit_time(deadline)
                advance(run, self.size, self.start)
                return True
        except OutOfTime:
            pass
        finally:
            objective.limit_time(math.inf)
        if not run.logbook:  # there was no time for it, so a small one gives the answer
            if objective.kind != BUILT_IN:
                objective.most_evaluations = objective.n_evaluations + min(objective.n_left, SMALL_GENERATION)
            advance(run, min(self.size, SMALL_GENERATION), self.start)
        return False

    def conclude(self, reason: str) -> answer.Result:
        run = self.run
        objective = run.objective
        objective.is_concluding = True
        if not objective.is_own or objective.is_stale:  # the answer is always checked
            objective.most_evaluations = max(objective.most_evaluations, objective.n_evaluations + 1)
        if objective.is_stale or objective.is_random:
            objective.cut_short = None
        if objective.is_stale and not objective.is_random:
            run.attempt(run.refresh)
        return run.attempt(lambda: (own_answer if run.objective.is_own else answer).conclude(run, reason))

    def snapshot(self, with_global_random: bool) -> Snapshot:
        return Snapshot(self.run, self.elapsed, with_global_random)

    def restore(self, state: dict[str, Any]) -> None:
        self.elapsed = restore(self.run, state)


def starting_trees(trees: Iterable[Any], toolbox: Toolbox) -> list[NeuralTree]:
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
