"""Running a model freely, and judging the result."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.forecasting.history import History, Indices, Lag, Terms, reach_of, spaced
from ntdeap.kernels.recursion import Wiring, run_freely
from ntdeap.model.fitted import Model
from ntdeap.model.prediction import CompiledTree, bounds_array

FREE_STEPS, LONGEST_RUN, FREE_RUNS = 500, 5000, 64
ESCAPES = 0.05  # the share of free runs that a guard may have to stop
EXACT = 1e-7  # errors below this share of the series' spread are all equally good
LARGEST_ERROR = 1e3  # an error counts as at most this many spreads


class Recursion(NamedTuple):
    """A model and what its inputs are. Its last `n_states` outputs are hidden, in further columns.

    The states start from 0, and follow the measured values for `warm_up` steps before a free run.
    """

    model: Model
    terms: Terms
    n_states: int = 0
    warm_up: int = 0

    @property
    def n_targets(self) -> int:
        return len(self.model.output_names) - self.n_states

    @property
    def used_terms(self) -> list[Lag]:
        return [self.terms[index] for index in self.model.used_inputs]

    def run(self, history: History, origins: Indices, steps: int) -> Floats:
        """Forecasts of the `steps` rows from each origin on, with shape (origins, steps, targets)."""
        model, reach, n_columns = self.model, reach_of(self.used_terms), len(history.names)
        ready, release = CompiledTree(model.tree, len(self.terms), model.input_bounds), reach + self.warm_up
        writes = [*range(self.n_targets), *range(n_columns, n_columns + self.n_states)]
        wiring = wire(ready, self.terms, writes, self.n_targets, model.output_bounds, reach, release)
        paths = windows(history, origins, release, steps, self.n_states)
        run_freely(ready.rows, ready.nodes, wiring, paths)
        return paths[release:, : self.n_targets].transpose(2, 0, 1)


def wire(
    ready: CompiledTree,
    terms: Terms,
    writes: Sequence[int],
    n_targets: int,
    output_bounds: Floats | None,
    start: int,
    release: int,
) -> Wiring:
    reads = np.array([(index, *terms[index]) for index in ready.columns], np.int64).reshape(-1, 3)
    bounds = np.hstack([ready.bounds, bounds_array(output_bounds, len(writes))])
    return Wiring(reads, np.array(writes, np.int64), n_targets, bounds, ready.scaling, start, release)


def windows(history: History, origins: Indices, before: int, steps: int, n_states: int) -> Floats:
    """The rows around each origin, as (times, columns, origins), with zeros for the hidden states.

    A recording's first row stands for those before it. Past the end, the inputs start again from the top.
    """
    firsts = origins - 1 - history.before[origins - 1]
    rows = np.maximum(origins + np.arange(-before, steps)[:, None], firsts) % len(history.values)
    paths = np.zeros((before + steps, len(history.names) + n_states, len(origins)))
    paths[:, : len(history.names)] = history.values[rows].transpose(0, 2, 1)
    return paths


def rms_by_step(paths: Floats, outcomes: Floats, spreads: Floats) -> Floats:
    """The root mean squared error in spreads, with shape (steps, targets); NaN for a step never reached."""
    known = ~np.isnan(outcomes)
    with np.errstate(all="ignore"):
        errors = np.where(known, np.fmin(np.abs(paths - outcomes) / spreads, LARGEST_ERROR), 0)
        return np.sqrt(np.square(errors).sum(axis=0) / known.sum(axis=0))


def log_error(paths: Floats, outcomes: Floats, spreads: Floats) -> float:
    """The mean over steps and targets of the log of the RMS error, so that far steps do not drown near ones.

    Each step counts by the number of forecasts that reach it.
    """
    counts = np.count_nonzero(~np.isnan(outcomes), axis=0)
    errors = np.fmax(rms_by_step(paths, outcomes, spreads), EXACT)
    return float(np.sum(counts * np.log(errors)) / max(counts.sum(), 1))


def diverges(recursion: Recursion, history: History, horizon: int, logged: bool, end: float = 1.0) -> bool:
    """Whether free runs hit the model's guards or far outpace the series before `end`.

    The run from the last value is long. Those from all over the series last for a few horizons.
    """
    rows, length = history.rows(reach_of(recursion.terms), end=end), max(history.lengths)
    most, last = min(FREE_STEPS, 10 * length), [len(history.values) if end == 1 else rows[-1] + 1]
    trials = (
        (np.array(last), np.clip(horizon, most, LONGEST_RUN)),
        (spaced(rows, FREE_RUNS), min(max(3 * horizon, 50), most)),
    )
    runs = (recursion.run(history, origins, steps) for origins, steps in trials)
    return any(_escapes(recursion, history.targets[rows], length, paths, logged) > ESCAPES for paths in runs)


def _escapes(recursion: Recursion, seen: Floats, length: int, paths: Floats, logged: bool) -> float:
    """The share of the runs that do. A guard at the extreme of the values seen is only a saturation."""
    low, high = bounds_array(recursion.model.output_bounds, recursion.n_targets + recursion.n_states)[
        :, : recursion.n_targets
    ]
    inside = ((paths > low) | (low >= seen.min(axis=0))) & ((paths < high) | (high <= seen.max(axis=0)))
    if logged:
        paths, seen = np.log(np.maximum(paths, np.finfo(float).tiny)), np.log(seen)
    pace = 1 + 3 * paths.shape[1] / length
    room = (np.ptp(seen, axis=0) + EXACT * np.abs(seen).max(axis=0)) * pace + 1e-300
    inside &= (paths > seen.min(axis=0) - room) & (paths < seen.max(axis=0) + room)
    return 1 - float(inside.all(axis=(1, 2)).mean())
