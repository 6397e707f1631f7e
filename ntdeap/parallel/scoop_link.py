"""All that ntdeap asks of scoop. It never starts scoop, and imports it only where it is already running."""

import atexit
import logging
import os
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any, NoReturn

BROADCAST_SECONDS = 30  # how long a worker waits for data that is on its way
PATIENCE_SECONDS, PATIENCE_TASKS = 2.0, 3  # the wait for a silent worker, on top of this many tasks' time
ARRIVAL_SECONDS = 10.0  # after the first task, by when a worker should have answered
ROLL_CALL = 50  # answers for each worker, among which every one should appear
WAY_OUT = "give make_toolbox the `map` of a process pool or of Dask"

_published: set[str] = set()
_dealing = threading.Lock()  # held while the root is inside `share`
_unanswered: list[Any] = []  # futures, also those of earlier maps


class _Roll:
    """Which workers have answered. scoop itself does not tell when one fails to start."""

    def __init__(self) -> None:
        self.since, self.heard, self.has_warned = time.monotonic(), Counter[Any](), False
        atexit.register(self.check, 0.0)

    def check(self, patience: float) -> None:
        others = (sys.modules["scoop"].SIZE or 1) - 1
        is_due = not 0 < self.heard.total() < ROLL_CALL * others and time.monotonic() - self.since >= patience
        if is_due and len(self.heard) < others and not self.has_warned:
            logging.getLogger("ntdeap").warning(
                f"ntdeap: {others - len(self.heard)} of scoop's {others} other workers have not answered,"
                " so the rest do their work. Unless they are still starting, check that each host can"
                f" import the script, whose work belongs under `if __name__ == '__main__':`; or {WAY_OUT}"
            )
            self.has_warned = True


_roll = cache(_Roll)  # it begins with the first task that is sent


@cache
def _workers_can_start() -> bool:
    """They import the script by a method that Python 3.15 has removed."""
    scoop = sys.modules["scoop"]
    if hasattr(SourceFileLoader, "load_module") or scoop.SIZE == 1:
        return True
    if b"load_module" not in (Path(scoop.__path__[0]) / "bootstrap" / "__main__.py").read_bytes():
        return True
    logging.getLogger("ntdeap").warning(
        "ntdeap: scoop's workers cannot start on Python 3.15 or later, which has no `load_module`, so one"
        f" process does all the work. Use Python 3.14 or earlier, or {WAY_OUT}"
    )
    return False


def is_running() -> bool:
    return getattr(sys.modules.get("scoop"), "IS_RUNNING", False)


def _is_reachable() -> bool:
    """Its sockets open only after a worker has imported the script, and serve only the main thread."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    return on_main_thread and getattr(sys.modules.get("scoop._control"), "current", None) is not None


def root_workers() -> int:
    """How many workers the caller may use: all for the script itself, and none for one of its tasks."""
    scoop: Any = sys.modules.get("scoop")
    if not _is_reachable() or _dealing.locked() or scoop._control.current.parentId[0] != -1:
        return 0
    if not _workers_can_start():
        return 1
    return scoop.SIZE or os.cpu_count() or 1  # scoop says 0 when no host has a count


def share(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`futures.map`, with the root as dealer: it keeps the other workers supplied and does its own share.

    Under `futures.map` the root asks the broker for a task after each result, and so hoards tasks while
    others idle. Here it also takes over from a worker that has died, whose tasks then keep its place filled.
    """
    others = root_workers() - 1
    with _dealing:
        dealer = _Dealer(function, items)
        while dealer.collect():
            if dealer.todo:
                dealer.deal(others, kept=1)
                place = dealer.todo.popleft()
                dealer.deal(2 * others, kept=1)  # a second task each, for when they finish before the root
                dealer.do(place)
            else:
                dealer.wait()
        return dealer.results()


def share_long(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """The same for tasks of a second or so. The root works in a thread, so that it can deal at any moment."""
    others = root_workers() - 1
    with _dealing, ThreadPoolExecutor(1, thread_name_prefix="ntdeap") as thread:
        dealer = _Dealer(function, items)
        dealer.collect()
        dealer.deal(others, kept=1)
        own = thread.submit(dealer.do_the_rest)
        try:
            while dealer.collect():
                dealer.deal(others, kept=0)
                if own.done() or not dealer.sent:
                    own.result()
                dealer.wait(takes_over=own.done())
        finally:
            dealer.todo.clear()
        return dealer.results()


class _Dealer:
    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self._function, self._items, self._queue = function, items, sys.modules["scoop._control"].execQueue
        self._longest, self._last_news = 0.0, time.monotonic()
        self._results: dict[int, Any] = {}
        self.todo = deque(range(len(items)))
        self.sent: dict[int, Any] = {}

    def collect(self) -> bool:
        """Take in what has arrived, and tell whether any result is still missing."""
        self._queue.updateQueue()
        self._queue.flush()  # after a `futures.map`, the broker hands the root some of its own tasks back
        if _unanswered:
            _roll().heard.update(future.executor[0] for future in _unanswered if future.isDone)
            _roll().check(ARRIVAL_SECONDS + PATIENCE_TASKS * self._longest)
        _unanswered[:] = [future for future in _unanswered if not future.isDone]
        for place in [place for place, future in self.sent.items() if future.isDone]:
            self._results[place], self._last_news = self.sent.pop(place).result(), time.monotonic()
        return len(self._results) < len(self._items)

    def deal(self, most_unanswered: int, kept: int) -> None:
        from scoop import futures

        with suppress(IndexError):  # the root's thread took the last one
            while len(_unanswered) < most_unanswered and len(self.todo) > kept:
                place = self.todo.popleft()
                self.sent[place] = futures.submit(self._function, self._items[place])
                _unanswered.append(self.sent[place])
        self._queue.flush()

    def do(self, place: int) -> None:
        started = time.monotonic()
        self._results[place], self._last_news = self._function(self._items[place]), time.monotonic()
        self._longest = max(self._longest, self._last_news - started)

    def do_the_rest(self) -> None:
        while True:
            try:
                place = self.todo.popleft()
            except IndexError:
                return
            self.do(place)

    def wait(self, takes_over: bool = True) -> None:
        is_overdue = time.monotonic() - self._last_news > PATIENCE_SECONDS + PATIENCE_TASKS * self._longest
        if self.sent and takes_over and is_overdue:
            self.do(self.sent.popitem()[0])
        elif self.sent:
            self._queue.socket._poll(100)

    def results(self) -> list[Any]:
        return [self._results[place] for place in range(len(self._items))]


def publish(key: str, value: Any) -> bool:
    """Send a value to every worker, once, and tell whether they can count on it."""
    if not _is_reachable():
        return False
    from scoop import IS_ORIGIN, _control, shared

    if not IS_ORIGIN:
        return shared.getConst(key, timeout=0) is not None
    if key not in _published:
        # `shared.setConst` would send it again and again until the first copy is back.
        _control.execQueue.socket.sendVariable(key, value)
        _published.add(key)
    return True


def published(key: str) -> Any:
    return sys.modules["scoop.shared"].getConst(key, timeout=BROADCAST_SECONDS) if _is_reachable() else None


def leave(status: int) -> NoReturn:
    """End the script and its workers. scoop answers `sys.exit` with a traceback, even for status 0."""
    sys.stdout.flush()
    sys.stderr.flush()
    sys.modules["scoop._control"].execQueue.shutdown()
    os._exit(status)
