"""Handing a task on flat trees to the workers, with the activations that those trees need."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ntdeap.engine.dataset import Dataset, View
from ntdeap.errors import NtdeapError
from ntdeap.kernels.arrays import count_nodes, pack
from ntdeap.parallel.workers import Workers
from ntdeap.trees.flat import activations_in

Task = Callable[..., list[Any]]


@dataclass(frozen=True)
class Job:
    """A task, with what every chunk of one batch shares."""

    task: Task
    view: View
    activations: tuple[str, ...]
    settings: tuple[Any, ...]

    def __call__(self, dataset: Dataset, flats: Sequence[bytes], seeds: Sequence[int]) -> list[Any]:
        return self.task(dataset.viewed(self.view, self.activations), flats, seeds, *self.settings)


class Dispatcher:
    def __init__(self, workers: Workers, activations: tuple[str, ...]) -> None:
        self.workers, self.activations = workers, activations

    def run(
        self,
        task: Task,
        view: View,
        flats: Sequence[bytes],
        settings: tuple[Any, ...],
        rng: random.Random | None = None,
        effort: int = 0,
    ) -> list[Any]:
        """A task's result for each tree. `effort` tells apart calls of one task that differ in cost.

        With `rng`, each tree draws a seed before the work is split.
        """
        seeds = [rng.getrandbits(64) for _ in flats] if rng else ()
        if not self.workers.dataset.travels(view):
            return self.run_here(task, view, flats, *settings, seeds=seeds)
        sizes = (count_nodes(flats) * view.n_blocks + 1).tolist()
        return self._attempt(
            Job(task, view, self.activations, settings),
            flats,
            lambda job: self.workers.run(job, [flats, seeds], sizes, (task, effort)),
        )

    def run_here(
        self, task: Task, view: View, flats: Sequence[bytes], *settings: Any, seeds: Sequence[int] = ()
    ) -> list[Any]:
        """The same in this thread, for work that is too small to share, or whose rows are only here."""
        self.workers.check_time()
        job = Job(task, view, self.activations, settings)
        return self._attempt(
            job, flats, lambda job: job(self.workers.dataset, flats, seeds or [0] * len(flats))
        )

    def _attempt(self, job: Job, flats: Sequence[bytes], work: Callable[[Job], list[Any]]) -> list[Any]:
        try:
            return work(job)
        except NtdeapError:  # a given tree may bring an activation along, which is compiled on demand
            missing = set(activations_in(pack(flats)[0])) - {*self.activations, "identity"}
            if not missing:
                raise
        self.activations += tuple(sorted(missing))
        return work(replace(job, activations=self.activations))
