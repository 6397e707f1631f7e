"""Laws that are simple from another side: an input changes places with the target, and the law is solved."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ntdeap.algebra.activations import ASIN, COS, EXP, LOG, SIN, TANH
from ntdeap.algebra.domain import base_of
from ntdeap.algebra.forms import Factor, Power, Sum, Term, are_same, copied, read, terms_in
from ntdeap.algebra.fractions import cancel_fractions
from ntdeap.algebra.tidying import is_odd, rescale
from ntdeap.kernels.arrays import aligned_zeros, pack
from ntdeap.kernels.evaluate import measure_trees
from ntdeap.kernels.layout import DROP, IDENTITY, KEEP
from ntdeap.kernels.rows import Rows
from ntdeap.laws.edits import EDIT_ODDS, drop_part, edit_laws
from ntdeap.laws.fitting import fit_laws
from ntdeap.laws.inputs import Inputs
from ntdeap.laws.pursuit import pursue
from ntdeap.laws.styles import STYLES

_ODDS = {**EDIT_ODDS, pursue: 0.0, drop_part: 0.15}
_INVERSES = {IDENTITY: IDENTITY, EXP: LOG, LOG: EXP, ASIN: SIN, SIN: ASIN, COS: ASIN, TANH: LOG}


class Swap(NamedTuple):
    """The scaled target stands in an input's column, and that input, divided by `scale`, is the target."""

    column: int
    scale: float
    inputs: Inputs  # with the target among them

    def applied(self, rows: Rows) -> Rows:
        blocks, column, last = aligned_zeros(rows.blocks.shape, np.float64), self.column, len(rows.scales)
        centres, scales = rows.centres.copy(), rows.scales.copy()
        blocks[...] = rows.blocks
        blocks[:, last] = (rows.blocks[:, column] * scales[column] + centres[column]) / self.scale
        blocks[:, column], centres[column], scales[column] = rows.blocks[:, last], 0.0, 1.0
        return rows._replace(blocks=blocks, centres=centres, scales=scales)


def breed_swapped(
    rows: Rows,
    flats: Sequence[bytes],
    seeds: Sequence[int],
    swap: Swap,
    activations: frozenset[int],
    cutoffs: list[float],
) -> list[tuple[float, int, bytes, int]]:
    """A task: a fitted child of each law, with its error, parts and work. With no `cutoffs`, the law."""
    rows, children = swap.applied(rows), list(flats)
    for k, seed in enumerate(seeds if cutoffs else ()):
        (change,) = random.Random(~seed).choices(list(_ODDS), list(_ODDS.values()))
        ((children[k], _),) = edit_laws(rows, [flats[k]], [seed], swap.inputs, change, activations, STYLES[0])
    laws, work = zip(*fit_laws(rows, children, seeds, swap.inputs, cutoffs, 0.0, True), strict=True)
    errors, counts = measure_trees(rows, *pack(laws))
    return list(zip(errors[:, 0].tolist(), counts[:, -1].tolist(), laws, work, strict=True))


def solved(flat: bytes, swap: Swap) -> Sum | None:
    """The target's own formula, if the law has the target in one place and its functions can be undone."""
    form, inputs = rescale(read(flat), swap.inputs.scales), swap.inputs
    cancel_fractions(form, inputs)
    (total,), value = form, Sum([Term([Power(swap.column, swap.scale)], 1.0, False)])

    def holds(factor: Factor) -> bool:
        return any(p.column == swap.column for term in terms_in([Sum([Term([factor])])]) for p in term.powers)

    while total.activation in _INVERSES:
        holders = {term: held for term in total.terms if (held := list(filter(holds, term.factors)))}
        inner = next(iter(holders.values()), [])
        if len(inner) != 1 or not inner[0].exponent or not all(are_same(inner, h) for h in holders.values()):
            return None
        rest = Sum([term for term in total.terms if term not in holders], total.bias, total.free_bias)
        rest.multiply(-1)
        rest.add(_undone(total, value, inputs))
        beside = [Term([f for f in t.factors if not holds(f)], t.weight, t.free_weight) for t in holders]
        (factor,) = inner
        base = inputs.scaled[swap.column] if isinstance(factor, Power) else base_of(factor, inputs)
        root = Sum([Term([rest, Sum(beside, exponent=-1.0)], 1.0, False)], exponent=1 / factor.exponent)
        has_both_signs = base.min() < 0 < base.max()
        if has_both_signs and not is_odd(factor):
            return None
        root.free_exponent, root.sign = factor.free_exponent, KEEP if is_odd(factor) else DROP
        value = Sum([Term([root], -1.0 if base.min() < 0 and not is_odd(factor) else 1.0, False)])
        if isinstance(factor, Power):
            value.multiply(factor.scale, free=True)
            return value
        total = factor
    return None


def _undone(total: Sum, value: Sum, inputs: Inputs) -> Sum:
    """What is inside a sum's activation, given the value outside. A wave is undone on its rows' branch."""
    if total.activation == TANH:
        above, below = (Sum([copied(Term([value], sign, False))], 1.0, exponent=sign) for sign in (1.0, -1.0))
        value = Sum([Term([above, below], 1.0, False)], exponent=0.5)
    inverse = Term([Sum([Term([value], 1.0, False)], activation=_INVERSES[total.activation])], 1.0, False)
    if total.activation not in (SIN, COS):
        return Sum([inverse])
    angles, principal = base_of(Sum(total.terms, total.bias), inputs), np.arcsin(base_of(total, inputs))
    inverse.weight = float(np.sign(np.cov(angles, principal)[0, 1]))
    return Sum([inverse], float(np.median(angles - inverse.weight * principal)), True)
