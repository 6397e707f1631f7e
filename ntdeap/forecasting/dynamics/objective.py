"""The error of free runs over stretches of a history, and its minimum."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.fitting.marquardt import Damping, descend
from ntdeap.fitting.surgeon import normalised
from ntdeap.forecasting.dynamics.system import Equation, System, Variables
from ntdeap.forecasting.history import reach_of, spaced
from ntdeap.forecasting.recursion import EXACT, windows, wire
from ntdeap.kernels.arrays import aligned_zeros
from ntdeap.kernels.jit import running_seconds
from ntdeap.kernels.lanes import BLOCK
from ntdeap.kernels.recursion import run_freely, run_sensitivities
from ntdeap.kernels.rows import EXTRA_COLUMNS
from ntdeap.model.prediction import CompiledTree
from ntdeap.trees.flat import unflatten

OVERLAP = 4  # on a short record, each row lies in about this many stretches
CHUNK_ROWS = 1024  # of the Jacobian at a time, which then stays in the cache
FROM_NEARBY = Damping(first=1e-6, relief=0.2, most=1e3, memory=0.0)
FOLDS = 8
RIDGE = 1e-12  # on a matrix whose diagonal is 1
STEPS, TRIES = 40, 160  # of a fit: those that gain, and all
TRIAL_STEPS = 4  # before a fit may be given up
SETTLED = 1e-3  # the share of the error below which two gains in a row end a fit


class Stretches:
    """Free runs of `length` steps from the rows before the share `end`, about `budget` steps in all."""

    def __init__(self, variables: Variables, length: int, end: float, budget: int) -> None:
        history, reach = variables.history, reach_of(variables.measured_terms)
        self.variables, self.length, self.end = variables, length, end
        rows = every = history.rows(reach, end=end)
        # A stretch should have its warm-up and its whole length within the rows, where enough do.
        after = history.length[rows] - history.before[rows]
        whole = (after >= length) & (history.share(reach, rows + np.minimum(length, after) - 1) < end)
        warm = history.before[rows] >= reach + variables.warm_up
        rows = next((rows[kept] for kept in (whole & warm, whole) if 3 * kept.sum() > len(rows)), rows)
        origins = spaced(
            rows, max(min(budget // (length + variables.warm_up), OVERLAP * len(rows) // length), 2)
        )
        self.start = reach_of(variables.terms)
        self.release = self.start + variables.warm_up
        self.known = windows(history, origins, self.release, length, variables.n_states)
        outcomes = history.outcomes(origins, length, reach, end)
        counted = ~np.isnan(outcomes)
        places = np.searchsorted(every, origins[:, None] + np.arange(length))
        self.folds = np.minimum(FOLDS * places // len(every), FOLDS - 1)  # of each step, by its time
        self.outcomes = np.nan_to_num(outcomes)
        self.row_scales = counted / variables.scaling[1, : history.n_targets] / math.sqrt(counted.sum())

    def balance(self, system: System) -> None:
        """Weigh the steps so that the system's errors count alike at each, lest far ones drown near ones."""
        run = FreeRun(system, self)
        if EXACT**2 < (error := run.error(run.weights)) < math.inf:
            squares = np.square(run.residuals).sum(axis=0) / np.maximum(
                np.count_nonzero(self.row_scales, axis=0), 1
            )
            factors = np.maximum.accumulate(np.maximum(squares, 1e-8 * squares.max())) ** -0.5
            self.row_scales = (
                self.row_scales * factors * math.sqrt(error / np.square(run.residuals * factors).sum())
            )


