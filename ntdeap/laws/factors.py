"""The factors and curves that an edit can put into a law, with their odds."""

import math
from collections.abc import Callable

import numpy as np

from ntdeap.algebra.activations import ASIN, EXP, LOG, RELU, SIN
from ntdeap.algebra.forms import Sum, Term
from ntdeap.kernels.layout import DROP, IDENTITY, KEEP, PLAIN
from ntdeap.laws.editor import Editor
from ntdeap.laws.jumps import strongest_wave

BRACKET_EXPONENTS = (1, 1, 1, -1, -1, -1, 0.5, -0.5, 2, -2)


def _bracket(terms: list[Term], exponent: float, free: bool, bias: float = 1.0) -> Sum:
    sign = KEEP if exponent % 2 == 1 else DROP
    return Sum(terms, bias, False, IDENTITY, exponent, free, sign if free or exponent % 1 else PLAIN)


def binomial(editor: Editor) -> Sum:
    """(1 + t·product)**p: a shift, a saturation, a difference or a root."""
    exponent, size = editor.pick(*BRACKET_EXPONENTS), editor.sign() * editor.pick(0.05, 0.3, 1.0)
    term = editor.sized(size * 0.8, capped=size < 0 and exponent not in (1, 2))
    if editor.chance(0.2):
        term.factors.append(wave(editor))
    return _bracket([term], exponent, editor.dense or editor.chance(0.3))


def difference(editor: Editor) -> Sum:
    """(a ± b)**p of two inputs."""
    first, second = (Term([editor.inputs.power(editor.column(), 1)]) for _ in range(2))
    first.free_weight = False
    second.weight = editor.pick(-1, -1, 1) * second.powers[0].scale / first.powers[0].scale
    if not 0.01 < abs(second.weight) < 100:  # they have different units
        second.weight = math.copysign(0.5, second.weight)
    return _bracket([first, second], editor.pick(1, 1, 2, 2, -1), False, 0.0)


def exponential(editor: Editor) -> Sum:
    term = editor.sized(editor.pick(-1, -1, 1) * editor.pick(0.3, 1.0, 3.0), capped=editor.chance(0.7))
    return Sum([term], activation=EXP)


def saturation(editor: Editor) -> Sum:
    """(1 + t·exp(product))**p."""
    curve = Sum([editor.sized(editor.sign() * editor.pick(1.0, 1.0, 3.0))], activation=EXP)
    term = Term([curve], editor.pick(-1, -1, 1, 0.3, -0.3, 5))
    return _bracket([term], editor.pick(1, 1, -1, -1, 2), False)


def varying_power(editor: Editor) -> Sum:
    """base**product, where the base is a product or 1 plus one."""
    base = logarithm(editor)
    base.terms[0].free_weight = bool(base.bias) or editor.chance(0.5)
    term = editor.sized(editor.sign() * 0.3, plain=0.8)
    term.factors.append(base)
    return Sum([term], activation=EXP)


def logarithm(editor: Editor) -> Sum:
    term = editor.sized(editor.pick(1.0, 3.0, 0.3), plain=0.4)
    if editor.chance(0.3):
        return Sum([term], 1.0, activation=LOG)
    if editor.chance(0.5):  # the inputs share a unit
        term.weight = math.prod(power.scale**power.exponent for power in term.powers)
    return Sum([term], activation=LOG)


def wave(editor: Editor) -> Sum:
    """A sine whose argument is in radians, or that has the frequency which the residuals hold most of."""
    term, phase = editor.product(plain=0.65), editor.pick(0, math.pi / 2)
    if editor.chance(0.3):
        _, term.weight, phase = strongest_wave(editor.values(term), editor.residuals)
    elif editor.chance(0.7):
        natural = math.prod(power.scale**power.exponent for power in term.powers)
        term.weight = min(natural, 20) * editor.pick(1, 1, 1, 0.5, 2)
    else:
        term.weight = editor.random.uniform(0.2, 4)
    terms = [term]
    if editor.chance(0.15):  # of a difference
        other = editor.inputs.power(editor.column(), 1)
        terms.append(Term([other], -min(other.scale, 20)))
    return Sum(terms, phase, True, SIN, editor.pick(1, 1, 1, 1, 2, 2, -1))


def any_curve(editor: Editor) -> Sum:
    return Sum([editor.sized(1.0)], activation=editor.curve())


def angle(editor: Editor) -> Sum:
    return Sum([editor.sized(0.7, capped=True)], activation=ASIN)


def least(editor: Editor) -> Sum:
    """min(1, t·product), or max, which makes a term the lesser or greater of two."""
    sign = editor.pick(-1, -1, 1)
    return Sum([Term([Sum([editor.sized(sign)], -sign, activation=RELU)], sign, False)], 1.0)


def shifted(argument: Term, editor: Editor) -> Sum:
    least = np.abs(editor.values(argument)).min() * argument.weight
    argument.free_weight = False
    return Sum([argument], editor.pick(-0.5 * least, -0.5 * least, 0.05, 0.3), True)


def less_one(argument: Term, editor: Editor) -> Sum:
    """exp(±u) − 1."""
    argument.weight *= editor.sign()
    return Sum([Term([Sum([argument], activation=EXP)], -1.0, editor.chance(0.3))], 1.0)


def _bent(activation: int | None, bias: float = 0.0) -> Callable[[Term, Editor], Sum]:
    def bend(argument: Term, editor: Editor) -> Sum:
        return Sum([argument], bias, activation=activation or editor.curve())

    return bend


FACTOR_ODDS: dict[Callable[[Editor], Sum], float] = {
    binomial: 0.24,
    difference: 0.06,
    exponential: 0.15,
    saturation: 0.1,
    varying_power: 0.06,
    logarithm: 0.07,
    wave: 0.2,
    any_curve: 0.06,
    angle: 0.04,
    least: 0.04,
}
CURVE_ODDS = {
    shifted: 0.3,
    less_one: 0.25,
    _bent(LOG, 1.0): 0.15,
    _bent(SIN): 0.15,
    _bent(None): 0.1,
    _bent(ASIN): 0.08,
}
OUTER_ODDS = {EXP: 1.0, LOG: 1.0, SIN: 1.0, ASIN: 1.0, None: 0.7}  # None is any other curve


def new_factor(editor: Editor) -> Sum:
    return editor.draw(FACTOR_ODDS)(editor)
