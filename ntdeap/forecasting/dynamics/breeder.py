"""The second search, which breeds the first one's trees on free runs that grow as the fit settles."""

import math
import random
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator, default_rng

from ntdeap.breeders.base import Edit, Edited, Trees
from ntdeap.breeders.by_value import ByValue
from ntdeap.engine.batching import Batched
from ntdeap.forecasting.dynamics.edits import Proposal, Proposer, prune, screen
from ntdeap.forecasting.dynamics.founders import cascades, regressions
from ntdeap.forecasting.dynamics.objective import FreeRun, FreeRunProblem
from ntdeap.forecasting.dynamics.system import System, Variables
from ntdeap.forecasting.history import spaced
from ntdeap.forecasting.plan import EXACT, SIMULATED_STEPS, Contender, FitSettings, Plan
from ntdeap.forecasting.recursion import Recursion
from ntdeap.kernels.jit import running_seconds
from ntdeap.operators.by_value import best_by_size, improving
from ntdeap.search.loop import evolve
from ntdeap.search.run import Progress
from ntdeap.search.toolbox import make_toolbox
from ntdeap.trees import NeuralTree, count_weights, rewrite, sigma

Step = Callable[[FreeRunProblem, System, Generator], System]
Way = Callable[[Proposer], Proposal]
# Each way to grow has its odds, and the number of proposals that are screened for it.
WAYS: dict[Way, tuple[float, int]] = {Proposer.links: (3, 1), Proposer.units: (3, 1)}
WAYS |= {Proposer.static_state: (0.5, 4), Proposer.filter_state: (1.5, 6), Proposer.latent_target: (0.5, 1)}
STATELESS = Proposer.links, Proposer.units
PRUNING_ODDS = 3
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


class Dynamics(ByValue):
    """Systems of equations for a `FreeRunProblem`. It keeps the fittest of each size."""

    deadline = math.inf  # fits end here, or at the run's own

    def __init__(self, toolbox: Any) -> None:
        super().__init__(toolbox)
        self.problem: FreeRunProblem = toolbox.problem
        ways = [(way.__name__, partial(_grown, way), odds) for way, (odds, _) in WAYS.items()]
        ways.append(("prune", partial(_pruned), PRUNING_ODDS))
        self._steps: dict[Any, Step] = {partial(self._edited, step): step for _, step, _ in ways}
        self.edits = [Edit(name, edit, odds) for edit, (name, _, odds) in zip(self._steps, ways, strict=True)]

    def applies(self) -> bool:
        return isinstance(self.problem, FreeRunProblem)

    def founders(self) -> list[NeuralTree]:
        """Regressions suit short stretches, where the measured lags count most, and cascades long ones."""
        variables, random = self.problem.variables, default_rng(self.rng.getrandbits(64))
        is_long = self.problem.length > FIRST_LENGTH**2
        systems = cascades(variables, random) if is_long else regressions(variables)
        return list(map(variables.tree_of, systems))

    def population(self, n: int) -> list[NeuralTree]:
        """Constants, since a random system would seldom run without diverging."""
        variables = self.problem.variables
        return [variables.tree_of([sigma(bias=0.0)] * variables.n_targets) for _ in range(n)]

    def front(self, trees: Trees) -> list[NeuralTree]:
        """Those that beat every smaller one, smallest first."""
        return improving(self.survive(trees, []))

    def select(self, individuals: Trees, k: int) -> list[NeuralTree]:
        """Members of the front, and most near the fittest."""
        front = self.front(individuals) or individuals
        return [front[-1 - int(len(front) * self.rng.random() ** 2)] for _ in range(k)]

    def survive(self, population: Trees, offspring: Trees) -> list[NeuralTree]:
        niches = best_by_size([*population, *offspring], self.evaluator, self.toolbox.answer_limits)
        return [niche[0] for niche in niches.values()] or list(offspring)

    @Batched
    def grow(self, individuals: Trees) -> Edited:
        """One of the `edits`. The built-in ones make one batch, as there are few children to share out."""
        odds = self._checked_odds()
        drawn = [(tree, self.draw_edit(odds).function if any(odds) else None) for tree in individuals]
        self._apply([(tree, self._steps[edit]) for tree, edit in drawn if edit in self._steps])
        return [edit(tree) if edit and edit not in self._steps else (tree,) for tree, edit in drawn]

    @Batched
    def prune(self, individuals: Trees) -> Edited:
        """A few links or biases go."""
        return self._apply([(tree, _pruned) for tree in individuals])

    @Batched
    def local_search(self, individuals: Trees, steps: int | None = None, rng: Any = None) -> Edited:
        """Levenberg-Marquardt. A system that is not catching up with the population is left early."""
        rivals = [(t.n_weights, self.problem.errors(t)[1]) for t in self.evaluator.lineage.population]
        deadline = min(self.deadline, self.toolbox.objective.deadline if self.toolbox.objective else math.inf)
        ends = time.time() + deadline - running_seconds()  # by a clock that other processes share
        step = partial(_fitted, rivals, self.toolbox.answer_limits.max_weights, ends)
        return self._apply([(tree, step) for tree in individuals], rng)

    def _edited(self, step: Step, tree: NeuralTree) -> tuple[NeuralTree]:
        return self._apply([(tree, step)])[0]

    def _apply(self, batch: Sequence[tuple[NeuralTree, Step]], rng: Any = None) -> Edited:
        """Edit each tree by its step, on the workers."""
        items = [(tree, step, (rng or self.rng).getrandbits(64)) for tree, step in batch]
        sizes = [len(tree) for tree, _ in batch]
        edited = self.evaluator.workers.run_long(_job, items, sizes) if batch else []
        for (tree, _), nodes in zip(batch, edited, strict=True):
            rewrite(tree, nodes)
        return [(tree,) for tree, _ in batch]


