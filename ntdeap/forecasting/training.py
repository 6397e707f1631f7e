"""From recordings to a forecaster: draft it with and without the calendar, hold the contest, and backtest."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, require_count
from ntdeap.forecasting.baselines import FOLD_ORIGINS, autoregressions, fit_lines, simple_rules, with_logs
from ntdeap.forecasting.effects import Effects, find_effects, fit_effects
from ntdeap.forecasting.fitted import Fitted
from ntdeap.forecasting.history import History, Indices, Lag, spaced
from ntdeap.forecasting.plan import MARGIN, SIMULATED_STEPS, Contender, FitSettings, Plan, make_plan
from ntdeap.forecasting.preprocessing import Adjusted, Preprocessing, adjusted, find_season
from ntdeap.forecasting.recordings import Recording, join, time_step
from ntdeap.forecasting.recursion import Recursion, measure_spread, noise_factors, own_noise
from ntdeap.forecasting.selection import compete
from ntdeap.parallel.blas import one_blas_thread

SPREAD_STEPS, ORIGINS = 48, 512
FEWEST_LAUNCHED, LAUNCH_SHARE = 24, 0.1  # the rows after a launch, and the share of the late values before it
SIZE_RATIO = 1.5  # recordings whose sizes or steps differ by more are scaled, unless that fits clearly worse
SCALING_MARGIN = 0.05  # in log RMS error


class SeriesDraft:
    """One way to prepare a series, with the plan, the line and the simple rules that follow from it."""

    def __init__(
        self, recordings: Sequence[Recording], raw: History, settings: FitSettings, effects: list[Effects]
    ) -> None:
        self.cycles = {season for r in recordings if r.calendar for season in r.calendar.seasons}
        unclean, finds_outliers = adjusted(recordings, raw, effects, 0), not settings.keep_outliers
        season = settings.season or find_season(unclean.history, self.cycles)
        prepared = unclean.cleaned(season, finds_outliers)
        # A gross outlier hides the season, and the season hides lesser ones, so each is found twice.
        is_doubtful = prepared.outliers and not settings.season
        if is_doubtful and (again := find_season(prepared.history, self.cycles)) != season:
            season, prepared = again, unclean.cleaned(again, finds_outliers)
        plan, floors = make_plan(prepared.history, season, settings), _floors(prepared.lowest, settings.floor)
        self.prepared = prepared.scaled() if (scales := _needs_scaling(plan, prepared)) else prepared
        first, *others = (r.calendar.closures if r.calendar else {} for r in recordings)
        closures = first if all(other == first for other in others) else None
        self.steps = Preprocessing(floors, True, finds_outliers, scales, (), closures, effects)
        history = replace(self.prepared.history, names=self.steps.variables(raw.names, raw.n_targets))
        self.plan = plan = with_logs(replace(plan, history=history))
        self.line, *undamped = autoregressions(plan)
        self.periods = {1, season, *(self.cycles if settings.season != 1 else ())}
        lags = [period for period in self.periods if settings.lags is None or Lag(0, period) in plan.terms]
        rules = [*simple_rules(plan, lags, self.line.stages), *undamped]
        self.rules = [rule for rule in rules if rule.stages[1.0].model.n_weights <= plan.max_weights]

    def forecasts(self, recursion: Recursion, origins: Indices, steps: int) -> Floats:
        """In the series' own terms."""
        paths = recursion.run(self.plan.history, origins, steps)
        return self.prepared.restored(paths, origins[:, None] + np.arange(steps))

    def beside_outcomes(self, forecasts: Floats, origins: Indices) -> Floats:
        """Such forecasts and what followed, both in their recordings' sizes."""
        ahead, sizes = np.arange(forecasts.shape[1]), self.prepared.sizes[self.plan.history.owner[origins]]
        outcomes = self.prepared.restored(self.plan.outcomes(origins, len(ahead)), origins[:, None] + ahead)
        return np.array([forecasts, outcomes]) / np.where(sizes > 0, sizes, 1)[:, None]


