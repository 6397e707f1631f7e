"""Arithmetic and numpy's elementwise functions for `Lanes`. The C library's take one number at a time.

Each is good to a few units in the last place of its precision, and passes NaN through. In float64, which
gives the predictions, exp and log also treat 0 and infinity as numpy does. In float32 exp levels off at ±87.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import overload

from ntdeap.kernels.jit import MERGED
from ntdeap.kernels.lanes import FUSABLE, Lanes, instruction, teach


def _elementwise(function: Any, arity: int, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    """Teach numba `function` for numbers and one type of `Lanes`. Only `np.where` takes a mask."""

    def typing(*given: Any) -> Any:
        lanes = next((kind for kind in given if isinstance(kind, Lanes)), None)
        if lanes is None or len(given) != arity:
            return None
        numbers, mask = Lanes(lanes.dtype, lanes.count), Lanes(lanes.dtype, lanes.count, True)
        wanted = [mask, numbers, numbers] if function is np.where else [numbers] * arity
        for kind, want in zip(given, wanted, strict=True):
            if kind != want and (want.is_mask or not isinstance(kind, types.Number | types.Boolean)):
                return None
        return (mask if gives_mask else numbers)(*wanted)

    teach(function, typing, emit, *[Lanes] * arity)


def _call_llvm(name: str, builder: Any, x: Any) -> Any:
    name = f"llvm.{name}.v{x.type.count}{x.type.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(x.type, [x.type]), name)
    return builder.call(function, [x])


def _compare(sign: str, builder: Any, left: Any, right: Any) -> Any:
    return builder.fcmp_ordered(sign, left, right)


for _name, _code in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in getattr(operator, _name), getattr(operator, f"i{_name}"):
        _elementwise(_function, 2, partial(getattr(ir.IRBuilder, _code), flags=FUSABLE))
for _function, _sign in {operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="}.items():
    _elementwise(_function, 2, partial(_compare, _sign), gives_mask=True)
for _function, _name in {np.sqrt: "sqrt", np.rint: "rint", np.abs: "fabs", abs: "fabs"}.items():
    _elementwise(_function, 1, partial(_call_llvm, _name))
_elementwise(operator.neg, 1, ir.IRBuilder.fneg)
_elementwise(np.maximum, 2, lambda builder, x, low: builder.select(_compare("<", builder, x, low), low, x))
_elementwise(np.minimum, 2, lambda builder, x, top: builder.select(_compare(">", builder, x, top), top, x))
_elementwise(np.where, 3, ir.IRBuilder.select)


def _layout(x: Any) -> tuple[Any, int, int]:
    """The type of integer vectors as wide as `x`, the length of its mantissa and its exponent's bias."""
    layout = np.finfo(np.float32 if x.type.element == ir.FloatType() else np.float64)
    return ir.VectorType(ir.IntType(layout.bits), x.type.count), layout.nmant, layout.maxexp - 1


@instruction(lambda x: types.boolean(x))
def _is_single(builder: Any, x: Any) -> Any:
    return ir.IntType(1)(x.type.element == ir.FloatType())


@instruction(lambda x: x(x))
def _power_of_two(builder: Any, exponent: Any) -> Any:
    integers, mantissa, bias = _layout(exponent)
    # Adding 2**mantissa leaves the whole number in the low bits.
    low_bits = builder.bitcast(builder.fadd(exponent, exponent.type(2.0**mantissa + bias)), integers)
    return builder.bitcast(builder.shl(low_bits, integers(mantissa)), exponent.type)


@instruction(lambda x: x(x))
def _binary_exponent(builder: Any, x: Any) -> Any:
    integers, mantissa, bias = _layout(x)
    field = builder.lshr(builder.bitcast(x, integers), integers(mantissa))
    return builder.sitofp(builder.sub(field, integers(bias)), x.type)


@instruction(lambda x, rounded: x(x, rounded))
def _negate_where_odd(builder: Any, x: Any, rounded: Any) -> Any:
    """The last bit of `rounded` turns the sign of `x`."""
    integers, _, _ = _layout(x)
    sign = builder.shl(builder.bitcast(rounded, integers), integers(integers.element.width - 1))
    return builder.bitcast(builder.xor(builder.bitcast(x, integers), sign), x.type)


def _polynomial(coefficients: Sequence[float], n_single: int | None = None) -> Any:
    """A function by Horner's rule. The constant term comes first, and float32 takes only `n_single` terms."""

    @instruction(lambda x: x(x))
    def horner(builder: Any, x: Any) -> Any:
        *lower, result = map(x.type, coefficients[: n_single if x.type.element == ir.FloatType() else None])
        for term in reversed(lower):
            result = builder.fadd(builder.fmul(result, x, flags=FUSABLE), term, flags=FUSABLE)
        return result

    return horner


