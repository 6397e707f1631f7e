"""A model's formula as a reader sees it, ready for any notation."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, evaluate, fold, labels, number
from ntdeap.core.problem import Floats
from ntdeap.core.registry import installed
from ntdeap.errors import NtdeapError, require_count
from ntdeap.export.symbolic import FUNCTIONS
from ntdeap.export.textbook.cases import TESTS, as_cases
from ntdeap.export.textbook.exact import LARGEST_PART
from ntdeap.export.textbook.layout import lay_out
from ntdeap.export.walk import Exportable, Notation, as_model, guarded
from ntdeap.model.fitted import FrontMember, Model
from ntdeap.templates.functions import expanded
from ntdeap.trees import Input

DIGITS, ALL_DIGITS = 6, 17
TYPED_DIGITS = 12  # a fixed number this short was typed, and is printed whole
PROBES = 256  # made-up rows, on which cancellation and the terms' effects are measured
Digits = int | Sequence[int] | None
# A part of a formula, its values at the probes, and by how much it magnifies each operand's relative error.
_Probed = tuple[Expression, Floats, list[tuple[float, Any]]]
_CALLS = {
    name.lower(): name for name in (*FUNCTIONS, "Max", "Min", "gamma", "log10", "log2", "where", *TESTS)
}


class Printed:
    """The form that a model's statement has, or else its normal form, within its stated bounds.

    `sides` has an expression for each output, and `constants` the fitted numbers in them from left to right.

    Args:
        source: A model, a front member or a tree.
        clamps: Whether the activations `log` and `exp` show their limits.
        order: The inputs' names in the order in which to print them; by default the model's.
    """

    def __init__(self, source: Exportable, clamps: bool = True, order: Sequence[str] = ()) -> None:
        self.model = model = as_model(source)
        self.ranges = _ranges(model)
        self.deserved: list[int] = []
        if (statement := model.statement) and statement.formulas and clamps:
            self.sides, self.constants = statement.template.sides, [c.value for c in statement.constants]
            self.deserved = [constant.digits for constant in statement.constants]
        else:
            places = {name: k for k, name in enumerate(order or model.input_names)}
            widths = ((self.ranges[1] - self.ranges[0]) / 2).tolist()
            in_order, exact = [places[name] for name in model.input_names], _is_exact(model, source)
            self.sides, self.constants = lay_out(model.tree, widths, in_order, clamps, exact)
        self._exact = {Expression("constant", (), k): value for k, value in enumerate(self.constants)}

    def rounded(self, digits: Digits = None) -> dict[Expression, float]:
        """The value to print for each constant, and for each fixed number that is too long.

        Args:
            digits: Significant digits, to which those are added that a number loses by cancellation; or
                the exact count for each of the `constants`.
        """
        given: Sequence[int] = self.deserved if digits is None else ()
        if isinstance(digits, Sequence):
            if len(digits) != len(self.constants):
                raise NtdeapError(f"digits has {len(digits)} counts for {len(self.constants)} constants")
            given, digits = digits, None
        digits = DIGITS if digits is None else digits
        for count in digits, *given:
            require_count("digits", count, 1, ALL_DIGITS)
        counts = {Expression("constant", (), k): count for k, count in enumerate(given)}
        long = {number(n): n for n in labels(self.sides, "number") if _round(n, TYPED_DIGITS) != n}
        return {
            leaf: _round(value, counts.get(leaf) or digits + self.lost_digits.get(leaf, 0))
            for leaf, value in (self._exact | long).items()
        }

    @cached_property
    def probes(self) -> Floats:
        """Inputs drawn from their quantiles where the fit kept those, and otherwise from their ranges."""
        model, random, shares = self.model, np.random.default_rng(0), (np.arange(PROBES) + 0.5) / PROBES
        quantiles = model.statement.input_quantiles if model.statement else {}
        X, levels = np.zeros((PROBES, len(model.rules))), Counter(rule.column for rule in model.rules)
        for k in model.used_inputs:
            rule, known = model.rules[k], quantiles.get(model.input_names[k], self.ranges[:, k])
            is_even = rule.level is not None and model.input_names[k] not in quantiles
            values = shares < 1 / (levels[rule.column] + 1) if is_even else np.quantile(known, shares)
            X[:, k] = random.permutation(values)
        return X

    @cached_property
    def lost_digits(self) -> dict[Expression, int]:
        """For each leaf, the digits by which its rounding grows on the way to the output's spread."""
        X, constants = self.probes, np.array([self.constants])

        def visit(term: Expression, operands: list[_Probed]) -> _Probed:
            if not operands:
                return term, evaluate([term], X, constants)[0][0], []
            places, inputs = range(len(operands)), np.column_stack([values for _, values, _ in operands])
            step = expanded(term._replace(parts=tuple(Expression("input", (), k) for k in places)))
            (values,), (slopes,) = evaluate([step], inputs, constants, places, "input")
            size = _typical(values)
            gains = [_typical(change) / size if size else 1.0 for change in slopes * inputs.T]
            # A function may be flat at every probe, and steep between them.
            least = 0.0 if term.operation == "sum" else 1.0
            return term, values, [(max(g, least), o) for g, o in zip(gains, operands, strict=True)]

        with np.errstate(all="ignore"):
            tops = [fold(side, visit) for side in self.sides]
        waiting = [(max(_typical(top[1]) / self._spread(k, top[1]), 1.0), top) for k, top in enumerate(tops)]
        lost: dict[Expression, int] = {}
        for gain, (term, _, operands) in waiting:
            waiting += [(min(gain * own, 10.0**ALL_DIGITS), operand) for own, operand in operands]
            if not operands:
                lost[term] = max(lost.get(term, 0), int(math.log10(max(gain, 1.0))))
        return lost

    def _spread(self, k: int, values: Floats) -> float:
        """How far an output varies. Over the box, collinear inputs move it far more than in any row."""
        finite = values[np.isfinite(values)]
        spreads = [float(np.ptp(finite))] if len(finite) else []
        if self.model.output_ranges is not None:
            spreads.append(float(np.ptp(self.model.output_ranges[:, k])))
        elif self.model.tree[0].scales[k] != 1:
            spreads.append(4 * abs(self.model.tree[0].scales[k]))  # two deviations on each side
        return min((spread for spread in spreads if spread > 0), default=math.inf)

    def write(self, notation: Notation, rounded: Mapping[Expression, float] | None = None) -> list[Any]:
        """One expression for each output, with the `rounded` numbers or else the full ones."""
        sides = [written(side, notation, rounded or self._exact) for side in self.sides]
        return guarded(self.model, notation, sides) if self.model.states_bounds else sides


