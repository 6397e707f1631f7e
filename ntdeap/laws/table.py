"""Rows as plain arrays, for the ways to a law that need only linear algebra."""

import math
from typing import NamedTuple

import numpy as np

from ntdeap.algebra.forms import Power, Sum, Term
from ntdeap.core.problem import Floats
from ntdeap.laws.inputs import Inputs


class SurveyRows(NamedTuple):
    inputs: Inputs
    columns: Floats  # a row for each input, divided by its scale
    target: Floats  # scaled, as a tree gives it
    weights: Floats  # that multiply the residuals

    def head(self, n_rows: int) -> "SurveyRows":
        return SurveyRows(self.inputs, self.columns[:, :n_rows], self.target[:n_rows], self.weights[:n_rows])

    @property
    def quantities(self) -> list[int]:
        """The inputs of more than two values."""
        return [column for column in self.inputs.usable if not self.inputs.flags[column]]

    def power(self, column: int, exponent: float = 1.0, free: bool = False) -> Power:
        return Power(column, self.inputs.scales[column], float(exponent), free)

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
