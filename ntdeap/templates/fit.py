"""The fit of a template's constants under any loss."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate, labels
from ntdeap.core.loss import Floats, Loss
from ntdeap.core.problem import Problem
from ntdeap.errors import NtdeapError
from ntdeap.fitting.marquardt import descend, normal_equations, pressed
from ntdeap.fitting.squares import Squares, least_squares
from ntdeap.templates.explore import explore
from ntdeap.templates.starts import Starts, linear_constants
from ntdeap.templates.template import Template
from ntdeap.templates.twins import FittedCurve

EXPLORED_ROWS = 96  # or 8 for each constant, if that is more
RANKED_ROWS = 2_000
FAR = 0.05  # an input whose range is under this share of its size is far from 0
BREAKS = 32  # places at which a threshold is tried at a time
TIE = 1e-7  # costs within this share of each other are one minimum, or its mirror images


@dataclass
class Losses:
    """The weighted loss on some rows. Values are flat, with one output's rows after another's."""

    terms: tuple[Expression, ...]
    X: Floats
    targets: Floats
    weights: Floats
    loss: Loss
    linear: tuple[int, ...] = ()
    bounds: Floats | None = None

    @classmethod
    def of(
        cls,
        terms: tuple[Expression, ...],
        problem: Problem,
        rows: np.ndarray | slice = slice(None),
        bounds: Floats | None = None,
    ) -> "Losses":
        weights = np.ones(problem.n_rows) if problem.row_weights is None else problem.row_weights
        return cls(terms, problem.X[rows], problem.targets[rows], weights[rows], problem.loss, (), bounds)

    @cached_property
    def far(self) -> bool:
        columns = (self.X[:, k] for k in labels(self.terms, "input"))
        return any(0 < np.ptp(x) < FAR * np.abs(x).max() for x in columns)

    def outputs(self, constants: Floats) -> Floats:
        return evaluate(self.terms, self.X, constants[None])[0].reshape(-1, len(self.X)).T

    def costs(self, sets: Floats) -> Floats:
        weights = self.weights if np.ptp(self.weights) else None
        scale = self.weights.sum() * self.targets.shape[1] ** (not self.loss.classifies)
        return scale * np.array([self.loss.mean(self.outputs(s), self.targets, weights) for s in sets])

    def parabolas(self, sets: Floats) -> tuple[Floats, Floats]:
        values, slopes = evaluate(self.terms, self.X, sets, range(sets.shape[1]))
        near = [self.squares(outputs.reshape(-1, len(self.X)).T) for outputs in values]
        return normal_equations(
            slopes, np.array([s.weights for s in near]), np.array([s.y for s in near]) - values
        )

    def squares(self, outputs: Floats | None = None) -> Squares:
        """The least-squares problem that stands for the loss near `outputs`, or near a perfect fit."""
        y, weights = working_response(self.loss, outputs, self.targets)
        weights = (weights * self.weights[:, None]).T.ravel()
        return Squares(self.terms, self.X, y.T.ravel(), weights, (), self.bounds, self.far)

    def is_quadratic(self) -> bool:
        """Whether the loss is its own parabola, as the squared error is."""
        if self.loss.classifies or self.loss.slope is None:
            return False
        targets, size = np.resize(self.targets, (20, 1)), np.abs(self.targets).max() or 1
        y, weights = working_response(self.loss, targets + size * np.linspace(-3, 2.9, 20)[:, None], targets)
        return bool(np.ptp(weights) <= 1e-9 * weights.max() and np.abs(y - targets).max() <= 1e-9 * size)


def working_response(loss: Loss, outputs: Floats | None, targets: Floats) -> tuple[Floats, Floats]:
    """Targets and weights of the parabolas that touch the loss at `outputs`, to refit by least squares."""
    with np.errstate(all="ignore"):
        if loss.classifies:
            logits = np.zeros_like(targets) if outputs is None else outputs
            shares = probabilities(logits)
            variances = np.maximum(shares * (1 - shares), 1e-10)
            return logits + (targets - shares) / variances, variances / 2
        if loss.slope is None or (outputs is None and (loss.centred or loss.curvature is None)):
            return targets, np.ones_like(targets)
        if outputs is None:
            sizes = np.abs(targets)
            near = np.where(sizes > 0, targets, np.min(sizes, where=sizes > 0, initial=2.0) / 2)
            return targets, working_response(loss, near, targets)[1]
        slopes = loss.slopes(outputs, targets)
        if loss.curvature is not None:
            curvatures = loss.curvature(outputs, targets, loss.parameter) * np.ones_like(targets)
        else:
            misses = np.abs(outputs - targets)
            curvatures = np.abs(slopes) / np.maximum(misses, 1e-6 * np.median(misses) + 1e-300)
        return outputs - np.where(curvatures > 0, slopes / curvatures, 0), curvatures / 2


def probabilities(logits: Floats) -> Floats:
    """The probability of each logit's class. A lone logit stands against a fixed 0."""
    fixed = 0 if logits.shape[1] == 1 else -np.inf
    return np.exp(logits - np.logaddexp.reduce(logits, axis=1, initial=fixed, keepdims=True))


