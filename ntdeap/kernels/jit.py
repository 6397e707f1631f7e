"""How kernels are compiled and cached, and how long the compiler has run."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numba
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from ntdeap.kernels.cache import KernelCache
from ntdeap.kernels.collector import rarer_collections
from ntdeap.kernels.linking import ENTRY, LINK_ONLY

# Full fast-math would let the compiler drop the checks for NaN.
_OPTIONS = {"error_model": "numpy", "fastmath": {"nsz", "contract", "reassoc"}, "nogil": True}
_INTERNAL = _OPTIONS | LINK_ONLY
OBJECTS_A_COLLECTION = 10_000  # while compiling, which makes millions of them


def cached(compiled: Any) -> Any:
    """Keep a dispatcher's machine code on disk."""
    compiled._cache = KernelCache(compiled.py_func)
    return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point from Python. It releases the interpreter lock."""
    return cached(numba.njit(**_OPTIONS, **ENTRY)(function))


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """A function that only kernels call."""
    compiled = numba.njit(**_INTERNAL, **options)(function)
    # Otherwise numba compiles it once more for each constant that is passed to it.
    template = compiled.get_call_template
    compiled.get_call_template = lambda args, kws: template(tuple(map(numba.types.unliteral, args)), kws)
    return compiled


def hot(function: Callable[..., Any]) -> Any:
    """A helper that allocates nothing, and so needs no reference counting."""
    return helper(function, _nrt=False)


def inline(function: Callable[..., Any]) -> Any:
    """A hot helper that is small enough to merge into its callers."""
    return helper(function, _nrt=False, forceinline=True)


class _CompileClock(event.Listener):
    """Tells the user why a first run is slow, and lets time budgets leave that wait out."""

    def __init__(self) -> None:
        self.seconds, self._started, self._depth = 0.0, 0.0, 0
        self._while_stopped = ExitStack()

    def on_start(self, compilation: Any) -> None:
        if self._is_ours(compilation):
            self.stop()

    def on_end(self, compilation: Any) -> None:
        if self._is_ours(compilation):
            self.resume()

    def stop(self) -> None:
        if not self._started:
            logging.getLogger("ntdeap").warning("ntdeap: compiling kernels; later runs reuse them")
        if not self._depth:
            self._started = time.monotonic()
            self._while_stopped.enter_context(rarer_collections(OBJECTS_A_COLLECTION))
        self._depth += 1

    def resume(self) -> None:
        self._depth -= 1
        if not self._depth:
            self._while_stopped.close()
            self.seconds += time.monotonic() - self._started

    @staticmethod
    def _is_ours(compilation: Any) -> bool:
        return str(compilation.data["dispatcher"].py_func.__module__).startswith("ntdeap.kernels")

    def read(self) -> float:
        """Seconds on a clock that stands still while kernels compile."""
        return (self._started if self._depth else time.monotonic()) - self.seconds


_clock = _CompileClock()
event.register("numba:compile", _clock)
running_seconds = _clock.read


@contextmanager
def stopped_clock() -> Iterator[None]:
    """The block counts as compiling."""
    with global_compiler_lock:
        _clock.stop()
        try:
            yield
        finally:
            _clock.resume()
