"""The error of free runs over stretches of a history, as a problem for the toolbox, and its minimum."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.core.simulation import Simulation
from ntdeap.fitting import costs
from ntdeap.fitting.marquardt import Damping, descend
from ntdeap.fitting.surgeon import normalised
from ntdeap.forecasting.dynamics.system import Nodes, System, Variables
from ntdeap.forecasting.history import spaced
from ntdeap.forecasting.plan import EXACT
from ntdeap.forecasting.recursion import known_paths, wire
from ntdeap.kernels.arrays import aligned_zeros
from ntdeap.kernels.jit import running_seconds
from ntdeap.kernels.lanes import BLOCK
from ntdeap.kernels.recursion import run_freely, run_sensitivities
from ntdeap.kernels.rows import EXTRA_COLUMNS
from ntdeap.model.prediction import CompiledTree
from ntdeap.trees import count_weights
from ntdeap.trees.flat import flatten
from ntdeap.trees.tree import free_places

OVERLAP = 4  # on a short record, each row lies in about this many stretches
CHUNK_ROWS = 1024  # of the Jacobian at a time, which then stays in the cache
FROM_NEARBY = Damping(first=1e-6, relief=0.2, most=1e3, memory=0.0)
FOLDS, REMEMBERED_TREES = 8, 2000
RIDGE = 1e-12  # on a matrix whose diagonal is 1
STEPS, TRIES = 40, 160  # of a fit: those that gain, and all
TRIAL_STEPS = 4  # before a fit may be given up
SETTLED = 1e-3  # the share of the error below which two gains in a row end a fit


class FreeRunProblem(Simulation):
    """Free runs of `length` steps from the rows before the share `end`, about `budget` steps in all.

    A tree's cost is the error to expect of it on other such stretches, raised by a price for each weight.
    """

    def __init__(self, variables: Variables, length: int, end: float, budget: int) -> None:
        plan, history, warm_up = variables.plan, variables.plan.history, variables.warm_up
        super().__init__(self._cost, len(variables.terms), len(variables.outputs), name=f"{length}-step runs")
        self.variables, self.length = variables, length
        self.weight_cost = costs.free_run_weight(len(plan.seen))
        rows = every = plan.rows(end=end)
        warm = rows[history.before[rows] >= plan.reach + warm_up]
        rows = warm if 3 * len(warm) > len(rows) else rows  # short recordings cannot spare a warm-up
        origins = spaced(rows, max(min(budget // (length + warm_up), OVERLAP * len(rows) // length), 2))
        self.known = known_paths(history, origins, variables.reach + warm_up, length, len(variables.states))
        places = np.searchsorted(every, origins[:, None] + np.arange(length))
        self.folds = np.minimum(FOLDS * places // len(every), FOLDS - 1)  # of each step, by its time
        counted = ~np.isnan(outcomes := plan.outcomes(origins, length, end))
        self.outcomes = np.nan_to_num(outcomes)
        reached = (origins[:, None] + np.arange(length))[..., None] * counted
        shares = counted / np.bincount(reached.ravel())[reached]  # each row counts once, however runs overlap
        self.row_scales = np.sqrt(shares / shares.sum()) / variables.scales[: history.n_targets]
        self._errors: dict[bytes, tuple[float, float]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_errors": {}}

    def balance(self, system: System) -> None:
        """Weigh the steps so that the system's errors count alike at each, lest far ones drown near ones."""
        run, counts = FreeRun(system, self), np.maximum(np.count_nonzero(self.row_scales, axis=0), 1)
        if EXACT**2 < (error := run.error(run.weights)) < math.inf:
            squares = np.square(run.residuals).sum(axis=0) / counts
            factors = np.maximum.accumulate(np.maximum(squares, 1e-8 * squares.max())) ** -0.5
            self.row_scales *= factors * math.sqrt(error / np.square(run.residuals * factors).sum())

    def errors(self, tree: Nodes) -> tuple[float, float]:
        """The mean square in the targets' variances, and that to expect on other stretches."""
        if len(self._errors) > REMEMBERED_TREES:
            self._errors = {}
        if not (found := self._errors.get(key := flatten(tree))):
            run = FreeRun(system := self.variables.system_of(tree), self)
            error = run.error(run.weights) if self.variables.is_causal(system) else math.inf
            found = self._errors[key] = error, run.risk() if error < math.inf else error
        return found

    def _cost(self, function: Any) -> float:
        price = self.weight_cost * size_of(function.tree)
        return max(self.errors(function.tree)[1], EXACT**2) * math.exp(price)


