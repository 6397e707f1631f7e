"""Solving a law that was found for an input, with the target in that input's place, for the target."""

import numpy as np

from ntdeap.algebra.activations import ASIN, COS, EXP, LOG, SIN, TANH
from ntdeap.algebra.forms import Factor, Power, Sum, Term, are_same, base_of, copied, read, terms_in
from ntdeap.algebra.fractions import cancel_fractions
from ntdeap.algebra.tidying import is_odd, rescale
from ntdeap.kernels.layout import DROP, IDENTITY, KEEP
from ntdeap.laws.inputs import Inputs

_INVERSES = {IDENTITY: IDENTITY, EXP: LOG, LOG: EXP, ASIN: SIN, SIN: ASIN, COS: ASIN, TANH: LOG}


def solved(flat: bytes, inputs: Inputs, given: Power) -> Sum | None:
    """The target's own formula, if the law has the target in one place and its functions can be undone.

    The law's value is `given`, and `inputs` has the target in that column.
    """
    form = rescale(read(flat), inputs.scales)
    cancel_fractions(form, inputs)
    (total,), value, column = form, Sum([Term([given], 1.0, False)]), given.column

    def holds(factor: Factor) -> bool:
        return any(p.column == column for term in terms_in([Sum([Term([factor])])]) for p in term.powers)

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
        base = inputs.scaled[column] if isinstance(factor, Power) else base_of(factor, inputs)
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
