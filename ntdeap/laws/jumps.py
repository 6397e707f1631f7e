"""Laws that no slope leads to: a switch from one line to another, and a wave of many cycles."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np

from ntdeap.algebra.activations import SIN
from ntdeap.algebra.forms import Sum, Term
from ntdeap.core.problem import Floats
from ntdeap.kernels.layout import KEEP
from ntdeap.laws.shapes import CYCLES
from ntdeap.laws.table import SurveyRows, weighted_sum

MOST_INPUTS, MOST_COMPARED = 8, 4  # that the lines have; and of which any two may be compared
SWITCH_ROWS, WAVE_ROWS = 400, 20_000
FEWEST_ROWS = 12  # on each side; with fewer, a steep curve may hide between two of them
PLAIN_JUMP = 6.0  # times the residuals' deviation; a smaller step may be a steep curve, or chance
MOST_CYCLES = 100  # of a wave that the edits can find, over the range of its argument
MOST_WAVES, PLAIN_PEAK = 3, 8.0  # a peak stands so many nats above the highest that chance would give


def switches(table: SurveyRows) -> list[Sum]:
    """One line below a threshold, and another above: either of them, plus their difference times a step."""
    n_inputs, few = len(table.inputs.usable), table.head(SWITCH_ROWS)
    has_rows = len(table.target) > 2 * max(FEWEST_ROWS, 2 * n_inputs + 2)
    if not (table.inputs.quantities and n_inputs <= MOST_INPUTS and has_rows):
        return []
    lines = _line(table)[1]
    splits = [(*_best_split(few, lines, u), k) for k, (u, *_) in enumerate(_boundaries(few))]
    _, is_above, best = min(splits, key=lambda split: split[0])
    u, unit, boundary = list(_boundaries(table))[best]
    sides = [lines[:, : len(is_above)] * side for side in (~is_above, is_above)]
    low, high = few.solve(np.vstack(sides)).reshape(2, -1) @ lines
    # All the rows have a say in where it lies.
    order = np.argsort(u)
    excess = np.cumsum((((low - table.target) ** 2 - (high - table.target) ** 2) * table.weights**2)[order])
    place = int(np.where(np.diff(u[order]) > 0, excess[:-1], np.inf).argmin())
    start, end = u[order[place : place + 2]].tolist()
    misses, jumps = np.abs(table.target - np.where(u > start, high, low)), np.abs(high - low)
    near, deviation = order[max(place - 1, 0) : place + 3], math.sqrt(np.mean(misses**2))
    # On a ramp the nearest rows miss both lines, and at a hinge the lines meet.
    if not jumps[near].mean() > max(PLAIN_JUMP * max(deviation, misses[near].mean()), jumps.std() / 3):
        return []
    is_exact = deviation < 1e-9 * np.std(table.target)
    threshold = _roundest(start * unit, end * unit) / unit if is_exact else (start + end) / 2
    forms = []
    for side in 1.0, -1.0:  # the one that keeps the shorter line whole is the shorter
        halves = table.solve(np.vstack([lines, lines * (side * (u - threshold) > 0)])).reshape(2, -1)
        total, change = (weighted_sum(_line(table)[0], half) for half in halves)
        step = Sum([Term([replace(boundary(threshold), exponent=0.0, sign=KEEP)], side / 2, False)], 0.5)
        total.terms.append(Term([change, step], 1.0, False))
        forms.append(total)
    return forms


def _line(table: SurveyRows) -> tuple[list[Term], Floats]:
    """A term for each input; their values, and a row of ones."""
    columns = table.inputs.usable
    return [Term([table.power(c)]) for c in columns], np.vstack([table.columns[columns], table.weights**0])


def _boundaries(table: SurveyRows) -> Iterator[tuple[Floats, float, Callable[[float], Sum]]]:
    """Each input, and differences and ratios of two: its values, unit, and a sum that is 0 at a value."""
    x, columns, scales = table.columns, table.inputs.quantities, table.inputs.scales

    def difference(at: float, a: int, other: tuple[int, ...] = ()) -> Sum:
        terms = [Term([table.power(b)], -scales[b] / scales[a], False) for b in other]
        return Sum([Term([table.power(a)], 1.0, False), *terms], -at, bool(at))

    def ratio(at: float, a: int, b: int) -> Sum:
        return Sum([Term([table.power(a)], 1.0, False), Term([table.power(b)], -at)])

    for a in columns:
        yield x[a], scales[a], partial(difference, a=a)
    for a, b in combinations(columns, 2) if len(columns) <= MOST_COMPARED else ():
        yield x[a] - x[b] * scales[b] / scales[a], scales[a], partial(difference, a=a, other=(b,))
        if table.inputs.positive[b] and table.inputs.divisors[b]:
            yield x[a] / x[b], scales[a] / scales[b], partial(ratio, a=a, b=b)


def _best_split(table: SurveyRows, lines: Floats, u: Floats) -> tuple[float, np.ndarray]:
    """The least misfit of two lines that meet at some value of u, and the rows above that."""
    order, least = np.argsort(u), max(FEWEST_ROWS, 2 * len(lines))
    rows = np.vstack([lines[:, : len(u)], table.target])
    rows[:-2] -= rows[:-2].mean(axis=1, keepdims=True)
    rows = (rows * table.weights).T[order]
    sums = np.cumsum(rows[:, :, None] * rows[:, None], axis=0)
    ridge = np.diag(sums[-1].diagonal() * 1e-10 + 1e-30)
    sides = np.stack([sums, sums[-1] - sums])[:, least:-least] + ridge
    misfits = (np.linalg.cholesky(sides)[..., -1, -1] ** 2).sum(axis=0)
    misfits[np.diff(u[order])[least : len(u) - least] <= 0] = np.inf
    return float(misfits.min()), u > u[order[least + misfits.argmin()]]


def _roundest(low: float, high: float) -> float:
    """The number of fewest digits strictly between two."""
    coarsest = -math.ceil(math.log10(max(abs(low), abs(high)))) - 1
    numbers = (round((low + high) / 2, digits) for digits in range(coarsest, coarsest + 18))
    return next((number for number in numbers if low < number < high), (low + high) / 2)


def fast_waves(table: SurveyRows) -> list[Sum]:
    """Sums of the periodogram's plain peaks, up to the sampling limit, if one is too fast for a grid."""
    table, found = table.head(WAVE_ROWS), list[Sum]()
    if len(table.target) <= 2 * MOST_CYCLES or len(table.inputs.usable) > MOST_INPUTS:
        return found
    waves, is_fast = list[tuple[int, float]](), False
    while True:
        (terms, line), angles = _line(table), [rate * table.columns[column] for column, rate in waves]
        values = np.array([*map(np.sin, angles), *map(np.cos, angles), *line])
        numbers = table.solve(values)
        if is_fast:
            sines, cosines = numbers[: 2 * len(waves)].reshape(2, -1).tolist()
            total = weighted_sum(terms, numbers[2 * len(waves) :])
            for (column, frequency), a, b in zip(waves, sines, cosines, strict=True):
                wave = Sum([Term([table.power(column)], frequency)], math.atan2(b, a), True, SIN)
                total.terms.append(Term([wave], math.hypot(a, b)))
            found.append(total)
        residuals = (table.target - numbers @ values) * table.weights
        peaks = [
            (*strongest_wave(table.columns[c], residuals, WAVE_ROWS), c) for c in table.inputs.quantities
        ]
        height, frequency, _, column = max(peaks, default=(0, 0, 0, 0))
        if len(waves) == MOST_WAVES or not height > PLAIN_PEAK:
            return found
        waves.append((column, frequency))
        is_fast |= frequency * np.ptp(table.columns[column]) > math.tau * CYCLES[-1]


def strongest_wave(x: Floats, residuals: Floats, most: int = MOST_CYCLES) -> tuple[float, float, float]:
    """The nats by which the periodogram's peak stands out, its frequency, and its phase as a sine."""
    places, span = np.unique(x), np.ptp(x)
    if not (0 < span < math.inf and np.isfinite(residuals).all()):
        return 0.0, 1.0, 0.0
    step = np.quantile(np.diff(places), 0.1)  # rows on a grid cannot tell faster waves apart
    most = int(min(span / step / 2, most)) + 1
    n_bins = 1 << (4 * most).bit_length()
    binned = np.bincount(np.rint((x - places[0]) / span * n_bins).astype(int), residuals)
    spectrum = np.fft.rfft(binned, 4 * n_bins)[: 4 * most]
    peak = 2 + int(np.abs(spectrum[2:]).argmax())
    height, frequency = abs(spectrum[peak]) ** 2 / (residuals @ residuals or 1), math.tau * peak / 4 / span
    phase = (np.angle(spectrum[peak]) + math.pi / 2 - frequency * places[0]) % math.tau
    return height - math.log(most), frequency, phase
