"""A fitted model: a tree, and the guards that keep it sane on wild rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ntdeap.problem import Floats
from ntdeap.trees import NeuralTree


@dataclass(frozen=True, eq=False)
class Model:
    """`clip(tree(clip(x)))`. Bounds have shape (2, columns), lows then highs; None means no guard."""

    tree: NeuralTree
    input_names: tuple[str, ...]
    loss: str = "squared"
    input_bounds: Floats | None = None
    output_bounds: Floats | None = None

    @property
    def n_weights(self) -> int:
        return self.tree.n_weights

    def outputs(self, X: ArrayLike) -> Floats:
        """The guarded outputs, with shape (rows, outputs). Under log loss they are logits."""
        from ntdeap.prediction import predict

        outputs = predict(self.tree, np.asarray(X, dtype=np.float64), self.input_bounds)
        return outputs if self.output_bounds is None else outputs.clip(*self.output_bounds, out=outputs)

    def predict(self, X: ArrayLike) -> Floats:
        outputs = self.outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
