"""A problem's training rows: merged, shuffled, scaled and laid out for the kernels."""

import hashlib
import math
import weakref
from typing import Any, NamedTuple

import numpy as np

from ntdeap.core.functions import compiled_loss, function_table
from ntdeap.core.loss import Loss
from ntdeap.core.problem import Floats, Problem, ranges_of
from ntdeap.core.scaling import FAR_ORIGIN, OwnUnits, scale_inputs, scale_targets
from ntdeap.engine.repeats import hashes_of, n_alike, n_observations
from ntdeap.kernels.arrays import aligned_zeros, read_only
from ntdeap.kernels.lanes import BLOCK
from ntdeap.kernels.rows import EXTRA_COLUMNS, Rows, fill_columns
from ntdeap.laws.inputs import Inputs
from ntdeap.trees import Input, Output

SCALING_CELLS = 1_000_000  # the sample that means and deviations come from
SEARCH_ROWS, SEARCH_CELLS = 65_536, 8_000_000  # more would slow a search and hardly move a small model
MOST_REPEATS = 10  # whole-number row weights up to this count as repeats; any others are relative
VIEWS_KEPT = 12
EXACT_ROWS = 1024  # that workers also get in float64
ROUNDING = {False: 3e-7, True: 1e-10}  # the relative error of an exact fit, in float32 and in float64
LEAST_ROUNDING, MOST_ROUNDING = 1e-15, 1e-6  # far from 0: of the target's size, and of its deviation


class View(NamedTuple):
    """All that a worker needs to find a sample in its copy of the data set."""

    n_blocks: int
    exact: bool = False  # float64
    loss: Loss | None = None  # in place of the problem's
    outliers: tuple[int, ...] = ()  # positions of rows that count for nothing
    power: float | None = None  # of the scaled targets' sizes, in place of the targets; 0 is the logarithm


class UnroundedView(View):
    """The same rows with all their bits, for fits so close that the last ones count."""


