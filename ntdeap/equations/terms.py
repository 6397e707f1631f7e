"""The terms of rates: what they are drawn from, what they cost, and their expressions."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from ntdeap.algebra.activations import COS, EXP, LOG, SIN, TANH
from ntdeap.algebra.expression import Expression, evaluate, joined, number
from ntdeap.algebra.forms import Factor, Form, Power, Slot, Sum, Term, is_unraised
from ntdeap.core.loss import Floats
from ntdeap.fitting import costs
from ntdeap.kernels.evidence import ACTIVATION_COST
from ntdeap.kernels.layout import DROP, IDENTITY, KEEP, PLAIN
from ntdeap.trees.nodes import activation_name

FEWEST_TERMS, DRAWN_TERMS = 200, 100  # a library has the cheapest so many, and so many of the others
MOST_PRODUCTS = 20_000
_SIGNS = {PLAIN: "plain", KEEP: "keep", DROP: "drop"}


def expressions(form: Form, first: int = 0) -> tuple[list[Expression], list[Slot]]:
    """The form's sums, with its free numbers as the constants from `first` on; and where those stand."""
    slots: list[Slot] = []

    def value(owner: Term | Factor, name: str) -> Expression:
        if not getattr(owner, f"free_{name}"):
            return number(getattr(owner, name))
        slots.append(Slot(owner, name))
        return Expression("constant", (), first + len(slots) - 1)

    def product(term: Term) -> Expression:
        weight = [value(term, "weight")] if term.free_weight or term.weight != 1 else []
        return joined("product", weight + list(map(raised, term.factors)))

    def raised(factor: Factor) -> Expression:
        if isinstance(factor, Power):
            base = Expression("input", (), factor.column)
            base = base if factor.scale == 1 else joined("product", [number(1 / factor.scale), base])
        else:
            bias = [value(factor, "bias")] if factor.has_bias else []
            base = joined("sum", list(map(product, factor.terms)) + bias)
            if factor.activation != IDENTITY:
                base = Expression("activate", (base,), activation_name(factor.activation))
        if is_unraised(factor):
            return base
        return Expression("power", (base, value(factor, "exponent")), _SIGNS[factor.sign])

    return list(map(raised, form)), slots


def shape_of(factors: Sequence[Factor]) -> Hashable:
    """The same for products that differ only in their free numbers and their order."""

    def fixed(owner: Term | Factor, name: str) -> float | None:
        return None if getattr(owner, f"free_{name}") else getattr(owner, name)

    def shape(factor: Factor) -> Hashable:
        if isinstance(factor, Power):
            return factor.column, fixed(factor, "exponent"), factor.sign
        terms = frozenset((fixed(term, "weight"), shape_of(term.factors)) for term in factor.terms)
        return terms, len(factor.terms), fixed(factor, "bias"), factor.activation, fixed(factor, "exponent")

    return frozenset(map(shape, factors)), len(factors)


def price_of(factors: Sequence[Factor], n_inputs: int) -> float:
    """The nats that state a product's structure. A whole power costs as much as naming its base so often."""
    price = 0.0
    for factor in factors:
        if isinstance(factor, Power):
            base = costs.input_among(n_inputs)
        else:
            base = ACTIVATION_COST * (factor.activation != IDENTITY) + costs.NODE * (len(factor.summands) - 1)
            base += sum(price_of(term.factors, n_inputs) for term in factor.terms)
            base += costs.UNIT_WEIGHT * sum(not t.free_weight and abs(t.weight) != 1 for t in factor.summands)
        if factor.free_exponent or factor.exponent % 1:
            price += base + (costs.FREE_EXPONENT if factor.free_exponent else costs.exponent(factor.exponent))
        else:
            price += base + costs.input_among(n_inputs) * (abs(factor.exponent) - 1)
        price += ACTIVATION_COST * (factor.exponent < 0 or factor.sign != PLAIN)
    return price


def draw_factors(rows: Floats, random: np.random.Generator) -> list[Factor]:
    """Powers and functions of each input that are defined on its rows, with inner constants of its size."""
    factors: list[Factor] = []
    for column, values in enumerate(rows.T):
        if not np.ptp(values):
            continue
        x, is_positive = Power(column, 1.0), values.min() > 0
        itself = [Term([x], 1.0, False)]
        factors += [replace(x, exponent=power) for power in range(1, 6)]
        factors += [Sum(itself, activation=SIN), Sum(itself, activation=COS)]
        factors += [Sum([*itself, Term([Power(k, 1.0)], -1.0, False)], activation=SIN) for k in range(column)]
        if is_positive:
            factors += [replace(x, exponent=-1), replace(x, exponent=0.5), Sum(itself, activation=LOG)]
            factors.append(replace(x, exponent=random.uniform(0, 3), free_exponent=True))
        elif values.max() > 0:
            factors.append(replace(x, sign=DROP))
        for _ in range(2):
            knee = (abs(random.choice(values)) or values.std()) * math.exp(random.normal())
            slope = math.exp(random.normal()) / values.std()
            powers = [replace(x, exponent=2), replace(x, exponent=random.uniform(1, 6), free_exponent=True)]
            for power in [x, *powers] if is_positive else powers[:1]:
                factors.append(Sum([Term([power], 1.0, False)], knee**power.exponent, True, exponent=-1))
            factors.append(Sum([Term([x], slope * random.choice([-0.5, 0.5]))], activation=EXP))
            factors.append(Sum([Term([x], slope)], -slope * random.choice(values), True, TANH))
            factors.append(Sum([Term([x], slope)], activation=SIN))
    return factors


def draw_library(
    rows: Floats, weight_price: float, random: np.random.Generator
) -> tuple[list[list[Factor]], Floats, Floats]:
    """Products of up to three factors, their values with shape (rows, products), and their prices."""
    factors = draw_factors(rows, random)
    values, prices = np.ones((len(factors) + 1, len(rows))), np.zeros(len(factors) + 1)
    for k, factor in enumerate(factors):
        values[k], n_constants = values_of([factor], rows)
        prices[k] = price_of([factor], rows.shape[1]) + weight_price * n_constants
    # One factor of the three is a plain input. Two powers of one input would be one factor.
    inputs = [k for k, f in enumerate(factors) if isinstance(f, Power) and is_unraised(f)]
    bases = np.array([f.column if isinstance(f, Power) else -1 - k for k, f in enumerate([*factors, Sum()])])
    pairs = np.column_stack(np.triu_indices(len(factors) + 1))
    picks = np.unique(np.sort([np.insert(pairs, 0, k, axis=1) for k in [*inputs, len(factors)]]).reshape(-1, 3), axis=0)
    is_apart = bases[picks] != bases[np.roll(picks, 1, axis=1)]
    picks = picks[(is_apart | (picks == len(factors))).all(axis=1)]
    totals = prices[picks].sum(axis=1)
    order = np.argsort(totals, kind="stable")
    others = order[FEWEST_TERMS:]
    drawn = others[np.argsort(totals[others] / 2 - random.gumbel(size=len(others)))[:DRAWN_TERMS]]
    chosen = np.append(order[:FEWEST_TERMS], drawn)
    products = [[factors[k] for k in pick if k < len(factors)] for pick in picks[chosen].tolist()]
    return products, values[picks[chosen]].prod(axis=1).T, totals[chosen]


def values_of(factors: list[Factor], rows: Floats) -> tuple[Floats, int]:
    """A product's values, and the number of its inner constants."""
    terms, slots = expressions([Sum([Term(factors, 1.0, False)])])
    return evaluate(terms, rows, np.array([[getattr(*slot) for slot in slots]]))[0][0], len(slots)
