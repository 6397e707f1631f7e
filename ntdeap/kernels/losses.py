"""The losses of one block after a forward pass, and their quadratic models."""

import math
from typing import Any

import numpy as np

import ntdeap.kernels.lane_maths  # noqa: F401  (teaches numba the numpy functions)
from ntdeap.kernels.jit import hot, inline
from ntdeap.kernels.lanes import spread, total
from ntdeap.kernels.layout import LOG, SQUARED
from ntdeap.kernels.program import Program, forward, weighted_value
from ntdeap.kernels.rows import Rows, load_root_weight, load_target


@inline
def output(program: Program, k: int, block: int) -> Any:
    return weighted_value(program, program.tops[k], block)


@hot
def log_normaliser(program: Program, rows: Rows, block: int) -> Any:
    """log Σ exp(logit). A lone output is the logit of class 1 against a fixed 0 for class 0."""
    lone = rows.n_outputs == 1
    peak = spread(0.0 if lone else -math.inf, rows.blocks)
    for k in range(rows.n_outputs):
        peak = np.maximum(output(program, k, block), peak)
    mass = np.exp(-peak) if lone else spread(0.0, rows.blocks)
    for k in range(rows.n_outputs):
        mass += np.exp(output(program, k, block) - peak)
    return peak + np.log(mass)


@inline
def block_loss(program: Program, rows: Rows, block: int) -> float:
    loss = log_normaliser(program, rows, block) if rows.loss == LOG else spread(0.0, rows.blocks)
    for k in range(rows.n_outputs):
        value, target = output(program, k, block), load_target(rows, block, k)
        if rows.loss == SQUARED:
            loss += (value - target) * (value - target)
        elif rows.loss == LOG:
            loss -= value * target
        else:
            loss += np.abs(value - target)
    root_weight = load_root_weight(rows, block)
    return total(loss * root_weight * root_weight)


@hot
def summed_loss(program: Program, rows: Rows, n_units: int, first: int, last: int, limit: float) -> float:
    """The loss over blocks `first` to `last`; infinite as soon as it passes `limit` or is NaN."""
    loss = 0.0
    for block in range(first, last):
        forward(program, n_units, block, False)
        loss += block_loss(program, rows, block)
        if not loss <= limit:
            return math.inf
    return loss


@hot
def whole_loss(program: Program, rows: Rows, n_units: int, limit: float) -> float:
    return summed_loss(program, rows, n_units, 0, len(rows.blocks), limit)
