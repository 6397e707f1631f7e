"""Structural edits guided by derivatives. Each is called with one individual; see `Batched`."""

import random
from collections.abc import Sequence
from typing import Any

from ntdeap import tasks
from ntdeap.batching import Batched
from ntdeap.evaluation import Evaluator
from ntdeap.kernels.growth import GrowthRule
from ntdeap.kernels.layout import activation_key


@Batched
def grow(
    individuals: Sequence[Any],
    evaluator: Evaluator,
    activations: Sequence[str] = (),
    products: bool = True,
    candidates: int = 32,
    substitution_rate: float = 0.25,
    max_weights: int = 1000,
    max_nodes: int = 1000,
    decay: float = 0.0,
    rng: Any = random,
) -> list[tuple[Any]]:
    """Of `candidates` random edits, make the one that promises to remove most of the residual.

    An edit adds a term or a factor somewhere or, at `substitution_rate`, swaps a subtree for a like one.
    """
    keys = [activation_key(name) for name in activations if name != "identity"]
    rule = GrowthRule(
        int(candidates), float(substitution_rate), int(max_weights), int(max_nodes), float(decay), products
    )
    return evaluator.edit(individuals, tasks.grow, keys, rule, rng=rng)


@Batched
def prune_by_saliency(
    individuals: Sequence[Any],
    evaluator: Evaluator,
    decay: float = 0.0,
    spread: float = 10.0,
    rng: Any = random,
) -> list[tuple[Any]]:
    """Drop the term, bias or link weight that the error misses least, and correct the other weights.

    Saliencies are blurred by a random factor of up to `spread`; 1 always makes the least harmful cut.
    """
    return evaluator.edit(individuals, tasks.prune, float(decay), float(spread), rng=rng)


@Batched
def simplify(individuals: Sequence[Any], evaluator: Evaluator) -> list[tuple[Any]]:
    """Merge nested sums and products, repeated terms and redundant weights. The function stays the same."""
    return evaluator.edit(individuals, tasks.simplify)
