"""The error that a tree should be expected to make on new rows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ntdeap import tasks
from ntdeap.evaluation import Evaluator
from ntdeap.score import WORST, Score

ROUNDING = 1e-13  # of a scaled squared error in float32; below it all fits are exact and the smallest wins
CLUTTER = 0.001  # the share of the error that a unit must remove to be worth reading
NATS_A_WEIGHT = 1.0


class RiskRule(NamedTuple):
    """Choosing a structure overfits as tuning a weight does, so each unit raises the estimate a little."""

    unit_cost: float
    n_rows: int
    log_loss: bool

    def risk(self, error: float, n_weights: int, n_units: int) -> float:
        """From a leave-one-out error on the scaled target."""
        if self.log_loss:  # a share of the loss would vanish once the classes are separated
            error += (NATS_A_WEIGHT * n_weights + self.unit_cost * n_units / 2) / self.n_rows
            return min(max(error, ROUNDING) * math.exp(CLUTTER * n_units), WORST)
        growth = n_units * (self.unit_cost / self.n_rows + CLUTTER)
        return min(max(error, ROUNDING) * math.exp(min(growth, 50)), WORST)


def risk_rule(evaluator: Evaluator, unit_cost: float) -> RiskRule:
    return RiskRule(unit_cost, evaluator.n_rows, evaluator.dataset.loss == "log")


def expected_errors(
    trees: Sequence[Any], scores: Sequence[Score], evaluator: Evaluator, decay: float, unit_cost: float
) -> list[float]:
    """Leaving one row out exposes a term that rests on a few rows: the kind that goes wild on new ones."""
    rule, unit = risk_rule(evaluator, unit_cost), evaluator.dataset.error_unit
    errors = evaluator.run(tasks.estimate, list(map(evaluator.flatten, trees)), decay)
    risks = (
        rule.risk(max(error, score.error / unit), score.n_weights, score.n_units)
        for error, score in zip(errors, scores, strict=True)
    )
    return [risk * unit if risk < WORST else WORST for risk in risks]
