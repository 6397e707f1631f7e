"""Selection and survival that go by fitness values alone, whichever their sign."""

import random
from collections.abc import Sequence
from typing import Any

from deap import tools

from ntdeap.core.limits import Limits
from ntdeap.engine.evaluation import Evaluator
from ntdeap.operators.selection import fitness_of
from ntdeap.trees import NeuralTree

DEPTH = 3  # trees kept at each size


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


def select_front(
    individuals: Sequence[NeuralTree], k: int, evaluator: Evaluator, rng: Any = random
) -> list[NeuralTree]:
    """Half of the parents beat all smaller trees, and the others win a tournament of two."""
    front = improving([niche[0] for niche in best_by_size(individuals, evaluator, Limits()).values()])
    return [
        rng.choice(front) if rng.random() < 0.5 else max(rng.choices(individuals, k=2), key=fitness_of)
        for _ in range(k)
    ]


def keep_best_by_size(
    population: Sequence[NeuralTree], offspring: Sequence[NeuralTree], evaluator: Evaluator, limits: Limits
) -> list[NeuralTree]:
    niches = best_by_size([*population, *offspring], evaluator, limits, DEPTH)
    return [tree for niche in niches.values() for tree in niche] or list(offspring)


def keep_nondominated(population: Sequence[NeuralTree], offspring: Sequence[NeuralTree]) -> list[NeuralTree]:
    """NSGA-II's survival, among trees of distinct values."""
    distinct: dict[Any, NeuralTree] = {}
    for tree in sorted([*population, *offspring], key=len):
        distinct.setdefault(fitness_of(tree), tree)
    return tools.selNSGA2(list(distinct.values()), max(len(population), len(offspring)))
