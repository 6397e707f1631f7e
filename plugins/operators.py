"""The built-in operator plugins. Each draws from the toolbox's generator, so a seed repeats a run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

import ntdeap
from ntdeap import NeuralTree, Operator, require_count, require_number

if TYPE_CHECKING:  # listing the plugins should not load the kernels
    from ntdeap import Toolbox

MOST_CASES = 200  # trees that so many rows cannot part are as good as equal


def tournament(size: int = 3) -> Operator:
    """Select each parent as the fittest of `size` random trees."""
    require_count("size", size, 1, 100_000)

    def select(individuals: Sequence[NeuralTree], k: int, toolbox: "Toolbox") -> list[NeuralTree]:
        return [
            max(toolbox.rng.choices(individuals, k=size), key=lambda tree: tree.fitness) for _ in range(k)
        ]

    return Operator("select", select)


def lexicase() -> Operator:
    """Select parents by epsilon-lexicase, which favours trees that are best in some of the `cases`."""
    return Operator("select", _select_lexicase)


def _select_lexicase(individuals: Sequence[NeuralTree], k: int, toolbox: "Toolbox") -> list[NeuralTree]:
    """Each row in random order keeps those within its median absolute deviation of the best that is left."""
    errors = np.asarray(toolbox.cases(individuals)).T
    margins = np.median(np.abs(errors - np.median(errors, axis=1, keepdims=True)), axis=1)
    generator, parents = np.random.default_rng(toolbox.rng.getrandbits(64)), []
    for _ in range(k):
        left = np.arange(len(individuals))
        for row in generator.choice(len(errors), min(len(errors), MOST_CASES), replace=False):
            found = errors[row, left]
            left = left[found <= found.min() + margins[row]]
            if len(left) == 1:
                break
        parents.append(individuals[generator.choice(left)])
    return parents


def jiggle(rate: float = 0.1, size: float = 0.3) -> Operator:
    """One more mutation: add normal noise of deviation `size` to every weight."""
    require_number("size", size)

    def mutate(individual: NeuralTree, toolbox: "Toolbox") -> tuple[NeuralTree]:
        weights = [toolbox.rng.gauss(weight, size) for weight in ntdeap.get_weights(individual)]
        return (ntdeap.set_weights(individual, weights),)

    return Operator("jiggle", mutate, rate)
