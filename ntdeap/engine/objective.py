"""A run's dealings with the alias `evaluate_all`: each distinct tree goes to it once, within the budget.

What counts is the values, not who gives them. While they rise with the built-in fitness, whatever else they
charge for size, the kernels' fits serve them. Values that do not show that the objective is the user's own.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import compress, islice
from typing import Any, TypeVar

import numpy as np

from ntdeap.core.score import WORST
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.memory import Memory, key_of
from ntdeap.kernels.jit import running_seconds
from ntdeap.model.weights import WeightVector
from ntdeap.parallel.workers import WAVE_SECONDS
from ntdeap.trees import NeuralTree

T = TypeVar("T")
Values = tuple[float, ...]
REMEMBERED_TREES = 10_000
COMPARED_TREES = 200  # the best of a batch, each with all the others
NUDGE = 0.01  # of a weight
SPOILING = np.geomspace(1.5, 500, 18)  # multiples of the nudge
TIE = 1e-9  # built-in values this close may be rounded to one by whatever is added to them
LAST_SHARE = 0.1  # of a budget, kept for choosing the answer where values do not last
BUILT_IN, REWEIGHED, OWN = KINDS = "built-in", "reweighed", "own"


class OwnObjective(Exception):
    """The objective has turned out to be the user's own."""


