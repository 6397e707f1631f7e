"""Running work in chunks: here, on threads, on scoop's workers, or through any DEAP-style map."""

import logging
import math
import os
import pickle
import socket
import threading
import traceback
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

from ntdeap.errors import NtdeapError, require_count
from ntdeap.kernels.jit import running_seconds
from ntdeap.kernels.lanes import BLOCK
from ntdeap.parallel import scoop_link
from ntdeap.parallel.portable import Portable

Map = Callable[[Callable[[Any], Any], Any], Iterable[Any]]

WAVE_SECONDS = 0.25  # work goes out in waves this long, between which time limits and Ctrl-C are seen
THREAD_CHUNK_SECONDS, PROCESS_CHUNK_SECONDS = 0.0005, 0.003  # shorter chunks cost more than they gain
CHUNKS_A_WORKER, EXTRA_CHUNK_SECONDS = 4, 0.02  # more than one each evens out the load
DATASETS_KEPT = 4


class CommonData(Protocol):
    """What jobs share, and each worker is sent once."""

    digest: str


_own_datasets: WeakValueDictionary[str, CommonData] = WeakValueDictionary()  # a fork inherits these
_received_datasets: dict[str, CommonData] = {}


class OutOfTime(Exception):
    """The deadline passed inside a generation."""


class DataMissing(Exception):
    """A worker has not been sent the data yet. The argument tells it from other workers."""


class Parcel:
    """A data set that is pickled as its digest alone, unless it is `full`. Under scoop it is broadcast."""

    def __init__(self, dataset: CommonData, full: bool = False) -> None:
        self.dataset: CommonData | None = dataset
        self.digest, self.full, self.block, self.broadcast = dataset.digest, full, BLOCK, False
        _own_datasets[self.digest] = dataset

    def __getstate__(self) -> dict[str, Any]:
        if self.full or self.dataset is None:
            return vars(self)
        return vars(self) | {"dataset": None, "broadcast": scoop_link.publish(self.digest, self.dataset)}

    def open(self) -> CommonData:
        if self.block != BLOCK:
            raise NtdeapError(
                f"the CPU of {socket.gethostname()} has another vector width than the first host's; "
                "use hosts that all have AVX-512, or that all lack it"
            )
        dataset = self.dataset or _own_datasets.get(self.digest) or _received_datasets.get(self.digest)
        if dataset is None and self.broadcast:
            dataset = scoop_link.published(self.digest)
        if dataset is None:
            raise DataMissing(f"{socket.gethostname()}, process {os.getpid()}")
        if self.full and self.digest not in _own_datasets:
            _received_datasets[self.digest] = dataset
            for digest in list(_received_datasets)[:-DATASETS_KEPT]:
                _received_datasets.pop(digest, None)
        return dataset


class Answer(NamedTuple):
    first: int  # the place of the chunk's first item in its batch
    results: list[Any]
    seconds: float


class Chunk:
    """Work on some items: with a parcel, a job on its data; without, any function of one item.

    It is not a tuple, which Dask would search through.
    """

    def __init__(self, work: Any, columns: list[Sequence[Any]], span: slice, parcel: Parcel | None) -> None:
        self.work, self.first, self.parcel = work, span.start, parcel
        self.columns = [column[span] for column in columns]

    def run(self) -> Answer:
        dataset = self.parcel and self.parcel.open()
        started = running_seconds()
        results = self.work(dataset, *self.columns) if dataset else list(map(self.work, *self.columns))
        return Answer(self.first, results, max(running_seconds() - started, 1e-6))


def run_remotely(chunk: Chunk) -> Answer | Exception:
    """An error is returned, with its traceback as a note: scoop would lose that."""
    try:
        return chunk.run()
    except Exception as error:
        try:
            failure = pickle.loads(pickle.dumps(error))
        except Exception:  # one that cannot make the journey would take the whole pool down
            failure = RuntimeError(f"{type(error).__name__}: {error}")
        failure.add_note(f"In a worker on {socket.gethostname()}:\n{traceback.format_exc()}")
        return failure


