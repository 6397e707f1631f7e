"""How a toolbox, and an island's state, travel between the processes of one run. Neither goes into a file.

The toolbox reaches each worker once. An island's state is bytes, which the root passes on unopened.
"""

import io
import pickle
import uuid
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Any

from ntdeap.core.registry import installed, load_activation, register_activation
from ntdeap.engine.dataset import Dataset
from ntdeap.parallel.portable import ValuePickler
from ntdeap.parallel.workers import Workers
from ntdeap.search.single import Single
from ntdeap.search.toolbox import Toolbox
from ntdeap.trees.nodes import remember_activation


class Blueprint:
    """What all the islands share. It lends each task a toolbox that no other task is using."""

    def __init__(self, toolbox: Toolbox) -> None:
        self.digest, self._idle = f"islands {uuid.uuid4()}", [toolbox]
        self.runs_users_code = any(part not in toolbox.made for part in toolbox.parts())

    def copy_toolbox(self) -> None:
        """From now on, tasks get copies. A worker may not have run the script that registered activations."""
        (toolbox,) = self._idle
        names = *toolbox.pset.activations, *toolbox.evaluator.dispatcher.activations
        own = {name: load_activation(name) for name in names if name not in installed("activation")}
        self._pickled, self._idle = _WithData.dumps((toolbox, names, own)), []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}

    @contextmanager
    def lend(self) -> Iterator[Toolbox]:
        try:
            toolbox = self._idle.pop()
        except IndexError:
            toolbox, names, own = pickle.loads(self._pickled)
            for name in names:
                remember_activation(name)
                if name in own:
                    register_activation(name, own[name])
        workers = toolbox.evaluator.workers
        was_alone, workers.alone = workers.alone, True
        try:
            yield toolbox
        finally:
            workers.alone = was_alone
            self._idle.append(toolbox)


class _WithData(ValuePickler):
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


def dump_island(island: Single) -> bytes:
    """With its generator, fitness variant and library, which are on the toolbox."""
    toolbox, stream = island.toolbox, io.BytesIO()
    writer, variant = _Writer(stream, toolbox), getattr(toolbox.evaluator.fitness, "__dict__", {})
    writer.dump((island, toolbox.rng.getstate(), variant, toolbox.library.blocks))
    return pickle.dumps((b"".join(writer.records), stream.getvalue()))


def load_island(state: bytes, toolbox: Toolbox) -> Single:
    island, rng_state, variant, toolbox.library.blocks = _Reader(state, toolbox).load()
    toolbox.rng.setstate(rng_state)
    attributes = getattr(toolbox.evaluator.fitness, "__dict__", {})
    attributes.clear()  # the last island may have added some
    attributes.update(variant)
    return island


class _Writer(ValuePickler):
    """It leaves out the toolbox, and holds each node once, since relatives share most of theirs."""

    def __init__(self, stream: io.BytesIO, toolbox: Toolbox) -> None:
        super().__init__(stream)
        self._root = toolbox.evaluator.codec.root
        self._positions = {id(part): position for position, part in enumerate(_parts_of(toolbox))}
        self.records = defaultdict(count(1).__next__, {self._root.record: 0})

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._positions:
            return _part, (self._positions[id(value)],)
        if isinstance(value, list) and hasattr(value, "fitness") and value and value[0] is self._root:
            places = array("I", map(self.records.__getitem__, map(attrgetter("record"), value)))
            return _part, (type(value), places.tobytes()), vars(value)
        return super().reducer_override(value)


class _Reader(pickle.Unpickler):
    def __init__(self, state: bytes, toolbox: Toolbox) -> None:
        records, body = pickle.loads(state)
        super().__init__(io.BytesIO(body))
        self._part = partial(_part, parts=_parts_of(toolbox), nodes=toolbox.evaluator.codec.decode(records))

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._part if found is _part else found


def _part(kind: Any, places: bytes = b"", *, parts: list[Any], nodes: list[Any]) -> Any:
    """A part of the reader's toolbox, by its position, or a tree beneath the reader's root."""
    if isinstance(kind, int):
        return parts[kind]
    tree = list.__new__(kind)
    tree.extend(map(nodes.__getitem__, array("I", places)))
    return tree
