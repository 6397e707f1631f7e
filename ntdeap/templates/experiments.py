"""The fit of a template whose `own` constants have a value for each experiment."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ntdeap.algebra.expression import evaluate
from ntdeap.core.loss import Floats
from ntdeap.core.problem import Problem
from ntdeap.fitting.levels import Codes, joint_step
from ntdeap.fitting.marquardt import descend, pressed
from ntdeap.fitting.squares import Squares
from ntdeap.templates.fit import Losses
from ntdeap.templates.starts import Starts, linear_constants
from ntdeap.templates.template import Template

ROWS = 48  # of one experiment, on which its starts are tried; or 8 for each constant, if that is more
DRAWS = 32  # for each experiment in each round
DESCENTS = 3  # of which this many go downhill
ROUNDS = 3
STEPS = 100
GAIN = 1e-3  # of an experiment's loss, by which another minimum must be better


@dataclass
class _Apart:
    """Each experiment as a least-squares problem of its own. A set's last number says which."""

    squares: Squares

    def __post_init__(self) -> None:
        self.linear, self.bounds = self.squares.linear, self.squares.bounds

    def _of(self, sets: Floats) -> Squares:
        squares, codes = self.squares, sets[:, -1].astype(np.intp)
        return replace(squares, X=squares.X[codes], y=squares.y[codes], weights=squares.weights[codes])

    def costs(self, sets: Floats) -> Floats:
        return self._of(sets).costs(sets)

    def parabolas(self, sets: Floats) -> tuple[Floats, Floats]:
        return self._of(sets).parabolas(sets)


class Experiments:
    """A template on rows that belong to experiments. A table has a row of constants for each experiment."""

    def __init__(self, template: Template, problem: Problem, codes: Codes) -> None:
        self.template, self.codes, self.count = template, codes, len(template.constants)
        self.losses = Losses.of(template.terms, problem, bounds=template.bounds)
        self.own = list(template.own)
        self.shared = [k for k in range(self.count) if k not in self.own]

    def outputs(self, table: Floats) -> Floats:
        return evaluate(self.template.terms, self.losses.X, table[self.codes].T[None])[0].T

    def costs(self, table: Floats) -> Floats:
        """The loss of each experiment."""
        by_row = self.losses.loss.by_row(self.outputs(table), self.losses.targets)
        costs = np.bincount(self.codes, by_row * self.losses.weights)
        return np.where(np.isfinite(costs), costs, np.inf)

    def fit(self, pooled: Floats, random: np.random.Generator) -> Floats:
        """The table, from the constants that fit all the rows at once."""
        table = np.tile(pooled, (self.codes.max() + 1, 1))
        if not any(k not in self._linear for k in self.own):
            return self.descended(self._restarted(table, table[None], random))
        starts = Starts(
            self.template.terms, self.count, self.losses.X, self.losses.targets, self.losses.bounds
        )
        table = self._restarted(table, table[None], random)
        for turn in range(ROUNDS):
            # Its fellows' values come first, so that of two equal fits it takes the one like theirs.
            fellows = table[random.integers(len(table), size=(DRAWS // 4, len(table)))]
            drawn = np.broadcast_to(starts.draw(DRAWS, random)[:, None], (DRAWS, *table.shape))
            found = self._restarted(self._restarted(table, fellows, random), drawn, random)
            if turn and np.array_equal(found, table):
                break
            table = self.descended(found)
        return table

    @cached_property
    def _linear(self) -> list[int]:
        return linear_constants(self.template.terms, self.count, self.own)

    def _restarted(self, table: Floats, starts: Floats, random: np.random.Generator) -> Floats:
        """Each experiment on its own goes downhill from its best `starts`, which are tables too."""
        near, sizes = self.losses.squares(self.outputs(table)), np.bincount(self.codes)
        places = np.arange(min(sizes.max(), max(ROWS, 8 * self.count)))
        order = np.lexsort((random.random(len(self.codes)), self.codes))
        rows = order[(sizes.cumsum() - sizes)[:, None] + places % sizes[:, None]]
        weights = near.weights[rows] * (places < sizes[:, None])
        near = replace(near, X=near.X[rows], y=near.y[rows], weights=weights, linear=self._linear)
        near = near.holding(table[0], np.isin(range(self.count), self.shared))
        apart = _Apart(replace(near, bounds=np.column_stack([near.bounds, [0, len(table)]])))  # type: ignore[list-item]
        levels = np.arange(len(table))
        sets = np.dstack([starts, np.broadcast_to(levels, starts.shape[:2])])
        with np.errstate(all="ignore"):
            ranks = np.argsort([apart.costs(start) for start in sets], axis=0)
        sets = descend(apart, sets[ranks[:DESCENTS], levels].reshape(-1, self.count + 1), 12, 1e-4)[0]
        found = sets[np.unique(sets[:, -1], return_index=True)[1], :-1]
        costs, floor = self.costs(table), 1e-20 * np.mean(near.y**2 * weights)
        return np.where((self.costs(found) < costs - GAIN * np.abs(costs) - floor)[:, None], found, table)

    def descended(self, table: Floats, steps: int = STEPS, tolerance: float = 1e-13) -> Floats:
        """Levenberg-Marquardt on all the constants. Each experiment has its own damping."""
        losses, own, shared, codes = self.losses, self.own, self.shared, self.codes
        costs, damping, ridge, floors = self.costs(table), np.full(len(table), 1e-6), 1e-6, 0.0
        for _ in range(steps):
            with np.errstate(all="ignore"):
                values, (slopes,) = evaluate(losses.terms, losses.X, table[codes].T[None], range(self.count))
                near = losses.squares(values.T)
                columns = np.nan_to_num(np.vstack([slopes, near.y - values]) * np.sqrt(near.weights))
                if losses.bounds is not None:
                    pulls = np.array([np.bincount(codes, c * columns[-1]) for c in columns[:-1]], float).T
                    pulls[:, shared] = pulls[:, shared].sum(axis=0)
                    columns[:-1][pressed(table, pulls, losses.bounds)[codes].T] = 0
                floors = np.fmax(floors / 2, np.array([np.bincount(codes, c**2) for c in columns[own]]).T)
                ridges = damping[:, None] * floors
                own_step, shared_step = joint_step(columns[[*own, *shared, -1]], codes, ridges, ridge)
                stayed = table.copy()
                stayed[:, shared] += shared_step
                moved = stayed.copy()
                moved[:, own] += own_step
                trials = [t if losses.bounds is None else t.clip(*losses.bounds) for t in (moved, stayed)]
                found = np.array(list(map(self.costs, trials)))
            moves, before, after = found[0] <= found[1] * (1 + 1e-12), costs.sum(), found.min(axis=0).sum()
            if better := after < before:
                table, costs = np.where(moves[:, None], *trials), np.where(moves, *found)
            is_undamped = max(ridge, np.median(damping)) < 1e-18
            if (
                abs(before - after) <= tolerance * abs(before) and (is_undamped or not better)
            ) or ridge > 1e8:
                break
            damping = (damping * np.where(moves & better, 0.01, 30)).clip(1e-24, 1e12)
            ridge = max(ridge * (0.01 if better else 30), 1e-24)
        return table
