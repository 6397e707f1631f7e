"""From a history to a forecaster: fit the candidates, backtest them, choose one and refit it."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, require_count, require_number
from ntdeap.forecasting.autoregression import Plan, autoregress, with_logs
from ntdeap.forecasting.contest import Finalist, compete, is_driven
from ntdeap.forecasting.fitted import Fitted
from ntdeap.forecasting.forms import Space
from ntdeap.forecasting.history import History, Indices, Terms, reach_of, spaced
from ntdeap.forecasting.intervals import forecast_errors, measure_spread
from ntdeap.forecasting.outliers import Cleaned
from ntdeap.forecasting.patterns import Lags, choose_terms, has_trend
from ntdeap.forecasting.preprocessing import (
    Preprocessing,
    choose_floors,
    clean_with_season,
    needs_scaling,
    noise_factors,
    own_noise,
    scaled,
    shared_closures,
)
from ntdeap.forecasting.recordings import Recording, join, time_step
from ntdeap.forecasting.recursion import Recursion, rms_by_step
from ntdeap.forecasting.search import FitBudget, Search
from ntdeap.forecasting.section import MAX_HORIZON

FEWEST_ROWS = 4
USUAL_STATES, MOST_STATES = 4, 16
HELD_SHARE, HELD_ROWS = 0.2, 1000
DEFAULT_HORIZONS = 10, 24  # the season, kept within these
JUDGED_STEPS, SIMULATED_STEPS, SPREAD_STEPS = 200, 1000, 48
ORIGINS = 512


class Specification(NamedTuple):
    """What the user may settle; None leaves the lags, the season and the horizon to the series."""

    lags: Lags | None = None
    input_lags: Lags | Mapping[str, Lags] | None = None
    season: int | None = None
    horizon: int | None = None
    floor: float | str | None = "auto"
    keep_outliers: bool = False
    states: int | None = None


class Trained(NamedTuple):
    fitted: Fitted
    cleaned: Cleaned
    interrupted: bool  # whether Ctrl-C cut the search short


def train(
    recordings: Sequence[Recording],
    targets: Sequence[str],
    inputs: Sequence[str],
    specification: Specification,
    budget: FitBudget,
    started: float,
) -> Trained:
    """`started` is a reading of `running_seconds`."""
    history, step = join(recordings, [*targets, *inputs], len(targets)), time_step(recordings)
    _check(history, specification, budget)
    n_states = (USUAL_STATES if specification.states is None else specification.states) * is_driven(history)
    likely = {season for r in recordings if r.calendar for season in r.calendar.seasons}
    with threadpools().limit(limits=1):  # the matrices are small, and threads would alter their last bits
        cleaned, season = clean_with_season(
            history, specification.season, likely, not specification.keep_outliers
        )
        history = cleaned.history
        terms = choose_terms(history, season, specification.lags, specification.input_lags)
        plan = _plan(history, terms, season, specification.horizon, budget)
        preprocessing = Preprocessing(
            choose_floors(history, specification.floor),
            fills_by_season=True,
            replaces_outliers=not specification.keep_outliers,
            scaled=bool(needs_scaling(history, terms, season)),
            closures=shared_closures(recordings),
        )
        if preprocessing.scaled:
            history = scaled(history)
            plan = _plan(history, terms, season, specification.horizon, budget)
        trending, space = has_trend(history, plan.cut), Space(history, terms)
        if trending or plan.season > 1:
            space = with_logs(space, plan)
        linear = autoregress(space, plan, _refit_shares(history, terms, plan.cut))
        line = Finalist(linear.stages.pop(1.0), linear.stages, bool(space.log_units))
        search = Search.choose(space, linear.best_form, plan, trending)
        choice, front, logbook, interrupted = compete(line, search, n_states, budget, started)
        errors, owners = _backtest(choice, history, reach_of(terms), max(plan.steps, SPREAD_STEPS))
    if len(recordings) > 1:
        noise, counts = own_noise(choice.final, history, choice.logged)
        usual = np.exp(np.median(np.log(noise[counts[:, 0] > 0]), axis=0))
        errors /= noise_factors(noise, counts, usual)[owners, None]
        preprocessing = preprocessing._replace(noise=usual.tolist())
    fitted = Fitted(
        choice.final.model.with_run(front, logbook),
        cleaned.history.names,
        choice.final.terms,
        plan.season,
        plan.horizon,
        measure_spread(errors, choice.logged, trending),
        _comparison(choice.stages[plan.cut], line.stages[plan.cut], history, plan),
        linear=choice is line,
        time_step=step,
        preprocessing=preprocessing,
        n_states=choice.final.n_states,
        warm_up=choice.final.warm_up,
    )
    return Trained(fitted, cleaned, interrupted)


@cache
def threadpools() -> ThreadpoolController:
    """Looking for the libraries takes longer than a short series' whole fit."""
    return ThreadpoolController()


