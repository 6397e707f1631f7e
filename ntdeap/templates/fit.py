"""The fit of a template's constants under any loss."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate
from ntdeap.core.loss import Floats, Loss
from ntdeap.core.problem import Problem
from ntdeap.errors import NtdeapError
from ntdeap.fitting.marquardt import descend, normal_equations
from ntdeap.fitting.squares import Squares
from ntdeap.templates.explore import explore
from ntdeap.templates.starts import Starts, linear_constants
from ntdeap.templates.template import Template

EXPLORED_ROWS = 96  # or 8 for each constant, if that is more
RANKED_ROWS = 2_000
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

    @classmethod
    def of(
        cls, terms: tuple[Expression, ...], problem: Problem, rows: np.ndarray | slice = slice(None)
    ) -> "Losses":
        weights = np.ones(problem.n_rows) if problem.row_weights is None else problem.row_weights
        return cls(terms, problem.X[rows], problem.targets[rows], weights[rows], problem.loss)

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
        return Squares(self.terms, self.X, y.T.ravel(), (weights * self.weights[:, None]).T.ravel())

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
    terms, count = template.terms, len(template.constants)
    everything = Losses.of(terms, problem)
    if not count:
        return _defined(np.empty((1, 0)), np.empty((1, 0)), template, problem)
    ranked = Losses.of(terms, problem, some_rows(problem, template.inputs, RANKED_ROWS, random))
    explored = Losses.of(
        terms, problem, some_rows(problem, template.inputs, max(EXPLORED_ROWS, 8 * count), random)
    )
    linear = linear_constants(terms, count)
    starts = Starts(terms, count, ranked.X, ranked.squares().y.reshape(len(terms), -1).T)
    sets = explore(replace(explored.squares(), linear=linear), starts, random)
    sets, costs = polish(ranked, _defined(sets, starts.draw(50, random), template, problem), linear)
    if not explored.is_quadratic():  # outliers and skew mislead least squares, so look again without them
        again = explore(replace(explored.squares(explored.outputs(sets[0])), linear=linear), starts, random)
        sets, costs = polish(ranked, np.vstack([sets, again]), linear)
    tied = np.flatnonzero(costs <= costs[0] + TIE * abs(costs[0]) + 1e-20 * _total(ranked))
    best = sets[tied[starts.swings(sets[tied]).argmin()]]  # evenly spaced rows fit a wave's aliases as well
    sets = np.vstack([_plainest(best, terms, explored.X, linear, starts), sets])
    return np.vstack([polish(everything, _defined(sets, sets, template, problem)[:1], linear)[0], sets[1:]])


def polish(losses: Losses, sets: Floats, linear: list[int] | None = None) -> tuple[Floats, Floats]:
    """The sets at the bottom of their valleys and their costs, the cheapest first."""
    if losses.loss.slope is None:
        return _without_slopes(losses, sets)
    if not losses.is_quadratic():
        sets, _ = descend(losses, sets, 20, 1e-6)
        return descend(losses, sets[:2], 200, 1e-12)
    sets, _ = descend(replace(losses.squares(), linear=linear or []), sets, 15, 1e-8)
    sets[:1] = descend(replace(losses.squares(), linear=linear or []), sets[:1], 200, 1e-13)[0]
    sets[:1] = descend(losses.squares(), sets[:1], 30, 1e-14)[0]  # steps on residuals refine the linear solve
    return descend(losses.squares(), sets, 0)


def _total(losses: Losses) -> float:
    squares = losses.squares()
    return float(squares.y**2 @ squares.weights)


def _without_slopes(losses: Losses, sets: Floats) -> tuple[Floats, Floats]:
    from scipy.optimize import minimize

    start = sets[losses.costs(sets).argmin()]
    sizes = np.where(start != 0, start, 1)
    options = {"xatol": 1e-9, "fatol": np.inf, "adaptive": True}
    found = minimize(
        lambda x: losses.costs((x * sizes)[None])[0], start / sizes, method="Nelder-Mead", options=options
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


def _plainest(
    best: Floats, terms: tuple[Expression, ...], X: Floats, linear: list[int], starts: Starts
) -> Floats:
    """The same curve with the fewest negative constants, and with phases within half a turn of 0."""
    values, places = evaluate(terms, X, best[None])[0][0], np.arange(len(best))
    curve = Squares(terms, X, values, np.ones(len(values)), linear)

    def same(sets: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return sets[curve.costs(sets) <= 1e-16 * (values @ values)]

    turns = {
        k: math.pi * (places == k)
        for k in starts.periodic
        if len(same((best + math.tau * (places == k))[None]))
    }
    dislike = np.where(np.isin(places, linear), 1.0, 2.5)
    dislike[list(turns)] = 0
    curved = np.setdiff1d(places, linear)
    groups = [g for n in range(3 if len(curved) <= 12 else 2) for g in itertools.combinations(curved, n)]
    flips = np.array([np.where(np.isin(places, group), -1, 1) for group in groups])
    while (best < 0) @ dislike and len(curved):
        sets = same(np.vstack([best * flips + turn for turn in (0, *turns.values())]))
        if ((sets < 0) @ dislike).min(initial=np.inf) >= (best < 0) @ dislike:
            break
        best = sets[((sets < 0) @ dislike).argmin()]
    return best - np.isin(places, list(turns)) * math.tau * np.round(best / math.tau)
