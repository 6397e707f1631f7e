"""Symmetric systems in float64, whose unknowns fall into groups that do not interact.

Group k runs from `groups[k]` to `groups[k + 1]`. Row i of a matrix holds only the columns of its own group,
from that group's first on, and only the lower triangles are read.
"""

import math
from typing import Any

import numpy as np

from ntdeap.kernels.jit import hot, inline


@inline
def dot(left: Any, right: Any, count: int) -> float:
    result = 0.0
    for k in range(np.uintp(count)):
        result += left[k] * right[k]
    return result


@hot
def factorise_group(matrix: Any, size: int, damping: float, factor: Any, floor: float) -> bool:
    """The Cholesky factor of `matrix + damping·(diagonal + floor)`; False if that is not positive."""
    for j in range(size):  # by columns, whose entries need not wait for each other
        row = factor[j]
        pivot = matrix[j, j] * (1 + damping) + damping * floor + 1e-300 - dot(row, row, j)
        if not 0 < pivot < math.inf:
            return False
        row[j] = math.sqrt(pivot)
        shrink = 1 / row[j]
        for i in range(j + 1, size):
            factor[i, j] = (matrix[i, j] - dot(factor[i], row, j)) * shrink
    return True


@hot
def factorise(work: Any, damping: float, floor: float) -> bool:
    """The same for each of the `groups` of `work.hessian`, into `work.factor`."""
    for k in range(len(work.groups) - 1):
        first, size = work.groups[k], work.groups[k + 1] - work.groups[k]
        if not factorise_group(work.hessian[first:], size, damping, work.factor[first:], floor):
            return False
    return True


@hot
def factorise_damped(work: Any, damping: float) -> bool:
    """Like `factorise`, raising the damping where rounding has made the matrix indefinite."""
    while damping < 1:
        if factorise(work, damping, 0.0):
            return True
        damping *= 30
    return False


@hot
def solve_lower(factor: Any, size: int, vector: Any) -> None:
    """This and the other solvers take one group, so `factor` and `vector` must start where it does."""
    for i in range(size):
        vector[i] = (vector[i] - dot(factor[i], vector, i)) / factor[i, i]


@hot
def solve_upper(factor: Any, size: int, vector: Any) -> None:
    for i in range(size - 1, -1, -1):
        value = vector[i] = vector[i] / factor[i, i]
        for j in range(np.uintp(i)):
            vector[j] -= factor[i, j] * value


@inline
def solve(factor: Any, size: int, vector: Any) -> None:
    solve_lower(factor, size, vector)
    solve_upper(factor, size, vector)
