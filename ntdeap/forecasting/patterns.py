"""What a series shows before any model is fitted: its season, its trend and the lags worth offering."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from ntdeap.core.lags import checked_lags
from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, require_count, unknown_name
from ntdeap.forecasting.history import History, Lag, Terms

Lags = int | Iterable[int]
InputLags = Lags | Mapping[str, Lags]
MAX_TERMS, MOST_RECENT = 500, 25
LONGEST_SEASON, SEASON_ROWS = 400, 5000
# The deviance that a period needs: any period, a common one, and one that the dates suggest.
EVIDENCE, COMMON_EVIDENCE, CALENDAR_EVIDENCE = 16.0, 10.0, 2.0
LEAST_AUTOCORRELATION, COMMON_SEASONS = 0.2, {4, 7, 12, 24, 48, 52, 96, 168, 288, 365}
SHOCK = 2.0  # times the 90th percentile of the surprises
TREND_SHARE = 0.5  # of the variance


def find_season(history: History, likely: Collection[int] = ()) -> int:
    """The period whose phases differ most clearly in their means, or 1 if none does."""
    longest = max(history.lengths)
    periods = [n for n in range(2, LONGEST_SEASON + 1) if n * (2 if n in likely else 2.5) <= longest]
    if not periods:
        return 1
    columns = history.targets[history.recordings[history.lengths.index(longest)]][-SEASON_ROWS:].T
    rests = [_detrended(np.log(column) if column.min() > 0 else column) for column in columns]
    whitened = list(map(_whitened, rests))

    def recurs(period: int) -> bool:
        """A few cycles of a long period can look alike by chance, so it needs more than its deviance."""
        if period <= 12 or period in likely:
            return True
        autocorrelation = max(float(x[period:] @ x[:-period] / (x @ x + 1e-300)) for x in rests)
        # Outside inputs make slow swings of their own, which pass for a long season of no calendar.
        is_free = not history.has_inputs and 5 * period <= longest
        return autocorrelation > LEAST_AUTOCORRELATION and (period in COMMON_SEASONS or is_free)

    def margin(period: int, known: int) -> float:
        needed = COMMON_EVIDENCE if period in COMMON_SEASONS else EVIDENCE
        deviance = max(_deviance(x, period, known) for x in whitened)
        return deviance - (CALENDAR_EVIDENCE if period in likely else needed)

    season, periods = 1, list(filter(recurs, periods))
    while True:  # the clearest period may be a part of the season, as quarters are of a year
        margins = {n: margin(n, season) for n in periods if n % season == 0 and n > season}
        best = max(margins, key=margins.__getitem__, default=1)
        if margins.get(best, 0) <= 0:
            return season
        season = best


def _detrended(column: Floats) -> Floats:
    time = np.linspace(-1, 1, len(column))
    rest = (column - column.mean()) / (np.ptp(column) or 1)
    return rest - time * (time @ rest) / (time @ time)


def _whitened(rest: Floats) -> Floats:
    """Without the part of each value that carries over from the one before, and with shocks cut short."""
    rest = rest[1:] - rest[:-1] * max(float(rest[1:] @ rest[:-1]), 0) / (rest @ rest + 1e-300)
    rest = rest - np.median(rest)
    if (room := SHOCK * np.quantile(np.abs(rest), 0.9)) > 1e-9:
        rest = rest.clip(-room, room)
    return rest - rest.mean()


def _deviance(column: Floats, period: int, known: int) -> float:
    """About -2 log of the chance that noise would explain what `period` adds to a `known` part of it."""

    def unexplained(period: int) -> float:
        phases = np.arange(len(column)) % period
        return float(column @ column - np.sum(np.bincount(phases, column) ** 2 / np.bincount(phases)))

    before, added = unexplained(known), period - known
    if before < 1e-12:
        return 0.0
    ratio = -(len(column) - (period + known) / 2) * math.log(max(unexplained(period) / before, 1e-9)) / added
    return added * (ratio - 1 - math.log(ratio)) if ratio > 1 else 0.0


def has_trend(history: History, end: float) -> bool:
    """Whether a straight line explains much of some target, in the part of each recording before `end`."""
    parts = [history.targets[rows] for rows in history.recordings]
    shares = [
        [1 - _detrended(x).var() / (x / np.ptp(x)).var() if np.ptp(x) else 0.0 for x in early.T]
        for part in parts
        if len(early := part[: math.ceil(end * len(part))]) > 2
    ]
    return bool(shares) and np.mean(shares, axis=0).max() > TREND_SHARE


def choose_terms(history: History, season: int, lags: Lags | None, input_lags: InputLags | None) -> Terms:
    """The lags that were asked for; otherwise as many recent and seasonal ones as the length supports."""
    names, shortest = history.names[: history.n_measured], min(history.lengths)
    recent = 2 * len(history.values) ** (1 / 3) + 0.5 if season <= MOST_RECENT else MOST_RECENT
    recent = max(1, int(min(recent, shortest / 5, MOST_RECENT, 2 * MOST_RECENT / len(names))))
    if lags is None:
        years = range(1, min(max(int(0.4 * shortest / season), 1), 3) + 1) if season > 1 else ()
        seasonal = {year * season + after for year in years for after in range(min(recent, 3) + 1)}
        own = sorted({*range(1, recent + 1), *(lag for lag in seasonal if lag < shortest - 3)})
    else:
        own = sorted(checked_lags(lags, shortest))
    terms = [Lag(column, lag) for column in range(history.n_targets) for lag in own]
    outside = names[history.n_targets :]
    if input_lags is not None and not outside:
        raise NtdeapError("input lags are given, but there are no outside inputs")
    given: Any = input_lags if isinstance(input_lags, Mapping) else dict.fromkeys(outside, input_lags)
    for name in given.keys() - set(outside):
        raise unknown_name("outside input", name, outside)
    for column, name in enumerate(outside, history.n_targets):
        if (wanted := given.get(name)) is None:
            wanted = range(min(recent if lags is None else max(own), MOST_RECENT) + 1)
        terms += [Lag(column, lag) for lag in sorted(checked_lags(wanted, shortest, least=0))]
    require_count("the number of lags, over all columns,", len(terms), 1, MAX_TERMS)
    return *terms, *(Lag(column, 0) for column in range(len(names), len(history.names)))
