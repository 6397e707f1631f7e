"""Compiling an activation into a function that kernels call by its address, once for each block.

The kernels therefore stay cached whichever plugins are installed.
"""

import hashlib
import inspect
import marshal
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaError
from numba.extending import intrinsic, register_jitable

import ntdeap.kernels.lane_maths  # noqa: F401  (teaches numba the numpy functions)
from ntdeap.kernels.jit import cached
from ntdeap.kernels.lanes import BLOCK, PART, load_part, spread, store_at

Function = Callable[..., Any]
_SIGNATURE = types.void(types.intp, types.intp)


@intrinsic
def _pointer(typing: Any, address: Any, like: Any) -> Any:
    pointer = types.CPointer(like.dtype)
    return pointer(address, like), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(pointer)
    )


def _no_slope(x: Any, y: Any) -> float:
    return 0.0


@cache
def _make_callable(function: Function) -> None:
    register_jitable(forceinline=True, error_model="numpy", _nrt=False)(function)


def _version(*functions: Function) -> str:
    """Changes whenever a plugin is edited: numba hashes it into the key of the cached code."""
    digest = hashlib.sha256()
    for function in functions:
        source = Path(inspect.getfile(function))
        digest.update(source.read_bytes() if source.is_file() else marshal.dumps(function.__code__))
        reachable = inspect.getclosurevars(function)
        constants = {**reachable.nonlocals, **reachable.globals}
        digest.update(repr((function.__code__.co_firstlineno, function.__code__.co_code, constants)).encode())
    return digest.hexdigest()


@cache
def compile_activation(value: Function, slope: Function | None, dtype: type) -> int:
    """The address of `f(values, slopes)`, which turns a block of net inputs into outputs in place.

    It also writes the slopes, unless their address is 0.
    """
    slope = slope or _no_slope
    _make_callable(value)
    _make_callable(slope)
    version, size = _version(value, slope), np.dtype(dtype).itemsize

    def on_vectors(values: int, slopes: int) -> None:
        version  # noqa: B018
        for offset in range(0, BLOCK * size, PART * size):
            x = load_part(values + offset, dtype)
            y = spread(value(x), x)
            store_at(values + offset, y)
            if slopes:
                store_at(slopes + offset, spread(slope(x, y), x))

    def on_scalars(values: int, slopes: int) -> None:
        version  # noqa: B018
        outputs = _pointer(values, dtype)
        for row in range(BLOCK):
            x = outputs[row]
            outputs[row] = value(x)
            if slopes:
                _pointer(slopes, dtype)[row] = slope(x, outputs[row])

    with suppress(NumbaError):  # a branch, or a function that has no vector form
        return _address(on_vectors)
    return _address(on_scalars)


_compiled = []  # the machine code lives only as long as its dispatcher


def _address(function: Function) -> int:
    compiled = cached(numba.njit(error_model="numpy", no_cpython_wrapper=True)(function))
    _compiled.append(compiled)
    compiled.compile(_SIGNATURE)
    return int(types.CompileResultWAP(compiled.overloads[_SIGNATURE.args]).__wrapper_address__())