def fit_constants(template: Template, problem: Problem, random: np.random.Generator) -> Floats:
    """The constants of least loss that a search from random starts finds; then other minima, a row each."""
    terms, count, bounds = template.terms, len(template.constants), template.bounds
    if not count:
        return _defined(np.empty((1, 0)), np.empty((1, 0)), template, problem)
    everything = Losses.of(terms, problem, bounds=bounds)
    ranked, explored = (
        Losses.of(terms, problem, some_rows(problem, template.inputs, size, random), bounds)
        for size in (RANKED_ROWS, max(EXPLORED_ROWS, 8 * count))
    )
    linear = linear_constants(terms, count)
    starts = Starts(terms, count, ranked.X, ranked.squares().y.reshape(len(terms), -1).T, bounds)
    sets = explore(replace(explored.squares(), linear=linear), starts, random)
    sets, costs = polish(ranked, _defined(sets, starts.draw(50, random), template, problem), linear)
    if not explored.is_quadratic():  # outliers and skew mislead least squares, so look again without them
        again = explore(replace(explored.squares(explored.outputs(sets[0])), linear=linear), starts, random)
        sets, costs = polish(ranked, np.vstack([sets, again]), linear)
    tied = np.flatnonzero(costs <= costs[0] + TIE * abs(costs[0]) + 1e-20 * _total(ranked))
    best = sets[tied[starts.swings(sets[tied]).argmin()]]  # evenly spaced rows fit a wave's aliases as well
    best = FittedCurve(replace(explored.squares(), linear=linear), best, starts.periodic).plainest(best)
    sets = np.vstack([best, sets])
    best = polish(everything, _defined(sets, sets, template, problem)[:1], linear)[0][0]
    for _ in range(2 * bool(starts.breaks)):
        best = _scanned(everything, best, starts, linear)
    return np.vstack([best, sets[1:]])


def with_twins(template: Template, problem: Problem, best: Floats) -> list[Floats]:
    """Of the sets that give the same curve as `best`, one that does not depend on chance; then the others."""
    terms, count = template.terms, len(best)
    linear = linear_constants(terms, count)
    if count - len(linear) < 2:
        return [best]
    rows = some_rows(problem, template.inputs, max(EXPLORED_ROWS, 8 * count), np.random.default_rng(0))
    losses = Losses.of(terms, problem, rows, template.bounds)
    periodic = Starts(terms, count, losses.X, losses.targets).periodic
    first, *others = FittedCurve(replace(losses.squares(), linear=linear), best, periodic).with_twins(best)
    everything = Losses.of(terms, problem, bounds=template.bounds)
    if first is not best:  # the rows that were not looked at might tell them apart
        costs = everything.costs(np.array([best, first := refined(everything, first, linear)]))
        if not costs[1] <= costs[0] + TIE * abs(costs[0]) + 1e-16 * _total(everything):
            return [best]
    return [first, *others]


def polish(losses: Losses, sets: Floats, linear: list[int] | None = None) -> tuple[Floats, Floats]:
    """The sets at the bottom of their valleys and their costs, the cheapest first."""
    if losses.loss.slope is None:
        return _without_slopes(losses, sets)
    if not losses.is_quadratic():
        sets, _ = descend(losses, sets, 20, 1e-6)
        sets, _ = descend(losses, sets[:2], 200, 1e-12)
        if losses.loss.curvature or losses.loss.classifies or losses.far:
            sets[0] = refined(losses, sets[0], linear or [])
        return descend(losses, sets, 0)
    squares = replace(losses.squares(), linear=linear or [])
    if len(sets) > 1:
        sets, _ = descend(squares, sets, 15, 1e-8)
    sets = np.vstack([refined(losses, descend(squares, sets[:1], 200, 1e-13)[0][0], []), sets[1:]])
    return descend(losses.squares(), sets, 0)


