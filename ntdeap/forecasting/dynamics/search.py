"""The second search, which breeds the first one's trees on free runs that grow as the fit settles."""

import math
import random
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ntdeap.forecasting.dynamics.objective import FreeRun, FreeRunProblem
from ntdeap.forecasting.dynamics.system import System, Variables
from ntdeap.forecasting.history import spaced
from ntdeap.forecasting.plan import EXACT, Contender, FitSettings, Plan
from ntdeap.forecasting.recursion import Recursion
from ntdeap.kernels.jit import running_seconds
from ntdeap.search.loop import evolve
from ntdeap.search.run import Progress
from ntdeap.search.toolbox import make_toolbox
from ntdeap.trees import NeuralTree

USUAL_STATES = 4
SEARCH_SHARE, POLISH_SHARE = 0.88, 0.98  # of the time left, by which the breeding and the last fit end
SEARCH_STEPS, POLISH_STEPS = 10_000, 200_000  # in all the stretches together
FIRST_LENGTH, GROWTH, LONGEST_SEARCHED = 4, 4, 256
UNPREDICTABLE = 0.25  # stretches stop growing at this share of the variance, if the error grows with them
RUNG, PATIENCE = 3, 10  # the generations between attempts to lengthen them, and without a gain at the end
PROGRESS = 3  # a gain counts once it is worth this many weights
MOST_STARTS, CARRIED = 6, 8  # of the first search's trees, and of the front when the stretches grow
# Every child has one of the breeder's edits. The fitness is the problem's cost, with no scaling of outputs.
SETTINGS: dict[str, Any] = {"breeders": ("dynamics",), "population_size": 8, "restart_patience": None}
SETTINGS |= dict.fromkeys(("crossover_rate", "mutation_rate", "injection_rate", "pruning_rate"), 0)
SETTINGS |= {"growth_rate": 1, "scaling": "none", "max_nodes": 2000}


