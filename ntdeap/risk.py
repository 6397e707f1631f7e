"""The error that a tree should be expected to make on new rows."""

import math
from collections.abc import Sequence
from typing import Any

from ntdeap import tasks
from ntdeap.evaluation import Evaluator
from ntdeap.score import WORST, Score

ROUNDING = 1e-13  # of a scaled squared error in float32; below it all fits are exact and the smallest wins


def expected_errors(
    trees: Sequence[Any], scores: Sequence[Score], evaluator: Evaluator, decay: float, unit_cost: float
) -> list[float]:
    """The leave-one-out error, raised for each unit: choosing a structure overfits as tuning a weight does.

    Leaving one row out exposes a term that rests on a few rows, which is the kind that goes wild on new ones.
    """
    errors = evaluator.run(tasks.estimate, list(map(evaluator.flatten, trees)), decay)
    risks = []
    for error, score in zip(errors, scores, strict=True):
        error = max(error * score.error_unit, score.error, ROUNDING * score.error_unit)
        risks.append(min(error * math.exp(min(unit_cost * score.n_units / score.n_rows, 50)), WORST))
    return risks