class Workers:
    """A back end. It picks scoop by itself when the script runs under `python -m scoop`."""

    def __init__(self, dataset: Any, n_jobs: int = 1, map: Map | None = None) -> None:
        require_count("n_jobs", n_jobs, -1, 4096)
        if n_jobs == 0:
            raise NtdeapError("n_jobs must be a number of threads, or -1 for all cores, not 0")
        if map is not None and not callable(map):
            raise NtdeapError(f"map must be a function like the built-in map, not {map!r}")
        self.dataset, self.deadline = dataset, math.inf
        self.alone = False  # while this is set, all work is done in the calling thread
        self._count = count_cores() if n_jobs == -1 or (map is not None and n_jobs == 1) else int(n_jobs)
        self._given_map, self._parcel = map, Parcel(dataset)
        self._costs: dict[Hashable, float] = {}  # seconds for one unit of size
        self._warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy does its own work. Under scoop it finds the data on the worker."""
        return _copy, (Parcel(self.dataset, full=not scoop_link.publish(self.dataset.digest, self.dataset)),)

    def resend(self) -> None:
        """Call this when the data set has a new digest."""
        self._parcel = Parcel(self.dataset)

    def check_time(self) -> float:
        """The seconds that are left, if any are."""
        time_left = self.deadline - running_seconds()
        if time_left <= 0:
            raise OutOfTime
        return time_left

    def run(
        self, job: Callable[..., list[Any]], columns: list[Sequence[Any]], sizes: list[int], kind: Hashable
    ) -> list[Any]:
        """`job(dataset, *columns)` in chunks. Within one `kind`, an item's cost is in step with its size."""
        return self._in_waves(job, columns, sizes, kind, *self._back_end())

    def run_on_processes(
        self, job: Callable[..., list[Any]], items: Sequence[Any], code: Portable
    ) -> list[Any]:
        """`job(dataset, items)` in chunks, where the job runs the user's `code` from the data set."""
        return self._in_waves(job, [items], [1] * len(items), job, *self._processes(code))

    def process_map(self, function: Callable[..., Any], *iterables: Iterable[Any]) -> list[Any]:
        """`map` for a user's own function."""
        rows, code = list(zip(*iterables, strict=False)), Portable(function)
        self._costs.pop(None, None)  # it may be another function than the last
        return self._in_waves(code, [*zip(*rows, strict=True)], [1] * len(rows), None, *self._processes(code))

    def run_long(
        self, job: Callable[..., list[Any]], items: Sequence[Any], costs: Sequence[float]
    ) -> list[Any]:
        """`job(dataset, items)` for a few long items, in falling order of their rough `costs`."""
        remote_map, _ = self._back_end()
        order = sorted(range(len(items)), key=lambda place: -costs[place])
        column = [items[place] for place in order]
        spans = _spans(0, len(items), 1 if self.is_serial else len(items), taper=1)
        chunks = [Chunk(job, [column], span, self._parcel) for span in spans]
        remote_map = scoop_link.share_long if remote_map is scoop_link.share else remote_map
        answers = self._run_chunks(chunks, remote_map)
        found = [result for answer in answers for result in answer.results]
        return [result for _, result in sorted(zip(order, found, strict=True), key=itemgetter(0))]

    def sibling(self, dataset: Any) -> "Workers":
        """The same back end, for jobs on other data."""
        return Workers(dataset, self._count, self._given_map)

    @property
    def is_serial(self) -> bool:
        return self._back_end() == (None, 1)

    @property
    def count(self) -> int:
        return self._back_end()[1]

    def _processes(self, code: Portable) -> tuple[Map | None, int]:
        """The back end for Python code. Only processes share that, since threads would take turns."""
        remote_map, count = self._back_end()
        obstacle = remote_map and code.obstacle()  # scoop does not survive a function that it cannot pickle
        if obstacle and not self._warned:
            logging.getLogger("ntdeap").warning("ntdeap: one worker does all of a map's work: %s", obstacle)
            self._warned = True
        return (remote_map, count) if remote_map and not obstacle else (None, 1)

    def _back_end(self) -> tuple[Map | None, int]:
        """The map that reaches other processes, or None for threads, and the number of workers."""
        if self.alone:
            return None, 1
        if self._given_map or not scoop_link.is_running():
            return self._given_map, scoop_link.root_workers() or self._count
        count = scoop_link.root_workers()
        return (scoop_link.share, count) if count > 1 else (None, 1)

    def _in_waves(
        self,
        work: Callable[..., Any],
        columns: list[Sequence[Any]],
        sizes: list[int],
        kind: Hashable,
        remote_map: Map | None,
        count: int,
    ) -> list[Any]:
        """Timings decide only how the items are grouped, and no result depends on that."""
        results: list[Any] = []
        shortest = PROCESS_CHUNK_SECONDS if remote_map else THREAD_CHUNK_SECONDS
        while (done := len(results)) < len(sizes):
            time_left, n_left = self.check_time(), len(sizes) - done
            if kind is None and time_left == math.inf:  # Ctrl-C reaches Python code at any time
                n_items, n_chunks = n_left, min(n_left, CHUNKS_A_WORKER * count)
            elif kind in self._costs:
                seconds = self._costs[kind] * sum(sizes[done:])
                n_waves = math.ceil(seconds / count / min(WAVE_SECONDS, time_left))
                n_items = min(max(math.ceil(n_left / n_waves), count), n_left)
                seconds *= n_items / n_left
                each = min(max(int(seconds / count / EXTRA_CHUNK_SECONDS), 1), CHUNKS_A_WORKER)
                n_chunks = min(int(seconds / shortest), each * count, n_items)
            else:  # a trial, to learn the cost
                n_items = n_chunks = min(count, n_left) if kind is None else 1
            n_chunks = n_chunks if count > 1 and n_chunks > 1 else 1
            spans = _spans(done, n_items, n_chunks, taper=1.5 if n_chunks > 2 * count else 1)
            chunks = [Chunk(work, columns, span, None if kind is None else self._parcel) for span in spans]
            answers = self._run_chunks(chunks, remote_map)
            self._costs[kind] = sum(answer.seconds for answer in answers) / sum(sizes[done : done + n_items])
            results += [result for answer in answers for result in answer.results]
        return results

    def _run_chunks(self, chunks: list[Chunk], remote_map: Map | None) -> list[Answer]:
        if len(chunks) == 1:
            return [chunks[0].run()]
        if remote_map is None:
            return _on_threads(chunks, self._count)
        answers: dict[int, Answer] = {}
        lacking: set[str] = set()
        while waiting := [chunk for chunk in chunks if chunk.first not in answers]:
            # No map can address one worker, so as many chunks carry the data as workers have lacked it.
            for chunk in waiting[: len(lacking)]:
                chunk.parcel = Parcel(self.dataset, full=True)
            lacking, replies = set(), list(remote_map(run_remotely, waiting))
            if len(replies) != len(waiting) or not all(isinstance(r, Answer | Exception) for r in replies):
                raise NtdeapError("map must give the function's result for each item, as Python's map does")
            for reply in replies:
                if isinstance(reply, DataMissing):
                    lacking.add(str(reply))
                elif isinstance(reply, Exception):
                    raise reply
                else:
                    answers[reply.first] = reply
        return [answers[chunk.first] for chunk in chunks]