class FreeRun:
    """A system on some stretches, as a function of its free weights.

    The nodes at the positions `held` have nothing free, and those at `unbiased` no free bias.
    """

    linear = ()

    def __init__(
        self, system: System, stretches: Stretches, held: Sequence[int] = (), unbiased: Sequence[int] = ()
    ) -> None:
        variables, columns = stretches.variables, [equation.column for equation in system]
        self.system, self.stretches, self.root = system, stretches, variables.root(columns)
        ready = CompiledTree(
            [self.root, *(node for _, nodes in system for node in nodes)], len(variables.terms)
        )
        self.nodes, n_targets = ready.nodes, variables.history.n_targets
        self.nodes["free_weight"][list(held)] = self.nodes["free_bias"][[*held, *unbiased]] = False
        blocks = aligned_zeros((1, len(variables.terms) + len(system) + EXTRA_COLUMNS, BLOCK), np.float64)
        blocks[0, -EXTRA_COLUMNS:] = 1
        self.rows = ready.rows._replace(blocks=blocks)
        start = stretches.start if len(system) > n_targets else stretches.release
        self.wiring = wire(
            ready, variables.terms, columns, n_targets, variables.bounds[:, columns], start, stretches.release
        )
        self.owners, kinds = np.nonzero(np.column_stack([self.nodes["free_weight"], self.nodes["free_bias"]]))
        self.is_bias, self.paths = kinds == 1, stretches.known.copy()

    @property
    def weights(self) -> Floats:
        return np.where(self.is_bias, self.nodes["bias"][self.owners], self.nodes["weight"][self.owners])

    def _take(self, weights: Floats) -> None:
        self.nodes["bias"][self.owners[self.is_bias]] = weights[self.is_bias]
        self.nodes["weight"][self.owners[~self.is_bias]] = weights[~self.is_bias]

    def error(self, weights: Floats) -> float:
        """Take these weights, and run."""
        stretches = self.stretches
        self._take(weights)
        run_freely(self.rows, self.nodes, self.wiring, self.paths)
        paths = self.paths[stretches.release :, : self.wiring.n_targets].transpose(2, 0, 1)
        self.residuals = (stretches.outcomes - paths) * stretches.row_scales
        error = float(np.square(self.residuals).sum())
        return max(error, EXACT**4) if math.isfinite(error) else math.inf

    def costs(self, sets: Floats) -> Floats:
        return np.array([self.error(weights) for weights in sets])

    def parabolas(self, sets: Floats) -> tuple[Floats, Floats]:
        """For a single set, which `descend` has always just run."""
        hessian, gradient = self.linearise()
        return hessian[None], gradient[None]

    def linearise(self) -> tuple[Floats, Floats]:
        """`JᵀJ` and `Jᵀ·residuals` for the last run."""
        sums = sum((_products(table) for _, table in self._tables()), np.zeros((len(self.owners) + 1,) * 2))
        return sums[:-1, :-1], sums[-1, :-1]

    def risk(self) -> float:
        """The last run's error if each fold's weights were fitted to the other folds, to first order.

        Errors of a free run stay alike for many steps, so the rows count for less than their number. Folds
        that are blocks of time allow for that, and expose a weight that rests on one episode.
        """
        sums = np.zeros((FOLDS, len(self.owners) + 1, len(self.owners) + 1))
        for runs, table in self._tables():
            folds = self.stretches.folds[runs]
            for fold in np.unique(folds):
                sums[fold] += _products(table[folds == fold])
        whole, sizes = normalised(sums[:, :-1, :-1].sum(axis=0))
        hessians, gradients = sums[:, :-1, :-1] / sizes / sizes[:, None], sums[:, :-1, -1:] / sizes[:, None]
        whole = whole + RIDGE * np.eye(len(sizes))
        gradients -= hessians @ np.linalg.solve(whole, gradients.sum(axis=0))  # as at the minimum
        moves = np.linalg.solve(whole - hessians, gradients)
        return float(
            np.square(self.residuals).sum() + abs(np.sum(moves * (2 * gradients + hessians @ moves)))
        )

    def _tables(self) -> Iterator[tuple[slice, Floats]]:
        """A few runs at a time, with the derivatives and then the residual of each step and target."""
        n_runs, *shape = self.residuals.shape
        each = max(CHUNK_ROWS // shape[0], 1)
        chunk = np.empty((each, *shape, len(self.owners) + 1))
        for first in range(0, n_runs, each):
            table, runs = chunk[: n_runs - first], slice(first, first + each)
            run_sensitivities(
                self.rows, self.nodes, self.wiring, self.paths, first, self.stretches.row_scales, table
            )
            table[..., -1] = self.residuals[runs]
            yield runs, table

    def system_at(self, weights: Floats) -> System:
        self._take(weights)
        names = [f"x{k}" for k in range(len(self.stretches.variables.terms))]
        nodes, system = unflatten(self.nodes.tobytes(), self.root, names)[1:], []
        for column, old in self.system:
            system.append(Equation(column, nodes[: len(old)]))
            del nodes[: len(old)]
        return tuple(system)


def _products(table: Floats) -> Floats:
    """Of the columns with one another. Runs whose derivatives overflow add nothing."""
    rows = table.reshape(-1, table.shape[-1])
    with np.errstate(all="ignore"):
        products = rows.T @ rows
    return products if np.abs(products).max() < 1e200 else np.zeros_like(products)


def tune(
    system: System, stretches: Stretches, deadline: float, cutoff: float = math.inf
) -> tuple[System, float]:
    """The fitted system and its error. The fit ends early if that is not heading below `cutoff`."""
    run, ratios = FreeRun(system, stretches), list[float]()

    def stops(before: float, error: float) -> bool:
        if error == before:
            return running_seconds() > deadline
        ratios.append(error / before)
        left = STEPS - len(ratios)
        hopeless = len(ratios) > TRIAL_STEPS and error * ratios[-1] ** (left + 1) > cutoff
        settled = len(ratios) > 1 and min(ratios[-2:]) > 1 - SETTLED
        return hopeless or settled or not left or running_seconds() > deadline

    tries = TRIES * (running_seconds() <= deadline)
    (weights,), (error,) = descend(run, run.weights[None], tries, 0.0, FROM_NEARBY, stops)
    return run.system_at(weights), error
