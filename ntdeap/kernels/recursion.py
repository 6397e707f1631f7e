"""Forecasts that feed on themselves. Each lane of a block runs one origin."""

from typing import Any

import numpy as np

from ntdeap.kernels.jit import kernel
from ntdeap.kernels.lanes import BLOCK, store
from ntdeap.kernels.losses import output
from ntdeap.kernels.program import forward, new_program, prepare_tree
from ntdeap.kernels.rows import Rows


@kernel
def run_freely(
    rows: Rows, tree: Any, values: Any, origins: Any, reads: Any, bounds: Any, scaling: Any, out: Any
) -> None:
    """Fill `out`, of shape (origins, steps, outputs), with the forecasts of `values[origin + step]`.

    The first columns of `values` are the outputs, and are read only before the origin. The others are
    outside inputs, which start again from the top when they run out. `reads` has a row (input, column, lag)
    for each input that the tree reads. `bounds` are the lows and highs of the inputs and then the outputs.
    """
    program = new_program(rows, len(tree) + 1)
    shape = prepare_tree(program, rows, tree)
    block, spare, n_inputs = rows.blocks[0], len(tree), len(rows.centres)
    for first in range(0, len(origins), BLOCK):
        starts, paths = origins[first : first + BLOCK], out[first : first + BLOCK]
        for step in range(out.shape[1]):
            for read in range(len(reads)):
                index, column, time = reads[read, 0], reads[read, 1], step - reads[read, 2]
                low, high, centre = bounds[0, index], bounds[1, index], rows.centres[index]
                shrink, forecast = 1 / rows.scales[index], column < rows.n_outputs and time >= 0
                for lane in range(len(starts)):
                    if forecast:
                        value = paths[lane, time, column]
                    else:
                        value = values[(starts[lane] + time) % len(values), column]
                    block[index, lane] = (np.minimum(np.maximum(value, low), high) - centre) * shrink
            forward(program, shape.n_units, 0, False)
            for k in range(rows.n_outputs):
                store(program.values, spare, output(program, k, 0) * scaling[1, k] + scaling[0, k])
                low, high = bounds[0, n_inputs + k], bounds[1, n_inputs + k]
                for lane in range(len(starts)):
                    paths[lane, step, k] = np.minimum(np.maximum(program.values[spare, lane], low), high)
