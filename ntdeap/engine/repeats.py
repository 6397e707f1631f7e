"""Rows that repeat one measurement: copies, and those that only a column such as a counter tells apart."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ntdeap.core.problem import Floats
from ntdeap.kernels.arrays import read_only
from ntdeap.kernels.rows import hash_rows

Codes = NDArray[np.intp]
Held = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
CHANCE = 0.1  # equal rows are no copies if independent columns would give this share of them
CHANCE_COPIES = 4  # times as many copies as independent columns would give by chance still count as evidence


def n_observations(columns: list[Floats], rows: Codes, n_copies: Codes) -> Floats:
    """What each of these distinct rows counts as: one, unless chance explains its copies.

    It does where the columns have so few values that rows must often coincide.
    """
    n_copies = n_copies // np.gcd.reduce(n_copies)
    chance = np.full(len(rows), float(CHANCE_COPIES * n_copies.sum()))
    for column in columns:
        if (np.minimum(chance, n_copies) < 2).all():
            break
        chance *= _shares(column[rows], n_copies)
    return np.clip(np.floor(chance), 1, n_copies)


def n_alike(X: Floats, y: Floats) -> Codes | int:
    """For each row, how many have its very targets and all its inputs but a counter of repeats."""
    cells = copies(X + 0.0, y + 0.0, 1e-20)
    return 1 if cells is None else np.bincount(cells)[cells]


def equal_inputs(X: Floats) -> Codes | None:
    """Inputs that chance repeats stay apart if new rows will have them too: common ones, and mere levels."""
    hashes = hashes_of(X)
    if _count_repeats(hashes) == 0:
        return None
    is_rare = (_shares(hashes) < CHANCE / 2) & ((X != 0) & (X != 1)).any()
    return _cells(hashes, is_rare | _beyond_chance(hashes, X))


def copies(X: Floats, y: Floats, scatter_share: float = CHANCE) -> Codes | None:
    """Rows with nearly one target, and equal but for the columns that tell repeats apart, as a counter does.

    From the most varied column to the least, each must be equal too unless that leaves hardly any repeats.
    """
    columns, key = [*X.T, *y.T], list[Floats]()
    counts = [_count_repeats(column) for column in columns]
    hashes, repeats = np.zeros(len(X), np.uint64), len(X) - 1
    for k in np.argsort(counts, kind="stable"):
        if counts[k] >= CHANCE * repeats:
            finer = hashes_of(hashes, columns[k])
            if (left := _count_repeats(finer)) >= CHANCE * repeats:
                hashes, repeats, key = finer, left, [*key, columns[k]]
    if not key:
        return None
    cells = _cells(hashes, _beyond_chance(hashes, np.transpose(key)))
    sizes = np.bincount(cells)
    scatter = [np.square(target - (np.bincount(cells, target) / sizes)[cells]).sum() for target in y.T]
    return cells if np.all(scatter <= scatter_share * (len(y) - len(sizes)) * y.var(axis=0)) else None


def _beyond_chance(hashes: Hashes, columns: Floats) -> Held:
    return math.prod(map(_shares, columns.T)) < CHANCE * _shares(hashes)


def _cells(hashes: Hashes, joined: Held) -> Codes:
    """Equal hashes share a number where they are `joined`."""
    kinds = np.unique(hashes, return_inverse=True)[1]
    return np.unique(np.where(joined, kinds, -1 - np.arange(len(kinds))), return_inverse=True)[1]


def hashes_of(*tables: NDArray[Any]) -> Hashes:
    bits = [read_only(np.ascontiguousarray(t).reshape(len(t), -1)).view(np.uint64) for t in tables]
    return hash_rows(bits[0], bits[-1])


def _count_repeats(values: NDArray[Any]) -> int:
    return int(np.count_nonzero(np.diff(np.sort(values)) == 0))


def _shares(values: NDArray[np.generic], weights: Codes | None = None) -> Floats:
    """How common each row's value is."""
    codes = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(codes, weights)
    return totals[codes] / totals.sum()
