"""Starting values for a template's constants, drawn from what the formula and the data imply."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, degree, evaluate, labels, value_of, walk
from ntdeap.core.loss import Floats

PERIODIC = ("sine", "cosine")
_LOOSE = 0.05  # the weight of a guess, against 1 for an equation that the formula implies


def linear_constants(terms: Sequence[Expression], count: int, among: Any = None) -> list[int]:
    """A set of constants, from `among` those, in which all the terms are linear together."""
    linear: set[int] = set()
    for position in range(count) if among is None else among:
        if all(degree(term, linear | {position}) <= 1 for term in terms):
            linear.add(position)
    return sorted(linear)


def typical_sizes(terms: Sequence[Expression], count: int, inputs: Floats, outputs: Floats) -> Floats:
    """Each constant's size by dimensional analysis, given the sizes of the inputs and outputs.

    The parts of a sum are alike in size, and exponents and the arguments of functions are near 1. In
    logarithms these equations are linear, so the sizes follow a change of units.
    """
    equations = list(_LOOSE**2 * np.eye(count + 1)[:count])  # the last column is the known part

    def known(size: float) -> Floats:
        return np.append(np.zeros(count), math.log(size) if size > 0 else 0.0)

    def log_size(term: Expression) -> Floats:
        operation, parts, label = term
        sizes = [log_size(part) for part in parts]
        match operation:
            case "number" | "input":
                return known(abs(label) if operation == "number" else inputs[label])
            case "constant":
                return np.eye(1, count + 1, label)[0]
            case "sum":
                mean = np.mean(sizes, axis=0)
                equations.extend(size - mean for size in sizes)
                return mean
            case "product" | "negate":
                return np.sum(sizes, axis=0)
            case "invert":
                return -sizes[0]
            case "power" if not labels(parts[1:], "constant") + labels(parts[1:], "input"):
                return sizes[0] * np.nan_to_num(value_of(parts[1]), posinf=0, neginf=0)
            case "power":
                equations.extend([sizes[1], _LOOSE * sizes[0]])
                return known(1) if labels(parts[1:], "input") else sizes[0]
        if label in ("identity", "relu"):
            return sizes[0]
        equations.append(sizes[0] * (_LOOSE if label == "logarithm" else 1))
        return known(1)

    for term, size in zip(terms, outputs, strict=True):
        equations.append(_LOOSE * (log_size(term) - known(size)))
    system = np.array(equations)
    return np.exp(np.linalg.lstsq(system[:, :-1], -system[:, -1], rcond=None)[0].clip(-200, 200))


class Starts:
    """Random constants of about the right size, with offsets that put `x - c` at 0 among the rows."""

    def __init__(
        self, terms: Sequence[Expression], count: int, X: Floats, y: Floats, bounds: Any = None
    ) -> None:
        self.X, self.count, self.bounds = X, count, bounds
        sizes, outputs = np.abs(X).mean(axis=0), np.abs(y).mean(axis=0)
        typical, spreads = (np.where(s > 0, s, sizes) for s in (np.median(np.abs(X), axis=0), X.std(axis=0)))
        self.sizes = np.array([typical_sizes(terms, count, s, outputs) for s in (typical, spreads)])
        parts = [part for term in terms for part in walk(term)]
        angles = [part.parts[0] for part in parts if part.operation == "activate" and part.label in PERIODIC]
        self.angles = [angle for angle in dict.fromkeys(angles) if labels([angle], "constant")]
        self.periodic = labels(self.angles, "constant")
        self.n_rows = len(np.unique(X[:, labels(self.angles, "input")], axis=0)) if self.angles else 0
        self.widest_swing = math.pi * self.n_rows  # two rows a turn; a faster wave may be an alias
        self.corners = X[np.unique([X.argmin(axis=0), X.argmax(axis=0)])[:64]]
        self.offsets = [found for part in parts if part.operation == "sum" for found in _offsets(part)]
        steps = [part.parts[0] for part in parts if (part.operation, part.label) == ("activate", "step")]
        self.breaks = list(dict.fromkeys(b for net in steps if net.operation == "sum" for b in _offsets(net)))

    def draw(self, n_sets: int, random: np.random.Generator) -> Floats:
        """With waves, those are preferred that the rows can show."""
        if not self.periodic:
            return self.scattered(n_sets, random)
        sets = self.scattered(4 * n_sets, random)
        swings = self.swings(sets)
        return sets[np.argsort(~((swings > 1) & (swings <= self.widest_swing)), kind="stable")[:n_sets]]

    def swings(self, sets: Floats) -> Floats:
        """The widest angle that any of a set's waves turns through over the rows."""
        angles = evaluate(self.angles, self.corners, sets)[0].reshape(len(sets), -1, len(self.corners))
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.ptp(angles, axis=2)).max(axis=1, initial=0)

    @np.errstate(invalid="ignore")
    def scattered(self, n_sets: int, random: np.random.Generator) -> Floats:
        shape = n_sets, self.count
        widths = random.choice([0.7, 1.5, 3.0], (n_sets, 1))
        factors = np.exp(widths * random.normal(size=shape))
        reach = math.log(3 * min(max(self.n_rows, 20), 1000))  # a constant may be a frequency or a period
        factors[:, self.periodic] = np.exp(random.uniform(-reach, reach, shape))[:, self.periodic]
        negative = random.random(shape) < random.choice([0, 0.3, 0.5], (n_sets, 1))
        sets = self.sizes[random.integers(2, size=n_sets)] * np.where(negative, -factors, factors)
        for position, sign, rest in self.offsets:
            # As large as the rest of its sum is on some row; but beside a pole, not on it.
            here, there = evaluate([rest], self.X[random.integers(len(self.X), size=(n_sets, 2))], sets)[0].T
            offsets = np.fmin(abs(here), abs(there - here)) * random.normal(0, 0.01, n_sets) - sign * here
            offsets *= np.where(random.random(n_sets) < 0.2, -1, 1)
            np.copyto(sets[:, position], offsets, where=(random.random(n_sets) < 0.6) & np.isfinite(offsets))
        if self.bounds is None:
            return sets
        low, high = self.bounds
        # A stray is put anywhere between two bounds, or inside of one.
        inside = np.where(np.isfinite(low), low + np.abs(sets), high - np.abs(sets))
        inside = np.where(np.isfinite(high - low), low + random.random(shape) * (high - low), inside)
        return np.where((low < sets) & (sets < high), sets, inside)


def _offsets(total: Expression) -> list[tuple[int, int, Expression]]:
    """For each constant that stands alone in a sum with inputs: its position, its sign, and the rest."""
    found = []
    for place, part in enumerate(total.parts):
        sign, bare = (-1, part.parts[0]) if part.operation == "negate" else (1, part)
        if bare.operation == "constant":
            rest = Expression("sum", total.parts[:place] + total.parts[place + 1 :])
            if labels([rest], "input"):
                found.append((bare.label, sign, rest))
    return found
