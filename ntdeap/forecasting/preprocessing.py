"""What is done to a series before a model sees it, in a fit and in a forecast alike."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from ntdeap.core.problem import Floats
from ntdeap.errors import count_of
from ntdeap.forecasting.effects import Effects
from ntdeap.forecasting.history import History, Indices, Mask
from ntdeap.forecasting.recordings import Recording, fill_gaps
from ntdeap.forecasting.times.calendars import Closures, spell

NAMED_OUTLIERS = 10
FEWEST_ROWS = 12
WINDOW = 7  # of the running medians, over steps and over seasons; it outvotes a run of three
THRESHOLD = 3.5  # times the 90th percentile of the remainders; nearly six deviations of normal noise
GAP = 1.5  # how many times larger the least outlier is than any other remainder, which a heavy tail lacks
MOST_SHARE, MOST_ANYWAY = 0.05, 3
LAST_VALUE_DISCOUNT = 1.5  # the trend is less sure at the end
LOG_ADVANTAGE = 0.8  # logarithms magnify dips towards 0, so without a season they must fit clearly closer
INPUT_LAGS = 10
LONGEST_SEASON, SEASON_ROWS = 400, 5000
# The deviance that a period needs: any period, a common one, and one that the dates suggest.
EVIDENCE, COMMON_EVIDENCE, CALENDAR_EVIDENCE = 16.0, 10.0, 2.0
LEAST_AUTOCORRELATION, COMMON_SEASONS = 0.2, {4, 7, 12, 24, 48, 52, 96, 168, 288, 365}
SHOCK = 2.0  # times the 90th percentile of the surprises


class Outlier(NamedTuple):
    recording: int
    time: Any
    column: str
    value: float
    replacement: float


class Adjusted(NamedTuple):
    """The `history` that a model sees. The calendar's three arrays may run on past its end."""

    recordings: Sequence[Recording]
    history: History
    factors: Floats
    offsets: Floats
    effects: Floats
    sizes: Floats  # that each recording's targets were divided by
    outliers: Sequence[Outlier] = ()

    def conversion(self, rows: Indices) -> tuple[Floats, Floats]:
        """The targets of these rows, times the first and plus the second, are the series' own."""
        sizes = self.sizes[self.history.owner.take(rows, mode="clip")]
        return sizes * self.factors.take(rows, 0, mode="clip"), self.offsets.take(rows, 0, mode="clip")

    def restored(self, targets: Floats, rows: Indices) -> Floats:
        factors, offsets = self.conversion(rows)
        return targets * factors + offsets

    @property
    def lowest(self) -> Floats:
        """Each recording's least measured targets."""
        history = self.history
        parts = zip(self.recordings, history.recordings, strict=True)
        measured = (own.values[~history.filled[rows], : history.n_targets] for own, rows in parts)
        return np.array([values.min(axis=0, initial=np.inf) for values in measured])

    def cleaned(self, season: int, finds_outliers: bool) -> "Adjusted":
        """With the gaps and any outliers filled along the trend and the season."""
        history, found = _cleaned(self.history, season, finds_outliers), []
        for number, (own, rows) in enumerate(zip(self.recordings, history.recordings, strict=True)):
            places = np.argwhere(history.unmeasured[rows] & ~self.history.unmeasured[rows])
            times = own.times(0, places[-1, 0] + 1) if len(places) else ()
            for place, k in places:
                new = self.restored(history.targets[rows.start + place], rows.start + place)[k]
                found.append(Outlier(number, times[place], history.names[k], own.values[place, k], new))
        return self._replace(history=history, outliers=found)

    def scaled(self) -> "Adjusted":
        """With each recording's targets divided by their mean size."""
        history, values = self.history, self.history.values.copy()
        sizes = np.array([np.abs(history.targets[rows]).mean(axis=0) for rows in history.recordings])
        values[:, : history.n_targets] /= np.where(sizes > 0, sizes, 1)[history.owner]
        return self._replace(history=replace(history, values=values), sizes=sizes)

    def notes(self, labels: Sequence[str]) -> list[str]:
        """One that names the outliers of each recording that has any."""
        notes, several = [], self.history.n_targets > 1
        for number, group in groupby(self.outliers, lambda outlier: outlier.recording):
            kind = "time" if self.recordings[number].calendar else "position"
            named = [f"{x.value:g} at {kind} {spell(x.time)}" + f" in {x.column!r}" * several for x in group]
            count = count_of(len(named), "outlier") + f" of {labels[number]}" * bool(labels[number])
            listed = ", ".join(named[:NAMED_OUTLIERS]) + " and more" * (len(named) > NAMED_OUTLIERS)
            notes.append(f"replaced {count} by what the trend and season suggest: {listed}")
        return notes


