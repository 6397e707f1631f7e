"""A tree as a function of its inputs, for Python and for numba."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ntdeap.core.registry import load_activation
from ntdeap.errors import NtdeapError
from ntdeap.kernels.function_type import function_type
from ntdeap.kernels.scalar import (
    HEADER,
    compile_scalar_activation,
    interpreter_address,
    run_on_buffer,
    run_on_rows,
)
from ntdeap.model.prediction import predict
from ntdeap.trees import Input, Node, Unit
from ntdeap.trees.flat import flatten, root_of, under_root
from ntdeap.trees.nodes import activation_name

MANY_ROWS = 1000  # from here on, the vector kernels repay the time that they take to set up


class TreeFunction:
    """`f(x0, x1, ...)` takes a number or an array for each input. Several outputs come as a tuple.

    It can be passed to a function that numba compiles, which may call it with numbers.

    Args:
        tree: The tree. Later edits to it do not change the function.
        n_inputs: How many arguments the function takes.
        compiled: Activations' addresses by key, to share among many functions. It is filled as needed.

    Example:
        >>> product = ntdeap.NeuralTree.of(ntdeap.pi(ntdeap.Input(0), ntdeap.Input(1)))
        >>> ntdeap.TreeFunction(product, n_inputs=2)(3.0, 4.0)
        12.0
    """

    def __init__(self, tree: Sequence[Node], n_inputs: int, compiled: dict[int, int] | None = None) -> None:
        root, compiled = root_of(tree), {} if compiled is None else compiled
        n_outputs = len(root.names)
        self.tree = list(tree) if root.arity else under_root(tree, root.replace(arity=n_outputs))
        self.n_inputs, self.n_outputs = n_inputs, n_outputs
        keys = _checked_activations(self.tree, n_inputs)
        for key in keys - compiled.keys():
            compiled[key] = compile_scalar_activation(load_activation(activation_name(key)).value)
        scaling = [number for pair in zip(root.centres, root.scales, strict=True) for number in pair]
        table = [number for key in keys for number in (key, compiled[key])]
        self._program = np.frombuffer(
            HEADER.pack(n_inputs, n_outputs, len(keys), len(self.tree) - 1)
            + struct.pack(f"={len(scaling)}d{len(table)}q", *scaling, *table)
            + flatten(self.tree),
            np.uint8,
        )
        self._address = self._program.ctypes.data
        self._pack = struct.Struct(f"={n_inputs}d{8 * n_outputs}x").pack
        self._unpack = struct.Struct(f"={8 * n_inputs}x{n_outputs}d").unpack
        self._numba_type_ = function_type(n_inputs, n_outputs)
        self.addresses = interpreter_address(), self._address

    def __reduce__(self) -> tuple[Any, ...]:
        return TreeFunction, (self.tree, self.n_inputs)

    def __call__(self, *inputs: Any) -> Any:
        if np.ndarray in map(type, inputs):
            return self._on_arrays(inputs)
        try:
            numbers = bytearray(self._pack(*inputs))
        except struct.error:
            return self._on_arrays(inputs)
        run_on_buffer(self._address, numbers)
        outputs = self._unpack(numbers)
        return outputs[0] if self.n_outputs == 1 else outputs

    def _on_arrays(self, inputs: tuple[Any, ...]) -> Any:
        # Arguments after the last one that the tree reads may be left out.
        read = (node.index for node in self.tree if isinstance(node, Input))
        if len(inputs) != self.n_inputs and not max(read, default=0) < len(inputs) < self.n_inputs:
            raise NtdeapError(f"the tree takes {self.n_inputs} inputs, one an argument, not {len(inputs)}")
        shape = np.broadcast_shapes(*map(np.shape, inputs))
        table = np.zeros((*shape, self.n_inputs + self.n_outputs))
        for column, values in enumerate(inputs[: self.n_inputs]):
            table[..., column] = values
        rows = table.reshape(-1, table.shape[-1])
        if len(rows) < MANY_ROWS:
            run_on_rows(self._address, rows)
        else:
            rows[:, self.n_inputs :] = predict(self.tree, rows[:, : self.n_inputs])
        outputs = tuple(table[..., self.n_inputs + k].copy()[()] for k in range(self.n_outputs))
        return outputs[0] if self.n_outputs == 1 else outputs


def _checked_activations(tree: Sequence[Node], n_inputs: int) -> set[int]:
    """The keys of its activations. The interpreter trusts the arities and inputs that this has checked."""
    keys, missing = set(), tree[0].arity
    for node in tree[1:]:
        if not missing or not isinstance(node, Input | Unit):
            raise NtdeapError("the nodes do not form one tree")
        missing += node.arity - 1
        if isinstance(node, Unit):
            keys.add(node.key)
        elif node.index >= n_inputs:
            raise NtdeapError(f"the tree reads input {node.index}, but there are {n_inputs} inputs")
    if missing:
        raise NtdeapError("the nodes do not form a tree: a unit lacks children")
    return keys
