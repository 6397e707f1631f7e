"""A model's formula as a reader sees it, ready for any notation."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.errors import NtdeapError, require_count
from ntdeap.export.textbook.algebra import Algebra
from ntdeap.export.textbook.layout import Part, in_order, lay_out
from ntdeap.export.textbook.numeric import slopes_of, values_of
from ntdeap.export.textbook.stated import parts_of
from ntdeap.export.walk import Notation, expressions, guarded
from ntdeap.model.fitted import Model
from ntdeap.trees import Input

DIGITS, ALL_DIGITS = 6, 17
TYPED_DIGITS = 12  # a fixed number this short was typed, and is printed whole
PROBES = 64  # points within the ranges, at which cancellation is measured
Digits = int | Sequence[int] | None


class Printed:
    """The form that a model's statement has, or else its shortest equal form, within its stated bounds.

    Args:
        model: The model.
        clamps: Whether the activations `log` and `exp` show their limits.
        order: The inputs' names in the order in which to print them; by default the model's.
    """

    def __init__(self, model: Model, clamps: bool = True, order: Sequence[str] = ()) -> None:
        self.model = model
        self.ranges = _ranges(model)
        self.deserved: dict[Part, int] = {}
        if (statement := model.statement) and statement.formulas and clamps:
            self.outputs, named = parts_of(statement.template, [c.value for c in statement.constants])
            self.deserved = {part: c.digits for part, c in zip(named, statement.constants, strict=True)}
        else:
            places = {name: k for k, name in enumerate(order or model.input_names)}
            widths = ((self.ranges[1] - self.ranges[0]) / 2).tolist()
            algebra = Algebra(widths, [places[name] for name in model.input_names], clamps)
            self.outputs = lay_out([algebra.shortest(terms) for terms in expressions(model, algebra)])
        self.parts = in_order(self.outputs)
        self.fitted = [part for part in self.parts if part.kind == "fitted"]

    @property
    def constants(self) -> list[float]:
        """The fitted numbers from left to right, each with the sign that stands before it."""
        return [part.value for part in self.fitted]

    def slopes(self, inputs: Floats) -> Floats:
        """The derivatives by the `constants`, of shape (rows, outputs, constants), at `Model.inputs`."""
        slopes = np.zeros((len(inputs), len(self.outputs), len(self.fitted)))
        with np.errstate(all="ignore"):
            values = values_of(self.parts, {k: inputs[:, k] for k in self.model.used_inputs}, len(inputs))
            for k, output in enumerate(self.outputs):
                by_part: dict[Part, Any] = {output: 1.0}
                for part in reversed(in_order([output])):
                    for operand, slope in slopes_of(part, values):
                        by_part[operand] = by_part.get(operand, 0.0) + by_part[part] * slope
                for j, part in enumerate(self.fitted):
                    slopes[:, k, j] = math.copysign(1, part.value) * by_part.get(part, 0.0)
        return slopes

    def rounded(self, digits: Digits = None) -> dict[Part, float]:
        """The magnitude to print for each number.

        Args:
            digits: Significant digits, to which those are added that a number loses by cancellation; or
                the exact count for each of the `constants`.
        """
        given = self.deserved if digits is None else {}
        if isinstance(digits, Sequence):
            if len(digits) != len(self.fitted):
                raise NtdeapError(f"digits has {len(digits)} counts for {len(self.fitted)} constants")
            given, digits = dict(zip(self.fitted, digits, strict=True)), None
        digits = DIGITS if digits is None else digits
        for count in digits, *given.values():
            require_count("digits", count, 1, ALL_DIGITS)
        magnitudes = {}
        for part in (part for part in self.parts if part.kind in ("fixed", "fitted")):
            magnitude = abs(part.value)
            if part.kind == "fitted" or _round(magnitude, TYPED_DIGITS) != magnitude:
                magnitude = _round(magnitude, given.get(part) or digits + self.lost_digits[part])
            magnitudes[part] = magnitude
        return magnitudes

    @cached_property
    def lost_digits(self) -> dict[Part, int]:
        """For each part, the digits by which its rounding grows on the way to the output's spread."""
        used, ranges = self.model.used_inputs, self.ranges
        shares = np.random.default_rng(0).random((len(used), PROBES))
        columns = {
            k: ranges[0, k] + s * (ranges[1, k] - ranges[0, k]) for k, s in zip(used, shares, strict=True)
        }
        gains = dict.fromkeys(self.parts, 0.0)
        with np.errstate(all="ignore"):
            values = values_of(self.parts, columns, PROBES)
            for k, output in enumerate(self.outputs):
                size = _typical(values[output])
                gains[output] = max(gains[output], size / self._spread(k, values[output]), 1.0)
            for part in (part for part in reversed(self.parts) if part.operands):
                size = _typical(values[part])
                for operand, slope in slopes_of(part, values):
                    gain = _typical(slope * values[operand]) / size if size else 1.0
                    # A function may be flat at every probe, and steep between them.
                    gain = gain if part.kind == "sum" else max(gain, 1.0)
                    gains[operand] = max(gains[operand], min(gains[part] * gain, 10.0**ALL_DIGITS))
        return {part: int(math.log10(max(gain, 1.0))) for part, gain in gains.items()}

    def _spread(self, k: int, values: Floats) -> float:
        """How far an output varies. Over the box, collinear inputs move it far more than in any row."""
        finite = values[np.isfinite(values)]
        spreads = [float(np.ptp(finite))] if len(finite) else []
        if self.model.output_ranges is not None:
            spreads.append(float(np.ptp(self.model.output_ranges[:, k])))
        elif self.model.tree[0].scales[k] != 1:
            spreads.append(4 * abs(self.model.tree[0].scales[k]))  # two deviations on each side
        return min((spread for spread in spreads if spread > 0), default=math.inf)

    def write(self, notation: Notation, magnitudes: Mapping[Part, float] | None = None) -> list[Any]:
        """One expression for each output, with the `rounded` magnitudes or else the full ones."""
        sides = write_parts(self.outputs, notation, magnitudes)
        return guarded(self.model, notation, sides) if self.model.states_bounds else sides


