"""A template's loss on some rows, and the way down to its nearest minimum."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate
from ntdeap.core.loss import Floats, Loss, probabilities
from ntdeap.core.problem import Problem
from ntdeap.fitting.levels import SINGULAR, Codes, lengths_of, solution, triangles_by_level
from ntdeap.fitting.marquardt import RIDGE, normal_equations, pressed, solve
from ntdeap.templates.starts import linear_constants
from ntdeap.templates.template import Template

FAR = 0.05  # an input whose range is under this share of its size is far from 0
LIGHT, HEAVY = 1e-6, 1e8  # the damping after a first failure, and that at which a descent gives up


@dataclass
class Squares:
    """Weighted least squares, with the `linear` constants solved exactly (variable projection).

    `y` and `weights` are flat, with one output's rows after another's; they and `X` may have a first axis
    with an entry for each set. `bounds` has the constants' lows and highs. Inputs that are `far` from 0 for
    their range, as years are, need a slower solve: normal equations would lose their digits or overflow.
    """

    terms: Sequence[Expression]
    X: Floats
    y: Floats
    weights: Floats
    linear: Sequence[int] = ()
    bounds: Floats | None = None
    far: bool = False

    def costs(self, sets: Floats) -> Floats:
        """Each set's cost. Its linear constants are solved first, and all are held in bounds, in place."""
        if self.bounds is not None:
            sets.clip(*self.bounds, out=sets)
        sets[:, self.linear] = 0
        values, basis = evaluate(self.terms, self.X, sets, self.linear)
        residuals = self.y - values
        if self.linear:
            sets[:, self.linear] = self._solved(basis, residuals)
            residuals -= (sets[:, None, self.linear] @ basis)[:, 0]
        return np.einsum("...r,...r->...", residuals * residuals, self.weights)

    def _solved(self, basis: Floats, residuals: Floats) -> Floats:
        def fitted(basis: Floats, residuals: Floats) -> Floats:
            if self.far:
                return least_squares(basis, self.weights, residuals)
            return solve(*normal_equations(basis, self.weights, residuals), RIDGE)

        found = fitted(basis, residuals)
        if self.bounds is None:
            return found
        ends = self.bounds[:, self.linear]
        if (held := found != (kept := found.clip(*ends))).any():  # the others make up for those that are held
            kept += fitted(basis * ~held[..., None], residuals - (kept[:, None] @ basis)[:, 0])
        return kept.clip(*ends)

    def parabolas(self, sets: Floats) -> tuple[Floats, Floats]:
        values, slopes = evaluate(self.terms, self.X, sets, range(sets.shape[1]))
        if self.far:  # the steps of linear constants are not used, so their scale is free
            slopes[:, self.linear] /= _sizes(slopes[:, self.linear])
        return normal_equations(slopes, self.weights, self.y - values)

    def holding(self, values: Floats, held: Any) -> "Squares":
        """With the constants that are flagged as `held` fixed at their `values`."""
        bounds = np.where(held, values, [[-np.inf], [np.inf]] if self.bounds is None else self.bounds)
        return replace(self, bounds=bounds, linear=[k for k in self.linear if not held[k]])


