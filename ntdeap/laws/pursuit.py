"""The edit that looks ahead: of many terms from a dictionary, it takes the one or two that fit best.

Some of the law's terms are taken out first, so a term that only approximates can give way to the right ones.
Candidates are screened with the remaining constants free to follow, as one Gauss-Newton step would move them.
Smooth curves are too alike for a grid to tell apart, so the best of several families are then fitted.
"""

import math
from typing import NamedTuple

import numpy as np

from ntdeap.algebra.domain import base_of
from ntdeap.algebra.forms import Factor, Power, Sum, Term, copied, read, slots, terms_in, write
from ntdeap.core.problem import Floats
from ntdeap.kernels.arrays import pack
from ntdeap.kernels.evidence import linearised
from ntdeap.kernels.lanes import BLOCK
from ntdeap.laws.curves import Curve, dictionary
from ntdeap.laws.editor import Editor
from ntdeap.laws.fitting import NO_CUTOFFS, TRIAL_FIT, fitted, work_of
from ntdeap.laws.inputs import notable_inputs
from ntdeap.laws.table import least_squares, weighted_sum

DRAWS = 4  # of a multiplier and an argument, for one new term; half as many for each of two
FAMILY_SHARE = 0.6  # of the families that take part in a draw
FINALISTS = 8  # that are fitted
BLUR = 1.0  # in the logarithm of a family's misfit, so that the most flexible ones do not always win
PRICE = 1.5  # each constant must shrink the misfit by this factor
NOVELTY = 1e-12  # the least share of a candidate that the other terms must leave unexplained
SCREENED = 30  # values, or pairs of candidates, in a microsecond
FOCUS = 0.6  # that the edit works on one input


class Family(NamedTuple):
    """The terms multiplier * curve(argument), for the curves of one family."""

    multiplier: list[Factor]
    argument: Term
    curves: list[Curve]
    price: float


class Offer(NamedTuple):
    families: list[Family]
    starts: np.ndarray  # the first row of each family
    columns: Floats  # the candidates' weighted values
    directions: Floats  # the same, at right angles to the tangents and of unit length


