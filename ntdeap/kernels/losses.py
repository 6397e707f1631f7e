"""A loss as the kernels call it, and its sums, slopes and curvatures after a forward pass."""

import math
from typing import Any

import numpy as np
from numba import types

from ntdeap.kernels.forward import forward, weighted_value
from ntdeap.kernels.jit import hot, inline
from ntdeap.kernels.lanes import BLOCK, caller, items_at, load, spread, store, total
from ntdeap.kernels.layout import COST, CURVATURE, PREDICTION, SLOPE, TARGET
from ntdeap.kernels.plugin_code import Function, address_of
from ntdeap.kernels.program import STRIP, Tape
from ntdeap.kernels.rows import Rows, load_root_weight, load_target, row_address

LEAST_SPAN = 1e-12
ALL = 2**62
_SIGNATURE = types.void(types.intp, types.float64, types.float64)
_call_loss = caller(_SIGNATURE)


def compile_loss(value: Function, slope: Function | None, curvature: Function | None, dtype: type) -> int:
    """The address of `f(terms, parameter, span)`, where `terms` is the address of `Tape.terms`.

    With a `span` of 0 it adds the loss to their costs. Otherwise it writes their slopes and curvatures.
    A loss with no curvature gets that of a chord of its slope, from at least `span` on one side of the
    target to as far on the other: iteratively reweighted least squares.
    """
    return address_of(_loss_loop, (value, slope or (lambda p, y, _: 0.0), curvature), dtype, _SIGNATURE)


def _loss_loop(value: Function, slope: Function, curvature: Any, dtype: type, width: int) -> Function:
    n_parts = BLOCK // width

    def loop(address: int, parameter: float, span: float) -> None:
        terms = items_at(address, dtype, width)
        for part in range(n_parts):
            x, target = load(terms, PREDICTION * n_parts + part), load(terms, TARGET * n_parts + part)
            if not span:
                cost = load(terms, COST * n_parts + part) + value(x, target, parameter)
                store(terms, COST * n_parts + part, cost)
                continue
            store(terms, SLOPE * n_parts + part, slope(x, target, parameter))
            if curvature is None:
                reach = np.maximum(np.abs(x - target), span)
                rise = slope(target + reach, target, parameter) - slope(target - reach, target, parameter)
                store(terms, CURVATURE * n_parts + part, rise / (2 * reach))
            else:
                store(terms, CURVATURE * n_parts + part, curvature(x, target, parameter))

    return loop


@inline
def output(program: Tape, k: int, block: int, ahead: int = 0) -> Any:
    return weighted_value(program, program.tops[k], block, ahead)


@hot
def log_normaliser(program: Tape, rows: Rows, block: int, ahead: int = 0) -> Any:
    """log Σ exp(logit). A lone output is the logit of class 1 against a fixed 0 for class 0."""
    lone = rows.n_outputs == 1
    peak = spread(0.0 if lone else -math.inf, rows.blocks)
    for k in range(rows.n_outputs):
        peak = np.maximum(output(program, k, block, ahead), peak)
    mass = np.exp(-peak) if lone else spread(0.0, rows.blocks)
    for k in range(rows.n_outputs):
        mass += np.exp(output(program, k, block, ahead) - peak)
    return peak + np.log(mass)


@inline
def _put_terms(program: Tape, rows: Rows, block: int, ahead: int, k: int) -> None:
    shift = rows.loss.constants[k, 1]
    store(program.terms, PREDICTION, output(program, k, block, ahead) + shift)
    store(program.terms, TARGET, load_target(rows, block + ahead, k) + shift)


@hot
def _put_costs(program: Tape, rows: Rows, block: int, ahead: int) -> None:
    costs = log_normaliser(program, rows, block, ahead) if rows.loss.softmax else spread(0.0, rows.blocks)
    store(program.terms, COST, costs)
    for k in range(rows.n_outputs):
        _put_terms(program, rows, block, ahead, k)
        _call_loss(rows.loss.address, row_address(program.terms, 0), rows.loss.constants[k, 0], 0.0)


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
    _call_loss(rows.loss.address, row_address(program.terms, 0), rows.loss.constants[k, 0], span)


@inline
def block_loss(program: Tape, rows: Rows, block: int, ahead: int = 0) -> float:
    if rows.loss.address:
        _put_costs(program, rows, block, ahead)
        loss = load(program.terms, COST)
    else:
        loss = spread(0.0, rows.blocks)
        for k in range(rows.n_outputs):
            residual = output(program, k, block, ahead) - load_target(rows, block + ahead, k)
            loss += residual * residual
    root_weight = load_root_weight(rows, block + ahead)
    return total(loss * root_weight * root_weight)


@hot
def sum_loss(program: Tape, rows: Rows, n_units: int, limit: float, first: int = 0, most: int = ALL) -> float:
    """The loss over at `most` so many blocks; infinite as soon as it passes `limit` or is NaN."""
    loss, last = 0.0, min(first + most, len(rows.blocks))
    for block in range(first, last, STRIP):
        count = min(STRIP, last - block)
        forward(program, n_units, block, False, count)
        for ahead in range(count):
            loss += block_loss(program, rows, block, ahead)
        if not loss <= limit:
            return math.inf
    return loss
