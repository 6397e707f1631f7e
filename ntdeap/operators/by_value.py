"""Ranking trees by their fitness values alone, whichever their sign."""

from collections.abc import Sequence
from typing import Any

from ntdeap.core.limits import Limits
from ntdeap.engine.evaluation import Evaluator
from ntdeap.operators.selection import fitness_of
from ntdeap.trees import NeuralTree


def best_by_size(
    trees: Sequence[NeuralTree], evaluator: Evaluator, limits: Limits, depth: int = 1
) -> dict[int, list[NeuralTree]]:
    """For each number of weights, smallest first, the fittest few. Of equals, the one with fewest nodes."""
    niches: dict[int, dict[Any, NeuralTree]] = {}
    scored = sorted(zip(trees, evaluator.measure_all(trees), strict=True), key=lambda pair: len(pair[0]))
    for tree, score in scored:
        if limits.allow_score(score):
            niches.setdefault(score.n_weights, {}).setdefault(fitness_of(tree), tree)
    return {
        size: sorted(niches[size].values(), key=fitness_of, reverse=True)[:depth] for size in sorted(niches)
    }


def improving(trees: Sequence[NeuralTree]) -> list[NeuralTree]:
    """Those that are fitter than all before them."""
    front: list[NeuralTree] = []
    for tree in trees:
        if not front or fitness_of(tree) > fitness_of(front[-1]):
            front.append(tree)
    return front
