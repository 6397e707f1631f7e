"""Between nodes and the flat encoding of `kernels.layout`, which leaves out the `Output` root."""

import struct
from collections.abc import Sequence
from operator import attrgetter

from ntdeap.kernels.layout import NODE
from ntdeap.trees.nodes import Input, Node, Output, Unit
from ntdeap.trees.tree import fold

_record = attrgetter("record")
_RECORDS = struct.Struct(f"{NODE.itemsize}s")
_HEADS = struct.Struct(f"=B3xIq{NODE.itemsize - 16}x")


def flatten(nodes: Sequence[Node]) -> bytes:
    return b"".join(map(_record, nodes))


def unflatten(flat: bytes, root: Output, input_names: Sequence[str]) -> list[Node]:
    """Nodes for records that a kernel wrote. It skips the constructors, being on the hot path."""
    nodes: list[Node] = [root]
    new = object.__new__
    node: Input | Unit
    for (record,), (is_unit, label, arity) in zip(
        _RECORDS.iter_unpack(flat), _HEADS.iter_unpack(flat), strict=True
    ):
        if is_unit:
            node = new(Unit)
            node.arity = arity
        else:
            node = new(Input)
            node.name = input_names[label]
        node.record = record
        nodes.append(node)
    return nodes


def under_root(nodes: Sequence[Node], root: Output) -> list[Node]:
    """The same function beneath another root, whose target scaling may differ."""
    old, *body = nodes
    assert isinstance(old, Output)
    sizes = fold(nodes, lambda node, children: children if node is old else 1 + sum(children))  # type: ignore[arg-type]
    result: list[Node] = [root]
    for k, size in enumerate(sizes or [0] * root.arity):
        subtree, body = body[:size], body[size:]
        gain, offset = old.scales[k] / root.scales[k], (old.centres[k] - root.centres[k]) / root.scales[k]
        if not subtree or (gain, offset) != (1, 0):
            result.append(Unit("sigma", min(size, 1), "identity", gain, offset / gain, False, False))
        result += subtree
    return result
