"""Equal forms that a reader knows better than those which a search arrives at."""

from collections.abc import Iterator

import numpy as np

from ntdeap.algebra.activations import EXP, GAUSS, RELU
from ntdeap.algebra.forms import Form, Power, Sum, Term, copied, read, sums_in, terms_in, write
from ntdeap.kernels.layout import DROP, IDENTITY, PLAIN
from ntdeap.laws.inputs import Inputs


def complete_squares(form: Form, inputs: Inputs) -> None:
    """exp(b·x − a·x²) becomes a bell, exp(−a·(x − c)²), if its peak is among the rows."""
    for term in terms_in(form):
        for total in (factor for factor in term.sums if factor.activation == EXP and term.free_weight):
            lone = {
                (power.column, power.exponent): (inner, power)
                for inner in total.terms
                for power in inner.powers
                if len(inner.factors) == 1 and not power.free_exponent and power.sign == PLAIN
            }
            for column in (column for column, exponent in lone if exponent == 2 and (column, 1) in lone):
                (line, x), (square, _) = lone[column, 1], lone[column, 2]
                centre = -line.weight / (2 * square.weight)
                places = inputs.scaled[column] * (inputs.scales[column] / x.scale)
                if square.weight < 0 and places.min() < centre < places.max():
                    term.weight *= float(np.exp(-square.weight * centre**2))
                    shifted = Sum([Term([Power(column, x.scale)], 1.0, False)], -centre, True, exponent=2.0)
                    square.factors, square.free_weight = [shifted], True
                    total.terms.remove(line)


def spell_bells(form: Form) -> None:
    """The activation of k·x + b becomes exp(−k²·(x + b/k)²), which shows its centre."""
    for total in sums_in(form):
        if (
            total.activation == GAUSS
            and len(total.terms) == 1
            and total.free_bias
            and total.terms[0].free_weight
        ):
            (inner,) = total.terms
            shifted = Sum([Term(inner.factors, 1.0, False)], total.bias / inner.weight, True, exponent=2.0)
            total.terms = [Term([shifted], -inner.weight * inner.weight)]
            total.activation, total.bias, total.free_bias = EXP, 0.0, False


def with_hinges(form: Form) -> Iterator[Form]:
    """Copies in which an output's term |u| is 2·max(±u, 0) ∓ u. Its other terms may then cancel that line."""
    for output, top in enumerate(form):
        for place in (place for place, term in enumerate(top.terms) if _is_absolute(term)):
            for sign in 1, -1:
                twin = read(write(form))
                if len(twin[output].terms) != len(top.terms):
                    return
                term = twin[output].terms[place]
                (inner,) = term.sums
                inner.multiply(sign)
                line = Sum(list(map(copied, inner.terms)), inner.bias)
                line.multiply(-term.weight, free=True)
                twin[output].add(line)
                inner.activation, inner.sign, term.weight, term.free_weight = (
                    RELU,
                    PLAIN,
                    2 * term.weight,
                    True,
                )
                yield twin


def _is_absolute(term: Term) -> bool:
    return len(term.factors) == 1 and any(
        (total.activation, total.exponent, total.free_exponent, total.sign) == (IDENTITY, 1, False, DROP)
        for total in term.sums
    )