def pursue(editor: Editor) -> None:
    """Put the best one or two new terms in place of none, some or all of the law's."""
    (top,) = editor.form
    values = {term: _values(editor, term) for term in top.terms}
    focus = editor.column() if editor.chance(FOCUS) else None
    dropped = _to_drop(editor, values, focus)
    kept, has_bias = [term for term in top.terms if term not in dropped], top.has_bias or editor.chance(0.6)
    frozen = list(map(copied, dropped))
    for owner, name in slots([Sum(frozen)]):
        setattr(owner, f"free_{name}", False)
    found = linearised(editor.rows, pack([write([Sum([*kept, *frozen], top.bias, True)])])[0])
    slopes = found.slopes[:, : len(editor.inputs.ones)]
    weights = slopes[0]  # the bias's slope is each row's weight under the loss
    target = found.residuals[: len(weights)] + weights * sum(values.values(), top.bias)
    lines = [weights * values[term] for term in kept] + [weights] * has_bias
    tangents = _orthonormal(np.vstack([slopes[1:], *lines]))
    count = 1 + editor.chance(0.25 + 0.25 * min(len(dropped), 2))
    offers = [_offer(editor, tangents, weights, dropped or kept, focus, DRAWS // count) for _ in range(count)]
    sizes = [len(offer.columns) for offer in offers]
    editor.work += (sum(sizes) * len(weights) + math.prod(sizes)) // SCREENED
    flats: list[bytes] = []
    prices = []
    for picks in _finalists(editor, offers, target - target @ tangents.T @ tangents):
        terms, columns, price = [], [], 1.0
        for offer, (family, row) in zip(offers, picks, strict=True):
            multiplier, argument, curves, own_price = offer.families[family]
            terms.append(Term([*multiplier, curves[row - offer.starts[family]].of(argument)]))
            columns.append(offer.columns[row])
            price *= own_price
        if np.isfinite(numbers := least_squares(np.array([*columns, *lines]), target)).all():
            flats.append(write([weighted_sum([*terms, *kept], numbers)]))
            prices.append(price)
    if flats:
        editor.work += sum(work_of(flat, len(editor.rows.blocks) * BLOCK, TRIAL_FIT) for flat in flats)
        fits = zip(fitted(editor.rows, flats, TRIAL_FIT, NO_CUTOFFS), prices, strict=True)
        _, best = min((max(error, editor.rows.rounding) * price, flat) for (error, flat), price in fits)
        editor.form[:] = read(best)


def _values(editor: Editor, term: Term) -> Floats:
    return base_of(Sum([term]), editor.inputs)


def _reads(part: Term | Factor, column: int | None) -> bool:
    return column in notable_inputs([Sum([part if isinstance(part, Term) else Term([part])])])


def _to_drop(editor: Editor, values: dict[Term, Floats], focus: int | None) -> list[Term]:
    """Some of the terms that read the input in focus, if there is one: any, or else the smallest."""
    terms = [term for term in values if focus is None or _reads(term, focus)]
    if editor.chance(0.5):
        terms.sort(key=lambda term: values[term].std())
    else:
        editor.random.shuffle(terms)
    return terms[: editor.pick(0, 1, 1, 2, len(terms) - 1, len(terms))]


def _orthonormal(rows: Floats) -> Floats:
    rows = np.nan_to_num(rows / np.linalg.norm(rows, axis=1, keepdims=True), posinf=0, neginf=0)
    _, sizes, basis = np.linalg.svd(rows, full_matrices=False)
    return basis[sizes > 1e-9]


def _offer(
    editor: Editor, tangents: Floats, weights: Floats, models: list[Term], focus: int | None, n_draws: int
) -> Offer:
    families, blocks = [], [np.empty((0, len(weights)))]
    for _ in range(n_draws):
        model = editor.random.choice(models) if models else Term([])
        multiplier, argument = _multiplier(editor, model, focus), _argument(editor, model, focus)
        u = editor.values(argument)
        peak = float(np.abs(u).max())
        if not (peak < math.inf and np.ptp(u) > 1e-9 * peak):
            continue
        argument.weight = 1 / peak
        unit = peak * math.prod(power.scale**power.exponent for power in argument.powers)
        entries = dictionary((u / peak).tobytes(), unit, editor.activations)
        n_free = len(slots([Sum([Term(multiplier, 1.0, False)])]))
        chosen = [entry for entry in entries if editor.chance(FAMILY_SHARE)]
        families += [
            Family(multiplier, argument, curves, PRICE ** (n_free + len(curves[0].free)))
            for curves, _ in chosen
        ]
        values = np.vstack([blocks[0], *(values for _, values in chosen)])
        blocks.append(values * (weights * _values(editor, Term(multiplier))))
    columns = np.vstack(blocks)
    directions = columns - columns @ tangents.T @ tangents
    before, after = (np.einsum("ij,ij->i", each, each) for each in (columns, directions))
    directions = np.where((after > NOVELTY * before)[:, None], directions / np.sqrt(after)[:, None], 0.0)
    starts = np.cumsum([0, *(len(family.curves) for family in families)])
    return Offer(families, starts, columns, directions)


def _finalists(editor: Editor, offers: list[Offer], target: Floats) -> list[list[tuple[int, int]]]:
    """For each finalist, its family and its row in each offer."""
    size = target @ target
    if not (0 < size < math.inf and all(offer.families for offer in offers)):
        return []
    pulls = [offer.directions @ target / math.sqrt(size) for offer in offers]
    gains = pulls[0] ** 2
    if len(offers) == 2:
        overlaps = offers[0].directions @ offers[1].directions.T
        added = np.square(pulls[1] - overlaps * pulls[0][:, None])
        added /= np.subtract(1 + 1e-6, np.square(overlaps, out=overlaps), out=overlaps)
        gains = np.add(added, gains[:, None], out=added)
    best = gains
    for axis, offer in reversed(list(enumerate(offers))):
        best = np.maximum.reduceat(best, offer.starts[:-1], axis)
    # Far from the target, gains are small and the blur must be too.
    blur = np.random.default_rng(editor.random.getrandbits(32)).normal(0, BLUR * best.max(), best.shape)
    finalists = []
    for place in (np.log(np.maximum(1 - best, 1e-12)) + blur).argsort(axis=None)[:FINALISTS]:
        families = np.unravel_index(place, best.shape)
        spans = [slice(*offer.starts[k : k + 2]) for offer, k in zip(offers, families, strict=True)]
        within = gains[tuple(spans)]
        rows = np.unravel_index(within.argmax(), within.shape)
        finalists.append(
            [(int(k), span.start + row) for k, span, row in zip(families, spans, rows, strict=True)]
        )
    return finalists


def _simple(editor: Editor, power: Power) -> list[Factor]:
    half = round(2 * power.exponent) / 2
    return [editor.inputs.power(power.column, half)] if half else []


def _multiplier(editor: Editor, model: Term, focus: int | None) -> list[Factor]:
    """Nothing, a plain product of inputs, or factors of a term: above all, those that are out of focus."""
    if editor.chance(0.3):
        return []
    if editor.chance(0.25):
        return editor.product(plain=0.5).factors
    factors: list[Factor] = []
    for factor in model.factors:
        if editor.chance(0.7 if focus is None else 0.35 if _reads(factor, focus) else 0.95):
            factors += (
                _simple(editor, factor) if isinstance(factor, Power) and editor.chance(0.7) else [factor]
            )
    return factors


def _argument(editor: Editor, model: Term, focus: int | None) -> Term:
    """An input or its square, a product that a term already holds, or a new product."""
    if editor.chance(0.65):
        column = editor.column() if focus is None else focus
        return Term([editor.inputs.power(column, editor.pick(1, 1, 1, 2))])
    powers = editor.random.choice(terms_in([Sum([model])])).powers
    if len(powers) > 1 and editor.chance(0.6):
        unit = max(abs(power.exponent) for power in powers) / editor.pick(1, 1, 2) or 1
        shares = [(power.column, round(power.exponent / unit)) for power in powers]
        return Term([editor.inputs.power(column, share) for column, share in shares if share])
    return editor.product(plain=0.4)
