"""The edit that looks ahead: of many terms from a dictionary, it takes the one or two that fit best.

Some of the law's terms are taken out first, so a term that only approximates can give way to the right ones.
Candidates are judged with the remaining constants free to follow, as one Gauss-Newton step would move them.
"""

import math
from typing import NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.kernels.arrays import pack
from ntdeap.kernels.evidence import linearised
from ntdeap.laws.curves import Curve, dictionary
from ntdeap.laws.editor import Editor
from ntdeap.laws.terms import Factor, Power, Sum, Term, copied, slots, write
from ntdeap.laws.units import base_of

DRAWS = 4  # of a multiplier and an argument, for one new term; half as many for each of two
FAMILY_SHARE = 0.5  # of the families that take part, so that the most flexible one does not always win
PRICE = 1.5  # each constant of a curve must shrink the misfit by this factor
NOVELTY = 1e-12  # the least share of a candidate that the other terms must leave unexplained


class Candidate(NamedTuple):
    multiplier: list[Factor]
    argument: Term
    curve: Curve

    def as_term(self) -> Term:
        return copied(Term([*self.multiplier, self.curve.of(self.argument)]))


class Offer(NamedTuple):
    candidates: list[Candidate]
    directions: Floats  # of unit length, and at right angles to the tangents
    prices: Floats


def pursue(editor: Editor) -> None:
    """Put the best one or two new terms in place of none, some or all of the law's."""
    (top,) = editor.form
    n_out = min(editor.pick(0, 0, 1, 1, 1, 2, 2, 3), len(top.terms))
    dropped, old = editor.random.sample(top.terms, n_out), list(top.terms)
    if len(top.terms) > len(dropped) + 2 and editor.chance(0.5):  # keep only the largest
        dropped = sorted(top.terms, key=lambda term: _values(editor, term).std())[: -editor.pick(1, 2)]
    values = {term: _values(editor, term) for term in top.terms}
    frozen = [copied(term) for term in dropped]
    for owner, name in slots([Sum(frozen)]):
        setattr(owner, f"free_{name}", False)
    top.terms = [term for term in top.terms if term not in dropped]
    has_bias, top.free_bias = top.has_bias or editor.chance(0.6), True
    whole = write([Sum([*top.terms, *frozen], top.bias, True)])
    found, n_rows = linearised(editor.rows, pack([whole])[0]), len(editor.inputs.ones)
    slopes = found.slopes[:, :n_rows]
    weights = slopes[0]  # the bias's slope is each row's weight under the loss
    target = found.residuals[:n_rows] + weights * sum((values[term] for term in dropped), top.bias)
    new = _best_terms(editor, _orthonormal(slopes[not has_bias :]), target, weights, old, dropped)
    target = target + weights * sum(values[term] for term in top.terms)
    top.terms += new
    columns = np.array(
        [
            *(values[term] if term in values else _values(editor, term) for term in top.terms),
            editor.inputs.ones,
        ]
    )
    _fit_linear(top, columns[: len(top.terms) + has_bias] * weights, target)


def _values(editor: Editor, term: Term) -> Floats:
    return base_of(Sum([term]), editor.inputs)


def _orthonormal(rows: Floats) -> Floats:
    rows = np.nan_to_num(rows / np.linalg.norm(rows, axis=1, keepdims=True), posinf=0, neginf=0)
    _, sizes, basis = np.linalg.svd(rows, full_matrices=False)
    return basis[sizes > 1e-9]


