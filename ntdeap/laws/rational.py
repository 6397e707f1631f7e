"""Ratios of polynomials by their linear form: y·Q(x) = P(x) is linear in the coefficients of both."""

import math
from dataclasses import replace
from functools import partial
from itertools import (
    chain,
    combinations,
    combinations_with_replacement,
    compress,
    islice,
    permutations,
    product,
)

import numpy as np

from ntdeap.algebra.activations import EXP, SIN
from ntdeap.algebra.forms import Power, Sum, Term, copied, terms_in
from ntdeap.core.problem import Floats
from ntdeap.kernels.layout import DROP
from ntdeap.laws.table import SurveyRows

MOST_MONOMIALS, MOST_DEGREE, MOST_TERMS = 280, 12, 16
MOST_WITH_ANGLES = 6  # inputs
EXACT = 1e-11  # the share of a column that those before it leave unexplained
GAP = 1e-5  # a relation appears at once, whereas an approximation creeps up on the rounding error
Monomial = tuple[int, ...]  # each input as often as its exponent says


def ratios_of_waves(table: SurveyRows) -> list[Sum]:
    """Exact ratios, with a sine or a cosine in the place of the inputs that make up its angle."""
    columns, scales = table.inputs.quantities, table.inputs.scales

    def angle(*factors: int, sign: int = 1) -> Term:
        return Term(list(map(table.power, factors)), sign * math.prod(scales[c] for c in factors))

    def wave(*terms: Term, phase: float = math.pi / 2) -> Sum:
        return Sum(list(terms), phase, True, SIN)

    def both(a: int) -> list[Sum]:
        return [wave(angle(a)), wave(angle(a), phase=0.0)]

    options: list[dict[int, Sum | None]] = [{a: each} for a in columns for each in both(a)]
    options += [{a: wave(angle(a), angle(b, sign=-1)), b: None} for a, b in combinations(columns, 2)]
    options += [{a: wave(angle(a, b)), b: wave(angle(b))} for a, b in permutations(columns, 2)]
    options += [{a: u, b: v} for a, b in combinations(columns, 2) for u, v in product(both(a), both(b))]
    found = []
    for waves in options if len(columns) <= MOST_WITH_ANGLES else ():
        values = table.columns.copy()
        for column, each in waves.items():
            if each:
                values[column] = np.sin(
                    sum(t.weight * table.values(t.powers) for t in each.terms) + each.bias
                )
        kept = [column for column in table.inputs.usable if waves.get(column, True)]
        ratios = exact_ratios(table._replace(columns=values), kept, MOST_MONOMIALS // len(waves) ** 2)
        for term in set(terms_in(ratios)):
            factors = [waves.get(f.column) or f if isinstance(f, Power) else f for f in term.factors]
            term.factors = copied(Term(factors)).factors if term.powers else factors
        found += ratios
    return found


def exact_ratios(table: SurveyRows, columns: list[int], n_monomials: int = MOST_MONOMIALS) -> list[Sum]:
    """The one of least degree in those inputs, for the target, its square or its logarithm."""
    degrees = (combinations_with_replacement(columns, n) for n in range(MOST_DEGREE + 1))
    monomials = list(islice(chain.from_iterable(degrees), min(n_monomials, len(table.target) // 3)))
    table, sign = table.head(3 * len(monomials) + 100), float(np.sign(table.target[0]))
    values = np.array([table.columns[list(monomial)].prod(axis=0) for monomial in monomials])
    if not (monomials and np.isfinite(values).all()):
        return []
    is_new = np.abs(_triangle(values)[0].diagonal()) > EXACT  # inputs may be tied, or have few values
    exact = partial(_ratio, table, list(compress(monomials, is_new)), values[is_new])
    found = exact(table.target)
    if not found and (table.target * sign > 0).all():
        for ratio in exact(np.log(table.target * sign)):
            found.append(Sum([Term([replace(ratio, activation=EXP)], sign, False)]))
        for ratio in exact(table.target**2):
            found.append(Sum([Term([replace(ratio, exponent=0.5)], sign, False)]))
            for part in ratio.terms[0].sums:  # the other part may be a square, which leaves the root
                root = replace(part, exponent=part.exponent / 2, sign=DROP)
                sizes = np.abs(sum(term.weight * table.values(term.powers) for term in part.terms))
                rests = exact(table.target / sizes**root.exponent, most=1e3 * EXACT)  # as `sizes` is a fit
                found += [Sum([Term([rest, root], 1.0, False)]) for rest in rests]
    return found


def _triangle(values: Floats) -> tuple[Floats, Floats]:
    """R of the QR decomposition, once rows and columns have unit size; and the sizes of `values`."""
    values = values / np.linalg.norm(values, axis=0)
    sizes = np.linalg.norm(values, axis=1) + 1e-300
    return np.asarray(np.linalg.qr(np.nan_to_num(values / sizes[:, None]).T, mode="r")), sizes


def _ratio(
    table: SurveyRows, monomials: list[Monomial], values: Floats, target: Floats, most: float = EXACT
) -> list[Sum]:
    """Columns are m and y·m for each monomial m in turn. The first that depends on the earlier is the law."""
    size = np.median(np.abs(target)) or 1.0
    triangle, sizes = _triangle(np.stack([values, values * target / size], axis=1).reshape(-1, len(target)))
    left = np.abs(triangle.diagonal())
    if not ((last := int((left < most).argmax())) and left[last] < GAP * left[:last].min()):
        return []
    shares = np.append(np.linalg.solve(triangle[:last, :last], triangle[:last, last]), -1)
    blur = min(max(left[last], 1e-15) / left[:last].min() * 10, 1e-4) * np.abs(shares).max()
    numbers = np.where(np.abs(shares) > blur, shares / sizes[: last + 1], 0)
    above, below = (_polynomial(table, monomials, part) for part in (-size * numbers[::2], numbers[1::2]))
    if not (above.terms and below.terms and len(above.terms + below.terms) <= MOST_TERMS):
        return []
    pivot, below.exponent = below.terms[0], -1.0
    for total in above, below:
        total.multiply(1 / pivot.weight)
    pivot.free_weight = False
    return [Sum([Term([above, below], 1.0, False)])]


def _polynomial(table: SurveyRows, monomials: list[Monomial], numbers: Floats) -> Sum:
    pairs = zip(monomials, numbers.tolist(), strict=False)
    return Sum([Term(list(map(table.power, monomial)), number) for monomial, number in pairs if number])
