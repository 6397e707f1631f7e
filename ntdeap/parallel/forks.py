"""Jobs that copies of this process start on while it is busy with something else."""

import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, Generic, TypeVar

from ntdeap.parallel.orphans import end_with

T = TypeVar("T")
CAN_FORK = sys.platform == "linux"  # a new process would spend longer on imports than a small job takes


class HeadStart(Generic[T]):
    """`job(k)` for each k below `n_jobs`. Whatever a copy leaves undone, or fails at, is done here."""

    def __init__(self, job: Callable[[int], T], n_jobs: int) -> None:
        self.job, self.n_jobs = job, n_jobs
        self._copies: list[tuple[Any, Any]] = []
        self._taken: Any = None

    def start(self, n_copies: int) -> None:
        """Only the first call has an effect."""
        if self._taken is not None or not n_copies:
            return
        context = multiprocessing.get_context("fork")
        # Python warns of any other thread, but those of the pools and of BLAS are idle, and are made anew.
        with suppress(OSError), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._taken = context.Value("i", 0)
            for _ in range(n_copies):
                reader, writer = context.Pipe(duplex=False)
                copy = context.Process(target=self._serve, args=(writer, os.getpid()))
                with writer:
                    copy.start()
                self._copies.append((copy, reader))

    def _turns(self) -> Iterator[int]:
        while self._taken is not None:
            with self._taken.get_lock():
                place, self._taken.value = self._taken.value, self._taken.value + 1
            if place >= self.n_jobs:
                return
            yield place

    def _serve(self, writer: Any, parent: int) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
        end_with(parent)
        with suppress(BaseException), warnings.catch_warnings(action="ignore"):
            writer.send([(place, self.job(place)) for place in self._turns()])

    def results(self) -> Iterator[tuple[int, T]]:
        """Each job's number and result, as they arrive."""
        missing = set(range(self.n_jobs))
        own = ((place, self.job(place)) for place in self._turns())
        for place, result in chain(own, *(_received(reader) for _, reader in self._copies)):
            missing.remove(place)
            yield place, result
        yield from ((place, self.job(place)) for place in sorted(missing))

    def close(self) -> None:
        for copy, reader in self._copies:
            copy.kill()
            copy.join()
            reader.close()


def _received(reader: Any) -> Iterator[Any]:
    with suppress(EOFError, OSError):
        yield from reader.recv()
