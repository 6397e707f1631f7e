"""The edit that looks ahead: of many terms from a dictionary, it takes the one or two that fit best.

Some of the law's terms are taken out first, so a term that only approximates can give way to the right ones.
Candidates are screened with the remaining constants free to follow, as one Gauss-Newton step would move them.
Smooth curves are too alike for a grid to tell apart, so the best of several families are then fitted.
"""

import math
from collections.abc import Sequence
from dataclasses import astuple
from functools import lru_cache

import numpy as np

from ntdeap.algebra.activations import ASIN
from ntdeap.algebra.forms import Factor, Power, Sum, Term, base_of, copied, read, slots, terms_in, write
from ntdeap.core.problem import Floats
from ntdeap.kernels.arrays import pack
from ntdeap.kernels.evidence import linearised
from ntdeap.laws import shapes
from ntdeap.laws.editor import Editor
from ntdeap.laws.fitting import TRIAL_FIT, fitted, work_of
from ntdeap.laws.inputs import notable_inputs
from ntdeap.laws.shapes import Shapes
from ntdeap.laws.table import Pairs, least_squares, weighted_sum

DRAWS = 4  # of a multiplier and an argument, for one new term; half as many for each of two
FAMILY_SHARE = 0.6  # of the families that take part in a draw
FINALISTS = 8  # that are fitted
BLUR = 1.0  # in the logarithm of a family's misfit, so that the most flexible ones do not always win
PRICE = 1.5  # each constant must shrink the misfit by this factor
SCREENED = 30  # values, or pairs of candidates, in a microsecond
FOCUS = 0.6  # that the edit works on one input


def pursue(editor: Editor) -> None:
    """Put the best one or two new terms in place of none, some or all of the law's."""
    (top,), rows = editor.form, editor.rows
    values = {term: _values(editor, term) for term in top.terms}
    focus = editor.column() if editor.chance(FOCUS) else None
    dropped = _to_drop(editor, values, focus)
    kept, has_bias = [term for term in top.terms if term not in dropped], top.has_bias or editor.chance(0.6)
    frozen = list(map(copied, dropped))
    for owner, name in slots([Sum(frozen)]):
        setattr(owner, f"free_{name}", False)
    found = linearised(rows, pack([write([Sum([*kept, *frozen], top.bias, True)])])[0])
    slopes = found.slopes[:, : len(editor.inputs.ones)]
    weights = slopes[0]  # the bias's slope is each row's weight under the loss
    target = found.residuals[: len(weights)] + weights * sum(values.values(), top.bias)
    lines = [weights * values[term] for term in kept] + [weights] * has_bias
    count = 1 + editor.chance(0.25 + 0.25 * min(len(dropped), 2))
    offers = [_offer(editor, dropped or kept, focus, DRAWS // count) for _ in range(count)]
    if not all(offers):
        return
    nothing = [Shapes(np.zeros((1, len(weights))), lambda _: [])]
    pairs = Pairs([*offers, nothing][:2], True, weights, _orthonormal([*slopes[1:], *lines], weights), target)
    editor.work += (sum(pairs.gains.shape) * len(weights) + pairs.gains.size) // SCREENED
    prices = {}
    for new in (pairs.terms(i, j)[:count] for i, j in _finalists(editor, pairs)):
        numbers = least_squares(np.vstack([*(weights * each.values for each in new), *lines]), target)
        if np.isfinite(numbers).all():
            flat = write([weighted_sum([*(Term(each.factors(0)) for each in new), *kept], numbers)])
            prices[flat] = PRICE ** sum(each.n_constants for each in new)
    if prices:
        editor.work += sum(work_of(flat, len(rows.blocks), TRIAL_FIT) for flat in prices)
        fits = zip(fitted(rows, list(prices), TRIAL_FIT), prices.values(), strict=True)
        editor.form[:] = read(
            min((max(error, rows.rounding) * price, flat) for (error, flat), price in fits)[1]
        )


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


def _orthonormal(rows: list[Floats], like: Floats) -> Floats:
    matrix = np.reshape(rows, (-1, len(like)))
    matrix = np.nan_to_num(matrix / np.linalg.norm(matrix, axis=1, keepdims=True), posinf=0, neginf=0)
    _, sizes, basis = np.linalg.svd(matrix, full_matrices=False)
    return basis[sizes > 1e-9]


def _offer(editor: Editor, models: list[Term], focus: int | None, n_draws: int) -> list[Shapes]:
    """Families of terms multiplier * curve(argument), whose members differ only in their constants."""
    families = []
    for _ in range(n_draws):
        model = editor.random.choice(models) if models else Term([])
        multiplier, argument = _multiplier(editor, model, focus), _argument(editor, model, focus)
        key = editor.values(argument).tobytes(), tuple(map(astuple, argument.powers)), editor.activations
        lines = [total for total in model.sums if len(total.terms) > 1 and total.terms[0].weight]
        if lines and editor.chance(0.5):  # a curve of a weighted sum may be the wrong curve of the right sum
            line = Sum(list(map(copied, editor.random.choice(lines).terms)))
            line.multiply(1 / line.terms[0].weight, free=True)
            line.terms[0].free_weight = False
            found = _curves_of(base_of(line, editor.inputs), [line], editor.activations)
        else:
            found = _dictionary(*key)
        families += [each.times(multiplier) for each in found if editor.chance(FAMILY_SHARE)]
    return families


@lru_cache(maxsize=96)
def _dictionary(values: bytes, powers: tuple[tuple, ...], activations: frozenset[int]) -> list[Shapes]:
    return _curves_of(np.frombuffer(values), [Power(*power) for power in powers], activations)


def _curves_of(values: Floats, factors: Sequence[Factor], activations: frozenset[int]) -> list[Shapes]:
    found = []
    for u in shapes.monomial(values, factors):
        found += shapes.joined(shapes.powers_of(u, 0, 1, 2, 3, 0.5, -0.5, -1, -2)) + shapes.free_power(u)
        found += shapes.logarithm(u, activations) + shapes.brackets(u, 1)
        found += shapes.curves(u, activations - {ASIN}, (1,)) + shapes.placed_curves(u, activations, [1])
    return found


def _finalists(editor: Editor, pairs: Pairs) -> list[tuple[int, int]]:
    if not 0 < pairs.total < math.inf:
        return []
    shares, chance = pairs.misfits / pairs.total, np.random.default_rng(editor.random.getrandbits(32))
    # Far from the target, gains are small and the blur must be too.
    blur = BLUR * (1 - shares.min()) * chance.normal(size=shares.shape)
    ranked = (np.log(np.maximum(shares, 1e-12)) + blur).argsort(axis=None)
    return [divmod(place, shares.shape[1]) for place in ranked[:FINALISTS].tolist()]


def _multiplier(editor: Editor, model: Term, focus: int | None) -> Shapes:
    """Nothing, a plain product of inputs, or factors of a term: above all, those that are out of focus."""
    factors: list[Factor] = []
    kind = editor.draw({"nothing": 0.3, "product": 0.175, "factors": 0.525})
    for factor in model.factors if kind == "factors" else ():
        if editor.chance(0.7 if focus is None else 0.35 if _reads(factor, focus) else 0.95):
            if not (isinstance(factor, Power) and editor.chance(0.7)):
                factors.append(factor)
            elif half := round(2 * factor.exponent) / 2:
                factors.append(editor.inputs.power(factor.column, half))
    term = Term(editor.product(plain=0.5).factors if kind == "product" else factors, 1.0, False)
    return Shapes(_values(editor, term)[None], lambda _: term.factors, len(slots([Sum([term])])))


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
