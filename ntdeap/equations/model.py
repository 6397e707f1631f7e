"""Fitted equations: a model from states to rates, and the paths that they give."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ntdeap.core.loss import Floats
from ntdeap.equations.runs import STRETCH, MeasuredRun, RunColumns, velocity_of
from ntdeap.errors import NtdeapError
from ntdeap.files.json_checks import LIST, NULL, NUMBER, TEXT, fields, within
from ntdeap.model.fitted import Model
from ntdeap.model.function import TreeFunction

SECTION = "dynamics"
FARTHEST = 1e9  # times a state's largest measured size: beyond this a path has blown up
MOST_CALLS = 1_000_000  # of the rates in one simulation, beyond a hundred for each time
_FIELDS = {"time": TEXT, "tick": TEXT, "variables": LIST, "rivals": LIST, "held_out": TEXT}
_VARIABLE = {"name": TEXT, "noise": NUMBER, "relative_noise": NUMBER, "unexplained": NUMBER}
_VARIABLE |= {"error": NUMBER + NULL, "error_of_mean": NUMBER + NULL}  # RMS, on what was held out


class RateModel:
    """A `Model` whose inputs are the states and then the outside inputs, and whose outputs are the rates."""

    def __init__(self, model: Model) -> None:
        if SECTION not in model.sections:
            raise NtdeapError("the model is not one of differential equations")
        self.model, self.states = model, model.input_names[: len(model.output_names)]
        with within(f"the model's {SECTION}"):
            time, tick, variables, rivals, self.held_out = fields(model.sections[SECTION], _FIELDS).values()
            self.variables = [fields(entry, _VARIABLE) for entry in variables]
            self.rivals = [fields(entry, {"probability": NUMBER, "formula": TEXT}) for entry in rivals]
            names = tuple(variable["name"] for variable in self.variables)
            second = [name for name in names if velocity_of(name) in self.states[len(names) :]]
            if self.states != (*names, *map(velocity_of, second)):
                raise NtdeapError("its variables are not the model's inputs")
            if not model.statement or model.input_ranges is None or tick not in ("", "day", "second"):
                raise NtdeapError("it lacks its constants, its ranges or its unit of time")
        self.columns = RunColumns(time, names, model.input_names[len(self.states) :], tick)
        self.statement, self.second_order = model.statement, list(map(names.index, second))
        self.sizes = np.abs(model.input_ranges).max(axis=0)[: len(self.states)]

    @cached_property
    def function(self) -> TreeFunction:
        return TreeFunction(self.model.tree, len(self.model.input_names))

    def simulate(self, path: Floats, times: Floats, driving: MeasuredRun | None = None) -> None:
        """Fill the rows of `path` after the first, as far as it goes. `driving` has the outside inputs."""
        from scipy.integrate import LSODA

        inputs = [(at - times[0], values) for at, values in driving.known_inputs()] if driving else []
        elapsed, sizes = times - times[0], np.maximum(self.sizes, np.abs(path[0])) + 1e-100

        def rates(time: float, states: Floats) -> Any:
            outside = (float(np.interp(time, *known)) for known in inputs)
            return np.atleast_1d(self.function(*states.tolist(), *outside))

        longest = min((np.median(np.diff(at)) for at, _ in inputs if len(at) > 1), default=math.inf)
        solver, done = LSODA(rates, 0, path[0], elapsed[-1], None, 0, longest, 1e-9, 1e-12 * sizes), 1
        while done < len(times):
            has_failed = solver.step() or solver.nfev > MOST_CALLS + 100 * len(times)
            place = f"the path blows up near {self.columns.time} = {times[0] + solver.t:.6g}"
            if np.isnan(solver.y).any():
                raise NtdeapError(f"{place}: a rate is undefined there")
            for state in np.flatnonzero(np.abs(solver.y) > FARTHEST * sizes):
                raise NtdeapError(f"{place}: {self.states[state]!r} grows without bound")
            if has_failed:
                raise NtdeapError(f"{place}: it changes too fast to be followed")
            reached = np.searchsorted(elapsed * solver.direction, solver.t * solver.direction, "right")
            if reached > done:
                path[done:reached], done = solver.dense_output()(elapsed[done:reached]).T, int(reached)

    def follow(self, run: MeasuredRun, times: Floats) -> Floats:
        """The free path from the run's own start, which is estimated. It is NaN once it blows up."""
        from ntdeap.equations.paths import Grid, System, first_estimate, fitted

        system = System(self.statement.form.terms, np.array([c.value for c in self.statement.constants]))
        enough = max(STRETCH, 2 * np.isnan(run.values).argmin(axis=0).max())
        smooth = first_estimate(Grid([run.part(slice(enough))]), self.second_order)
        path = np.full((len(times), len(self.states)), np.nan)
        path[0] = fitted(replace(smooth, system=system), 10, held=True).path[0]
        with suppress(NtdeapError):
            self.simulate(path, times, run)
        return path

    def errors(self, runs: Sequence[MeasuredRun]) -> Floats:
        """Each variable's mean squared miss along free paths; infinite if one blows up."""
        values = np.vstack([run.values for run in runs])
        paths = np.vstack([self.follow(run, run.times)[:, : values.shape[1]] for run in runs])
        return np.nanmean((np.nan_to_num(paths, nan=np.inf) - values) ** 2, axis=0)
