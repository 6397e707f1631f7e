"""A tree's outputs on raw rows, in float64."""

from collections.abc import Sequence

import numpy as np

from ntdeap.core.functions import function_table
from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.kernels.arrays import aligned_zeros, pack, read_only
from ntdeap.kernels.evaluate import predict_rows
from ntdeap.kernels.lanes import BLOCK
from ntdeap.kernels.layout import INPUT
from ntdeap.kernels.rows import SQUARED, Rows
from ntdeap.trees import Node
from ntdeap.trees.flat import activations_in, flatten, root_of, under_root


class CompiledTree:
    """What the float64 kernels need in order to run a tree on rows of `n_inputs` raw inputs."""

    def __init__(self, tree: Sequence[Node], n_inputs: int, input_bounds: Floats | None = None) -> None:
        root = root_of(tree)
        n_outputs = len(root.names)
        whole = tree if root.arity else under_root(tree, root.replace(arity=n_outputs))
        self.nodes, _ = pack([flatten(whole)])
        is_leaf = self.nodes["kind"] == INPUT
        labels, leaf_centres = self.nodes["label"][is_leaf], self.nodes["bias"][is_leaf]
        self.columns = np.unique(labels).astype(np.int64)
        if len(labels) and self.columns[-1] >= n_inputs:
            raise NtdeapError(f"the tree reads input {self.columns[-1]}, but X has {n_inputs} columns")
        centres, scales = np.zeros(n_inputs), np.ones(n_inputs)
        scales[labels] = self.nodes["scale"][is_leaf]
        is_centred = leaf_centres != 0
        centres[labels[is_centred]] = leaf_centres[is_centred]  # subtracted first, for precision
        blocks = aligned_zeros((1, n_inputs, BLOCK), np.float64)
        functions = function_table(activations_in(self.nodes), np.float64)
        self.rows = Rows(blocks, centres, scales, n_outputs, SQUARED, 1.0, functions)
        self.scaling = np.array([root.centres, root.scales])
        self.bounds = bounds_array(input_bounds, n_inputs)


def bounds_array(bounds: Floats | None, n_columns: int) -> Floats:
    """Lows and highs for a kernel; None is no bound."""
    if bounds is None:
        return np.repeat([[-np.inf], [np.inf]], n_columns, axis=1)
    if np.shape(bounds) != (2, n_columns):
        raise NtdeapError(f"bounds of shape {np.shape(bounds)} do not fit {n_columns} columns")
    return np.array(bounds, dtype=np.float64, order="C")


def predict(tree: Sequence[Node], X: Floats, input_bounds: Floats | None = None) -> Floats:
    """The outputs, with shape (rows, outputs), after clipping the inputs to their bounds."""
    X = np.ascontiguousarray(X, dtype=np.float64)
    if X.ndim != 2:
        raise NtdeapError(f"X must have shape (rows, inputs), not {X.shape}")
    ready = CompiledTree(tree, X.shape[1], input_bounds)
    out = np.empty((len(X), ready.rows.n_outputs))
    predict_rows(ready.rows, ready.nodes, read_only(X), ready.columns, ready.bounds, ready.scaling, out)
    return out
