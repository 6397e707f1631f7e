"""Fitting equations to runs: the constants, the true path and the noise together.

The path is integrated from each time to the next and corrected by the measurements there, which is multiple
shooting with a node at every time, and so is safe on chaos. What the equations miss counts as random pushes.
As they come right the pushes vanish, and the path becomes one trajectory.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.sparse import block_diag, csr_array

from ntdeap.algebra.expression import Expression, evaluate, number
from ntdeap.core.loss import Floats
from ntdeap.equations.runs import MeasuredRun
from ntdeap.fitting.marquardt import RIDGE, Damping, descend, solve
from ntdeap.kernels.kalman import filter_gains, integrate, smooth, transitions
from ntdeap.templates.starts import linear_constants

FEWEST_TIMES = 128  # sparse measurements get times between them
RULE, ROUGH_RULE = (10, 7), (8, 5)  # the times that a rule reads, and the degree to which it is exact
HOLE = 50  # a gap this many times those beside it parts a run in two
FINEST = 1e-6  # of a variable's spread: no measurement is trusted more closely
CLEAN = 1e-4
NEAR = 0.01  # of a spread: a path that still moves so far costs a nat
SETTLED = 0.2  # nats
SEED = 0.02  # degrees of freedom that each variance keeps, or it could never grow back
LARGEST_CHANGE = math.log(1e4)  # of a variance in one round
NEARBY = Damping(first=1e-6, memory=0.0)


class Grid:
    """The times at which paths are worked out, and the rule that integrates rates between them.

    The runs lie end to end, and a step of 0 begins one. `measured` is NaN where there is no value. A usual
    gap between the runs' times is divided into at least so many `parts`.
    """

    def __init__(self, runs: Sequence[MeasuredRun], parts: int = 1) -> None:
        count = sum(len(run.times) for run in runs)
        pieces = [_refined(piece, max(FEWEST_TIMES / count, parts)) for run in runs for piece in _parted(run)]
        self.times, self.measured, self.inputs = map(np.concatenate, zip(*pieces, strict=True))
        self.steps = np.concatenate([np.diff(piece.times, prepend=piece.times[0]) for piece in pieces])
        sizes = RULE, ROUGH_RULE, (*RULE, True)
        rules = (block_diag([_rule(piece.times, *size) for piece in pieces], "csr") for size in sizes)
        self.rule, rough, self.derivative = rules
        self.truncation = self.rule - rough
        self.is_measured = ~np.isnan(self.measured)
        self.count = int(self.is_measured.sum())

    def of_variable(self, k: int) -> "Grid":
        """The same times, with one variable's measurements alone."""
        twin = copy.copy(self)
        twin.measured, twin.is_measured = self.measured[:, [k]], self.is_measured[:, [k]]
        return twin

    def changes(self, path: Floats) -> Floats:
        """How far a path moves in each step."""
        return np.diff(path, axis=0, prepend=path[:1]) * (self.steps > 0)[:, None]


def _parted(run: MeasuredRun) -> list[MeasuredRun]:
    gaps = np.pad(np.diff(run.times), 1, constant_values=np.nan)
    cuts = [0, *np.flatnonzero(gaps[1:-1] > HOLE * np.fmax(gaps[:-2], gaps[2:])) + 1, len(run.times)]
    return [run.part(slice(start, end)) for start, end in pairwise(cuts) if end - start > 1]


def _refined(run: MeasuredRun, least_parts: float) -> MeasuredRun:
    """With long gaps divided into about the usual step. Outside inputs go in straight lines."""
    gaps = np.diff(run.times)
    step = max(np.quantile(gaps, 0.25), gaps.mean() / 3) / max(least_parts, RULE[0] / len(gaps), 1)
    places = np.append(0, np.maximum(np.round(gaps / step), 1).cumsum()).astype(int)
    times = np.interp(np.arange(places[-1] + 1), places, run.times)
    measured = np.full((len(times), run.values.shape[1]), np.nan)
    measured[places] = run.values
    return MeasuredRun(times, measured, run.inputs_at(times))


