"""Short products of curves of pure numbers, in which only the factor in front is fitted.

Under much noise the search cannot tell `1/sqrt(1 - u**2)` from other curves that have two fitted constants.
"""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ntdeap.algebra.expression import Expression, joined, number, raised_to, values_of
from ntdeap.core.problem import Floats
from ntdeap.fitting import costs
from ntdeap.knowledge.pure_numbers import CURVE, SUMMAND, simplest

CURVES = "exponential", "cosine", "sine", "logarithm"
MULTIPLES = 1, 2, 1 / 2, math.tau, 1 / math.tau
EXPONENTS = 1, 2, -1, -2, 1 / 2, -1 / 2
MOST_GROUPS, MOST_FACTORS, BEAM, PROPOSED = 3, 3, 100, 3


def pure_products(X: Floats, y: Floats, weights: Floats, activations: Collection[str]) -> list[Expression]:
    """The likeliest under least squares. The plainest factors are also tried alone, or else the many curves
    that fit better than one of them would crowd it out."""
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
        in_all = nats[best] - simplest(pulls[best] / sizes[best], errors[best] / sizes[best])[2].clip(0)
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
