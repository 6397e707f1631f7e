"""The usual curves of an argument, each on a grid of its constants, so that many can be screened at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ntdeap.algebra.activations import ASIN, COS, EXP, GAUSS, LOG, RELU, SIN
from ntdeap.algebra.forms import Factor, Sum, Term
from ntdeap.core.problem import Floats
from ntdeap.core.registry import load_activation
from ntdeap.kernels.layout import IDENTITY
from ntdeap.trees.nodes import activation_name

SPECIAL = frozenset((IDENTITY, EXP, LOG, SIN, COS, ASIN, RELU, GAUSS))  # others are treated as tanh is
FREE_EXPONENTS = (-12, -5, -2.5, -1.3, -0.4, 0.3, 0.7, 1.5, 2.5, 5, 12)
RATES = (0.3, 1, 2.2, 5, 12, 35, -0.3, -1, -2.2, -5, -12, -35, -120)  # over the range of the argument
KNEES = (0.003, 0.03, 0.15, 0.5, 1.5, 5, 20, 200, -0.05, -0.25, -0.55, -0.85, -1.2, -2, -6)  # at its median
STEPS = (-2, -0.7, -0.4, -0.15, 0.15, 0.5, 1.5, 5)
CYCLES = (*np.arange(0.125, 1, 0.125), *np.arange(1, 5, 0.25))  # over that range; the edits find faster waves
PLACES = (np.arange(7) + 0.5) / 7  # of a bend or a peak within it
MOST_SIZE = 1e40  # of a shape, and the inverse of the least


class Shapes(NamedTuple):
    """One shape, at each point of its grid. Functions give lists, which leave out what is nowhere finite."""

    values: Floats  # a row for each point
    factors: Callable[[int], list[Factor]]  # at a point
    n_constants: int = 0

    def at(self, point: int) -> "Shapes":
        return Shapes(self.values[point, None], lambda _: self.factors(point), self.n_constants)

    def times(self, other: "Shapes") -> "Shapes":
        """`other` has a single point."""
        count = self.n_constants + other.n_constants
        return Shapes(self.values * other.values, lambda k: other.factors(0) + self.factors(k), count)


def monomial(values: Floats, factors: Sequence[Factor]) -> list[Shapes]:
    return _finite(values[None], lambda _: list(map(replace, factors)), 0)


def powers_of(u: Shapes, *exponents: float) -> list[Shapes]:
    return [power for exponent in exponents for power in _through(u, IDENTITY, exponent=exponent)]


def free_power(u: Shapes) -> list[Shapes]:
    exponents = FREE_EXPONENTS if u.values.min() >= 0 else ()
    return joined([p for e in exponents for p in _through(u, IDENTITY, exponent=e, free=["exponent"])])


def joined(points: list[Shapes]) -> list[Shapes]:
    """Shapes of one point each, as the grid of one."""
    if not points:
        return []
    values = np.vstack([point.values for point in points])
    return [Shapes(values, lambda k: points[k].factors(0), points[0].n_constants)]


def logarithm(u: Shapes, activations: frozenset[int]) -> list[Shapes]:
    return _through(u, LOG) if LOG in activations else []


def brackets(u: Shapes, *exponents: float) -> list[Shapes]:
    """(1 + k·u)**exponent."""
    return [each for e in exponents for each in _through(u, IDENTITY, _knees(u), 1.0, e, ["rate"])]


def steps(level: Shapes) -> list[Shapes]:
    """1 + k·u, for an input that is either 0 or something else."""
    return _through(level, IDENTITY, _per_range(level, STEPS), 1.0, free=["rate"])


def exponential(u: Shapes, activations: frozenset[int]) -> list[Shapes]:
    return _through(u, EXP, _per_range(u, RATES), free=["rate"]) if EXP in activations else []


def curves(u: Shapes, activations: frozenset[int], raised: tuple[int, ...] = (1, -1, 2)) -> list[Shapes]:
    """Those with one constant, which scales u. exp(k·u) − 1 is `raised` to those powers."""
    found = exponential(u, activations)
    found += [each for rise in found for e in raised for each in _through(rise, IDENTITY, 1, -1, e)]
    found += brackets(u, -1, 2, -2, 0.5, -0.5)
    grids = dict.fromkeys(sorted(activations - SPECIAL), _per_range(u, RATES[:6]))
    grids |= {LOG: _knees(u), ASIN: _per_range(u, (0.1, 0.3, 0.5, 0.7, 0.9))}
    for activation, rates in grids.items():
        if activation in activations:
            found += _through(u, activation, rates, float(activation == LOG), free=["rate"])
    return found


def placed_curves(u: Shapes, activations: frozenset[int], wave_exponents: list[float]) -> list[Shapes]:
    """Those that are shifted along u too: waves, hinges, bells and sigmoids."""
    low, span, both = u.values.min(), np.ptp(u.values), ["rate", "bias"]
    sharpnesses = dict.fromkeys(activations - SPECIAL, (4.0, 10.0)) | {GAUSS: (2, 4, 10), RELU: (-1, 1)}
    found = []
    for activation in sorted(activations & sharpnesses.keys()):
        rates, places = np.meshgrid(np.array(sharpnesses[activation]) / span, low + span * PLACES)
        found += _through(u, activation, rates.ravel(), -(rates * places).ravel(), free=both)
    rates, phases = np.meshgrid(math.tau * np.array(CYCLES) / span, np.arange(4) * math.pi / 4)
    phases = (phases - rates * u.values.mean()) % math.tau
    for exponent in wave_exponents if SIN in activations else ():
        found += _through(u, SIN, rates.ravel(), phases.ravel(), exponent, both)
    return found


def _knees(u: Shapes) -> Floats:
    return np.array(KNEES) / np.median(np.abs(u.values), axis=1, keepdims=True)


def _per_range(u: Shapes, grid: tuple[float, ...]) -> Floats:
    return np.array(grid) / np.ptp(u.values, axis=1, keepdims=True)


def _through(
    u: Shapes,
    activation: int,
    rate: ArrayLike = 1.0,
    bias: ArrayLike = 0.0,
    exponent: float = 1.0,
    free: list[str] | None = None,
) -> list[Shapes]:
    """activation(rate·u + bias)**exponent, with those constants `free`. Grids have a row for each of u's."""
    (rates, biases, _), names = np.broadcast_arrays(rate, bias, u.values[:, :1]), free or []
    function = load_activation(activation_name(activation)).value
    bases = function(rates[..., None] * u.values[:, None] + biases[..., None]).reshape(rates.size, -1)
    if exponent < 0 and biases.any():
        bases[bases.min(axis=1) * bases.max(axis=1) <= 0] = np.nan  # a pole

    def factors(point: int) -> list[Factor]:
        term = Term(u.factors(point // rates.shape[1]), float(rates.flat[point]), "rate" in names)
        shift = float(biases.flat[point]), "bias" in names
        return [Sum([term], *shift, activation, float(exponent), "exponent" in names)]

    return _finite(bases**exponent, factors, u.n_constants + len(names))


def _finite(values: Floats, factors: Callable[[int], list[Factor]], n_constants: int) -> list[Shapes]:
    peaks = np.abs(values).max(axis=1)
    kept = np.flatnonzero((peaks > 1 / MOST_SIZE) & (peaks < MOST_SIZE)).tolist()
    return [Shapes(values[kept], lambda point: factors(kept[point]), n_constants)] if kept else []
