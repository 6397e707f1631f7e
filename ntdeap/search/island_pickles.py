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

_record = attrgetter("record")


class WithData(ValuePickler):
    """A whole search needs what a data set otherwise leaves at home."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Workers):
            return Workers, (value.dataset,)
        if isinstance(value, Dataset):
            state = {
                key: vars(value)[key] if kept is None else kept for key, kept in value.__getstate__().items()
            }
            return _blank, (type(value),), state
        return super().reducer_override(value)


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _parts_of(toolbox: Toolbox) -> list[Any]:
    evaluator = toolbox.evaluator
    return [toolbox, toolbox.preset, evaluator, evaluator.dataset, evaluator.dataset.root]


def _part(position: int) -> Any:
    """Stands for a part of the reader's toolbox."""


def _tree(kind: type, places: bytes) -> Any:
    """Stands for a tree beneath the reader's root."""


def dump_state(state: Any, toolbox: Toolbox) -> bytes:
    """It leaves out the toolbox, and holds each node once, since relatives share most of theirs."""
    stream = io.BytesIO()
    writer = _StateWriter(stream, toolbox)
    writer.dump(state)
    return pickle.dumps((b"".join(writer.records), stream.getvalue()))


def load_state(pickled: bytes, toolbox: Toolbox) -> Any:
    records, body = pickle.loads(pickled)
    return _StateReader(records, body, toolbox).load()


class _StateWriter(ValuePickler):
    def __init__(self, stream: io.BytesIO, toolbox: Toolbox) -> None:
        super().__init__(stream)
        self._root = toolbox.evaluator.codec.root
        self._positions = {id(part): position for position, part in enumerate(_parts_of(toolbox))}
        self.records: dict[bytes, int] = defaultdict(count(1).__next__, {self._root.record: 0})

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._positions:
            return _part, (self._positions[id(value)],)
        if isinstance(value, list) and hasattr(value, "fitness") and value and value[0] is self._root:
            places = array("I", map(self.records.__getitem__, map(_record, value)))
            return _tree, (type(value), places.tobytes()), vars(value)
        return super().reducer_override(value)


class _StateReader(pickle.Unpickler):
    def __init__(self, records: bytes, body: bytes, toolbox: Toolbox) -> None:
        super().__init__(io.BytesIO(body))
        self._parts, self._nodes = _parts_of(toolbox), toolbox.evaluator.codec.decode(records)

    def find_class(self, module: str, name: str) -> Any:
        own = {"_part": self._parts.__getitem__, "_tree": partial(_read_tree, self._nodes)}
        return own[name] if module == __name__ and name in own else super().find_class(module, name)


def _read_tree(nodes: list[Any], kind: Any, places: bytes) -> Any:
    tree = list.__new__(kind)
    tree.extend(map(nodes.__getitem__, array("I", places)))
    return tree
