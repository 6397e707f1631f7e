"""numpy's elementwise functions for `Lanes`. The C library's versions take one number at a time.

Each is good to a few units in the last place of its precision, and passes NaN through. In float64, which
gives the predictions, exp and log also treat 0 and infinity as numpy does. In float32 exp levels off at ±87.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, overload, type_callable

from ntdeap.kernels.lanes import Lanes, as_lanes, call_llvm, define_binary, define_unary
from ntdeap.kernels.linking import MERGED

define_binary(np.maximum, lambda builder, x, low: builder.select(builder.fcmp_ordered("<", x, low), low, x))
define_binary(np.minimum, lambda builder, x, top: builder.select(builder.fcmp_ordered(">", x, top), top, x))
define_unary(np.sqrt, lambda builder, x: call_llvm(builder, "llvm.sqrt", x))
define_unary(np.rint, lambda builder, x: call_llvm(builder, "llvm.rint", x))
define_unary(np.abs, lambda builder, x: call_llvm(builder, "llvm.fabs", x))
define_unary(abs, lambda builder, x: call_llvm(builder, "llvm.fabs", x))


@type_callable(np.where)
def _type_where(context: Any) -> Any:
    def result(mask: Any, yes: Any, no: Any) -> Lanes | None:
        if not isinstance(mask, Lanes):
            return None
        return next((side for side in (yes, no) if isinstance(side, Lanes)), Lanes(mask.compared, mask.count))

    return result


@lower_builtin(np.where, Lanes, types.Any, types.Any)
def _where(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    sides = zip(args[1:], signature.args[1:], strict=True)
    return builder.select(
        args[0], *(as_lanes(context, builder, *side, signature.return_type) for side in sides)
    )


@intrinsic
def _polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Horner's rule, with the constant term first."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = None
        for position in reversed(range(len(coefficients))):
            term = as_lanes(context, builder, builder.extract_value(args[1], position), types.float64, x)
            if result is not None:
                term = builder.fadd(
                    builder.fmul(result, args[0], flags=("contract",)), term, flags=("contract",)
                )
            result = term
        return result

    return x(x, coefficients), emit


def _bits(x: Lanes) -> tuple[Callable[[int], Any], int, int]:
    """A maker of integer vectors as wide as `x`, the length of its mantissa and its exponent's bias."""
    integers = ir.VectorType(ir.IntType(x.dtype.bitwidth), x.count)
    layout = np.finfo(x.dtype.name)
    return lambda value: ir.Constant(integers, [value] * x.count), layout.nmant, layout.maxexp - 1


