"""An edit for products that no smaller term hints at, and that random grafts would seldom draw."""

import random
from typing import Any

import numpy as np

from ntdeap.engine.evaluation import Evaluator
from ntdeap.model.prediction import predict
from ntdeap.trees import NeuralTree, pi, rewrite, sigma

N_ROWS, N_INPUTS = 512, 32  # that are screened at a time


def add_interaction(individual: NeuralTree, evaluator: Evaluator, rng: Any = random) -> tuple[NeuralTree]:
    """Of all products of a random input and two more, add the one that follows the residuals best.

    The tree must have one output. No BLAS: its threads alter the bits.
    """
    evaluator.codec.adopt(individual)
    dataset = evaluator.dataset
    X, y, _ = dataset.raw_rows(N_ROWS)
    leaves = rng.sample(dataset.inputs, min(len(dataset.inputs), N_INPUTS))
    inputs = np.array([(X[:, leaf.index] - leaf.centre) / leaf.scale for leaf in leaves])
    with np.errstate(all="ignore"):
        residuals = (y - predict(individual, X))[:, 0] / dataset.root.scales[0]
        pulls = np.einsum("ir,jr->ij", inputs * (inputs[0] * (residuals - residuals.mean())), inputs)
        squares = np.einsum("ir,jr->ij", (inputs * inputs[0]) ** 2, inputs**2) + 1e-300
        second, third = np.unravel_index(np.argmax(pulls**2 / squares), pulls.shape)
        weight = float(pulls[second, third] / squares[second, third])
    if 0 < abs(weight) < 1e50:
        factors = (leaves[k].replace(free_weight=False) for k in (0, second, third))
        rewrite(individual, sigma(individual[1:], pi(*factors, weight=weight)), slice(1, None))
    return (individual,)
