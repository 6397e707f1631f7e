"""A dictionary of the usual curves of one argument, each on a grid of its constants."""

import math
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from ntdeap.algebra.activations import ASIN, COS, EXP, GAUSS, LOG, RELU, SIN
from ntdeap.algebra.forms import Sum, Term
from ntdeap.core.problem import Floats
from ntdeap.core.registry import load_activation
from ntdeap.kernels.layout import IDENTITY
from ntdeap.trees.nodes import activation_name

RATES = (0.4, 1.0, 2.2, 5.0, 12.0, 35.0)  # of an argument whose largest size is 1
CYCLES = (*np.arange(0.125, 1, 0.125).tolist(), *np.arange(1, 5, 0.25).tolist())  # over its range
SPECIAL = frozenset(
    (IDENTITY, EXP, LOG, SIN, COS, ASIN, RELU, GAUSS)
)  # edits or curves are written for these
PLACES = 7  # of a bend, a root or a peak within that range


class Curve(NamedTuple):
    """(activation(rate·u + bias) − offset) ** exponent, of which the constants named in `free` are fitted."""

    activation: int
    rate: float
    bias: float
    exponent: float
    free: tuple[str, ...]
    offset: float = 0.0

    def of(self, argument: Term) -> Sum:
        inner = Term(argument.factors, argument.weight * self.rate, "rate" in self.free)
        curve = Sum([inner], self.bias, "bias" in self.free, self.activation)
        if self.offset:
            curve = Sum([Term([curve], 1.0, False)], -self.offset)
        curve.exponent, curve.free_exponent = self.exponent, "exponent" in self.free
        return curve


def _families(low: float, high: float, unit: float, others: list[int]) -> list[list[Curve]]:
    """For an argument between `low` and `high`, which is 1 in the user's units where it is 1/`unit`."""
    span, both = high - low, ("rate", "bias")
    places = np.linspace(low, high, 2 * PLACES + 1)[1::2].tolist()
    signed = [*RATES, *(-rate for rate in RATES)]

    def centred(activation: int, sharpnesses: tuple[float, ...]) -> list[Curve]:
        return [Curve(activation, k / span, -k * c / span, 1, both) for k, c in product(sharpnesses, places)]

    def brackets(exponent: float, rates: list[float]) -> list[Curve]:
        return [Curve(IDENTITY, rate, 1, exponent, ("rate",)) for rate in rates]

    roots = [-1 / place for place in places if abs(place) > 1e-3]
    waves = product((2 * math.pi * cycles / span for cycles in CYCLES), np.arange(4) * math.pi / 4)
    return [
        [Curve(IDENTITY, 1, 0, exponent, ()) for exponent in (0, 1, 2, 3, 0.5, -0.5, -1, -2)],
        [
            Curve(IDENTITY, 1, 0, exponent, ("exponent",))
            for exponent in (-1.5, 0.3, 0.75, 1.3, 1.7, 2.4)
            if low >= 0
        ],
        *(brackets(exponent, [*RATES, -0.5, -0.9]) for exponent in (-1, 0.5, -0.5, -2)),
        *(brackets(exponent, [*roots, *RATES[:3], -0.5]) for exponent in (1, 2)),
        [Curve(LOG, unit, 0, 1, ())],
        [Curve(LOG, rate, 1, 1, ("rate",)) for rate in RATES],
        [Curve(EXP, rate, 0, 1, ("rate",)) for rate in signed],
        [Curve(EXP, -rate, 0, 1, ("rate",), offset=1) for rate in RATES],
        *([Curve(other, rate, 0, 1, ("rate",)) for rate in RATES[1:]] for other in others),
        *(centred(other, (4, 10)) for other in others),
        centred(GAUSS, (2, 4, 10)),
        centred(RELU, (-1, 1)),
        [Curve(SIN, rate, float(phase), 1, both) for rate, phase in waves],
    ]


@lru_cache(maxsize=96)
def dictionary(argument: bytes, unit: float, activations: frozenset[int]) -> list[tuple[list[Curve], Floats]]:
    """The curves of those activations that have no pole in the argument's range. Its largest size is 1.

    They come in families, whose members differ only in their constants, with a row of values for each.
    """
    u = np.frombuffer(argument)
    families = []
    for family in _families(u.min(), u.max(), unit, sorted(activations - SPECIAL)):
        if not family or family[0].activation not in activations:
            continue
        rates, biases, exponents = (np.array([[curve[k]] for curve in family], float) for k in (1, 2, 3))
        function = load_activation(activation_name(family[0].activation)).value
        bases = function(rates * u + biases) - family[0].offset
        values = bases**exponents if (exponents != 1).any() else bases
        has_pole = (exponents[:, 0] < 0) & (bases.min(axis=1) * bases.max(axis=1) <= 0)
        kept = np.flatnonzero(np.isfinite(values).all(axis=1) & ~has_pole)
        families += [([family[k] for k in kept], values[kept])] if len(kept) else []
    return families
