"""What keeps a model sane on rows unlike those it saw: the bound in an empirical formula."""

import math
from dataclasses import replace

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.core.score import Score
from ntdeap.engine.dataset import Dataset
from ntdeap.model.fitted import Model
from ntdeap.model.prediction import predict
from ntdeap.trees import Input

DOUBTFUL_WEIGHTS = 4  # this many weights outside the linear terms halve the margin
MARGIN, WIDEST_MARGIN = 0.05, 1.0  # in target ranges: of the most doubtful bound, and of any worth stating
LAW_CONSTANTS, LAW_MENTIONS = 6, 16  # outside its linear terms, a law has no more constants or inputs
PROBES, EDGE = 512, 0.05  # made-up rows, and the share of a column that shows how far its range may stretch
WILD = 10.0  # times the target's variance; a straight line varies half as much on the probes


def with_bound(model: Model, score: Score, dataset: Dataset, seen: Floats) -> Model:
    """An elaborate and noisy formula that runs wild near its rows is held near the target's range.

    `seen` are its outputs on the training rows, where the bound never binds.
    """
    margin, n_outputs = MARGIN / _doubt(score, dataset), dataset.root.arity
    mentions = sum(isinstance(node, Input) for node in model.tree) - score.n_linear
    is_law = (
        _n_nonlinear(score, dataset) <= LAW_CONSTANTS * n_outputs and mentions <= LAW_MENTIONS * n_outputs
    )
    if is_law or margin > WIDEST_MARGIN or not _runs_wild(model, dataset):
        return model
    bounds = _around(dataset.target_bounds, margin, seen)
    low, high = dataset.target_bounds
    one_sign = np.where(low >= 0, 0, -np.inf), np.where(high <= 0, 0, np.inf)
    bounds = _rounded_outwards(_around(bounds.clip(*one_sign), 0, seen))
    return replace(model, output_bounds=_within(bounds, model.output_bounds))


def _n_nonlinear(score: Score, dataset: Dataset) -> int:
    return max(score.n_weights - score.n_linear - dataset.root.arity, 0)


def _doubt(score: Score, dataset: Dataset) -> float:
    """Up to 1. An exact law can be trusted far beyond the data; a noisy fit or an elaborate curve cannot."""
    unexplained = score.error / score.error_unit
    return min(math.sqrt(max(unexplained, 1e-12)) * (1 + _n_nonlinear(score, dataset) / DOUBTFUL_WEIGHTS), 1)


def _runs_wild(model: Model, dataset: Dataset) -> bool:
    """It is asked about rows mirrored in other rows, and rows with one input a little out of its range."""
    X, y, _ = dataset.raw_rows(PROBES)
    random, (low, high) = np.random.default_rng(0), dataset.input_bounds

    def mirrored(far: Floats, mirror: Floats) -> Floats:
        """A column that is never negative stays so."""
        shrinks = (low >= 0) & (mirror < far)
        return np.where(shrinks, mirror * (mirror / np.where(shrinks, far, 1)), 2 * mirror - far)

    rows, others = X[random.integers(len(X), size=(2, PROBES))]
    beyond = mirrored(np.quantile(X, [EDGE, 1 - EDGE], axis=0), np.stack([low, high]))
    stretched, columns = rows.copy(), random.choice(model.used_inputs, PROBES)
    stretched[np.arange(PROBES), columns] = beyond[np.arange(PROBES) % 2, columns]
    with np.errstate(all="ignore"):
        return not all(
            (
                np.square(predict(model.tree, probes) - y.mean(axis=0)).mean(axis=0) <= WILD * y.var(axis=0)
            ).all()
            for probes in (mirrored(others, rows), stretched)
        )


def _widened(bounds: Floats, margin: float) -> Floats:
    return bounds + np.array([[-margin], [margin]]) * (bounds[1] - bounds[0])


def _around(bounds: Floats, margin: float, seen: Floats) -> Floats:
    low, high = _widened(bounds, margin)
    return np.stack([np.minimum(low, seen.min(axis=0)), np.maximum(high, seen.max(axis=0))])


def _within(bounds: Floats, outer: Floats | None) -> Floats:
    return bounds if outer is None else bounds.clip(*outer)


def _rounded_outwards(bounds: Floats) -> Floats:
    """To the second digit of their width, so that they print exactly."""
    ends = []
    for low, high in bounds.T.tolist():
        place = math.floor(math.log10(high - low or abs(high) or 1)) - 1
        steps = math.floor(low / 10.0**place), math.ceil(high / 10.0**place)
        ends.append([float(f"{count}e{place}") for count in steps])
    return np.array(ends).T
