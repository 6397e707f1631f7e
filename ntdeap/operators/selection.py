"""Choosing parents, and choosing who lives on."""

import math
import random
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from ntdeap.engine.evaluation import Evaluator

THRIFT = 1.5
fitness_of = attrgetter("fitness.wvalues")  # greater is fitter


def fittest(individuals: Sequence[Any], share: float) -> list[Any]:
    return sorted(individuals, key=fitness_of, reverse=True)[: math.ceil(share * len(individuals))]


def select_truncation(individuals: Sequence[Any], k: int, share: float = 0.5, rng: Any = random) -> list[Any]:
    """`k` parents drawn evenly from the fittest `share`."""
    return rng.choices(fittest(individuals, share), k=k)


def replace_worst(population: Sequence[Any], offspring: Sequence[Any]) -> list[Any]:
    """The offspring, with the best so far in place of the worst of them."""
    survivors = list(offspring)
    if population:
        worst = min(range(len(survivors)), key=lambda k: fitness_of(survivors[k]))
        survivors[worst] = max(population, key=fitness_of)
    return survivors


def select_by_size(
    individuals: Sequence[Any],
    k: int,
    evaluator: Evaluator,
    focus: float = 0.75,
    rng: Any = random,
) -> list[Any]:
    """`k` parents spread over the sizes, with the share `focus` near the size that the fitness prefers.

    Small trees keep supplying new structures, while most work goes where the answer will come from.
    """
    by_size = _grouped(individuals, evaluator, "n_weights")
    sizes = sorted(by_size)
    preferred = evaluator.measure_all([max(individuals, key=fitness_of)])[0].n_weights
    width = 1.5 + 0.05 * preferred
    near = [math.exp(-abs(size - preferred) / width) for size in sizes]
    below = [size <= preferred + 2 * width for size in sizes]
    near_total, below_total = sum(near) or 1, sum(below) or 1
    odds = [
        focus * a / near_total + (1 - focus) * b / below_total + 1e-9
        for a, b in zip(near, below, strict=True)
    ]
    return [
        by_size[size][int(len(by_size[size]) * rng.random() ** 2)] for size in rng.choices(sizes, odds, k=k)
    ]


def select_by_parts(individuals: Sequence[Any], k: int, evaluator: Evaluator, rng: Any = random) -> list[Any]:
    """Evenly over the numbers of parts, since a small tree that fits badly may be one edit from the law."""
    by_parts = _grouped(individuals, evaluator, "n_parts")
    niches = rng.choices(list(by_parts.values()), [(1 + parts) ** -THRIFT for parts in by_parts], k=k)
    return [niche[int(len(niche) * rng.random() ** 2)] for niche in niches]


def _grouped(individuals: Sequence[Any], evaluator: Evaluator, size: str) -> dict[int, list[Any]]:
    groups: dict[int, list[Any]] = {}
    for individual, score in zip(individuals, evaluator.measure_all(individuals), strict=True):
        groups.setdefault(getattr(score, size), []).append(individual)
    return groups


def keep_archive(population: Sequence[Any], offspring: Sequence[Any], evaluator: Evaluator) -> list[Any]:
    """The trees in the lineage's archive, best first within each size.

    The loop has offered the children to it. Newcomers to the population, such as migrants, are offered here.
    """
    archive = evaluator.lineage.archive
    kept = {id(entry.tree) for entry in archive}
    others = [tree for tree in population if id(tree) not in kept]
    evaluator.offer(archive, others)
    return archive.trees() or list(offspring)
