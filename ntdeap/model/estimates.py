"""A fitted constant with its error, and the noise about a prediction."""

import math
import re
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ntdeap.core.loss import Floats

SCORES = np.linspace(-4, 4, 33)  # the standard normal's quantiles, at which those of the noise are kept
UNKNOWN_DIGITS = 3


class Constant(NamedTuple):
    """A fitted number, and how many digits it deserves. `std_error` is infinite if the rows cannot tell."""

    name: str
    value: float
    std_error: float
    digits: int

    @classmethod
    def of(cls, name: str, value: float, std_error: float) -> "Constant":
        """With the digits down to the second one of its standard error."""
        if not (value and math.isfinite(value) and math.isfinite(std_error)):
            return cls(name, float(value), float(std_error), UNKNOWN_DIGITS)
        last = int(f"{(std_error or 1e-10 * abs(value)):.1e}".split("e")[1]) - 1
        digits = min(max(math.floor(math.log10(abs(value))) - last + 1, 1), 17)
        return cls(name, float(value), float(std_error), digits)

    def texts(self) -> tuple[str, str]:
        """The value and its standard error as a paper would give them, as in 212.7 and 6.9."""
        error = _significant(self.std_error, 2) if math.isfinite(self.std_error) else "not determined"
        return _significant(self.value, self.digits), error


def plain_number(value: float, digits: int = 17) -> str:
    """The shortest text of a number, once it is rounded to so many significant digits."""
    plain = repr(float(f"{value:.{digits}g}")).removesuffix(".0")
    if plain.endswith("00000"):
        plain = f"{float(plain):.{len(plain.strip('-0'))}g}"
    return re.sub(r"e\+?(-?)0*", r"e\1", plain)


def told_apart(low: float, high: float, digits: int = 6) -> tuple[str, str]:
    """The ends of a range, with more digits if it is narrow and far from zero."""
    size, width = max(abs(low), abs(high)), high - low
    digits += int(math.log10(size / width)) if 0 < width < size else 0
    return plain_number(low, digits), plain_number(high, digits)


def _significant(value: float, digits: int) -> str:
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    if not -5 < int(exponent) < 6:
        return f"{mantissa}e{int(exponent)}"
    return f"{float(f'{mantissa}e{exponent}'):.{max(digits - 1 - int(exponent), 0)}f}" if value else "0"


class Noise(NamedTuple):
    """How one output's rows scatter about a prediction. Between knots, both parts are interpolated.

    `scales` has the noise's deviation at each of the predictions `knots`; beyond the last, it grows as the
    prediction to the power `growth`. `quantiles` has a row for each of the predictions `centres`: the
    quantiles of the scaled errors at `SCORES`.
    """

    knots: Floats
    scales: Floats
    growth: float
    centres: Floats
    quantiles: Floats

    def scale(self, predictions: Floats) -> Floats:
        scales = np.interp(predictions, self.knots, self.scales)
        return scales * np.maximum(predictions / self.knots[-1], 1) ** self.growth if self.growth else scales

    def quantile(self, predictions: Floats, probability: float) -> Floats:
        score = NormalDist().inv_cdf(probability)
        return np.interp(predictions, self.centres, [np.interp(score, SCORES, row) for row in self.quantiles])
