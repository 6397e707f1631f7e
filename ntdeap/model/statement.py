"""A model's formula with named constants, their standard errors, and the noise about its predictions."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate
from ntdeap.algebra.parser import parse
from ntdeap.core.loss import Floats
from ntdeap.errors import NtdeapError, require_count, require_number
from ntdeap.files.json_checks import FLAG, LIST, NULL, NUMBER, OBJECT, TEXT, WHOLE, checked, fields, within
from ntdeap.templates.template import Template, resolve
from ntdeap.trees import NeuralTree

SECTION = "statement"
HIGHEST_LEVEL = 0.9999
SCORES = np.linspace(-4, 4, 33)  # the standard normal's quantiles, at which those of the noise are kept
INPUT_SHARES = (np.arange(20) + 0.5) / 20  # at which an input's quantiles are kept
BLOCK_CELLS = 2**21  # of slopes, held at one time

_FIELDS = {
    "checksum": WHOLE,
    "formulas": LIST,
    "searched": FLAG,
    "constants": LIST,
    "spread": LIST,
    "noise": LIST,
}
_CONSTANT = {"name": TEXT, "value": NUMBER, "std_error": NUMBER + NULL, "digits": WHOLE}


class Constant(NamedTuple):
    """A fitted number, and how many digits it deserves. `std_error` is infinite if the rows cannot tell."""

    name: str
    value: float
    std_error: float
    digits: int

    def texts(self) -> tuple[str, str]:
        """The value and its standard error as a paper would give them, as in 212.7 and 6.9."""
        error = _significant(self.std_error, 2) if math.isfinite(self.std_error) else "not determined"
        return _significant(self.value, self.digits), error


def _significant(value: float, digits: int) -> str:
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    if not -5 < int(exponent) < 6:
        return f"{mantissa}e{int(exponent)}"
    return f"{float(f'{mantissa}e{exponent}'):.{max(digits - 1 - int(exponent), 0)}f}" if value else "0"


class Noise(NamedTuple):
    """How one output's rows scatter about a prediction. Between knots, both parts are interpolated.

    `scales` has the noise's deviation at each of the predictions `knots`; beyond the last, it grows as the
    prediction to the power `growth`. `quantiles` has a row for each of the predictions `centres`: the
    quantiles of the scaled errors at `SCORES`.
    """

    knots: Floats
    scales: Floats
    growth: float
    centres: Floats
    quantiles: Floats

    def scale(self, predictions: Floats) -> Floats:
        scales = np.interp(predictions, self.knots, self.scales)
        return scales * np.maximum(predictions / self.knots[-1], 1) ** self.growth if self.growth else scales

    def quantile(self, predictions: Floats, probability: float) -> Floats:
        score = NormalDist().inv_cdf(probability)
        return np.interp(predictions, self.centres, [np.interp(score, SCORES, row) for row in self.quantiles])


@dataclass(frozen=True, eq=False)
class Statement:
    """What a fit can say of its model.

    Args:
        formulas: For each output, the right side with the constants' names. Empty if there are too many.
        constants: In the order in which they first stand in the formulas.
        searched: Whether the search chose any of the form.
        spread: Takes a prediction's slopes by the constants to a vector as long as its standard error.
        noise: One for each output; none for a classifier, or if no row is left to show the noise.
        input_names: The model's.
        input_quantiles: By name, what an input that is blank might have been.
    """

    formulas: tuple[str, ...]
    constants: tuple[Constant, ...]
    searched: bool
    spread: Floats
    noise: tuple[Noise, ...]
    input_names: tuple[str, ...]
    input_quantiles: Mapping[str, Floats]

    @property
    def caveat(self) -> str:
        """What the standard errors assume."""
        if self.searched:
            return (
                "The standard errors take this form as given. The search chose it from the same rows, "
                "so the true uncertainty is larger."
            )
        return "The standard errors take the template as true and the rows as independent."

    @cached_property
    def template(self) -> Template:
        known = {name: Expression("input", (), k) for k, name in enumerate(self.input_names)}
        known |= {constant.name: Expression("constant", (), k) for k, constant in enumerate(self.constants)}
        with within(f"the model's {SECTION}"):
            found = resolve([parse(text) for text in self.formulas], known)
            if found.constants or found.free_parts:
                raise NtdeapError("its formulas have a name that is neither an input nor a constant")
        return Template(found.sides, tuple(constant.name for constant in self.constants))

    def interval(self, inputs: Floats, predictions: Floats, level: float) -> tuple[Floats, Floats]:
        """The lower and upper ends for `predictions` of shape (rows, outputs), in that shape."""
        require_number("level", level, 0.01, HIGHEST_LEVEL)
        if not self.noise:
            raise NtdeapError("the model has as many constants as it had rows, so its noise is unknown")
        doubts, ends = self._doubts(inputs), np.empty((2, *predictions.shape))
        for k, noise in enumerate(self.noise):
            widths = np.hypot(noise.scale(predictions[:, k]), doubts[k])
            for side, probability in enumerate([(1 - level) / 2, (1 + level) / 2]):
                ends[side, :, k] = predictions[:, k] + widths * noise.quantile(predictions[:, k], probability)
        return ends[0], ends[1]

    def _doubts(self, inputs: Floats) -> Floats:
        """The standard error of each output's predictions."""
        doubts, count = np.zeros((len(self.noise), len(inputs))), len(self.constants)
        values = np.array([[constant.value for constant in self.constants]])
        for rows in blocks(len(inputs), count * len(self.noise)) if count else ():
            slopes = evaluate(self.template.terms, inputs[rows], values, range(count))[1][0]
            doubts[:, rows] = np.linalg.norm(self.spread @ slopes, axis=0).reshape(len(self.noise), -1)
        return doubts

    def to_json(self, tree: NeuralTree) -> dict[str, Any]:
        """The section of a model with that tree."""
        return {
            "checksum": checksum(tree),
            "formulas": list(self.formulas),
            "searched": self.searched,
            "constants": [
                c._asdict() | ({"std_error": None} if math.isinf(c.std_error) else {}) for c in self.constants
            ],
            "spread": self.spread.tolist(),
            "noise": [
                {k: np.asarray(v).tolist() for k, v in noise._asdict().items()} for noise in self.noise
            ],
            "input_quantiles": {name: values.tolist() for name, values in self.input_quantiles.items()},
        }


