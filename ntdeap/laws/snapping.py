"""Snapping free numbers to simple ones, and to 0, wherever that shortens the description."""

import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

import numpy as np

from ntdeap.algebra.activations import ASIN, COS, LOG, RELU, SIN
from ntdeap.algebra.forms import Form, Power, Slot, Sum, Term, slots, sums_in, terms_in, write
from ntdeap.algebra.idioms import settle_signs
from ntdeap.algebra.purity import unit_bearing
from ntdeap.algebra.tidying import is_simple, tidy
from ntdeap.fitting import costs
from ntdeap.fitting.surgeon import Surgeon, inverse_root
from ntdeap.kernels.arrays import pack
from ntdeap.kernels.evidence import LARGEST_DENOMINATOR, linearised, noise_variance
from ntdeap.kernels.layout import IDENTITY
from ntdeap.kernels.marquardt import FitRule, fit_weights
from ntdeap.kernels.rows import Rows
from ntdeap.laws.inputs import Inputs

REFIT = FitRule(25, 0.0, 1e-5, 1e-7)
BLUR = 1e11  # proposals take an exact fit's error to be this much larger, so that a free direction shows
MOST_ROUNDING = 1.0  # nats; rounding moves a constant by hardly more than its standard error
MOST_COINCIDENCE = 4.5  # nats, or three standard errors
READINGS = 1e5  # times the rounding of an exact fit is that of readings with five digits, and not yet noise
LONG_MOVE = 0.2  # of a number's size; the linear model says nothing of the others after a longer one
IRRATIONALS = (1.0, math.pi, 1 / math.pi, math.pi**2, math.pi**-2, math.sqrt(2), 1 / math.sqrt(2 * math.pi))
_TAKE_A_ONE = IDENTITY, LOG, ASIN, RELU, SIN, COS  # in these a bias may be a pure number, as in log(1 + u)

Targets = Callable[[Slot, float], Iterator[tuple[float, float]]]  # values, each with the nats it saves


def nats_of(error: float, rows: Rows) -> float:
    """The rows' negative log likelihood at this error, but for a constant."""
    return costs.misfit(max(error, rows.rounding), rows.n_values, rows.noise_power)


def is_noisy(error: float, rows: Rows) -> bool:
    return error > rows.rounding * READINGS ** (rows.noise_power or 2)


def barred_numbers(form: Form, error: float, rows: Rows, inputs: Inputs) -> set[Slot]:
    """Under noise, the numbers that could be simple only by a coincidence: of the units, or of the origin."""
    if not is_noisy(error, rows):
        return set()
    shifted = (total for total in sums_in(form) if total.bias and total.activation not in _TAKE_A_ONE)
    return unit_bearing(form, inputs.flags) | {Slot(total, "bias") for total in shifted}


class Move(NamedTuple):
    slot: Slot
    target: float
    saving: float
    values: np.ndarray  # of all the slots, once the others have followed


