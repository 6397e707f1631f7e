"""What keeps a model sane on rows unlike those it saw: the bound on an empirical formula, or on logits."""

import math
from dataclasses import replace

import numpy as np

from ntdeap.core.loss import LEAST_SHARE
from ntdeap.core.problem import Floats
from ntdeap.core.score import Score
from ntdeap.engine.dataset import Dataset
from ntdeap.engine.risk import is_empirical, n_nonlinear, unexplained
from ntdeap.model.fitted import Model
from ntdeap.model.prediction import predict
from ntdeap.trees import Input

DOUBTFUL_WEIGHTS = 4  # this many weights outside the linear terms halve the margin
MARGIN, WIDEST_MARGIN = 0.05, 1.0  # in target ranges: of the most doubtful bound, and of any worth stating
LAW_CONSTANTS, LAW_MENTIONS = 6, 16  # outside its linear terms, a law has no more constants or inputs
PROBES, EDGE = 512, 0.05  # made-up rows, and the share of a column that shows how far its range may stretch
WILD = 1.0  # in target ranges beyond the target's own; a straight line stays within that on the probes


def with_bound(model: Model, score: Score, dataset: Dataset, seen: Floats) -> Model:
    """An empirical formula is held near the target's range if it runs wild near its rows, and to its sign.

    `seen` are its outputs on the training rows. They may be wild too, since no term chases an odd row.
    """
    n_inner, n_outputs = n_nonlinear(score, dataset), dataset.root.arity
    # An exact law can be trusted far beyond the data; a noisy fit or an elaborate curve cannot.
    doubt = min(math.sqrt(max(unexplained(score, dataset), 1e-12)) * (1 + n_inner / DOUBTFUL_WEIGHTS), 1)
    margin = MARGIN / doubt
    mentions = sum(isinstance(node, Input) for node in model.tree) - score.n_linear
    is_long = n_inner > LAW_CONSTANTS * n_outputs or mentions > LAW_MENTIONS * n_outputs
    is_elaborate = is_long and margin <= WIDEST_MARGIN
    if not (model.used_inputs and (is_elaborate or is_empirical(score, dataset))):
        return model
    near, far = (predict(model.tree, rows) for rows in _probes(model, dataset))
    near, signs = np.vstack([near, seen]), _of_one_sign(dataset.target_bounds)
    if not _holds(_widened(dataset.target_bounds, WILD), np.vstack([near, far]) if is_elaborate else near):
        bounds = _widened(dataset.target_bounds, margin) + doubt * _unproven(dataset.target_bounds, seen)
        bounds = _rounded_outwards(bounds.clip(*signs)).clip(*signs)
    elif not _holds(signs * LEAST_SHARE, near):
        bounds = signs
    else:
        return model
    outer = model.output_bounds
    return replace(model, output_bounds=bounds if outer is None else bounds.clip(*outer))


def with_logit_bound(model: Model, dataset: Dataset, seen: Floats) -> Model:
    """Labels on n rows cannot bear out odds far beyond n to 1, and one odd row can give a formula any."""
    most, has_labels = math.ceil(math.log(dataset.n_rows)) + 1.0, np.isin(dataset.raw_rows(PROBES)[1], [0, 1])
    if not (model.used_inputs and has_labels.all()):
        return model
    logits = np.vstack([predict(model.tree, _probes(model, dataset)[0]), seen])
    if (np.ptp(logits, axis=1) if dataset.root.arity > 1 else np.abs(logits)).max() <= most:
        return model
    ends = [[-most], [most if dataset.root.arity == 1 else math.inf]]
    return replace(model, output_bounds=np.tile(ends, dataset.root.arity))


def _holds(bounds: Floats, outputs: Floats) -> bool:
    return bool(((bounds[0] <= outputs) & (outputs <= bounds[1])).all())


def _unproven(bounds: Floats, seen: Floats) -> Floats:
    """The step from each end to the furthest prediction that more than one training row reaches."""
    return np.nanquantile(seen.clip(*bounds), [1 / len(seen), 1 - 1 / len(seen)], axis=0) - bounds


def _of_one_sign(bounds: Floats) -> Floats:
    """A target that never reaches 0 is not predicted to: it stops about half way there."""
    low, high = (np.array([float(f"{end / 2:.0e}") for end in ends]) for ends in bounds)
    return np.stack([np.where(low >= 0, low, -np.inf), np.where(high <= 0, high, np.inf)])


def _probes(model: Model, dataset: Dataset) -> tuple[Floats, Floats]:
    """Rows with one input from another row or a little out of its range; and rows mirrored in other rows."""
    X, used = dataset.raw_rows(PROBES)[0], list(model.used_inputs)
    random, (low, high) = np.random.default_rng(0), dataset.input_bounds[:, used]

    def mirrored(far: Floats, mirror: Floats) -> Floats:
        """A column that is never negative stays so."""
        shrinks = (low >= 0) & (mirror < far)
        return np.where(shrinks, mirror * (mirror / np.where(shrinks, far, 1)), 2 * mirror - far)

    rows, others = X[random.integers(len(X), size=(2, PROBES))]
    beyond = mirrored(np.quantile(X[:, used], [EDGE, 1 - EDGE], axis=0), np.stack([low, high]))
    beyond[0] = np.minimum(beyond[0], dataset.input_reach[0, used])
    places, picks = np.arange(PROBES), random.choice(len(used), PROBES)
    stretched, swapped, columns = rows.copy(), rows.copy(), np.take(used, picks)
    stretched[places, columns] = beyond[places % 2, picks]
    swapped[places, columns] = others[places, columns]
    rows[:, used] = mirrored(others[:, used], rows[:, used])
    return np.vstack([stretched, swapped]), rows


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
