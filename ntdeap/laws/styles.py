"""The starts of a search for a law: their founders, and their styles. An exact law fits under any."""

import random
from typing import Any, NamedTuple

import numpy as np

from ntdeap.algebra.activations import EXP
from ntdeap.algebra.forms import Sum, Term, read, write
from ntdeap.core.loss import Loss
from ntdeap.kernels.layout import DROP, IDENTITY, KEEP, PLAIN
from ntdeap.laws.inputs import WIDEST_PRODUCT, Inputs


class Style(NamedTuple):
    rigid: bool  # whether exponents stay simple; free ones find more, but also let a wrong form fit well
    most_parts: int  # terms and brackets for each output; large trees fit anything, and crowd out the law
    knee: float | None  # errors are relative above so many of the target's medians; None is nowhere
    power: float | None = None  # the trees give this power of a target of one sign; 0 is its logarithm
    pursues: bool = False  # whether edits may take their terms from a dictionary


STYLES = [
    Style(True, 6, 1.0),
    Style(True, 14, None, pursues=True),
    Style(True, 6, 0.05, power=0),
    Style(False, 7, 0.05),
    Style(True, 7, None, power=-1),
    Style(True, 9, 0.05),
    Style(True, 8, 1.0, power=2),
    Style(True, 14, 1.0, pursues=True),
    Style(False, 4, None),
    Style(True, 12, 1.0),
    Style(True, 7, 0.05, power=-2),
    Style(True, 7, None),
    Style(False, 11, 0.05),
]


def style_of(epoch: int) -> Style:
    return STYLES[epoch % len(STYLES)]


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


def compressed(knee: float) -> Loss:
    """Squared error on asinh(y/knee). It is relative for large values of either sign, and makes a power
    law nearly linear in its exponents."""
    parts = _compressed, _compressed_slope, _compressed_curvature
    return Loss(*parts, parameter=knee, name="compressed", unit_power=0)


def _compressed(prediction: Any, target: Any, knee: Any) -> Any:
    return (np.arcsinh(prediction / knee) - np.arcsinh(target / knee)) ** 2


def _compressed_slope(prediction: Any, target: Any, knee: Any) -> Any:
    gap = np.arcsinh(prediction / knee) - np.arcsinh(target / knee)
    return 2 * gap / np.sqrt(knee * knee + prediction * prediction)


def _compressed_curvature(prediction: Any, target: Any, knee: Any) -> Any:
    return 2 / (knee * knee + prediction * prediction)


def with_outer_function(flat: bytes, power: float, signs: list[float]) -> bytes:
    """The tree for a target of these signs, from one that gives a `power` of its size."""
    form = read(flat)
    for top in form:
        top.activation, top.exponent, top.sign = (IDENTITY, 1 / power, DROP) if power else (EXP, 1.0, PLAIN)
    return write([Sum([Term([top], sign, False)]) for top, sign in zip(form, signs, strict=True)])
