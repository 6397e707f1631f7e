"""Evenly spaced recordings laid end to end, and the windows of past values that they hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ntdeap.core.problem import Floats

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
FEWEST_FREE_RUN_ROWS, MAX_HORIZON = 200, 1_000_000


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
    """The columns are the targets, the outside inputs and then `n_effects` of the calendar's."""

    values: Floats
    names: tuple[str, ...]
    n_targets: int
    lengths: tuple[int, ...]
    unmeasured: Mask  # the values that were made up
    n_effects: int = 0

    @property
    def n_measured(self) -> int:
        return len(self.names) - self.n_effects

    @property
    def targets(self) -> Floats:
        return self.values[:, : self.n_targets]

    @property
    def has_inputs(self) -> bool:
        return self.n_measured > self.n_targets

    @property
    def is_driven(self) -> bool:
        """Whether there are outside inputs, and rows enough to learn the system's response to them."""
        return self.has_inputs and len(self.values) >= FEWEST_FREE_RUN_ROWS

    @property
    def recordings(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *accumulate(self.lengths)])]

    @cached_property
    def filled(self) -> Mask:
        """The rows that hold an unmeasured value."""
        return np.asarray(self.unmeasured.any(axis=1))

    @cached_property
    def owner(self) -> Indices:
        """For each row, the number of its recording."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def before(self) -> Indices:
        """For each row, how many rows of its recording come before it."""
        return np.concatenate([np.arange(length) for length in self.lengths])

    @cached_property
    def left(self) -> Indices:
        """For each row, how many rows of its recording are left, itself among them."""
        return np.repeat(self.lengths, self.lengths) - self.before

    @cached_property
    def swings(self) -> Floats:
        """The deviation of each recording's steps, with shape (recordings, targets)."""
        return np.array([np.diff(self.targets[rows], axis=0).std(axis=0) for rows in self.recordings])


@dataclass(frozen=True, eq=False)
class Windows:
    """The rows of a history that have all the `terms`, which are picked by their `share`."""

    history: History
    terms: Terms

    @cached_property
    def reach(self) -> int:
        return reach_of(self.terms)

    @cached_property
    def share(self) -> Floats:
        """Each row's place among those of its recording, from 0 up to 1; negative if it lacks a term."""
        places = self.history.before - self.reach
        return places / np.maximum(places + self.history.left, 1)

    def rows(self, start: float = 0.0, end: float = 1.0, most: float = math.inf) -> Indices:
        """The measured ones between two shares, leaving out any whose last value was drawn from them."""
        measured = ~self.history.filled & ~np.roll(self.history.filled, 1)
        return spaced(np.flatnonzero((self.share >= start) & (self.share < end) & measured), most)

    def lags(self, rows: Indices) -> Floats:
        columns, lags = np.array(self.terms).T
        return self.history.values[rows[:, None] - lags, columns]

    def outcomes(self, origins: Indices, steps: int, end: float = 1.0) -> Floats:
        """What followed each origin, as (origins, steps, targets); NaN if unmeasured or past `end`."""
        history, ahead = self.history, np.arange(steps)
        rows = np.minimum(origins[:, None] + ahead, len(history.values) - 1)
        known = (ahead < history.left[origins, None]) & ~history.filled[rows] & (self.share[rows] < end)
        return np.where(known[..., None], history.targets[rows], np.nan)


def spaced(rows: Indices, most: float) -> Indices:
    """At most `most` of the rows, evenly spread."""
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, int(most)).astype(np.intp)]