def write_parts(
    outputs: Sequence[Part], notation: Notation, magnitudes: Mapping[Part, float] | None = None
) -> list[Any]:
    written: dict[Part, Any] = {}
    for part in in_order(outputs):
        operands = [written[operand] for operand in part.operands]
        match part.kind:
            case "input":
                written[part] = notation.input(part.value)
            case "fixed" | "fitted":
                magnitude = abs(part.value) if magnitudes is None else magnitudes[part]
                written[part] = notation.number(magnitude, part.kind == "fitted")
            case "pi":
                written[part] = notation.pi()
            case "sum":
                written[part] = notation.sum(operands)
            case "negate":
                written[part] = notation.negate(*operands)
            case "call" if part.value == "signed_power":
                written[part] = notation.signed_power(*operands)
            case "call":
                written[part] = notation.call(part.value, *operands)
            case "activation":
                written[part] = notation.activate(part.value, *operands)
            case operator:
                written[part] = notation.operate(operator, *operands)
    return [written[output] for output in outputs]


def _ranges(model: Model) -> Floats:
    """Each input's training range, or for want of that its centre give or take two scales."""
    if model.input_ranges is not None:
        return np.asarray(model.input_ranges, dtype=float)
    ranges = np.zeros((2, len(model.input_names)))
    for leaf in (node for node in model.tree if isinstance(node, Input)):
        ranges[:, leaf.index] = leaf.centre - 2 * leaf.scale, leaf.centre + 2 * leaf.scale
    return ranges


def _round(magnitude: float, digits: int) -> float:
    return float(f"{magnitude:.{min(digits, ALL_DIGITS)}g}")


def _typical(values: Floats) -> float:
    """The upper quartile of the finite magnitudes, which a pole among the probes does not move."""
    sizes = np.sort(np.abs(values[np.isfinite(values)]))
    return float(sizes[3 * len(sizes) // 4]) if len(sizes) else 0.0
