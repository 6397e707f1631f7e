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
    for low, high in zip(edges, edges[2:], strict=False):  # they overlap by half, and never part equals
        first, end = np.searchsorted(predictions, low), np.searchsorted(predictions, high, "right")
        windows[predictions[(first + end) // 2]] = np.sort(scaled[first:end])
    quantiles = _quantiles([np.sort(scaled), *windows.values()], freedom)
    common, own = quantiles[0], quantiles[1:]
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
    ranks = sum(np.searchsorted(predictions, predictions, side) for side in ("left", "right")) / len(sizes)
    degree = min(len(sizes) // 12, 4)
    basis: Floats = np.polynomial.legendre.legvander(ranks - 1, degree).T.astype(float)
    used = np.tri(degree + 1)  # each model's terms
    if (predictions[0] > 0 or predictions[-1] < 0) and degree:
        basis = np.vstack([basis, np.log(np.abs(predictions / predictions[-1]))])
        used = np.block([[used, np.zeros((degree + 1, 1))], [np.eye(1, degree + 1), 1]])
    sizes = np.maximum(sizes / sizes.mean(), 1e-9)
    fits = _log_means(basis, used, sizes)
    deviances = 2 * np.sum(sizes * np.exp(-fits) + fits, axis=1)
    dispersion = max(np.mean((sizes * np.exp(-fits[deviances.argmin()]) - 1) ** 2), np.pi / 2 - 1)
    best = np.argmin(deviances / dispersion + TERM_COST * used.sum(axis=1))
    return knots, np.exp(fits[best, places[first]])


def _log_means(basis: Floats, used: Floats, sizes: Floats) -> Floats:
    """Gamma regression with a logarithmic link, by Fisher scoring, on each model's rows of the basis."""
    inverses = np.linalg.pinv(basis @ basis.T * used[:, None] * used[..., None], 1e-12, hermitian=True)
    fits = inverses @ (basis @ np.log(sizes)) @ basis + 1
    for _ in range(25):
        steps = np.einsum("mij,mj->mi", inverses, (sizes * np.exp(-fits) - 1) @ basis.T) @ basis
        fits += steps / np.maximum(lengths := np.abs(steps).max(axis=1, keepdims=True), 1)
        if lengths.max() < 1e-3:
            break
    return fits


def _quantiles(windows: list[Floats], freedom: float) -> Floats:
    """For each sorted window, its quantiles where rows lie beyond them, and Student's where few do."""
    shares, counts = special.ndtr(SCORES), np.array([[len(w)] for w in windows])
    # Weibull's positions: a new row falls below with that chance.
    observed = np.array([np.interp(shares * (len(w) + 1) - 1, np.arange(len(w)), w) for w in windows])
    student = special.stdtrit(freedom, shares) * np.sqrt([[w @ w / len(w)] for w in windows])
    beyond = counts * np.minimum(shares, 1 - shares)
    trust = beyond**2 / (beyond**2 + PRIOR_ROWS**2)
    # Where far more rows or far fewer lie beyond Student's quantile than should, it counts for nothing.
    below = np.array(list(map(np.searchsorted, windows, student)))
    chances = np.minimum(special.bdtr(below, counts, shares), special.bdtrc(below - 1, counts, shares))
    trust[(chances < REFUTED) & ((beyond >= 1) | (np.abs(observed) > np.abs(student)))] = 1
    blend, middle = trust * observed + (1 - trust) * student, len(SCORES) // 2
    # A tail that the rows have shown to be heavy is not taken back where they run out.
    lower = np.minimum.accumulate(blend[:, middle::-1], axis=1)[:, :0:-1]
    return np.hstack([lower, np.maximum.accumulate(blend[:, middle:], axis=1)])