_exp_series = _polynomial([1 / math.factorial(k) for k in range(13)], n_single=7)
_log_series = _polynomial([2 / (2 * k + 1) for k in range(10)], n_single=4)
_arctan_series = _polynomial([(-1) ** k / (2 * k + 1) for k in range(20)], n_single=9)
_sine_series = _polynomial([(-1) ** k / math.factorial(2 * k + 1) for k in range(11)], n_single=6)
_tanh_series = _polynomial([1.0, -1 / 3, 2 / 15, -17 / 315])
# A minimax fit, within 4e-7 after rounding. Multiplications set the pace; the leading 1 saves one.
_tanh_top = _polynomial([4000286.5, 517527.53, 11853.989, 46.232788])
_tanh_bottom = _polynomial([4000286.5, 1850953.4, 95471.7, 961.5894, 1.0])
# Each constant has a short head, whose multiples are exact, and a tail.
_LN2_HEAD, _PI_HEAD = 710 / 1024, 3217 / 1024
_LN2_TAIL, _PI_TAIL = math.log(2) - _LN2_HEAD, math.pi - _PI_HEAD


def _for_lanes(function: Any, precisions: Any = types.real_domain) -> Callable[[Any], Any]:
    """Decorates what `function` does for `Lanes` of these precisions."""

    def register(body: Any) -> Any:
        @overload(function, jit_options=MERGED, strict=False)
        def choose(x: Any) -> Any:
            return body if isinstance(x, Lanes) and x.dtype in precisions else None

        return body

    return register


@_for_lanes(np.exp)
def _exp(x: Any) -> Any:
    limit = 87.0 if _is_single(x) else 708.0
    held = np.minimum(np.maximum(x, -limit), limit)
    doublings = np.rint(held * (1 / math.log(2)))
    result = _exp_series(held - doublings * _LN2_HEAD - doublings * _LN2_TAIL) * _power_of_two(doublings)
    return result if _is_single(x) else np.where(x > limit, math.inf, np.where(x < -limit, 0.0, result))


@_for_lanes(np.tanh, [types.float32])
def _rational_tanh(x: Any) -> Any:
    x = np.minimum(np.maximum(x, -7.92), 7.92)
    return x * _tanh_top(x * x) / _tanh_bottom(x * x)


@_for_lanes(np.tanh, [types.float64])
def _tanh(x: Any) -> Any:
    return np.where(np.abs(x) < 0.02, x * _tanh_series(x * x), 1 - 2 / (np.exp(2 * x) + 1))


@_for_lanes(np.log)
def _log(x: Any) -> Any:
    exponent = _binary_exponent(x * math.sqrt(2))
    mantissa = x * _power_of_two(-exponent)
    ratio = (mantissa - 1) / (mantissa + 1)
    result = exponent * math.log(2) + ratio * _log_series(ratio * ratio)
    if _is_single(x):
        return np.where(x > 0, result, math.nan)
    return np.where(x > 0, np.where(x < math.inf, result, x), np.where(x >= 0, -math.inf, math.nan))


@_for_lanes(np.log1p)
def _log1p(x: Any) -> Any:
    rounded = 1 + x
    return np.log(rounded) + (x - (rounded - 1)) * np.where(x < 1, 1.0, 0.0)


@_for_lanes(np.arcsinh)
def _arcsinh(x: Any) -> Any:
    size = np.abs(x)
    result = np.log(size + np.where(size < 1e9, np.sqrt(1 + x * x), size))
    return np.where(x < 0, -result, result)


@_for_lanes(np.arctan)
def _arctan(x: Any) -> Any:
    # What is left after the nearest of 0, π/4 and π/2 has a tangent within ±`low`.
    size, low, high = np.abs(x), math.tan(math.pi / 8), math.tan(3 * math.pi / 8)
    angle = np.where(size > high, math.pi / 2, np.where(size > low, math.pi / 4, 0.0))
    rise = np.where(size > high, -1.0, np.where(size > low, size - 1, size))
    rest = rise / np.where(size > high, size, np.where(size > low, size + 1, 1.0))
    angle += rest * _arctan_series(rest * rest)
    return np.where(x < 0, -angle, angle)


@_for_lanes(np.arcsin)
def _arcsin(x: Any) -> Any:
    return np.arctan(x / np.sqrt((1 - x) * (1 + x)))


def _shifted_sine(half_turns: float) -> Any:
    def sine(x: Any) -> Any:
        lift = 1.5 * 2.0**23 if _is_single(x) else 1.5 * 2.0**52  # adding it rounds to a whole number
        rounded = (x * (1 / math.pi) + half_turns if half_turns else x * (1 / math.pi)) + lift
        turns = rounded - lift - half_turns
        rest = x - turns * _PI_HEAD - turns * _PI_TAIL
        rest = np.minimum(np.maximum(rest, -1.6), 1.6)  # stays bounded where x is too large to reduce
        return _negate_where_odd(rest, rounded) * _sine_series(rest * rest)

    return sine


_for_lanes(np.sin)(_shifted_sine(0.0))
_for_lanes(np.cos)(_shifted_sine(0.5))


@overload(operator.pow, jit_options=MERGED)
def _power(x: Any, exponent: Any) -> Any:
    def power(x: Any, exponent: Any) -> Any:
        result = 0 * x + 1
        for _ in range(abs(exponent)):
            result = result * x
        return result if exponent >= 0 else 1 / result

    return power if isinstance(x, Lanes) and isinstance(exponent, types.Integer) else None
