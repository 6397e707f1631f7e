"""Errors that the user's Python code gives, where the kernels cannot: a simulation's, or a whole loss."""

import random
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ntdeap.core.problem import Problem
from ntdeap.core.simulation import Costs, Simulation
from ntdeap.core.whole_loss import WholeLoss
from ntdeap.engine.dataset import Dataset
from ntdeap.model.function import TreeFunction
from ntdeap.model.prediction import predict
from ntdeap.parallel.generators import borrowed_generators, one_at_a_time, seed_generators
from ntdeap.parallel.portable import Portable
from ntdeap.trees import Node
from ntdeap.trees.flat import unflatten
from ntdeap.trees.nodes import remember_activation

Tree = Sequence[Node]


def has_own_cost(problem: Problem) -> bool:
    return isinstance(problem.loss, WholeLoss)


class Cost:
    """Scores trees by the problem's own code. The trees of one call meet the same random numbers."""

    def __init__(self, problem: Problem, seed: int | None) -> None:
        self.problem = problem
        self.seeds = (np.random.SeedSequence(seed or 0).generate_state(2) >> 1).tolist()  # to train, to test
        self.is_random = isinstance(problem, Simulation) and problem.takes_seed
        self._compiled: dict[int, int] = {}
        self._has_run = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": {}}

    def __call__(self, trees: Sequence[Tree], test: bool = False, seed: int | None = None) -> list[Costs]:
        with one_at_a_time, borrowed_generators():
            return [self._of(tree, test, self.seeds[test] if seed is None else seed) for tree in trees]

    def _of(self, tree: Tree, test: bool, seed: int) -> Costs:
        problem = self.problem
        seed_generators(seed)
        if not isinstance(problem, Simulation):
            return Costs((problem.loss.mean(predict(tree, problem.X), problem.y, problem.row_weights),))
        costs = problem.costs(TreeFunction(tree, problem.n_inputs, self._compiled), seed, test)
        if not self._has_run:  # its first call shows whether it draws from the global generators
            self._has_run, drawn = True, (random.random(), np.random.random())
            seed_generators(seed)
            self.is_random |= drawn != (random.random(), np.random.random())
        return costs


class CostedDataset(Dataset):
    """The kernels see the rows under squared loss. The cost travels with them, so a worker gets it once."""

    def __init__(self, problem: Problem, seed: int | None, *settings: Any) -> None:
        super().__init__(Problem.with_loss(problem, "squared"), *settings)
        self.cost = Portable(Cost(problem, seed))
        self.fingerprint += f" {problem.name} {problem.loss.label}"
        self.renew()

    def renew(self) -> None:
        """Workers are sent the cost again, with whatever it reads as that is now."""
        self.cost, self.digest = Portable(self.cost.function), str(uuid.uuid4())

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | ({"cost": None} if self.cost is None or self.cost.obstacle() else {})


@dataclass(frozen=True)
class CostJob:
    """What workers run. A flat tree holds only the keys of its `activations`."""

    activations: tuple[str, ...]
    seed: int | None = field(compare=False)  # jobs that are equal take equally long

    def __call__(self, dataset: CostedDataset, flats: Sequence[bytes]) -> list[Costs]:
        for name in self.activations:
            remember_activation(name)
        names = [leaf.name for leaf in dataset.inputs]
        return dataset.cost([unflatten(flat, dataset.root, names) for flat in flats], seed=self.seed)
