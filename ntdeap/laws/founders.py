"""The trees that a search for a law starts from."""

import random

from ntdeap.algebra.activations import EXP
from ntdeap.algebra.forms import Sum, Term, write
from ntdeap.kernels.layout import IDENTITY, KEEP
from ntdeap.laws.inputs import WIDEST_PRODUCT, Inputs


def founding_laws(inputs: Inputs, n_outputs: int, exponentials: bool, chance: random.Random) -> list[bytes]:
    """Of either sign: a power law, alone and times each input that it cannot hold; and a linear sum,
    as it is, raised to a power, and in an exponential."""

    def power_law(weight: float, *columns: int) -> Sum:
        term = Term([inputs.power(column, 1) for column in columns], weight)
        inputs.fill(term, (), chance)
        return Sum([term] if term.factors else [], 0.0 if term.factors else weight, not term.factors)

    def linear(activation: int = IDENTITY, bias: float = 1.0) -> Sum:
        terms = [Term([inputs.power(column, 1)], chance.uniform(-0.05, 0.05)) for column in some]
        return Sum(terms, bias, False, activation)

    some = chance.sample(inputs.usable, min(len(inputs.usable), WIDEST_PRODUCT // 2))
    others = [column for column in inputs.usable if not (inputs.divisors[column] or inputs.flags[column])]
    others = chance.sample(others, min(len(others), WIDEST_PRODUCT))
    sums = []
    for sign in 1.0, -1.0:
        sums += [power_law(sign), power_law(sign, *others), *(power_law(sign, column) for column in others)]
        raised = linear()
        raised.exponent, raised.free_exponent, raised.sign = sign, True, KEEP
        sums.append(Sum([Term([raised], 1.0)]))
        sums += [Sum([Term([linear(EXP, 0.0)], sign)])] * exponentials
    sums.append(Sum(linear().terms, 0.0, True))
    return list(dict.fromkeys(write([total] * n_outputs) for total in sums))
