"""The breeder of systems, whose edits and fit are guided by the derivatives of their free runs."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.random import Generator, default_rng

from ntdeap.breeders.base import Edit, Edited, Trees
from ntdeap.breeders.by_value import ByValue
from ntdeap.engine.batching import Batched
from ntdeap.forecasting.dynamics.edits import Proposal, Proposer, linear_systems, prune, screen
from ntdeap.forecasting.dynamics.objective import FreeRun, FreeRunProblem
from ntdeap.forecasting.dynamics.system import System
from ntdeap.kernels.jit import running_seconds
from ntdeap.operators.by_value import best_by_size, improving
from ntdeap.trees import NeuralTree, count_weights, rewrite, sigma

Step = Callable[[FreeRunProblem, System, Generator], System]
Way = Callable[[Proposer], Proposal]
# Each way to grow has its odds, and the number of proposals that are screened for it.
WAYS: dict[Way, tuple[float, int]] = {Proposer.links: (3, 1), Proposer.units: (3, 1)}
WAYS |= {Proposer.static_state: (0.5, 4), Proposer.filter_state: (1.5, 6), Proposer.latent_target: (0.5, 1)}
STATELESS = Proposer.links, Proposer.units
PRUNING_ODDS = 3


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
        """Linear systems of several orders."""
        return list(map(self.problem.variables.tree_of, linear_systems(self.problem.variables)))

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
