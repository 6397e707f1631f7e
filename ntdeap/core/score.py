"""What a fitness variant is given, and how its answer is made safe for DEAP."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

WORST = 1e100  # stands for any non-finite error or fitness; its square is finite, so statistics are too


class Score(NamedTuple):
    """A tree's raw error and size, before any trade-off between them. A fitness variant is given one.

    Attributes:
        error: The problem's mean loss, in the target's units.
        n_weights: The free weights, biases and exponents.
        n_units: The input, hidden and output units.
        n_layers: The tree's depth.
        squared_weights: The sum of its squared weights.
        n_rows: The number of training rows.
        error_unit: `error / error_unit` is the error on the scaled target, the papers' E.
        n_linear: The inputs that are plain terms of an output.
        n_parts: The terms of sums, and the sums below an output.
        risk: The description length of the tree and the rows, on the scale of `error`. It takes work, so it
            is given only to a variant whose `reads_risk` is true or, if it has none, under the strategy
            "archive". Elsewhere it is 1e100.

    Example:
        >>> ntdeap.Score(0.1, 5, 4, 2, squared_weights=3.0, n_rows=100, error_unit=1.0).complexity
        11
    """

    error: float
    n_weights: int
    n_units: int
    n_layers: int
    squared_weights: float
    n_rows: int
    error_unit: float
    n_linear: int = 0
    n_parts: int = 0
    risk: float = WORST

    @property
    def complexity(self) -> int:
        """The 1997 paper's C."""
        return self.n_units + self.n_weights + self.n_layers


FitnessVariant = Callable[[Score], float]
"""Lower is fitter. A variant may also have `update(best: Score)`, called after each generation, and
`choose(scores) -> index`, which picks the answer of a run. Checkpoints keep its attributes as JSON."""


def safe_fitnesses(variant: FitnessVariant, scores: Iterable[Score]) -> list[float]:
    """A NaN would displace the best individual from DEAP's selections, so it counts as worst."""
    rate = variant.__call__  # type: ignore[operator]  # the method is much quicker to call than its object
    return [
        value if score[0] < WORST and -WORST < (value := float(rate(score))) < WORST else WORST
        for score in scores
    ]


def safe_fitness(variant: FitnessVariant, score: Score) -> float:
    return safe_fitnesses(variant, (score,))[0]


def choose(variant: FitnessVariant, scores: Sequence[Score]) -> int:
    """The position of the score that the variant prefers."""
    if hasattr(variant, "choose"):
        return int(variant.choose(scores))
    return min(range(len(scores)), key=lambda position: safe_fitness(variant, scores[position]))


def describe(variant: FitnessVariant) -> str:
    """Its name and its present attributes."""
    kind = variant if hasattr(variant, "__qualname__") else type(variant)
    return f"{kind.__qualname__}{getattr(variant, '__dict__', {})}"