def _on_threads(chunks: list[Chunk], count: int) -> list[Answer]:
    """The calling thread takes chunks too, since waking a thread costs about as much as a small chunk."""
    pool = _threads(count - 1, os.getpid(), threading.get_ident())
    futures = {chunk.first: pool.submit(chunk.run) for chunk in chunks[1:]}
    try:
        own = {c.first: c.run() for c in chunks if c.first not in futures or futures[c.first].cancel()}
        return [own.get(chunk.first) or futures[chunk.first].result() for chunk in chunks]
    finally:
        for future in futures.values():
            future.cancel()


@lru_cache(maxsize=16)
def _threads(count: int, process: int, caller: int) -> ThreadPoolExecutor:
    """One pool for each calling thread, and a new one after a fork, which keeps no threads."""
    return ThreadPoolExecutor(count, thread_name_prefix="ntdeap")


def _spans(first: int, n_items: int, n_chunks: int, taper: float) -> list[slice]:
    """A taper above 1 puts long chunks first and short ones last, so that the workers finish together."""
    spare = n_items - n_chunks
    cuts = [first + k + round(spare * (1 - (1 - k / n_chunks) ** taper)) for k in range(n_chunks + 1)]
    return [slice(a, b) for a, b in pairwise(cuts)]


def _copy(parcel: Parcel) -> Workers:
    return Workers(parcel.open())


def count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
