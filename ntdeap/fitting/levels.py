"""Least squares in which each level of rows has constants of its own, in time linear in the levels."""

import numpy as np
from numpy.typing import NDArray

from ntdeap.core.loss import Floats
from ntdeap.fitting.squares import SINGULAR, least_squares

Codes = NDArray[np.intp]  # each row's level, from 0, with none unused


def eliminated(columns: Floats, n_own: int, codes: Codes) -> tuple[Floats, Floats]:
    """The QR factors of the first `n_own` columns within each level, by modified Gram-Schmidt.

    `columns` has shape (columns, rows). Returns each level's rows of R, with shape (levels, n_own, columns),
    and what is left of the other columns.
    """
    columns, triangles = columns.copy(), np.zeros((codes.max() + 1, n_own, len(columns)))
    floors = [SINGULAR**2 * np.bincount(codes, column**2) for column in columns[:n_own]]
    for k, floor in enumerate(floors):
        squares = np.bincount(codes, columns[k] ** 2)
        unit = columns[k] / np.sqrt(np.where(squares > floor, squares, np.inf))[codes]
        for later in range(k, len(columns)):
            triangles[:, k, later] = np.bincount(codes, unit * columns[later])
            columns[later] -= unit * triangles[codes, k, later]
    return triangles, columns[n_own:]


def joint_step(columns: Floats, codes: Codes, ridges: Floats, ridge: float) -> tuple[Floats, Floats]:
    """A damped step for each level's own constants, and one for the shared constants.

    `columns` has the weighted slopes by the own constants, then by the shared ones, and then the residuals.
    `ridges` has shape (levels, own), and is added to the diagonal. `ridge` is a share of the shared diagonal.
    """
    n_levels, n_own = ridges.shape
    damping = np.eye(len(columns), n_own)[:, None] * np.sqrt(ridges)
    codes = np.append(codes, np.arange(n_levels).repeat(n_own))
    triangles, rest = eliminated(np.hstack([columns, damping.reshape(len(columns), -1)]), n_own, codes)
    lengths = np.linalg.norm(rest[:-1], axis=1)
    rest = np.hstack([rest, np.eye(len(rest), len(lengths)) * lengths * np.sqrt(ridge)])
    shared = least_squares(rest[None, :-1], np.ones(1), rest[-1:])[0] if len(lengths) else lengths
    own = triangles[..., -1] - triangles[..., n_own:-1] @ shared
    for k in reversed(range(n_own)):
        own[:, k] /= np.where(triangles[:, k, k] > 0, triangles[:, k, k], np.inf)
        own[:, :k] -= triangles[:, :k, k] * own[:, k, None]
    return own, shared