class Snapper:
    """Works on a form in place. The Gauss-Newton model proposes, and a refit decides."""

    def __init__(self, rows: Rows, inputs: Inputs, form: Form) -> None:
        self.rows, self.inputs, self.form = rows, inputs, form
        self._input_cost = costs.input_among(len(inputs.scales))
        self._refused: set[tuple[Slot, float]] = set()

    def snap(self) -> Form:
        """Simple exponents, and no term or bias that is not needed."""
        settle_signs(self.form, self.inputs)
        return self._pin(self._simple)

    def snap_ones(self, root_scales: tuple[float, ...]) -> Form:
        """Weights of ±1, which need not be written. The leaves must be in their raw scale."""
        scales, barred = self.raw_ones(root_scales), self._barred()

        def targets(slot: Slot, value: float) -> Iterator[tuple[float, float]]:
            is_intercept = slot.name == "bias" and slot.owner in scales
            if not (slot.name == "exponent" or is_intercept or slot in barred):
                cost = costs.ROUND_NUMBER + 1 if slot.owner in scales else costs.UNIT_WEIGHT
                yield math.copysign(scales.get(slot.owner, 1), value), -cost

        return self._pin(targets)

    def free_units(self) -> None:
        """Under noise each number that depends on the units is fitted, so that no units are favoured."""
        if fixed := self._barred() - set(slots(self.form)):
            set_free(fixed)
            self.refit()

    def round_numbers(self, root_scales: tuple[float, ...]) -> None:
        """Round constants where the data leave no doubt. They were fitted, and so stay free."""
        scales, free, barred = self.raw_ones(root_scales), slots(self.form), self._barred()

        def targets(slot: Slot, value: float) -> Iterator[tuple[float, float]]:
            unit = scales.get(slot.owner, 1) if slot.name != "exponent" else 1
            if slot in barred:
                yield math.copysign(unit, value), -costs.UNIT_WEIGHT - 1
            for number, cost in _round_numbers_near(value / unit):
                yield number * unit, -cost

        if barred and len({power.column for term in terms_in(self.form) for power in term.powers}) > 1:
            self._round_together(targets, barred)
        # An angle is a pure number, so its 1 needs no other evidence.
        angles = {
            term for total in sums_in(self.form) if total.activation in (SIN, COS) for term in total.terms
        }
        self._pin(
            lambda s, x: islice(targets(s, x), int(s.owner in angles) if s in barred else None), MOST_ROUNDING
        )
        set_free(free)

    def _round_together(self, targets: Targets, barred: set[Slot]) -> None:
        """If the columns share a system of units, all these numbers are pure. So all are round, or none is.

        A factor on the whole may stay as it is, since the target may have a unit of its own.
        """
        before = free_numbers(self.form)
        self._pin(lambda slot, value: targets(slot, value) if slot in barred else iter(()), MOST_COINCIDENCE)
        wholes = {Slot(s.terms[0], "weight") for s in self.form if len(s.summands) == len(s.terms) == 1}
        if (barred - wholes) & set(slots(self.form)):
            assign(before.items())

    def _barred(self) -> set[Slot]:
        return barred_numbers(self.form, self.refit(), self.rows, self.inputs)

    def refit(self) -> float:
        nodes, starts = pack([write(self.form)])
        (error,) = fit_weights(self.rows, nodes, starts, REFIT, np.empty(0))
        free = np.column_stack([nodes[f"free_{name}"] for name in ("weight", "bias", "exponent")])
        numbers = np.column_stack([nodes[name] for name in ("weight", "bias", "exponent")])
        assign(zip(slots(self.form), numbers[free].tolist(), strict=True))
        return error

    def raw_ones(self, root_scales: tuple[float, ...]) -> dict[object, float]:
        """What 1 on the target's own scale is, for the numbers of the outputs' own sums."""
        tops = zip(self.form, root_scales, strict=True)
        return {owner: 1 / scale for top, scale in tops for owner in (top, *top.terms)}

    def _simple(self, slot: Slot, value: float) -> Iterator[tuple[float, float]]:
        owner = slot.owner
        if isinstance(owner, Term):
            yield 0.0, self._cost_of(owner)
        elif slot.name == "bias":
            yield 0.0, -costs.NO_INTERCEPT * (owner in self.form)
        else:
            factor = self._input_cost if isinstance(owner, Power) else self._cost_of(Term([owner]))
            yield 0.0, costs.FREE_EXPONENT + factor
            near = {round(value * n) / n for n in range(1, LARGEST_DENOMINATOR + 1)}
            for target in filter(is_simple, sorted({*near, math.copysign(1, value)} - {0})):
                yield target, costs.FREE_EXPONENT - costs.exponent(target)

    def _cost_of(self, term: Term) -> float:
        """The nats of its structure, roughly."""
        return self._input_cost * sum(len(inner.factors) for inner in terms_in([Sum([term])]))

    def _pin(self, targets: Targets, most_loss: float = math.inf) -> Form:
        """With a `most_loss` for a move, it only rounds, and the form keeps its shape."""
        error = self.refit()
        while math.isfinite(error) and (moves := self._propose(targets, most_loss)):
            before = free_numbers(self.form)
            while moves:
                assign(zip(before, moves[-1].values.tolist(), strict=True))
                assign(((move.slot, move.target) for move in moves), free=False)
                new_error = self.refit()
                loss = nats_of(new_error, self.rows) - nats_of(error, self.rows)
                if loss < sum(move.saving for move in moves):
                    error = new_error
                    break
                assign(before.items())
                if len(moves) == 1:
                    self._refused.add((moves[0].slot, moves[0].target))
                del moves[len(moves) // 2 :]
            if moves and most_loss == math.inf:
                tidy(self.form, self.inputs.positive)
        return self.form

    def _propose(self, targets: Targets, most_loss: float) -> list[Move]:
        """Moves that each save nats once those before are made, the surest first."""
        numbers = free_numbers(self.form)
        free, values = list(numbers), np.array(list(numbers.values()))
        options = [
            (place, target, saving)
            for place, (slot, value) in enumerate(numbers.items())
            for target, saving in targets(slot, value)
            if (slot, target) not in self._refused
        ]
        if not options:
            return []
        sizes, covariance = self._covariance(free, values)
        places, aims, savings = (np.array(column) for column in zip(*options, strict=True))
        with np.errstate(all="ignore"):
            surgeon, moves = Surgeon(values, covariance, 1e-30 * sizes**2), list[Move]()
            while True:
                saved = savings + costs.precision(sizes, surgeon.variances)[places]
                losses = surgeon.saliencies(places, aims) / 2
                merits = np.nan_to_num(np.where(losses < most_loss, saved - losses, -1), nan=-1)
                best = merits.argmax()
                place, aim = places[best], float(aims[best])
                is_long = abs(aim - surgeon.values[place]) > LONG_MOVE * sizes[place]
                if merits[best] <= 0 or (is_long and moves):
                    return moves
                surgeon.pin(place, aim)
                savings[places == place] = -np.inf
                moves.append(Move(free[place], aim, saved[best], surgeon.values))
                if is_long:
                    return moves

    def _covariance(self, free: list[Slot], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each number's size, and the covariance under a prior of that width."""
        rows = self.rows
        loss, hessian, *_, uncentring = linearised(rows, pack([write(self.form)])[0])
        floor = rows.rounding * rows.weight * BLUR
        noise = noise_variance.py_func(max(loss, floor), rows.n_values, rows.weight, rows.noise_power)
        shifted = {s for s in sums_in(self.form) if s.activation != IDENTITY or s in self.form}
        natural = np.array([name == "exponent" or owner in shifted for owner, name in free])  # a size of 1
        with np.errstate(all="ignore"):
            sizes = np.hypot((2 * np.eye(len(free)) - uncentring) @ values, natural) + 1e-150
            scaled = np.nan_to_num(np.tril(hessian) * np.outer(sizes, sizes) / noise, posinf=0, neginf=0)
            scaled += np.tril(scaled, -1).T + np.eye(len(free))
            spread = uncentring * sizes @ inverse_root(scaled, 1e-13)
            return sizes, spread @ spread.T


def free_numbers(form: Form) -> dict[Slot, float]:
    return {slot: getattr(*slot) for slot in slots(form)}


def assign(numbers: Iterable[tuple[Slot, float]], free: bool = True) -> None:
    for (owner, name), value in numbers:
        setattr(owner, name, value)
        setattr(owner, f"free_{name}", free)


def set_free(fixed: Iterable[Slot]) -> None:
    assign((slot, getattr(*slot)) for slot in fixed)


def _round_numbers_near(value: float) -> Iterator[tuple[float, float]]:
    """Short decimals, and small fractions of 1, π and a few more, each with its cost in nats."""
    for digits in range(1, 7):
        if abs(number := float(f"{value:.{digits}g}")) != 1:
            yield number, costs.ROUND_NUMBER + digits * math.log(10)
    for position, factor in enumerate(IRRATIONALS):
        for most in 8, 64:
            fraction = Fraction(value / factor).limit_denominator(most)
            if 0 < abs(fraction.numerator) <= 64 and (position or abs(fraction) != 1):
                size = math.log(abs(fraction.numerator) * fraction.denominator)
                yield float(fraction) * factor, costs.ROUND_NUMBER + size + costs.IRRATIONAL * (position > 0)
