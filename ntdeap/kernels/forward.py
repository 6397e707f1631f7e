"""The forward pass of a program over blocks of rows, and the values that it leaves."""

import math
from typing import Any

import numpy as np

from ntdeap.kernels.activations import activate
from ntdeap.kernels.jit import hot, inline
from ntdeap.kernels.lanes import BLOCK, WIDTH, items_at, load, load_at, spread, store, store_at
from ntdeap.kernels.layout import DROP, INPUT, KEEP, PI, PLAIN, SIGMA
from ntdeap.kernels.program import Tape
from ntdeap.kernels.rows import row_address

PART = 2 * WIDTH  # of a block, that is raised at a time; a whole one would not stay in registers
MOST_MULTIPLICATIONS = 6  # beyond this, a logarithm and an exponential are quicker
LARGEST_LOGARITHM, LARGEST_NUMBER = 708.0, 1e308


@inline
def _load_operand(program: Tape, link: int, block: int, ahead: int) -> Any:
    operand = program.operands[link]
    return load_at(operand.address + block * operand.stride + ahead * operand.pitch, program.values)


@inline
def raw_value(program: Tape, node: int, block: int) -> Any:
    step = program.steps[np.uintp(node)]
    return load_at(step.address + block * step.stride, program.values)


@inline
def weighted_value(program: Tape, node: int, block: int, ahead: int = 0) -> Any:
    """What a node passes to its parent on block `block + ahead`, of the strip that starts at `block`."""
    step = program.steps[np.uintp(node)]
    return _load_operand(program, step.link, block, ahead) * step.gain + step.shift * step.gain


@inline
def twin_address(program: Tape, address: int, buffer: Any) -> int:
    """The place in `program.slopes` or `program.logs` that goes with an address in `program.values`."""
    return address + row_address(buffer, 0) - row_address(program.values, 0)


@hot
def forward(program: Tape, n_units: int, block: int, with_slopes: bool, count: int = 1) -> None:
    """Compute the first `n_units` of `program.units` on `count` blocks: up to `STRIP`, or 1 with slopes."""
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
        slopes = twin_address(program, address, program.slopes) if with_slopes and step.kind != INPUT else 0
        if step.function:
            activate(step.function, address, slopes, count, pitch)
        if step.raised:
            if slopes and not step.function:
                store_at(slopes, spread(1.0, like))
            logs = twin_address(program, address, program.logs) * (with_slopes and step.exponent_slot >= 0)
            for ahead in range(count):
                _raise_block(like, step, address + ahead * pitch, slopes, logs)


@hot
def _raise_block(like: Any, step: Any, values: int, slopes: int, logs: int) -> None:
    """Raise the block at the address `values` to a step's exponent, in the precision of the buffer `like`.

    The block at `slopes` is multiplied by the derivative by the base, and the block at `logs` gets the
    derivative by a free exponent. An address of 0 asks for neither.
    """
    exponent, sign, free = step.exponent, step.sign, step.exponent_slot >= 0
    whole = exponent == math.floor(exponent)
    odd = sign == KEEP or (sign == PLAIN and exponent % 2 == 1)
    if_negative = -1.0 if odd else 1.0 if whole or sign == DROP else math.nan
    if_zero = 0.0 if exponent > 0 or (sign == KEEP and not exponent) else math.inf if exponent else 1.0
    by_roots = not free and 2 * exponent % 1 == 0 and abs(exponent) <= MOST_MULTIPLICATIONS
    bases, by_base = items_at(values, like, PART), items_at(slopes, like, PART)
    for part in range(BLOCK // PART):
        base = load(bases, part)
        size = logarithm = np.abs(base)
        if by_roots:
            power = spread(1.0, bases) if whole else np.sqrt(size)
            for _ in range(int(abs(exponent))):
                power *= size
            power = 1 / power if exponent < 0 else power
        else:
            logarithm = np.log(size)
            power = np.where(exponent * logarithm > LARGEST_LOGARITHM, math.inf, np.exp(exponent * logarithm))
            power = np.where(size > LARGEST_NUMBER, 1 / if_zero, power)
        power = np.where(size <= 0, if_zero, np.where(base < 0, power * if_negative, power))
        store(bases, part, power)
        if logs:
            store(items_at(logs, like, PART), part, np.where(size <= 0, 0.0, power * logarithm))
        if slopes:
            slope = np.where(size <= 0, 1.0 if exponent == 1 and odd else 0.0, exponent * power / base)
            store(by_base, part, load(by_base, part) * slope)
