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
from ntdeap.fitting import costs

LAW_NOISE = 0.05  # the share of the variance that a law may leave
WHOLE_CYCLE = 0.9  # as a sample of the rows may measure it
USUAL_COST, LUCK = 2.5, 5.0  # nats for a node or a weight, and what a tree may save on that


class Criterion(NamedTuple):
    decay: float = 0.0
    choice_cost: float = 1.0  # multiplies the nats of the structure
    wariness: float = 0.5  # the highest power of the dispersion that multiplies an empirical formula's nats

    def risk(self, found: Evidence, score: Score, sample: Sample, dataset: Dataset) -> float:
        plain = score.n_weights - n_nonlinear(score, dataset)
        linear = _naming(score, dataset) + plain * _magnitude(found)
        nats = found.precision + linear + self.choices(found, score, sample, dataset)
        error = found.left_out_error * sample.error_unit
        if is_empirical(score, dataset):  # a close fit's uneven errors are misfit more than noise
            nats *= _dispersion(found, score, sample) ** min(unexplained(score, dataset), self.wariness)
            error *= reading_charge(score, dataset)
        risk = charged(error, nats, sample)
        if found.cycles < WHOLE_CYCLE:  # only a short law that fits closely can vouch for the wave's rest
            risk *= math.exp(min(score.n_weights * unexplained(score, dataset) ** 2, 200))
        # A factor that is 0 fits all the rows whose target is 0, and weights can pass through the others.
        n_zeros = round(sample.count * dataset.zero_share)
        most = max(sample.count - n_zeros - 1, 2) if n_zeros > 1 else math.inf
        return risk if risk < WORST and score.n_weights <= most else WORST

    def choices(self, found: Evidence, score: Score, sample: Sample, dataset: Dataset) -> float:
        """The nats of all but the linear terms, which only have to name their inputs."""
        structure = found.structure - _naming(score, dataset) - score.n_linear * costs.NODE
        nats = costs.CHOICE * max(
            self.choice_cost * structure + n_nonlinear(score, dataset) * _magnitude(found), 0
        )
        # A choice is fitted to the rows too, and counts for more the fewer are left to testify.
        return nats * sample.count / max(sample.count - score.n_weights, 1)


def reading_charge(score: Score, dataset: Dataset) -> float:
    """Many rows bear out gains too small to matter, so each weight also costs a share of the error."""
    return 1 + costs.READING * score.n_weights / dataset.values_a_row


def _naming(score: Score, dataset: Dataset) -> float:
    n_inputs = len(dataset.inputs)
    return score.n_linear * math.log(n_inputs) - math.lgamma(min(score.n_linear, n_inputs) + 1)


def _magnitude(found: Evidence) -> float:
    """A constant's order of magnitude is one of those between the noise's and the target's."""
    return math.log(1 + math.log1p(1 / (found.left_out_error + 1e-300)) / 2)


def _dispersion(found: Evidence, score: Score, sample: Sample) -> float:
    """How many times more its weights flatter a tree than they would if all rows were alike."""
    error = max(score.error, sample.exact_error, 1e-300)
    share = max(score.n_weights, 1) / max(sample.count, score.n_weights + 1, 2)
    even = share if sample.loss.noise_power is None else error * ((1 - share) ** -2 - 1)
    return min(max((found.left_out_error * sample.error_unit - error) / even, 1), 1e6)


def n_nonlinear(score: Score, dataset: Dataset) -> int:
    """The weights outside the linear terms and the intercepts."""
    return max(score.n_weights - score.n_linear - dataset.root.arity, 0)


def unexplained(score: Score, dataset: Dataset) -> float:
    """The share of the target's variance that a tree leaves."""
    return min(score.error / (dataset.variance or 1), 1)


def is_empirical(score: Score, dataset: Dataset) -> bool:
    """Whether it leaves too much to be taken for a law."""
    return dataset.loss.classifies or unexplained(score, dataset) > LAW_NOISE


def charged(error: float, nats: float, sample: Sample) -> float:
    """An error that is raised by what so many nats are worth on these rows."""
    if sample.loss.noise_power is None:
        return error + nats / sample.count
    return error * math.exp(min(sample.loss.noise_power * nats / sample.count, 200))


def could_beat(score: Score, rival: Score, sample: Sample) -> bool:
    """A guess from the training error, which spares most trees the work of their risk."""
    extra, exact = score.n_weights + score.n_units - rival.n_weights - rival.n_units, sample.exact_error
    return charged(max(score.error, exact), USUAL_COST * extra - LUCK, sample) < max(rival.error, exact)
