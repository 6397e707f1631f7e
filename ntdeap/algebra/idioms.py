"""Equal forms that a reader knows better than those which a search arrives at."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import astuple, replace

import numpy as np

from ntdeap.algebra.activations import COS, EXP, GAUSS, LOG, RELU, SIN, TANH, THRESHOLD
from ntdeap.algebra.forms import (
    Domain,
    Factor,
    Form,
    Power,
    Sum,
    Term,
    base_of,
    brackets_in,
    copied,
    is_call,
    read,
    sums_in,
    terms_in,
    write,
)
from ntdeap.algebra.normal import negate
from ntdeap.algebra.tidying import is_odd, is_whole, raised
from ntdeap.kernels.layout import DROP, IDENTITY, KEEP, PLAIN


def settle_signs(form: Form, inputs: Domain) -> None:
    """A bracket that keeps one sign is made positive, and then needs no rule for negative bases."""
    for term, total in brackets_in(form):
        if total.sign != PLAIN:
            base, is_bracket = base_of(total, inputs), total.activation == IDENTITY
            if (base >= 0).all() or ((base < 0).all() and is_bracket and negate(term, total)):
                total.sign = PLAIN


def settle_phases(form: Form) -> None:
    """A wave becomes whichever of sine and cosine has the smaller phase, with a positive frequency."""
    for term, total in brackets_in(form):
        if total.activation in (SIN, COS) and total.terms and (total.sign != PLAIN or is_whole(total)):
            if total.terms[0].weight < 0:
                negate(term, total)
            phase = total.bias + (math.pi / 2 if total.activation == COS else 0)
            quarters = round(phase / (math.pi / 2))
            total.bias, total.activation = phase - quarters * (math.pi / 2), COS if quarters % 2 else SIN
            term.weight *= -1 if quarters // 2 % 2 and is_odd(total) else 1


def settle_logarithms(form: Form, inputs: Domain) -> None:
    """A common exponent leaves the logarithm of a product, and a ratio turns to give a positive term."""
    for term, total in brackets_in(form):
        if not is_call(total, LOG) or total.has_bias or len(total.terms) != 1:
            continue
        (inner,) = total.terms
        exponents = [factor.exponent for factor in inner.factors if not factor.free_exponent]
        signed = [f for f in inner.factors if not (isinstance(f, Power) and inputs.positive[f.column])]
        is_plain = not any(map(is_odd, signed))
        common = min(map(abs, exponents), default=0)
        if not (is_plain and common and inner.weight > 0 and (term.free_weight or common == 1)):
            continue
        is_ratio = min(exponents) < 0 < max(exponents)
        common *= -1 if (term.weight if is_ratio else exponents[0]) < 0 else 1
        term.weight, inner.weight = term.weight * common, raised(inner.weight, Power(0, 1, 1 / common))
        for factor in inner.factors:
            factor.exponent /= common
            factor.sign = DROP if factor in signed else factor.sign


def join_logarithms(form: Form, inputs: Domain) -> None:
    """w·u·log(a) ± w·u·log(b) becomes w·u·log(a·b^±1), where w is fixed and a and b are positive."""
    for total in sums_in(form):
        firsts: dict[object, tuple[Term, Term]] = {}
        for term in list(total.terms):
            logs = [each for each in term.sums if is_call(each, LOG) and len(each.terms) == 1]
            if term.free_weight or len(logs) != 1 or len(term.sums) != 1 or logs[0].has_bias:
                continue
            (inner,) = logs[0].terms
            if inner.sums or inner.weight <= 0 or not all(inputs.positive[p.column] for p in inner.powers):
                continue
            key = f"{abs(term.weight):.12g}", *sorted(map(astuple, term.powers))
            first, joined = firsts.setdefault(key, (term, inner))
            if first is not term:
                sign = math.copysign(1, first.weight * term.weight)
                joined.factors += [replace(power, exponent=sign * power.exponent) for power in inner.powers]
                joined.weight *= inner.weight**sign
                joined.free_weight |= inner.free_weight
                total.terms.remove(term)


def complete_squares(form: Form, inputs: Domain) -> None:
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
        if total.activation == GAUSS and total.free_bias and [t.free_weight for t in total.terms] == [True]:
            (inner,) = total.terms
            shifted = Sum([Term(inner.factors, 1.0, False)], total.bias / inner.weight, True, exponent=2.0)
            total.terms = [Term([shifted], -inner.weight * inner.weight)]
            total.activation, total.bias, total.free_bias = EXP, 0.0, False


def harden_steps(form: Form, inputs: Domain) -> Form:
    """A tanh that is −1 or 1 on every row is the sign of its argument, which needs no steepness."""
    for _, total in brackets_in(form):
        if is_call(total, TANH) and (np.abs(base_of(total, inputs)) == 1).all():
            total.activation, total.exponent, total.sign = IDENTITY, 0.0, KEEP
    return form


def spell_switches(form: Form, inputs: Domain) -> None:
    """A bracket's sign, which a fit can work round, becomes a threshold, which prints as two cases."""
    for _, total in brackets_in(form):
        if _is_bracket_to(total, 0, KEEP) and base_of(total, inputs).all():
            total.activation, total.exponent, total.sign = THRESHOLD, 1.0, PLAIN


def with_hinges(form: Form) -> Iterator[Form]:
    """Copies in which an output's term |u| is 2·max(±u, 0) ∓ u. Its other terms may then cancel that line."""
    for output, top in enumerate(form):
        for (place, term), sign in itertools.product(enumerate(top.terms), (1, -1)):
            if len(term.factors) == 1 and _is_bracket_to(term.factors[0], 1, DROP):
                twin = read(write(form))
                if len(twin[output].terms) != len(top.terms):
                    return
                term = twin[output].terms[place]
                (inner,) = term.sums
                inner.multiply(sign)
                line = Sum(list(map(copied, inner.terms)), inner.bias)
                line.multiply(-term.weight, free=True)
                twin[output].add(line)
                inner.activation, inner.sign = RELU, PLAIN
                term.weight, term.free_weight = 2 * term.weight, True
                yield twin


def _is_bracket_to(factor: Factor, exponent: int, sign: int) -> bool:
    is_bracket = isinstance(factor, Sum) and factor.activation == IDENTITY
    return is_bracket and (factor.exponent, factor.free_exponent, factor.sign) == (exponent, False, sign)