class FreeRun:
    """A system on a problem's stretches, as a function of its free weights.

    The nodes at the positions `held` have nothing free, and those at `unbiased` no free bias.
    """

    linear = ()

    def __init__(
        self, system: System, problem: FreeRunProblem, held: Sequence[int] = (), unbiased: Sequence[int] = ()
    ) -> None:
        variables, size, tree = problem.variables, len(system), problem.variables.joined(system)
        ready, terms = CompiledTree(tree, len(variables.terms)), variables.terms
        self.problem, self.nodes, self.paths = problem, ready.nodes, problem.known.copy()
        linked = [at - 1 for at, field in free_places(tree) if field == 0]  # a product has one free link
        self.nodes["free_weight"] = np.isin(np.arange(len(self.nodes)), linked)
        self.nodes["free_weight"][list(held)] = self.nodes["free_bias"][[*held, *unbiased]] = False
        blocks = aligned_zeros((1, len(terms) + size + EXTRA_COLUMNS, BLOCK), np.float64)
        blocks[0, -EXTRA_COLUMNS:] = 1
        self.rows, release = ready.rows._replace(blocks=blocks), variables.reach + variables.warm_up
        wiring = wire(ready, terms, variables.outputs[:size], variables.n_targets, variables.bounds[:, :size])
        start = variables.reach if size > variables.n_targets else release
        self.wiring = wiring._replace(start=start, release=release)
        self.owners, kinds = np.nonzero(np.column_stack([self.nodes["free_weight"], self.nodes["free_bias"]]))
        self.is_bias, owners = kinds == 1, self.nodes[self.owners]
        self.weights = np.where(self.is_bias, owners["bias"], owners["weight"])

    def _take(self, weights: Floats) -> None:
        self.nodes["bias"][self.owners[self.is_bias]] = weights[self.is_bias]
        self.nodes["weight"][self.owners[~self.is_bias]] = weights[~self.is_bias]

    def system_at(self, weights: Floats) -> System:
        """Tidied, so that links of weight 0 are gone."""
        self._take(weights)
        variables = self.problem.variables
        return variables.tidy(variables.split(self.nodes.tobytes(), self.rows.n_outputs))

    def error(self, weights: Floats) -> float:
        """Take these weights, and run."""
        self._take(weights)
        run_freely(self.rows, self.nodes, self.wiring, self.paths)
        paths = self.paths[self.wiring.release :, : self.wiring.n_targets].transpose(2, 0, 1)
        self.residuals = (self.problem.outcomes - paths) * self.problem.row_scales
        error = float(np.square(self.residuals).sum())
        return max(error, EXACT**4) if math.isfinite(error) else math.inf

    def costs(self, sets: Floats) -> Floats:
        return np.array([self.error(weights) for weights in sets])

    def parabolas(self, sets: Floats | None = None) -> tuple[Floats, Floats]:
        """`JᵀJ` and `Jᵀ·residuals` of the last run, as a batch of one. `descend` has always just made it."""
        sums = sum((_products(table) for _, table in self._tables()), np.zeros((len(self.owners) + 1,) * 2))
        return sums[None, :-1, :-1], sums[None, -1, :-1]

    def risk(self) -> float:
        """The last run's error if each fold's weights were fitted to the other folds, to first order.

        Errors of a free run stay alike for many steps, so the rows count for less than their number. Folds
        that are blocks of time allow for that, and expose a weight that rests on one episode.
        """
        sums = np.zeros((FOLDS, len(self.owners) + 1, len(self.owners) + 1))
        for runs, table in self._tables():
            folds = self.problem.folds[runs]
            for fold in np.unique(folds):
                sums[fold] += _products(table[folds == fold])
        whole, sizes = normalised(sums[:, :-1, :-1].sum(axis=0))
        hessians, gradients = sums[:, :-1, :-1] / sizes / sizes[:, None], sums[:, :-1, -1:] / sizes[:, None]
        whole = whole + RIDGE * np.eye(len(sizes))
        gradients -= hessians @ np.linalg.solve(whole, gradients.sum(axis=0))  # as at the minimum
        moves = np.linalg.solve(whole - hessians, gradients)
        rise = np.sum(moves * (2 * gradients + hessians @ moves))
        return float(np.square(self.residuals).sum() + abs(rise))

    def _tables(self) -> Iterator[tuple[slice, Floats]]:
        """A few runs at a time, with the derivatives and then the residual of each step and target."""
        n_runs, *shape = self.residuals.shape
        each, scales = max(CHUNK_ROWS // shape[0], 1), self.problem.row_scales
        chunk = np.empty((each, *shape, len(self.owners) + 1))
        for first in range(0, n_runs, each):
            table, runs = chunk[: n_runs - first], slice(first, first + each)
            run_sensitivities(self.rows, self.nodes, self.wiring, self.paths, first, scales, table)
            table[..., -1] = self.residuals[runs]
            yield runs, table

    def tune(self, deadline: float, cutoff: float = math.inf) -> tuple[System, float]:
        """The fitted system and its error. The fit ends early if that is not heading below `cutoff`."""
        ratios: list[float] = []

        def stops(before: float, error: float) -> bool:
            if error == before:
                return running_seconds() > deadline
            ratios.append(error / before)
            left = STEPS - len(ratios)
            hopeless = len(ratios) > TRIAL_STEPS and error * ratios[-1] ** (left + 1) > cutoff
            settled = len(ratios) > 1 and min(ratios[-2:]) > 1 - SETTLED
            return hopeless or settled or not left or running_seconds() > deadline

        tries = TRIES * (running_seconds() <= deadline)
        (weights,), (error,) = descend(self, self.weights[None], tries, 0.0, FROM_NEARBY, stops)
        return self.system_at(weights), error


def size_of(nodes: Nodes) -> int:
    """In weights. A product's further factors count too, or polynomials would oust units that level off."""
    return count_weights(nodes) + sum(node.arity - 1 for node in nodes if getattr(node, "kind", "") == "pi")


def _products(table: Floats) -> Floats:
    """Of the columns with one another. Runs whose derivatives overflow add nothing."""
    rows = table.reshape(-1, table.shape[-1])
    with np.errstate(all="ignore"):
        products = rows.T @ rows
    return products if np.abs(products).max() < 1e200 else np.zeros_like(products)
