"""The size and shape of the noise, as they change with the prediction."""

import numpy as np
from scipy import special

from ntdeap.core.loss import Floats
from ntdeap.model.estimates import SCORES, Noise

KNOTS = 33
WINDOW_ROWS = 150  # fewer cannot show a tail of their own
MAX_WINDOWS = 8
PRIOR_ROWS = 2  # Student's quantile counts as much as this many rows beyond the observed one
REFUTED = 1e-3
TERM_COST = 4  # the fall in deviance that each term of the scale must earn


def learn_noise(predictions: Floats, errors: Floats, freedom: float, power: float = 0.0) -> Noise:
    """From residuals enlarged to the size of the noise, which have `freedom` degrees of freedom.

    Until they show otherwise, the noise grows as the prediction to the `power` that the loss assumes.
    """
    order = np.argsort(predictions, kind="stable")
    predictions, errors = predictions[order], errors[order]
    power *= bool(predictions[0] > 0 or predictions[-1] < 0)
    knots, scales = _scale_curve(predictions, np.abs(errors) / np.abs(predictions) ** power)
    scales *= np.abs(knots) ** power
    scaled = errors / np.interp(predictions, knots, scales)
    size = np.sqrt(np.mean(scaled**2))
    scales, scaled = scales * size * errors.any(), scaled / (size or 1)
    middle, growth = len(knots) // 2, 0.0
    if 0 < knots[middle] < knots[-1] and size:
        growth = float(np.clip(np.log(scales[-1] / scales[middle]) / np.log(knots[-1] / knots[middle]), 0, 1))
    return Noise(knots, scales, growth, *_local_quantiles(predictions, scaled, freedom))


def _local_quantiles(predictions: Floats, scaled: Floats, freedom: float) -> tuple[Floats, Floats]:
    """Windows of the sorted rows, and their quantiles, drawn to the common ones as far as chance explains."""
    count = int(np.clip(2 * len(scaled) // WINDOW_ROWS - 1, 1, 2 * MAX_WINDOWS - 1))
    edges = predictions[np.linspace(0, len(scaled) - 1, count + 2).astype(int)]
    windows = {}
    for low, high in zip(
        edges, edges[2:], strict=False
    ):  # they overlap by half; equal predictions stay together
        rows = slice(np.searchsorted(predictions, low), np.searchsorted(predictions, high, "right"))
        windows[float(np.median(predictions[rows]))] = np.sort(scaled[rows])
    common, own = _quantiles(scaled, freedom), np.array([_quantiles(w, freedom) for w in windows.values()])
    # James and Stein's factor, from how the shares of rows below the common quantiles vary between windows.
    shares = np.array([np.searchsorted(w, common) / len(w) for w in windows.values()])[:, np.abs(SCORES) <= 2]
    mean, sizes = shares.mean(axis=0), np.array([[len(w)] for w in windows.values()])
    ratio = np.mean((shares - mean) ** 2 * sizes / (mean * (1 - mean) + 1e-12))
    return np.array(list(windows)), common + (1 - 1 / max(ratio, 1)) * (own - common)


def _scale_curve(predictions: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """Mean `sizes` at some of the sorted predictions: level, a power of them, or a curve in their rank."""
    places = np.unique(np.linspace(0, len(sizes) - 1, KNOTS).round().astype(int))
    knots, first = np.unique(predictions[places], return_index=True)
    if not sizes.any():
        return knots, np.ones(len(knots))
    ranks = (
        np.searchsorted(predictions, predictions) + np.searchsorted(predictions, predictions, "right")
    ) / len(sizes)
    designs = [np.polynomial.legendre.legvander(ranks - 1, n) for n in range(min(len(sizes) // 12, 4) + 1)]
    if (predictions[0] > 0 or predictions[-1] < 0) and len(sizes) >= 12:
        designs.append(np.column_stack([np.ones(len(sizes)), np.log(np.abs(predictions))]))
    sizes = np.maximum(sizes / sizes.mean(), 1e-9)
    fits = [_log_means(design, sizes) for design in designs]
    deviances = np.array([2 * np.sum(sizes * np.exp(-fit) + fit) for fit in fits])
    dispersion = max(np.mean((sizes * np.exp(-fits[deviances.argmin()]) - 1) ** 2), np.pi / 2 - 1)
    best = np.argmin(deviances / dispersion + TERM_COST * np.array([design.shape[1] for design in designs]))
    return knots, np.exp(fits[best][places[first]])


def _log_means(design: Floats, sizes: Floats) -> Floats:
    """Gamma regression with a logarithmic link, by Fisher scoring."""
    inverse = np.linalg.pinv(design)
    fit = design @ (inverse @ np.log(sizes)) + 1
    for _ in range(25):
        step = design @ (inverse @ (sizes * np.exp(-fit) - 1))
        fit += step / max(np.abs(step).max(), 1)
    return fit


def _quantiles(scaled: Floats, freedom: float) -> Floats:
    """The observed quantiles where rows lie beyond them, and Student's where few do."""
    probabilities = special.ndtr(SCORES)
    observed = np.quantile(scaled, probabilities, method="weibull")  # a new row falls below with that chance
    student = special.stdtrit(freedom, probabilities) * np.sqrt(np.mean(scaled**2))
    beyond = len(scaled) * np.minimum(probabilities, 1 - probabilities)
    trust = beyond**2 / (beyond**2 + PRIOR_ROWS**2)
    # Where far more rows or far fewer lie beyond Student's quantile than should, it counts for nothing.
    below = np.searchsorted(np.sort(scaled), student)
    chances = (
        special.bdtr(below, len(scaled), probabilities),
        special.bdtrc(below - 1, len(scaled), probabilities),
    )
    trust[(np.minimum(*chances) < REFUTED) & ((beyond >= 1) | (np.abs(observed) > np.abs(student)))] = 1
    blend = trust * observed + (1 - trust) * student
    # A tail that the rows have shown to be heavy is not taken back where they run out.
    middle = len(blend) // 2
    return np.append(np.minimum.accumulate(blend[middle::-1])[:0:-1], np.maximum.accumulate(blend[middle:]))