def written(side: Expression, notation: Notation, numbers: Mapping[Expression, float]) -> Any:
    """An expression in a notation. Constant k is the input at -1 - k, unless it is among the `numbers`."""
    for_people = getattr(notation, "for_people", False)

    def visit(term: Expression, operands: list[Any]) -> Any:
        operation, parts, label = term
        match operation:
            case "number":
                return notation.pi() if label == math.pi else notation.number(numbers.get(term, label))
            case "constant":
                return notation.number(numbers[term], True) if term in numbers else notation.input(-1 - label)
            case "input":
                return notation.input(label)
            case "sum":
                return notation.sum(operands)
            case "negate":
                return notation.negate(*operands)
            case "invert":  # the product that it stands in divides by it
                return operands[0]
            case "product":
                product = operands[0]
                for part, operand in zip(parts[1:], operands[1:], strict=True):
                    product = notation.operate("/" if part.operation == "invert" else "*", product, operand)
                return product
            case "activate":
                return notation.activate(label, *operands)
        if operation == "power" or label == "pow":
            return notation.operate("**", *operands)
        if label in ("signed_power", "cbrt"):
            third = notation.operate("/", notation.number(1.0), notation.number(3.0))
            return notation.signed_power(operands[0], third if label == "cbrt" else operands[1])
        if label in ("log10", "log2") and not for_people:
            base = notation.call("log", notation.number(float(label[3:])))
            return notation.operate("/", notation.call("log", *operands), base)
        if label in _CALLS:
            return notation.call(_CALLS[label], *operands)
        return notation.activate(label, *operands)

    return fold(as_cases(side) if for_people else side, visit)


def _is_exact(model: Model, source: Exportable) -> bool:
    """Whether its rows could tell one small fraction from the next. A tree that had none is taken as typed.

    Least squares on rounded readings gives a fraction too, which says nothing.
    """
    if (ends := model.output_ranges) is None:
        return True
    if model.loss.name not in installed("loss"):  # a loaded model would not have its code
        return False
    nearby = ends + np.minimum(np.abs(ends), np.ptp(ends, axis=0)) / LARGEST_PART**2
    own = [source] if isinstance(source, FrontMember) else [member for member in model.front if member.chosen]
    return bool(own) and not model.classes and own[0].error <= model.loss.mean(nearby, ends) < math.inf


def _ranges(model: Model) -> Floats:
    """Each input's training range, or for want of that its centre give or take two scales."""
    if model.input_ranges is not None:
        return np.asarray(model.input_ranges, dtype=float)
    ranges = np.zeros((2, len(model.input_names)))
    for leaf in (node for node in model.tree if isinstance(node, Input)):
        ranges[:, leaf.index] = leaf.centre - 2 * leaf.scale, leaf.centre + 2 * leaf.scale
    return ranges


def _round(value: float, digits: int) -> float:
    return float(f"{value:.{min(digits, ALL_DIGITS)}g}")


def _typical(values: Floats) -> float:
    """The upper quartile of the finite magnitudes, which a pole among the probes does not move."""
    sizes = np.sort(np.abs(values[np.isfinite(values)]))
    return float(sizes[3 * len(sizes) // 4]) if len(sizes) else 0.0
