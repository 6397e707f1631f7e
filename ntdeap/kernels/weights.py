"""A tree's free weights as one vector, and its outputs' derivatives by them."""

from typing import Any

import numpy as np

from ntdeap.kernels.jacobian import differentiate, new_workspace, write_weights
from ntdeap.kernels.jit import hot, kernel
from ntdeap.kernels.lanes import BLOCK
from ntdeap.kernels.program import Program, Shape, new_program, prepare_tree
from ntdeap.kernels.rows import Rows
from ntdeap.kernels.shared import shared


@hot
def _prepare_plainly(program: Program, rows: Rows, tree: Any) -> Shape:
    """Each slot holds a node's own number, and no bias is taken at the centre of the data."""
    shape = prepare_tree(program, rows, tree)
    for index in range(len(tree)):
        program.steps[index].host_slot = -1
    return shape


@kernel
def number_weights(rows: Rows, tree: Any, first: float) -> None:
    """Overwrite the free weights with `first`, `first + 1` and so on, in the order of their slots."""
    rows = shared(rows)
    program = new_program(rows, len(tree))
    numbers = np.empty(_prepare_plainly(program, rows, tree).n_weights)
    for slot in range(len(numbers)):
        numbers[slot] = first + slot
    write_weights(program, tree, numbers, numbers, 0.0)


@kernel
def fill_jacobian(rows: Rows, tree: Any, starts: Any, out: Any) -> None:
    """`out` has shape (rows, outputs, weights) and holds zeros. `rows` have weight 1 and squared loss."""
    rows = shared(rows)
    program, work = new_workspace(rows, tree, starts)
    shape = _prepare_plainly(program, rows, tree)
    for block in range(len(rows.blocks)):
        differentiate(program, work, rows, shape, block)
        for lane in range(min(BLOCK, len(out) - block * BLOCK)):
            for k in range(rows.n_outputs):
                for slot in range(work.first_slots[k], work.first_slots[k + 1]):
                    out[block * BLOCK + lane, k, slot] = work.jacobian[slot, lane]
