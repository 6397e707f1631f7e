"""Running tasks in chunks: here, on threads, on scoop's workers, or through any DEAP-style map."""

import math
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ntdeap.dataset import Dataset
from ntdeap.errors import NtdeapError, require_count
from ntdeap.kernels.jit import running_seconds

Map = Callable[[Callable[[Any], Any], Any], Iterable[Any]]

WAVE_SECONDS = 0.25  # work goes out in waves this long, between which time limits and Ctrl-C are seen
THREAD_CHUNK_SECONDS, PROCESS_CHUNK_SECONDS = 0.0005, 0.008  # shorter chunks cost more than they gain
CHUNKS_A_WORKER = 6
DATASETS_KEPT = 4

_own_datasets: WeakValueDictionary[str, Dataset] = WeakValueDictionary()
_received_datasets: dict[str, Dataset] = {}


class OutOfTime(Exception):
    """The deadline passed inside a generation."""


class Job(NamedTuple):
    """What every chunk of one batch shares."""

    task: Callable[..., list[Any]]
    n_blocks: int
    activations: tuple[str, ...]
    settings: tuple[Any, ...]


class Chunk(NamedTuple):
    job: Job
    flats: Sequence[bytes]
    seeds: Sequence[int]
    digest: str
    dataset: Dataset | None  # sent only after a worker has answered that it lacks it


class Workers:
    """A back end. It picks scoop by itself when the script runs under `python -m scoop`."""

    def __init__(self, dataset: Dataset, n_jobs: int = 1, map: Map | None = None) -> None:
        require_count("n_jobs", n_jobs, -1, 4096)
        if n_jobs == 0:
            raise NtdeapError("n_jobs must be a number of threads, or -1 for all cores, not 0")
        if map is not None and not callable(map):
            raise NtdeapError(f"map must be a function like the built-in map, not {map!r}")
        self.dataset, self.deadline = dataset, math.inf
        self.count = _cores() if n_jobs == -1 or (map is not None and n_jobs == 1) else int(n_jobs)
        scoop = sys.modules.get("scoop")
        if map is None and scoop is not None and scoop.IS_RUNNING:
            from scoop import futures

            map, self.count = futures.map, scoop.SIZE
        self.process_map, self._remote = map, map is not None
        if map is None and self.count > 1:
            map = ThreadPoolExecutor(self.count, thread_name_prefix="ntdeap").map
        self._map: Map | None = map
        self._costs: dict[Any, float] = {}  # seconds for one byte of tree on one block
        if self._remote:
            _own_datasets[dataset.digest] = dataset

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, (self.dataset, 1, map)  # a copy in a worker does its own work

    def check_time(self) -> float:
        """The seconds that are left, if any are."""
        time_left = self.deadline - running_seconds()
        if time_left <= 0:
            raise OutOfTime
        return time_left

    def run(self, job: Job, flats: Sequence[bytes], seeds: Sequence[int], effort: int = 0) -> list[Any]:
        """One result for each tree, in order. `effort` tells apart jobs of one task that differ in cost."""
        results: list[Any] = []
        byte_blocks = sum(map(len, flats)) / max(len(flats), 1) * job.n_blocks
        while (done := len(results)) < len(flats):
            time_left = self.check_time()
            size = n_chunks = self.count
            if cost := self._costs.get((job.task, effort), 0) * byte_blocks:
                size = min(max(int(min(WAVE_SECONDS, time_left) / cost), 1) * self.count, len(flats) - done)
                shortest = PROCESS_CHUNK_SECONDS if self._remote else THREAD_CHUNK_SECONDS
                n_chunks = min(int(size * cost / shortest), CHUNKS_A_WORKER * self.count)
            wave = slice(done, done + size)
            found, seconds = self._run_wave(job, flats[wave], seeds[wave], n_chunks)
            self._costs[job.task, effort] = seconds / (sum(map(len, flats[wave])) * job.n_blocks)
            results += found
        return results

    def _run_wave(
        self, job: Job, flats: Sequence[bytes], seeds: Sequence[int], n_chunks: int
    ) -> tuple[list[Any], float]:
        if self._map is None or n_chunks < 2:
            return _run_timed(job, flats, seeds, self.dataset)
        digest, dataset = (self.dataset.digest, None) if self._remote else ("", self.dataset)
        # Long chunks go first and short ones last, so that the workers finish together.
        cuts = sorted({round(len(flats) * (1 - (1 - k / n_chunks) ** 1.5)) for k in range(n_chunks + 1)})
        chunks = [Chunk(job, flats[a:b], seeds[a:b], digest, dataset) for a, b in pairwise(cuts)]
        answers = list(self._map(run_chunk, chunks))
        if missed := [k for k, answer in enumerate(answers) if answer is None]:
            again = self._map(run_chunk, [chunks[k]._replace(dataset=self.dataset) for k in missed])
            for k, answer in zip(missed, again, strict=True):
                answers[k] = answer
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return [result for found, _ in answers for result in found], sum(seconds for _, seconds in answers)


def run_chunk(chunk: Chunk) -> tuple[list[Any], float] | Exception | None:
    """A worker's answer: results and seconds, an error with its traceback, or None for want of data."""
    dataset = chunk.dataset or _own_datasets.get(chunk.digest) or _received_datasets.get(chunk.digest)
    if dataset is None:
        return None
    if chunk.digest and chunk.dataset:
        _received_datasets[chunk.digest] = dataset
        for digest in list(_received_datasets)[:-DATASETS_KEPT]:
            _received_datasets.pop(digest, None)
    try:
        return _run_timed(chunk.job, chunk.flats, chunk.seeds, dataset)
    except Exception as error:  # scoop would lose the traceback, and not every error can be pickled
        kind = NtdeapError if isinstance(error, NtdeapError) else RuntimeError
        failure = kind(str(error))
        failure.add_note(f"In a worker:\n{traceback.format_exc()}")
        return failure


def _run_timed(
    job: Job, flats: Sequence[bytes], seeds: Sequence[int], dataset: Dataset
) -> tuple[list[Any], float]:
    started = running_seconds()
    results = job.task(dataset.rows(job.n_blocks, job.activations), flats, seeds, *job.settings)
    return results, max(running_seconds() - started, 1e-6)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