class Preprocessing(NamedTuple):
    """The steps that a fitted model asks for.

    `floors` has one entry for each target, as has `noise`: the usual one-step error, if there were several
    recordings. With `scaled`, each recording's targets are divided by their mean size. `closures` are None
    if the recordings differed in them. The calendar's `effects` on each target, if any, are taken out first.
    """

    floors: Sequence[float | None]
    fills_by_season: bool
    replaces_outliers: bool
    scaled: bool
    noise: Sequence[float]
    closures: Closures | None
    effects: list[Effects]

    def variables(self, names: Sequence[str], n_targets: int) -> tuple[str, ...]:
        """What the model calls the measured columns, and then the calendar's."""
        prefix = "scaled_" * self.scaled + "adjusted_" * bool(self.effects)
        targets = (prefix + name for name in names[:n_targets])
        pairs = zip(self.effects, (f"_on_{name}" * (n_targets > 1) for name in names), strict=False)
        effects = (f"{kind.replace(' ', '_')}_effect{on}" for each, on in pairs for kind in each.tables)
        return *targets, *names[n_targets:], *effects


def adjusted(recordings: Sequence[Recording], raw: History, effects: list[Effects], ahead: int) -> Adjusted:
    """With the calendar's effects taken out of the targets, and given columns of their own."""
    shape, sizes = (len(raw.values) + ahead, raw.n_targets), np.ones((len(recordings), raw.n_targets))
    if not effects:
        return Adjusted(recordings, raw, np.ones(shape), np.zeros(shape), np.zeros((shape[0], 0)), sizes)
    first, *others = (recording.dates(len(recording.values) + ahead) for recording in recordings)
    tables, multiplies = [each.at(first.append(others)) for each in effects], [e.multiplies for e in effects]
    sums, columns = np.column_stack([table.sum(axis=1) for table in tables]), np.hstack(tables)
    factors, offsets = np.exp(np.where(multiplies, sums, 0)), np.where(multiplies, 0, sums)
    known, names = slice(len(raw.values)), tuple(kind for each in effects for kind in each.tables)
    values = np.hstack([raw.values, columns[known]])
    values[:, : raw.n_targets] = (raw.targets - offsets[known]) / factors[known]
    unmeasured = np.pad(raw.unmeasured, ((0, 0), (0, len(names))))
    for rows in raw.recordings:
        fill_gaps(values[rows], unmeasured[rows])
    history = History(values, raw.names + names, raw.n_targets, raw.lengths, unmeasured, len(names))
    return Adjusted(recordings, history, factors, offsets, columns, sizes)


def _cleaned(history: History, season: int, find_outliers: bool) -> History:
    """Outliers count as unmeasured, and all such values become what the trend and the season suggest."""
    values, outliers = history.values.copy(), np.zeros(history.values.shape, bool)
    for rows, target in product(history.recordings, range(history.n_targets)):
        column, gaps, found = values[rows, target], history.unmeasured[rows, target], outliers[rows, target]
        if len(column) < FEWEST_ROWS or not (find_outliers or gaps.any()):
            continue
        inputs = values[rows, history.n_targets : history.n_measured]
        period = season if len(column) >= 2 * season else 1
        x, logged, baseline, remainder = _decomposed(column, period, multiplies=period > 1 or not inputs.size)
        if find_outliers:
            found[_outliers(x, np.where(gaps, 0, remainder), baseline, inputs, period)] = True
            if logged and found.any():
                found &= ~_troughs(column, np.exp(x - remainder))
        if (unknown := found | (gaps & (period > 1))).any():
            known = np.flatnonzero(~unknown)
            guesses = baseline + np.interp(np.arange(len(x)), known, (x - baseline)[known])
            floor = 0 if column[known].min() >= 0 else -np.inf
            column[unknown] = (np.exp(guesses) if logged else np.maximum(guesses, floor))[unknown]
    return replace(history, values=values, unmeasured=history.unmeasured | outliers)


