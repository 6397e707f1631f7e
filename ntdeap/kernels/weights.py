"""The derivatives of a tree's outputs by its own numbers."""

from typing import Any

from ntdeap.kernels.jacobian import differentiate, new_workspace
from ntdeap.kernels.jit import kernel
from ntdeap.kernels.lanes import BLOCK
from ntdeap.kernels.program import prepare_tree
from ntdeap.kernels.rows import Rows
from ntdeap.kernels.shared import shared


@kernel
def fill_jacobian(rows: Rows, tree: Any, starts: Any, out: Any) -> None:
    """`out` has shape (rows, outputs, slots) and holds zeros. `rows` have weight 1 and squared loss."""
    rows = shared(rows)
    program, work = new_workspace(rows, tree, starts)
    shape = prepare_tree(program, rows, tree)
    for step in program.steps:  # no bias is taken at the centre of the data
        step.host_slot = -1
    for block in range(len(rows.blocks)):
        differentiate(program, work, rows, shape, block)
        for lane in range(min(BLOCK, len(out) - block * BLOCK)):
            for k in range(rows.n_outputs):
                for slot in range(work.first_slots[k], work.first_slots[k + 1]):
                    out[block * BLOCK + lane, k, slot] = work.jacobian[slot, lane]
