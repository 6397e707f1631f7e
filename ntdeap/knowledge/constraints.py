"""Claims on a formula's shape over the box of training ranges, and their proof."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ntdeap.algebra.expression import Evaluation, Expression, evaluate, labels, number, parts_of, walk
from ntdeap.algebra.intervals import Verdict, as_interval, everywhere
from ntdeap.core.loss import Floats
from ntdeap.core.registry import load_activation

BOXES, QUICK_BOXES = 20_000, 3_000  # that one proof may try; and one of a search's many formulas
PROBES = 512
ROUNDING = 1e-11  # the share of a formula's size by which it may seem to break a claim
STEP = 1e-5  # of an input's range, over which a probe differences the formula
FACTORED = 60  # operations, beyond which factoring may take long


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

    def steps(self, claim: Claim, points: Floats, share: float) -> list[Floats]:
        """The points where the formula is to be lower, and a share of an input's range away, higher."""
        low, high = self.box[:, claim.input]
        ends, step = np.array([points, points]), share * (high - low)
        ends[..., claim.input] = np.minimum(points[:, claim.input], high - step) + np.array([[0], [step]])
        return list(ends[:: claim.direction])

    @np.errstate(invalid="ignore")
    def margins(
        self, claim: Claim, points: Floats, terms: Sequence[Expression], values: Floats, wanted: Any = ()
    ) -> Floats:
        """How far the claim is kept at each point, in the outputs' units: (1, outputs, points).

        The derivatives by the `wanted` constants follow along the first axis.
        """
        rows = points if claim.input is None else np.vstack(self.steps(claim, points, STEP))
        outputs, (slopes,) = evaluate(terms, rows, values[None], wanted)
        found = np.vstack([outputs, slopes]).reshape(1 + len(wanted), len(terms), len(rows))
        lower, higher = found[..., : len(points)], found[..., len(points) :]
        return found if claim.input is None else (higher - lower) / STEP

    def doubts(self, terms: Sequence[Expression], values: Floats, thorough: bool) -> dict[Claim, Floats]:
        """The claims that are not proved, with where they failed. After one, the rest have a short try."""
        found: dict[Claim, Floats] = {}
        budget = BOXES if thorough else QUICK_BOXES
        for claim in self.claims:
            for term in terms:
                verdict = self._verdict(claim, term, values, budget // 20 if found else budget)
                if thorough and not (verdict.proved or verdict.refuted or found) and claim.input is not None:
                    slope = _factored_slope(term, claim.input)
                    verdict = self._verdict(claim, term, values, budget, slope) if slope else verdict
                if not verdict.proved:
                    found[claim] = verdict.points
        return found

    def _verdict(self, claim: Claim, term: Any, values: Floats, budget: int, slope: Any = None) -> Verdict:
        """Whether one output keeps the claim. `slope` is another form of its derivative, to bound instead."""
        span, position = 1.0, claim.input
        if position is not None:  # only the terms that hold the input matter
            kept = tuple(part for part in parts_of(term, "sum") if position in labels([part], "input"))
            span, term = np.ptp(self.box[:, position]) * claim.direction, Expression("sum", kept)
            if not (span and kept):
                return Verdict(True, False, self.box[:0])
        slack = ROUNDING * np.median(np.nan_to_num(np.abs(evaluate([term], self.probes, values[None])[0])))

        def holds(boxes: Any) -> Any:
            evaluation = Evaluation(boxes, values[None], () if slope else {position}, "input")
            value, slopes = evaluation(term)
            derivative = evaluation(slope)[0] if slope else next(iter(slopes.values()), 0.0)
            least = as_interval(value if position is None else derivative * span).low
            return np.ravel((least >= -slack) & is_finite(value))

        def fails(points: Floats) -> Any:
            margins = self.margins(claim, points, [term], values)[0, 0]
            return ~(margins >= -slack / (1 if position is None else 100 * STEP))

        if (failed := fails(self.probes)).any():
            return Verdict(False, True, self.probes[failed])
        if any(_is_step(part) and position in labels([part], "input") for part in walk(term)):
            return Verdict(False, False, self.box[:0])
        return everywhere(holds, fails, self.box, budget, labels([term], "input"))


def is_finite(value: Any) -> Any:
    """Whether it is so all over each box."""
    return np.isfinite(as_interval(value).low) & np.isfinite(as_interval(value).high)


def _is_step(part: Expression) -> bool:
    """A derivative would not show it."""
    if part.operation == "activate":
        return load_activation(part.label).slope is None
    return part.operation == "power" and part.label == "keep" and part.parts[1] == number(0)


def _factored_slope(term: Expression, position: int) -> Expression | None:
    """The derivative by one input, if the formula is short and has something to factor.

    Intervals cannot see that two terms cancel, as in that of `x**n/(k + x**n)` once it has levelled off.
    """
    parts = list(walk(term))
    if len(parts) > FACTORED or not any(part.operation in ("invert", "power") for part in parts):
        return None
    import sympy

    # Each function is a symbol of its own, so that what is factored is a ratio of polynomials.
    symbols = {part: sympy.Symbol(f"s{k}") for k, part in enumerate(dict.fromkeys(parts))}
    meanings = {symbol: part for part, symbol in symbols.items()}
    slopes = {symbols[Expression("input", (), position)]: 1}

    def slope_of(ratio: Any) -> Any:
        return sum(ratio.diff(symbol) * slope for symbol, slope in slopes.items())

    def as_ratio(part: Expression) -> Any:
        (operation, inner, label), symbol = part, symbols[part]
        if not inner or position not in labels([part], "input"):
            return sympy.Integer(1) if part == number(1) else symbol
        u, *rest = map(as_ratio, inner)
        ratios = {"sum": sympy.Add(u, *rest), "product": sympy.Mul(u, *rest), "negate": -u, "invert": 1 / u}
        if label == "plain" and inner[1] in (number(2), number(3)):
            return u ** int(inner[1].label)
        if operation in ratios:
            return ratios[operation]
        rules = {"exponential": symbol, "logarithm": 1 / u}
        if label == "plain" and not slope_of(rest[0]):
            rules[label] = rest[0] * symbol / u
        slopes[symbol] = rules[label] * slope_of(u)
        return symbol

    def as_term(ratio: Any) -> Expression:
        if not (operands := tuple(map(as_term, ratio.args))):
            return meanings.get(ratio) or number(ratio)
        if ratio.is_Pow:
            return Expression("power", operands, "plain")
        return Expression("sum" if ratio.is_Add else "product", operands)

    try:
        return as_term(sympy.factor(slope_of(as_ratio(term))))
    except KeyError:  # a function with no rule here
        return None
