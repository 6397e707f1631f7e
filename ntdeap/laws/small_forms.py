"""Every small form in one or two inputs, from a grammar. Each is screened on a grid of its constants.

form  = term [+ term] [+ constant]
term  = constant * multiplier * shape
shape = power | curve(power) | curve(curve(power))
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from ntdeap.algebra.activations import ASIN, EXP, LOG, SIN, TANH
from ntdeap.algebra.forms import Factor, Sum, Term
from ntdeap.core.problem import Floats
from ntdeap.kernels.layout import IDENTITY
from ntdeap.laws.table import SurveyRows, weighted_sum

MOST_INPUTS = 2
KEPT = {1: 8, 2: 60, 3: 100, 4: 70, 5: 20}  # forms of each number of constants that go on to be fitted
FREE_EXPONENTS = (-12, -5, -2.5, -1.3, -0.4, 0.3, 0.7, 1.5, 2.5, 5, 12)
RATES = (0.3, 1, 2.2, 5, 12, 35, -0.3, -1, -2.2, -5, -12, -35, -120)  # over the range of the argument
KNEES = (0.003, 0.03, 0.15, 0.5, 1.5, 5, 20, 200, -0.05, -0.25, -0.55, -0.85, -1.2, -2, -6)  # at its median
CYCLES = np.arange(0.25, 5, 0.25)  # of a wave, over that range; the edits find faster ones
MOST_SIZE = 1e40  # of a shape, and the inverse of the least


class Shapes(NamedTuple):
    """One shape, at each point of its grid."""

    values: Floats  # a row for each point
    factors: Callable[[int], list[Factor]]  # at a point
    n_constants: int


class Screened(NamedTuple):
    misfit: float
    n_constants: int
    multiplier: Shapes
    shapes: tuple[Shapes, ...]
    has_bias: bool
    gains: Floats  # by the points of the multiplier and the shape, or of the two shapes


def small_forms(table: SurveyRows, activations: frozenset[int], share: float = 1.0) -> list[Sum]:
    """The most promising forms of each size, or a `share` of them, each at the best point of its grid."""
    columns = table.quantities
    if not 0 < len(columns) <= MOST_INPUTS:
        return []
    with np.errstate(all="ignore"):
        plain, deeper, multipliers, summands = _grammar(table, columns, activations)
        if len(columns) == 1 and share >= 0.5:
            plain, deeper = plain + deeper, []
        # A grid may flatter one shape and miss another, so the plainest forms are all fitted.
        kept = list(_products(table, multipliers[:1], plain))
        found = [*_products(table, multipliers[1:], plain), *_products(table, multipliers, deeper)]
        for common in [[], *([column] for column in columns if len(columns) > 1)]:
            for each in _sums(table, _powers(table, dict.fromkeys(common, 1))[0], summands):
                is_twice = each.shapes[0] is each.shapes[1] and not each.has_bias and share == 1
                (kept if is_twice else found).append(each)
        found.sort(key=lambda each: each.misfit)
        for size, most in KEPT.items():
            kept += [each for each in found if each.n_constants == size][: int(share * most)]
        return [_built(table, each) for each in kept]


def _grammar(table: SurveyRows, columns: list[int], activations: frozenset[int]) -> tuple[list[Shapes], ...]:
    """The shapes of a bare input, the other shapes, the multipliers, and the shapes that may be added."""
    plain, shapes, multipliers, summands = [], [], _powers(table, {}), []
    for column in columns:
        line, *others = (_powers(table, {column: exponent}) for exponent in (1, -1, 2, 0.5))
        others.append(_free_power(table, column))
        curves = _curves(line, activations)
        powers = [*line, *(power for each in others for power in each)]
        logarithm = _through(line, LOG, 1, 0, None) * (LOG in activations)
        summands += [*powers, *logarithm, *curves]
        plain += [*powers, *logarithm, *curves, *(_waves(line[0]) if SIN in activations else [])]
        shapes += _curves(powers[1:], activations)
        shapes += _curves([*curves, *logarithm], activations, nested=True)
        multipliers += [*powers[:-1], *_powers(table, {column: 3})] if len(columns) == 1 else curves[:3]
    for exponents in product((0, 1, -1, 2, -2), repeat=2) if len(columns) == 2 else ():
        monomial = _powers(table, dict(zip(columns, exponents, strict=True))) if any(exponents) else []
        multipliers += monomial
        shapes += _curves(monomial, activations) if set(exponents) <= {1, -1} else []
    return plain, shapes, multipliers, summands


def _defined(values: Floats, factors: Callable[[int], list[Factor]], n_constants: int) -> list[Shapes]:
    """The shape on those points of its grid where it is finite, if there are any."""
    peaks = np.abs(values).max(axis=1)
    kept = np.flatnonzero((peaks > 1 / MOST_SIZE) & (peaks < MOST_SIZE)).tolist()
    return [Shapes(values[kept], lambda point: factors(kept[point]), n_constants)] if kept else []


def _powers(table: SurveyRows, exponents: dict[int, float]) -> list[Shapes]:
    values = np.prod([np.ones(len(table.target)), *(table.columns[c] ** e for c, e in exponents.items())], 0)
    return _defined(values[None], lambda _: [table.power(c, e) for c, e in exponents.items() if e], 0)


def _free_power(table: SurveyRows, column: int) -> list[Shapes]:
    values = table.columns[column] ** np.array(FREE_EXPONENTS)[:, None]
    shapes = _defined(values, lambda point: [table.power(column, FREE_EXPONENTS[point], True)], 1)
    return shapes * table.inputs.positive[column]


def _curves(inner: list[Shapes], activations: frozenset[int], nested: bool = False) -> list[Shapes]:
    """Of each inner shape u: exp(k·u) and 1/(1 + k·u) and, unless `nested`, the other curves."""
    curves = _through(inner, IDENTITY, -1, 1, KNEES)
    if EXP in activations:
        exponentials = _through(inner, EXP, 1, 0, RATES)
        curves += exponentials
        for exponent in () if nested else (1.0, -1.0, 2.0):
            curves += _through(exponentials, IDENTITY, exponent, -1, None)
    if not nested:
        for exponent in 2, -2, 0.5, -0.5:
            curves += _through(inner, IDENTITY, exponent, 1, KNEES)
        curves += _through(inner, LOG, 1, 1, KNEES) * (LOG in activations)
        curves += _through(inner, TANH, 1, 0, RATES[:6]) * (TANH in activations)
        curves += _through(inner, ASIN, 1, 0, (0.1, 0.3, 0.5, 0.7, 0.9)) * (ASIN in activations)
    return curves


def _through(
    inner: list[Shapes], activation: int, exponent: float, bias: float, grid: tuple[float, ...] | None
) -> list[Shapes]:
    """activation(k·u + bias)**exponent of each shape u. Without a `grid` for it, k is 1."""
    function = {IDENTITY: np.positive, EXP: np.exp, ASIN: np.arcsin, LOG: np.log, TANH: np.tanh}[activation]

    def curve(u: Shapes) -> list[Shapes]:
        sizes = np.median(np.abs(u.values), axis=1) if bias else np.ptp(u.values, axis=1)
        rates = np.array(grid) / sizes[:, None] if grid else np.ones((len(sizes), 1))
        bases = function(rates[:, :, None] * u.values[:, None] + bias).reshape(rates.size, -1)
        if exponent < 0:
            bases[bases.min(axis=1) * bases.max(axis=1) <= 0] = np.nan  # a pole

        def factors(point: int) -> list[Factor]:
            term = Term(u.factors(point // rates.shape[1]), float(rates.flat[point]), bool(grid))
            return [Sum([term], float(bias), False, activation, float(exponent))]

        return _defined(bases**exponent, factors, u.n_constants + bool(grid))

    return [found for u in inner for found in curve(u)]


def _waves(u: Shapes) -> list[Shapes]:
    """sin(k·u + phase), and its square."""
    grid = np.array(list(product(math.tau * CYCLES / np.ptp(u.values), np.arange(6) * math.pi / 6)))
    grid[:, 1] = (grid[:, 1] - grid[:, 0] * u.values.mean()) % math.tau
    values = np.sin(grid[:, :1] * u.values + grid[:, 1:])

    def factors(exponent: float, point: int) -> list[Factor]:
        rate, phase = grid[point].tolist()
        return [Sum([Term(u.factors(0), rate)], phase, True, SIN, exponent)]

    return [wave for e in (1.0, 2.0) for wave in _defined(values**e, partial(factors, e), 2)]


def _stacked(shapes: list[Shapes]) -> tuple[Floats, np.ndarray]:
    """All their rows of values, and where each one's begin and the last one's end."""
    return np.vstack([each.values for each in shapes]), np.cumsum([0, *(len(each.values) for each in shapes)])


def _best_of_blocks(
    gains: Floats, down: np.ndarray, across: np.ndarray
) -> Iterator[tuple[int, int, float, Floats]]:
    gains[~np.isfinite(gains)] = 0
    best = np.maximum.reduceat(np.maximum.reduceat(gains, across[:-1], 1), down[:-1], 0)
    for i, j in zip(*np.nonzero(best), strict=True):
        yield i, j, best[i, j], gains[down[i] : down[i + 1], across[j] : across[j + 1]]


def _products(table: SurveyRows, multipliers: list[Shapes], shapes: list[Shapes]) -> Iterator[Screened]:
    if not shapes:
        return
    (left, down), (right, across), weights = _stacked(multipliers), _stacked(shapes), table.weights
    left, level = left * weights, weights / np.linalg.norm(weights)
    squares, means = left**2 @ (right**2).T, left * level @ right.T
    for has_bias in False, True:
        target = table.target * weights - has_bias * (table.target * weights @ level) * level
        gains = (left * target @ right.T) ** 2 / (squares * (1 + 1e-12) - has_bias * means**2)
        total = target @ target
        for i, j, gain, block in _best_of_blocks(gains, down, across):
            size = 1 + has_bias + multipliers[i].n_constants + shapes[j].n_constants
            yield Screened(float(total - gain), size, multipliers[i], (shapes[j],), has_bias, block)


def _sums(table: SurveyRows, common: Shapes, shapes: list[Shapes]) -> Iterator[Screened]:
    (values, starts), level = _stacked(shapes), table.weights / np.linalg.norm(table.weights)
    both = np.vstack([table.target, values * common.values]) * table.weights
    for has_bias in False, True:
        centred = both - has_bias * np.outer(both @ level, level)
        target, directions = centred[0], centred[1:] / np.linalg.norm(centred[1:], axis=1, keepdims=True)
        pulls, overlaps, total = directions @ target, directions @ directions.T, target @ target
        gains = pulls[:, None] ** 2 + (pulls - overlaps * pulls[:, None]) ** 2 / (1 + 1e-9 - overlaps**2)
        for i, j, gain, block in _best_of_blocks(np.triu(gains, 1), starts, starts):
            size = 2 + has_bias + shapes[i].n_constants + shapes[j].n_constants
            yield Screened(float(total - gain), size, common, (shapes[i], shapes[j]), has_bias, block)


def _built(table: SurveyRows, found: Screened) -> Sum:
    outer, *points = (0, *divmod(int(found.gains.argmax()), found.gains.shape[1]))[-1 - len(found.shapes) :]
    picks, multiplier = list(zip(found.shapes, points, strict=True)), found.multiplier
    terms = [Term(multiplier.factors(outer) + shape.factors(point)) for shape, point in picks]
    values = [multiplier.values[outer] * shape.values[point] for shape, point in picks]
    return weighted_sum(terms, table.solve(np.array(values + [np.ones(len(table.target))] * found.has_bias)))