def _check(history: History, specification: Specification, budget: FitBudget) -> None:
    if budget.max_time is not None:
        require_number("max_time", budget.max_time, 1e-6)
    if budget.seed is not None:
        require_count("the seed", budget.seed, 0)
    if min(history.lengths) < 2:
        shape = f", and this has one row of {history.n_targets} columns" * (history.n_targets > 1)
        raise NtdeapError(f"a series needs more than one value{shape}")
    require_count("max_weights", budget.weight_limit, history.n_targets)
    if specification.season is not None:
        require_count("season", specification.season, 1, min(history.lengths) - 1)
    if specification.states is not None:
        require_count("states", specification.states, 0, MOST_STATES)
    if specification.horizon is not None:
        require_count("horizon", specification.horizon, 1, MAX_HORIZON)


def _plan(history: History, terms: Terms, season: int, horizon: int | None, budget: FitBudget) -> Plan:
    """Unless a horizon is given, a driven series is judged as a simulation, by long runs."""
    simulates = horizon is None and is_driven(history)
    horizon = horizon or int(np.clip(season, *DEFAULT_HORIZONS))
    judged = SIMULATED_STEPS if simulates else horizon
    rows = history.rows(reach := reach_of(terms))
    shares = np.sort(history.share(reach)[rows])
    held = min(math.ceil(HELD_SHARE * len(rows)), max(HELD_ROWS, 5 * judged))
    if len(rows) < FEWEST_ROWS or shares[-held] == shares[0]:
        parts = f" in {len(history.lengths)} recordings" * (len(history.lengths) > 1)
        raise NtdeapError(f"{len(history.values)} values{parts} are too few for a lag of {reach}")
    steps = min(max(held, horizon) if simulates else JUDGED_STEPS, judged, max(history.lengths) - reach)
    seen = history.targets[history.share(reach) < shares[-held]]
    spreads = np.where(np.ptp(seen, axis=0) > 0, seen.std(axis=0), np.abs(seen[0]) + (seen[0] == 0))
    return Plan(
        int(season), int(horizon), steps, float(shares[-held]), spreads, budget.weight_limit, simulates
    )


def _refit_shares(history: History, terms: Terms, cut: float) -> list[float]:
    """A short series has few held-out rows, so the linear backtest starts well before the cut."""
    shares = np.unique(history.share(reach_of(terms))[history.rows(reach_of(terms))])
    first = max(1 - 3 * (1 - cut), shares[min(2, len(shares) - 1)])
    n_refits = 0 if len(terms) > 150 else 5 if len(history.values) * len(terms) < 10_000 else 2
    wanted = np.linspace(first, cut, n_refits)
    return sorted({*shares[np.searchsorted(shares, wanted[wanted < cut])].tolist(), cut, 1.0})


def _backtest(choice: Finalist, history: History, reach: int, steps: int) -> tuple[Floats, Indices]:
    """Each stage's errors from the origins up to the next stage, and the recording of each origin."""
    errors, owners = [], []
    for start, end in pairwise([*choice.stages, 1.0]):
        origins = spaced(history.rows(reach, start, end), ORIGINS)
        paths = choice.stages[start].run(history, origins, steps)
        errors.append(forecast_errors(paths, history.outcomes(origins, steps), choice.logged))
        owners.append(history.owner[origins])
    return np.concatenate(errors), np.concatenate(owners)


def _comparison(chosen: Recursion, line: Recursion, history: History, plan: Plan) -> dict[str, Floats]:
    """RMS errors of shape (steps, targets), all from the same held-out origins."""
    origins = spaced(history.rows(reach_of(line.terms), plan.cut), ORIGINS)
    outcomes = history.outcomes(origins, plan.steps)
    paths = {name: r.run(history, origins, plan.steps) for name, r in (("chosen", chosen), ("linear", line))}
    for name, period in ("seasonal naive", plan.season), ("naive", 1):
        if name == "naive" or 1 < period <= history.before[origins].min():
            paths[name] = history.targets[origins[:, None] - period + np.arange(plan.steps) % period]
    scarce = np.isnan(outcomes[..., 0]).mean(axis=0) > 0.75  # an error from so few origins would mislead
    reached = int(np.append(scarce, True).argmax())
    return {
        name: rms_by_step(p, outcomes, plan.spreads)[:reached] * plan.spreads for name, p in paths.items()
    }
