"""A user's function, made ready to travel to other processes."""

import io
import pickle
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import cloudpickle


class ValuePickler(cloudpickle.Pickler):
    """A script's function travels with the globals that it reads, so a worker sees them as they are now."""

    def reducer_override(self, value: Any) -> Any:
        whole = getattr(type(value), "reduce_whole", None)
        return whole(value) if whole else super().reducer_override(value)

    @classmethod
    def dumps(cls, value: Any) -> bytes:
        stream = io.BytesIO()
        cls(stream).dump(value)
        return stream.getvalue()


class Portable:
    """Calls `function`. It is pickled once however many chunks carry it, and a worker unpickles it once."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._pickled: bytes | Exception | None = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def obstacle(self) -> Exception | None:
        """What keeps it from travelling, if anything does."""
        for dumps in ValuePickler.dumps, pickle.dumps:  # by name, it may read such a thing as an open file
            if not isinstance(self._pickled, bytes):
                try:
                    self._pickled = dumps(self.function)
                except (pickle.PicklingError, AttributeError, TypeError, ValueError) as error:
                    self._pickled = error
        return self._pickled if isinstance(self._pickled, Exception) else None

    def __reduce__(self) -> tuple[Any, ...]:
        if obstacle := self.obstacle():
            raise obstacle
        return _Arrived, (self._pickled,)


class _Arrived(Portable):
    """It is opened inside the task, where an error is reported and does not end the worker."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled

    def __getattr__(self, name: str) -> Any:
        if name != "function":
            raise AttributeError(name)
        self.function = _opened(self._pickled)
        return self.function


_opened = lru_cache(maxsize=2)(pickle.loads)
