"""Between individuals and the flat trees that kernels read, for one data set."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ntdeap.kernels.gather import gather
from ntdeap.kernels.layout import NODE
from ntdeap.trees import Input, NeuralTree, Node, Output, Unit, rewrite
from ntdeap.trees.flat import flatten, root_of, under_root, unflatten

REMEMBERED_TREES = 4000
_RECORD = np.dtype(f"S{NODE.itemsize}")


class Codec:
    """A flat tree has no root, so it means something only beneath this `root`."""

    def __init__(self, root: Output, input_names: Sequence[str]) -> None:
        self.root, self._names = root, list(input_names)
        self._flats: dict[int, tuple[list[Node], bytes]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_flats": {}}

    def encode(self, tree: Sequence[Node]) -> bytes:
        # Comparing nodes is much quicker than joining and hashing their records again.
        nodes, flat = self._flats.get(id(tree), (None, b""))
        if nodes != tree:
            is_ours = (tree and tree[0] is self.root) or root_of(tree) == self.root
            flat = flatten(tree if is_ours else under_root(tree, self.root))
            self._remember(tree, flat)
        return flat

    def encode_all(self, trees: Sequence[Sequence[Node]]) -> tuple[Sequence[bytes], Sequence[Hashable]]:
        """The flat trees, to be read and not changed, and keys that are equal only for equal ones."""
        if gathered := gather(trees, self.root, Input, Unit):
            return gathered
        flats = list(map(self.encode, trees))
        return flats, flats

    def decode(self, flat: bytes) -> list[Node]:
        return unflatten(flat, self.root, self._names)

    def overwrite(self, individual: NeuralTree, flat: bytes) -> None:
        """Give an individual the nodes of a flat tree."""
        old = self.encode(individual)
        if flat == old:
            return
        nodes = self._patched(individual, old, flat) or self.decode(flat)
        rewrite(individual, nodes)
        self._remember(individual, flat)

    def _patched(self, individual: Any, old: bytes, new: bytes) -> list[Node] | None:
        """Building a node costs more than a trial does, so where few differ only those are built."""
        tail = -2 * NODE.itemsize  # a fit moves every weight, and so shows in the last nodes
        if len(new) != len(old) or individual[0] is not self.root or new[tail:] != old[tail:]:
            return None
        records, nodes = np.frombuffer(new, _RECORD), list(individual)
        changed = np.flatnonzero(records != np.frombuffer(old, _RECORD))
        for place, node in zip(changed.tolist(), self.decode(records[changed].tobytes())[1:], strict=True):
            nodes[place + 1] = node
        return nodes

    def adopt(self, individual: NeuralTree) -> None:
        """Put a tree that was written by hand, or for other data, beneath the root."""
        if not (individual and individual[0] is self.root):
            rewrite(individual, under_root(individual, self.root))

    def _remember(self, tree: Sequence[Node], flat: bytes) -> None:
        if len(self._flats) > REMEMBERED_TREES:
            self._flats = {}
        self._flats[id(tree)] = list(tree), flat