def _best_terms(
    editor: Editor, tangents: Floats, target: Floats, weights: Floats, old: list[Term], dropped: list[Term]
) -> list[Term]:
    target = target - target @ tangents.T @ tangents
    size, count = target @ target, 1 + editor.chance(0.25 + 0.25 * min(len(dropped), 2))
    offers = [_offer(editor, tangents, weights, old, dropped, DRAWS // count) for _ in range(count)]
    if not (0 < size < math.inf and all(offer.candidates for offer in offers)):
        return []
    pulls = [offer.directions @ target / math.sqrt(size) for offer in offers]
    if count == 1:
        gains, prices = pulls[0] ** 2, offers[0].prices
    else:
        one, other = pulls[0][:, None], pulls[1]
        overlaps = offers[0].directions @ offers[1].directions.T
        gains = one**2 + (other - overlaps * one) ** 2 / (1 + 1e-6 - overlaps**2)
        prices = offers[0].prices[:, None] * offers[1].prices
    # Far from the target, a small gain says little and simple curves would always win.
    merits = np.maximum(1 - gains, 1e-12) * prices ** gains.max()
    places = np.unravel_index(merits.argmin(), merits.shape)
    return [offer.candidates[place].as_term() for offer, place in zip(offers, places, strict=True)]


def _offer(
    editor: Editor, tangents: Floats, weights: Floats, old: list[Term], dropped: list[Term], n_draws: int
) -> Offer:
    candidates, blocks, n_free = [], [np.empty((0, len(weights)))], [np.empty(0)]
    for _ in range(n_draws):
        multiplier, argument = _multiplier(editor, dropped or old), _argument(editor)
        u = editor.values(argument)
        peak = float(np.abs(u).max())
        if not (peak < math.inf and np.ptp(u) > 1e-9 * peak):
            continue
        argument.weight = 1 / peak
        unit = peak * math.prod(power.scale**power.exponent for power in argument.powers)
        entries = dictionary((u / peak).tobytes(), unit, editor.activations)
        takes_part = np.array([editor.chance(FAMILY_SHARE) for _ in range(entries.families[-1] + 1)])
        kept = np.flatnonzero(takes_part[entries.families])
        candidates += [Candidate(multiplier, argument, entries.curves[k]) for k in kept.tolist()]
        blocks.append(entries.values[kept] * (weights * _values(editor, Term(multiplier))))
        n_free.append(entries.n_free[kept] + len(slots([Sum([Term(multiplier, 1.0, False)])])))
    columns = np.vstack(blocks)
    before = np.einsum("ij,ij->i", columns, columns)
    columns -= columns @ tangents.T @ tangents
    after = np.einsum("ij,ij->i", columns, columns)
    is_new = (after > NOVELTY * before)[:, None]
    directions = np.where(is_new, columns / np.sqrt(after)[:, None], 0.0)
    return Offer(candidates, directions, PRICE ** np.concatenate(n_free))


def _multiplier(editor: Editor, terms: list[Term]) -> list[Factor]:
    """Nothing, a plain product of inputs, or some factors of a term with their exponents made simple."""
    if editor.chance(0.4):
        return []
    if not terms or editor.chance(0.35):
        return editor.product(plain=0.5).factors
    factors: list[Factor] = []
    for factor in editor.random.choice(terms).factors:
        if isinstance(factor, Power) and factor.free_exponent and editor.chance(0.7):
            factors += (
                [editor.inputs.power(factor.column, half)] if (half := round(2 * factor.exponent) / 2) else []
            )
        elif editor.chance(0.7):
            factors.append(factor)
    return factors


def _argument(editor: Editor) -> Term:
    if editor.chance(0.7):
        return Term([editor.inputs.power(editor.column(), editor.pick(1, 1, 1, 1, 2))])
    return editor.product(plain=0.4)


def _fit_linear(top: Sum, columns: Floats, target: Floats) -> None:
    """Scale the terms, and set the bias if it has a column."""
    sizes = np.linalg.norm(columns, axis=1)
    if not (len(sizes) and sizes.all() and math.isfinite(sizes.sum() + target.sum())):
        return
    factors = (np.linalg.lstsq((columns / sizes[:, None]).T, target, rcond=1e-10)[0] / sizes).tolist()
    for term, factor in zip(top.terms, factors, strict=False):
        term.weight, term.free_weight = term.weight * factor, True
    top.free_bias = len(factors) > len(top.terms)
    top.bias = factors[-1] * top.free_bias
