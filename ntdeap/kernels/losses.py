"""The losses of one block after a forward pass, with their slopes and curvatures."""

import math
from typing import Any

import numpy as np

import ntdeap.kernels.lane_maths  # noqa: F401  (teaches numba the numpy functions)
from ntdeap.kernels.forward import forward_strip, weighted_ahead, weighted_value
from ntdeap.kernels.jit import hot, inline
from ntdeap.kernels.lanes import call_loss, load, spread, store, total
from ntdeap.kernels.layout import COST, PREDICTION, TARGET
from ntdeap.kernels.program import STRIP, Tape, row_address
from ntdeap.kernels.rows import Rows, load_root_weight, load_target

LEAST_SPAN = 1e-12


@inline
def output(program: Tape, k: int, block: int) -> Any:
    return weighted_value(program, program.tops[k], block)


@inline
def _output_ahead(program: Tape, k: int, block: int, ahead: int) -> Any:
    return weighted_ahead(program, program.tops[k], block, ahead)


@hot
def log_normaliser(program: Tape, rows: Rows, block: int, ahead: int) -> Any:
    """log Σ exp(logit). A lone output is the logit of class 1 against a fixed 0 for class 0."""
    lone = rows.n_outputs == 1
    peak = spread(0.0 if lone else -math.inf, rows.blocks)
    for k in range(rows.n_outputs):
        peak = np.maximum(_output_ahead(program, k, block, ahead), peak)
    mass = np.exp(-peak) if lone else spread(0.0, rows.blocks)
    for k in range(rows.n_outputs):
        mass += np.exp(_output_ahead(program, k, block, ahead) - peak)
    return peak + np.log(mass)


@inline
def _put_terms(program: Tape, rows: Rows, block: int, ahead: int, k: int) -> None:
    shift = rows.loss.constants[k, 1]
    store(program.terms, PREDICTION, _output_ahead(program, k, block, ahead) + shift)
    store(program.terms, TARGET, load_target(rows, block + ahead, k) + shift)


@hot
def _put_costs(program: Tape, rows: Rows, block: int, ahead: int) -> None:
    costs = log_normaliser(program, rows, block, ahead) if rows.loss.softmax else spread(0.0, rows.blocks)
    store(program.terms, COST, costs)
    for k in range(rows.n_outputs):
        _put_terms(program, rows, block, ahead, k)
        call_loss(rows.loss.address, row_address(program.terms, 0), rows.loss.constants[k, 0], 0.0)


@inline
def put_derivatives(program: Tape, rows: Rows, block: int, k: int, smoothing: float) -> None:
    """Write the loss's slopes and curvatures for output `k` into `program.terms`.

    A loss with no curvature is smoothed over `smoothing` times the residuals' geometric mean, which
    outliers hardly move.
    """
    _put_terms(program, rows, block, 0, k)
    span = 1.0
    if not rows.loss.has_curvature:
        sizes = np.abs(load(program.terms, PREDICTION) - load(program.terms, TARGET)) + LEAST_SPAN
        weights = load_root_weight(rows, block)
        span = smoothing * math.exp(total(np.log(sizes) * weights) / total(weights))
    call_loss(rows.loss.address, row_address(program.terms, 0), rows.loss.constants[k, 0], span)


@inline
def block_loss(program: Tape, rows: Rows, block: int, ahead: int) -> float:
    if rows.loss.address:
        _put_costs(program, rows, block, ahead)
        loss = load(program.terms, COST)
    else:
        loss = spread(0.0, rows.blocks)
        for k in range(rows.n_outputs):
            residual = _output_ahead(program, k, block, ahead) - load_target(rows, block + ahead, k)
            loss += residual * residual
    root_weight = load_root_weight(rows, block + ahead)
    return total(loss * root_weight * root_weight)


@hot
def summed_loss(program: Tape, rows: Rows, n_units: int, first: int, last: int, limit: float) -> float:
    """The loss over blocks `first` to `last`; infinite as soon as it passes `limit` or is NaN."""
    loss = 0.0
    for block in range(first, last, STRIP):
        count = min(STRIP, last - block)
        forward_strip(program, n_units, block, count, False)
        for ahead in range(count):
            loss += block_loss(program, rows, block, ahead)
        if not loss <= limit:
            return math.inf
    return loss


@hot
def whole_loss(program: Tape, rows: Rows, n_units: int, limit: float) -> float:
    return summed_loss(program, rows, n_units, 0, len(rows.blocks), limit)
