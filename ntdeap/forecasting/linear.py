"""Linear autoregressions that stay sober on a short series."""

from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.fitting.surgeon import Surgeon
from ntdeap.forecasting.history import Indices, Lag, Terms
from ntdeap.forecasting.plan import Plan
from ntdeap.forecasting.recursion import Recursion
from ntdeap.trees import sigma

SMOOTHING, SEASONAL_SMOOTHING = 0.2, 0.6  # of the exponential smoothing that differences shrink towards
PENALTIES, USUAL_PENALTY = np.logspace(-14, 4, 55), 8.0
RECENCY = 1.5  # the power of its place by which a row counts towards the drift
DRIFT_SHRINKAGE = 3.0  # a drift whose square is this many times its variance is halved
PRUNING = 0.005  # the share of the one-step error that dropping weak lags may add


class Differences(NamedTuple):
    """A regression of differences on earlier differences: `y - X @ anchor` on `X @ basis`."""

    spans: tuple[int, ...]  # the lags at which they are taken: (1, 12) is the change in the yearly change
    anchor: Floats
    basis: Floats
    features: Terms  # the first term of each column of the basis


class Line(NamedTuple):
    """`y = constant + X @ slopes`, with the variance of its errors."""

    slopes: Floats
    constant: Floats
    noise: Floats

    def with_slopes(self, slopes: Floats, X: Floats) -> "Line":
        """Its mean over these rows stays."""
        return Line(slopes, self.constant + X.mean(axis=0) @ (self.slopes - slopes), self.noise)

    def recursion(self, plan: Plan) -> Recursion:
        parts = zip(self.slopes.T, self.constant, strict=True)
        return plan.recursion([sigma(*plan.leaves(slopes, free=True), bias=bias) for slopes, bias in parts])


def forms_of(plan: Plan) -> list[Differences]:
    """Levels, changes, seasonal changes and changes in those, as far as the lags allow."""
    choices = [(), (1,), *([(plan.season,), (1, plan.season)] if plan.season > 1 else [])]
    forms = (_form(plan.terms, plan.history.n_targets, plan.history.n_measured, spans) for spans in choices)
    return list(filter(None, forms))


@lru_cache(maxsize=8)
def _form(terms: Terms, n_targets: int, n_measured: int, spans: tuple[int, ...]) -> Differences | None:
    """None if a measured column lacks the lags for a difference. The calendar's are read as they are."""
    polynomial, place = _lag_polynomial(dict.fromkeys(spans, 1.0)), {term: k for k, term in enumerate(terms)}
    shifts = np.flatnonzero(polynomial).tolist()

    def difference(column: int, lag: int, shifts: list[int]) -> np.ndarray | None:
        places = [place.get(Lag(column, lag + shift), -1) for shift in shifts]
        return None if -1 in places else np.bincount(np.array(places, int), polynomial[shifts], len(terms))

    anchors = [difference(column, 0, shifts[1:]) for column in range(n_targets)]
    every = {term: difference(*term, shifts if term.column < n_measured else [0]) for term in terms}
    usable = {term: weights for term, weights in every.items() if weights is not None}
    lost = {term.column for term in terms} - {term.column for term in usable}
    if anchors[0] is None or max(lost, default=0) >= n_targets:
        return None
    basis = np.reshape([*usable.values()], (-1, len(terms))).T
    return Differences(spans, -np.array(anchors, float).T, basis, tuple(usable))


def _lag_polynomial(factors: dict[int, float]) -> Floats:
    """The coefficients of the product of (1 - weight·B^span) over the spans and weights."""
    parts = ([1, *[0] * (span - 1), -weight] for span, weight in factors.items())
    return reduce(np.convolve, parts, np.ones(1))


def fit_lines(plan: Plan, rows: Indices) -> list[Line]:
    """One for each form. Rows are weighted to keep a noisy recording from drowning a quiet one."""
    (X, y), swings = plan.table(rows), plan.history.swings
    variances = np.square(swings / (swings.max(axis=0) + 1e-300)).mean(axis=1)
    precision = 1 / np.where(variances > 0, np.maximum(variances, 1e-6), 1)[plan.history.owner[rows]]
    return [_fit_line(form, X, y, plan.season, precision / precision.mean()) for form in forms_of(plan)]


