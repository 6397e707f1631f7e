"""The residuals of a formula on rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate
from ntdeap.core.loss import Floats
from ntdeap.fitting.marquardt import RIDGE, normal_equations, solve

SINGULAR = 1e-13  # with unit columns, a direction this much weaker than the strongest is only rounding


@dataclass
class Squares:
    """Weighted least squares, with the `linear` constants solved exactly (variable projection).

    `y` and `weights` are flat, with one output's rows after another's; they and `X` may have a first axis
    with an entry for each set. `bounds` has the constants' lows and highs. Inputs that are `far` from 0 for
    their range, as years are, need a slower solve: normal equations would lose their digits or overflow.
    """

    terms: Sequence[Expression]
    X: Floats
    y: Floats
    weights: Floats
    linear: Sequence[int] = ()
    bounds: Floats | None = None
    far: bool = False

    def costs(self, sets: Floats) -> Floats:
        """Each set's cost. Its linear constants are solved first, and all are held in bounds, in place."""
        if self.bounds is not None:
            sets.clip(*self.bounds, out=sets)
        sets[:, self.linear] = 0
        values, basis = evaluate(self.terms, self.X, sets, self.linear)
        residuals = self.y - values
        if self.linear:
            sets[:, self.linear] = self._solved(basis, residuals)
            residuals -= (sets[:, None, self.linear] @ basis)[:, 0]
        return np.einsum("...r,...r->...", residuals * residuals, self.weights)

    def _solved(self, basis: Floats, residuals: Floats) -> Floats:
        def fitted(basis: Floats, residuals: Floats) -> Floats:
            if self.far:
                return least_squares(basis, self.weights, residuals)
            return solve(*normal_equations(basis, self.weights, residuals), RIDGE)

        found = fitted(basis, residuals)
        if self.bounds is None:
            return found
        ends = self.bounds[:, self.linear]
        if (held := found != (kept := found.clip(*ends))).any():  # the others make up for those that are held
            kept += fitted(basis * ~held[..., None], residuals - (kept[:, None] @ basis)[:, 0])
        return kept.clip(*ends)

    def parabolas(self, sets: Floats) -> tuple[Floats, Floats]:
        values, slopes = evaluate(self.terms, self.X, sets, range(sets.shape[1]))
        if self.far:  # the steps of linear constants are not used, so their scale is free
            slopes[:, self.linear] /= _sizes(slopes[:, self.linear])
        return normal_equations(slopes, self.weights, self.y - values)

    def holding(self, values: Floats, held: Any) -> "Squares":
        """With the constants that are flagged as `held` fixed at their `values`."""
        bounds = np.where(held, values, [[-np.inf], [np.inf]] if self.bounds is None else self.bounds)
        return replace(self, bounds=bounds, linear=[k for k in self.linear if not held[k]])


def least_squares(slopes: Floats, weights: Floats, residuals: Floats) -> Floats:
    """Each set's Gauss-Newton step, by singular values, which keep twice the digits of normal equations."""
    roots, sizes = np.sqrt(weights), _sizes(slopes)
    inverses = np.linalg.pinv(np.nan_to_num(slopes / sizes * roots[..., None, :]), SINGULAR)
    return ((residuals * roots)[:, None] @ inverses)[:, 0] / sizes[..., 0]


def _sizes(slopes: Floats) -> Floats:
    sizes = np.abs(slopes).max(axis=2, keepdims=True)
    return np.where(sizes > 1e-300, sizes, np.inf)
