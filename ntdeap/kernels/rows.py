"""The training rows as kernels read them."""

from typing import Any, NamedTuple

import numpy as np

from ntdeap.kernels.chance import scramble
from ntdeap.kernels.jit import helper, inline, kernel
from ntdeap.kernels.lanes import BLOCK, load

EXTRA_COLUMNS = 2


class CompiledLoss(NamedTuple):
    address: int  # see `losses.compile_loss`; 0 for squared loss, which the kernels work out in line
    softmax: bool  # whether its link is
    has_slope: bool
    has_curvature: bool
    constants: Any  # a row for each output: the parameter, and a shift that undoes the target's centring


SQUARED = CompiledLoss(0, False, True, True, np.zeros((0, 2)))


class Rows(NamedTuple):
    """Scaled data, as [block][column][row]. Rows that pad the last block have weight 0.

    The columns are the inputs, the targets, the square root of each row's weight, and the share of that
    weight which a leave-one-out estimate leaves out.
    """

    blocks: Any
    centres: Any  # of the inputs
    scales: Any
    n_outputs: int
    loss: CompiledLoss
    weight: float  # a tree's summed loss divided by this is its error
    functions: Any  # a row for each activation: its key, its address, and whether it has a slope
    n_values: float = 1.0  # the observations that `weight` stands for
    noise_power: float = 2.0  # the loss's; 0 where it has none
    rounding: float = 0.0  # an error this small is an exact fit


@inline
def row_address(buffer: Any, row: int) -> int:
    return np.intp(buffer.ctypes.data) + row * BLOCK * buffer.itemsize


@inline
def load_target(rows: Rows, block: int, output: int) -> Any:
    return load(rows.blocks, block * rows.blocks.shape[1] + len(rows.centres) + output)


@inline
def load_root_weight(rows: Rows, block: int) -> Any:
    return load_target(rows, block, rows.n_outputs)


@inline
def load_left_out_share(rows: Rows, block: int) -> Any:
    return load_target(rows, block, rows.n_outputs + 1)


@helper
def aligned(n_rows: int, width: int, like: Any) -> Any:
    """An empty buffer that starts on a cache line; a vector that straddles two costs double."""
    spare = np.empty(n_rows * width + 16, like.dtype)
    skip = (-np.intp(spare.ctypes.data) % 64) // spare.itemsize
    return spare[skip : skip + n_rows * width].reshape((n_rows, width))


@kernel
def hash_rows(X: Any, y: Any) -> Any:
    """A hash of each row's bits. Sorting by it shuffles the rows and brings copies together."""
    hashes = np.empty(len(X), np.uint64)
    for row in range(len(X)):
        word = np.uint64(1)
        for column in range(X.shape[1]):
            word = scramble(word + X[row, column])
        for column in range(y.shape[1]):
            word = scramble(word + y[row, column])
        hashes[row] = word
    return hashes


@kernel
def fill_columns(blocks: Any, first: int, table: Any, order: Any, centres: Any, scales: Any) -> None:
    """Write the rows `order` of a table, scaled, into the blocks' columns from `first` on."""
    for block in range(len(blocks)):
        for lane in range(BLOCK):
            row = order[min(block * BLOCK + lane, len(order) - 1)]
            for column in range(table.shape[1]):
                blocks[block, first + column, lane] = (table[row, column] - centres[column]) / scales[column]
