"""How kernels find compiled activations and losses."""

import numpy as np
from numba.core.errors import NumbaError

from ntdeap.core.loss import Loss
from ntdeap.core.registry import load_activation, load_loss
from ntdeap.core.scaling import Scaling
from ntdeap.errors import NtdeapError
from ntdeap.kernels.activations import compile_activation
from ntdeap.kernels.losses import compile_loss
from ntdeap.kernels.rows import SQUARED, CompiledLoss
from ntdeap.trees.nodes import remember_activation


def function_table(names: tuple[str, ...], dtype: type) -> np.ndarray:
    """`Rows.functions` for the named activations. Identity needs no entry."""
    activations = [(name, load_activation(name)) for name in names if name != "identity"]
    table = np.empty((len(activations), 3), np.int64)
    for row, (name, activation) in zip(table, activations, strict=True):
        try:
            address = compile_activation(activation.value, activation.slope, dtype)
        except (NumbaError, TypeError) as error:
            raise NtdeapError(
                f"activation {name!r} is not a Python function that numba can compile"
            ) from error
        row[:] = remember_activation(name), address, activation.slope is not None
    return table


def compiled_loss(loss: Loss, target_scaling: Scaling, dtype: type) -> CompiledLoss:
    """`Rows.loss` for targets that were scaled by `target_scaling`."""
    if loss == load_loss("squared"):
        return SQUARED
    centres, scales = target_scaling
    if loss.unit_power is None and (scales != 1).any():
        raise NtdeapError(f"{loss} loss does not allow a scaled target")
    if callable(loss.parameter):
        raise NtdeapError(f"{loss} loss takes its parameter from the targets; call its `for_targets` first")
    # The softmax brings all the curvature that its loss needs.
    curvature = loss.curvature or ((lambda p, y, _: 0.0) if loss.classifies else None)
    try:
        address = compile_loss(loss.value, loss.slope, curvature, dtype)
    except (NumbaError, TypeError) as error:
        raise NtdeapError(f"{loss} loss is not made of Python functions that numba can compile") from error
    shifts = np.zeros_like(centres) if loss.centred else centres / scales
    constants = np.column_stack([loss.parameter / scales**loss.parameter_power, shifts])
    return CompiledLoss(address, loss.classifies, loss.slope is not None, curvature is not None, constants)
