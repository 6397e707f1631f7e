"""What travels to a worker and back: a chunk of work, its data the first time, and an answer."""

import os
import pickle
import socket
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

from ntdeap.errors import NtdeapError
from ntdeap.kernels.jit import running_seconds
from ntdeap.kernels.lanes import BLOCK
from ntdeap.parallel import scoop_link

DATASETS_KEPT = 4


class CommonData(Protocol):
    """What jobs share, and each worker is sent once."""

    digest: str


_own_datasets: WeakValueDictionary[str, CommonData] = WeakValueDictionary()  # a fork inherits these
_received_datasets: dict[str, CommonData] = {}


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