class Dataset:
    """Copies of a row become one weighted row, and the order of the problem's rows does not matter.

    Any leading part of the rows is a random sample. Only the float32 blocks travel to workers.
    """

    def __init__(self, problem: Problem, scaling: str, smoothing: float = 0.0) -> None:
        self._problem, X, y = problem, problem.X, problem.targets
        uncentred, self.loss = scaling == "uncentred", problem.loss
        used = slice(None) if problem.row_weights is None else problem.row_weights > 0
        self.input_bounds, self.target_bounds = ranges_of(X[used]), ranges_of(y[used])
        rows = _distinct_rows(problem)
        if uncentred:
            marks = _marks(X, self.input_bounds, 1.0) + _marks(y, self.target_bounds, 0.5)
            shuffle = np.argsort(hashes_of(np.rint(marks[rows[0]] * 2**32)), kind="stable")
            rows = tuple(part[shuffle] for part in rows)
        self._order, self._weights, self._repeats, copies, hashes = rows
        summary = hashes.sum(), np.sum(hashes * self._weights.view(np.uint64)), self._repeats.sum()
        labels = str(problem.loss), problem.input_names, problem.output_names
        self.fingerprint = hashlib.sha256(repr((list(map(str, summary)), labels)).encode()).hexdigest()
        self.digest = f"{self.fingerprint} {scaling} {smoothing}"  # equal for equal blocks
        if uncentred:
            self._repeats = n_observations([*y.T, *X.T], self._order, copies)
            if len(self._order) <= SEARCH_ROWS and not problem.loss.classifies:
                self._repeats /= n_alike(X[self._order], y[self._order])
            relative = self._weights / max(self._weights.min(), 1e-6 * self._weights.max())
            self._weights = relative.astype(np.float32).astype(np.float64)  # the same bits at any scale
        self.n_rows = round(self._repeats.sum())
        self.may_be_relative = uncentred and problem.may_be_relative
        self.values_a_row = 1 if self.loss.classifies else problem.n_outputs
        sample = self._order[: max(SCALING_CELLS // problem.n_inputs, 1000)]
        weights, has_unit = self._weights[: len(sample)], self.loss.unit_power is not None
        self._units = (
            OwnUnits.of(self.input_bounds, uncentred),
            OwnUnits.of(self.target_bounds, uncentred and has_unit),
        )
        (x_units, y_units), (own_X, own_y) = self._units, self.own_rows(len(sample))
        x_bounds, y_bounds = x_units.measured(self.input_bounds), y_units.measured(self.target_bounds)
        of_inputs = scale_inputs(scaling, own_X, weights, x_bounds)
        of_targets = scale_targets(
            scaling if has_unit else "none", own_y, weights, y_bounds, self.loss.centred
        )
        self._scalings = [*map(x_units.shortened, of_inputs)], [*map(y_units.shortened, of_targets)]
        self.input_scaling = x_units.restored(of_inputs[0]), x_units.restored(of_inputs[1])
        self.target_scaling = y_units.restored(of_targets[0]), y_units.restored(of_targets[1])
        self.root = Output(problem.output_names, *self.target_scaling)  # type: ignore[arg-type]
        # Under log loss, as if `smoothing` of the labels were drawn at random.
        self._blur = smoothing / (self.n_rows + smoothing) / max(problem.n_outputs, 2) * self.loss.classifies
        leaves = enumerate(zip(problem.input_names, *self.input_scaling, strict=True))
        self.inputs = [
            Input(k, 1.0, name, 0.0 if uncentred else at, scale) for k, (name, at, scale) in leaves
        ]
        sizes = np.abs(y[sample])
        self.zero_share = float(np.mean(sizes == 0)) * (not self.loss.classifies)
        self._usual_size = float(np.exp(np.log(sizes[sizes > 0]).mean())) if sizes.any() else 1.0
        self.error_unit = self.unit_of(self.loss)
        scaled = self.scaled_targets(own_y)
        self.target_variance = float(scaled.var(axis=0).mean())
        self.variance = self.target_variance * self.error_unit  # in the units of an error
        self.scaled_means: list[float] = (scaled.mean(axis=0) * (not self.loss.classifies)).tolist()
        self._scaled_size = math.sqrt(np.mean(scaled**2)) or 1.0
        self.median_size = float(np.median(np.abs(scaled))) or self._scaled_size
        low, high = self.target_bounds
        self.target_signs = np.sign(low).tolist() if uncentred and (low * high > 0).all() else None
        self.is_exact = uncentred and self._scaled_size > FAR_ORIGIN and not self.loss.classifies
        self.law_inputs = Inputs(own_X[:BLOCK], x_bounds, x_units)
        self.law_inputs.dataset = weakref.proxy(self)
        self.input_reach = _reach(X[self._order[:EXACT_ROWS]], self.input_bounds)
        self.n_blocks = -(-len(self._order) // BLOCK)
        affordable = min(SEARCH_ROWS, max(SEARCH_CELLS // problem.n_inputs, 2048))
        self.most_search_rows = min(len(self._order), affordable)
        self._blocks = self._lay_out(self.n_blocks, np.float32)
        self._exact_blocks = self._lay_out(min(self.n_blocks, EXACT_ROWS // BLOCK), np.float64)
        self._views: dict[tuple[View, tuple[str, ...]], Rows] = {}

    def viewed(self, view: View, activations: tuple[str, ...]) -> Rows:
        """The rows of a sample, for kernels that may meet these activations."""
        if isinstance(view, UnroundedView):
            return self.unrounded(self.viewed(View(*view), activations))
        if (view, activations) not in self._views:
            if view.exact and len(self._exact_blocks) < view.n_blocks:
                self._exact_blocks = self._lay_out(view.n_blocks, np.float64)
            if len(self._views) > VIEWS_KEPT:
                self._views = {}
            self._views[view, activations] = self._as_rows(view, activations)
        return self._views[view, activations]

    def unrounded(self, rows: Rows) -> Rows:
        """Those of a view of the targets themselves, as the problem has them."""
        problem, blocks = self._problem, _aligned_copy(rows.blocks)
        fill_columns(blocks, 0, read_only(problem.X), self._order, *self.input_scaling)
        fill_columns(blocks, problem.n_inputs, read_only(problem.targets), self._order, *self.target_scaling)
        return rows._replace(blocks=blocks)

    def rows(self, n_blocks: int, activations: tuple[str, ...], loss: Loss | None = None) -> Rows:
        """The first `n_blocks` blocks, in float32, under the problem's loss or another."""
        return self.viewed(View(n_blocks, False, loss), activations)

    def exact_rows(self, n_blocks: int, activations: tuple[str, ...], loss: Loss | None = None) -> Rows:
        """The same in float64."""
        return self.viewed(View(n_blocks, True, loss), activations)

    def travels(self, view: View) -> bool:
        """Whether workers have the rows of a view."""
        return not view.exact or (view.n_blocks * BLOCK <= EXACT_ROWS and type(view) is View)

    def unit_of(self, loss: Loss) -> float:
        """What turns the kernels' error under `loss` into the units of the problem's own.

        A relative error counts at the targets' geometric mean, where equal errors are equally likely.
        """
        if loss != self.loss and loss.unit_power == 0:
            return self._usual_size ** (self.loss.unit_power or 0)
        return float(np.mean(self.target_scaling[1] ** (loss.unit_power or 0)))

    def rounding(self, view: View) -> float:
        """The kernels' error at which a fit counts as exact."""
        loss, share = view.loss or self.loss, ROUNDING[view.exact]
        if view.exact and (spread := math.sqrt(self.target_variance) / self._scaled_size):
            share = min(share, max(MOST_ROUNDING * spread, LEAST_ROUNDING))
        return (share * self._scaled_size) ** loss.unit_power if loss.unit_power else share**2

    def count_rows(self, view: View) -> int:
        """How many observations a view's rows stand for."""
        repeats = self._repeats[: view.n_blocks * BLOCK]
        return round(repeats.sum() - repeats[[row for row in view.outliers if row < len(repeats)]].sum())

    def raw_rows(self, n_rows: int, without: tuple[int, ...] = ()) -> tuple[Floats, Floats, Floats]:
        """The first rows as the problem has them: inputs, targets and weights."""
        kept = ~np.isin(np.arange(len(self._order[:n_rows])), without) if without else slice(None)
        order = self._order[:n_rows][kept]
        return self._problem.X[order], self._problem.targets[order], self._weights[:n_rows][kept]

    def own_rows(self, n_rows: int) -> list[Floats]:
        """The inputs and targets of the first rows, in numbers that no change of units would alter."""
        order, tables = self._order[:n_rows], (self._problem.X, self._problem.targets)
        return [units.measured(table[order]) for units, table in zip(self._units, tables, strict=True)]

    def scaled_targets(self, own_targets: Floats) -> Floats:
        centres, scales = self._scalings[1]
        return (own_targets - centres) / scales

    def positions(self, rows: tuple[int, ...]) -> tuple[int, ...]:
        """Where these distinct rows, and their copies, stand among the problem's."""
        if not rows:
            return ()
        hashes = hashes_of(self._problem.X, self._problem.targets)
        return tuple(np.flatnonzero(np.isin(hashes, hashes[self._order[list(rows)]])).tolist())

    def sample(self, n_rows: int) -> tuple[Floats, Floats]:
        """Inputs and targets of the first rows, one column a row: centred, and times the weights' roots."""
        table = np.hstack(list(self._blocks[: -(-n_rows // BLOCK)])).astype(np.float64)
        columns, root_weights = table[:-EXTRA_COLUMNS], table[-EXTRA_COLUMNS]
        columns = (columns - np.average(columns, axis=1, weights=root_weights**2)[:, None]) * root_weights
        return columns[: len(self.inputs)], columns[len(self.inputs) :]

    def _lay_out(self, n_blocks: int, dtype: type) -> np.ndarray:
        problem, order = self._problem, self._order[: n_blocks * BLOCK]
        blocks = aligned_zeros((n_blocks, problem.n_inputs + problem.n_outputs + EXTRA_COLUMNS, BLOCK), dtype)
        # float32 rounds the last bits away by itself, which spares a large table a copy.
        tables = self.own_rows(len(order)) if dtype is np.float64 else [problem.X, problem.targets]
        for first, table, units, scaling in zip(
            (0, problem.n_inputs), tables, self._units, self._scalings, strict=True
        ):
            rows, sizes = (np.arange(len(order)), 1.0) if dtype is np.float64 else (order, units.sizes)
            fill_columns(blocks, first, read_only(table), rows, *(part * sizes for part in scaling))
        if self._blur:
            targets = blocks[:, problem.n_inputs : -EXTRA_COLUMNS]
            targets += self._blur * (1 - max(problem.n_outputs, 2) * targets)
        extras = np.zeros((2, n_blocks * BLOCK))
        extras[0, : len(order)] = np.sqrt(self._weights[: len(order)])
        extras[1, : len(order)] = 1 / self._repeats[: len(order)]
        blocks[:, -EXTRA_COLUMNS:] = extras.reshape(2, n_blocks, BLOCK).swapaxes(0, 1)
        return blocks

    def _as_rows(self, view: View, activations: tuple[str, ...]) -> Rows:
        loss = view.loss or self.loss
        blocks = (self._exact_blocks if view.exact else self._blocks)[: view.n_blocks]
        if view.outliers or view.power is not None:
            blocks = _aligned_copy(blocks)
            block, lane = np.divmod(np.array(view.outliers, np.intp), BLOCK)
            blocks[block[block < len(blocks)], -EXTRA_COLUMNS, lane[block < len(blocks)]] = 0
        if view.power is not None:
            sizes = np.abs(targets := blocks[:, len(self.inputs) : -EXTRA_COLUMNS])
            targets[...] = sizes**view.power if view.power else np.log(sizes)
        return Rows(
            blocks,
            *self.input_scaling,
            n_outputs=self.root.arity,
            loss=compiled_loss(loss, self.target_scaling, blocks.dtype.type),
            weight=float(np.square(blocks[:, -EXTRA_COLUMNS], dtype=np.float64).sum()) * self.values_a_row,
            functions=function_table(activations, blocks.dtype.type),
            n_values=float(self.count_rows(view) * self.values_a_row),
            noise_power=float(loss.noise_power or 0),
            rounding=self.rounding(view),
        )

    def __getstate__(self) -> dict[str, Any]:
        # Views hold this process's function addresses.
        local: dict[str, Any] = {"_problem": None, "_order": None, "_weights": None, "_views": {}}
        return vars(self) | local | {"_exact_blocks": self._exact_blocks[: EXACT_ROWS // BLOCK]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.law_inputs.dataset = weakref.proxy(self)
        self._blocks, self._exact_blocks = _aligned_copy(self._blocks), _aligned_copy(self._exact_blocks)
        self.input_scaling = self.input_scaling[0].copy(), self.input_scaling[1].copy()  # writable again


def _aligned_copy(blocks: np.ndarray) -> np.ndarray:
    copy = aligned_zeros(blocks.shape, blocks.dtype.type)
    copy[...] = blocks
    return copy


def _distinct_rows(problem: Problem) -> tuple[np.ndarray, ...]:
    """The distinct rows, their weights, repeats, copies, and the hashes that order them."""
    hashes = hashes_of(problem.X, problem.targets)
    order = np.argsort(hashes)
    weights = repeats = np.ones(len(order))
    if problem.row_weights is not None:
        order = order[problem.row_weights[order] > 0]
        weights = repeats = problem.row_weights[order]
        if weights.max() > MOST_REPEATS or (weights % 1).any():
            weights, repeats = weights / weights.mean(), np.ones(len(order))
    hashes = hashes[order]
    firsts = np.flatnonzero(np.concatenate(([True], hashes[1:] != hashes[:-1])))
    weights, repeats = np.add.reduceat(weights, firsts), np.add.reduceat(repeats, firsts)
    return order[firsts], weights, repeats, np.diff(firsts, append=len(order)), hashes[firsts]


def _marks(table: Floats, bounds: Floats, first: float) -> Floats:
    """For each row, a mix of its places within the columns' ranges, by which it is known in any units."""
    with np.errstate(all="ignore"):
        gains = np.sin(first + np.arange(table.shape[1])) / (bounds[1] - bounds[0])
        gains[~np.isfinite(gains)] = 0
        return np.nan_to_num(np.einsum("ij,j", table, gains) - bounds[0] @ gains)


def _reach(sample: Floats, bounds: Floats) -> Floats:
    """The inputs' bounds, but 0 for the low end of a count that starts within two steps of that."""
    reach = bounds.copy()
    for k in np.flatnonzero((bounds[0] > 0) & (2 * bounds[0] <= bounds[1])):
        steps = np.diff(np.unique(sample[:, k])) / bounds[0, k]
        if len(steps) > 1 and steps[0] > 0.499 and np.allclose([steps[1], np.median(steps)], steps[0]):
            reach[0, k] = 0
    return reach