def best_draft(recordings: Sequence[Recording], raw: History, settings: FitSettings) -> SeriesDraft:
    """With the calendar, if its effects on the earlier rows hold on the held-out ones."""
    step = min(recording.calendar.days if recording.calendar else 0 for recording in recordings)
    if (country := settings.holidays) is not None and not (0 < step <= 1 and country):
        raise NtdeapError("holidays need a code like US, and dates that are at most a day apart")
    plain = SeriesDraft(recordings, raw, settings, [])
    if not (country or (step and settings.season != 1 and settings.lags is None)):
        return plain
    # Lags of up to a week follow a cycle whose shape drifts. Longer cycles are left to the calendar.
    week = max(round(7 / step), 1)
    season = settings.season or min(plain.plan.season, week)
    dates = np.concatenate([recording.dates(len(recording.values)) for recording in recordings])
    plan, table = make_plan(raw, season, settings), pd.DataFrame(raw.targets, [raw.owner, dates])
    earlier = table[~raw.filled & (plan.share < plan.cut)]
    effects = [find_effects(earlier[k], step, country or "") for k in table]
    if not any(each.tables for each in effects):
        return plain
    dated = SeriesDraft(recordings, raw, replace(settings, season=season), effects)
    origins = spaced(np.intersect1d(plan.rows(plan.cut), plain.plan.rows(plain.plan.cut)), FOLD_ORIGINS)
    steps = max(dated.plan.steps, min(week, SIMULATED_STEPS))
    runs = (draft.forecasts(draft.line.stages[draft.plan.cut], origins, steps) for draft in (dated, plain))
    ours, theirs = (dated.plan.log_error(*dated.beside_outcomes(run, origins)) for run in runs)
    # The effects grow stale over the held-out rows, unlike lags, so beside a season they need only keep up.
    if not country and theirs - ours <= (-plan.margin if plain.plan.season in plain.cycles else MARGIN):
        return plain
    effects = [fit_effects(each, table[k][~dated.plan.history.filled])[0] for k, each in enumerate(effects)]
    dated.steps = dated.steps._replace(effects=effects)
    return dated


def _floors(lowest: Floats, floor: Any) -> list[float | None]:
    """Under "auto", 0 for each target that was never negative in most recordings."""
    if isinstance(floor, str) and floor == "auto":
        return [0.0 if share >= 0.5 else None for share in (lowest >= 0).mean(axis=0)]
    if floor is not None and (type(floor) is bool or not (isinstance(floor, Real) and math.isfinite(floor))):
        raise NtdeapError(f'floor must be "auto", None or a number, not {floor!r}')
    if floor is not None and lowest.min() < floor:
        raise NtdeapError(f"the series falls to {lowest.min():g}, below the floor of {floor:g}")
    return [None if floor is None else float(floor)] * lowest.shape[1]


def _needs_scaling(plan: Plan, prepared: Adjusted) -> bool:
    """Shops of different sizes do. Runs of one machine, driven gently and hard, do not.

    A driven system is simulated from a short history, so it is scaled only if a few values tell the largest
    recording from the smallest, and if that fits clearly better.
    """
    history, scaled, rows = plan.history, prepared.scaled(), plan.rows(most=20_000)
    if not any((x.max(axis=0) > SIZE_RATIO * x.min(axis=0)).any() for x in (scaled.sizes, history.swings)):
        return False
    ends = np.array([np.quantile(history.targets[own], [0.1, 0.9], axis=0) for own in history.recordings])
    if history.is_driven and (ends[:, 0].max(axis=0) <= np.abs(ends).max(axis=1).min(axis=0)).all():
        return False

    def log_error(way: Adjusted) -> float:
        """Of the best line, as a mean over the recordings, so that the small count as much as the large."""
        owners, own = history.owner[rows], replace(plan, history=way.history)
        X, y = own.table(rows)
        misses = ((y - X @ line.slopes - line.constant) * way.sizes[owners] for line in fit_lines(own, rows))
        squares = (pd.DataFrame(each**2).groupby(owners).mean().to_numpy() for each in misses)
        return min(np.log(each + 1e-300).mean() / 2 for each in squares)

    return bool(log_error(prepared) - log_error(scaled) > SCALING_MARGIN * (1 if history.is_driven else -1))