class Losses:
    """A `table` has a row of constants for each try; or, if some are `own`, for each of the rows' `codes`."""

    def __init__(self, template: Template, problem: Problem, codes: Any = None) -> None:
        self.template, self.terms, self.bounds = template, template.terms, template.bounds
        self.X, self.targets, self.weights = problem.X, problem.targets, problem.weights
        self.loss = problem.loss
        self.codes: Codes = codes
        places = range(len(template.constants))
        self.is_own = np.array([k in (template.own or places) for k in places], bool)

    @cached_property
    def linear(self) -> list[int]:
        return linear_constants(self.terms, len(self.is_own), self.template.own or None)

    @cached_property
    def total(self) -> float:
        """The cost of misses as large as the targets, by which rounding is judged."""
        squares = self.squares()
        return float(squares.y**2 @ squares.weights)

    def linearised(self, table: Floats, wanted: Any = ()) -> tuple[Floats, Floats]:
        """The outputs, with shape (tries, rows, outputs), and their slopes along a further axis."""
        sets = table[self.codes].T[None] if self.template.own else table
        values, slopes = evaluate(self.terms, self.X, sets, wanted)
        shape = len(self.terms), len(self.X)
        outputs = values.reshape(len(sets), *shape).swapaxes(1, 2)
        return outputs, slopes.reshape(len(sets), len(wanted), *shape).swapaxes(1, 3)

    def outputs(self, values: Floats) -> Floats:
        return self.linearised(np.atleast_2d(values))[0][0]

    def costs(self, table: Floats) -> Floats:
        """The summed loss of each try or experiment."""
        tries, loss = self.linearised(table)[0], self.loss
        if self.template.own:
            costs = np.bincount(self.codes, loss.by_row(tries[0], self.targets) * self.weights)
        elif loss.slope:
            costs = np.array([loss.by_row(outputs, self.targets) @ self.weights for outputs in tries])
        else:
            weights = self.weights if np.ptp(self.weights) else None
            costs = self.weights.sum() * np.array([loss.mean(o, self.targets, weights) for o in tries])
        return np.where(np.isfinite(costs), costs, np.inf) * (1 if loss.classifies else len(self.terms))

    def squares(self, values: Floats | None = None) -> Squares:
        """The least-squares problem that stands for the loss near those constants, or near a perfect fit."""
        outputs = None if values is None else self.outputs(values)
        y, weights = working_response(self.loss, outputs, self.targets)
        far = any(0 < np.ptp(x) < FAR * np.abs(x).max() for x in self.X.T[self.template.inputs])
        weights = (weights.T * self.weights).ravel()
        return Squares(self.terms, self.X, y.T.ravel(), weights, self.linear, self.bounds, far)

    def systems(self, table: Floats, near: Floats | None = None) -> Floats:
        """For `solution`: slopes and residuals, under the parabolas that touch the loss there or `near`."""
        outputs, slopes = self.linearised(table, range(table.shape[1]))
        touched = outputs if near is None else self.linearised(near)[0]
        y, weights = working_response(self.loss, touched, self.targets)
        columns = telling(self.loss, np.concatenate([slopes, (y - outputs)[..., None]], axis=3), touched)
        return self.triangles(columns * np.sqrt(weights * self.weights[:, None])[..., None])

    def triangles(self, columns: Floats) -> Floats:
        """For each try or experiment, the R of the QR factors of its rows of something shaped like slopes."""
        rows = columns.reshape(len(columns), -1, columns.shape[-1])
        found: Any = triangles_by_level(rows[0], self.codes) if self.template.own else np.linalg.qr(rows, "r")
        return np.where(np.isfinite(found), found, 0)

    @np.errstate(all="ignore")
    def settled(self, values: Floats, steps: int = 200, tolerance: float = 1e-12) -> Floats:
        """One set of constants or a table, after Levenberg-Marquardt. Each row has its own damping."""
        if not values.size:
            return values
        table = self.bounded(np.atleast_2d(values))
        if self.loss.slope is None:
            return np.reshape([self._by_simplex(row) for row in table], values.shape)
        costs, damping, lengths = self.costs(table), np.zeros(len(table)), np.zeros((1, 1))
        for _ in range(steps):
            systems = self.systems(table)
            lengths = np.fmax(0.7 * lengths, lengths_of(systems))  # or a faded constant would run off
            ridges = np.sqrt(np.where(self.is_own, damping[:, None], damping.min())) * lengths[:, :-1]
            ridges[:, self.linear] *= self.loss.name != "squared"  # as `_projected` then solves them exactly
            trials, known = [self._stepped(table, systems, ridges)], costs < np.inf
            found, before = [self.costs(trials[0])], costs[known].sum()
            is_sound = found[0][known].sum() <= before * (1 + tolerance) and (found[0] <= 2 * costs).all()
            if self.linear and (damping.min() or not is_sound):
                trials.append(self._projected(trials[0], table))
                found.append(self.costs(trials[1]))
            if not (self.loss.curvature or self.loss.classifies):  # towards a kink, the steps only creep
                trials.append(self.bounded(trials[0] + 3 * self.is_own * (trials[0] - table)))
                found.append(self.costs(trials[-1]))
            reached = np.min(found, axis=0)
            trials.append(np.where(self.is_own, table, trials[0]))  # a row may refuse its own part of a step
            found.append(costs if self.is_own.all() else self.costs(trials[-1]))
            choice = np.argmin(found, axis=0), np.arange(len(table))
            moved = reached <= found[-1] * (1 + tolerance)
            if better := np.array(found)[choice][known].sum() < before:
                table, costs = np.array(trials)[choice], np.array(found)[choice]
            is_still = abs(reached[known].sum() - before) <= tolerance * abs(before) + 1e-30 * self.total
            if (is_still and (damping.min() < LIGHT**2 or not better)) or damping.min() > HEAVY:
                break
            damping = np.where(moved & better, damping / 30, (10 * damping).clip(LIGHT, 100 * HEAVY))
        return table.reshape(values.shape)

    def bounded(self, table: Floats) -> Floats:
        return table if self.bounds is None else table.clip(*self.bounds)

    def _stepped(self, table: Floats, systems: Floats, ridges: Floats) -> Floats:
        """One constant after another that would cross a bound rests on it, and the others make up for it."""
        damped = np.hstack([systems, ridges[..., None] * np.eye(table.shape[1], table.shape[1] + 1)])
        if self.bounds is None:
            return table + solution(damped, self.is_own).steps
        pulls = np.einsum("lrc,lr->lc", systems[..., :-1], systems[..., -1])
        held, trial = pressed(table, np.where(self.is_own, pulls, pulls.sum(axis=0)), self.bounds), table
        while True:
            misses = damped[..., -1:] - damped[..., :-1] @ (held * (trial - table))[..., None]
            steps = solution(np.dstack([damped[..., :-1] * ~held[:, None], misses]), self.is_own).steps
            trial = self.bounded(aims := np.where(held, trial, table + steps))
            shares = np.where(np.abs(trial - aims) > 0, (trial - table) / steps, np.inf)  # of the way there
            if not (first := (shares == shares.min(axis=1, keepdims=True)) & (shares < np.inf)).any():
                return trial
            held = held | np.where(self.is_own, first, first.any(axis=0))

    def _projected(self, trial: Floats, table: Floats) -> Floats:
        """With its linear constants solved afresh, under the parabolas of `table` (variable projection)."""
        is_linear = np.isin(range(table.shape[1]), self.linear)
        trial = self.bounded(np.where(is_linear, 0, trial))
        systems = self.systems(trial, table) * np.append(is_linear, True)
        return self._stepped(trial, systems, np.zeros_like(trial))

    def _by_simplex(self, start: Floats) -> Floats:
        from scipy.optimize import minimize

        def cost(shares: Floats) -> float:
            return self.costs((shares * sizes)[None])[0]

        sizes, options = np.where(start != 0, start, 1), {"xatol": 1e-9, "fatol": np.inf, "adaptive": True}
        bounds = None if self.bounds is None else np.sort(self.bounds / sizes, axis=0).T
        return minimize(cost, start / sizes, method="Nelder-Mead", bounds=bounds, options=options).x * sizes