def refined(losses: Losses, values: Floats, linear: list[int]) -> Floats:
    """Gauss-Newton's last steps, which find the digits that normal equations lose."""
    with np.errstate(all="ignore"):
        cost = losses.costs(values[None])[0]
        for _ in range(30 if np.isfinite(cost) else 0):
            outputs, slopes = evaluate(losses.terms, losses.X, values[None], range(len(values)))
            near = replace(losses.squares(outputs.reshape(-1, len(losses.X)).T), linear=linear)
            if losses.bounds is not None:
                slopes[pressed(values, slopes @ (near.weights * (near.y - outputs[0])), losses.bounds)] = 0
            step, before = least_squares(slopes, near.weights, near.y - outputs), cost
            for share, solved in itertools.product((1, 0.3, 0.03), (linear, []) if linear else ([],)):
                replace(near, linear=solved).costs(trial := values + share * step)
                if (found := losses.costs(trial)[0]) <= cost + 1e-14 * abs(cost):
                    values, cost = trial[0], found
                    break
            if before - cost <= 1e-12 * abs(cost):
                break
    return values


def _scanned(losses: Losses, best: Floats, starts: Starts, linear: list[int]) -> Floats:
    """A jump has no slope to follow, so each threshold is tried between the rows, ever more finely."""
    for position, sign, rest in starts.breaks:
        edges = np.unique(-sign * evaluate([rest], losses.X, best[None])[0])
        places, sets = (edges[1:] + edges[:-1]) / 2, best[None]
        squares = replace(losses.squares(losses.outputs(best)), linear=linear)
        while len(places):
            stride = -(-len(places) // BREAKS)
            tried = np.where(np.arange(len(best)) == position, places[::stride, None], best)
            with np.errstate(all="ignore"):
                middle = int(
                    np.nan_to_num([squares.costs(one[None])[0] for one in tried], nan=np.inf).argmin()
                )
            sets, start = tried[middle, None], max(middle - 1, 0) * stride
            places = places[start : (middle + 1) * stride] if stride > 1 else places[:0]
        sets, (cost,) = polish(losses, sets, linear)
        best = sets[0] if cost <= losses.costs(best[None])[0] * (1 + TIE) else best
    return best


def _total(losses: Losses) -> float:
    squares = losses.squares()
    return float(squares.y**2 @ squares.weights)


def _without_slopes(losses: Losses, sets: Floats) -> tuple[Floats, Floats]:
    from scipy.optimize import minimize

    start = sets[losses.costs(sets).argmin()]
    sizes = np.where(start != 0, start, 1)
    options = {"xatol": 1e-9, "fatol": np.inf, "adaptive": True}
    bounds = None if losses.bounds is None else np.sort(losses.bounds / sizes, axis=0).T
    found = minimize(
        lambda x: losses.costs((x * sizes)[None])[0],
        start / sizes,
        (),
        "Nelder-Mead",
        bounds=bounds,
        options=options,
    )
    return (found.x * sizes)[None], np.array([found.fun])


def some_rows(problem: Problem, inputs: list[int], count: int, random: np.random.Generator) -> np.ndarray:
    """Random rows, and the extreme ones, where a formula is likeliest to be undefined."""
    rows = np.arange(problem.n_rows) if problem.row_weights is None else np.flatnonzero(problem.row_weights)
    if len(rows) <= count:
        return rows
    columns = [problem.X[rows, k] for k in inputs] + list(problem.targets[rows].T)
    extremes = [place for column in columns for place in (column.argmin(), column.argmax())]
    return rows[np.union1d(random.choice(len(rows), count, replace=False), extremes)]


def _defined(sets: Floats, tried: Floats, template: Template, problem: Problem) -> Floats:
    """The sets that give a number on every row, or an error that shows the row which fails most often."""

    def faults(constants: Floats) -> Any:
        return ~np.isfinite(Losses.of(template.terms, problem).outputs(constants)).all(axis=1)

    defined = sets[[not faults(constants).any() for constants in sets]]
    if len(defined):
        return defined
    row = problem.X[np.argmax(sum(map(faults, tried)))]
    place = ", ".join(f"{problem.input_names[k]} = {row[k]:g}" for k in template.inputs)
    raise NtdeapError(
        f"the template has no finite value where {place}; "
        "look for a logarithm, root or power of a number that is not positive, or a division by 0"
    )
