"""The contenders that need no search: a blend of linear autoregressions, repeats and growth curves."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.fitting.surgeon import Surgeon
from ntdeap.forecasting.history import Indices, Lag, Terms
from ntdeap.forecasting.plan import Contender, Plan
from ntdeap.forecasting.recursion import Recursion
from ntdeap.trees import Input, pi, sigma

SMOOTHING, SEASONAL_SMOOTHING = 0.2, 0.6  # of the exponential smoothing that differences shrink towards
PENALTIES, USUAL_PENALTY = np.logspace(-14, 4, 55), 8.0
RECENCY = 1.5  # the power of its place by which a row counts towards the drift
DRIFT_SHRINKAGE = 3.0  # a drift whose square is this many times its variance is halved
PRUNING = 0.005  # the share of the one-step error that dropping weak lags may add
FIT_WORK = 4e6  # rows times lags squared; past it, only the latest rows are fitted
# The log and exp activations are exact from 0.001 to 4.8e8; values must start well inside that.
LOG_RANGE = 0.1, 1e6
# The log likelihood that logarithms must gain, without and with a season. Where no growing swings bear them
# out, they would turn a passing drift into lasting exponential growth.
LOG_EVIDENCE = 12.0, 1.0
FOLD_ORIGINS = 128
ONE_STEP_WEIGHT, BACKTEST_WEIGHT = 0.2, 0.8  # small, since a blend is safer than a pick
DAMPINGS = 1, 0.999, 0.997, 0.99, 0.97, 0.9, 0.7  # the last resort, 0, leaves no feedback at all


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
    columns, lags = np.array(form.features, int).reshape(-1, 2).T
    own = columns[:, None] == np.arange(n_targets)
    if form.spans:  # differences share one mean: the drift, mostly of late, or none for a drift in the slope
        recency = precision * np.arange(1, n_rows + 1) ** RECENCY
        centres = np.average(targets, axis=0, weights=recency) * (len(form.spans) == 1)
        input_centres = np.where(columns < n_targets, own @ centres, input_centres)
    roots = np.sqrt(precision)[:, None]
    inputs, targets = (inputs - input_centres) * roots, (targets - centres) * roots
    weights = _expected_weights(form.spans, lags[columns == 0], own)
    sizes = np.sqrt(np.square(inputs).mean(axis=0))
    varies = sizes > 1e-12 * (np.abs(X).max(axis=0) @ np.abs(form.basis))
    years, rest = np.divmod(lags, season) if season > 1 else (0, lags)
    priors = np.where(columns < n_targets, 1 / np.maximum(years, 1) / np.maximum(rest + (years > 0), 1), 0.5)
    scales = np.divide(priors, sizes, out=np.zeros(len(sizes)), where=varies)
    found, noise = _ridge(inputs * scales, targets - inputs @ weights)
    weights += found * scales[:, None]
    if form.spans:  # a drift is believed as far as it stands out from the noise
        variance = DRIFT_SHRINKAGE * noise / np.maximum(1 - (own * weights).sum(axis=0), 0.1) ** 2 / n_rows
        shrinkage = centres * variance / (centres**2 + variance + 1e-300)
        centres, input_centres = centres - shrinkage, input_centres - own @ shrinkage
    return Line(form.anchor + form.basis @ weights, centres - input_centres @ weights, noise)


def _expected_weights(spans: tuple[int, ...], lags: Indices, own: np.ndarray) -> Floats:
    """The weights with which a target's `own` differences would best mimic exponential smoothing."""
    shocks = _lag_polynomial({span: SMOOTHING if span == 1 else SEASONAL_SMOOTHING for span in spans})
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


def with_logs(plan: Plan) -> Plan:
    """In logarithms, if the swings of a trend or a season grow so that they make the data likelier."""
    targets, rows = plan.history.targets, _fitted_rows(plan, plan.cut)
    low, high = targets.min(axis=0), targets.max(axis=0)
    if not (plan.trending or plan.season > 1) or (low <= 0).any() or (high > low * LOG_RANGE[1] / 10).any():
        return plan
    units = np.where((low >= LOG_RANGE[0]) & (high <= LOG_RANGE[1]), 1, 10 ** np.floor(np.log10(low)))
    logged = replace(plan, log_units=tuple(units.tolist()))
    plain, logs = (min(np.log(x.noise + 1e-300).sum() for x in fit_lines(p, rows)) for p in (plan, logged))
    gain = (plain - logs) * len(rows) / 2 - np.log(targets[rows]).sum()
    return logged if gain > LOG_EVIDENCE[plan.season > 1] * len(units) else plan


