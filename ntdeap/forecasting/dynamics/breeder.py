"""The breeder of systems, whose edits and fit are guided by the derivatives of their free runs."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ntdeap.breeders.base import Edit, Edited, Trees
from ntdeap.breeders.by_value import ByValue
from ntdeap.engine.batching import Batched
from ntdeap.forecasting.dynamics.edits import Proposal, prune, screen
from ntdeap.forecasting.dynamics.objective import tune
from ntdeap.forecasting.dynamics.problem import FreeRunProblem
from ntdeap.forecasting.dynamics.proposals import Proposer, linear_systems
from ntdeap.forecasting.dynamics.system import Equation, System, n_weights
from ntdeap.kernels.jit import running_seconds
from ntdeap.operators.by_value import best_by_size, improving
from ntdeap.trees import NeuralTree, rewrite, sigma

Step = Callable[[FreeRunProblem, System, np.random.Generator], System]
# Each way to grow has its odds, and the number of proposals that are screened for it.
GROWTH = {Proposer.links: (3, 1), Proposer.units: (3, 1)}
NEW_STATES = {
    Proposer.static_state: (0.5, 4),
    Proposer.filter_state: (1.5, 6),
    Proposer.latent_target: (0.5, 1),
}
PRUNING_ODDS = 3


class Dynamics(ByValue):
    """Systems of equations for a `FreeRunProblem`. It keeps the fittest of each size."""

    deadline = math.inf  # fits end here, or at the run's own

    def __init__(self, toolbox: Any) -> None:
        super().__init__(toolbox)
        self.problem: FreeRunProblem = toolbox.problem
        self.edits = []
        ways: list[tuple[str, Step, float]] = [
            (propose.__name__, partial(_grown, propose, tries), odds)
            for propose, (odds, tries) in (GROWTH | NEW_STATES).items()
        ]
        self._steps: dict[Any, Step] = {}  # of the built-in edits' functions
        for name, step, odds in [*ways, ("prune", _pruned, PRUNING_ODDS)]:
            self.edits.append(Edit(name, partial(self._edited, step), odds))
            self._steps[self.edits[-1].function] = step

    def applies(self) -> bool:
        return isinstance(self.problem, FreeRunProblem)

    def founders(self) -> list[NeuralTree]:
        """Linear systems of several orders."""
        return list(map(self.problem.variables.tree_of, linear_systems(self.problem.stretches)))

    def population(self, n: int) -> list[NeuralTree]:
        """Constants, since a random system would seldom run without diverging."""
        variables = self.problem.variables
        constant = tuple(Equation(k, sigma(bias=0.0)) for k in range(variables.history.n_targets))
        return [variables.tree_of(constant) for _ in range(n)]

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
        variables, every = self.problem.variables, self._checked_odds()
        barred = [propose.__name__ for propose in NEW_STATES]
        when_full = [odds * (edit.name not in barred) for edit, odds in zip(self.edits, every, strict=True)]
        results, batch = [], []
        for tree in individuals:
            odds = when_full if len(variables.system_of(tree)) == len(variables.outputs) else every
            edit = self.draw_edit(odds) if any(odds) else None
            if edit and (step := self._steps.get(edit.function)):
                batch.append((tree, step, self.rng.getrandbits(64)))
            results.append(edit(tree) if edit and not step else (tree,))
        self._apply(batch)
        return results

    @Batched
    def prune(self, individuals: Trees) -> Edited:
        """A few links or biases go."""
        return self._apply([(tree, _pruned, self.rng.getrandbits(64)) for tree in individuals])

    @Batched
    def local_search(self, individuals: Trees, steps: int | None = None, rng: Any = None) -> Edited:
        """Levenberg-Marquardt. A system that is not catching up with the population is left early."""
        rivals = [(t.n_weights, self.problem.errors(t)[1]) for t in self.evaluator.lineage.population]
        deadline = min(self.deadline, self.toolbox.objective.deadline if self.toolbox.objective else math.inf)
        ends = time.time() + deadline - running_seconds()  # by a clock that other processes share
        step = partial(_fitted, rivals, self.toolbox.answer_limits.max_weights, ends)
        return self._apply([(tree, step, (rng or self.rng).getrandbits(64)) for tree in individuals])

    def _edited(self, step: Step, tree: NeuralTree) -> tuple[NeuralTree]:
        return self._apply([(tree, step, self.rng.getrandbits(64))])[0]

    def _apply(self, batch: Sequence[tuple[NeuralTree, Step, int]]) -> Edited:
        """Edit each tree by its step and seed, on the workers."""
        sizes = [len(tree) for tree, _, _ in batch]
        edited = self.evaluator.workers.run_long(_job, batch, sizes) if batch else []
        for (tree, _, _), nodes in zip(batch, edited, strict=True):
            rewrite(tree, nodes)
        return [(tree,) for tree, _, _ in batch]


def _job(dataset: Any, items: Sequence[tuple[NeuralTree, Step, int]]) -> list[NeuralTree]:
    problem, trees = dataset.cost.function.problem, []
    for tree, step, seed in items:
        system = step(problem, problem.variables.system_of(tree), np.random.default_rng(seed))
        trees.append(problem.variables.tree_of(system))
        problem.errors(trees[-1])  # threads share this work here, and `evaluate` finds it done
    return trees


def _grown(
    propose: Callable[[Proposer], Proposal],
    tries: int,
    problem: FreeRunProblem,
    system: System,
    random: np.random.Generator,
) -> System:
    proposer = Proposer(system, problem.variables, random)
    if propose in NEW_STATES and not proposer.spare_columns:
        return system
    screened = (screen(propose(proposer), problem.stretches, problem.weight_cost) for _ in range(tries))
    return min(screened, key=lambda pair: pair[0])[1]


def _pruned(problem: FreeRunProblem, system: System, random: np.random.Generator) -> System:
    return prune(system, problem.stretches, int(random.choice([1, 2, 4])), random)


def _fitted(
    rivals: list[tuple[int, float]],
    max_weights: int,
    ends: float,
    problem: FreeRunProblem,
    system: System,
    random: np.random.Generator,
) -> System:
    """Tuned, and pruned to the limit. `rivals` are sizes and risks."""
    size, stretches, deadline = n_weights(system), problem.stretches, running_seconds() + ends - time.time()
    cutoff = min((risk for count, risk in rivals if count <= size), default=math.inf)
    system, error = tune(system, stretches, deadline, cutoff)
    if size > max_weights and error < cutoff:
        system, _ = tune(prune(system, stretches, size - max_weights, random), stretches, deadline, cutoff)
    return system
