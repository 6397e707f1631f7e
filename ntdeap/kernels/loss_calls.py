"""A loss as the kernels call it."""

from typing import Any

import numpy as np
from numba import types

from ntdeap.kernels.jit import inline
from ntdeap.kernels.lanes import BLOCK, PART, load_part, spread, store_at
from ntdeap.kernels.layout import COST, CURVATURE, PREDICTION, SLOPE, TARGET
from ntdeap.kernels.plugin_code import Function, address_of, pointer

_SIGNATURE = types.void(types.intp, types.float64, types.float64)


def compile_loss(value: Function, slope: Function | None, curvature: Function | None, dtype: type) -> int:
    """The address of `f(terms, parameter, span)`, where `terms` is the address of `Tape.terms`.

    With a `span` of 0 it adds the loss to their costs. Otherwise it writes their slopes and curvatures.
    A loss with no curvature gets that of a chord of its slope, from at least `span` on one side of the
    target to as far on the other: iteratively reweighted least squares.
    """
    return address_of(_loss_loops, (value, slope or _no_slope, curvature), dtype, _SIGNATURE)


def _no_slope(prediction: Any, target: Any, parameter: Any) -> float:
    return 0.0


def _loss_loops(
    value: Function, slope: Function, curvature: Function | None, dtype: type
) -> tuple[Function, Function]:
    size = np.dtype(dtype).itemsize
    row = BLOCK * size

    def chord(prediction: Any, target: Any, parameter: Any, span: Any) -> Any:
        reach = np.maximum(np.abs(prediction - target), span)
        rise = slope(target + reach, target, parameter) - slope(target - reach, target, parameter)
        return rise / (2 * reach)

    def declared(prediction: Any, target: Any, parameter: Any, span: Any) -> Any:
        return curvature(prediction, target, parameter)  # type: ignore[misc]

    chosen = declared if curvature else chord
    chosen.__qualname__ += f"_{slope.__qualname__}"  # a symbol of its own for each loss
    bend = inline(chosen)

    def on_vectors(terms: int, parameter: float, span: float) -> None:
        for at in range(terms, terms + row, PART * size):
            x, target = load_part(at + PREDICTION * row, dtype), load_part(at + TARGET * row, dtype)
            if span:
                store_at(at + SLOPE * row, spread(slope(x, target, parameter), x))
                store_at(at + CURVATURE * row, spread(bend(x, target, parameter, span), x))
            else:
                store_at(at + COST * row, load_part(at + COST * row, dtype) + value(x, target, parameter))

    def on_scalars(terms: int, parameter: float, span: float) -> None:
        cells = pointer(terms, dtype)
        for lane in range(BLOCK):
            x, target = cells[PREDICTION * BLOCK + lane], cells[TARGET * BLOCK + lane]
            if span:
                cells[SLOPE * BLOCK + lane] = slope(x, target, parameter)
                cells[CURVATURE * BLOCK + lane] = bend(x, target, parameter, span)
            else:
                cells[COST * BLOCK + lane] += value(x, target, parameter)

    return on_vectors, on_scalars
