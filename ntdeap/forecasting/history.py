"""Evenly spaced recordings laid end to end, and the windows of past values that they hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ntdeap.core.problem import Floats

Indices = NDArray[np.intp]


class Lag(NamedTuple):
    """One input of a forecaster's tree: a column of the history, `lag` steps back."""

    column: int
    lag: int

    def name(self, names: Sequence[str]) -> str:
        return f"{names[self.column]}[t-{self.lag}]" if self.lag else f"{names[self.column]}[t]"


Terms = tuple[Lag, ...]


def reach_of(terms: Sequence[Lag]) -> int:
    return max((term.lag for term in terms), default=0)


@dataclass(frozen=True, eq=False)
class History:
    """`values` has the targets' columns and then the outside inputs'. `unmeasured` ones were made up."""

    values: Floats
    names: tuple[str, ...]
    n_targets: int
    lengths: tuple[int, ...]
    unmeasured: NDArray[np.bool_]

    @cached_property
    def filled(self) -> NDArray[np.bool_]:
        """The rows that hold an unmeasured value."""
        return np.asarray(self.unmeasured.any(axis=1))

    @property
    def recordings(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *accumulate(self.lengths)])]

    @cached_property
    def owner(self) -> Indices:
        """For each row, the number of its recording."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def targets(self) -> Floats:
        return self.values[:, : self.n_targets]

    @cached_property
    def before(self) -> Indices:
        """For each row, how many rows of its recording come before it."""
        return np.concatenate([np.arange(length) for length in self.lengths])

    @cached_property
    def length(self) -> Indices:
        """For each row, the length of its recording."""
        return np.repeat(self.lengths, self.lengths)

    @cached_property
    def swings(self) -> Floats:
        """The deviation of each recording's steps, with shape (recordings, targets)."""
        return np.array([np.diff(self.targets[rows], axis=0).std(axis=0) for rows in self.recordings])

    @cached_property
    def precision(self) -> Floats:
        """For each row, a weight that keeps a noisy recording from drowning a quiet one."""
        variances = np.square(self.swings / (self.swings.max(axis=0) + 1e-300)).mean(axis=1)
        return 1 / np.where(variances > 0, np.maximum(variances, 1e-6), 1)[self.owner]

    def share(self, reach: int, rows: Indices | slice = slice(None)) -> Floats:
        """Each row's place among those of its recording that have `reach` rows before them, from 0 up to 1.

        It is negative for the others, so no window that is picked by its share crosses a boundary.
        """
        return (self.before[rows] - reach) / np.maximum(self.length[rows] - reach, 1)

    def rows(self, reach: int, start: float = 0.0, end: float = 1.0) -> Indices:
        """The measured rows between two shares, leaving out any whose last value was drawn from them."""
        share, measured = self.share(reach), ~self.filled & ~np.roll(self.filled, 1)
        return np.flatnonzero((share >= start) & (share < end) & measured)

    def windows(self, terms: Terms, rows: Indices) -> Floats:
        columns, lags = np.array(terms).T
        return self.values[rows[:, None] - lags, columns]

    def outcomes(self, origins: Indices, steps: int, reach: int = 0, end: float = 1.0) -> Floats:
        """What followed each origin, as (origins, steps, targets); NaN if unmeasured or past `end`."""
        rows = np.minimum(origins[:, None] + np.arange(steps), len(self.values) - 1)
        known = (np.arange(steps) < (self.length[origins] - self.before[origins])[:, None]) & ~self.filled[
            rows
        ]
        known &= self.share(reach, rows) < end
        return np.where(known[..., None], self.targets[rows], np.nan)


def spaced(rows: Indices, most: int) -> Indices:
    """At most `most` of the rows, evenly spread."""
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(np.intp)]
