"""Which rows are kept back from a search so that they can score it. The rows' order plays no part."""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ntdeap.core.problem import Floats, Problem
from ntdeap.errors import NtdeapError
from ntdeap.kernels.arrays import read_only
from ntdeap.kernels.rows import hash_rows
from ntdeap.model.metrics import class_codes
from ntdeap.tables import Table

Codes = NDArray[np.intp]
Held = NDArray[np.bool_]
Hashes = NDArray[np.uint64]

FOLDS, SHARE = 5, 0.2
# Past either, one held-out fifth scores well enough, or five more searches would take too long.
MOST_FOLDED_ROWS, MOST_FOLDED_CELLS = 1_000, 100_000
FEWEST_LATER_ROWS = 10
CHANCE = 0.1  # equal rows are no copies if independent columns would give this share of them
BATCHES = 30  # of neighbouring times, whose errors are taken as independent where those of rows are not


class Fold(np.ndarray):
    """True for each row that is held out. Rows with one number in `units` are one piece of evidence."""

    units: Codes | None = None

    @classmethod
    def of(cls, held: Held, units: Codes) -> "Fold":
        fold = held.view(cls)
        fold.units = units
        return fold


class Split(NamedTuple):
    """The rows that each search holds out, and how they were picked: "folds", "held out" or "later rows"."""

    method: str
    folds: list[Held]


def is_small(problem: Problem) -> bool:
    """Whether to cross-validate. It goes by size and not by the clock, so that a score can be repeated."""
    return problem.n_rows <= MOST_FOLDED_ROWS and problem.X.size <= MOST_FOLDED_CELLS


def split_at_random(units: Codes, strata: Codes, seed: int, share: float = SHARE, n_folds: int = 0) -> Split:
    """`n_folds`, or else one held-out `share`. A unit's rows stay together, and each stratum gives evenly."""
    n_units = int(units.max()) + 1
    rank = np.random.default_rng(seed).permutation(n_units)
    stratum = np.full(n_units, strata.max())
    np.minimum.at(stratum, units, strata)
    sizes, order = np.bincount(units), np.lexsort((rank, stratum))
    if n_folds:
        fold = np.argsort(order) % n_folds
        return Split("folds", _usable([fold[units] == k for k in range(min(n_folds, n_units))], units))
    held = np.zeros(n_units, dtype=bool)
    for members in np.split(order, np.flatnonzero(np.diff(stratum[order])) + 1):
        middles = np.cumsum(sizes[members]) - sizes[members] / 2
        held[members[:-1]] = middles[:-1] < share * sizes[members].sum()
    if not held.any():  # the units are few and large
        held[rank.argmin()] = True
    return Split("held out", _usable([held[units]], units))


def split_by_time(times: Floats, share: float | None) -> Split:
    """The latest rows, with those of one time on one side. A row with no time is never held out."""
    known = np.sort(times[~np.isnan(times)])
    least = max(SHARE * len(known), min(FEWEST_LATER_ROWS, len(known) / 3))
    last_learnt = known[max(len(known) - round(share * len(known) if share else least) - 1, 0)]
    held = times > last_learnt if last_learnt < known[-1] else times == last_learnt
    later = np.unique(times[held])
    batches = np.searchsorted(later, times) // max(len(later) // BATCHES, 1)
    return Split("later rows", _usable([held], batches))


def _usable(folds: list[Held], units: Codes) -> list[Held]:
    usable = all(0 < held.sum() <= len(held) - 2 for held in folds)
    return [Fold.of(held, units) for held in folds] if usable else []


def strata_of(problem: Problem) -> Codes:
    return class_codes(problem.targets) if problem.loss.classifies else np.zeros(problem.n_rows, np.intp)


