"""A tree's free weights as a vector of length `n_weights`, for optimisers of one's own."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.kernels.arrays import aligned_zeros, read_only
from ntdeap.kernels.lanes import BLOCK
from ntdeap.kernels.layout import NODE, NUMBERS, offset_of
from ntdeap.kernels.rows import EXTRA_COLUMNS, fill_columns
from ntdeap.kernels.weights import fill_jacobian
from ntdeap.model.prediction import CompiledTree
from ntdeap.trees import Input, NeuralTree, Node, rewrite
from ntdeap.trees.flat import flatten, root_of, unflatten
from ntdeap.trees.tree import free_places


class WeightVector:
    """Where a tree's free weights stand among its numbers. It makes any number of trees of that structure."""

    def __init__(self, tree: Sequence[Node]) -> None:
        self._tree, self._root = tree, root_of(tree)
        self._names = {node.index: node.name for node in tree if isinstance(node, Input)}
        records, found = np.frombuffer(bytearray(flatten(tree)), NODE), free_places(tree)
        order = {key: k for k, key in enumerate(dict.fromkeys(found.values()))}
        ties = {key: key[0] for key in order if isinstance(key, tuple)}
        if len(set(ties.values())) < len(ties):  # places that have parted must not join at equal values
            for (node, _), key in found.items():
                if key in ties:
                    records["tie"][node - 1] = order[key] + 1
        offsets = [(node - 1) * NODE.itemsize + offset_of(NUMBERS[field]) for node, field in found]
        self._numbers, self._places = records.view(np.float64), np.array(offsets, np.intp) // 8
        self.owners = np.array([order[key] for key in found.values()], np.intp)  # each place's weight
        self.values: Floats = np.empty(len(order))
        self.values[self.owners] = self._numbers[self._places]

    def nodes(self, weights: Floats) -> list[Node]:
        numbers = self._numbers.copy()
        numbers[self._places] = np.asarray(weights)[self.owners]
        return unflatten(numbers.tobytes(), self._root, self._names)  # type: ignore[arg-type]

    def tree(self, weights: Floats) -> NeuralTree:
        """A tree of the same class with other weights. It shares the original's attributes."""
        twin = list.__new__(type(self._tree))
        twin.extend(self.nodes(weights))  # type: ignore[attr-defined]
        vars(twin).update(vars(self._tree))
        return twin  # type: ignore[return-value]


def get_weights(tree: Sequence[Node]) -> Floats:
    """The free weights, biases and exponents of `tree`, in prefix order: `tree.n_weights` numbers.

    A tied number stands where it first appears.

    Example:
        >>> ntdeap.get_weights(ntdeap.NeuralTree.of(ntdeap.sigma(ntdeap.Input(0, 2.0), bias=0.5)))
        array([0.5, 2. ])
    """
    return WeightVector(tree).values


def set_weights(tree: NeuralTree, weights: ArrayLike) -> NeuralTree:
    """Give `tree` the `weights`, in the order of `get_weights`, and return it. Its fitness is dropped.

    Example:
        >>> line = ntdeap.NeuralTree.of(ntdeap.sigma(ntdeap.Input(0), bias=0.0))
        >>> ntdeap.formula(ntdeap.set_weights(line, [0.5, 2.0]))
        'y = 2*x0 + 0.5'
    """
    vector, weights = WeightVector(tree), np.asarray(weights, np.float64)
    if weights.shape != vector.values.shape:
        raise NtdeapError(
            f"the tree has {len(vector.values)} weights, but the vector's shape is {weights.shape}"
        )
    if not np.isfinite(weights).all():
        raise NtdeapError(f"a tree's weights must be finite, not {weights}")
    rewrite(tree, vector.nodes(weights))
    return tree


def jacobian(tree: Sequence[Node], X: ArrayLike) -> Floats:
    """The derivatives of the outputs of `tree` by its weights, on raw rows `X`, in float64.

    The shape is (rows, weights) for one output, and (rows, outputs, weights) for several.

    Example:
        >>> line = ntdeap.NeuralTree.of(ntdeap.sigma(ntdeap.Input(0, 2.0), bias=0.5))
        >>> ntdeap.jacobian(line, [[3.0], [4.0]]).tolist()
        [[1.0, 3.0], [1.0, 4.0]]
    """
    X = np.ascontiguousarray(X, dtype=np.float64)
    if X.ndim != 2 or not len(X):
        raise NtdeapError(f"X must have shape (rows, inputs), not {X.shape}")
    ready = CompiledTree(tree, X.shape[1])
    n_outputs = ready.rows.n_outputs
    blocks = aligned_zeros((-(-len(X) // BLOCK), X.shape[1] + n_outputs + EXTRA_COLUMNS, BLOCK), np.float64)
    fill_columns(blocks, 0, read_only(X), np.arange(len(X)), ready.rows.centres, ready.rows.scales)
    blocks[:, -EXTRA_COLUMNS] = 1
    vector = WeightVector(tree)
    out = np.zeros((len(X), n_outputs, len(vector.owners)))
    fill_jacobian(ready.rows._replace(blocks=blocks), ready.nodes, np.array([0, len(ready.nodes)]), out)
    if len(vector.values) < len(vector.owners):
        by_place, out = out, np.zeros((len(X), n_outputs, len(vector.values)))
        np.add.at(out.T, vector.owners, by_place.T)
    out *= ready.scaling[1][:, None]
    return out[:, 0] if n_outputs == 1 else out