def blocks(n_rows: int, width: int) -> list[slice]:
    size = max(BLOCK_CELLS // max(width, 1), 1)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def checksum(tree: NeuralTree) -> int:
    """Ties a statement to its tree, since a front's members and edited copies share a model's sections."""
    keys = "arity", "weight", "bias", "exponent"
    numbers = [getattr(node, key, 0) for node in tree for key in keys] + [*tree[0].centres, *tree[0].scales]
    return zlib.crc32((np.array(numbers, dtype="<f8") + 0).tobytes())


def read_statement(section: Any, tree: NeuralTree, input_names: tuple[str, ...]) -> Statement | None:
    """The checked statement in a model's section; None if there is none, or it is another tree's."""
    if not isinstance(section, dict) or section.get("checksum") != checksum(tree):
        return None
    with within(f"the model's {SECTION}"):
        _, formulas, searched, entries, spread, noise = fields(section, _FIELDS).values()
        constants = tuple(map(_read_constant, entries))
        if {len(formulas), len(noise)} - {0, len(tree[0].names)} or (constants and not formulas):
            raise NtdeapError("it needs a formula and a noise for each output")
        formulas = tuple(checked(text, TEXT, "a formula") for text in formulas)
        if not all(text.isprintable() for text in formulas):
            raise NtdeapError("a formula holds a control character")
        spread = _array(spread, "spread", len(constants), len(constants)) if constants else np.empty((0, 0))
        quantiles = {
            name: _array(values, "an input's quantiles", len(INPUT_SHARES))
            for name, values in checked(section.get("input_quantiles", {}), OBJECT, "input_quantiles").items()
        }
        noises = tuple(map(_read_noise, noise))
        return Statement(formulas, constants, searched, spread, noises, input_names, quantiles)


def _read_constant(entry: Any) -> Constant:
    name, value, error, digits = fields(entry, _CONSTANT).values()
    require_count("digits", digits, 1, 17)
    if not name.isprintable():
        raise NtdeapError(f"{name[:40]!r} is not a constant's name")
    return Constant(name, float(value), math.inf if error is None else float(error), digits)


def _read_noise(entry: Any) -> Noise:
    knots, scales, growth, centres, quantiles = fields(
        entry, dict.fromkeys(Noise._fields, LIST) | {"growth": NUMBER}
    ).values()
    require_number("growth", growth, 0, 1)
    return Noise(
        _array(knots, "knots", len(knots)),
        _array(scales, "scales", len(knots)),
        growth,
        _array(centres, "centres", len(centres)),
        _array(quantiles, "quantiles", len(centres), len(SCORES)),
    )


def _array(values: list[Any], name: str, *shape: int) -> Floats:
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.shape != shape or not array.size or not np.isfinite(array).all():
        raise NtdeapError(f"{name} must be numbers, of shape {shape}")
    return array
