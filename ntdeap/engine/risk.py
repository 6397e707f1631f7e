"""The criterion that trees are chosen by: the length of a message that gives the tree and then the rows.

    nats = -log likelihood of the rows, at the leave-one-out error + the constants' digits + the structure

A tree's risk is that length put on the scale of an error, so that it equals the error once the rows are many.
"""

import math
from typing import NamedTuple

from ntdeap.core.score import WORST, Score
from ntdeap.engine.dataset import Dataset
from ntdeap.engine.sample import Sample
from ntdeap.engine.tasks import Evidence
from ntdeap.kernels.evidence import NODE_COST

FIRST_PRICE, SATURATION = 1.4, 22.0  # the price of a nat of choices, and after how many it has halved
# Nats. Choices beyond a law's, and beyond so many for each weight, make nothing cheaper. Without the first,
# a spare weight in a law would pay for itself.
LAW_CHOICES, CHOICES_A_WEIGHT = 45.0, 5.0
USUAL_COST, LUCK = 2.5, 5.0  # nats for a node or a weight, and what a tree may save on that


class Criterion(NamedTuple):
    decay: float = 0.0
    choice_cost: float = 1.0  # multiplies the nats of the structure

    def risk(self, found: Evidence, score: Score, sample: Sample, dataset: Dataset) -> float:
        nats = self._nats(found, score, sample, dataset)
        risk = charged(found.left_out_error * sample.error_unit, nats, sample)
        # A factor that is 0 fits all the rows whose target is 0, and weights can pass through the others.
        n_zeros = round(sample.count * dataset.zero_share)
        most = max(sample.count - n_zeros - 1, 2) if n_zeros > 1 else math.inf
        return risk if risk < WORST and score.n_weights <= most else WORST

    def _nats(self, found: Evidence, score: Score, sample: Sample, dataset: Dataset) -> float:
        """A linear term only has to name its input. All other choices are made among very many."""
        n_inputs, n_linear = len(dataset.inputs), score.n_linear
        naming = n_linear * math.log(n_inputs) - math.lgamma(min(n_linear, n_inputs) + 1)
        # A constant's order of magnitude is one of those between the noise's and the target's.
        magnitude = math.log(1 + math.log1p(1 / (found.left_out_error + 1e-300)) / 2)
        plain = min(n_linear + dataset.root.arity, score.n_weights)
        choices = self.choice_cost * (found.structure - naming - n_linear * NODE_COST)
        choices = max(choices + (score.n_weights - plain) * magnitude, 0)
        # A formula that has needed many fitted parts is the likelier to need one more.
        earned = min(choices + 1e-9, max(CHOICES_A_WEIGHT * score.n_weights, LAW_CHOICES)) / SATURATION
        discounted = FIRST_PRICE * choices * math.log1p(earned) / earned
        # A choice is fitted to the rows too, and counts for more the fewer are left to testify.
        discounted *= sample.count / max(sample.count - score.n_weights, 1)
        return found.precision + plain * magnitude + naming + discounted


def charged(error: float, nats: float, sample: Sample) -> float:
    """An error that is raised by what so many nats are worth on these rows."""
    if sample.loss.noise_power is None:
        return error + nats / sample.count
    return error * math.exp(min(sample.loss.noise_power * nats / sample.count, 200))


def could_beat(score: Score, rival: Score, sample: Sample) -> bool:
    """A guess from the training error, which spares most trees the work of their risk."""
    extra, exact = score.n_weights + score.n_units - rival.n_weights - rival.n_units, sample.exact_error
    return charged(max(score.error, exact), USUAL_COST * extra - LUCK, sample) < max(rival.error, exact)
