"""Running a model freely."""

from typing import Any, NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.forecasting.history import History, Indices, Lag, Terms, reach_of
from ntdeap.kernels.recursion import Wiring, run_freely
from ntdeap.model.fitted import Model
from ntdeap.model.prediction import CompiledTree, bounds_array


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
