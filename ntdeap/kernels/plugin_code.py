"""Compiling a plugin's numpy functions into one function that kernels call by its address, once a block.

The kernels therefore stay cached whichever plugins are installed.
"""

import dis
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from numbers import Number
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError

import ntdeap.kernels.lane_maths  # noqa: F401  (teaches numba arithmetic on `Lanes`)
from ntdeap.kernels.cache import digest
from ntdeap.kernels.jit import MERGED, cached
from ntdeap.kernels.lanes import WIDTH

Function = Callable[..., Any]
# The machine code lives only as long as its dispatcher.
_compiled: dict[Hashable, tuple[int, Any]] = {}
_LIBRARIES = ("numpy", "math", "builtins")


class _OpaqueError(Exception):
    """A function reads something whose content cannot be told, such as another function."""


def address_of(
    build: Function, functions: Sequence[Any], dtype: type, signature: Any, widths: Any = (WIDTH, 1)
) -> int:
    """The address of `build(*functions, dtype, width)`, for the first of two `widths` at which it compiles.

    A width is how many numbers the functions get at a time. They need more temporaries than a sum does, so
    they take one register and not a whole block. With a branch, or a call that has no vector form, it is 1.
    """
    if not all(function is None or isinstance(function, FunctionType) for function in functions):
        raise TypeError("only plain Python functions can be compiled")
    try:
        content, lasting = tuple(function and _describe_function(function) for function in functions), True
    except _OpaqueError:
        content, lasting = tuple(functions), False
    key = build, content, dtype
    if key not in _compiled:
        # The version names the cache file, and the symbols among the others that are loaded.
        version = digest(build.__name__, content, dtype)
        copies = [function and _inlined(function, f"{version}_{k}") for k, function in enumerate(functions)]
        loops = []
        for width in widths:
            loop = build(*copies, dtype, width)
            loop.__name__ = "on_vectors" if width > 1 else "on_scalars"
            loop.__qualname__ = f"{loop.__name__}_{version}"
            loops.append(cached(numba.njit(error_model="numpy", no_cpython_wrapper=True)(loop), lasting))
        # Where a later one is on disk, those before it have failed already.
        stored = [loop for loop in loops if lasting and loop._cache.holds(signature, loop.targetctx)]
        first, last = (stored or loops)[0], loops[-1]
        try:
            _compiled[key] = compiled_address(first, signature), first
        except NumbaError:
            _compiled[key] = compiled_address(last, signature), last
    return _compiled[key][0]


def compiled_address(function: Any, signature: Any) -> int:
    """Of a dispatcher's code as a C function."""
    function.compile(signature)
    result = function.overloads[signature.args]
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


def _inlined(function: Any, version: str) -> Any:
    """A copy that belongs to this module, since numba imports a function's module to load its cached code."""
    code, scope = function.__code__, function.__globals__
    copy = FunctionType(code, scope, None, function.__defaults__, function.__closure__)
    copy.__module__, copy.__qualname__ = __name__, f"plugin_{version}"
    return numba.njit(error_model="numpy", **MERGED)(copy)


def _describe_function(function: Any) -> Hashable:
    """Its code, and the present value of all that it reads, which numba compiles in as constants."""
    names, attributes = _names_in(function.__code__)
    outer = tuple((name, function.__globals__[name]) for name in names if name in function.__globals__)
    cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
    return _describe((function.__code__, function.__defaults__, cells, outer), attributes)


@cache
def _names_in(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The global names that the code reads, and the names that it may read as attributes."""
    names = tuple(step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    attributes = code.co_names
    for inner in (_names_in(part) for part in code.co_consts if isinstance(part, CodeType)):
        names, attributes = names + inner[0], attributes + inner[1]
    return tuple(dict.fromkeys(names)), attributes


def _describe(value: Any, names: tuple[str, ...]) -> Hashable:
    if value is None or isinstance(value, str | Number | np.generic | np.ufunc):
        return type(value).__name__, str(value)
    if isinstance(value, tuple):
        return getattr(value, "_fields", ()), *(_describe(item, names) for item in value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_argcount, _describe(value.co_consts, names)
    if isinstance(value, np.ndarray):
        return str(value.dtype), value.shape, value.tobytes()
    if isinstance(value, ModuleType):
        if value.__name__ in _LIBRARIES:
            return value.__name__
        read = [name for name in names if hasattr(value, name)]
        # Each name is followed once, so that modules which import each other do not recur for ever.
        return tuple(
            (name, _describe(getattr(value, name), tuple(other for other in names if other != name)))
            for name in read
        )
    if callable(value) and getattr(value, "__module__", None) in _LIBRARIES:
        return value.__module__, value.__name__
    raise _OpaqueError