def _rule(times: Floats, width: int, degree: int, differentiates: bool = False) -> Any:
    """From values to their integrals over the steps, or their slopes. Spare times make close ones safe."""
    width = min(width, len(times))
    ends, orders = np.arange(len(times)), np.arange(min(degree + 1, width))
    near = np.clip(ends - width // 2, 0, len(times) - width)[:, None] + np.arange(width)
    centres, halves = (times[near[:, -1:]] + times[near[:, :1]]) / 2, np.ptp(times[near], axis=1)[:, None] / 2
    places = ends.clip(1)[:, None] - 1, ends[:, None], near
    begin, end, read = ((times[k] - centres) / halves for k in places)
    if differentiates:
        wanted = orders * end ** (orders - 1).clip(0) / halves
    else:
        wanted = (end ** (orders + 1) - begin ** (orders + 1)) / (orders + 1) * halves
    basis, triangle = np.linalg.qr(read[..., None] ** orders)
    weights = basis @ np.linalg.solve(triangle.transpose(0, 2, 1), wanted[..., None])
    return csr_array((weights.ravel(), near.ravel(), np.arange(len(times) + 1) * width))


class System(NamedTuple):
    """A rate for each state. Their inputs are the states, the measured ones first, and the outside inputs."""

    rates: tuple[Expression, ...]
    constants: Floats
    bounds: Floats | None = None


@dataclass(frozen=True)
class PathFit:
    """A path on a grid, and the variances about it.

    `variances` has shape (push or measurement, additive or relative, state). Those of the pushes are for a
    unit of time. A state whose push has none is the exact integral of its rate.
    """

    grid: Grid
    system: System
    path: Floats
    variances: Floats
    spreads: Floats  # of the states
    tolerance: float = FINEST  # the least noise of a measurement, as a share of those
    misfit: float = math.inf  # the negative log likelihood
    curvature: Floats = field(default_factory=lambda: np.empty((0, 0)))  # its Hessian by the constants
    truncation: Floats | float = 0.0  # for each state, the variance of all the integration rule's errors
    memory: float = 1.0  # for how many measurements the surprises stay alike

    @property
    def parts(self) -> Floats:
        """The `variances` as they are along the path, on average."""
        return self.variances * [np.ones(len(self.spreads)), np.mean(self.path**2, axis=0)]

    @property
    def drift(self) -> Floats:
        """For each state, the variance of all its pushes together."""
        return self.parts[0].sum(axis=0) * self.grid.steps.sum()

    @property
    def error(self) -> float:
        """How far the pushes and the noise take the worst state, as a share of its spread."""
        return float(np.max(np.sqrt(self.drift + self.parts[1].sum(axis=0)) / self.spreads))

    @property
    def chance(self) -> Floats:
        """For each state, the share of its error that is the pushes' and not the noise's."""
        noise = self.parts[1].sum(axis=0) + (max(self.tolerance, CLEAN) * self.spreads) ** 2
        return self.drift / (self.drift + noise + self.truncation)

    @property
    def is_inexact(self) -> bool:
        """Whether the equations' own error stands out from the noise."""
        drifts, noise = np.array([self.drift, self.parts[1].sum(axis=0)]) / self.spreads**2
        noise[self.grid.measured.shape[1] :] = noise.max()
        return bool(((drifts > np.maximum(noise, CLEAN**2)) & ~self.is_exact).any())

    @property
    def is_exact(self) -> np.ndarray:
        """For each state, whether its rate leaves next to nothing to chance."""
        return self.drift < (10 * FINEST * self.spreads) ** 2 + self.truncation

    @property
    def is_clean(self) -> bool:
        """Whether the measurements have next to no noise."""
        misses = np.abs(self.grid.measured - self.path[:, : self.grid.measured.shape[1]])
        return bool((np.nanmedian(misses, axis=0) < CLEAN * self.spreads[: misses.shape[1]]).all())

    @property
    def covariance_root(self) -> Floats:
        """`R` such that `RᵀR` is the constants' covariance. It is vast where they cannot be told apart."""
        scales = np.sqrt(self.curvature.diagonal()) + 1e-100
        strengths, directions = np.linalg.eigh(self.curvature / scales / scales[:, None])
        return directions.T / np.sqrt(np.maximum(strengths, RIDGE))[:, None] / scales

    @property
    def rows(self) -> Floats:
        return np.asfortranarray(np.hstack([self.path, self.grid.inputs]))


class Smoother:
    """Residuals about an estimate's path: the surprises that the measurements hold, given its variances."""

    def __init__(self, estimate: PathFit) -> None:
        self.estimate, self.grid, self.rows = estimate, estimate.grid, estimate.rows
        grid, (n_times, size), system = estimate.grid, estimate.path.shape, estimate.system
        rates, slopes = evaluate(system.rates, self.rows, system.constants[None], range(size), "input")
        slopes = np.ascontiguousarray(slopes.reshape(size, size, n_times).T)
        self.steps = transitions(slopes, grid.steps)
        self.changes = grid.changes(estimate.path)
        self.misses, self.unmeasured = np.zeros((n_times, size)), np.full((n_times, size), np.inf)
        measured = np.s_[:, : grid.measured.shape[1]]
        self.misses[measured] = np.where(grid.is_measured, grid.measured - estimate.path[measured], 0)
        self.unmeasured[measured][grid.is_measured] = 0
        sizes = np.stack([np.ones((n_times, size)), estimate.path**2])
        self.shapes = np.stack([sizes * grid.steps[:, None], sizes])
        # The rule's own error is not signal, and a run may start anywhere.
        errors = grid.truncation @ rates.reshape(size, n_times).T
        self.least_pushes = maximum_filter1d(errors**2, RULE[0], axis=0)  # even where they change sign
        self.truncation = self.least_pushes.sum(axis=0)
        self.least_pushes += np.where(grid.steps > 0, FINEST**2 / n_times, 1)[:, None] * estimate.spreads**2
        self.weigh(estimate.variances)

    def weigh(self, variances: Floats) -> None:
        pushes, noise = np.einsum("ksd,kstd->ktd", variances, self.shapes)
        noise += self.unmeasured + (self.estimate.tolerance * self.estimate.spreads) ** 2
        self.covariances, *self.gains = filter_gains(*self.steps, pushes + self.least_pushes, noise)

    def pushes(self, system: System, wanted: Sequence[int]) -> Floats:
        """What the rates add beyond the path's changes, and then its slopes: shape (time, state, column)."""
        (rates,), (slopes,) = evaluate(system.rates, self.rows, system.constants[None], wanted)
        columns = np.vstack([rates, slopes]).reshape(1 + len(wanted), *self.misses.shape[::-1]).T
        pushes = (self.grid.rule @ columns.reshape(len(columns), -1)).reshape(columns.shape)
        pushes[..., 0] -= self.changes
        return pushes

    def surprises(self, pushes: Floats) -> Floats:
        """Their first column has the residuals, and the others their slopes."""
        return integrate(*self.steps, *self.gains, pushes, self.misses)[0].reshape(-1, pushes.shape[2])

    def corrections(self, pushes: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """For one column: its surprises, the path's likeliest change, and the variances' evidence."""
        surprises, arrivals = integrate(*self.steps, *self.gains, pushes, self.misses)
        pulls, evidence = smooth(*self.steps, *self.gains, surprises[..., 0])
        found, expected = np.einsum("kftd,kstd->fksd", evidence, self.shapes)
        change = arrivals + np.einsum("tij,tj->ti", self.covariances, pulls)
        return surprises[..., 0], change, found, expected


class Surprises:
    """The least squares of a system's constants, with the linear ones solved exactly."""

    def __init__(self, about: Smoother, system: System) -> None:
        self.about, self.system, self.bounds = about, system, system.bounds
        count = len(system.constants)
        free = range(count) if self.bounds is None else np.flatnonzero(np.isinf(self.bounds).all(axis=0))
        self.linear = linear_constants(system.rates, count, free)

    def _columns(self, constants: Floats, wanted: Sequence[int]) -> Floats:
        return self.about.surprises(self.about.pushes(self.system._replace(constants=constants), wanted))

    def costs(self, sets: Floats) -> Floats:
        costs = np.empty(len(sets))
        for k, constants in enumerate(sets):
            columns = self._columns(constants, self.linear)
            constants[self.linear] += (step := _step(columns))
            costs[k] = np.sum((columns @ np.append(1, step)) ** 2)
        return costs

    def parabolas(self, sets: Floats) -> tuple[Floats, Floats]:
        products = np.array([c.T @ c for c in (self._columns(each, range(len(each))) for each in sets)])
        return products[:, 1:, 1:], -products[:, 1:, 0]


def _step(columns: Floats) -> Floats:
    products = (columns.T @ columns)[None]
    return solve(products[:, 1:, 1:], -products[:, 1:, 0], RIDGE)[0]


@np.errstate(all="ignore")
def fitted(estimate: PathFit, rounds: int, held: bool = False, target: float = math.inf) -> PathFit:
    """The estimate after up to that many rounds. It is given up once it is not on course for the `target`.

    Its system's constants stay as they are if they are `held`.
    """
    boost, last = np.ones(estimate.variances.shape), np.zeros(estimate.variances.shape)
    best = estimate = replace(estimate, misfit=math.inf)
    for done in range(rounds):
        about, system, variances = Smoother(estimate), estimate.system, estimate.variances
        if not held and len((squares := Surprises(about, system)).linear) < len(system.constants):
            (constants,), _ = descend(squares, system.constants[None], 3, 1e-5, NEARBY)
            system = system._replace(constants=constants)
        pushes = about.pushes(system, range(len(system.constants) * (not held)))
        moved = np.zeros(pushes.shape[2] - 1)
        for again in range(2):
            if again:
                about.weigh(variances)
            columns = about.surprises(pushes)
            if not held:
                moved[squares.linear] = _step(columns[:, [0, *(1 + k for k in squares.linear)]])
            surprises, change, found, expected = about.corrections((pushes @ np.append(1, moved))[..., None])
            factors = np.nan_to_num(np.log(found / expected), posinf=0) * (variances > 0)  # MacKay's rule
            # That rule creeps, so a variance that keeps its direction takes ever longer steps.
            boost, last = np.where(factors * last > 0, np.minimum(2 * boost, 8), 1), factors
            leap = np.abs(factors) + (boost - 1) * np.minimum(np.abs(factors), 0.5)
            variances = variances * np.exp(np.sign(factors) * np.minimum(leap, LARGEST_CHANGE))
            is_open = (variances > 0) & (expected > 0)
            variances[is_open] = np.fmax(variances, SEED / expected)[is_open]
        precisions = about.gains[1]
        misfit = (np.sum(surprises**2) - np.log(precisions[precisions > 0]).sum()) / 2
        if not math.isfinite(misfit + change.sum() + moved.sum()):
            break
        # The misfit is that of a linearisation, so it holds only as far as the path stays put.
        reach, gain = np.abs(change / estimate.spreads).max(), estimate.misfit - misfit
        system = system if held else system._replace(constants=system.constants + moved)
        path, curvature = estimate.path + change / max(reach, 1), columns[:, 1:].T @ columns[:, 1:]
        estimate = replace(estimate, system=system, path=path, variances=variances, curvature=curvature)
        memory = _memory(surprises, precisions > 0)
        estimate = replace(estimate, misfit=misfit, truncation=about.truncation, memory=memory)
        doubt = abs(gain) + np.mean((change / estimate.spreads / NEAR) ** 2)
        best = replace(estimate, misfit=misfit + doubt) if misfit + doubt < best.misfit + SETTLED else best
        is_growing = (factors > 0.1).any()
        if (doubt < SETTLED and not is_growing) or (done > 1 and misfit - 3 * abs(gain) > target):
            break
    return best


def _memory(surprises: Floats, is_measured: np.ndarray) -> float:
    values = surprises.T[is_measured.T]
    alike = values[1:] @ values[:-1] / max(values @ values, len(values))
    alike = max(alike - 2 * (1 - alike) / math.sqrt(len(values)), 0)  # beyond chance
    return (1 + alike) / (1 - alike)


def first_estimate(grid: Grid, second_order: Sequence[int]) -> PathFit:
    """Smooth paths that no equation shapes, with a velocity for each variable of `second_order`."""
    parts = [_smoothed(grid, k) for k in range(grid.measured.shape[1])]
    picks = [(part, 0) for part in parts] + [(parts[k], 1) for k in second_order]
    path = np.column_stack([part.path[:, state] for part, state in picks])
    variances = np.stack([part.variances[..., state] for part, state in picks], axis=-1)
    spreads = np.array([part.spreads[state] for part, state in picks])
    pushes = (np.sum(grid.changes(path) ** 2, axis=0) + (FINEST * spreads) ** 2) / grid.steps.sum()
    variances[0] = pushes / 2, pushes / 2 / np.mean(path**2 + (FINEST * spreads) ** 2, axis=0)
    variances[0][:, list(second_order)] = 0
    rates = [number(0)] * len(picks)
    for velocity, k in enumerate(second_order, len(parts)):
        rates[k] = Expression("input", (), velocity)
    return PathFit(grid, System(tuple(rates), np.empty(0)), path, variances, spreads)


def _smoothed(whole: Grid, k: int) -> PathFit:
    """One variable and its velocity, which wanders at random. That makes the path a smoothing spline."""
    grid, known = whole.of_variable(k), np.flatnonzero(whole.is_measured[:, k])
    values, step = grid.measured[known, 0], grid.steps.sum() / len(known)
    size = math.sqrt(np.mean(values**2)) or 1.0
    spread = max(values.std(), FINEST * size)
    path = np.column_stack([np.interp(np.arange(len(grid.steps)), known, values), np.zeros(len(grid.steps))])
    rough = np.mean(np.diff(values, min(2, len(values) - 1)) ** 2) / 12 + (FINEST * spread) ** 2
    variances = np.array([[[0, rough / step**3], [0, 0]], [[rough, 0], [rough / size**2, 0]]])
    system = System((Expression("input", (), 1), number(0)), np.empty(0))
    return fitted(PathFit(grid, system, path, variances, np.array([spread, spread / step])), 10)