def autoregressions(plan: Plan) -> list[Contender]:
    """Damped as little as keeps it from diverging; and then undamped, if it explodes before the cut too."""
    blends = dict(_blends(plan))
    lags = np.array([[term.lag * (term.column < plan.history.n_targets)] for term in plan.terms])

    def damped(share: float, rate: float) -> Recursion:
        """With every root of the recursion shrunk by `rate`, and the same mean of late."""
        line, X = blends[share]
        return line.with_slopes(line.slopes * rate**lags, X[len(X) // 2 :]).recursion(plan)

    least = next((rate for rate in DAMPINGS if not plan.diverges(damped(1.0, rate))), 0)
    rates = (least, 1) if least < 1 and plan.diverges(damped(plan.cut, 1)) else (least,)
    return [Contender({share: damped(share, rate) for share in blends}, True, rate > least) for rate in rates]


def _blends(plan: Plan) -> Iterator[tuple[float, tuple[Line, Floats]]]:
    """At each share, the forms' average and its rows. Each is weighted by how it has forecast until then."""
    history, origins = plan.history, np.zeros(0, np.intp)
    paths = np.zeros((len(forms_of(plan)), 0, plan.steps, history.n_targets))
    for start, end in pairwise([*_refit_shares(plan), 1.0]):
        lines, X = fit_lines(plan, rows := _fitted_rows(plan, start)), plan.table(rows)[0]
        outcomes, n_trials = plan.outcomes(origins, plan.steps, start), len(origins) / plan.steps**0.5
        one_step = np.array([np.log(line.noise + 1e-300).mean() / 2 for line in lines])
        errors = np.array([plan.log_error(path, outcomes) for path in paths])
        scores = ONE_STEP_WEIGHT * len(X) ** 0.5 * one_step + BACKTEST_WEIGHT * n_trials**0.5 * errors
        weights = np.exp(scores.min() - scores)
        blend = Line(*(np.average(part, 0, weights) for part in zip(*lines, strict=True)))
        yield start, (pruned(blend, plan, X), X)
        if len(fresh := plan.rows(start, end, FOLD_ORIGINS)):
            runs = [line.recursion(plan).run(history, fresh, plan.steps) for line in lines]
            origins, paths = np.append(origins, fresh), np.concatenate([paths, runs], axis=1)


def _refit_shares(plan: Plan) -> list[float]:
    """A short series has few held-out rows, so the linear backtest starts well before the cut."""
    shares, n_terms = np.unique(plan.share[plan.rows()]), len(plan.terms)
    n_refits = 0 if n_terms > 150 else 5 if len(plan.share) * n_terms < 10_000 else 2
    wanted = np.linspace(max(1 - 3 * (1 - plan.cut), shares[min(2, len(shares) - 1)]), plan.cut, n_refits)
    return sorted({*shares[np.searchsorted(shares, wanted[wanted < plan.cut])].tolist(), plan.cut, 1.0})


def _fitted_rows(plan: Plan, end: float) -> Indices:
    """The rows before `end`, latest last."""
    rows, most = plan.rows(end=end), max(int(FIT_WORK / len(plan.terms) ** 2), 3 * len(plan.terms))
    return rows[np.argsort(plan.share[rows], kind="stable")[-most:]]


def simple_rules(plan: Plan, periods: Collection[int], shares: Collection[float]) -> Iterator[Contender]:
    """Each is fitted on the rows before each of the `shares`. They read lags among the `periods` only."""
    history, longest = plan.history, plan.history.before[plan.rows(plan.cut)].min()
    # Outside inputs may rest for a while, and a rule that only carries on would then seem to explain them.
    for period, drifts in product(sorted(periods), (False, True)):
        if period <= longest and (period > 1 or not history.has_inputs):
            stages = {end: _repeat(plan, period, end if drifts else -np.inf) for end in shares}
            yield Contender(stages, linear=True)
    for degree in (1, 2) if 1 in periods and history.n_measured == 1 else ():
        stages = {end: _growth(plan, degree, end) for end in (plan.cut, 1.0)}
        if degree == 1 or not plan.diverges(stages[1.0]):
            yield Contender(stages, is_bold=True)


def _repeat(plan: Plan, period: int, end: float) -> Recursion:
    """The value one period before, with the median change over a period among the rows before `end`."""
    history, rows = plan.history, np.flatnonzero((plan.share < end) & (plan.history.before >= period))
    changes = history.targets[rows] - history.targets[rows - period]
    drifts: Floats = np.median(changes, axis=0) if len(rows) else np.zeros(history.n_targets)
    space = replace(plan, terms=tuple(Lag(k, period) for k in range(history.n_targets)), log_units=())
    parts = zip(np.eye(history.n_targets), drifts, strict=True)
    return space.recursion([sigma(*space.leaves(own), bias=x, free_bias=bool(x)) for own, x in parts])


def _growth(plan: Plan, degree: int, end: float) -> Recursion:
    """A change one way that is a polynomial of the level: exponential growth, or Bass's S curve.

    The level is regressed on the running sums of its powers, in which noise averages out.
    """
    space, seen = replace(plan, terms=(Lag(0, 1),), log_units=()), plan.share < end
    values, owners, tables = plan.history.targets[seen, 0], plan.history.owner[seen], []
    centre, scale = values.mean(), values.std() or 1.0
    for levels in np.split((values[:, None] - centre) / scale, np.flatnonzero(np.diff(owners)) + 1):
        powers = levels ** np.arange(degree + 1)
        table = np.hstack([powers.cumsum(axis=0) - powers, levels])
        tables.append(table - table.mean(axis=0))
    table, sign = np.vstack(tables), np.sign(values[-1] - values[0]) or 1.0
    constant, slope, *bends = sign * scale * np.linalg.lstsq(table[:, :-1], table[:, -1], rcond=None)[0]
    level = Input(0, 1.0, space.input_names[0], centre, scale, free_weight=False)
    parts = [level.replace(weight=slope, free_weight=True)], *(pi(level, level, weight=x) for x in bends)
    change = sigma(*parts, bias=constant, activation="relu", weight=sign, free_weight=False)
    return space.recursion([sigma(*space.leaves(np.ones(1)), change, free_bias=False)])
