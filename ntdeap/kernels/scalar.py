"""A tree on one row, for callers such as simulations, whose next row depends on this one's outputs.

A program is one buffer: a `HEADER`, each output's centre and scale, each activation's key and address, and
the flat tree. Nothing is compiled for a tree.
"""

import struct
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types

from ntdeap.kernels.jit import cached, helper
from ntdeap.kernels.lanes import WIDTH, caller, instruction, items_at, spread, store
from ntdeap.kernels.layout import IDENTITY, INPUT, KEEP, NODE, PI, PLAIN, SIGMA
from ntdeap.kernels.plugin_code import Function, address_of, compiled_address

HEADER = struct.Struct("=4q")  # the numbers of inputs, outputs, activations and nodes
_HEADER_SIZE = HEADER.size
_ACTIVATION = types.float64(types.float64)
_activate = caller(_ACTIVATION)


@instruction(lambda count: types.intp(types.intp))
def _on_stack(builder: Any, count: Any) -> Any:
    """The address of room for `count` numbers until the function returns, so threads can share a program."""
    return builder.ptrtoint(builder.alloca(ir.DoubleType(), count), count.type)


@helper
def _interpret(program: int, numbers: Any) -> None:
    """`numbers` holds the inputs, and gets the outputs after them. The tree must have been checked."""
    header = items_at(program, np.int64, 1)
    n_inputs, n_outputs, n_functions, n_nodes = header[0], header[1], header[2], header[3]
    program += _HEADER_SIZE
    scaling = numba.carray(items_at(program, np.float64, 1), (n_outputs, 2))
    functions = numba.carray(items_at(program + 16 * n_outputs, np.int64, 1), (n_functions, 2))
    nodes = numba.carray(items_at(program + 16 * (n_outputs + n_functions), NODE, 1), n_nodes)
    stack, depth = items_at(_on_stack(n_nodes), np.float64, 1), 0
    for index in range(n_nodes - 1, -1, -1):
        node = nodes[index]
        if node.kind == INPUT:
            value = (numbers[node.label] - node.bias) / node.scale
        else:
            value = 1.0 if node.kind == PI else 0.0
            for _ in range(node.arity):
                depth -= 1
                value = value + stack[depth] if node.kind == SIGMA else value * stack[depth]
            value += node.bias
            for row in range(n_functions if node.label != IDENTITY else 0):
                if functions[row, 0] == node.label:
                    value = _activate(functions[row, 1], value)
        if node.exponent != 1 or node.sign != PLAIN:
            size = (value if node.sign == PLAIN else abs(value)) ** node.exponent
            value = size * np.sign(value) if node.sign == KEEP else size
        stack[depth] = node.weight * value
        depth += 1
    for k in range(n_outputs):
        numbers[n_inputs + k] = scaling[k, 0] + scaling[k, 1] * stack[n_outputs - 1 - k]


@cached
@numba.njit(error_model="numpy")
def run_on_buffer(program: int, buffer: Any) -> None:
    """For Python. It keeps the interpreter lock, which costs more to release than a tree does to run."""
    _interpret(program, np.frombuffer(buffer, np.float64))


@cached
@numba.njit(error_model="numpy")
def run_on_rows(program: int, table: Any) -> None:
    """Each row of `table` holds inputs, and gets the outputs after them."""
    for row in range(len(table)):
        _interpret(program, table[row])


@cached
@numba.njit(error_model="numpy", no_cpython_wrapper=True)
def _run_on_pointer(program: int, numbers: Any) -> None:
    _interpret(program, numbers)


@cache
def interpreter_address() -> int:
    """Of the C function `void run(intptr_t program, double *numbers)`, for a user's compiled code."""
    return compiled_address(_run_on_pointer, types.void(types.intp, types.CPointer(types.float64)))


def compile_scalar_activation(value: Function) -> int:
    """The address of the C function `double value(double)`."""
    # Vectors come second, for the likes of `np.where`, which makes an array of a scalar.
    return address_of(_on_one_number, (value,), np.float64, _ACTIVATION, widths=(1, WIDTH))


def _on_one_number(value: Function, dtype: type, width: int) -> Function:
    def activation(net: float) -> float:
        room = _on_stack(width)
        nets = items_at(room, dtype, width)
        store(nets, 0, value(spread(net, nets)))
        return items_at(room, dtype, 1)[0]

    return activation
