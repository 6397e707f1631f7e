"""What keeps a model sane on rows unlike those it saw: the bound in an empirical formula."""

import math
from dataclasses import replace

import numpy as np

from ntdeap.core.loss import LEAST_SHARE
from ntdeap.core.problem import Floats
from ntdeap.core.score import Score
from ntdeap.engine.dataset import Dataset, bounds_of
from ntdeap.engine.risk import is_empirical, n_nonlinear, unexplained
from ntdeap.model.fitted import Model
from ntdeap.model.prediction import predict
from ntdeap.trees import Input

DOUBTFUL_WEIGHTS = 4  # this many weights outside the linear terms halve the margin
MARGIN, WIDEST_MARGIN = 0.05, 1.0  # in target ranges: of the most doubtful bound, and of any worth stating
FAR_MARGIN = 10.0  # of a bound that is only there to keep the sign
LAW_CONSTANTS, LAW_MENTIONS = 6, 16  # outside its linear terms, a law has no more constants or inputs
PROBES, EDGE = 512, 0.05  # made-up rows, and the share of a column that shows how far its range may stretch
WILD = 1.0  # in target ranges beyond the target's own; a straight line stays within that on the probes


def with_bound(model: Model, score: Score, dataset: Dataset, seen: Floats) -> Model:
    """An empirical formula is held near the target's range if it runs wild near its rows, and to its sign.

    `seen` are its outputs on the training rows, where only the sign may bind.
    """
    n_inner, n_outputs = n_nonlinear(score, dataset), dataset.root.arity
    # An exact law can be trusted far beyond the data; a noisy fit or an elaborate curve cannot.
    doubt = math.sqrt(max(unexplained(score, dataset), 1e-12)) * (1 + n_inner / DOUBTFUL_WEIGHTS)
    margin = MARGIN / min(doubt, 1)
    mentions = sum(isinstance(node, Input) for node in model.tree) - score.n_linear
    is_long = n_inner > LAW_CONSTANTS * n_outputs or mentions > LAW_MENTIONS * n_outputs
    is_elaborate = is_long and margin <= WIDEST_MARGIN
    if not (model.used_inputs and (is_elaborate or is_empirical(score, dataset))):
        return model
    near, far = (predict(model.tree, rows) for rows in _probes(model, dataset))
    near, signs = np.vstack([near, seen]), _of_one_sign(dataset.target_bounds)
    if not _holds(_widened(dataset.target_bounds, WILD), np.vstack([near, far]) if is_elaborate else near):
        bounds = bounds_of(np.vstack([_widened(dataset.target_bounds, margin), seen]))
    elif not _holds(signs * LEAST_SHARE, near):
        bounds = _widened(dataset.target_bounds, FAR_MARGIN)
    else:
        return model
    bounds = _rounded_outwards(bounds.clip(*signs)).clip(*signs)
    outer = model.output_bounds
    return replace(model, output_bounds=bounds if outer is None else bounds.clip(*outer))


def _holds(bounds: Floats, outputs: Floats) -> bool:
    return bool(((bounds[0] <= outputs) & (outputs <= bounds[1])).all())


def _of_one_sign(bounds: Floats) -> Floats:
    """A target that never reaches 0 is not predicted to: it stops about half way there."""
    low, high = (np.array([float(f"{end / 2:.0e}") for end in ends]) for ends in bounds)
    return np.stack([np.where(low >= 0, low, -np.inf), np.where(high <= 0, high, np.inf)])


def _probes(model: Model, dataset: Dataset) -> tuple[Floats, Floats]:
    """Rows with one input from another row or a little out of its range; and rows mirrored in other rows."""
    X = dataset.raw_rows(PROBES)[0]
    random, (low, high) = np.random.default_rng(0), dataset.input_bounds

    def mirrored(far: Floats, mirror: Floats) -> Floats:
        """A column that is never negative stays so."""
        shrinks = (low >= 0) & (mirror < far)
        return np.where(shrinks, mirror * (mirror / np.where(shrinks, far, 1)), 2 * mirror - far)

    rows, others = X[random.integers(len(X), size=(2, PROBES))]
    beyond = mirrored(np.quantile(X, [EDGE, 1 - EDGE], axis=0), np.stack([low, high]))
    beyond[0] = np.minimum(beyond[0], dataset.input_reach[0])
    places, columns = np.arange(PROBES), random.choice(model.used_inputs, PROBES)
    stretched, swapped = rows.copy(), rows.copy()
    stretched[places, columns] = beyond[places % 2, columns]
    swapped[places, columns] = others[places, columns]
    return np.vstack([stretched, swapped]), mirrored(others, rows)


def _widened(bounds: Floats, margin: float) -> Floats:
    return bounds + np.array([[-margin], [margin]]) * (bounds[1] - bounds[0])


def _rounded_outwards(bounds: Floats) -> Floats:
    """To the second digit of their width, so that they print exactly."""
    ends = []
    for low, high in bounds.T.tolist():
        place = math.floor(math.log10(high - low or abs(high) or 1)) - 1
        steps = math.floor(low / 10.0**place), math.ceil(high / 10.0**place)
        ends.append([float(f"{count}e{place}") for count in steps])
    return np.array(ends).T
