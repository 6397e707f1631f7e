"""What error bars change in the choice of a formula: the noise is known, so no term may fit below it."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from ntdeap.core.problem import Problem

SIGNIFICANCE = 0.05


def enough(sizes: Sequence[int], errors: Sequence[float], problem: Problem, sigma: float) -> int:
    """The position of the formula to take, given each one's constants and mean loss. The first was chosen.

    Among those no larger, it has the least BIC at the known noise. If the first fits closer than the bars
    allow, it is the smallest that fits as well as they allow.
    """
    counts, n_values = np.array(sizes), problem.targets.size
    weight = n_values * (1 if problem.row_weights is None else problem.row_weights.mean())
    chi2, freedom = np.array(errors) * weight / sigma**2, np.maximum(n_values - counts, 1)
    chances = special.chdtrc(freedom, chi2)
    if chances[0] > 1 - SIGNIFICANCE:
        return int(np.where(chances > SIGNIFICANCE, counts, np.inf).argmin())
    return int(np.where(counts <= counts[0], chi2 + counts * np.log(n_values), np.inf).argmin())
