"""Fitted equations: a model from states to rates, with what its file says of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ntdeap.core.loss import Floats
from ntdeap.equations.grid import Grid
from ntdeap.equations.known import Known, velocity_of
from ntdeap.equations.paths import CLEAN, FINEST, System, first_estimate, fitted
from ntdeap.equations.runs import STRETCH, Columns, MeasuredRun
from ntdeap.equations.search import Candidate, Found
from ntdeap.errors import NtdeapError
from ntdeap.export import formula
from ntdeap.files.json_checks import LIST, NULL, NUMBER, OBJECT, TEXT, checked, fields, within
from ntdeap.fitting.marquardt import RIDGE
from ntdeap.model import statement
from ntdeap.model.estimates import Constant
from ntdeap.model.fitted import Model
from ntdeap.model.function import TreeFunction
from ntdeap.search.rivals import Rival
from ntdeap.templates.trees import as_tree
from ntdeap.uncertainty.digits import deserved_digits
from ntdeap.uncertainty.formulas import named_formulas

SECTION = "dynamics"
LEAST_PROBABILITY = 0.01  # of a rival
FARTHEST = 1e9  # times a state's largest measured size: beyond this a path has blown up
MOST_CALLS = 1_000_000  # of the rates in one simulation, beyond a hundred for each time
_COLUMNS = {"time": TEXT, "variables": LIST, "inputs": LIST, "tick": TEXT}


class Findings(NamedTuple):
    """What a fit learnt besides the equations. The lists but `rivals` have an entry for each variable."""

    units: Mapping[str, str]  # by constant
    noise: Sequence[Sequence[float]]  # a measurement's deviation: additive, and relative
    unexplained: Sequence[float]  # the share of the changes that is left to chance
    rivals: Sequence[tuple[str, float]]  # formulas and their probabilities
    held_out: str  # what the `errors` are of
    errors: Sequence[Sequence[float | None]]  # RMS: of a free path, None if it blew up, and of the mean


def _read_findings(section: Any) -> Findings:
    kinds = dict.fromkeys(Findings._fields, LIST) | {"units": OBJECT, "held_out": TEXT}
    found = Findings(**fields(section, kinds))
    pairs = [
        (found.noise, NUMBER, NUMBER),
        (found.rivals, TEXT, NUMBER),
        (found.errors, NUMBER + NULL, NUMBER),
    ]
    pairs += [
        ([[text, 0] for text in found.units.values()], TEXT, NUMBER),
        ([[0, x] for x in found.unexplained], NUMBER, NUMBER),
    ]
    for entries, *kinds in pairs:
        for entry in entries:
            fields(
                dict(zip("12", checked(entry, LIST, "an entry"), strict=False)),
                dict(zip("12", kinds, strict=True)),
            )
    return found


class BlownUp(NtdeapError):
    """A path has left the numbers. `path` has what there was of it, and then NaN."""

    path: Floats


class RateModel:
    """A `Model` whose inputs are the states and then the outside inputs, and whose outputs are the rates."""

    def __init__(self, model: Model) -> None:
        if SECTION not in model.sections:
            raise NtdeapError("the model is not one of differential equations")
        with within(f"the model's {SECTION}"):
            time, *names, tick = fields(model.sections[SECTION], _COLUMNS).values()
            variables, inputs = (tuple(checked(name, TEXT, "a name") for name in each) for each in names)
            self.model, self.columns = model, Columns(time, variables, inputs, tick)
            self.record = _read_findings(model.sections[SECTION])
            self.states = model.input_names[: len(model.output_names)]
            self.second_order = [
                k for k, name in enumerate(variables) if velocity_of(name) in self.states[len(variables) :]
            ]
            velocities = (velocity_of(variables[k]) for k in self.second_order)
            if (*variables, *velocities, *inputs) != (*self.states, *inputs) or model.input_names[
                len(self.states) :
            ] != inputs:
                raise NtdeapError("its variables are not the model's inputs")
            if not model.statement or model.input_ranges is None or tick not in ("", "day", "second"):
                raise NtdeapError("it lacks its constants, its ranges or its unit of time")
        self.statement, self.sizes = (
            model.statement,
            np.abs(model.input_ranges).max(axis=0)[: len(self.states)],
        )

    @classmethod
    def of(cls, found: Found) -> tuple[Self, list[Rival]]:
        """The best of a search's candidates, and all that the runs allow."""
        known, best = found.known, found.candidates[0]
        odds = np.exp(best.cost - np.array([candidate.cost for candidate in found.candidates]))
        odds = odds[odds > LEAST_PROBABILITY]
        rivals = [
            Rival(_model(known, candidate), float(chance), candidate is best)
            for candidate, chance in zip(found.candidates, odds / odds.sum(), strict=False)
        ]
        # A part of the noise is named only where it counts.
        estimate, count = found.closest, len(known.columns.variables)
        parts = estimate.parts[1]
        counts = parts > np.maximum(parts.sum(axis=0) / 20, (CLEAN * estimate.spreads) ** 2)
        shares = found.unexplained.copy()
        shares[known.second_order] = shares[count:]
        record = {
            "noise": (np.sqrt(estimate.variances[1]) * counts).T[:count].tolist(),
            "unexplained": shares[:count].tolist(),
            "rivals": [[formula(rival.model), rival.probability] for rival in rivals[1:]],
        }
        return cls(rivals[0].model).noting(**record), rivals

    def noting(self, **record: Any) -> Self:
        """A copy with more in its section."""
        sections = self.model.sections
        return type(self)(replace(self.model, sections={**sections, SECTION: sections[SECTION] | record}))

    @cached_property
    def function(self) -> TreeFunction:
        return TreeFunction(self.model.tree, len(self.model.input_names))

    def simulate(self, start: Floats, times: Floats, driving: MeasuredRun | None = None) -> Floats:
        """The states at the `times`, from `start` at the first. `driving` has the outside inputs."""
        from scipy.integrate import LSODA

        known = (
            [(driving.times[~np.isnan(u)] - times[0], u[~np.isnan(u)]) for u in driving.inputs.T]
            if driving
            else []
        )
        elapsed, sizes = times - times[0], np.maximum(self.sizes, np.abs(start))

        def rates(time: float, states: Floats) -> Any:
            return np.atleast_1d(
                self.function(*states.tolist(), *(float(np.interp(time, *u)) for u in known))
            )

        longest = min((np.median(np.diff(at)) for at, _ in known if len(at) > 1), default=math.inf)
        tolerance = 1e-12 * np.where(sizes > 0, sizes, 1)
        solver = LSODA(rates, 0.0, start, elapsed[-1], max_step=longest, rtol=1e-9, atol=tolerance)
        path, done = np.full((len(times), len(start)), np.nan), 1
        path[0] = start
        while done < len(times):
            cause = "the equations are too stiff or too fast there" * bool(solver.step())
            cause = cause or "the equations are too fast there" * (
                solver.nfev > MOST_CALLS + 100 * len(times)
            )
            if (lost := ~(np.abs(solver.y) <= FARTHEST * sizes + 1e-300)).any():
                name = self.states[lost.argmax()]
                cause = (
                    f"{name!r} grows without bound"
                    if np.isfinite(solver.y).all()
                    else "a rate is undefined there"
                )
            if cause:
                error = BlownUp(
                    f"the path blows up near {self.columns.time} = {times[0] + solver.t:.6g}: {cause}"
                )
                error.path = path
                raise error
            reached = np.searchsorted(elapsed * solver.direction, solver.t * solver.direction, "right")
            if reached > done:
                path[done:reached], done = solver.dense_output()(elapsed[done:reached]).T, reached
        return path

    def follow(self, run: MeasuredRun, times: Floats | None = None) -> Floats:
        """The free path from the run's own start, which is estimated. It is NaN once it blows up."""
        smooth = first_estimate(Grid([run.part(slice(STRETCH))]), self.second_order)
        system = System(self.statement.form.terms, np.array([c.value for c in self.statement.constants]))
        start = fitted(replace(smooth, system=system), 10, held=True).path[0]
        try:
            return self.simulate(start, run.times if times is None else times, run)
        except BlownUp as error:
            return error.path

    def scores(self, runs: Sequence[MeasuredRun]) -> tuple[Floats, Floats]:
        """Each variable's mean squared miss along free paths, and its variance. A blown path misses by all."""
        values = np.vstack([run.values for run in runs])
        paths = np.vstack([self.follow(run)[:, : values.shape[1]] for run in runs])
        return np.nanmean((np.nan_to_num(paths, nan=np.inf) - values) ** 2, axis=0), np.nanvar(values, axis=0)


