"""Between nodes and the flat encoding of `kernels.layout`, which leaves out the `Output` root."""

import struct
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from ntdeap.errors import NtdeapError
from ntdeap.kernels.layout import INPUT, NODE, struct_of
from ntdeap.trees.nodes import Input, Node, Output, Unit, activation_name
from ntdeap.trees.tree import fold

_record = attrgetter("record")
_RECORDS = struct.Struct(f"{NODE.itemsize}s")
_HEADS = struct_of("kind", "label", "arity")


def flatten(nodes: Sequence[Node]) -> bytes:
    return b"".join(map(_record, nodes))


def unflatten(flat: bytes, root: Output, input_names: Sequence[str]) -> list[Node]:
    """Nodes for records that a kernel wrote. It skips the constructors, being on the hot path."""
    nodes: list[Node] = [root]
    new = object.__new__
    node: Any  # mypy does not see the slots of DEAP's classes
    for (record,), (kind, label, arity) in zip(
        _RECORDS.iter_unpack(flat), _HEADS.iter_unpack(flat), strict=True
    ):
        if kind != INPUT:
            node = new(Unit)
            node.arity = arity
        else:
            node = new(Input)
            node.name = input_names[label]
        node.record = record
        nodes.append(node)
    return nodes


def activations_in(nodes: np.ndarray) -> tuple[str, ...]:
    """The names of the activations that an array of records uses."""
    return tuple(map(activation_name, np.unique(nodes["label"][nodes["kind"] != INPUT]).tolist()))


def root_of(nodes: Sequence[Node]) -> Output:
    if not nodes or not isinstance(nodes[0], Output):
        raise NtdeapError("a neural tree starts with its Output node; NeuralTree.of(subtree) adds one")
    return nodes[0]


def under_root(nodes: Sequence[Node], root: Output) -> list[Node]:
    """The same function beneath another root, whose target scaling may differ."""
    old, body = root_of(nodes), list(nodes)[1:]
    if len(old.names) != root.arity:
        raise NtdeapError(f"the tree has {len(old.names)} outputs, but the problem has {root.arity}")

    def count(node: Node, children: list[Any]) -> Any:
        return children if node is old else 1 + sum(children)

    sizes = fold(nodes, count)
    result: list[Node] = [root]
    for k, size in enumerate(sizes or [0] * root.arity):
        subtree, body = body[:size], body[size:]
        gain, offset = old.scales[k] / root.scales[k], (old.centres[k] - root.centres[k]) / root.scales[k]
        if not subtree or (gain, offset) != (1, 0):
            result.append(Unit("sigma", min(size, 1), "identity", gain, offset / gain, False, False))
        result += subtree
    return result