class Objective:
    """Its `kind` is what its values have shown it to be. Past a budget, new trees count as the worst."""

    def __init__(self, toolbox: Any, kind: str = BUILT_IN, individual: type = NeuralTree) -> None:
        self.toolbox, self.kind, self.individual = toolbox, kind, individual
        self.memory = Memory(REMEMBERED_TREES)  # None for a tree that was counted, but has no value here
        self.n_evaluations = 0
        self.most_evaluations = self.deadline = math.inf
        self.cut_short: str | None = None  # which budget has left some work undone
        self.is_concluding = False
        self.weights: Values = ()  # of the run's fitness, once they are known
        self._trials: dict[bytes, Values] = {}
        self.era: int = toolbox.era  # that its values are from
        self.has_moved = False
        self.is_random = False  # whether a tree's values depend on the `episode`, a simulation's seed
        self.episode: int | None = None
        self.is_rationed = False  # whether the run's budget is one of evaluations or time

    @property
    def is_own(self) -> bool:
        return self.kind == OWN

    @property
    def n_left(self) -> float:
        if self.cut_short == "time" and (self.is_own or not self.is_concluding):
            return 0
        # The answer is chosen after a last refit, among a few trees if the values are not known beforehand.
        few = min(self.most_evaluations / 10, 50) // 1
        reserve = 0 if self.is_concluding or self.is_own else 1 + few * (self.kind == REWEIGHED)
        if not self.is_concluding and self.most_evaluations < math.inf:
            last = LAST_SHARE * self.most_evaluations // 1 if self.is_random else few * self.has_moved
            reserve = max(reserve, last)
        return max(self.most_evaluations - self.n_evaluations - reserve, 0)

    @property
    def is_stale(self) -> bool:
        """Whether the toolbox has been told to forget since these values were found."""
        return self.era != self.toolbox.era

    def forget(self) -> None:
        """Drop all values, and go on to a new episode if there are any."""
        self.has_moved, self.era = self.has_moved or self.is_stale, self.toolbox.era
        self.memory, self._trials = Memory(REMEMBERED_TREES), {}
        if self.is_random:
            self.episode = self.toolbox.evaluator.episode = self.toolbox.rng.getrandbits(31)

    @contextmanager
    def new_episode(self) -> Iterator[None]:
        """Inside the block, a random simulation gets a seed that no tree has met."""
        outer = self.memory, self._trials, self.episode, self.era
        try:
            if self.is_random:
                self.forget()
            yield
        finally:
            self.memory, self._trials, self.episode, self.era = outer
            self.toolbox.evaluator.episode = self.episode

    def limit_time(self, deadline: float) -> None:
        """The kernels drop a generation that runs late. The user's evaluations are too dear to lose."""
        self.deadline = deadline
        self.toolbox.evaluator.workers.deadline = deadline if self.kind == BUILT_IN else math.inf

    def judging(self) -> AbstractContextManager[None]:
        """An objective of the user's own always sees the same rows, whichever lineage breeds."""
        evaluator = self.toolbox.evaluator
        return evaluator.serving(evaluator.search_sample if self.is_own else evaluator.lineage)

    def age(self) -> None:
        """Call this between generations."""
        self.memory.age()
        self._trials = {}

    def note(self, tree: NeuralTree, values: Values | None) -> None:
        """Keep values that were found and counted elsewhere."""
        self.memory.young[self._key(tree)] = values

    def as_individual(self, tree: NeuralTree) -> NeuralTree:
        """The tree in the class that the alias `individual` makes."""
        return tree if isinstance(tree, self.individual) else self.individual(tree)

    def values(self, trees: Sequence[NeuralTree], lasting: bool = True) -> list[Values]:
        """Each tree's values. Unless `lasting`, new ones are remembered for this generation only."""
        with self.judging():
            kind, keys = self.kind, self._learn(trees, lasting)
            if kind != self.kind:
                return self.values(trees, lasting)
            if kind == BUILT_IN:  # it moves with the sample and the Occam factor
                found = zip(keys, self.toolbox.evaluator.evaluate_all(trees), strict=True)
                return [values if key in self.memory.young else (WORST,) for key, values in found]
        return [
            self.memory.young.get(key) or self._trials.get(key) or self._worst(tree)
            for key, tree in zip(keys, trees, strict=True)
        ]

    def trial_values(self, trees: Sequence[NeuralTree], lasting: bool = True) -> list[Values]:
        """The same, but a tree that is not feasible counts as the worst."""
        allowed = self.toolbox.allowed(trees)
        found = dict(zip(map(id, allowed), self.values(allowed, lasting), strict=True))
        return [found.get(id(tree)) or self._worst(tree) for tree in trees]

    def _learn(self, trees: Sequence[NeuralTree], lasting: bool) -> list[bytes]:
        """Ask about the trees that are new, and return the keys of all."""
        memory, kind, keys = self.memory, self.kind, list(map(self._key, trees))
        new: dict[bytes, NeuralTree] = {}
        lost: dict[bytes, NeuralTree] = {}  # a checkpoint holds no values, since the code may have changed
        for key, tree in zip(keys, trees, strict=True):
            if memory.recalls(key):
                if kind != BUILT_IN and memory.young[key] is None:
                    lost[key] = tree
            elif key not in self._trials:
                new[key] = tree
            elif lasting:
                memory.young[key] = self._trials[key]
        if lost:
            memory.young.update(zip(lost, self._evaluated(list(lost.values())), strict=True))
        if new := self._affordable(new):
            self._ask(list(new.values()), memory.young if lasting else self._trials)
        return keys

    def count(self, trees: Sequence[NeuralTree]) -> None:
        """Count trees that the kernels have scored, and that no code of the user's would be asked about."""
        new = self._affordable({key: None for key in map(self._key, trees) if not self.memory.recalls(key)})
        self.memory.young.update(new)
        self.n_evaluations += len(new)

    def _affordable(self, new: dict[bytes, T]) -> dict[bytes, T]:
        if len(new) <= self.n_left:
            return new
        self.cut_short = self.cut_short or "evaluations"
        return dict(list(new.items())[: int(self.n_left)])

    def in_time(self, items: list[T]) -> Iterator[list[T]]:
        """The items in slices, between which the deadline is seen. A run's first tree goes alone."""
        size = self.toolbox.evaluator.workers.count
        while items:
            is_timed, started = self.kind != BUILT_IN and self.deadline < math.inf, running_seconds()
            if is_timed and started >= self.deadline and self.n_evaluations:
                self.cut_short = "time"
                return
            count = 1 if not self.n_evaluations else size if is_timed else len(items)
            yield items[:count]
            items = items[count:]
            size *= 4 if 4 * (running_seconds() - started) < WAVE_SECONDS else 1

    def _ask(self, trees: list[NeuralTree], known: dict[bytes, Any]) -> None:
        evaluator, found = self.toolbox.evaluator, list[Values]()
        for part in self.in_time(trees):
            found += (values := self._evaluated(part))
            self.is_random |= not self.n_evaluations and evaluator.is_random
            self.n_evaluations += len(part)
            if self.kind == BUILT_IN and values != evaluator.evaluate_all(part):
                self.kind = REWEIGHED
                self.limit_time(self.deadline)
        trees = trees[: len(found)]
        known.update(
            (self._key(t), None if self.kind == BUILT_IN else v) for t, v in zip(trees, found, strict=True)
        )
        if self.kind == REWEIGHED and trees:
            order = sorted(range(len(trees)), key=found.__getitem__)
            found, trees = [found[k] for k in order], [trees[k] for k in order]
            probes = self._probes(trees, found)
            found = self._evaluated(probes) + found
            self.n_evaluations += len(probes)
            if not _follows(found, probes + trees, evaluator):
                raise OwnObjective

    def _probes(self, trees: list[NeuralTree], found: list[Values]) -> list[NeuralTree]:
        """The first tree with other weights, to show what a batch of fitted trees cannot.

        Nudged both ways, it shows that an objective wants other weights. A tree that is no larger, yet is
        charged more, may pay for something besides size: it should beat a copy that is spoilt to a worse fit.
        """
        vector, generator = WeightVector(trees[0]), np.random.default_rng(list(self._key(trees[0])))
        if self.is_concluding or self.n_left < 2 or not len(vector.values) or not all(found):
            return []
        step = NUDGE * np.maximum(np.abs(vector.values), 1) * generator.normal(size=len(vector.values))
        probes = [vector.tree(vector.values + sign * step) for sign in (1, -1)]
        evaluator = self.toolbox.evaluator
        fitness, sizes = _fitness_and_sizes(trees, evaluator)
        charges = np.where((sizes <= sizes[0]).all(axis=1), [first for first, *_ in found] - fitness, -WORST)
        suspect = np.argmax(_above(charges) >= charges.max())  # the best of those that are charged most
        if suspect and self.n_left > 2:
            spoilt = [vector.tree(vector.values + factor * step) for factor in SPOILING]
            is_worse = np.ravel(evaluator.evaluate_all(spoilt)) > _above(fitness[suspect])
            probes += islice(compress(spoilt, is_worse), 1)
        return self.toolbox.allowed(probes)

    def _evaluated(self, trees: list[NeuralTree]) -> list[Values]:
        evaluator = self.toolbox.evaluator
        workers, was_alone = evaluator.workers, evaluator.workers.alone
        workers.alone |= self.kind == REWEIGHED and not evaluator.dataset.travels(evaluator.sample.view)
        try:
            found = list(map(tuple, self.toolbox.evaluate_all(list(map(self.as_individual, trees)))))
        finally:
            workers.alone = was_alone
        # A simulation that overflowed has not said how many objectives it has.
        return [
            self._worst(tree) if values == (WORST,) and evaluator.has_cost else values
            for tree, values in zip(trees, found, strict=True)
        ]

    def _worst(self, tree: NeuralTree) -> Values:
        return tuple(math.copysign(WORST, -weight) for weight in self.weights or tree.fitness.weights)

    def _key(self, tree: NeuralTree) -> bytes:
        """Values that build on the built-in ones hold only for the rows that those were taken on."""
        evaluator = self.toolbox.evaluator
        rows = evaluator.sample.key if self.kind == REWEIGHED else b""
        return key_of(evaluator.codec.encode(tree) + (b"" if rows == evaluator.search_sample.key else rows))


def _fitness_and_sizes(trees: list[NeuralTree], evaluator: Evaluator) -> tuple[np.ndarray, np.ndarray]:
    scores = zip(trees, evaluator.measure_all(trees), strict=True)
    sizes = [(len(tree), score.n_weights, score.n_units, score.n_layers) for tree, score in scores]
    return np.ravel(evaluator.evaluate_all(trees)), np.array(sizes)


def _above(value: Any) -> Any:
    return value + TIE * (1 + np.abs(value))


def _follows(found: list[Values], trees: list[NeuralTree], evaluator: Evaluator) -> bool:
    """Whether a tree is always preferred to those that are no smaller and have a worse built-in fitness."""
    if any(len(values) != 1 for values in found):
        return False
    values, (fitness, sizes) = np.ravel(found), _fitness_and_sizes(trees, evaluator)
    is_better = _above(fitness)[:, None] < fitness[:COMPARED_TREES]
    dominates = is_better & (sizes[:, None] <= sizes[:COMPARED_TREES]).all(axis=2)
    return not np.any(dominates & (values[:, None] >= values[:COMPARED_TREES]))
