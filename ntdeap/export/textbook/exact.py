"""Recognising a number as a small fraction, times a power of π, or as the square root of one."""

import math
from fractions import Fraction
from functools import lru_cache

LARGEST_PART = 1000  # of a fraction; with TOLERANCE, about one number in ten million passes by chance
TOLERANCE = 2e-15
Factors = tuple[tuple[float, float], ...]  # bases and exponents


def small_fraction(value: float) -> Fraction | None:
    if not 1 / LARGEST_PART <= abs(value) <= LARGEST_PART:
        return None
    fraction = Fraction(value).limit_denominator(LARGEST_PART)
    is_small = abs(fraction.numerator) <= LARGEST_PART
    return fraction if is_small and math.isclose(fraction, value, rel_tol=TOLERANCE) else None


def is_symbolic(magnitude: float) -> bool:
    """Whether it is exactly a number such as 1/3 or 4*pi, which no decimal holds."""
    fraction = small_fraction(magnitude)
    return bool(10**9 % fraction.denominator if fraction else closed_form(magnitude))


@lru_cache(maxsize=1024)
def closed_form(magnitude: float) -> Factors | None:
    """A positive number as it reads best, if it is one like 3/2, 0.8, 1/(4*pi) or sqrt(3)/2."""
    fraction = small_fraction(magnitude)
    # Halves and quarters of small numbers stay fractions; other terminating ones are decimals.
    if fraction and not is_symbolic(magnitude) and (fraction.denominator % 5 == 0 or fraction.numerator > 9):
        return _shown((float(fraction), 1))
    for power in 0, 1, -1, 2, -2:
        if fraction := small_fraction(magnitude / math.pi**power):
            return _shown((fraction.numerator, 1), (fraction.denominator, -1), (math.pi, power))
    for power in 0, 1, -1, 2, -2:
        if square := small_fraction(magnitude * magnitude / math.pi**power):
            (a, b), (c, d) = _square_part(square.numerator), _square_part(square.denominator)
            return _shown((a, 1), (c, -1), (b, 0.5), (d, -0.5), (math.pi, power / 2))
    return None


def _shown(*factors: tuple[float, float]) -> Factors:
    return tuple((base, power) for base, power in factors if base != 1 and power)


def _square_part(number: int) -> tuple[int, int]:
    """The largest a, and b, for which the number is a²b."""
    root = max(a for a in range(1, math.isqrt(number) + 1) if number % (a * a) == 0)
    return root, number // root**2
