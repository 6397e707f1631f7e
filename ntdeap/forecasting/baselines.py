"""The contenders that need no search: a blend of linear autoregressions, repeats and growth curves."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.forecasting.history import History, Indices, Lag, Mask
from ntdeap.forecasting.linear import Line, fit_lines, forms_of, pruned
from ntdeap.forecasting.plan import Contender, Plan, Space
from ntdeap.forecasting.recursion import Recursion
from ntdeap.trees import Input, pi, sigma

FIT_WORK = 4e6  # rows times lags squared; past it, only the latest rows are fitted
# The log and exp activations are exact from 0.001 to 4.8e8; values must start well inside that.
LOG_RANGE = 0.1, 1e6
# The log likelihood that logarithms must gain, without and with a season. Where no growing swings bear them
# out, they would turn a passing drift into lasting exponential growth.
LOG_EVIDENCE = 12.0, 1.0
FOLD_ORIGINS = 128
ONE_STEP_WEIGHT, BACKTEST_WEIGHT = 0.2, 0.8  # small, since a blend is safer than a pick
DAMPINGS = 1, 0.999, 0.997, 0.99, 0.97, 0.9, 0.7  # the last resort, 0, leaves no feedback at all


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
            stages = {end: _repeat(history, period, (plan.share < end) & drifts) for end in shares}
            yield Contender(stages, linear=True)
    for degree in (1, 2) if 1 in periods and history.n_measured == 1 else ():
        stages = {end: _growth(history, degree, plan.share < end) for end in (plan.cut, 1.0)}
        if degree == 1 or not plan.diverges(stages[1.0]):
            yield Contender(stages, is_bold=True)


def _repeat(history: History, period: int, drifting: Mask) -> Recursion:
    """The value one period before, with the median change over a period among the `drifting` rows."""
    rows = np.flatnonzero(drifting & (history.before >= period))
    changes = history.targets[rows] - history.targets[rows - period]
    drifts: Floats = np.median(changes, axis=0) if len(rows) else np.zeros(history.n_targets)
    space = Space(history, tuple(Lag(column, period) for column in range(history.n_targets)), ())
    parts = zip(np.eye(history.n_targets), drifts, strict=True)
    return space.recursion([sigma(*space.leaves(own), bias=x, free_bias=bool(x)) for own, x in parts])


def _growth(history: History, degree: int, seen: Mask) -> Recursion:
    """A change one way that is a polynomial of the level: exponential growth, or Bass's S curve.

    The level is regressed on the running sums of its powers, in which noise averages out.
    """
    space, values = Space(history, (Lag(0, 1),), ()), history.targets[seen, 0]
    centre, scale, tables = values.mean(), values.std() or 1.0, []
    for rows in history.recordings:
        levels = (history.targets[rows][seen[rows]] - centre) / scale
        powers = levels ** np.arange(degree + 1)
        table = np.hstack([powers.cumsum(axis=0) - powers, levels])
        tables.append(table - table.mean(axis=0))
    table, sign = np.vstack(tables), np.sign(values[-1] - values[0]) or 1.0
    constant, slope, *bends = sign * scale * np.linalg.lstsq(table[:, :-1], table[:, -1])[0]
    level = Input(0, 1.0, space.input_names[0], centre, scale, free_weight=False)
    parts = [level.replace(weight=slope, free_weight=True)], *(pi(level, level, weight=x) for x in bends)
    change = sigma(*parts, bias=constant, activation="relu", weight=sign, free_weight=False)
    return space.recursion([sigma(*space.leaves(np.ones(1)), change, free_bias=False)])
