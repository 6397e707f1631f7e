"""The linear candidate: a blend of forms, weighted by their rolling-origin errors."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.forecasting.forms import Form, Space, log_units
from ntdeap.forecasting.history import Indices, reach_of, spaced
from ntdeap.forecasting.linear import Line, as_model, blend, damp, fit_line, linear_forms, prune
from ntdeap.forecasting.recursion import Recursion, diverges, log_error

FIT_WORK = 4e6  # rows times lags squared; past it, only the latest rows are fitted
# The log likelihood that logarithms must gain, without and with a season. Where no growing swings bear them
# out, they would turn a passing drift into lasting exponential growth.
LOG_EVIDENCE = 12.0, 1.0
FOLD_ORIGINS = 128
ONE_STEP_WEIGHT, BACKTEST_WEIGHT = 0.2, 0.8  # small, since a blend is safer than a pick
DAMPINGS = 1, 0.999, 0.997, 0.99, 0.97, 0.9, 0.7  # the last resort, 0, leaves no feedback at all


class Plan(NamedTuple):
    """What every candidate is judged by. Rows are held out from the share `cut` of each recording on."""

    season: int
    horizon: int
    steps: int  # those of the horizon that the held-out part is long enough to judge
    cut: float
    spreads: Floats
    max_weights: int
    simulates: bool  # whether `steps` are those of long runs, since no horizon was given


class Finalist(NamedTuple):
    """A forecaster to ship, and the same one as it was backtested."""

    final: Recursion
    stages: dict[float, Recursion]  # by the share of the series that each was fitted on
    logged: bool
    linear: bool
    is_bold: bool = False  # whether it foresees growth that speeds up or levels off


def fitted_rows(space: Space, end: float) -> Indices:
    """The rows before `end`, latest last."""
    rows, share = space.history.rows(reach := reach_of(space.terms), end=end), space.history.share(reach)
    most = max(int(FIT_WORK / len(space.terms) ** 2), 3 * len(space.terms))
    return rows[np.argsort(share[rows], kind="stable")[-most:]]


def with_logs(space: Space, plan: Plan) -> Space:
    """The space in logarithms, if the swings grow with the level so that they make the data likelier."""
    logged, rows = Space(space.history, space.terms, log_units(space.history)), fitted_rows(space, plan.cut)
    if not logged.log_units:
        return space

    def deviance(space: Space) -> float:
        X, y = space.table(rows)
        lines = [
            fit_line(form, X, y, plan.season, space.history.precision[rows])
            for form in linear_forms(space, plan.season)
        ]
        return min(np.log(line.noise + 1e-300).sum() for line in lines) * len(rows) / 2

    gain = deviance(space) - deviance(logged) - np.log(space.history.targets[rows]).sum()
    return logged if gain > LOG_EVIDENCE[plan.season > 1] * space.history.n_targets else space


def autoregress(space: Space, plan: Plan, shares: list[float]) -> tuple[list[Finalist], Form]:
    """Refit at each of the rising `shares`, which end with 1, on nothing but the rows before it.

    It also gives the form that was best before the cut.
    """
    history, terms, reach = space.history, space.terms, reach_of(space.terms)
    forms = linear_forms(space, plan.season)
    origins, paths = np.zeros(0, np.intp), np.zeros((len(forms), 0, plan.steps, history.n_targets))
    stages, best_form = {}, forms[0]
    for start, end in pairwise([*shares, 1.0]):
        X, y = space.table(rows := fitted_rows(space, start))
        lines = [fit_line(form, X, y, plan.season, history.precision[rows]) for form in forms]
        outcomes = history.outcomes(origins, plan.steps, reach, start)
        errors = np.array([log_error(path, outcomes, plan.spreads) for path in paths])
        weights = _weights(lines, len(X), errors, len(origins) / math.sqrt(plan.steps))
        stages[start] = prune(blend(lines, weights), space, X, plan.max_weights), X
        if start == plan.cut:
            best_form = forms[int(weights.argmax())]
        fresh = spaced(history.rows(reach, start, end), FOLD_ORIGINS)
        if len(fresh):
            runs = [Recursion(as_model(line, space), terms).run(history, fresh, plan.steps) for line in lines]
            origins, paths = np.append(origins, fresh), np.concatenate([paths, runs], axis=1)
    return _finalists(stages, space, plan), best_form


def _weights(lines: list[Line], n_rows: int, errors: Floats, n_trials: float) -> Floats:
    """A form's weight falls with its error, the faster the more independent trials there were."""
    one_step = np.array([np.log(line.noise + 1e-300).mean() / 2 for line in lines])
    scores = ONE_STEP_WEIGHT * math.sqrt(n_rows) * one_step + BACKTEST_WEIGHT * math.sqrt(n_trials) * errors
    weights = np.exp(scores.min() - scores)
    return weights / weights.sum()


def _finalists(stages: dict[float, tuple[Line, Floats]], space: Space, plan: Plan) -> list[Finalist]:
    """With every stage damped as little as keeps the last from diverging; and undamped, if all explode."""
    logged = bool(space.log_units)

    def damped(share: float, rate: float) -> Recursion:
        line, X = stages[share]
        return Recursion(as_model(damp(line, space, X, rate), space), space.terms)

    def explodes(share: float, rate: float) -> bool:
        return diverges(damped(share, rate), space.history, plan.horizon, logged)

    least = next((rate for rate in DAMPINGS if not explodes(1.0, rate)), 0)
    return [
        Finalist(damped(1.0, rate), {s: damped(s, rate) for s in stages if s < 1}, logged, True, rate > least)
        for rate in ((least, 1) if least < 1 and explodes(plan.cut, 1) else (least,))
    ]
