"""An activation as the kernels call it."""

import ctypes

import numpy as np
from numba import types

from ntdeap.kernels.lanes import BLOCK, caller, items_at, load, store
from ntdeap.kernels.plugin_code import Function, address_of

_SIGNATURE = types.void(*[types.intp] * 4)
activate = caller(_SIGNATURE)


def compile_activation(value: Function, slope: Function | None, dtype: type) -> int:
    """The address of `f(values, slopes, count, pitch)`, which turns net inputs into outputs in place.

    It takes `count` blocks that are `pitch` bytes apart. It writes slopes too, unless their address is 0.
    """
    return address_of(_activation_loop, (value, slope or (lambda x, y: 0.0)), dtype, _SIGNATURE)


def run_activation(address: int, nets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outputs and slopes that the kernels get for these net inputs, in the precision compiled for."""
    values, slopes = np.zeros((2, -(-len(nets) // BLOCK), BLOCK), nets.dtype)
    values.flat[: len(nets)] = nets
    compiled = ctypes.CFUNCTYPE(None, *[ctypes.c_ssize_t] * 4)(address)
    compiled(values.ctypes.data, slopes.ctypes.data, len(values), values.strides[0])
    return values.ravel()[: len(nets)], slopes.ravel()[: len(nets)]


def _activation_loop(value: Function, slope: Function, dtype: type, width: int) -> Function:
    def loop(values: int, slopes: int, count: int, pitch: int) -> None:
        for ahead in range(count):
            outputs = items_at(values + ahead * pitch, dtype, width)
            for part in range(BLOCK // width):
                x = load(outputs, part)
                store(outputs, part, value(x))
                if slopes:
                    store(items_at(slopes + ahead * pitch, dtype, width), part, slope(x, load(outputs, part)))

    return loop
