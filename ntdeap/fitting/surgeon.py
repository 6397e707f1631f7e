"""Optimal Brain Surgeon (Hassibi and Stork, 1993): fixing one number of a fit, while the others make up."""

import numpy as np

from ntdeap.core.loss import Floats


class Surgeon:
    """The quadratic model of an error about its minimum at `values`. `covariance` is the inverse of `JᵀJ`.

    Given the gradient and `JᵀJ` itself, the same steps are forward selection: a saliency is then the gain
    from freeing a number, and `pin` frees it.
    """

    def __init__(self, values: Floats, covariance: Floats, floor: Floats | float = 1e-300) -> None:
        self.values, self.covariance, self.floor = values, covariance, floor

    @property
    def variances(self) -> Floats:
        """Rounding can leave one that should be 0 on either side of it."""
        return np.maximum(np.abs(self.covariance.diagonal()), self.floor)

    def saliencies(self, places: np.ndarray | slice = slice(None), targets: Floats | float = 0.0) -> Floats:
        """The error that each number would add, if it alone were fixed at its target."""
        return (self.values[places] - targets) ** 2 / self.variances[places]

    def followed(self, place: int, target: float = 0.0, share: float = 1.0) -> Floats:
        """The values with one at its target, and the others a `share` of the way to their new minimum."""
        values = self.values + share * self._pull(place) * (target - self.values[place])
        values = values if np.isfinite(values).all() else self.values.copy()
        values[place] = target
        return values

    def pin(self, place: int, target: float = 0.0, share: float = 1.0) -> None:
        self.values = self.followed(place, target, share)
        self.covariance = self.covariance - np.outer(self._pull(place), self.covariance[place])

    def _pull(self, place: int) -> Floats:
        return self.covariance[place] / self.variances[place]


def normalised(hessian: Floats) -> tuple[Floats, Floats]:
    """The matrix with a diagonal of 1, and what its rows and columns were divided by."""
    sizes = np.sqrt(hessian.diagonal())
    sizes = np.where(sizes > 1e-100, sizes, 1)
    return hessian / sizes / sizes[:, None], sizes


def inverse_root(hessian: Floats, least: float) -> Floats:
    """`R` such that `R @ R.T` inverts the matrix. On a unit diagonal, no eigenvalue counts below `least`."""
    matrix, sizes = normalised(hessian)
    strengths, directions = np.linalg.eigh(np.nan_to_num(matrix))
    return directions / np.sqrt(np.maximum(strengths, least)) / sizes[:, None]