def _decomposed(column: Floats, season: int, multiplies: bool) -> tuple[Floats, bool, Floats, Floats]:
    """The values or their logarithms, whichever fit closer; which; their drift and season; the remainder."""
    plain = _decompose(column, season)
    if multiplies and np.mean(positive := column > 0) >= 1 - MOST_SHARE:
        logs = np.log(np.where(positive, column, column[positive].min() / 100))
        logged, advantage = _decompose(logs, season), 1 if season > 1 else LOG_ADVANTAGE
        if _size(logged[1]) * np.exp(logs[positive].mean()) < advantage * _size(plain[1]):
            return logs, True, *logged
    return column, False, *plain


def _decompose(x: Floats, season: int) -> tuple[Floats, Floats]:
    """The drift with the season, and what a running median leaves of the rest."""
    drift = np.median(x[season:] - x[:-season]) / season * np.arange(len(x))
    level, seasonal = x - drift, np.zeros(len(x))
    trend = median_filter(level, 2 * season + 1 if season > 1 else WINDOW, mode="mirror")
    for _ in range(2 if season > 1 else 0):
        for phase in range(season):
            seasonal[phase::season] = _running_median(level[phase::season] - trend[phase::season])
        trend = median_filter(level - seasonal, WINDOW, mode="mirror")
    return drift + seasonal, level - seasonal - trend


def _running_median(x: Floats) -> Floats:
    """Near an end, the median of the window that lies at that end."""
    if len(x) <= WINDOW:
        return np.full(len(x), np.median(x))
    return np.pad(median_filter(x, WINDOW)[WINDOW // 2 : -(WINDOW // 2)], WINDOW // 2, "edge")


def _size(remainder: Floats) -> float:
    return float(np.quantile(np.abs(remainder), 0.9))


def _troughs(column: Floats, expected: Floats) -> Mask:
    """The zeros that lie within a usual step of what was expected. Only their logarithms are far off."""
    steps = median_filter(np.abs(np.diff(column, prepend=column[1])), 2 * WINDOW + 1, mode="mirror")
    return np.asarray((column <= 0) & (expected - column < steps))


def _outliers(x: Floats, remainder: Floats, baseline: Floats, inputs: Floats, season: int) -> Indices:
    # A running median follows a smooth series exactly, so the steps set a least scale.
    scale, sizes = max(_size(remainder), _size(np.diff(x - baseline)) / np.sqrt(2)), np.abs(remainder)
    if scale <= 1e-9 * np.abs(x).max():  # as between the sales of something that seldom sells
        return np.zeros(0, np.intp)
    sizes[[0, -1]] /= LAST_VALUE_DISCOUNT
    if len(x) < 3 * season:  # of two seasons that differ, the odd one also leaves its neighbours
        sizes = np.minimum(sizes, np.abs(_decompose(x, 1)[1]))
    order = np.argsort(-sizes)[: max(int(MOST_SHARE * len(x)), MOST_ANYWAY) + 1]
    apart = sizes[order[:-1]] > np.maximum(THRESHOLD * scale, GAP * sizes[order[1:]])
    found = np.sort(order[: np.flatnonzero(apart).max(initial=-1) + 1])
    if len(found) and inputs.shape[1]:
        found = found[~_explained(remainder, inputs, found)]
    # Only a return to the usual course tells an outlier from a change, so the newest values are kept.
    calmest = np.append(np.minimum.accumulate(np.abs(remainder)[::-1])[::-1], np.inf)
    found = found[calmest[found + 1] < np.minimum(THRESHOLD * scale, sizes[found] / 2)]
    # Several at the start may be another level, and a lone one the foot of a steep rise.
    first, is_steep = found == np.arange(len(found)), abs(x[1] - x[0]) < THRESHOLD * abs(x[2] - x[1])
    return found[~first] if first.sum() > 1 or is_steep else found


def _explained(remainder: Floats, inputs: Floats, rows: Indices) -> Mask:
    """Whether a regression on the recent inputs, without the row, foresees half of it or cannot say."""
    lags = range(min(INPUT_LAGS, len(inputs) // (10 * inputs.shape[1])) + 1)
    centred = inputs - inputs.mean(axis=0)
    design = np.hstack([np.pad(centred, ((lag, 0), (0, 0)))[: len(inputs)] for lag in lags])
    hat = design[rows] @ np.linalg.pinv(design)
    leverages = hat[np.arange(len(rows)), rows]
    left_out = (remainder[rows] - hat @ remainder) / np.maximum(1 - leverages, 1e-9)
    return np.asarray((leverages > 0.5) | (left_out / remainder[rows] < 0.5))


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
