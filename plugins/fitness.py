"""Ways to trade error against size. The papers' E is the error on the scaled target."""

import math
from collections.abc import Sequence

from ntdeap import Score, require_number

EXACT = 1e-14  # a scaled squared error below this is the rounding of float32, not a misfit


def scaled_error(score: Score) -> float:
    return score.error / score.error_unit


class DescriptionLength:
    """The nats that state the tree and then the rows, on the scale of an error."""

    reads_risk = True

    def __call__(self, score: Score) -> float:
        return score.risk / score.error_unit if score.risk < 1e100 else math.inf


class ErrorOnly:
    """The error alone; only the preset's limits hold the size down."""

    reads_risk = False

    def __call__(self, score: Score) -> float:
        return scaled_error(score)


class FixedOccam:
    """The error plus a fixed small cost for each squared weight (1994)."""

    def __init__(self, max_complexity: float = 1000.0) -> None:
        """Up to `max_complexity`, a whole tree costs less than one row with an error of 1."""
        require_number("max_complexity", max_complexity, 1)
        self.max_complexity = float(max_complexity)

    def __call__(self, score: Score) -> float:
        return scaled_error(score) + score.squared_weights / (score.n_rows * self.max_complexity)


class MinimumDescriptionLength:
    """The code length of the residuals plus that of the weights."""

    def __call__(self, score: Score) -> float:
        # Without the floor an exact fit scores minus infinity, whatever its size.
        residuals = score.n_rows * math.log(max(scaled_error(score), EXACT))
        return (residuals + score.n_weights * math.log(score.n_rows)) / 2


class AdaptiveOccam:
    """The error plus a cost of size that rises once the error is acceptable (1997)."""

    # Of the best trees so far, and the number of rows that it was measured on. Kept only if ε is not given.
    least_error, n_rows = math.inf, 0

    def __init__(self, epsilon: float | None = None) -> None:
        """`epsilon` is the largest acceptable error on the scaled target.

        By default it is one standard error above the least error of the run so far.
        """
        if epsilon is not None:
            require_number("epsilon", epsilon)
        self.epsilon = None if epsilon is None else float(epsilon)
        self.alpha = 0.0
        self.last_complexity: int | None = None
        self.growth = 0.0

    def __call__(self, score: Score) -> float:
        return scaled_error(score) + self.alpha * score.complexity

    def update(self, best: Score) -> None:
        """Set the next generation's Occam factor from this generation's best tree."""
        if self.last_complexity is not None:
            self.growth = (best.complexity - self.last_complexity + self.growth) / 2
        self.last_complexity = best.complexity
        expected_complexity = max(best.complexity + self.growth, 1.0)
        error, n_rows = scaled_error(best), best.n_rows
        if self.epsilon is None:
            self.least_error = min(error, self.least_error) if n_rows == self.n_rows else error
            self.n_rows = n_rows
        if not self._accepts(best, self.least_error):
            pressure = error
        elif error <= EXACT:
            pressure = n_rows  # an exact fit counts as one wrong row, which keeps the factor finite
        elif self.epsilon is None:
            # Below an error of about 1/N, 1/E would swamp it and end all progress. Pure MDL sets the limit.
            pressure = min(1 / error, error * best.n_weights * n_rows * math.log(n_rows))
        else:
            pressure = 1 / error
        self.alpha = pressure / (n_rows**2 * expected_complexity)

    def choose(self, scores: Sequence[Score]) -> int:
        """The smallest tree with an acceptable error, or else the most accurate."""
        least_error = min(map(scaled_error, scores))

        def rank(position: int) -> tuple[float, ...]:
            score = scores[position]
            if self._accepts(score, least_error):
                return 0, score.complexity, score.error
            return 1, score.error, score.complexity

        return min(range(len(scores)), key=rank)

    def _accepts(self, score: Score, least_error: float) -> bool:
        # The mean of N squared normal residuals has a relative standard error of √(2/N).
        epsilon = least_error * (1 + math.sqrt(2 / score.n_rows)) if self.epsilon is None else self.epsilon
        return scaled_error(score) <= max(epsilon, EXACT)
