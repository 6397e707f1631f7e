"""Trees that feed on their own outputs, and the derivatives of such a free run by their weights.

Runs are held in `paths`, of shape (times, columns, runs). Output k of the tree is written to column
`wiring.writes[k]`. The last output is computed first, so that an earlier one may read it at lag 0.
"""

from typing import Any, NamedTuple

import numpy as np

from ntdeap.kernels.forward import forward
from ntdeap.kernels.jacobian import Derivatives, differentiate, load_adjoint, new_workspace
from ntdeap.kernels.jit import helper, hot, inline, kernel
from ntdeap.kernels.lanes import BLOCK, store
from ntdeap.kernels.layout import INPUT
from ntdeap.kernels.losses import output
from ntdeap.kernels.program import Tape, new_program, prepare_tree
from ntdeap.kernels.rows import Rows, aligned
from ntdeap.kernels.shared import shared


class Wiring(NamedTuple):
    """How a tree is joined to the paths. Its first `n_targets` outputs are measured, and the rest hidden."""

    reads: Any  # a row (input, column, lag) for each input that the tree reads
    writes: Any
    n_targets: int
    bounds: Any  # the lows and highs of the inputs, and then of the outputs
    scaling: Any  # the outputs' centres and scales
    start: int  # the first time that is computed
    release: int  # until this time the targets keep their measured values, while hidden states warm up


@inline
def _read(rows: Rows, wiring: Wiring, index: int, values: Any) -> None:
    low, high, centre = wiring.bounds[0, index], wiring.bounds[1, index], rows.centres[index]
    shrink = 1 / rows.scales[index]
    for lane in range(len(values)):
        rows.blocks[0, index, lane] = (np.minimum(np.maximum(values[lane], low), high) - centre) * shrink


@kernel
def run_freely(rows: Rows, tree: Any, wiring: Wiring, paths: Any) -> None:
    """Fill the outputs' columns of `paths`. Each lane of a block makes one run."""
    rows = shared(rows)
    program = new_program(rows, len(tree) + 1)
    n_units = prepare_tree(program, rows, tree).n_units
    reads, spare, n_inputs = wiring.reads, len(tree), len(rows.centres)
    instant = np.full(paths.shape[1], -1)  # the input that reads each column at lag 0
    for read in range(len(reads)):
        if reads[read, 2] == 0:
            instant[reads[read, 1]] = reads[read, 0]
    for first in range(0, paths.shape[2], BLOCK):
        last = min(first + BLOCK, paths.shape[2])
        for time in range(wiring.start, len(paths)):
            for read in range(len(reads)):
                _read(rows, wiring, reads[read, 0], paths[time - reads[read, 2], reads[read, 1], first:last])
            stale = True
            for k in range(rows.n_outputs - 1, (wiring.n_targets if time < wiring.release else 0) - 1, -1):
                if stale:
                    forward(program, n_units, 0, False)
                centre, scale = wiring.scaling[0, k], wiring.scaling[1, k]
                store(program.values, spare, output(program, k, 0) * scale + centre)
                low, high = wiring.bounds[0, n_inputs + k], wiring.bounds[1, n_inputs + k]
                values = paths[time, wiring.writes[k], first:last]
                for lane in range(len(values)):
                    values[lane] = np.minimum(np.maximum(program.values[spare, lane], low), high)
                stale = instant[wiring.writes[k]] >= 0
                if stale:
                    _read(rows, wiring, instant[wiring.writes[k]], values)


