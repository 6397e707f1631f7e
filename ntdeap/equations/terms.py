"""The terms of rates: what they are drawn from, what they cost, and their expressions."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from ntdeap.algebra.activations import COS, EXP, LOG, SIN, TANH
from ntdeap.algebra.expression import Expression, evaluate, joined, number
from ntdeap.algebra.forms import SIGN_NAMES, Factor, Form, Power, Slot, Sum, Term, is_unraised, slots
from ntdeap.core.loss import Floats
from ntdeap.fitting import costs
from ntdeap.kernels.layout import DROP, IDENTITY, PLAIN
from ntdeap.trees.nodes import activation_name

FEWEST_TERMS, DRAWN_TERMS = 120, 60  # a library has the cheapest so many, and so many of the others
MOST_PRODUCTS = 4000
SMALL_ANGLE = 1.0  # below it, a wave is only a polynomial in disguise
DRAWS = 12  # of the inner constants


def expressions(form: Form, first: int = 0) -> tuple[list[Expression], list[Slot]]:
    """The form's sums, with its free numbers as the constants from `first` on; and where those stand."""
    places: list[Slot] = []

    def value(owner: Term | Factor, name: str) -> Expression:
        if not getattr(owner, f"free_{name}"):
            return number(getattr(owner, name))
        places.append(Slot(owner, name))
        return Expression("constant", (), first + len(places) - 1)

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
        return Expression("power", (base, value(factor, "exponent")), SIGN_NAMES[factor.sign])

    return list(map(raised, form)), places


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
    price = 0.0 if factors else costs.input_among(n_inputs)
    for factor in factors:
        if isinstance(factor, Power):
            base = costs.input_among(n_inputs)
        else:
            base = costs.ACTIVATION * (factor.activation != IDENTITY)
            base += costs.NODE * (len(factor.summands) - 1)
            base += sum(price_of(term.factors, n_inputs) for term in factor.terms)
            base += costs.UNIT_WEIGHT * sum(not t.free_weight and abs(t.weight) != 1 for t in factor.summands)
        if factor.free_exponent or factor.exponent % 1:
            price += base + (costs.FREE_EXPONENT if factor.free_exponent else costs.exponent(factor.exponent))
        else:
            price += base + costs.input_among(n_inputs) * (abs(factor.exponent) - 1)
        price += costs.ACTIVATION * (factor.exponent < 0 or factor.sign != PLAIN)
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
        if np.abs(values).max() > SMALL_ANGLE:
            sine = Sum(itself, activation=SIN)
            factors += [sine, Sum(itself, activation=COS), replace(sine, exponent=2)]
        for k in np.flatnonzero(np.abs(rows.T[:column] - values).max(axis=1) > SMALL_ANGLE).tolist():
            factors.append(Sum([*itself, Term([Power(k, 1.0)], -1.0, False)], activation=SIN))
        if is_positive:
            factors += [replace(x, exponent=-1), replace(x, exponent=0.5), Sum(itself, activation=LOG)]
            factors.append(replace(x, exponent=random.uniform(0, 3), free_exponent=True))
        elif min(values.max(), -values.min()) > values.std() / 2:
            factors.append(replace(x, sign=DROP))
        for _ in range(2):  # as the first guess of an inner constant is only a draw
            knee = (abs(random.choice(values)) or values.std()) * math.exp(random.normal())
            slope = math.exp(random.normal()) / values.std()
            powers = [replace(x, exponent=2), replace(x, exponent=random.uniform(1, 6), free_exponent=True)]
            for power in [x, *powers] if is_positive else powers[:1]:
                factors.append(Sum([Term([power], 1.0, False)], knee**power.exponent, True, exponent=-1))
            factors.append(Sum([Term([x], slope * random.choice([-0.5, 0.5]))], activation=EXP))
            factors.append(Sum([Term([x], slope)], -slope * random.choice(values), True, TANH))
            factors.append(Sum([Term([x], slope)], activation=SIN))
    return factors


class TermLibrary:
    """Products of up to three factors that suit some rows, with their prices."""

    def __init__(self, rows: Floats, weight_price: float, random: np.random.Generator) -> None:
        self.draws = [[[factor] for factor in draw_factors(rows, random)] for _ in range(DRAWS)]
        factors, self.weight_price, self.n_inputs = [f for (f,) in self.draws[0]], weight_price, rows.shape[1]
        # One factor of the three is a plain input or, at the last position, none.
        plain = [k for k, f in enumerate(factors) if isinstance(f, Power) and is_unraised(f)] + [len(factors)]
        pairs = np.column_stack(np.triu_indices(len(factors) + 1))
        picks = np.unique(np.sort(np.vstack([np.insert(pairs, 0, k, axis=1) for k in plain])), axis=0)
        bases = np.array([getattr(factor, "column", -1 - k) for k, factor in enumerate([*factors, Sum()])])
        is_apart = bases[picks] != bases[np.roll(picks, 1, axis=1)]  # two powers of one input are one factor
        picks = picks[(is_apart | (picks == len(factors))).all(axis=1)]
        prices = np.append(list(map(self.price, self.draws[0])), 0)[picks].sum(axis=1)
        prices[prices == 0] = self.price([])
        order = np.argsort(prices, kind="stable")[:MOST_PRODUCTS]
        self.picks, self.prices = picks[order], prices[order]

    def price(self, factors: list[Factor]) -> float:
        """With that of its inner constants."""
        return price_of(factors, self.n_inputs) + self.weight_price * count_constants(factors)

    def draw(self, rows: Floats, random: np.random.Generator) -> tuple[list[list[Factor]], Floats, Floats]:
        """The cheapest products and some of the others, their values on the rows, and their prices."""
        factors = [*self.draws[random.integers(DRAWS)], []]
        luck = random.gumbel(size=len(self.prices)) * (np.arange(len(self.prices)) >= FEWEST_TERMS)
        drawn = FEWEST_TERMS + np.argsort((self.prices / 2 - luck)[FEWEST_TERMS:])[:DRAWN_TERMS]
        chosen = np.append(np.arange(len(self.prices))[:FEWEST_TERMS], drawn)
        products = [factors[a] + factors[b] + factors[c] for a, b, c in self.picks[chosen].tolist()]
        values = values_of(factors, rows)
        return products, values[self.picks[chosen]].prod(axis=1), self.prices[chosen]


def count_constants(factors: list[Factor]) -> int:
    return len(slots([Sum([Term(factors, 1.0, False)])]))


def values_of(products: Sequence[list[Factor]], rows: Floats) -> Floats:
    """With shape (products, rows)."""
    terms, places = expressions([Sum([Term(factors, 1.0, False)]) for factors in products])
    return evaluate(terms, rows, np.array([[getattr(*slot) for slot in places]]))[0].reshape(-1, len(rows))
