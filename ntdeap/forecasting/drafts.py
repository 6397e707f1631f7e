"""All that comes before the search: a series prepared with and without the calendar, and its linear model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.forecasting.autoregression import FOLD_ORIGINS, Finalist, Plan, autoregress, with_logs
from ntdeap.forecasting.contest import is_driven
from ntdeap.forecasting.effects import Effects, find_effects, refit_effects
from ntdeap.forecasting.forms import Form, Space
from ntdeap.forecasting.history import History, Indices, Terms, reach_of, spaced
from ntdeap.forecasting.outliers import Cleaned
from ntdeap.forecasting.patterns import Lags, choose_terms, has_trend
from ntdeap.forecasting.preprocessing import (
    Preprocessing,
    adjusted,
    choose_floors,
    clean_with_season,
    needs_scaling,
    scaled,
    shared_closures,
    sizes_of,
)
from ntdeap.forecasting.recordings import Recording
from ntdeap.forecasting.recursion import Recursion, log_error
from ntdeap.forecasting.rules import simple_rules
from ntdeap.forecasting.selection import MARGIN, margin_of

FEWEST_ROWS = 4
HELD_SHARE, HELD_ROWS = 0.2, 1000
DEFAULT_HORIZONS = 10, 24  # the season, kept within these
JUDGED_STEPS, SIMULATED_STEPS = 200, 1000


class Specification(NamedTuple):
    """What the user may settle; None leaves the lags, the season and the horizon to the series."""

    lags: Lags | None = None
    input_lags: Lags | Mapping[str, Lags] | None = None
    season: int | None = None
    horizon: int | None = None
    floor: float | str | None = "auto"
    keep_outliers: bool = False
    states: int | None = None
    holidays: str | None = None


class SeriesDraft(NamedTuple):
    """The space's targets are `sizes` times smaller than the series', and lack the `calendar`'s effects."""

    space: Space
    plan: Plan
    line: Finalist
    best_form: Form
    rules: list[Finalist]
    periods: set[int]  # the season and the cycles of the calendar
    trending: bool
    preprocessing: Preprocessing
    cleaned: Cleaned
    sizes: Floats
    calendar: Floats  # each row's factors and offsets

    @property
    def unadjusted(self) -> History:
        """The space's history, with the calendar's effects put back."""
        history = self.space.history
        return replace(history, values=history.targets * self.calendar[0] + self.calendar[1])

    def run(self, recursion: Recursion, origins: Indices, steps: int) -> Floats:
        """Forecasts of `unadjusted`."""
        rows = np.minimum(origins[:, None] + np.arange(steps), len(self.sizes) - 1)
        return (
            recursion.run(self.space.history, origins, steps) * self.calendar[0, rows]
            + self.calendar[1, rows]
        )


def best_draft(
    recordings: Sequence[Recording], history: History, specification: Specification, max_weights: int
) -> SeriesDraft:
    """With the calendar, if its effects on the earlier rows hold on the held-out ones."""
    step = min(r.calendar.days if r.calendar else 0 for r in recordings)
    if (country := specification.holidays) is not None and not (0 < step <= 1 and country):
        raise NtdeapError("holidays need a code like US, and dates that are at most a day apart")
    plain = _draft(recordings, history, specification, max_weights, [])
    if not (country or (step and specification.season != 1 and specification.lags is None)):
        return plain
    # The calendar gives the longer cycles, so lags are needed only for the shortest.
    cycle = min(plain.plan.season, round(1 / step) if step < 1 else 7 if step == 1 else 1)
    specification = specification._replace(season=specification.season or max(cycle, 1))
    terms = choose_terms(history, specification.season or 1, specification.lags, specification.input_lags)
    cut = _plan(history, terms, specification.season or 1, specification.horizon, max_weights).cut
    dates = np.concatenate([recording.dates(len(recording.values)) for recording in recordings])
    table = pd.DataFrame(history.targets, [history.owner, dates])
    earlier = table[~history.filled & (history.share(reach_of(terms)) < cut)]
    effects = [find_effects(earlier[k], step, country or "") for k in table]
    if not any(each.tables for each in effects):
        return plain
    dated = _draft(recordings, history, specification, max_weights, effects)
    # The effects grow stale over the held-out rows, unlike lags, so beside a season they need only keep up.
    has_season = plain.plan.season in {
        season for r in recordings if r.calendar for season in r.calendar.seasons
    }
    n_held = len(history.rows(reach_of(terms), cut))
    needed = -margin_of(n_held, dated.plan.steps) if has_season else MARGIN
    if not (country or _gain(dated, plain, min(round(7 / step), SIMULATED_STEPS)) > needed):
        return plain
    kept = table[~dated.cleaned.history.filled]
    effects = [refit_effects(each, kept[k]) for k, each in enumerate(effects)]
    return dated._replace(preprocessing=dated.preprocessing._replace(effects=effects))


