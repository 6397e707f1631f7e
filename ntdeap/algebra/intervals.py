"""Interval arithmetic on many boxes at once, and proofs by bisection. Rounding errors are ignored."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ntdeap.core.loss import Floats

_RISING: set[np.ufunc] = {np.exp, np.expm1, np.exp2, np.log, np.log1p, np.log2, np.log10, np.sqrt, np.cbrt}
_RISING |= {np.tanh, np.sinh, np.arcsin, np.arctan, np.arcsinh, np.arctanh, np.sign, np.floor, np.ceil}
_RISING |= {np.positive, np.add, np.maximum, np.minimum, np.logaddexp}


class Interval(NDArrayOperatorsMixin):
    """Bounds on a value in each box. It stands in for an array, so functions written with numpy take it.

    NaN means that the value may be undefined or may jump, as where a divisor changes sign, or that a
    function has no rule here. A comparison's bounds are whether it must hold and whether it may.
    """

    def __init__(self, low: Any, high: Any, opposite: "Interval | None" = None) -> None:
        self.low, self.high = low, high
        self.opposite = opposite  # so that `-x * x` is known for a square

    def __getitem__(self, key: Any) -> "Interval":
        return Interval(self.low[key], self.high[key])

    # Most operations are with a plain number, and need none of the general rules' care.
    def __add__(self, other: Any) -> Any:
        return Interval(self.low + other, self.high + other) if _is_number(other) else super().__add__(other)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __mul__(self, other: Any) -> Any:
        if not (_is_number(other) and other):
            return super().__mul__(other)
        return Interval(*(self.low * other, self.high * other)[:: 1 if other > 0 else -1])

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / other) if _is_number(other) and other else super().__truediv__(other)

    __radd__, __rmul__ = __add__, __mul__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        parts = list(map(as_interval, operands))
        if ufunc in _RISING:
            return _bounds(ufunc(*(part.low for part in parts)), ufunc(*(part.high for part in parts)))
        return _RULES[ufunc](*parts) if ufunc in _RULES else Interval(np.nan, np.nan)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        if function is np.clip:
            return np.minimum(np.maximum(operands[0], operands[1]), operands[2])
        if function is not np.where:
            return Interval(np.nan, np.nan)
        test, then, otherwise = map(as_interval, operands)
        must, may = test.low > 0, test.high > 0
        low = np.minimum(np.where(may, then.low, np.inf), np.where(must, np.inf, otherwise.low))
        high = np.maximum(np.where(may, then.high, -np.inf), np.where(must, -np.inf, otherwise.high))
        return _bounds(low + 0 * test.low, high)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def as_interval(value: Any) -> Interval:
    return value if isinstance(value, Interval) else Interval(value, value)


def _bounds(low: Any, high: Any) -> Interval:
    undefined = np.isnan(low) | np.isnan(high)
    if not undefined.any():
        return Interval(low, high)
    return Interval(np.where(undefined, np.nan, low), np.where(undefined, np.nan, high))


def _times(a: Interval, b: Interval) -> Interval:
    if a is b:
        return _power(a, as_interval(2.0))
    if a.opposite is b:
        return -_times(b, b)
    if a.low is a.high:
        a, b = b, a
    ends = [b.low] if b.low is b.high else [b.low, b.high]
    products = np.array(np.broadcast_arrays(*(x * y for x in (a.low, a.high) for y in ends)))
    products[np.isnan(products)] = 0  # 0 times an end that is never reached
    undefined = np.isnan(a.low) | np.isnan(b.low)
    return _bounds(np.where(undefined, np.nan, products.min(axis=0)), products.max(axis=0))


def _inverse(a: Interval) -> Interval:
    low = np.where(a.high == 0, -np.inf, np.divide(1, a.high))
    high = np.where(a.low == 0, np.inf, np.divide(1, a.low))
    return _bounds(np.where((a.low < 0) & (a.high > 0), np.nan, low), high)


def _size(a: Interval) -> Interval:
    return Interval(np.maximum(np.maximum(a.low, -a.high), 0), np.maximum(-a.low, a.high))


def _power(base: Interval, exponent: Interval) -> Interval:
    if exponent.low is not exponent.high:
        return np.exp(exponent * np.log(base))
    p = np.asarray(exponent.low).item()
    if p < 0:
        return _inverse(_power(base, as_interval(-p)))
    base = _size(base) if p % 2 == 0 else base
    return _bounds(np.power(base.low, p), np.power(base.high, p))


def _cosine(a: Interval) -> Interval:
    def passes(angle: float) -> Any:
        return np.floor((a.high - angle) / math.tau) >= np.ceil((a.low - angle) / math.tau)

    ends = np.cos(a.low), np.cos(a.high)
    low, high = np.minimum(*ends), np.maximum(*ends)
    return _bounds(np.where(passes(math.pi), -1, low), np.where(passes(0), 1, high))


def _comparison(test: np.ufunc, a: Interval, b: Interval) -> Interval:
    undefined = np.where(np.isnan(a.low) | np.isnan(b.low), np.nan, 0)
    return Interval(test(a.low, b.high) + undefined, test(a.high, b.low) + undefined)


_RULES: dict[np.ufunc, Callable[..., Any]] = {
    np.negative: lambda a: Interval(-a.high, -a.low, a),
    np.subtract: lambda a, b: _bounds(a.low - b.high, a.high - b.low),
    np.multiply: _times,
    np.square: lambda a: _times(a, a),
    np.reciprocal: _inverse,
    np.true_divide: lambda a, b: _times(a, _inverse(b)),
    np.absolute: _size,
    np.power: _power,
    np.cos: _cosine,
    np.sin: lambda a: _cosine(a - math.pi / 2),
    np.cosh: lambda a: Interval(np.cosh(_size(a).low), np.cosh(_size(a).high)),
    np.greater: lambda a, b: _comparison(np.greater, a, b),
    np.greater_equal: lambda a, b: _comparison(np.greater_equal, a, b),
    np.less: lambda a, b: _comparison(np.greater, b, a),
    np.less_equal: lambda a, b: _comparison(np.greater_equal, b, a),
}


class Verdict(NamedTuple):
    """Unless a claim is `proved`, `points` has where it failed, or else where it stayed in doubt."""

    proved: bool
    refuted: bool
    points: Floats


def everywhere(
    holds: Callable[[Interval], Any],
    fails: Callable[[Floats], Any],
    box: Floats,
    budget: int,
    inputs: Sequence[int],
    followed: int = 0,
) -> Verdict:
    """Prove a claim on a whole box, by halving the parts on which its bounds are too wide to tell.

    Args:
        holds: Given boxes of shape (boxes, inputs), whether the claim is sure on each.
        fails: Given points of that shape, whether it is false at each.
        box: The lows and the highs, with shape (2, inputs).
        budget: How many boxes may be tried.
        inputs: The positions of the only inputs that are worth cutting.
        followed: If not 0, only so many doubtful boxes are followed. That goes deeper, but proves less.
    """
    lows, highs, spans = box[:1], box[1:], (box[1] - box[0]) * np.isin(range(box.shape[1]), inputs)
    chance, is_complete = np.random.default_rng(0), True
    with np.errstate(all="ignore"):
        while True:
            doubtful = np.flatnonzero(~np.broadcast_to(holds(Interval(lows, highs)), len(lows)))
            budget -= max(len(lows), 64, 2 * followed)  # a round costs this much however few its boxes are
            if 0 < followed < len(doubtful):
                doubtful, is_complete = chance.permutation(doubtful)[:followed], False
            lows, highs = lows[doubtful], highs[doubtful]
            centres = (lows + highs) / 2
            if not len(centres):
                return Verdict(is_complete, False, centres)
            points = np.vstack([centres, np.where(chance.random(lows.shape) < 0.5, lows, highs)])
            if (failed := fails(points)).any():
                return Verdict(False, True, points[failed])
            if 2 * len(lows) > budget or not spans.any():
                return Verdict(False, False, centres)
            for _ in range(max(1, (64 // len(lows)).bit_length() - 1)):
                lows, highs = _halved(lows, highs, spans)


def _halved(lows: Floats, highs: Floats, spans: Floats) -> tuple[Floats, Floats]:
    """Each box cut across the side that is the largest share of its span."""
    cut = np.arange(len(spans)) == np.where(spans > 0, (highs - lows) / spans, 0).argmax(axis=1)[:, None]
    middles = (lows + highs) / 2
    return np.vstack([lows, np.where(cut, middles, lows)]), np.vstack([np.where(cut, middles, highs), highs])
