"""The global search for the `own` constants of a template, which have a value for each experiment."""

from dataclasses import replace

import numpy as np

from ntdeap.core.loss import Floats
from ntdeap.fitting.marquardt import descend
from ntdeap.fitting.squares import Squares
from ntdeap.templates.losses import Losses
from ntdeap.templates.starts import Starts

ROWS = 48  # of one experiment, on which its starts are tried; or 8 for each constant, if that is more
FELLOWS, DRAWS = 8, 32  # starts for each experiment in each round: others' values, and random ones
ROUNDS = 4
GAIN = 1e-3  # of an experiment's loss, by which another minimum must be better
CELLS = 50_000  # of starts times rows, that are screened at one time


def fit_experiments(losses: Losses, pooled: Floats, random: np.random.Generator) -> Floats:
    """A row of constants for each experiment, from those that fit all the rows at once."""
    template, table = losses.template, np.tile(pooled, (losses.codes.max() + 1, 1))
    starts = Starts(template, losses.X, losses.targets)
    for _ in range(ROUNDS * (len(template.linear) < len(template.own))):
        table = losses.settled(table, 12, 1e-4)
        fellows = table[random.integers(len(table), size=(FELLOWS, len(table)))]
        drawn = np.broadcast_to(starts.draw(DRAWS, random)[:, None], (DRAWS, *table.shape))
        apart = _Apart(losses, table, random)
        # Its fellows' values come first, so that of two equal fits it takes the one like theirs.
        tried, _ = apart.descended(np.vstack([apart.best(fellows, 1), apart.best(drawn, 2)]), 12)
        before, costs, floor = table, losses.costs(table), 1e-20 * losses.total / len(table)
        for other in tried:
            better = (found := losses.costs(other)) < costs - GAIN * np.abs(costs) - floor
            table, costs = np.where(better[:, None], other, table), np.where(better, found, costs)
        if np.array_equal(table, before):
            break
    return losses.settled(table)


class _Apart:
    """Some rows of each experiment, as a least-squares problem of its own, with the shared constants held.

    The last number of a set is its place in a stack of tables, which tells its experiment.
    """

    def __init__(self, losses: Losses, table: Floats, random: np.random.Generator) -> None:
        near, sizes = losses.squares(table).holding(table[0], ~losses.is_own), np.bincount(losses.codes)
        places = np.arange(min(sizes.max(), max(ROWS, 8 * table.shape[1])))
        order = np.lexsort((random.random(len(losses.codes)), losses.codes))
        rows = order[(sizes.cumsum() - sizes)[:, None] + places % sizes[:, None]]
        weights = near.weights[rows] * (places < sizes[:, None])
        self.linear, self.bounds = near.linear, np.column_stack([near.bounds, [0, np.inf]])  # type: ignore[list-item]
        self.squares = replace(near, X=near.X[rows], y=near.y[rows], weights=weights, bounds=self.bounds)

    def best(self, tables: Floats, count: int) -> Floats:
        """So many tables, with each experiment's best starts."""
        stacks = np.array_split(tables, min(len(tables) * self.squares.y.size // CELLS + 1, len(tables)))
        costs = np.vstack([self.descended(stack, 0)[1] for stack in stacks])
        return np.take_along_axis(tables, np.argsort(costs, axis=0)[:count, :, None], axis=0)

    def descended(self, tables: Floats, steps: int) -> tuple[Floats, Floats]:
        sets = np.vstack(tables)
        sets, costs = descend(self, np.column_stack([sets, np.arange(len(sets))]), steps, 1e-4)
        order = np.argsort(sets[:, -1]).reshape(tables.shape[:2])
        return sets[order, :-1], costs[order]

    def _of(self, sets: Floats) -> Squares:
        squares, codes = self.squares, sets[:, -1].astype(np.intp) % len(self.squares.y)
        return replace(squares, X=squares.X[codes], y=squares.y[codes], weights=squares.weights[codes])

    def costs(self, sets: Floats) -> Floats:
        return self._of(sets).costs(sets)

    def parabolas(self, sets: Floats) -> tuple[Floats, Floats]:
        return self._of(sets).parabolas(sets)
