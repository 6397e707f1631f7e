"""Levenberg-Marquardt on many sets of a template's constants at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate
from ntdeap.core.loss import Floats

RIDGE = 1e-13  # on a unit diagonal; it keeps redundant constants from making a system singular


class Objective(Protocol):
    @property
    def linear(self) -> Sequence[int]:
        """The constants that `costs` solves for, which need no damping."""

    def costs(self, sets: Floats) -> Floats: ...

    def parabolas(self, sets: Floats) -> tuple[Floats, Floats]: ...


@dataclass
class Squares:
    """Weighted least squares, with the `linear` constants solved exactly (variable projection).

    `y` and `weights` are flat, with one output's rows after another's.
    """

    terms: Sequence[Expression]
    X: Floats
    y: Floats
    weights: Floats
    linear: Sequence[int] = ()

    def costs(self, sets: Floats) -> Floats:
        """Each set's cost. Its linear constants are solved first, in place."""
        sets[:, self.linear] = 0
        values, basis = evaluate(self.terms, self.X, sets, self.linear)
        residuals = self.y - values
        if self.linear:
            sets[:, self.linear] = solve(*normal_equations(basis, self.weights, residuals), RIDGE)
            residuals -= (sets[:, None, self.linear] @ basis)[:, 0]
        return (residuals * residuals) @ self.weights

    def parabolas(self, sets: Floats) -> tuple[Floats, Floats]:
        """Each set's curvature matrix and its downhill gradient."""
        values, slopes = evaluate(self.terms, self.X, sets, range(sets.shape[1]))
        return normal_equations(slopes, self.weights, self.y - values)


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
    places = np.arange(matrix.shape[1])
    matrix[:, places, places] += damping
    return np.linalg.solve(matrix, scaled[..., None])[..., 0] * scales


def descend(objective: Objective, sets: Floats, steps: int, tolerance: float = 1e-7) -> tuple[Floats, Floats]:
    """The sets and their costs after up to `steps` steps, the cheapest first.

    A set stops once a step changes its cost by less than the share `tolerance`.
    """
    sets = sets.copy()
    with np.errstate(all="ignore"):
        costs = objective.costs(sets)
        costs[~np.isfinite(costs)] = np.inf
        damped = np.ones(sets.shape[1])
        damped[list(objective.linear)] = 0
        damping, floors = np.full(len(sets), 1e-2), np.zeros(sets.shape)
        active = np.flatnonzero(costs < np.inf)
        for _ in range(steps if damped.any() else 0):
            if not len(active):
                break
            curvature, gradient = objective.parabolas(sets[active])
            # A constant whose effect has faded keeps some of its damping, or it would run off to infinity.
            floors[active] = np.fmax(floors[active] / 2, curvature.diagonal(axis1=1, axis2=2) * damped)
            trial = sets[active] + solve(
                curvature, gradient, damping[active, None] * damped + RIDGE, floors[active]
            )
            found, before = objective.costs(trial), costs[active]
            better = found < before
            sets[active[better]], costs[active[better]] = trial[better], found[better]
            settled = np.abs(found - before) <= tolerance * np.abs(before)
            settled &= ~better | (damping[active] < 1e-6)
            damping[active] *= np.where(better, 0.1, 8)
            np.maximum(damping, RIDGE, out=damping)
            active = active[~settled & (damping[active] < 1e8)]
    order = np.argsort(costs, kind="stable")
    return sets[order], costs[order]
