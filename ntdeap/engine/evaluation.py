"""Scoring and editing trees: the way by which every operator reaches the kernels."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ntdeap.core.score import WORST, FitnessVariant, Score, safe_fitnesses
from ntdeap.engine import tasks
from ntdeap.engine.archive import Archive
from ntdeap.engine.codec import Codec
from ntdeap.engine.costs import CostedDataset, CostJob
from ntdeap.engine.dataset import Dataset, View
from ntdeap.engine.dispatch import Dispatcher, Task
from ntdeap.engine.lineage import Lineage
from ntdeap.engine.memory import Memory, key_of
from ntdeap.engine.precompile import finish_compiling
from ntdeap.engine.sample import Sample
from ntdeap.kernels.lanes import BLOCK
from ntdeap.parallel.workers import Workers
from ntdeap.trees import NeuralTree, Node

Tree = Sequence[Node]
REMEMBERED_COSTS = 50_000
LOCAL_ROWS = 2048  # enough to rank subtrees


class Evaluator:
    """Scores mean all the rows, except inside a generation, where they mean the sample of its lineage."""

    def __init__(
        self, dataset: Dataset, activations: tuple[str, ...], fitness: FitnessVariant, workers: Workers
    ) -> None:
        self.fitness, self.workers = fitness, workers
        self.codec = Codec(dataset.root, [leaf.name for leaf in dataset.inputs])
        self.dispatcher = Dispatcher(workers, activations)
        self._lineage = Lineage(Sample(dataset), Archive(1))
        self._costs = Memory(REMEMBERED_COSTS)

    def __getstate__(self) -> dict[str, Any]:
        lineage = replace(self._lineage, archive=Archive(1), population=[])
        return vars(self) | {"_lineage": lineage, "_costs": Memory(REMEMBERED_COSTS)}

    @property
    def has_cost(self) -> bool:
        """Whether errors come from the problem's own code, and not from the kernels."""
        return isinstance(self.dataset, CostedDataset)

    @property
    def dataset(self) -> Dataset:
        return self.workers.dataset  # they bring it along to other processes, by reference where they can

    @property
    def lineage(self) -> Lineage:
        return self._lineage

    @property
    def sample(self) -> Sample:
        return self._lineage.sample

    @contextmanager
    def serving(self, lineage: Lineage | Sample) -> Iterator[None]:
        """Inside the block, work for a lineage, or on a bare sample."""
        outer = self._lineage
        try:
            self._lineage = Lineage(lineage, Archive(1)) if isinstance(lineage, Sample) else lineage
            yield
        finally:
            self._lineage = outer

    def run(
        self,
        task: Task,
        flats: Sequence[bytes],
        *settings: Any,
        rng: random.Random | None = None,
        effort: int = 0,
    ) -> list[Any]:
        """A task's result for each flat tree; see `Dispatcher.run`."""
        return self.dispatcher.run(task, self.sample.view, flats, settings, rng, effort)

    def edit(
        self, individuals: Sequence[NeuralTree], task: Task, *settings: Any, **how: Any
    ) -> list[tuple[NeuralTree]]:
        """Replace each individual's nodes by a task's result, and return DEAP's tuple for each."""
        edited = self.run(task, self._encode(individuals), *settings, **how)
        for individual, flat in zip(individuals, edited, strict=True):
            self.codec.overwrite(individual, flat)
        return [(individual,) for individual in individuals]

    def ask(self, task: Task, trees: Sequence[Tree], *settings: Any) -> list[Any]:
        """The result for each tree of a task that draws no random numbers, which the sample remembers."""
        if task is tasks.weigh:  # only a full search weighs evidence, and it will need every kernel
            finish_compiling()
        return self.sample.recall(
            (task, settings), self._encode(trees), lambda flats: self.run(task, flats, *settings)
        )

    def score_all(self, trees: Sequence[Tree]) -> list[Score]:
        """Each tree's raw error and size."""
        if not self.has_cost:
            return self.measure_all(trees)
        pairs = zip(self.measure_all(trees), self._costs_of(self._encode(trees)), strict=True)
        return [score._replace(error=min(max(cost, -WORST), WORST), error_unit=1.0) for score, cost in pairs]

    def measure_all(self, trees: Sequence[Tree]) -> list[Score]:
        """The kernels' scores, which run no code of the user's. Under a cost, only their sizes mean much."""
        sample, (flats, keys) = self.sample, self.codec.encode_all(trees)
        return sample.recall(
            Score, flats, lambda new: self.run(tasks.measure, new, sample.n_rows, sample.error_unit), keys
        )

    def evaluate_all(self, trees: Sequence[Tree]) -> list[tuple[float]]:
        return list(zip(safe_fitnesses(self.fitness, self.score_all(trees))))

    def subtrees(self, tree: Tree, rescaled: bool) -> tasks.Subtrees:
        """The local error of every subtree. The tree must be beneath this data set's root."""
        view = View(min(self.sample.view.n_blocks, LOCAL_ROWS // BLOCK))

        def measure(flats: list[bytes]) -> list[tasks.Subtrees]:
            return self.dispatcher.run_here(tasks.measure_parts, view, flats, rescaled)

        return self.sample.recall((tasks.Subtrees, rescaled), self._encode([tree]), measure)[0]

    def _costs_of(self, flats: list[bytes]) -> list[float]:
        dataset: Any = self.dataset
        memory, keys = self._costs, list(map(key_of, flats))
        memory.age()
        if new := {key: flat for key, flat in zip(keys, flats, strict=True) if not memory.recalls(key)}:
            found = self.workers.run_on_processes(
                CostJob(self.dispatcher.activations), list(new.values()), dataset.cost
            )
            memory.young.update(zip(new, found, strict=True))
        return [memory.young[key] for key in keys]

    def _encode(self, trees: Sequence[Tree]) -> list[bytes]:
        return list(map(self.codec.encode, trees))
