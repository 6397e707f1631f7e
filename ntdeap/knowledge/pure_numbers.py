"""The length of a formula whose columns have units: a pure number may be simple, and any other is dear."""

import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ntdeap.algebra.dimensions import Inference, PhysicalUnit
from ntdeap.algebra.expression import Expression, labels, number, rewritten, walk
from ntdeap.core.problem import Floats, Problem
from ntdeap.errors import NtdeapError
from ntdeap.fitting import costs
from ntdeap.knowledge.candidates import ROUNDING, Candidate
from ntdeap.model.fitted import Model
from ntdeap.templates.losses import Losses
from ntdeap.uncertainty.formulas import template_of

UNIT, MAGNITUDE = 6.0, 1.5  # nats for a constant's unit, and for a fitted number's order of magnitude
SUMMAND, CURVE = 2.0, 4.0
MOST_MISFIT = 4.5  # nats, or three standard errors, by which a number may be rounded
MOST_ROUNDED = 8  # constants of one formula
_SIMPLE, _PRICES = np.transpose(
    [
        (p / q * math.pi**k, 1 + 2 * math.log(p * q) + 2 * abs(k))
        for p, q, k in itertools.product(range(1, 9), range(1, 9), range(-2, 3))
    ]
)


class PricedModel(NamedTuple):
    """A formula for `model`, at its shortest. Its template's limits hold the numbers that were rounded."""

    nats: float
    candidate: Candidate
    model: Model


def simplest(values: Floats, variances: Floats) -> tuple[Floats, Floats, Floats]:
    """For each fitted number the likeliest simple one, its price, and the nats that it would save."""
    misfits = (np.abs(values)[:, None] - _SIMPLE) ** 2 / variances[:, None] / 2
    nats = np.where(misfits < MOST_MISFIT, misfits + _PRICES, np.inf)
    best, digits = nats.argmin(axis=1), costs.precision(values, variances) + MAGNITUDE
    return np.sign(values) * _SIMPLE[best], _PRICES[best], digits - nats.min(axis=1)


def priced(
    model: Model, problem: Problem, inputs: Mapping[str, PhysicalUnit], target: PhysicalUnit
) -> PricedModel:
    """Its pure constants become simple numbers, the surest first. Its least certain one may be dropped."""
    template, values = template_of(model)
    losses, prices, found = Losses(template, problem), np.zeros(len(values)), list[PricedModel]()
    is_short, structure = 0 < len(values) <= MOST_ROUNDED, _structure(template.sides[0])
    exact = problem.error(problem.targets * (1 + ROUNDING)) + 1e-300
    while True:
        held = replace(template, limits=tuple((k, x, x) for k, x in enumerate(values) if prices[k]))
        if is_short:
            values = Losses(held, problem).settled(values.copy(), 10, 1e-6)
        if not np.isfinite(error := Candidate(template, values).error(problem)):
            raise NtdeapError("the formula is undefined on some rows")
        free, units = prices == 0, Inference(template.sides, [target], inputs, template.constants, values)
        digits, variances = _precision(losses, values, free, error)
        error = max(error, exact) * problem.n_rows / max(problem.n_rows - free.sum(), 1e-9)
        misfit = costs.misfit(error, problem.n_rows, problem.loss.noise_power)
        nats = misfit + structure + digits + prices.sum() + UNIT * units.n_dimensional
        found.append(PricedModel(nats, Candidate(held, values.copy()), model))
        if is_short and free.all() and (surety := values**2 / variances).min() < 2 * MOST_MISFIT:
            with suppress(NtdeapError):  # it may be undefined without
                smaller = Candidate(template, values * (surety > surety.min())).member(problem).model
                if len(template_of(smaller)[1]) < len(values):
                    found.append(priced(smaller, problem, inputs, target))
        sizes = np.array([np.nan if unit.dimension else unit.size for unit in units.units.values()])
        aims, charges, gains = simplest(values * sizes, variances * sizes**2)
        if not (is_short and (worthwhile := free & (gains > 0)).any()):
            return min(found, key=lambda each: each.nats)
        place = np.where(worthwhile, gains, 0).argmax()
        values[place], prices[place] = aims[place] / sizes[place], charges[place]


def _structure(side: Expression) -> float:
    """The nats of its operations and typed numbers."""
    nats = sum(min(costs.exponent(abs(typed)), 3) for typed in labels([side], "number"))
    for operation, parts, label in walk(side):
        nats += costs.OPERATION + SUMMAND * (len(parts) - 1) * (operation == "sum")
        nats += CURVE * (operation in ("call", "activate") and label != "sqrt")
    return nats


def _precision(losses: Losses, values: Floats, free: Any, error: float) -> tuple[float, Floats]:
    """The nats of the free constants' digits, by Laplace's approximation, and each one's variance."""
    sizes, variances = np.abs(values[free]), (ROUNDING * values) ** 2 + 1e-300
    noise = error * losses.weights.sum() / max(len(losses.X) - len(sizes), 1) * losses.loss.noise_power / 2
    root = losses.systems(values[None])[0, :, :-1][:, free] * sizes
    strengths, directions = np.linalg.eigh(np.nan_to_num(root.T @ root / max(noise, 1e-300)))
    strengths = 1 + strengths.clip(0, ROUNDING**-2)
    variances[free] += sizes**2 * (directions**2 @ (1 / strengths))
    return (1 + MAGNITUDE + np.log(strengths) / 2).sum(), variances


def model_of(candidate: Candidate, problem: Problem) -> Model:
    """A number that was rounded to ±1 is not written. Any other was fitted, and so stays a constant."""
    template, values = candidate
    ones = {k: number(value) for k, value, _ in template.limits if abs(value) == 1}
    side = rewritten(template.sides[0], lambda t: ones.get(t.label, t) if t.operation == "constant" else t)
    return Candidate(replace(template, sides=(side,)), values).member(problem).model
