"""The fixed scaling that puts a column where the units can work with it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ntdeap.core.problem import Floats

Scaling = tuple[Floats, Floats]  # centres and scales
FINEST_SHARE = 1e-3  # centring would cost a value this much smaller than the mean too many digits
FAR_ORIGIN = 300  # a column this many spreads from 0 has no digits to spare
KEPT_BITS, SHORT_BITS, ALL_BITS = 36, 13, 53  # of a value; of a centre or a scale; of a float


def rounded(values: Floats, bits: ArrayLike) -> Floats:
    """To so many significant bits."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(mantissas, bits)), exponents - np.asarray(bits))


class OwnUnits(NamedTuple):
    """Each column's largest size as its unit, in which it has the same bits whatever it was measured in.

    A search turns a difference in the last bit into another course, so those bits are rounded away.
    """

    sizes: Floats
    applies: np.ndarray  # for each column; any other stays as it is

    @classmethod
    def of(cls, bounds: Floats, are_wanted: bool) -> "OwnUnits":
        sizes = np.abs(bounds).max(axis=0)
        applies = (sizes / FAR_ORIGIN < bounds[1] - bounds[0]) & are_wanted
        return cls(np.where(applies, sizes, 1.0), applies)

    def measured(self, table: Floats, bits: int = KEPT_BITS) -> Floats:
        return rounded(table / self.sizes, np.where(self.applies, bits, ALL_BITS))

    def shortened(self, numbers: Floats) -> Floats:
        return rounded(numbers, np.where(self.applies, SHORT_BITS, ALL_BITS))

    def restored(self, numbers: Floats) -> Floats:
        """Centres or scales in the columns' given units. The products are exact, and so their ratios keep."""
        return self.shortened(numbers) * rounded(self.sizes, ALL_BITS - SHORT_BITS)


def scale_inputs(scaling: str, sample: Floats, weights: Floats, bounds: Floats) -> Scaling:
    """`sample` is a weighted sample of the rows, and `bounds` are the lows and highs of all of them."""
    if scaling == "uncentred":  # the leaves keep their origin, but the kernels work on centred columns
        centres, scales = _standardise(sample, weights, bounds)
        smallest = np.where(sample == 0, np.inf, np.abs(sample)).min(axis=0)
        return np.where(smallest < FINEST_SHARE * np.abs(centres), 0.0, centres), scales
    if scaling == "standard":
        return _standardise(sample, weights, bounds)
    return _onto_interval(bounds, -1.0, 1.0, keep=_suits(bounds, -1) | (scaling == "none"))


def scale_targets(scaling: str, sample: Floats, weights: Floats, bounds: Floats, centred: bool) -> Scaling:
    """Unless `centred`, the targets keep their origin."""
    if scaling == "uncentred":  # by a power of 2, which leaves a round weight round
        centres, scales = _standardise(sample, weights, bounds)
        scales = np.where((bounds[0] == bounds[1]) & (centres != 0), np.abs(centres), scales)
        return np.zeros_like(scales), np.exp2(np.rint(np.log2(scales)))
    if not centred and scaling != "none":
        largest = np.abs(bounds).max(axis=0)
        usual = np.average(np.abs(sample), axis=0, weights=weights)
        scales = usual if scaling == "standard" else largest / 0.9
        return np.zeros_like(scales), np.where(scales > 0, scales, 1.0)
    if scaling == "standard":
        return _standardise(sample, weights, bounds)
    if scaling == "logistic":  # a logistic unit never reaches 0 or 1
        return _onto_interval(bounds, 0.1, 0.9, keep=_suits(bounds, 0))
    return _onto_interval(bounds, -1.0, 1.0, keep=np.full(bounds.shape[1], scaling == "none"))


def _suits(bounds: Floats, low: float) -> np.ndarray:
    """Whether a column lies in [low, 1] already, and fills enough of it for weights near 1 to serve."""
    return (bounds[0] >= low) & (bounds[1] <= 1) & (bounds[1] - bounds[0] >= 0.5)


def _standardise(sample: Floats, weights: Floats, bounds: Floats) -> Scaling:
    constant, span = bounds[0] == bounds[1], bounds[1] - bounds[0]
    span[constant] = 1
    shares = (weights / weights.sum())[:, None]
    relative = (sample - bounds[0]) / span  # squares of very small values would underflow
    means = (shares * relative).sum(axis=0)
    deviations = np.sqrt((shares * (relative - means) ** 2).sum(axis=0))
    centres, scales = bounds[0] + means * span, np.where(deviations > 1e-6, deviations, 1) * span
    # A column that is nearly centred keeps its own origin, so that x0*x1 needs no offsets.
    return np.where((np.abs(centres) < 0.3 * scales) & ~constant, 0.0, centres), scales


def _onto_interval(bounds: Floats, low: float, high: float, keep: np.ndarray) -> Scaling:
    """Map each column's range onto [low, high]."""
    span = bounds[1] - bounds[0]
    scales = np.where(keep | (span == 0), 1.0, span / (high - low))
    return np.where(keep, 0.0, bounds[0] - low * scales), scales
