"""Handing a task on flat trees to the workers, with the activations that those trees need."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

from ntdeap.engine.dataset import Dataset, View
from ntdeap.engine.tasks import Flats, Seeds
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

    def __call__(self, dataset: Dataset, flats: Flats, seeds: Seeds) -> list[Any]:
        return self.task(dataset.viewed(self.view, self.activations), flats, seeds, *self.settings)


class Dispatcher:
    def __init__(self, workers: Workers, activations: tuple[str, ...]) -> None:
        self.workers, self.activations = workers, activations

    def run(
        self, task: Task, view: View, flats: Flats, *settings: Any, seeds: Seeds = (), effort: int | None = 0
    ) -> list[Any]:
        """A task's result for each tree. `effort` tells apart calls of one task that differ in cost.

        With None it is too small to share. Such work, and any whose rows are only here, stays in this thread.
        """
        job, workers = Job(task, view, self.activations, settings), self.workers
        try:
            if effort is None or not workers.dataset.travels(view):
                workers.check_time()
                return job(workers.dataset, flats, seeds or [0] * len(flats))
            sizes = (count_nodes(flats) * view.n_blocks + 1).tolist()
            return workers.run(job, [flats, seeds], sizes, (task, effort))
        except NtdeapError:  # a given tree may bring an activation along, which is compiled on demand
            missing = set(activations_in(pack(flats)[0])) - {*self.activations, "identity"}
            if not missing:
                raise
        self.activations += tuple(sorted(missing))
        return self.run(task, view, flats, *settings, seeds=seeds, effort=effort)

    run_here = partialmethod(run, effort=None)
