"""Least squares in which each level of rows has constants of its own, in time linear in the levels.

A level's rows are first reduced to the R of their QR factors, which keeps the digits that JᵀJ would lose.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ntdeap.core.loss import Floats

SINGULAR = 1e-13  # with unit columns, a direction this much weaker than the strongest is only rounding
Codes = NDArray[np.intp]  # each row's level, from 0, with none unused


class Solution(NamedTuple):
    """By level: the constants' `steps`, the `roots` that `Groups` describes, and what is `undetermined`."""

    steps: Floats
    roots: Floats
    undetermined: NDArray[np.bool_]
    rank: int


def triangles_by_level(rows: Floats, codes: Codes) -> Floats:
    """Each level's R. Levels of one size are factorised together."""
    sizes, order, width = np.bincount(codes), np.argsort(codes, kind="stable"), rows.shape[1]
    triangles, firsts = np.zeros((len(sizes), width, width)), sizes.cumsum() - sizes
    for size in np.unique(sizes):
        places = order[firsts[sizes == size, None] + np.arange(size)]
        triangles[sizes == size, :size] = np.linalg.qr(rows[places], mode="r")
    return triangles


def solution(systems: Floats, is_own: NDArray[np.bool_]) -> Solution:
    """`systems` has shape (levels, rows, constants + 1), with the residuals in the last column."""
    lengths, unit = lengths_of(systems[..., :-1]), np.eye(len(is_own))
    basis, roots, idle = _decomposed(systems[..., :-1][..., is_own], lengths[:, is_own])
    roots, idle, rank = roots @ unit[is_own], idle @ unit[is_own], roots.any(axis=2).sum()
    others = systems[..., np.append(~is_own, True)]
    within = others.swapaxes(1, 2) @ basis
    steps = (within[:, -1:] @ roots)[:, 0]
    if not is_own.all():  # the shared constants are fitted to what the own ones cannot explain
        rest = (others - basis @ within.swapaxes(1, 2)).reshape(-1, others.shape[2])
        basis, root, still = _decomposed(rest[:, :-1], sizes := lengths_of(lengths[:, ~is_own]))
        moves = unit[~is_own] - within[:, :-1] @ roots  # of all the constants, as a shared one moves
        lengths[:, ~is_own] = sizes = np.where(sizes > 0, sizes, 1)
        steps, rank = steps + rest[:, -1] @ basis @ root @ moves, rank + root.any(axis=1).sum()
        roots = np.hstack([root @ moves, roots])
        idle = np.hstack([still / sizes @ moves * lengths[:, None], idle])
    return Solution(steps, roots, lengths_of(idle) > 1e-4, int(rank))


def lengths_of(matrices: Floats) -> Floats:
    """Those of the columns, even where their squares would overflow."""
    return np.hypot.reduce(matrices, axis=-2, initial=0)


def _decomposed(matrices: Floats, lengths: Floats) -> tuple[Floats, Floats, Floats]:
    """For each `A`: a basis of its columns, a root of the inverse of `AᵀA`, and the directions left open.

    `lengths` are the columns' scales, and the units of the directions.
    """
    lengths = np.where(lengths > 0, lengths, 1)[..., None, :]
    basis, strengths, directions = np.linalg.svd(matrices / lengths, full_matrices=False)
    known = strengths[..., None] > SINGULAR
    roots = directions / np.where(known, strengths[..., None], np.inf) / lengths
    return basis * known.swapaxes(-1, -2), roots, directions * ~known
