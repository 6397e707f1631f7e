"""The conformance check for losses, which `ntdeap.testing` offers."""

import ctypes
from typing import Any

import numpy as np

from ntdeap.core.loss import Floats, Loss
from ntdeap.core.registry import load_loss
from ntdeap.errors import NtdeapError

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
    trial = _Trial(loss.for_targets(column), outputs.ravel(), np.repeat(column, outputs.shape[1]))
    with np.errstate(all="ignore"):
        trial.check_value()
        trial.check_derivatives()
        trial.check_scaling()
        for dtype, tolerance in KERNEL_TOLERANCES.items():
            trial.check_kernel(dtype, tolerance)


def is_slope(slopes: Floats, sides: list[Floats], rounding: Floats) -> Any:
    """At a kink, any slope between the one on the left and the one on the right will do."""
    off = np.abs(slopes - np.clip(slopes, np.minimum(*sides), np.maximum(*sides)))
    return np.isfinite(slopes) & (off <= 1e-5 * (1 + np.abs(slopes)) + rounding)


class _Trial:
    def __init__(self, loss: Loss, outputs: Floats, targets: Floats) -> None:
        self.loss, self.outputs, self.targets = loss, outputs, targets

    def call(self, function: Any, shift: Any = 0.0, targets_shift: float = 0.0, scale: float = 1.0) -> Floats:
        parameter = self.loss.parameter * scale**self.loss.parameter_power
        try:
            result = function(scale * self.outputs + shift, scale * self.targets + targets_shift, parameter)
            return np.broadcast_to(np.asarray(result, np.float64), self.outputs.shape)
        except (TypeError, ValueError) as error:
            raise AssertionError(
                "its functions must take arrays of predictions and of targets, and a parameter; "
                f"use numpy calls, and np.where for cases: {error}"
            ) from error

    def require(self, holds: Any, fault: str) -> None:
        if not holds.all():
            at = np.argmin(holds)
            raise AssertionError(
                f"{fault} at prediction {self.outputs[at]:g} and target {self.targets[at]:g}"
            )

    def check_value(self) -> None:
        self.require(np.isfinite(self.call(self.loss.value)), "its value is not finite")
        if self.loss.noise_power is not None:  # the choice of model takes the logarithm of its mean
            self.require(self.loss.by_row(self.outputs, self.targets) >= 0, "its value is negative")

    def check_derivatives(self) -> None:
        loss, step = self.loss, 1e-7 * np.maximum(np.abs(self.outputs), 0.01)
        if loss.slope:
            values, slopes = self.call(loss.value), self.call(loss.slope)
            sides = [(self.call(loss.value, sign * step) - values) / (sign * step) for sign in (-1, 1)]
            holds = is_slope(slopes, sides, 1e-14 * np.abs(values) / step)
            self.require(holds, "its slope is not the derivative of its value")
        if loss.curvature:
            curvatures = self.call(loss.curvature)
            positive = curvatures >= 0 if loss.classifies else curvatures > 0
            self.require(positive & np.isfinite(curvatures), "its curvature is not a positive number")

    def check_scaling(self) -> None:
        loss, values = self.loss, self.call(self.loss.value)
        if loss.centred:
            shifted = self.call(loss.value, 4.0, 4.0)
            self.require(np.isclose(shifted, values), "it says `centred`, but a shift changes its value")
        if loss.unit_power is not None:
            scaled = self.call(loss.value, scale=4.0) / 4.0**loss.unit_power
            self.require(np.isclose(scaled, values), "it does not scale as its `unit_power` says")

    def check_kernel(self, dtype: type, tolerance: float) -> None:
        from ntdeap.core.functions import compiled_loss
        from ntdeap.kernels import layout
        from ntdeap.kernels.lanes import BLOCK

        loss = self.loss
        try:
            compiled = compiled_loss(loss, (np.zeros(1), np.ones(1)), dtype)
        except NtdeapError as error:
            raise AssertionError("numba cannot compile it; write it as functions of numpy calls") from error
        if not compiled.address:  # the kernels' own squared loss
            return
        call = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_double, ctypes.c_double)(compiled.address)
        blocks: Any = np.zeros((-(-len(self.outputs) // BLOCK), layout.N_LOSS_TERMS, BLOCK), dtype)
        for row, values in (layout.PREDICTION, self.outputs), (layout.TARGET, self.targets):
            blocks[:, row] = np.resize(values, (len(blocks), BLOCK))
        for block in blocks:
            for span in 0.0, 1.0:
                call(block.ctypes.data, loss.parameter, span)
        for name, row in ("value", layout.COST), ("slope", layout.SLOPE), ("curvature", layout.CURVATURE):
            if function := getattr(loss, name):
                found = blocks[:, row].ravel()[: len(self.outputs)]
                close = np.isclose(found, self.call(function), rtol=tolerance, atol=tolerance)
                self.require(close, f"its {name} differs between Python and the {dtype.__name__} kernels")