@intrinsic
def _power_of_two(typing: Any, exponent: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        constant, mantissa, bias = _bits(exponent)
        # Adding 2**mantissa leaves the whole number in the low bits.
        shift = as_lanes(context, builder, ir.DoubleType()(2.0**mantissa + bias), types.float64, exponent)
        low_bits = builder.bitcast(builder.fadd(args[0], shift), constant(0).type)
        return builder.bitcast(builder.shl(low_bits, constant(mantissa)), args[0].type)

    return exponent(exponent), emit


@intrinsic
def _binary_exponent(typing: Any, x: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        constant, mantissa, bias = _bits(x)
        field = builder.lshr(builder.bitcast(args[0], constant(0).type), constant(mantissa))
        return builder.sitofp(builder.sub(field, constant(bias)), args[0].type)

    return x(x), emit


def _for_lanes(function: Any) -> Callable[[Callable[[bool], Any]], Any]:
    """Register `build(single_precision)`, which returns the implementation of `function`."""

    def register(build: Callable[[bool], Any]) -> Any:
        @overload(function, jit_options=MERGED, strict=False)
        def choose(x: Any) -> Any:
            return build(x.dtype == types.float32) if isinstance(x, Lanes) else None

        return build

    return register


def _split(constant: float) -> tuple[float, float]:
    """A short head, whose multiples are exact, and the tail of a constant."""
    head = round(constant * 1024) / 1024
    return head, constant - head


_LN2_HEAD, _LN2_TAIL = _split(math.log(2))
_PI_HEAD, _PI_TAIL = _split(math.pi)


@_for_lanes(np.exp)
def _exp(single: bool) -> Any:
    series = tuple(1 / math.factorial(k) for k in range(7 if single else 13))
    limit = 87.0 if single else 708.0

    def exp(x: Any) -> Any:
        held = np.minimum(np.maximum(x, -limit), limit)
        doublings = np.rint(held * (1 / math.log(2)))
        rest = held - doublings * _LN2_HEAD - doublings * _LN2_TAIL
        result = _polynomial(rest, series) * _power_of_two(doublings)
        return result if single else np.where(x > limit, math.inf, np.where(x < -limit, 0.0, result))

    return exp


@_for_lanes(np.tanh)
def _tanh(single: bool) -> Any:
    def rational(x: Any) -> Any:
        # A minimax fit, within 4e-7 after rounding. Multiplications set the pace; the leading 1 saves one.
        x = np.minimum(np.maximum(x, -7.92), 7.92)
        square = x * x
        top = _polynomial(square, (4000286.5, 517527.53, 11853.989, 46.232788))
        return x * top / _polynomial(square, (4000286.5, 1850953.4, 95471.7, 961.5894, 1.0))

    def exponential(x: Any) -> Any:
        near_zero = x * _polynomial(x * x, (1.0, -1 / 3, 2 / 15, -17 / 315))
        return np.where(np.abs(x) < 0.02, near_zero, 1 - 2 / (np.exp(2 * x) + 1))

    return rational if single else exponential


@_for_lanes(np.log)
def _log(single: bool) -> Any:
    series = tuple(2 / (2 * k + 1) for k in range(4 if single else 10))

    def log(x: Any) -> Any:
        exponent = _binary_exponent(x * math.sqrt(2))
        mantissa = x * _power_of_two(-exponent)
        ratio = (mantissa - 1) / (mantissa + 1)
        result = exponent * math.log(2) + ratio * _polynomial(ratio * ratio, series)
        if single:
            return np.where(x > 0, result, math.nan)
        return np.where(x > 0, np.where(x < math.inf, result, x), np.where(x >= 0, -math.inf, math.nan))

    return log


@_for_lanes(np.log1p)
def _log1p(single: bool) -> Any:
    def log1p(x: Any) -> Any:
        rounded = 1 + x
        return np.log(rounded) + (x - (rounded - 1)) * np.where(x < 1, 1.0, 0.0)

    return log1p


@_for_lanes(np.arcsinh)
def _arcsinh(single: bool) -> Any:
    def arcsinh(x: Any) -> Any:
        size = np.abs(x)
        result = np.log(size + np.where(size < 1e9, np.sqrt(1 + x * x), size))
        return np.where(x < 0, -result, result)

    return arcsinh


@_for_lanes(np.arctan)
def _arctan(single: bool) -> Any:
    series = tuple((-1) ** k / (2 * k + 1) for k in range(9 if single else 20))
    low, high = math.tan(math.pi / 8), math.tan(3 * math.pi / 8)

    def arctan(x: Any) -> Any:
        # What is left after the nearest of 0, π/4 and π/2 has a tangent within ±`low`.
        size = np.abs(x)
        angle = np.where(size > high, math.pi / 2, np.where(size > low, math.pi / 4, 0.0))
        rise = np.where(size > high, -1.0, np.where(size > low, size - 1, size))
        rest = rise / np.where(size > high, size, np.where(size > low, size + 1, 1.0))
        angle += rest * _polynomial(rest * rest, series)
        return np.where(x < 0, -angle, angle)

    return arctan


@_for_lanes(np.arcsin)
def _arcsin(single: bool) -> Any:
    return lambda x: np.arctan(x / np.sqrt((1 - x) * (1 + x)))


def _shifted_sine(single: bool, half_turns: float) -> Any:
    series = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(6 if single else 11))

    def sine(x: Any) -> Any:
        whole = np.rint(x * (1 / math.pi) + half_turns)
        rest = x - (whole - half_turns) * _PI_HEAD - (whole - half_turns) * _PI_TAIL
        rest = np.minimum(np.maximum(rest, -1.6), 1.6)  # stays bounded where x is too large to reduce
        sign = 1 - 2 * np.abs(whole - 2 * np.rint(0.5 * whole))
        return sign * rest * _polynomial(rest * rest, series)

    return sine


_for_lanes(np.sin)(lambda single: _shifted_sine(single, 0.0))
_for_lanes(np.cos)(lambda single: _shifted_sine(single, 0.5))


@overload(operator.pow, jit_options=MERGED)
def _power(x: Any, exponent: Any) -> Any:
    def power(x: Any, exponent: Any) -> Any:
        result = 0 * x + 1
        for _ in range(abs(exponent)):
            result = result * x
        return result if exponent >= 0 else 1 / result

    return power if isinstance(x, Lanes) and isinstance(exponent, types.Integer) else None
