"""Rows as plain arrays, and the linear algebra that screens and fits terms on them."""

import math
from typing import NamedTuple

import numpy as np

from ntdeap.algebra.forms import Power, Sum, Term
from ntdeap.core.problem import Floats
from ntdeap.laws.inputs import Inputs
from ntdeap.laws.shapes import Shapes

NOVELTY = 1e-12  # the least share of a candidate that the other terms must leave unexplained


class SurveyRows(NamedTuple):
    inputs: Inputs
    columns: Floats  # a row for each input, divided by its scale
    target: Floats  # scaled, as a tree gives it
    weights: Floats  # that multiply the residuals

    def head(self, n_rows: int) -> "SurveyRows":
        return SurveyRows(self.inputs, self.columns[:, :n_rows], self.target[:n_rows], self.weights[:n_rows])

    def power(self, column: int, exponent: float = 1.0, free: bool = False) -> Power:
        return Power(column, self.inputs.scales[column], float(exponent), free)

    def values(self, powers: list[Power]) -> Floats:
        return math.prod((self.columns[p.column] ** p.exponent for p in powers), start=self.weights**0)

    def solve(self, values: Floats) -> Floats:
        """The coefficients with which these rows of values fit the target."""
        return least_squares(values * self.weights, self.target * self.weights)


def least_squares(values: Floats, target: Floats) -> Floats:
    """The coefficient of each row of `values`; all are NaN if a row is 0 or overflows."""
    sizes = np.linalg.norm(values, axis=1)
    if not (sizes.all() and math.isfinite(sizes.sum() + target.sum())):
        return np.full(len(values), np.nan)
    return np.linalg.lstsq((values / sizes[:, None]).T, target, rcond=1e-10)[0] / sizes


def weighted_sum(terms: list[Term], coefficients: Floats) -> Sum:
    """A last coefficient beyond the terms' is the bias."""
    numbers, has_bias = coefficients.tolist(), len(coefficients) > len(terms)
    scaled = [Term(term.factors, term.weight * number) for term, number in zip(terms, numbers, strict=False)]
    return Sum(scaled, numbers[-1] * has_bias, has_bias)


class Pairs:
    """How far each shape of one list, added to or multiplied by each of another, lowers a sum of squares.

    `weights` multiply the shapes, and the orthonormal `tangents` are what is fitted beside them.
    """

    def __init__(
        self, sides: list[list[Shapes]], adds: bool, weights: Floats, tangents: Floats, target: Floats
    ) -> None:
        target = target - target @ tangents.T @ tangents
        one, other = (np.vstack([each.values for each in side]) for side in sides)
        if adds:
            one, other = (_directions(values * weights, tangents) for values in (one, other))
            pulls, overlaps = (one @ target)[:, None], one @ other.T
            gains = np.square(other @ target - overlaps * pulls)
            gains /= np.subtract(1 + 1e-6, np.square(overlaps, out=overlaps), out=overlaps)
            gains += pulls**2
        else:
            one = one * weights
            sizes = one**2 @ (other**2).T * (1 + NOVELTY) - sum((one * t @ other.T) ** 2 for t in tangents)
            gains = np.nan_to_num((one * target @ other.T) ** 2 / sizes, posinf=0)
        self.sides, self.adds, self.gains, self.total = sides, adds, gains, float(target @ target)
        self.starts = [np.cumsum([0, *(len(each.values) for each in side)]) for side in sides]
        down, across = (starts[:-1] for starts in self.starts)
        self.misfits = self.total - np.maximum.reduceat(np.maximum.reduceat(gains, across, 1), down, 0)

    def terms(self, i: int, j: int) -> list[Shapes]:
        """Of that pair, at the best points of their grids."""
        (down, across), (ones, others) = self.starts, self.sides
        block = self.gains[down[i] : down[i + 1], across[j] : across[j + 1]]
        point, other_point = divmod(int(block.argmax()), block.shape[1])
        one, other = ones[i].at(point), others[j].at(other_point)
        return [one, other] if self.adds else [other.times(one)]


def _directions(values: Floats, tangents: Floats) -> Floats:
    """At right angles to the tangents, and of unit length."""
    rest = values - values @ tangents.T @ tangents
    before, after = (np.einsum("ij,ij->i", each, each)[:, None] for each in (values, rest))
    return np.where(after > NOVELTY * before, rest / np.sqrt(after), 0.0)
