"""Linear autoregressions that stay sober on a short series."""

from typing import NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.fitting.surgeon import Surgeon
from ntdeap.forecasting.forms import Form, Space, lag_polynomial, make_form
from ntdeap.forecasting.history import Lag
from ntdeap.model.fitted import Model
from ntdeap.trees import sigma

SMOOTHING, SEASONAL_SMOOTHING = 0.2, 0.6  # of the exponential smoothing that differences shrink towards
PENALTIES, USUAL_PENALTY = np.logspace(-14, 4, 55), 8.0
RECENCY = 1.5  # the power of its place by which a row counts towards the drift
DRIFT_SHRINKAGE = 3.0  # a drift whose square is this many times its variance is halved
PRUNING = 0.005  # the share of the one-step error that dropping weak lags may add


class Line(NamedTuple):
    """`y = constant + X @ slopes`, with the variance of its errors."""

    slopes: Floats
    constant: Floats
    noise: Floats


def linear_forms(space: Space, season: int) -> list[Form]:
    """Levels, changes, seasonal changes and changes in those, as far as the lags allow."""
    choices = [(), (1,), *([(season,), (1, season)] if season > 1 else [])]
    return [form for spans in choices if (form := make_form(space.terms, space.history.n_targets, spans))]


def fit_line(form: Form, X: Floats, y: Floats, season: int, precision: Floats) -> Line:
    """Ridge regression that trusts recent and seasonal lags most, with the penalty of greatest evidence."""
    inputs, targets = X @ form.basis, y - X @ form.anchor
    n_targets = y.shape[1]
    precision = precision / precision.mean()
    input_centres, centres = precision @ inputs / len(y), precision @ targets / len(y)
    columns = np.array([term.column for term in form.features], int)
    own = columns[:, None] == np.arange(n_targets)
    if form.spans:  # differences share one mean: the drift, mostly of late, or none for a drift in the slope
        centres = np.average(targets, axis=0, weights=precision * np.arange(1, len(y) + 1) ** RECENCY) * (
            len(form.spans) == 1
        )
        input_centres = np.where(columns < n_targets, own @ centres, input_centres)
    roots = np.sqrt(precision)[:, None]
    inputs, targets = (inputs - input_centres) * roots, (targets - centres) * roots
    weights = _expected_weights(form, n_targets)
    sizes = np.sqrt(np.square(inputs).mean(axis=0))
    varies = sizes > 1e-12 * (np.abs(X).max(axis=0) @ np.abs(form.basis))
    priors = [_prior_scale(term, season) if term.column < n_targets else 0.5 for term in form.features]
    scales = np.divide(priors, sizes, out=np.zeros(len(sizes)), where=varies)
    found, noise = _ridge(inputs * scales, targets - inputs @ weights)
    weights += found * scales[:, None]
    if form.spans:  # a drift is believed as far as it stands out from the noise
        variance = DRIFT_SHRINKAGE * noise / np.maximum(1 - (own * weights).sum(axis=0), 0.1) ** 2 / len(y)
        shrinkage = centres * variance / (centres**2 + variance + 1e-300)
        centres, input_centres = centres - shrinkage, input_centres - own @ shrinkage
    return Line(form.anchor + form.basis @ weights, centres - input_centres @ weights, noise)


def _prior_scale(term: Lag, season: int) -> float:
    years, rest = divmod(term.lag, season) if season > 1 else (0, term.lag)
    return 1 / (max(years, 1) * (rest + (years > 0)))


def _expected_weights(form: Form, n_targets: int) -> Floats:
    """The weights with which a target's own differences would best mimic exponential smoothing."""
    shocks = lag_polynomial({span: SMOOTHING if span == 1 else SEASONAL_SMOOTHING for span in form.spans})
    lags = np.array([term.lag for term in form.features if term.column == 0], int)
    covariances = np.pad(np.correlate(shocks, shocks, "full")[len(shocks) - 1 :], (0, lags.max(initial=0)))
    own = np.linalg.solve(covariances[np.abs(lags[:, None] - lags)], covariances[lags])
    weights = np.zeros((len(form.features), n_targets))
    for column in range(n_targets):
        weights[[term.column == column for term in form.features], column] = own
    return weights


