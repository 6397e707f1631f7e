"""The length of a formula whose columns have units, and the short products of pure numbers that it favours.

A pure number may be simple, and any other is dear. Under much noise the search cannot tell `1/sqrt(1 - u**2)`
from other curves that have two fitted constants, so products with only a factor in front are tried as well.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ntdeap.algebra.dimensions import Inference, PhysicalUnit
from ntdeap.algebra.expression import (
    Expression,
    joined,
    labels,
    number,
    raised_to,
    rewritten,
    values_of,
    walk,
)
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
CURVES = "exponential", "cosine", "sine", "logarithm"
MULTIPLES = 1, 2, 1 / 2, math.tau, 1 / math.tau
EXPONENTS = 1, 2, -1, -2, 1 / 2, -1 / 2
MOST_FACTORS, BEAM, PROPOSED = 3, 100, 3


class PricedModel(NamedTuple):
    """A formula for `model`, at its shortest. Its template's limits hold the numbers that were rounded."""

    nats: float
    candidate: Candidate
    model: Model


def _simplest(values: Floats, variances: Floats) -> tuple[Floats, Floats, Floats]:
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
        aims, charges, gains = _simplest(values * sizes, variances * sizes**2)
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


def pure_products(X: Floats, y: Floats, weights: Floats, activations: Collection[str]) -> list[Expression]:
    """The likeliest products of curves of the groups `X`, under least squares.

    The plainest factors are also tried alone, or else the many curves that fit better would crowd them out.
    """
    choices = [_bases(X.shape[1], (), MULTIPLES[:1])]
    choices += [_bases(X.shape[1], activations, MULTIPLES)] * bool(activations)
    with np.errstate(all="ignore"):
        return [found for own in choices for found in _beam_search(X, y, weights, *zip(*own, strict=True))]


def _beam_search(X: Floats, y: Floats, weights: Floats, bases: Any, prices: Any) -> list[Expression]:
    prices = np.add.outer(list(map(costs.exponent, EXPONENTS)), prices).ravel()
    values, found = values_of(bases, X), {0.0: (math.inf, list[int]())}
    factors = np.vstack([values**exponent for exponent in EXPONENTS])
    # Every power law is a start, since a curve may fit only once the right one is in front of it.
    powers = ([[], *([k + len(bases) * place] for place in range(4))] for k in range(X.shape[1]))
    beam = [[*itertools.chain(*choice)] for choice in itertools.product(*powers)]
    for _ in range(MOST_FACTORS):
        products, known = np.array([factors[chosen].prod(axis=0) for chosen in beam]), len(found)
        pulls, sizes = products * weights * y @ factors.T, products**2 * weights @ (factors**2).T
        errors = np.maximum(weights @ y**2 - pulls**2 / sizes, 1e-12 * weights @ y**2) / len(y)
        nats = len(y) / 2 * np.log(errors) + prices + [[prices[chosen].sum()] for chosen in beam]
        best = np.divmod(np.argsort(nats, axis=None)[: min(10 * BEAM, np.isfinite(nats).sum())], len(factors))
        in_all = nats[best] - _simplest(pulls[best] / sizes[best], errors[best] / sizes[best])[2].clip(0)
        for row, place, total in zip(*best, in_all, strict=True):  # equal errors are those of one curve
            found.setdefault(round(math.log(errors[row, place]), 9), (total, [*beam[row], place]))
        beam = [chosen for _, chosen in found.values()][known : known + BEAM] or beam
    return [
        joined("product", [raised_to(bases[k % len(bases)], EXPONENTS[k // len(bases)]) for k in chosen])
        for _, chosen in sorted(found.values())[:PROPOSED]
    ]


def _bases(count: int, activations: Collection[str], multiples: Any) -> Iterator[tuple[Expression, float]]:
    """u, curve(u), and 1 ± those that are 0 or 1 at u = 0, each with its nats. u is of one group or two."""
    groups = [Expression("input", (), k) for k in range(count)]
    ways = [(1, 1), (1, -1)] + [(2, 1), (2, -1), (1, 2), (1, -2)] * (count == 2)
    pairs = itertools.product(itertools.combinations(groups, 2), ways)
    products = groups + [joined("product", list(map(raised_to, *pair))) for pair in pairs]
    yield from ((group, 1.0) for group in groups)
    for product, exponent, multiple in itertools.product(products, EXPONENTS[:4], multiples):
        u = joined("product", [number(multiple), raised_to(product, exponent)])
        price = math.log(len(products)) + abs(exponent) + 3 * (multiple != 1)
        curves = [Expression("activate", (u,), name) for name in CURVES if name in activations]
        yield from ((curve, price + CURVE) for curve in curves)
        for term in u, *(curve for curve in curves if curve.label in CURVES[:2]):
            for signed in term, Expression("negate", (term,)):
                yield joined("sum", [number(1), signed]), price + SUMMAND + CURVE * (term is not u)
