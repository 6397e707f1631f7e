"""The conformance check for losses, which `ntdeap.testing` offers."""

import ctypes
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from ntdeap.core.loss import Floats, Loss
from ntdeap.core.registry import load_loss
from ntdeap.errors import NtdeapError
from ntdeap.kernels.layout import COST, CURVATURE, N_LOSS_TERMS, PREDICTION, SLOPE, TARGET

# All are exact in float32. The first set of targets that suits the loss is used.
TARGETS = ([-6, -0.5, 0, 1, 20], [0, 0.25, 1, 3, 20], [0.25, 1, 3, 20], [0, 1], [-1, 1], [0.125, 0.5, 0.875])
ERRORS = np.array([0, 1 / 256, 1 / 16, 0.375, 1, 2.5, 7, 30])
KERNEL_TOLERANCES = {np.float64: 1e-9, np.float32: 1e-4}


def check_loss(loss: Loss | str, targets: Any = None, **options: Any) -> None:
    """Its value, slope, curvature and declared scaling agree, in Python and in the kernels.

    Args:
        loss: A `Loss`, or a plugin's name.
        targets: A few targets to try it on, where its `requirement` is unusual.
        options: The plugin's.

    Example:
        >>> ntdeap.testing.check_loss("quantile", level=0.9)
    """
    loss = load_loss(loss, **options) if isinstance(loss, str) else loss
    for values in TARGETS if targets is None else [targets]:
        column = np.array(values, np.float32).astype(np.float64)[:, None]
        if not (loss.requirement and loss.requirement(column)):
            break
    else:
        raise AssertionError("no targets tried meet its requirement; give some as `targets`")
    outputs = column + np.concatenate([-ERRORS, ERRORS])
    loss, outputs, targets = loss.for_targets(column), outputs.ravel(), np.repeat(column, outputs.shape[1])

    def call(function: Any, shift: Any = 0.0, targets_shift: float = 0.0, scale: float = 1.0) -> Floats:
        parameter = loss.parameter * scale**loss.parameter_power
        try:
            result = function(scale * outputs + shift, scale * targets + targets_shift, parameter)
            return np.broadcast_to(np.asarray(result, np.float64), outputs.shape)
        except (TypeError, ValueError) as error:
            raise AssertionError(
                "its functions must take arrays of predictions and of targets, and a parameter; "
                f"use numpy calls, and np.where for cases: {error}"
            ) from error

    with np.errstate(all="ignore"):
        for holds, fault in _conditions(loss, outputs, targets, call):
            if not holds.all():
                at = np.argmin(holds)
                raise AssertionError(f"{fault} at prediction {outputs[at]:g} and target {targets[at]:g}")


def is_slope(slopes: Floats, sides: list[Floats], rounding: Floats) -> Any:
    """At a kink, any slope between the one on the left and the one on the right will do."""
    off = np.abs(slopes - np.clip(slopes, np.minimum(*sides), np.maximum(*sides)))
    return np.isfinite(slopes) & (off <= 1e-5 * (1 + np.abs(slopes)) + rounding)


def _conditions(loss: Loss, outputs: Floats, targets: Floats, call: Any) -> Iterator[tuple[Any, str]]:
    """For each condition in turn, the points where it holds, and the fault where it does not."""
    values = call(loss.value)
    yield np.isfinite(values), "its value is not finite"
    if loss.noise_power is not None:  # the choice of model takes the logarithm of its mean
        yield loss.by_row(outputs, targets) >= 0, "its value is negative"
    if loss.slope:
        step = 1e-7 * np.maximum(np.abs(outputs), 0.01)
        sides = [(call(loss.value, sign * step) - values) / (sign * step) for sign in (-1, 1)]
        holds = is_slope(call(loss.slope), sides, 1e-14 * np.abs(values) / step)
        yield holds, "its slope is not the derivative of its value"
    if loss.curvature:
        curvatures = call(loss.curvature)
        positive = curvatures >= 0 if loss.classifies else curvatures > 0
        yield positive & np.isfinite(curvatures), "its curvature is not a positive number"
    if loss.centred:
        shifted = call(loss.value, 4.0, 4.0)
        yield np.isclose(shifted, values), "it says `centred`, but a shift changes its value"
    if loss.unit_power is not None:
        scaled = call(loss.value, scale=4.0) / 4.0**loss.unit_power
        yield np.isclose(scaled, values), "it does not scale as its `unit_power` says"
    for dtype, tolerance in KERNEL_TOLERANCES.items():
        for name, found in _in_kernels(loss, outputs, targets, dtype).items():
            if function := getattr(loss, name):
                close = np.isclose(found, call(function), rtol=tolerance, atol=tolerance)
                yield close, f"its {name} differs between Python and the {dtype.__name__} kernels"


def _in_kernels(loss: Loss, outputs: Floats, targets: Floats, dtype: type) -> dict[str, Floats]:
    from ntdeap.core.functions import compiled_loss
    from ntdeap.kernels.lanes import BLOCK

    try:
        compiled = compiled_loss(loss, (np.zeros(1), np.ones(1)), dtype)
    except NtdeapError as error:
        raise AssertionError("numba cannot compile it; write it as functions of numpy calls") from error
    if not compiled.address:  # the kernels' own squared loss
        return {}
    call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_double, ctypes.c_double)(compiled.address)
    blocks: Any = np.zeros((-(-len(outputs) // BLOCK), N_LOSS_TERMS, BLOCK), dtype)
    for row, values in (PREDICTION, outputs), (TARGET, targets):
        blocks[:, row] = np.resize(values, (len(blocks), BLOCK))
    for block, span in product(blocks, (0.0, 1.0)):
        call(block.ctypes.data, loss.parameter, span)
    rows = {"value": COST, "slope": SLOPE, "curvature": CURVATURE}
    return {name: blocks[:, row].ravel()[: len(outputs)] for name, row in rows.items()}