@kernel
def run_sensitivities(
    rows: Rows, tree: Any, wiring: Wiring, paths: Any, first_run: int, row_scales: Any, out: Any
) -> None:
    """Fill `out`, of shape (runs, steps, targets, weights or more), with the derivatives of finished runs,
    times `row_scales`, which has an entry for every run, step and target.

    This is real-time recurrent learning (Williams and Zipser, 1989): an output's derivative is its own by
    the weight, plus that of each value which is fed back, times the output's slope by that value. The
    paths are known, so each lane of a block takes one time. `rows` must give every lane a weight of 1, and
    the tree's inputs must have no exponents and no bounds. Each place of a tied number has its own column.
    """
    rows = shared(rows)
    program, work = new_workspace(rows, tree, np.array([0, len(tree)]))
    shape = prepare_tree(program, rows, tree)
    loops, starts = _find_loops(program, tree, wiring)
    n_inputs, reads, period = len(rows.centres), wiring.reads, loops[:, 2].max() + 1
    slopes = aligned(len(loops), BLOCK, rows.blocks)
    recent = aligned(rows.n_outputs * period, -(-shape.n_weights // 8) * 8, rows.blocks)
    for run in range(len(out)):
        path = paths[:, :, first_run + run]
        recent.fill(0)
        for first in range(wiring.start, len(paths), BLOCK):
            last = min(first + BLOCK, len(paths))
            for read in range(len(reads)):
                lag = reads[read, 2]
                _read(rows, wiring, reads[read, 0], path[first - lag : last - lag, reads[read, 1]])
            differentiate(program, work, rows, shape, 0)
            for loop in range(starts[-1]):
                leaf = loops[loop, 0]
                gain = program.steps[leaf].gain / rows.scales[tree[leaf].label]
                store(slopes, loop, load_adjoint(program, work, leaf) * gain)
            for time in range(first, last):
                now, lowest = time % period, wiring.n_targets if time < wiring.release else 0
                for k in range(rows.n_outputs - 1, lowest - 1, -1):
                    row, value = recent[k * period + now], path[time, wiring.writes[k]]
                    row[:] = 0
                    if wiring.bounds[0, n_inputs + k] < value < wiring.bounds[1, n_inputs + k]:
                        own, at = slice(starts[k], starts[k + 1]), (now, period, time - first)
                        _carry(work, loops[own], slopes[own], recent, k, at, wiring.scaling[1, k])
                    if k < wiring.n_targets:
                        target = out[run, time - wiring.release, k]
                        scale = row_scales[first_run + run, time - wiring.release, k]
                        for slot in range(shape.n_weights):
                            target[slot] = row[slot] * scale


@hot
def _carry(
    work: Derivatives, loops: Any, slopes: Any, recent: Any, k: int, at: tuple[int, int, int], scale: float
) -> None:
    """The derivatives of output `k` at one time. `recent` has a ring of `period` rows for each output."""
    now, period, lane = at
    row = recent[k * period + now]
    for slot in range(np.uintp(work.first_slots[k]), np.uintp(work.first_slots[k + 1])):
        row[slot] = work.jacobian[slot, lane] * scale
    for loop in range(len(loops)):
        slope, then = slopes[loop, lane] * scale, now - loops[loop, 2]
        if slope != 0:
            earlier = recent[loops[loop, 1] * period + (then + period if then < 0 else then)]
            for slot in range(len(row)):
                row[slot] += slope * earlier[slot]


@helper
def _find_loops(program: Tape, tree: Any, wiring: Wiring) -> tuple[Any, Any]:
    """A row (node, output read, lag) for each leaf that is fed back, and where each output's rows start."""
    loops, starts = np.zeros((len(tree), 3), np.int64), np.zeros(len(wiring.writes) + 1, np.int64)
    count = k = 0
    for index in range(len(tree)):
        k += program.steps[index].parent < 0
        for read in range(len(wiring.reads) if tree[index].kind == INPUT else 0):
            for source in range(len(wiring.writes) if wiring.reads[read, 0] == tree[index].label else 0):
                if wiring.writes[source] == wiring.reads[read, 1]:
                    loops[count, 0], loops[count, 1], loops[count, 2] = index, source, wiring.reads[read, 2]
                    count += 1
        starts[k] = count
    return loops[: max(count, 1)], starts
