"""Which rows are kept back from a search so that they can score it. The rows' order plays no part."""

import re
from typing import NamedTuple

import numpy as np

from ntdeap.core.problem import Floats, Problem
from ntdeap.engine.repeats import Codes, Held, copies, equal_inputs, hashes_of
from ntdeap.errors import NtdeapError
from ntdeap.model.metrics import class_codes
from ntdeap.tables import Table

FOLDS, SHARE = 5, 0.2
# Past either, one held-out fifth scores well enough, or five more searches would take too long.
MOST_FOLDED_ROWS, MOST_FOLDED_CELLS = 1_000, 100_000
FEWEST_LATER_ROWS = 10
BATCHES = 30  # of neighbouring times, whose errors are taken as independent where those of rows are not


class Fold(np.ndarray):
    """True for each row that is held out. Rows with one number in `units` are one piece of evidence."""

    units: Codes | None = None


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
    views = [held.view(Fold) for held in folds]
    for fold in views:
        fold.units = units
    return list(views) if all(0 < held.sum() <= len(held) - 2 for held in folds) else []


def strata_of(problem: Problem) -> Codes:
    return class_codes(problem.targets) if problem.loss.classifies else np.zeros(problem.n_rows, np.intp)


def units_of(problem: Problem) -> Codes:
    """A number for each row, which it shares with its copies and with the rows that have its inputs."""
    X, y = problem.X + 0.0, problem.targets + 0.0  # -0.0 is 0.0
    hashes = hashes_of(X, y)
    ties = [cells for cells in (equal_inputs(X), copies(X, y)) if cells is not None]
    # Numbered by what the rows hold, so that their order cannot matter.
    units, before = np.argsort(np.argsort(hashes)), np.empty(0, np.intp)
    while ties and not np.array_equal(units, before):
        before = units
        for cells in ties:
            least = np.full(cells.max() + 1, len(units))
            np.minimum.at(least, cells, units)
            units = least[cells]
    return np.unique(units, return_inverse=True)[1]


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