@np.errstate(all="ignore")
def working_response(loss: Loss, outputs: Floats | None, targets: Floats) -> tuple[Floats, Floats]:
    """Targets and weights of the parabolas that touch the loss at `outputs`, to refit by least squares."""
    if loss.classifies:
        logits = np.zeros_like(targets) if outputs is None else outputs
        shares = probabilities(logits)
        variances = np.maximum(shares * (1 - shares) if shares.shape[-1] == 1 else shares, 1e-10)
        return logits + (targets - shares) / variances, variances / 2
    if outputs is None and loss.curvature and not loss.centred:
        sizes = np.abs(targets)
        near = np.where(sizes > 0, targets, np.min(sizes, where=sizes > 0, initial=2.0) / 2)
        return targets, loss.curvature(near, targets, loss.parameter) * np.ones_like(targets) / 2
    if outputs is None or loss.slope is None or loss.name == "squared":
        return targets, np.ones_like(targets)
    slopes = loss.slopes(outputs, targets)
    if loss.curvature is not None:
        curvatures = loss.curvature(outputs, targets, loss.parameter) * np.ones_like(targets)
    else:
        misses = np.abs(outputs - targets)
        curvatures = np.abs(slopes) / np.maximum(misses, 1e-6 * np.median(misses, -2, keepdims=True) + 1e-300)
    return outputs - np.where(curvatures > 0, slopes / curvatures, 0), curvatures / 2


def telling(loss: Loss, slopes: Floats, outputs: Floats) -> Floats:
    """The outputs' slopes, along a last axis, as the loss sees them: only differences of logits count."""
    if loss.classifies and outputs.shape[-1] > 1:
        return slopes - probabilities(outputs)[..., None, :] @ slopes
    return slopes


def some_rows(problem: Problem, count: int, inputs: Sequence[int] = (), seed: Any = 0) -> np.ndarray:
    """Random rows, and the extreme ones, where a formula is likeliest to be undefined."""
    if problem.n_rows <= count:
        return np.arange(problem.n_rows)
    columns = [problem.X[:, k] for k in inputs] + list(problem.targets.T)
    extremes = [place for column in columns for place in (column.argmin(), column.argmax())]
    return np.union1d(np.random.default_rng(seed).choice(problem.n_rows, count, replace=False), extremes)


def least_squares(slopes: Floats, weights: Floats, residuals: Floats) -> Floats:
    """Each set's Gauss-Newton step, by singular values, which keep twice the digits of normal equations."""
    roots, sizes = np.sqrt(weights), _sizes(slopes)
    inverses = np.linalg.pinv(np.nan_to_num(slopes / sizes * roots[..., None, :]), SINGULAR)
    return ((residuals * roots)[:, None] @ inverses)[:, 0] / sizes[..., 0]


def _sizes(slopes: Floats) -> Floats:
    sizes = np.abs(slopes).max(axis=2, keepdims=True)
    return np.where(sizes > 1e-300, sizes, np.inf)
