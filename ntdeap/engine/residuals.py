"""What a tree's residuals say: whether only noise is left in them, and which rows are gross errors."""

import math

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.engine.dataset import EXACT_ROWS, Dataset
from ntdeap.model.prediction import predict
from ntdeap.trees import Input, NeuralTree

LIKENESS, CHANCE = 0.1, 2.0  # neighbours' signs may agree by this much, and by so many standard errors
GROSS = 6.0  # deviations
FEWEST_ROWS, MOST_OUTLIERS = 20, 0.1  # with fewer rows the noise's size is not known; a share of the rows
MOST_EXPECTED = 1 / 3  # the same share under a robust loss, whose user expects outliers
STRAGGLERS = 0.3  # for each outlier, the rows that may lie between half its distance and it
N_NEIGHBOURS, ISOLATION = 6, 3.0  # an outlier misses by this many times what its neighbours do
SMOOTH_ISOLATION = 10.0  # the same where the misfit is smooth, and so has peaks of its own
CACHED_ROWS = 32  # whose distances to all the others stay in the cache
CLUSTERED = 0.002  # the chance below which outliers are not spread over the inputs as other rows are


def _ranks(X: Floats) -> Floats:
    return np.column_stack([np.searchsorted(np.sort(column), column) for column in X.T]).astype(np.float64)


def _neighbours(ranks: Floats, rows: np.ndarray, count: int = N_NEIGHBOURS) -> np.ndarray:
    """Of some rows, among the first ones. Ranks are whole numbers, which keeps the sums exact."""
    pool = ranks[: 2 * EXACT_ROWS]
    distances = -2 * ranks[rows] @ pool.T
    distances += np.square(pool).sum(axis=1)
    distances[np.flatnonzero(rows < len(pool)), rows[rows < len(pool)]] = np.inf
    return distances.argmin(axis=1) if count == 1 else np.argpartition(distances, count)[:, :count]


def is_noise(tree: NeuralTree, dataset: Dataset) -> bool:
    """A misfit is smooth, so a row's residual has the sign of its neighbour's. Noise has no such habit."""
    X, y, _ = dataset.raw_rows(EXACT_ROWS)
    signs, rows = np.sign(np.nan_to_num(y - predict(tree, X))), np.arange(min(len(X), EXACT_ROWS // 2))
    used = sorted({node.index for node in tree if isinstance(node, Input)})
    ranks = _ranks(X[:, used] if used else X)
    parts = np.split(rows, range(CACHED_ROWS, len(rows), CACHED_ROWS))
    nearest = np.concatenate([_neighbours(ranks, part, 1) for part in parts])
    return bool(np.mean(signs[rows] * signs[nearest]) < max(LIKENESS, CHANCE / math.sqrt(len(rows))))


def gross_errors(tree: NeuralTree, dataset: Dataset, relative: bool) -> tuple[int, ...]:
    """The rows that lie far off, beyond a gap, apart from their neighbours, and in no one region.

    A heavy tail has no gap, and a feature that the tree has yet to learn fills a region.
    """
    X, y, _ = dataset.raw_rows(dataset.most_search_rows)
    if len(X) < max(FEWEST_ROWS, 4 * tree.n_weights):
        return ()
    with np.errstate(all="ignore"):
        predicted = predict(tree, X)
        residuals = np.nan_to_num(np.log(np.abs(y / predicted)) if relative else y - predicted)
        residuals = np.abs(residuals - np.median(residuals, axis=0))
        rounding = 1e-9 * (1 if relative else np.abs(y).mean(axis=0))
        deviations = 1.4826 * np.median(residuals, axis=0) * (1 + (8 + tree.n_weights) / len(X)) + rounding
        misses = np.nan_to_num(residuals / deviations).max(axis=1)
    robust = dataset.loss.curvature is None  # its slope levels off
    most = MOST_EXPECTED if robust else MOST_OUTLIERS
    if np.mean(misses > GROSS) > 2 * most:  # as among many zeros, the median miss is not the noise's size
        return ()
    rows = _beyond_a_gap(misses, most)
    if not len(rows) or not np.ptp(np.delete(y, rows, axis=0), axis=0).all():  # or else they are the signal
        return ()
    ranks = _ranks(X)
    usual = np.quantile(misses[_neighbours(ranks, rows)], 0.2 if robust else 0.5, axis=1)  # many may miss too
    rows = rows[misses[rows] > usual * (ISOLATION if is_noise(tree, dataset) else SMOOTH_ISOLATION)]
    return () if not len(rows) or _are_clustered(ranks, rows) else tuple(rows.tolist())


def without_peaks(rows: tuple[int, ...], tree: NeuralTree, dataset: Dataset) -> tuple[int, ...]:
    """Where the misfit is smooth, a row that misses by less than its neighbours differ may top a peak."""
    (X, y, _), places = dataset.raw_rows(dataset.most_search_rows), np.array(rows)
    spreads = np.ptp(y[_neighbours(_ranks(X), places)], axis=1)
    return tuple(places[(np.abs(y[places] - predict(tree, X[places])) > spreads).any(axis=1)].tolist())


def _beyond_a_gap(misses: Floats, most: float) -> np.ndarray:
    ordered = np.sort(misses)
    for count in range(min(int(most * len(misses)), int((misses > GROSS).sum())), 0, -1):
        least = ordered[-count]
        if len(misses) - count - np.searchsorted(ordered, least / 2) <= STRAGGLERS * count:
            return np.flatnonzero(misses >= least)
    return np.empty(0, np.intp)


def _are_clustered(ranks: Floats, rows: np.ndarray) -> bool:
    """Kuiper's test on each input."""
    for column in ranks.T:
        own = np.sort(column[rows])
        below, up_to = own / len(column), np.searchsorted(np.sort(column), own, "right") / len(column)
        steps = np.arange(len(own) + 1) / len(own)
        gap = (steps[1:] - up_to).max() + (below - steps[:-1]).max()
        size = (math.sqrt(len(own)) + 0.155 + 0.24 / math.sqrt(len(own))) * gap
        if size > 1 and 2 * (4 * size**2 - 1) * math.exp(-2 * size**2) * ranks.shape[1] < CLUSTERED:
            return True
    return False