class FreeRunSearch:
    """One call of `evolve` for each length of stretch. It sees only the rows before the plan's cut."""

    def __init__(self, plan: Plan, settings: FitSettings) -> None:
        n_states = USUAL_STATES if settings.states is None else settings.states
        self.plan, self.settings = plan, settings
        self.variables = Variables(plan, n_states * plan.history.is_driven)
        self.deadline, self.polish_deadline = settings.deadline(SEARCH_SHARE), settings.deadline(POLISH_SHARE)
        self.rng, self.interrupted, self.spent = random.Random(settings.random_state), False, 0

    def contenders(self, earlier: Sequence[Contender], line: Recursion) -> list[Contender]:
        """The `earlier` ones and its own. Given a time, it starts afresh on settling, unless it will lose."""
        plan, variables = self.plan, self.variables
        trees = [variables.tree_of(variables.adopt(each.stages[plan.cut].model)) for each in earlier]
        starts = [trees[k] for k in np.argsort(-self._gains(earlier, line))[:MOST_STARTS]]
        found = self.run(starts)
        judged = [x._replace(optimism=self._optimism(tree)) for x, tree in zip(earlier, trees, strict=True)]
        if self.settings.max_time and found and not self._is_spent():
            may_win = self._gains(found, line).max() >= plan.margin / 2 or plan.is_within_reach(found, line)
            while may_win and not self._is_spent():
                found += self.run(starts)
        return judged + found

    def run(self, starts: Sequence[NeuralTree]) -> list[Contender]:
        """Breed afresh, until that settles or the budget is spent."""
        plan, self.generation, self.is_over = self.plan, 0, False
        length = min(FIRST_LENGTH, plan.steps)
        self.problem = FreeRunProblem(self.variables, length, plan.cut, SEARCH_STEPS // GROWTH)
        self.front: list[NeuralTree] = []  # each beats every smaller one
        try:
            self._evolve(self.problem, starts)
        except KeyboardInterrupt:
            self.interrupted = True
        return list(map(self._contender, self.front))

    @property
    def error(self) -> float:
        return self.problem.errors(self.front[-1])[0] if self.front else math.inf

    def _is_spent(self) -> bool:
        is_late = running_seconds() > self.deadline or self.spent - 1 == self.settings.generations
        return is_late or self.interrupted or self.error < EXACT**2

    def _evolve(self, problem: FreeRunProblem, starts: Sequence[NeuralTree]) -> None:
        """Breed on these stretches and longer ones, unless the systems lose the series, as in chaos."""
        options = {"n_jobs": self.settings.n_jobs, "max_weights": self.plan.max_weights, **SETTINGS}
        toolbox = make_toolbox(problem, seed=self.rng.getrandbits(32), **options)
        breeder: Any = toolbox.breeders["dynamics"]
        breeder.deadline, best, idle = self.deadline, math.inf, 0
        founders = list(map(NeuralTree, starts)) + ([] if self.front else breeder.founders())
        toolbox.register("founders", list, founders)

        def review(progress: Progress) -> bool:
            nonlocal best, idle
            front, is_new = breeder.front(progress.population), problem is not self.problem
            if is_new and min(problem.errors(t)[0] for t in front) > max(UNPREDICTABLE, 2 * self.error):
                return True
            self.problem, self.front = problem, front
            if not is_new and self.generation % RUNG == RUNG - 1 and self._lengthen():
                return True
            if progress.generation:
                score = math.log(front[-1].fitness.values[0])
                best, idle = (score, 0) if score < best - PROGRESS * problem.weight_cost else (best, idle + 1)
            if not self.is_over:
                record = progress.record | {"error": self.error * self.plan.spreads.mean() ** 2}
                self.settings.report(progress._replace(generation=self.spent, record=record))
                self.generation, self.spent = self.generation + 1, self.spent + 1
                self.is_over = self._is_spent() or idle >= PATIENCE
            if self.is_over:
                self._lengthen()
            return self.is_over

        if evolve(toolbox, generations=sys.maxsize, callback=review).interrupted:
            raise KeyboardInterrupt  # which also ends the runs on shorter stretches

    def _lengthen(self) -> bool:
        """Whether the search has gone on with longer stretches, and so is over."""
        shorter, front = self.problem, self.front
        length = min(GROWTH * shorter.length, self.plan.steps, LONGEST_SEARCHED)
        if length > shorter.length and running_seconds() < self.deadline:
            longer = self._problem(self.variables.system_of(front[-1]), length, self.plan.cut, SEARCH_STEPS)
            self._evolve(longer, [front[-1 - k] for k in spaced(np.arange(len(front)), CARRIED)])
        return self.problem is not shorter

    def _problem(self, leader: System, length: int, end: float, budget: int) -> FreeRunProblem:
        problem = FreeRunProblem(self.variables, length, end, budget)
        if not self.plan.simulates:  # a simulation is judged by its plain error
            problem.balance(leader)
        return problem

    def _contender(self, tree: NeuralTree) -> Contender:
        variables, system = self.variables, self.variables.system_of(tree)
        length = self.plan.steps if self.problem.length >= LONGEST_SEARCHED else self.problem.length

        def finals() -> list[Recursion]:
            """First with weights fitted to all the rows and steps, unless the stretches had to stop short."""
            run = FreeRun(system, self._problem(system, length, 1.0, POLISH_STEPS))
            return [variables.recursion(each) for each in (run.tune(self.polish_deadline)[0], system)]

        stages = {self.plan.cut: variables.recursion(system)}
        return Contender(stages, finals=finals, optimism=self._optimism(tree))

    def _gains(self, trees: Sequence[Contender], line: Recursion) -> np.ndarray:
        gains = self.plan.gains([tree.stages[self.plan.cut] for tree in trees], line, held_out=False)[0]
        return gains - [tree.optimism for tree in trees]

    def _optimism(self, tree: NeuralTree) -> float:
        error, risk = self.problem.errors(tree)
        return math.log(max(risk / error, 1)) / 2 if risk < math.inf else 0.0
