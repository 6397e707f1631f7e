"""An activation as the kernels call it."""

import ctypes
from typing import Any

import numpy as np
from numba import types

from ntdeap.kernels.lanes import BLOCK, PART, load_part, spread, store_at
from ntdeap.kernels.plugin_code import Function, address_of, pointer

_SIGNATURE = types.void(*[types.intp] * 4)


def compile_activation(value: Function, slope: Function | None, dtype: type) -> int:
    """The address of `f(values, slopes, count, pitch)`, which turns net inputs into outputs in place.

    It takes `count` blocks that are `pitch` bytes apart. It writes slopes too, unless their address is 0.
    """
    return address_of(_activation_loops, (value, slope or _no_slope), dtype, _SIGNATURE)


def run_activation(address: int, nets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outputs and slopes that the kernels get for these net inputs, in the precision compiled for."""
    values, slopes = np.zeros((2, -(-len(nets) // BLOCK), BLOCK), nets.dtype)
    values.flat[: len(nets)] = nets
    compiled = ctypes.CFUNCTYPE(None, *[ctypes.c_ssize_t] * 4)(address)
    compiled(values.ctypes.data, slopes.ctypes.data, len(values), values.strides[0])
    return values.ravel()[: len(nets)], slopes.ravel()[: len(nets)]


def _no_slope(x: Any, y: Any) -> float:
    return 0.0


def _activation_loops(value: Function, slope: Function, dtype: type) -> tuple[Function, Function]:
    size = np.dtype(dtype).itemsize

    def on_vectors(values: int, slopes: int, count: int, pitch: int) -> None:
        for ahead in range(count):
            for part in range(BLOCK // PART):
                offset = ahead * pitch + part * PART * size
                x = load_part(values + offset, dtype)
                y = spread(value(x), x)
                store_at(values + offset, y)
                if slopes:
                    store_at(slopes + offset, spread(slope(x, y), x))

    def on_scalars(values: int, slopes: int, count: int, pitch: int) -> None:
        for ahead in range(count):
            outputs = pointer(values + ahead * pitch, dtype)
            for row in range(BLOCK):
                x = outputs[row]
                outputs[row] = value(x)
                if slopes:
                    pointer(slopes + ahead * pitch, dtype)[row] = slope(x, outputs[row])

    return on_vectors, on_scalars
