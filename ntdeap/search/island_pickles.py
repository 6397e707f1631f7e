"""How a toolbox, and an island's state, travel between the processes of one run. Neither goes into a file."""

import io
import pickle
from array import array
from collections import defaultdict
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Any

from ntdeap.engine.dataset import Dataset
from ntdeap.parallel.portable import ValuePickler
from ntdeap.parallel.workers import Workers
from ntdeap.search.toolbox import Toolbox


class WithData(ValuePickler):
    """A whole search needs what a data set otherwise leaves at home."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Workers):
            return Workers, (value.dataset,)
        if isinstance(value, Dataset):
            usual = value.__getstate__()
            left_out = {key: vars(value)[key] for key in usual if usual[key] is None}
            return object.__new__, (type(value),), usual | left_out
        return super().reducer_override(value)


def _parts_of(toolbox: Toolbox) -> list[Any]:
    evaluator = toolbox.evaluator
    return [toolbox, toolbox.preset, evaluator, evaluator.dataset, evaluator.dataset.root]


def _stand_in(kind: int | type, places: bytes = b"") -> Any:
    """For a part of the reader's toolbox, or a tree beneath its root. The reader puts the real one in."""


class StateWriter(ValuePickler):
    """It leaves out the toolbox, and holds each node once, since relatives share most of theirs."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._stream, self._root = io.BytesIO(), toolbox.evaluator.codec.root
        self._positions = {id(part): position for position, part in enumerate(_parts_of(toolbox))}
        self._records = defaultdict(count(1).__next__, {self._root.record: 0})
        super().__init__(self._stream)

    def pickled(self, state: Any) -> bytes:
        self.dump(state)
        return pickle.dumps((b"".join(self._records), self._stream.getvalue()))

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._positions:
            return _stand_in, (self._positions[id(value)],)
        if isinstance(value, list) and hasattr(value, "fitness") and value and value[0] is self._root:
            places = array("I", map(self._records.__getitem__, map(attrgetter("record"), value)))
            return _stand_in, (type(value), places.tobytes()), vars(value)
        return super().reducer_override(value)


class StateReader(pickle.Unpickler):
    def __init__(self, pickled: bytes, toolbox: Toolbox) -> None:
        records, body = pickle.loads(pickled)
        super().__init__(io.BytesIO(body))
        self._real = partial(_real, _parts_of(toolbox), toolbox.evaluator.codec.decode(records))

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._real if found is _stand_in else found


def _real(parts: list[Any], nodes: list[Any], kind: Any, places: bytes = b"") -> Any:
    if isinstance(kind, int):
        return parts[kind]
    tree = list.__new__(kind)
    tree.extend(map(nodes.__getitem__, array("I", places)))
    return tree
