"""Levenberg-Marquardt on many sets of constants at once, whatever their residuals come from."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ntdeap.core.loss import Floats

RIDGE = 1e-13  # on a unit diagonal; it keeps redundant constants from making a system singular


class LeastSquares(Protocol):
    """A source of residuals and their Jacobian J, such as rows or a free run. Each row of `sets` is a try.

    It may have `bounds`: the constants' lows and then their highs, within which `descend` keeps them.
    """

    @property
    def linear(self) -> Sequence[int]:
        """The constants that `costs` solves for, which need no damping."""

    def costs(self, sets: Floats) -> Floats:
        """Each set's sum of squares."""

    def parabolas(self, sets: Floats) -> tuple[Floats, Floats]:
        """Each set's normal equations: `JᵀJ` and `Jᵀ·residuals`."""


class Damping(NamedTuple):
    """The defaults suit random starts."""

    first: float = 1e-2
    relief: float = 0.1  # its factor after a step that gains
    most: float = 1e8  # a set gives up here
    # A constant whose effect has faded keeps this share of its damping, or it would run off to infinity.
    memory: float = 0.5


FROM_AFAR = Damping()


def descend(
    problem: LeastSquares,
    sets: Floats,
    steps: int,
    tolerance: float = 1e-7,
    schedule: Damping = FROM_AFAR,
    stops: Callable[[float, float], bool] | None = None,
) -> tuple[Floats, Floats]:
    """The sets and their costs after up to `steps` trial steps, the cheapest first.

    A set stops once a step changes its cost by less than the share `tolerance`. All stop once `stops` says
    so, which is given the least cost before and after each step.
    """
    bounds = getattr(problem, "bounds", None)
    sets = sets.copy() if bounds is None else sets.clip(*bounds)
    with np.errstate(all="ignore"):
        costs = problem.costs(sets)
        costs[~np.isfinite(costs)] = np.inf
        damped = np.ones(sets.shape[1])
        damped[list(problem.linear)] = 0
        damping, floors = np.full(len(sets), schedule.first), np.zeros(sets.shape)
        active, better = np.flatnonzero(costs < np.inf), np.ones(1, bool)
        for _ in range(steps if damped.any() and len(active) else 0):
            if better.any():
                curvature, gradient = problem.parabolas(sets[active])
                if bounds is not None:
                    free = ~pressed(sets[active], gradient, bounds)
                    curvature = np.where(free[:, None] & free[..., None], curvature, 0)
                    gradient = np.where(free, gradient, 0)
            diagonal = curvature.diagonal(axis1=1, axis2=2)
            floors[active] = np.fmax(floors[active] * schedule.memory, diagonal * damped)
            ridges = damping[active, None] * damped + RIDGE
            trial = sets[active] + solve(curvature, gradient, ridges, floors[active])
            trial = trial if bounds is None else trial.clip(*bounds)
            found, before = problem.costs(trial), costs[active]
            better = found < before
            sets[active[better]], costs[active[better]] = trial[better], found[better]
            settled = np.abs(found - before) <= tolerance * np.abs(before)
            settled &= ~better | (damping[active] < 1e-6)
            damping[active] = np.maximum(damping[active] * np.where(better, schedule.relief, 8), RIDGE)
            going = ~settled & (damping[active] < schedule.most)
            if not going.any() or (stops and stops(before.min(), costs[active].min())):
                break
            if not going.all():
                active, curvature, gradient = active[going], curvature[going], gradient[going]
    order = np.argsort(costs, kind="stable")
    return sets[order], costs[order]


def pressed(sets: Floats, pulls: Floats, bounds: Floats) -> np.ndarray:
    """Which constants rest on a bound, and are pulled against it."""
    return ((sets <= bounds[0]) & (pulls <= 0)) | ((sets >= bounds[1]) & (pulls >= 0))


def normal_equations(slopes: Floats, weights: Floats, residuals: Floats) -> tuple[Floats, Floats]:
    weighted = slopes * weights[..., None, :]
    return weighted @ slopes.transpose(0, 2, 1), (weighted @ residuals[..., None])[..., 0]


def solve(curvature: Floats, gradient: Floats, damping: Floats | float, floor: Floats | float = 0) -> Floats:
    """Steps under Marquardt's scaling, in which no constant's curvature counts as less than `floor`."""
    diagonal = np.maximum(curvature.diagonal(axis1=1, axis2=2), floor)
    scales = np.where(diagonal > 1e-290, diagonal, np.inf) ** -0.5
    matrix, scaled = curvature * scales[:, None] * scales[..., None], gradient * scales
    broken = ~np.isfinite(matrix.sum(axis=(1, 2)) + scaled.sum(axis=1))
    matrix[broken], scaled[broken] = 0, 0
    np.einsum("sii->si", matrix)[...] += damping
    return np.linalg.solve(matrix, scaled[..., None])[..., 0] * scales
