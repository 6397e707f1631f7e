"""Additive outliers: a few values that lie far from their trend and season."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.ndimage import median_filter

from ntdeap.core.problem import Floats
from ntdeap.forecasting.history import History, Indices, Mask

FEWEST_ROWS = 12
WINDOW = 7  # of the running medians, over steps and over seasons; it outvotes a run of three
THRESHOLD = 3.5  # times the 90th percentile of the remainders; nearly six deviations of normal noise
GAP = 1.5  # how many times larger the least outlier is than any other remainder, which a heavy tail lacks
MOST_SHARE, MOST_ANYWAY = 0.05, 3
LAST_VALUE_DISCOUNT = 1.5  # the trend is less sure at the end
LOG_ADVANTAGE = 0.8  # logarithms magnify dips towards 0, so without a season they must fit clearly closer
INPUT_LAGS = 10


def clean(history: History, season: int, find_outliers: bool) -> History:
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