def _fit_line(form: Differences, X: Floats, y: Floats, season: int, precision: Floats) -> Line:
    """Ridge regression that trusts recent and seasonal lags most, with the penalty of greatest evidence."""
    inputs, targets, (n_rows, n_targets) = X @ form.basis, y - X @ form.anchor, y.shape
    input_centres, centres = precision @ inputs / n_rows, precision @ targets / n_rows
    columns = np.array([term.column for term in form.features], int)
    own = columns[:, None] == np.arange(n_targets)
    if form.spans:  # differences share one mean: the drift, mostly of late, or none for a drift in the slope
        recency = precision * np.arange(1, n_rows + 1) ** RECENCY
        centres = np.average(targets, axis=0, weights=recency) * (len(form.spans) == 1)
        input_centres = np.where(columns < n_targets, own @ centres, input_centres)
    roots = np.sqrt(precision)[:, None]
    inputs, targets = (inputs - input_centres) * roots, (targets - centres) * roots
    weights, sizes = _expected_weights(form, own), np.sqrt(np.square(inputs).mean(axis=0))
    varies = sizes > 1e-12 * (np.abs(X).max(axis=0) @ np.abs(form.basis))
    priors = [_prior_scale(term, season) if term.column < n_targets else 0.5 for term in form.features]
    scales = np.divide(priors, sizes, out=np.zeros(len(sizes)), where=varies)
    found, noise = _ridge(inputs * scales, targets - inputs @ weights)
    weights += found * scales[:, None]
    if form.spans:  # a drift is believed as far as it stands out from the noise
        variance = DRIFT_SHRINKAGE * noise / np.maximum(1 - (own * weights).sum(axis=0), 0.1) ** 2 / n_rows
        shrinkage = centres * variance / (centres**2 + variance + 1e-300)
        centres, input_centres = centres - shrinkage, input_centres - own @ shrinkage
    return Line(form.anchor + form.basis @ weights, centres - input_centres @ weights, noise)


def _prior_scale(term: Lag, season: int) -> float:
    years, rest = divmod(term.lag, season) if season > 1 else (0, term.lag)
    return 1 / (max(years, 1) * (rest + (years > 0)))


def _expected_weights(form: Differences, own: np.ndarray) -> Floats:
    """The weights with which a target's `own` differences would best mimic exponential smoothing."""
    shocks = _lag_polynomial({span: SMOOTHING if span == 1 else SEASONAL_SMOOTHING for span in form.spans})
    lags = np.array([term.lag for term in form.features if term.column == 0], int)
    covariances = np.pad(np.correlate(shocks, shocks, "full")[len(shocks) - 1 :], (0, lags.max(initial=0)))
    best = np.linalg.solve(covariances[np.abs(lags[:, None] - lags)], covariances[lags])
    return own * np.resize(best, len(own))[:, None]  # the targets' features come first, all at the same lags


def _ridge(inputs: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """The weights, and the variance of the errors to expect."""
    left, strengths, right = np.linalg.svd(inputs, full_matrices=False)
    along, n_rows = left.T @ targets, len(inputs)
    across = np.square(targets - left @ along).sum(axis=0)
    kept = PENALTIES[:, None] / (PENALTIES[:, None] + strengths**2)  # of each direction, in the residual
    evidence = -n_rows * np.log(across + kept @ along**2 + 1e-300) + np.log(kept).sum(axis=1)[:, None]
    # Very small and very large penalties need more evidence, which matters only when rows are few.
    distances = np.abs(np.log(PENALTIES / USUAL_PENALTY))[:, None]
    best = (evidence - distances**2 / (1 + distances / 4)).argmax(axis=0)
    shrunk = strengths[:, None] / (strengths[:, None] ** 2 + PENALTIES[best])
    squares, freedom = across + np.square(kept[best].T * along).sum(axis=0), (1 - kept[best]).sum(axis=1)
    return right.T @ (shrunk * along), squares * n_rows / np.maximum(n_rows - freedom, 1) ** 2


def pruned(line: Line, plan: Plan, X: Floats) -> Line:
    """Drop the lags whose work the others can take over, and then more if `max_weights` demands it."""
    columns = np.array([term.column for term in plan.terms])
    sizes = np.array([X[:, columns == column].std() or 1.0 for column in range(columns.max() + 1)])
    scaled, slopes = (X - X.mean(axis=0)) / sizes[columns], np.zeros_like(line.slopes)
    # A large shift of level is among the cases to be matched, so that a trend is followed as before.
    moments = scaled.T @ scaled / len(X) + 100 * (columns[:, None] == columns)
    for k, noise in enumerate(line.noise / sizes[: len(line.noise)] ** 2 + 1e-11):
        inverse = np.linalg.inv(moments + np.eye(len(columns)) * noise)
        surgeon = Surgeon(line.slopes[:, k] * sizes[columns] / sizes[k], inverse)
        allowance, kept = PRUNING * noise, np.ones(len(columns), bool)
        while kept.any():
            costs = np.where(kept, surgeon.saliencies(), np.inf)
            allowance -= costs[weakest := int(costs.argmin())]
            if allowance < 0 and kept.sum() < plan.max_weights // len(line.noise):
                break
            surgeon.pin(weakest)
            kept[weakest] = False
        slopes[:, k] = kept * surgeon.values * sizes[k] / sizes[columns]
    return line.with_slopes(slopes, X)