def _draft(
    recordings: Sequence[Recording],
    raw: History,
    specification: Specification,
    max_weights: int,
    effects: Sequence[Effects],
) -> SeriesDraft:
    likely = {season for r in recordings if r.calendar for season in r.calendar.seasons}
    steps = Preprocessing(
        (), True, not specification.keep_outliers, closures=shared_closures(recordings), effects=effects
    )
    factors, offsets = steps.calendar_at(recordings, raw.n_targets)
    history = adjusted(raw, factors, offsets) if effects else raw
    cleaned, season = clean_with_season(history, specification.season, likely, steps.replaces_outliers)
    history, sizes = cleaned.history, np.ones(factors.shape)
    terms = choose_terms(history, season, specification.lags, specification.input_lags)
    plan = _plan(history, terms, season, specification.horizon, max_weights)
    values = raw.values.copy()  # in the series' own terms, with the outliers replaced
    values[history.filled, : raw.n_targets] = (history.targets * factors + offsets)[history.filled]
    cleaned = cleaned._replace(history=replace(history, values=values))
    steps = steps._replace(floors=choose_floors(cleaned.history, specification.floor))
    if needs_scaling(history, terms, season, is_driven(history)):
        history, sizes, steps = scaled(history), sizes_of(history)[history.owner], steps._replace(scaled=True)
        plan = _plan(history, terms, season, specification.horizon, max_weights)
    history = replace(history, names=steps.variables(history.names, history.n_targets))
    trending, space = has_trend(history, plan.cut), Space(history, terms)
    if trending or plan.season > 1:
        space = with_logs(space, plan)
    (line, *undamped), best_form = autoregress(space, plan, _refit_shares(history, terms, plan.cut))
    periods = {1, season, *(likely if specification.season != 1 else ())}
    lags = (
        periods if specification.lags is None else periods & {term.lag for term in terms if term.column == 0}
    )
    rules = [
        r for r in simple_rules(space, plan, lags, [*line.stages]) if r.final.model.n_weights <= max_weights
    ]
    rules += undamped
    calendar = np.stack([factors, offsets / np.where(sizes > 0, sizes, 1)])
    return SeriesDraft(
        space, plan, line, best_form, rules, periods, trending, steps, cleaned, sizes, calendar
    )


def _gain(dated: SeriesDraft, plain: SeriesDraft, week: int) -> float:
    """In log RMS error, over the horizon or a week, from the rows that both hold out."""
    history, steps = dated.unadjusted, max(dated.plan.steps, week)
    one, other = (history.rows(reach_of(draft.space.terms), draft.plan.cut) for draft in (dated, plain))
    origins = spaced(np.intersect1d(one, other), FOLD_ORIGINS)
    outcomes, units = history.outcomes(origins, steps), np.maximum(dated.sizes[origins, None], 1e-300)
    ours, theirs = (
        log_error(
            d.run(d.line.stages[d.plan.cut], origins, steps) * d.sizes[origins, None] / units,
            outcomes,
            dated.plan.spreads,
        )
        for d in (dated, plain)
    )
    return theirs - ours


def _plan(history: History, terms: Terms, season: int, horizon: int | None, max_weights: int) -> Plan:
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
    return Plan(int(season), int(horizon), steps, float(shares[-held]), spreads, max_weights, simulates)


def _refit_shares(history: History, terms: Terms, cut: float) -> list[float]:
    """A short series has few held-out rows, so the linear backtest starts well before the cut."""
    shares = np.unique(history.share(reach_of(terms))[history.rows(reach_of(terms))])
    first = max(1 - 3 * (1 - cut), shares[min(2, len(shares) - 1)])
    n_refits = 0 if len(terms) > 150 else 5 if len(history.values) * len(terms) < 10_000 else 2
    wanted = np.linspace(first, cut, n_refits)
    return sorted({*shares[np.searchsorted(shares, wanted[wanted < cut])].tolist(), cut, 1.0})
