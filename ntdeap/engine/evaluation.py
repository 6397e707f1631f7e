"""Scoring and editing trees: the way by which every operator reaches the kernels."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter
from typing import Any

from ntdeap.core.limits import Limits
from ntdeap.core.score import WORST, FitnessVariant, Score, safe_fitnesses
from ntdeap.core.simulation import Costs
from ntdeap.engine import tasks
from ntdeap.engine.archive import Archive, Entry
from ntdeap.engine.codec import Codec
from ntdeap.engine.costs import CostedDataset, CostJob
from ntdeap.engine.dataset import Dataset, View
from ntdeap.engine.dispatch import Dispatcher, Task
from ntdeap.engine.lineage import Lineage
from ntdeap.engine.memory import Memory, key_of
from ntdeap.engine.precompile import finish_compiling
from ntdeap.engine.risk import Criterion, could_beat
from ntdeap.engine.sample import Sample
from ntdeap.engine.tasks import Flats
from ntdeap.kernels.lanes import BLOCK
from ntdeap.parallel.workers import Workers
from ntdeap.trees import NeuralTree, Node

Tree = Sequence[Node]
REMEMBERED_COSTS = 50_000
LOCAL_ROWS = 2048  # enough to rank subtrees


class Evaluator:
    """Scores mean all the rows, except inside a generation, where they mean the sample of its lineage."""

    def __init__(
        self,
        dataset: Dataset,
        activations: tuple[str, ...],
        fitness: FitnessVariant,
        workers: Workers,
        criterion: Criterion,
        gives_risks: bool,
    ) -> None:
        self.fitness, self.workers = fitness, workers
        self.criterion, self.gives_risks = criterion, gives_risks
        self.search_sample = Sample(dataset, dataset.most_search_rows)  # all the rows that a search uses
        self.codec = Codec(dataset.root, [leaf.name for leaf in dataset.inputs])
        self.dispatcher = Dispatcher(workers, activations)
        self.lineage = Lineage(Sample(dataset), Archive(1))
        self._costs = Memory(REMEMBERED_COSTS)
        self.in_run = False  # outside one no cost is remembered, since nothing would say when it changes
        self.episode: int | None = None  # the seed that a simulation gets, if it is not the first

    def __getstate__(self) -> dict[str, Any]:
        lineage = replace(self.lineage, archive=Archive(1), population=[])
        return vars(self) | {"lineage": lineage, "_costs": Memory(REMEMBERED_COSTS)}

    @property
    def has_cost(self) -> bool:
        """Whether errors come from the problem's own code, and not from the kernels."""
        return isinstance(self.dataset, CostedDataset)

    @property
    def is_random(self) -> bool:
        """Whether the cost is known to depend on its seed."""
        return self.has_cost and self.dataset.cost.function.is_random  # type: ignore[attr-defined]

    def forget(self) -> None:
        """Drop the costs that are known, and the workers' copies of the code that gave them."""
        if isinstance(self.dataset, CostedDataset):
            self._costs = Memory(REMEMBERED_COSTS)
            self.dataset.renew()
            self.workers.resend()

    @property
    def dataset(self) -> Dataset:
        return self.workers.dataset  # they bring it along to other processes, by reference where they can

    @property
    def sample(self) -> Sample:
        return self.lineage.sample

    @contextmanager
    def serving(self, lineage: Lineage | Sample) -> Iterator[None]:
        """Inside the block, work for a lineage, or on a bare sample."""
        outer = self.lineage
        try:
            self.lineage = Lineage(lineage, Archive(1)) if isinstance(lineage, Sample) else lineage
            yield
        finally:
            self.lineage = outer

    def run(
        self, task: Task, flats: Flats, *settings: Any, rng: random.Random | None = None, effort: int = 0
    ) -> list[Any]:
        """See `Dispatcher.run`. With `rng`, each tree draws a seed before the work is split."""
        seeds = [rng.getrandbits(64) for _ in flats] if rng else ()
        return self.dispatcher.run(task, self.sample.view, flats, *settings, seeds=seeds, effort=effort)

    def edit(
        self, individuals: Sequence[NeuralTree], task: Task, *settings: Any, **how: Any
    ) -> list[tuple[NeuralTree]]:
        """Replace each individual's nodes by a task's result, and return DEAP's tuple for each."""
        edited = self.run(task, self._encode(individuals), *settings, **how)
        for individual, flat in zip(individuals, edited, strict=True):
            self.codec.overwrite(individual, flat)
        return [(individual,) for individual in individuals]

    def score_all(self, trees: Sequence[Tree]) -> list[Score]:
        """Each tree's raw error and size, and its risk if the fitness variant reads that."""
        if self.has_cost:
            return self._costed(trees, self.costs(trees))
        scores = self.measure_all(trees)
        return self._weighed(trees, scores) if self.gives_risks else scores

    def _costed(self, trees: Sequence[Tree], costs: Sequence[Costs]) -> list[Score]:
        pairs = zip(self.measure_all(trees), (_bounded(each.objectives[0]) for each in costs), strict=True)
        return [score._replace(error=cost, error_unit=1.0, risk=cost) for score, cost in pairs]

    def evidence(self, trees: Sequence[Tree]) -> list[tasks.Evidence]:
        """What the description length needs to know of each tree."""
        finish_compiling()  # only a full search weighs evidence, and it will need every kernel
        weigh, decay = tasks.weigh, self.criterion.decay
        return self.sample.recall(weigh, self._encode(trees), lambda flats: self.run(weigh, flats, decay))

    def risks(self, trees: Sequence[Tree], scores: Sequence[Score]) -> list[float]:
        """The description lengths of trees with these scores, on the scale of an error."""
        return [score.risk for score in self._weighed(trees, scores)]

    def _weighed(self, trees: Sequence[Tree], scores: Sequence[Score]) -> list[Score]:
        def weigh(places: Sequence[int]) -> list[Score]:
            evidence = self.evidence([trees[k] for k in places])
            return [
                scores[k]._replace(risk=self.criterion.risk(found, scores[k], self.sample, self.dataset))
                for k, found in zip(places, evidence, strict=True)
            ]

        return self.sample.recall("risk", range(len(trees)), weigh, self._encode(trees))

    def new_archive(self, depth: int, limits: Limits, size: str = "n_weights") -> Archive:
        """An empty archive that ranks by risk, with a niche for each value of a field of `Score`."""
        return Archive(depth, limits, self.risks, self._could_beat, attrgetter(size))

    def _could_beat(self, score: Score, rival: Score) -> bool:
        return could_beat(score, rival, self.sample)

    def offer(self, archive: Archive, trees: Sequence[Tree]) -> list[Entry]:
        """Offer trees to an archive, on the present sample; see `Archive.update`."""
        return archive.update(trees, self.measure_all(trees))

    def measure_all(self, trees: Sequence[Tree]) -> list[Score]:
        """The kernels' scores, which run no code of the user's. Under a cost, only their sizes mean much."""
        sample, (flats, keys) = self.sample, self.codec.encode_all(trees)
        return sample.recall(
            Score, flats, lambda new: self.run(tasks.measure, new, sample.n_rows, sample.error_unit), keys
        )

    def evaluate_all(self, trees: Sequence[Tree]) -> list[tuple[float, ...]]:
        """Each tree's fitness, and then any further objectives of a simulation."""
        if not self.has_cost:
            return list(zip(safe_fitnesses(self.fitness, self.score_all(trees))))
        costs = self.costs(trees)
        pairs = zip(safe_fitnesses(self.fitness, self._costed(trees, costs)), costs, strict=True)
        return [(first, *map(_bounded, each.objectives[1:])) for first, each in pairs]

    def subtrees(self, tree: Tree, rescaled: bool) -> tasks.Subtrees:
        """The local error of every subtree. The tree must be beneath this data set's root."""
        view = View(min(self.sample.view.n_blocks, LOCAL_ROWS // BLOCK))

        def measure(flats: list[bytes]) -> list[tasks.Subtrees]:
            return self.dispatcher.run_here(tasks.measure_parts, view, flats, rescaled)

        return self.sample.recall((tasks.Subtrees, rescaled), self._encode([tree]), measure)[0]

    def costs(self, trees: Sequence[Tree]) -> list[Costs]:
        """What the problem's own code gives each tree, on the present episode."""
        if not self.in_run:
            self.forget()
        dataset: Any = self.dataset
        memory, flats, episode = self._costs, self._encode(trees), str(self.episode).encode()
        keys = [key_of(flat) + episode for flat in flats]
        memory.age()
        if new := {key: flat for key, flat in zip(keys, flats, strict=True) if not memory.recalls(key)}:
            job = CostJob(self.dispatcher.activations, self.episode)
            found = self.workers.run_on_processes(job, list(new.values()), dataset.cost)
            memory.young.update(zip(new, found, strict=True))
        return [memory.young[key] for key in keys]

    def _encode(self, trees: Sequence[Tree]) -> list[bytes]:
        return list(map(self.codec.encode, trees))


def _bounded(cost: float) -> float:
    return min(max(cost, -WORST), WORST)