def _model(known: Known, candidate: Candidate) -> Model:
    template, estimate = candidate.template, candidate.estimate
    values, rows, names = estimate.system.constants, estimate.rows, known.names
    outputs = [f"d{state}/d{known.columns.time}" for state in known.states]
    tree = as_tree(template.terms, values, names, outputs)
    rates = Model(tree, names).outputs(rows)
    model = Model(
        tree,
        names,
        input_ranges=np.quantile(rows, [0, 1], axis=0),
        output_ranges=np.quantile(rates, [0, 1], axis=0),
    )
    freedom = max(estimate.grid.count - len(values) - estimate.path[estimate.grid.steps == 0].size, 1)
    root = estimate.covariance_root * math.sqrt(estimate.memory * estimate.grid.count / freedom)
    errors = np.linalg.norm(root, axis=0)
    errors[~((inflation := errors**2 * estimate.curvature.diagonal()) > 0) | (inflation > 0.01 / RIDGE)] = (
        np.inf
    )
    noise = np.broadcast_to(rates.std(axis=0) / 100, rates.shape)
    digits = (
        deserved_digits(
            template.terms, rows, values, np.maximum(errors, FINEST * np.abs(values) * 100), noise
        )
        if len(values)
        else []
    )
    stated = statement.Statement(
        formulas=named_formulas(template, model),
        constants=tuple(map(Constant, template.constants, values.tolist(), errors.tolist(), digits)),
        searched=bool(known.sought),
        spread=root,
        noise=(),
        input_names=names,
        input_quantiles={},
        root=root,
        freedom=freedom,
    )
    units = known.inference(template.sides, template.constants, values).units if known.units else {}
    record = known.columns._asdict() | {
        "variables": list(known.columns.variables),
        "inputs": list(known.columns.inputs),
    }
    record |= Findings({name: str(unit) for name, unit in units.items()}, [], [], [], "", [])._asdict()
    return replace(model, sections={statement.SECTION: stated.to_json(tree), SECTION: record})
