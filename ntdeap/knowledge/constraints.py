"""Claims on a formula's shape over the box of training ranges, and their proof."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ntdeap.algebra.expression import Evaluation, Expression, evaluate, labels, number, parts_of, walk
from ntdeap.algebra.intervals import Interval, Verdict, as_interval, everywhere
from ntdeap.core.loss import Floats
from ntdeap.core.registry import load_activation

BOXES = 20_000  # that one proof may try
PROBES = 512
ROUNDING = 1e-11  # the share of a formula's size by which it may seem to break a claim
STEP = 1e-5  # of an input's range, over which a probe differences the formula


class Claim(NamedTuple):
    """That the formula never moves against `direction` as an input rises; with no input, that it is ≥ 0."""

    input: int | None
    direction: int = 1


@dataclass(frozen=True, eq=False)
class Constraints:
    """Claims that every output must keep for all inputs between the lows and highs in `box`."""

    claims: tuple[Claim, ...]
    box: Floats

    @cached_property
    def probes(self) -> Floats:
        """Points all over the box. Many lie on its faces and corners, where formulas stray the most."""
        shares = np.random.default_rng(0).random((PROBES, self.box.shape[1]))
        stretch = np.repeat([1, 1.5, 3, 1e9], PROBES // 4)[:, None]
        return self.box[0] + ((shares - 0.5) * stretch + 0.5).clip(0, 1) * (self.box[1] - self.box[0])

    def probe_rows(self) -> Floats:
        """The probes, and then for each input that has a claim the probes moved a little along it."""
        starts = self.probes[::2]
        blocks = [starts]
        for claim in self.claims:
            if claim.input is not None:
                blocks += self._steps(claim.input, starts, 1e-2)
        return np.vstack(blocks)

    def breach(self, outputs: Floats) -> tuple[bool, bool]:
        """Given the outputs on `probe_rows`: whether any moves the wrong way, and whether any is too low."""
        values, *ends = outputs.reshape(-1, PROBES // 2, outputs.shape[1])
        directions = [claim.direction for claim in self.claims if claim.input is not None]
        kept = np.ones(values.shape, bool)
        with np.errstate(invalid="ignore"):
            for direction, below, above in zip(directions, ends[::2], ends[1::2], strict=True):
                kept &= (below - above) * direction <= ROUNDING * np.abs(values)
        return not kept.all(), Claim(None) in self.claims and bool(values.min() < 0)

    def only(self, is_wanted: Callable[[Claim], bool]) -> "Constraints":
        return Constraints(tuple(filter(is_wanted, self.claims)), self.box)

    def _steps(self, position: int, points: Floats, share: float) -> list[Floats]:
        """Points a share of one input's range apart, both within the box."""
        low, high = self.box[:, position]
        below, above, step = points.copy(), points.copy(), share * (high - low)
        below[:, position] = np.minimum(points[:, position], high - step)
        above[:, position] = below[:, position] + step
        return [below, above]

    def margins(
        self,
        points: Mapping[Claim, Floats],
        terms: tuple[Expression, ...],
        values: Floats,
        slopes: bool = False,
    ) -> Floats:
        """How far each claim is kept at each of its points, in the outputs' units: (1, outputs, points).

        With `slopes`, the derivatives by the constants follow along the first axis.
        """
        blocks = [[at] if c.input is None else self._steps(c.input, at, STEP) for c, at in points.items()]
        rows = np.vstack([block for pair in blocks for block in pair])
        outputs, by_constants = evaluate(terms, rows, values[None], range(len(values) * slopes))
        found = np.vstack([outputs, by_constants[0]]).reshape(-1, len(terms), len(rows))
        parts = iter(np.split(found, np.cumsum([len(block) for pair in blocks for block in pair]), axis=2))
        with np.errstate(invalid="ignore"):
            margins = [
                next(parts) if c.input is None else (next(parts) - next(parts)) * -c.direction / STEP
                for c in points
            ]
        return np.concatenate(margins, axis=2)

    def prove(
        self,
        claim: Claim,
        term: Expression,
        values: Floats,
        budget: int = BOXES,
        slope: Expression | None = None,
    ) -> Verdict:
        """Whether one output keeps the claim. `slope` is another form of its derivative, to bound instead."""
        span = 1.0 if claim.input is None else np.ptp(self.box[:, claim.input])
        varying = term if claim.input is None else _part_with(claim.input, term)
        if not span or varying is None:
            return Verdict(True, False, self.box[:0])
        sizes = np.abs(evaluate([varying], self.probes, values[None])[0])
        slack = ROUNDING * np.median(np.nan_to_num(sizes))

        def bounds(formula: Expression, boxes: Any, wanted: Any = ()) -> tuple[Interval, Interval]:
            value, slopes = Evaluation(boxes, values[None], wanted, "input")(formula)
            return as_interval(value), as_interval(next(iter(slopes.values()), 0.0))

        def holds(boxes: Interval) -> Any:
            value, derivative = bounds(varying, boxes, () if slope else {claim.input})
            claimed = value if claim.input is None else bounds(slope, boxes)[0] if slope else derivative
            least = span * (claimed.low if claim.direction > 0 else -claimed.high)
            return np.ravel((least >= -slack) & np.isfinite(value.low) & np.isfinite(value.high))

        def fails(points: Floats) -> Any:
            return ~(
                self.margins({claim: points}, (varying,), values)[0, 0]
                >= -slack / (1 if claim.input is None else 100 * STEP)
            )

        if (failed := fails(self.probes)).any():
            return Verdict(False, True, self.probes[failed])
        if claim.input is not None and _jumps(varying, claim.input):
            return Verdict(False, False, self.box[:0])
        return everywhere(holds, fails, self.box, budget, labels([varying], "input"))


def _part_with(position: int, term: Expression) -> Expression | None:
    """The terms of the outermost sum that hold an input."""
    kept = tuple(part for part in parts_of(term, "sum") if position in labels([part], "input"))
    return Expression("sum", kept) if kept else None


def _jumps(term: Expression, position: int) -> bool:
    """Whether the input passes through a step, which a derivative would not show."""

    def is_step(part: Expression) -> bool:
        if part.operation == "activate":
            return load_activation(part.label).slope is None
        return part.operation == "power" and part.label == "keep" and part.parts[1] == number(0)

    return any(is_step(part) and position in labels([part], "input") for part in walk(term))