def train(
    recordings: Sequence[Recording], targets: Sequence[str], inputs: Sequence[str], settings: FitSettings
) -> tuple[Fitted, Adjusted, bool]:
    """The forecaster, the series as it was learnt from, and whether Ctrl-C cut the search short."""
    recordings = [_since_launch(*recordings)] if len(recordings) == 1 and not inputs else recordings
    raw, step = join(recordings, [*targets, *inputs], len(targets)), time_step(recordings)
    if min(raw.lengths) < 2:
        shape = f", and this has one row of {len(targets)} columns" * (len(targets) > 1)
        raise NtdeapError(f"a series needs more than one value{shape}")
    require_count("season", settings.season or 1, 1, min(raw.lengths) - 1)
    with one_blas_thread():
        draft = best_draft(recordings, raw, settings)
        plan, steps = draft.plan, draft.steps
        choice, final, interrupted = compete(plan, draft.line, draft.rules, settings)
        # The calendar's effects have seen the rows before the cut.
        errors, owners = _backtest(plan, choice, plan.cut if steps.effects else 0.0)
    if len(recordings) > 1:
        noise, counts = own_noise(final, plan.history)
        usual = np.exp(np.median(np.log(noise[counts[:, 0] > 0]), axis=0))
        errors /= noise_factors(noise, counts, usual)[owners, None]
        steps = steps._replace(noise=usual.tolist())
    spread, table = measure_spread(errors, plan.trending), _comparison(draft, choice.stages[plan.cut])
    fitted = Fitted(final, raw.names, plan.season, plan.horizon, spread, table, choice.linear, step, steps)
    return fitted, draft.prepared, interrupted


def _since_launch(recording: Recording) -> Recording:
    """Without the zeros before growth set in, which would bar logarithms."""
    values, unmeasured, future, calendar, first = recording
    start = int(np.flatnonzero((values <= 0).any(axis=1)).max(initial=-1)) + 1
    is_early = 0 < start <= len(values) - max(start, FEWEST_LAUNCHED) and values.min() == 0
    if is_early and (values[:start] < LAUNCH_SHARE * values[-len(values) // 4 :].min(axis=0)).all():
        return Recording(values[start:], unmeasured[start:], future, calendar, first + start)
    return recording


def _backtest(plan: Plan, choice: Contender, first: float) -> tuple[Floats, Indices]:
    """Each stage's errors from the origins up to the next stage, and the recording of each origin."""
    errors, owners, steps = [], [], max(plan.steps, SPREAD_STEPS)
    for start, end in pairwise(share for share in choice.stages if share >= first):
        origins, stage = plan.rows(start, end, ORIGINS), choice.stages[start]
        errors.append(stage.misses(stage.run(plan.history, origins, steps), plan.outcomes(origins, steps)))
        owners.append(plan.history.owner[origins])
    return np.concatenate(errors), np.concatenate(owners)


def _comparison(draft: SeriesDraft, chosen: Recursion) -> dict[str, Floats]:
    """RMS errors of shape (steps, targets), all from the same held-out origins."""
    plan, origins = draft.plan, draft.plan.rows(draft.plan.cut, most=ORIGINS)

    def run(recursion: Recursion) -> Floats:
        return draft.beside_outcomes(draft.forecasts(recursion, origins, plan.steps), origins)

    def repeat(period: int) -> Floats:
        rows = origins[:, None] - period + np.arange(plan.steps) % period
        return draft.beside_outcomes(draft.prepared.restored(plan.history.targets[rows], rows), origins)

    found = {"chosen": run(chosen), "linear": run(draft.line.stages[plan.cut])}
    if periods := [period for period in draft.periods if 1 < period <= plan.history.before[origins].min()]:
        found["seasonal naive"] = min(map(repeat, periods), key=lambda pair: plan.log_error(*pair))
    _, outcomes = found["naive"] = repeat(1)
    scarce = np.isnan(outcomes[..., 0]).mean(axis=0) > 0.75  # an error from so few origins would mislead
    reached = int(np.append(scarce, True).argmax())
    return {name: plan.rms_by_step(*pair)[:reached] * plan.spreads for name, pair in found.items()}