def units_of(problem: Problem) -> Codes:
    """A number for each row, which it shares with its copies and with the rows that have its inputs."""
    X, y = problem.X + 0.0, problem.targets + 0.0  # -0.0 is 0.0
    hashes = _hashes(X, y)
    ties = [cells for cells in (_equal_inputs(X), _copies(X, y)) if cells is not None]
    # Numbered by what the rows hold, so that their order cannot matter.
    units, before = np.argsort(np.argsort(hashes)), np.empty(0, np.intp)
    while ties and not np.array_equal(units, before):
        before = units
        for cells in ties:
            least = np.full(cells.max() + 1, len(units))
            np.minimum.at(least, cells, units)
            units = least[cells]
    return np.unique(units, return_inverse=True)[1]


def _equal_inputs(X: Floats) -> Codes | None:
    """Inputs that chance repeats stay apart if new rows will have them too: common ones, and mere levels."""
    hashes = _hashes(X)
    if _count_repeats(hashes) == 0:
        return None
    is_rare = (_shares(hashes) < CHANCE / 2) & ((X != 0) & (X != 1)).any()
    return _cells(hashes, is_rare | _beyond_chance(hashes, X))


def _copies(X: Floats, y: Floats) -> Codes | None:
    """Rows with nearly one target, and equal but for the columns that tell repeats apart, as a counter does.

    From the most varied column to the least, each must be equal too unless that leaves hardly any repeats.
    """
    columns, key = [*X.T, *y.T], list[Floats]()
    counts = [_count_repeats(column) for column in columns]
    hashes, repeats = np.zeros(len(X), np.uint64), len(X) - 1
    for k in np.argsort(counts, kind="stable"):
        if counts[k] >= CHANCE * repeats:
            finer = _hashes(hashes, columns[k])
            if (left := _count_repeats(finer)) >= CHANCE * repeats:
                hashes, repeats, key = finer, left, [*key, columns[k]]
    if not key:
        return None
    cells = _cells(hashes, _beyond_chance(hashes, np.transpose(key)))
    sizes = np.bincount(cells)
    scatter = [np.square(target - (np.bincount(cells, target) / sizes)[cells]).sum() for target in y.T]
    return cells if np.all(scatter <= CHANCE * (len(y) - len(sizes)) * y.var(axis=0)) else None


def _beyond_chance(hashes: Hashes, columns: Floats) -> Held:
    expected = np.ones(len(hashes))
    for column in columns.T:
        expected *= _shares(column)
    return expected < CHANCE * _shares(hashes)


def _cells(hashes: Hashes, joined: Held) -> Codes:
    """Equal hashes share a number where they are `joined`."""
    kinds = np.unique(hashes, return_inverse=True)[1]
    return np.unique(np.where(joined, kinds, -1 - np.arange(len(kinds))), return_inverse=True)[1]


def _hashes(*tables: NDArray[Any]) -> Hashes:
    bits = [read_only(np.ascontiguousarray(t).reshape(len(t), -1)).view(np.uint64) for t in tables]
    return hash_rows(bits[0], bits[-1])


def _count_repeats(values: NDArray[Any]) -> int:
    return int(np.count_nonzero(np.diff(np.sort(values)) == 0))


def _shares(values: NDArray[np.generic]) -> Floats:
    """How common each row's value is."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[codes] / len(values)


def times_of(table: Table, name: str) -> Floats | None:
    """Numbers that put a column of dates in order, with NaN for a blank; None for times of day or durations.

    Dates that cannot be read as such are in the order of their text if it starts with the year.
    """
    kind = table.cells(name).dtype.kind
    if kind == "m":
        return None
    if kind != "M":
        texts = table.texts(name)[0]
        if any(re.match(r"\d\d?:", text) for text in texts):
            return None
        if kind in "fiu":
            return table.numbers(name)
    try:
        dates = table.dates(name)
    except NtdeapError:
        if not all(text[:4].isdigit() or table.is_blank(text) for text in texts):
            raise
        keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(8), text) for text in texts]
        ranks = np.unique(keys, return_inverse=True)[1]
        return np.where(list(map(table.is_blank, texts)), np.nan, ranks)[table.distinct(name)[0]]
    return np.where(np.isnat(dates), np.nan, dates.view(np.int64))
