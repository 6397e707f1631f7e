"""Breeding systems for their free-run error, over stretches that grow as the fit settles."""

import math
import random
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ntdeap.forecasting.autoregression import Plan
from ntdeap.forecasting.dynamics.objective import Stretches, tune
from ntdeap.forecasting.dynamics.problem import FreeRunProblem
from ntdeap.forecasting.dynamics.system import System, Variables
from ntdeap.forecasting.history import spaced
from ntdeap.forecasting.recursion import EXACT
from ntdeap.kernels.jit import running_seconds
from ntdeap.search.loop import evolve
from ntdeap.search.run import Progress
from ntdeap.search.toolbox import Toolbox, make_toolbox
from ntdeap.trees import NeuralTree

SEARCH_STEPS, POLISH_STEPS = 10_000, 200_000  # in all the stretches together
FIRST_LENGTH, GROWTH, LONGEST_SEARCHED = 4, 4, 256
UNPREDICTABLE = 0.25  # stretches stop growing at this share of the variance, if the error grows with them
RUNG = 3  # the generations between attempts to lengthen the stretches
PROGRESS = 3  # a gain counts once it is worth this many weights
CARRIED = 8  # the members of the front that move on to longer stretches
# Every child has one of the breeder's edits. The fitness is the problem's cost, with no scaling of outputs.
SETTINGS: dict[str, Any] = {"breeders": ("dynamics",), "population_size": 8, "restart_patience": None}
SETTINGS |= {
    "crossover_rate": 0,
    "mutation_rate": 0,
    "injection_rate": 0,
    "pruning_rate": 0,
    "growth_rate": 1,
}
SETTINGS |= {"scaling": "none", "max_nodes": 2000}


def dynamics_toolbox(problem: FreeRunProblem, **options: Any) -> Toolbox:
    """`options` are those of `make_toolbox`."""
    options.setdefault("max_weights", problem.max_weights)
    return make_toolbox(problem, **SETTINGS | options)


class FreeRunSearch:
    """One call of `evolve` for each length of stretch. It sees only the rows before the plan's cut."""

    def __init__(
        self, variables: Variables, plan: Plan, seed: int | None, n_jobs: int, deadline: float
    ) -> None:
        self.variables, self.plan, self.n_jobs, self.deadline = variables, plan, n_jobs, deadline
        self.rng, self.interrupted = random.Random(seed), False
        stretches = Stretches(variables, min(FIRST_LENGTH, plan.steps), plan.cut, SEARCH_STEPS // GROWTH)
        self.problem = self.first_problem = FreeRunProblem(stretches, plan.max_weights)
        self.front: list[NeuralTree] = []  # each beats every smaller one

    @property
    def error(self) -> float:
        return self.problem.errors(self.front[-1])[0]

    @property
    def is_exact(self) -> bool:
        return bool(self.front) and self.error < EXACT**2

    @property
    def safe_length(self) -> int:
        """All the steps, unless the stretches had to stop short."""
        length = self.problem.stretches.length
        return self.plan.steps if length >= LONGEST_SEARCHED else length

    def run(self, starts: Sequence[System], stops: Callable[[int], bool]) -> None:
        """Breed afresh until the deadline, or until `stops(generations since the last gain)`."""
        self.problem, self.front, self.stops = self.first_problem, [], stops
        self.generation, self.is_over = 0, False
        try:
            self._evolve(self.problem, list(map(self.variables.tree_of, starts)))
        except KeyboardInterrupt:
            self.interrupted = True

    def polished(self, system: System, length: int, deadline: float) -> System:
        """With weights that have learnt from all the rows."""
        return tune(system, self._stretches(system, length, 1.0, POLISH_STEPS), deadline)[0]

    def _evolve(self, problem: FreeRunProblem, starts: list[NeuralTree]) -> None:
        """Breed on these stretches and longer ones, unless the systems lose the series, as in chaos."""
        toolbox = dynamics_toolbox(problem, seed=self.rng.getrandbits(32), n_jobs=self.n_jobs)
        breeder: Any = toolbox.breeders["dynamics"]
        breeder.deadline, best, idle = self.deadline, math.inf, 0
        toolbox.register("founders", list, starts if self.front else starts + breeder.founders())

        def review(progress: Progress) -> bool:
            nonlocal best, idle
            front = breeder.front(progress.population)
            is_new = problem is not self.problem
            if is_new and min(problem.errors(t)[0] for t in front) > max(UNPREDICTABLE, 2 * self.error):
                return True
            self.problem, self.front = problem, front
            if not is_new and self.generation % RUNG == RUNG - 1 and self._lengthen():
                return True
            if progress.generation:
                score = math.log(front[-1].fitness.values[0])
                best, idle = (score, 0) if score < best - PROGRESS * problem.weight_cost else (best, idle + 1)
            self.generation += 1
            is_late = running_seconds() > self.deadline
            self.is_over = self.is_over or is_late or self.is_exact or self.stops(idle)
            if self.is_over:
                self._lengthen()
            return self.is_over

        if evolve(toolbox, generations=sys.maxsize, callback=review).interrupted:
            raise KeyboardInterrupt  # which also ends the runs on shorter stretches

    def _lengthen(self) -> bool:
        """Whether the search has gone on with longer stretches, and so is over."""
        shorter, front = self.problem, self.front
        length = min(GROWTH * shorter.stretches.length, self.plan.steps, LONGEST_SEARCHED)
        if length > shorter.stretches.length and running_seconds() < self.deadline:
            longer = self._stretches(self.variables.system_of(front[-1]), length, self.plan.cut, SEARCH_STEPS)
            carried = [NeuralTree(front[-1 - k]) for k in spaced(np.arange(len(front)), CARRIED)]
            self._evolve(FreeRunProblem(longer, self.plan.max_weights), carried)
        return self.problem is not shorter

    def _stretches(self, leader: System, length: int, end: float, budget: int) -> Stretches:
        stretches = Stretches(self.variables, length, end, budget)
        if not self.plan.simulates:  # a simulation is judged by its plain error
            stretches.balance(leader)
        return stretches
