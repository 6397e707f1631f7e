"""A model's formula with named constants, their standard errors, and the noise about its predictions."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate
from ntdeap.algebra.parser import parse
from ntdeap.core.loss import Floats
from ntdeap.errors import NtdeapError, require_count, require_number
from ntdeap.files.json_checks import FLAG, LIST, NULL, NUMBER, OBJECT, TEXT, WHOLE, checked, fields, within
from ntdeap.model.document import for_json
from ntdeap.model.estimates import SCORES, Constant, Noise
from ntdeap.model.groups import Groups, fixed_steps, spelt_out
from ntdeap.templates.functions import is_function
from ntdeap.templates.links import restored, transformed
from ntdeap.templates.template import Template, resolve
from ntdeap.trees import NeuralTree

SECTION = "statement"
HIGHEST_LEVEL = 0.9999
INPUT_SHARES = (np.arange(20) + 0.5) / 20  # at which an input's quantiles are kept
BLOCK_CELLS = 2**21  # of slopes, held at one time

_FIELDS = {"formulas": LIST, "searched": FLAG, "constants": LIST, "spread": LIST, "noise": LIST}
_FIELDS |= {"input_quantiles": OBJECT, "root": LIST, "freedom": NUMBER + NULL, "statistics": OBJECT}
_FIELDS |= {"profiles": OBJECT, "left": TEXT, "groups": OBJECT + NULL}
# What an older file may lack.
_ABSENT: dict[str, Any] = {"input_quantiles": {}, "root": [], "freedom": None, "statistics": {}}
_ABSENT |= {"profiles": {}, "left": "", "groups": None}
_GROUPS = dict.fromkeys(Groups._fields, LIST) | {"column": TEXT}
_NOISE = dict.fromkeys(Noise._fields, LIST) | {"growth": NUMBER}
_CONSTANT = {"name": TEXT, "value": NUMBER, "std_error": NUMBER + NULL, "digits": WHOLE}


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
        root: `R` such that `RᵀR` is the constants' covariance. Unlike `spread`, it takes the noise to be what
            the loss or the error bars say.
        freedom: The degrees of freedom of the noise's estimate; infinite if the noise was known.
        statistics: `chi2`, `dof`, `aic` and `bic`, as far as the loss has them; with error bars, `p_value`.
        profiles: By name, the 95% profile interval of each constant whose error is lopsided.
        left: The left side on whose scale the noise lies, with one name for the target; "" if there is none.
        groups: The constants that differ by experiment. In `constants` these have a new level's values.
    """

    formulas: tuple[str, ...]
    constants: tuple[Constant, ...]
    searched: bool
    spread: Floats
    noise: tuple[Noise, ...]
    input_names: tuple[str, ...]
    input_quantiles: Mapping[str, Floats]
    root: Floats
    freedom: float = math.inf
    statistics: Mapping[str, float] = field(default_factory=dict)
    profiles: Mapping[str, Floats] = field(default_factory=dict)
    left: str = ""
    groups: Groups | None = None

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
    def form(self) -> Template:
        """The formulas as they are written: `V[Subject]` is one constant."""
        inputs = {name: Expression("input", (), k) for k, name in enumerate(self.input_names)}
        known = inputs | {c.name: Expression("constant", (), k) for k, c in enumerate(self.constants)}
        with within(f"the model's {SECTION}"):
            found = resolve([parse(text, is_function) for text in self.formulas], known)
            if found.constants or found.free_parts:
                raise NtdeapError("its formulas have a name that is neither an input nor a constant")
            left = resolve([parse(self.left)], inputs) if self.left else None
            if left and (len(left.constants) != 1 or left.free_parts or len(self.formulas) != 1):
                raise NtdeapError("its left side is not a function of the target")
        names, own = tuple(c.name for c in self.constants), self.groups.own if self.groups else ()
        return Template(found.sides, names, own=own, left=left.sides[0] if left else None)

    @cached_property
    def template(self) -> Template:
        """The model's function of its inputs: the `form`, with a term for each level of an experiment."""
        sides = self.form.sides
        if self.groups:
            sides = tuple(spelt_out(side, self.groups.inputs, fixed_steps(self.groups)) for side in sides)
        return Template(sides, self.form.constants)

    @cached_property
    def by_group(self) -> dict[str, tuple[Constant, ...]]:
        """For each experiment's label, the constants that differ, under names such as `V[3]`; or nothing."""
        if not (groups := self.groups):
            return {}
        stems = {k: self.constants[k].name.partition("[")[0] for k in groups.own}
        levels = [self.input_names[k][len(groups.column) + 1 :] for k in groups.inputs]
        return {
            level: tuple(Constant.of(f"{stem}[{level}]", values[k], errors[k]) for k, stem in stems.items())
            for level, values, errors in zip(levels, groups.values, groups.std_errors, strict=False)
        }

    @property
    def correlations(self) -> Floats:
        """Those of the `constants`; NaN for one that is not determined, or that differs by experiment."""
        known = [math.isfinite(c.std_error) and k not in self.form.own for k, c in enumerate(self.constants)]
        with np.errstate(all="ignore"):
            unit = self.root / np.where(known, np.hypot.reduce(self.root, axis=0, initial=0), np.nan)
        return unit.T @ unit

    def band(self, inputs: Floats, predictions: Floats, level: float = 0.95) -> tuple[Floats, Floats]:
        """The confidence band for the curve itself, at each row. Its arguments are those of `interval`."""
        if self.statistics.get("dof", 1) <= 0 and math.isfinite(self.freedom):
            return predictions - np.inf, predictions + np.inf
        widths = _student(self.freedom, level) * self._doubts(inputs, self.root, predictions.shape[1])
        centres, gains = self._on_scale(inputs, predictions)
        return self._ends(inputs, centres, -gains * widths, gains * widths)

    def interval(
        self, inputs: Floats, predictions: Floats, level: float, sigma: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The lower and upper ends for new rows, with the shape of `predictions`: (rows, outputs).

        Args:
            inputs: What `Model.inputs` makes of the rows.
            predictions: What `Model.outputs` does.
            level: The share of such rows that is to lie within.
            sigma: Each row's error bar. By default the noise is that of the training rows.
        """
        require_number("level", level, 0.01, HIGHEST_LEVEL)
        centres, gains = self._on_scale(inputs, predictions)
        if sigma is not None:
            doubts = self._doubts(inputs, self.root, predictions.shape[1]) * _student(self.freedom, level)
            widths = gains * np.hypot(sigma[:, None] * _student(math.inf, level), doubts)
            return self._ends(inputs, centres, -widths, widths)
        if not self.noise:
            raise NtdeapError("the model has as many constants as it had rows, so its noise is unknown")
        doubts = gains * self._doubts(inputs, self.spread, len(self.noise))
        offsets = np.empty((2, *predictions.shape))
        for k, noise in enumerate(self.noise):
            widths = np.hypot(noise.scale(centres[:, k]), doubts[:, k])
            for side, probability in enumerate([(1 - level) / 2, (1 + level) / 2]):
                offsets[side, :, k] = widths * noise.quantile(centres[:, k], probability)
        return self._ends(inputs, centres, *offsets)

    def _on_scale(self, inputs: Floats, predictions: Floats) -> tuple[Floats, Any]:
        """The predictions on the scale of the left side, and how much that stretches them."""
        if not (self.left and self.form.left):
            return predictions, 1.0
        values, slopes = transformed(self.form.left, inputs, predictions[:, 0])
        return values[:, None], np.abs(slopes)[:, None]

    def _ends(self, inputs: Floats, centres: Floats, below: Floats, above: Floats) -> tuple[Floats, Floats]:
        if not (self.left and self.form.left):
            return centres + below, centres + above
        # Points between the ends too, since the way back may turn, as a square does at 0.
        targets = restored(self.form.left, inputs, np.linspace(centres + below, centres + above, 17)[..., 0])
        return np.fmin.reduce(targets)[:, None], np.fmax.reduce(targets)[:, None]

    def _doubts(self, inputs: Floats, root: Floats, n_outputs: int) -> Floats:
        """The standard errors of the predictions, with shape (rows, outputs)."""
        doubts, count = np.zeros((len(inputs), n_outputs)), len(self.constants)
        values = np.array([[constant.value for constant in self.constants]])
        for rows in blocks(len(inputs), count * (count if self.groups else n_outputs)) if count else ():
            if self.groups:
                codes = self.groups.codes(inputs[rows])
                values, root = self.groups.values[codes].T[None], self.groups.roots[codes]
            slopes = evaluate(self.form.terms, inputs[rows], values, range(count))[1][0]
            moves = np.einsum("rsc,cr->sr", root, slopes) if self.groups else root @ slopes
            doubts[rows] = np.linalg.norm(moves, axis=0).reshape(n_outputs, -1).T
        return doubts

    def to_json(self, tree: NeuralTree) -> dict[str, Any]:
        """The section of a model with that tree."""
        section = {key: for_json(getattr(self, key)) for key in _FIELDS}
        if self.groups:  # their positions follow the table's order
            section["groups"]["inputs"] = [self.input_names[k] for k in self.groups.inputs]
        return {"checksum": checksum(tree)} | section


def _student(freedom: float, level: float) -> float:
    from scipy.special import stdtrit

    require_number("level", level, 0.01, HIGHEST_LEVEL)
    return float(stdtrit(freedom, (1 + level) / 2))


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
        found = fields(_ABSENT | section, _FIELDS)
        formulas = found["formulas"] = tuple(checked(text, TEXT, "a formula") for text in found["formulas"])
        count = len(found["constants"])
        if {len(formulas), len(found["noise"])} - {0, len(tree[0].names)} or (count and not formulas):
            raise NtdeapError("it needs a formula and a noise for each output")
        if not all(text.isprintable() for text in formulas):
            raise NtdeapError("a formula holds a control character")
        spread = _array(found["spread"], "spread", count, count) if count else np.empty((0, 0))
        quantiles, profiles = found["input_quantiles"].items(), found["profiles"].items()
        found |= {
            "constants": tuple(map(_read_constant, found["constants"])),
            "spread": spread,
            "noise": tuple(map(_read_noise, found["noise"])),
            "input_quantiles": {k: _array(v, "quantiles", len(INPUT_SHARES)) for k, v in quantiles},
            "root": _array(found["root"], "root", count, count) if found["root"] else spread,
            "freedom": math.inf if found["freedom"] is None else found["freedom"],
            "statistics": {key: checked(value, NUMBER, key) for key, value in found["statistics"].items()},
            "profiles": {k: _array(v, "a profile", 2, null=[-np.inf, np.inf]) for k, v in profiles},
            "groups": found["groups"] and _read_groups(found["groups"], count, input_names),
        }
        return Statement(input_names=input_names, **found)


def _read_groups(entry: Any, count: int, input_names: tuple[str, ...]) -> Groups:
    column, names, own, values, errors, roots = fields(entry, _GROUPS).values()
    places, size = {name: k for k, name in enumerate(input_names)}, len(names) + 1
    if not names or any(checked(name, TEXT, "a level") not in places for name in names):
        raise NtdeapError("a level of its groups is not an input")
    for position in own:
        require_count("the position of a constant", position, 0, count - 1)
    values, roots = _array(values, "values", size, count), _array(roots, "roots", size, count, count)
    errors = _array(errors, "std_errors", size, count, null=np.inf)
    return Groups(column, tuple(places[name] for name in names), tuple(own), values, errors, roots)


def _read_constant(entry: Any) -> Constant:
    name, value, error, digits = fields(entry, _CONSTANT).values()
    require_count("digits", digits, 1, 17)
    if not name.isprintable():
        raise NtdeapError(f"{name[:40]!r} is not a constant's name")
    return Constant(name, float(value), math.inf if error is None else float(error), digits)


def _read_noise(entry: Any) -> Noise:
    knots, scales, growth, centres, quantiles = fields(entry, _NOISE).values()
    require_number("growth", growth, 0, 1)
    knots, centres = _array(knots, "knots", len(knots)), _array(centres, "centres", len(centres))
    quantiles = _array(quantiles, "quantiles", len(centres), len(SCORES))
    return Noise(knots, _array(scales, "scales", len(knots)), growth, centres, quantiles)


def _array(values: list[Any], name: str, *shape: int, null: Any = np.nan) -> Floats:
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.shape != shape or not array.size or (np.isnan(null).any() and not np.isfinite(array).all()):
        raise NtdeapError(f"{name} must be numbers, of shape {shape}")
    return np.where(np.isnan(array), null, array)
