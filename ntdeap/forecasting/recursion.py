"""Running a model freely, and the prediction intervals that its errors give."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError
from ntdeap.forecasting.history import History, Indices, Lag, Terms, Windows, reach_of
from ntdeap.kernels.recursion import Wiring, run_freely
from ntdeap.model.fitted import Model
from ntdeap.model.prediction import CompiledTree, bounds_array

BORROWED_TRIALS = 4.0  # how much a step's own errors are pulled towards the curve through all steps
MOST_FREEDOM = 30  # the size of the errors drifts, so no backtest is long enough to fix it
NOISE_ROWS, BORROWED_ROWS = 512, 2  # that measure a recording's noise, and that the others' noise counts as


class Recursion(NamedTuple):
    """A model and what its inputs are. Its last `n_states` outputs are hidden, in further columns.

    The states start from 0, and follow the measured values for `warm_up` steps before a free run.
    """

    model: Model
    terms: Terms
    n_states: int = 0
    warm_up: int = 0
    logged: bool = False  # whether it was fitted to logarithms, so that its errors are relative

    @property
    def n_targets(self) -> int:
        return len(self.model.output_names) - self.n_states

    @property
    def used_terms(self) -> list[Lag]:
        return [self.terms[index] for index in self.model.used_inputs]

    @property
    def bounds(self) -> Floats:
        """The targets' lows and highs."""
        return bounds_array(self.model.output_bounds, len(self.model.output_names))[:, : self.n_targets]

    def run(self, history: History, origins: Indices, steps: int) -> Floats:
        """Forecasts of the `steps` rows from each origin on, with shape (origins, steps, targets)."""
        model, reach, n_columns = self.model, reach_of(self.used_terms), len(history.names)
        ready, release = CompiledTree(model.tree, len(self.terms), model.input_bounds), reach + self.warm_up
        writes = [*range(self.n_targets), *range(n_columns, n_columns + self.n_states)]
        wiring = wire(ready, self.terms, writes, self.n_targets, model.output_bounds)
        paths = known_paths(history, origins, release, steps, self.n_states)
        run_freely(ready.rows, ready.nodes, wiring._replace(start=reach, release=release), paths)
        return paths[release:, : self.n_targets].transpose(2, 0, 1)

    def misses(self, paths: Floats, outcomes: Floats) -> Floats:
        """NaN where there is no outcome."""
        with np.errstate(all="ignore"):
            errors = np.log(paths / outcomes) if self.logged else paths - outcomes
        return np.where(np.isnan(outcomes), np.nan, np.nan_to_num(errors).clip(-1e100, 1e100))


def wire(ready: CompiledTree, terms: Terms, writes: list[int], n_targets: int, limits: Any) -> Wiring:
    """With no time yet to start at. The `limits` are those of the outputs."""
    reads = np.array([(index, *terms[index]) for index in ready.columns], np.int64).reshape(-1, 3)
    bounds = np.hstack([ready.bounds, bounds_array(limits, len(writes))])
    return Wiring(reads, np.array(writes, np.int64), n_targets, bounds, ready.scaling, 0, 0)


def known_paths(history: History, origins: Indices, before: int, steps: int, n_states: int) -> Floats:
    """The rows around each origin, as (times, columns, origins), with zeros for the hidden states.

    A recording's first row stands for those before it. Past the end, the inputs start again from the top.
    """
    firsts = origins - 1 - history.before[origins - 1]
    rows = np.maximum(origins + np.arange(-before, steps)[:, None], firsts) % len(history.values)
    paths = np.zeros((before + steps, len(history.names) + n_states, len(origins)))
    paths[:, : len(history.names)] = history.values[rows].transpose(0, 2, 1)
    return paths


class Spread(NamedTuple):
    """How far forecasts missed. The arrays run over the steps that the backtest reached."""

    deviations: Floats  # (steps, targets); of the logarithm, if the model is of that
    trials: Floats  # about how many independent errors each step had
    growth: Floats  # for each target, the power of the step by which later deviations grow

    def widths(self, level: float, steps: Indices) -> Floats:
        """Half those of the intervals at some `steps`, by Student's t so that few trials widen them."""
        check_level(level)
        known = np.minimum(steps, len(self.trials) - 1)
        deviations = self.deviations[known] * ((steps + 1) / (known + 1))[:, None] ** self.growth
        freedom = 1 / (1 / (self.trials[known] + 2) + 1 / MOST_FREEDOM)
        return deviations * stdtrit(freedom, (1 + level) / 2)[:, None]


def check_level(level: float) -> None:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise NtdeapError(f"level must lie between 0 and 1, like 0.9, not {level!r}")


def measure_spread(errors: Floats, trending: bool) -> Spread:
    """From a backtest's errors, with shape (origins, steps, targets)."""
    counts = np.count_nonzero(~np.isnan(errors[..., 0]), axis=0)
    n_steps = int(np.append(counts, 0).argmin())
    variances = np.nansum(np.square(errors[:, :n_steps]), axis=0) / counts[:n_steps, None]
    steps = np.arange(1, n_steps + 1)
    trials = counts[:n_steps] / steps**0.75  # neighbouring origins share most of a long forecast's error
    least, logs = 0.5 * trending, np.log(np.maximum(variances, 1e-300)) / 2
    growth, offset = _power_law(steps, logs, trials, least)
    curve = np.exp(2 * (offset + growth * np.log(steps)[:, None]))
    own = (trials / (trials + BORROWED_TRIALS))[:, None]
    deviations = np.maximum.accumulate(np.sqrt(own * variances + (1 - own) * curve))
    late = slice(n_steps // 4, None)
    return Spread(deviations, trials, _power_law(steps[late], logs[late], trials[late], least)[0])


def _power_law(steps: np.ndarray, logs: Floats, weights: Floats, least: float) -> tuple[Floats, Floats]:
    """The slope, from `least` to 1, and the offset of a line through the logs against the log of the step."""
    x = np.log(steps)
    slope = np.polyfit(x, logs, 1, w=weights**0.5)[0] if len(x) > 1 else np.full_like(logs[0], 0.5)
    return slope.clip(least, 1), np.average(logs - np.outer(x, slope.clip(least, 1)), 0, weights)


def own_noise(recursion: Recursion, history: History) -> tuple[Floats, Floats]:
    """Each recording's recent one-step RMS errors, with shape (recordings, targets), and their counts."""
    rows = Windows(history, (Lag(0, 1), *recursion.used_terms)).rows()
    rows, count = rows[history.left[rows] <= NOISE_ROWS], len(history.lengths)
    misses = recursion.misses(recursion.run(history, rows, 1)[:, 0], history.targets[rows])
    squares = np.column_stack([np.bincount(history.owner[rows], column**2, count) for column in misses.T])
    counts = np.bincount(history.owner[rows], minlength=count)[:, None].astype(float)
    return np.sqrt(squares / np.maximum(counts, 1) + 1e-200), counts


def noise_factors(noise: Floats, counts: Floats, usual: Floats) -> Floats:
    """How many times the usual errors to expect of each recording; near 1 for one that is short."""
    return np.asarray((noise / usual) ** (counts / (counts + BORROWED_ROWS)))
