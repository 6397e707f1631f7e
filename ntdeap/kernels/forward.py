"""The forward pass of a program over blocks of rows, and the values that it leaves."""

from typing import Any

import numpy as np

from ntdeap.kernels.jit import hot, inline
from ntdeap.kernels.lanes import activate, load_at, spread, store_at
from ntdeap.kernels.layout import INPUT, PI, SIGMA
from ntdeap.kernels.powers import raise_block
from ntdeap.kernels.program import Tape, row_address


@inline
def _load_operand(program: Tape, link: int, block: int, ahead: int) -> Any:
    operand = program.operands[link]
    return load_at(operand.address + block * operand.stride + ahead * operand.pitch, program.values)


@inline
def raw_value(program: Tape, node: int, block: int) -> Any:
    step = program.steps[np.uintp(node)]
    return load_at(step.address + block * step.stride, program.values)


@inline
def weighted_value(program: Tape, node: int, block: int) -> Any:
    """What a node passes to its parent."""
    return weighted_ahead(program, node, block, 0)


@inline
def weighted_ahead(program: Tape, node: int, block: int, ahead: int) -> Any:
    """The same on block `block + ahead`, of the strip that starts at `block`."""
    step = program.steps[np.uintp(node)]
    return _load_operand(program, step.link, block, ahead) * step.gain + step.shift * step.gain


@inline
def slope_address(program: Tape, address: int) -> int:
    return address + row_address(program.slopes, 0) - row_address(program.values, 0)


@inline
def log_address(program: Tape, address: int) -> int:
    return address + row_address(program.logs, 0) - row_address(program.values, 0)


@inline
def forward(program: Tape, n_units: int, block: int, with_slopes: bool) -> None:
    """Compute the first `n_units` of `program.units` on one block."""
    forward_strip(program, n_units, block, 1, with_slopes)


@hot
def forward_strip(program: Tape, n_units: int, block: int, count: int, with_slopes: bool) -> None:
    """The same on `count` blocks, at most a `STRIP`. Slopes can be kept for a lone block only."""
    like, coefficients = program.values, program.coefficients
    for position in range(n_units):
        step = program.steps[np.uintp(program.units[position])]
        address, pitch = step.address + block * step.stride, program.operands[step.link].pitch
        first, last, offset = np.uintp(step.first), np.uintp(step.last), spread(step.offset, like)
        if step.kind == SIGMA:
            for ahead in range(count):
                net = offset
                for link in range(first, last):
                    net += _load_operand(program, link, block, ahead) * coefficients[link]
                store_at(address + ahead * pitch, net)
        elif step.kind == PI:
            factor = spread(step.factor, like)
            for ahead in range(count):
                net = factor
                for link in range(first, last):
                    net *= _load_operand(program, link, block, ahead) + coefficients[link]
                store_at(address + ahead * pitch, net + offset)
        else:
            for ahead in range(count):
                net = load_at(step.source + (block + ahead) * step.source_stride, like) + step.source_shift
                store_at(address + ahead * pitch, net * step.source_stretch)
        slopes = slope_address(program, address) if with_slopes and step.kind != INPUT else 0
        if step.function:
            activate(step.function, address, slopes, count, pitch)
        if step.raised:
            if slopes and not step.function:
                store_at(slopes, spread(1.0, like))
            free = step.exponent_slot >= 0
            logs = log_address(program, address) if with_slopes and free else 0
            for ahead in range(count):
                raise_block(like, address + ahead * pitch, slopes, logs, step.exponent, step.sign, free)
