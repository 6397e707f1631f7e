"""Compiling an activation into a function that kernels call by its address, once for each block.

The kernels therefore stay cached whichever plugins are installed.
"""

import hashlib
import inspect
import marshal
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from numbers import Number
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
    """Changes whenever a plugin is edited."""
    digest = hashlib.sha256()
    for function in functions:
        source = Path(inspect.getfile(function))
        digest.update(source.read_bytes() if source.is_file() else marshal.dumps(function.__code__))
        reachable = inspect.getclosurevars(function)
        constants = {
            name: value
            for name, value in {**reachable.nonlocals, **reachable.globals}.items()
            if isinstance(value, Number | np.ndarray) or (isinstance(value, tuple) and np.ndim(value) == 1)
        }
        digest.update(pickle.dumps((function.__code__.co_firstlineno, function.__code__.co_code, constants)))
    return digest.hexdigest()


def _is_importable(function: Function) -> bool:
    module = sys.modules.get(function.__module__)
    return function.__module__ != "__main__" and getattr(module, "__dict__", None) is function.__globals__


@cache
def compile_activation(value: Function, slope: Function | None, dtype: type) -> int:
    """The address of `f(values, slopes)`, which turns a block of net inputs into outputs in place.

    It also writes the slopes, unless their address is 0.
    """
    slope = slope or _no_slope
    _make_callable(value)
    _make_callable(slope)
    size = np.dtype(dtype).itemsize
    version = f"{_version(value, slope)[:20]}_{size}"
    importable = all(_is_importable(function) for function in (value, slope))

    def on_vectors(values: int, slopes: int) -> None:
        for offset in range(0, BLOCK * size, PART * size):
            x = load_part(values + offset, dtype)
            y = spread(value(x), x)
            store_at(values + offset, y)
            if slopes:
                store_at(slopes + offset, spread(slope(x, y), x))

    def on_scalars(values: int, slopes: int) -> None:
        outputs = _pointer(values, dtype)
        for row in range(BLOCK):
            x = outputs[row]
            outputs[row] = value(x)
            if slopes:
                _pointer(slopes, dtype)[row] = slope(x, outputs[row])

    with suppress(NumbaError):  # a branch, or a function that has no vector form
        return _address(on_vectors, version, importable)
    return _address(on_scalars, version, importable)


_compiled: list[Any] = []  # the machine code lives only as long as its dispatcher


def _address(function: Function, version: str, importable: bool) -> int:
    function.__qualname__ += f"_{version}"  # names its cache file, and its symbol among the others loaded
    compiled = numba.njit(error_model="numpy", no_cpython_wrapper=True)(function)
    if importable:  # numba loads cached code only by importing the modules that it came from
        cached(compiled)
    _compiled.append(compiled)
    compiled.compile(_SIGNATURE)
    return int(types.CompileResultWAP(compiled.overloads[_SIGNATURE.args]).__wrapper_address__())