def _ridge(inputs: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """The weights, and the variance of the errors to expect."""
    left, strengths, right = np.linalg.svd(inputs, full_matrices=False)
    along, n_rows = left.T @ targets, len(inputs)
    across = np.square(targets - left @ along).sum(axis=0)
    kept = PENALTIES[:, None] / (PENALTIES[:, None] + strengths**2)  # of each direction, in the residual
    evidence = -n_rows * np.log(across + kept @ along**2 + 1e-300) + np.log(kept).sum(axis=1)[:, None]
    # Very small and very large penalties need more evidence, which matters only when rows are few.
    distances = np.abs(np.log(PENALTIES / USUAL_PENALTY))[:, None]
    evidence -= distances**2 / (1 + distances / 4)
    best = evidence.argmax(axis=0)
    shrunk = strengths[:, None] / (strengths[:, None] ** 2 + PENALTIES[best])
    squares, freedom = across + np.square(kept[best].T * along).sum(axis=0), (1 - kept[best]).sum(axis=1)
    return right.T @ (shrunk * along), squares * n_rows / np.maximum(n_rows - freedom, 1) ** 2


def blend(lines: list[Line], shares: Floats) -> Line:
    """An average of linear autoregressions is another one."""
    return Line(*(np.tensordot(shares, part, 1) for part in zip(*lines, strict=True)))


def prune(line: Line, space: Space, X: Floats, max_weights: int) -> Line:
    """Drop the lags whose work the others can take over, and then more if `max_weights` demands it."""
    means, columns = X.mean(axis=0), np.array([term.column for term in space.terms])
    sizes = np.array([X[:, columns == column].std() or 1.0 for column in range(columns.max() + 1)])
    scaled, n_targets = (X - means) / sizes[columns], len(line.noise)
    # A large shift of level is among the cases to be matched, so that a trend is followed as before.
    moments = scaled.T @ scaled / len(X) + 100 * (columns[:, None] == columns)
    slopes, most = np.zeros_like(line.slopes), max(max_weights // n_targets - 1, 0)
    for k in range(n_targets):
        noise = line.noise[k] / sizes[k] ** 2 + 1e-11
        inverse = np.linalg.inv(moments + np.eye(len(means)) * noise)
        surgeon = Surgeon(line.slopes[:, k] * sizes[columns] / sizes[k], inverse)
        allowance, kept = PRUNING * noise, np.ones(len(means), bool)
        while kept.any():
            costs = np.where(kept, surgeon.saliencies(), np.inf)
            weakest = int(costs.argmin())
            allowance -= costs[weakest]
            if allowance < 0 and kept.sum() <= most:
                break
            surgeon.pin(weakest)
            kept[weakest] = False
        slopes[:, k] = kept * surgeon.values * sizes[k] / sizes[columns]
    return Line(slopes, line.constant + means @ (line.slopes - slopes), line.noise)


def damp(line: Line, space: Space, X: Floats, rate: float) -> Line:
    """Shrink every root of the recursion by `rate`, keeping the mean of its later fitted values."""
    own = np.array([term.lag * (term.column < len(line.noise)) for term in space.terms])
    slopes = line.slopes * rate ** own[:, None]
    return Line(slopes, line.constant + X[len(X) // 2 :].mean(axis=0) @ (line.slopes - slopes), line.noise)


def as_model(line: Line, space: Space) -> Model:
    parts = zip(line.slopes.T, line.constant, strict=True)
    return space.model([sigma(*space.leaves(slopes, free=True), bias=constant) for slopes, constant in parts])
