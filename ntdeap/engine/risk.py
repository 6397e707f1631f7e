"""The criterion that trees are chosen by: the length of a message that gives the tree and then the rows.

    nats = -log likelihood of the rows, at the leave-one-out error + the constants' digits + the structure

A tree's risk is that length put on the scale of an error, so that it equals the error once the rows are many.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ntdeap.core.score import WORST, Score
from ntdeap.engine import tasks
from ntdeap.engine.archive import Entry
from ntdeap.engine.evaluation import Evaluator, Tree
from ntdeap.kernels.evidence import NODE_COST

FIRST_PRICE, SATURATION = 1.4, 22.0  # the price of a nat of choices, and after how many it has halved
# Nats. Choices beyond a law's, and beyond so many for each weight, make nothing cheaper. Without the first,
# a spare weight in a law would pay for itself.
LAW_CHOICES, CHOICES_A_WEIGHT = 45.0, 5.0
USUAL_COST, LUCK = 2.5, 5.0  # nats for a node or a weight, and what a tree may save on that


class DescriptionLength(NamedTuple):
    evaluator: Evaluator
    decay: float
    choice_cost: float  # multiplies the nats of the structure

    def charged(self, error: float, nats: float) -> float:
        sample = self.evaluator.sample
        if sample.loss.noise_power is None:
            return error + nats / sample.count
        return error * math.exp(min(sample.loss.noise_power * nats / sample.count, 200))

    def expected_errors(self, trees: Sequence[Tree]) -> list[float]:
        """The leave-one-out errors, in the target's units."""
        unit = self.evaluator.sample.error_unit
        return [found.left_out_error * unit for found in self.evaluator.ask(tasks.weigh, trees, self.decay)]

    def risks(self, trees: Sequence[Tree], scores: Sequence[Score]) -> list[float]:
        unit, evidence = self.evaluator.sample.error_unit, self.evaluator.ask(tasks.weigh, trees, self.decay)
        risks = (
            self.charged(found.left_out_error * unit, self._nats(found, score))
            for found, score in zip(evidence, scores, strict=True)
        )
        most = self._most_weights()
        return [
            risk if risk < WORST and score.n_weights <= most else WORST
            for risk, score in zip(risks, scores, strict=True)
        ]

    def _most_weights(self) -> float:
        """A factor that is 0 fits all the rows whose target is 0, and weights can pass through the others."""
        count = self.evaluator.sample.count
        n_zeros = round(count * self.evaluator.dataset.zero_share)
        return max(count - n_zeros - 1, 2) if n_zeros > 1 else math.inf

    def _nats(self, found: tasks.Evidence, score: Score) -> float:
        """A linear term only has to name its input. All other choices are made among very many."""
        n_inputs, n_linear = len(self.evaluator.dataset.inputs), score.n_linear
        naming = n_linear * math.log(n_inputs) - math.lgamma(min(n_linear, n_inputs) + 1)
        # A constant's order of magnitude is one of those between the noise's and the target's.
        magnitude = math.log(1 + math.log1p(1 / (found.left_out_error + 1e-300)) / 2)
        plain = min(n_linear + self.evaluator.dataset.root.arity, score.n_weights)
        choices = self.choice_cost * (found.structure - naming - n_linear * NODE_COST)
        choices = max(choices + (score.n_weights - plain) * magnitude, 0)
        # A formula that has needed many fitted parts is the likelier to need one more.
        earned = min(choices + 1e-9, max(CHOICES_A_WEIGHT * score.n_weights, LAW_CHOICES)) / SATURATION
        discounted = FIRST_PRICE * choices * math.log1p(earned) / earned
        # A choice is fitted to the rows too, and counts for more the fewer are left to testify.
        count = self.evaluator.sample.count
        discounted *= count / max(count - score.n_weights, 1)
        return found.precision + plain * magnitude + naming + discounted

    def could_beat(self, score: Score, rival: Entry) -> bool:
        """A guess from the training error, which spares most trees the work of their risk."""
        extra = score.n_weights + score.n_units - rival.score.n_weights - rival.score.n_units
        exact = self.evaluator.sample.exact_error
        return self.charged(max(score.error, exact), USUAL_COST * extra - LUCK) < max(
            rival.score.error, exact
        )