def _job(dataset: Any, items: Sequence[tuple[NeuralTree, Step, int]]) -> list[NeuralTree]:
    problem = dataset.cost.function.problem
    starts = ((step, problem.variables.system_of(tree), default_rng(seed)) for tree, step, seed in items)
    return [problem.variables.tree_of(step(problem, system, random)) for step, system, random in starts]


def _grown(way: Way, problem: FreeRunProblem, system: System, random: Generator) -> System:
    """The best of its proposals. With no state to spare, a way that needs one yields to another."""
    if way not in STATELESS and len(system) == len(problem.variables.outputs):
        way = STATELESS[random.integers(2)]
    screened = []
    for _ in range(WAYS[way][1]):
        grafts, most = way(proposer := Proposer(system, problem.variables, random))
        screened.append(screen(proposer.system, grafts, most, problem))
    return min(screened, key=lambda pair: pair[0])[1]


def _pruned(problem: FreeRunProblem, system: System, random: Generator) -> System:
    return prune(system, problem, int(random.choice([1, 2, 4])), random)


def _fitted(
    rivals: Any, limit: int, ends: float, problem: FreeRunProblem, system: System, random: Generator
) -> System:
    """Tuned, and pruned to the `limit` of weights. The `rivals` are pairs of a size and a risk."""
    run, deadline = FreeRun(system, problem), running_seconds() + ends - time.time()
    cutoff = min((risk for size, risk in rivals if size <= len(run.weights)), default=math.inf)
    system, error = run.tune(deadline, cutoff)
    if (excess := sum(map(count_weights, system)) - limit) > 0 and error < cutoff:
        system, _ = FreeRun(prune(system, problem, excess, random), problem).tune(deadline, cutoff)
    problem.errors(problem.variables.tree_of(system))  # threads share this work, and `evaluate` finds it done
    return system


class FreeRunSearch:
    """One call of `evolve` for each length of stretch. It sees only the rows before the plan's cut."""

    def __init__(self, plan: Plan, settings: FitSettings) -> None:
        n_states = USUAL_STATES if settings.states is None else settings.states
        self.plan, self.settings = plan, settings
        self.variables = Variables(plan, n_states * plan.history.is_driven)
        # Hidden states are at a loss at the start of a run, so a short record is in the end run whole.
        whole = round(plan.cut * max(plan.history.lengths))
        self.is_short = plan.simulates and whole < SIMULATED_STEPS
        self.longest = whole if self.is_short else min(plan.steps, LONGEST_SEARCHED)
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
        founds = not self.front or (self.is_short and problem.length == self.longest)
        founders = list(map(NeuralTree, starts)) + (breeder.founders() if founds else [])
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
        length = min(GROWTH * shorter.length, self.longest)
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
        length = max(self.problem.length, self.plan.steps * (self.problem.length == self.longest))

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
