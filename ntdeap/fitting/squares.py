"""The residuals of a formula on rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from ntdeap.algebra.expression import Expression, evaluate
from ntdeap.core.loss import Floats
from ntdeap.fitting.marquardt import RIDGE, normal_equations, solve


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
        values, slopes = evaluate(self.terms, self.X, sets, range(sets.shape[1]))
        return normal_equations(slopes, self.weights, self.y - values)
