"""The quick rewrites that keep a form's function, wherever that is defined, and make it shorter."""

import math
from collections.abc import Sequence

import numpy as np

from ntdeap.algebra.activations import EXP, LOG
from ntdeap.algebra.forms import (
    Factor,
    Form,
    Power,
    Sum,
    Term,
    are_same,
    is_close,
    is_unraised,
    lone_call,
    slots,
    sums_in,
    terms_in,
)
from ntdeap.core.registry import load_activation
from ntdeap.kernels.layout import DROP, IDENTITY, KEEP, NODE, PLAIN
from ntdeap.trees.nodes import activation_name

LARGEST_WEIGHT = 1e60  # numbers gathered in front of a product stay far from overflow
SIMPLE = (1, 12), (2, 7), (3, 5), (4, 5)  # denominators, each with its largest numerator
Positive = Sequence[bool]  # for each input, whether it is never negative


def is_odd(factor: Factor) -> bool:
    """Whether a negative base gives a negative power."""
    return factor.sign == KEEP or (factor.sign == PLAIN and factor.exponent % 2 == 1)


def is_whole(factor: Factor) -> bool:
    return factor.exponent % 1 == 0 and not factor.free_exponent and factor.sign == PLAIN


def is_simple(exponent: float) -> bool:
    """Whether a reader takes it for part of the form. Any other exponent counts as a fitted constant."""
    return any(abs(top := exponent * n) <= most and abs(top - round(top)) < 1e-9 for n, most in SIMPLE)


def is_moderate(weight: float) -> bool:
    return 1 / LARGEST_WEIGHT < abs(weight) < LARGEST_WEIGHT


def raised(base: float, factor: Factor) -> float:
    """`base` to the factor's power."""
    try:
        size = abs(base) ** factor.exponent
    except ArithmeticError:
        size = math.inf
    return -size if base < 0 and is_odd(factor) else size


def tidy(form: Form, positive: Positive, final: bool = False) -> Form:
    """Drop what is 0 or 1, open needless brackets, and merge like factors and terms, in place.

    In a `final` form, which is to be read rather than fitted, equal fitted numbers are one number, and no
    rewrite adds a fitted number or gathers one that is extreme.
    """
    for total in reversed(sums_in(form)):
        terms, total.terms = total.terms, []
        for term in terms:
            _tidy_term(term, positive, final)
            add_term(total, term)
    return form


def add_term(total: Sum, term: Term) -> None:
    """Add a tidy term to a tidy sum."""
    lone = term.factors[0] if len(term.factors) == 1 else None
    if term.weight == 0:
        return
    if not term.factors:
        total.add(Sum([], term.weight, term.free_weight))
    elif isinstance(lone, Sum) and lone.is_linear and (lone.count_fixed() < 2 or not term.free_weight):
        lone.multiply(term.weight, term.free_weight)
        total.add(Sum([], lone.bias, lone.free_bias))
        for inner in lone.terms:
            add_term(total, inner)
    elif like := next((other for other in total.terms if _are_alike(term, other)), None):
        like.weight = 0.0 if is_close(like.weight, -term.weight) else like.weight + term.weight
        like.free_weight |= term.free_weight
    else:
        total.terms.append(term)


def _are_alike(one: Term, other: Term) -> bool:
    if len(one.factors) != len(other.factors) or _order(one.factors[0]) != _order(other.factors[0]):
        return False
    return are_same(one.factors, other.factors)


def _order(factor: Factor) -> tuple[int, int]:
    return (0, factor.column) if isinstance(factor, Power) else (1, factor.activation)


def _tidy_term(term: Term, positive: Positive, final: bool) -> None:
    waiting, term.factors = term.factors, []
    for factor in waiting:  # which grows as brackets open
        _settle_sign(factor, positive)
        if _is_one(factor):
            continue
        if isinstance(factor, Sum):
            if factor.activation == EXP:
                waiting += _tidy_exponential(term, factor, final)
            if not factor.terms:
                with np.errstate(all="ignore"):
                    net = load_activation(activation_name(factor.activation)).value(np.float64(factor.bias))
                if math.isfinite(value := raised(float(net), factor)) or not final:
                    term.weight *= value
                    term.free_weight |= factor.free_bias or factor.free_exponent
                    continue
            if _can_open(factor, positive) and not (final and _is_dear_to_open(term, factor)):
                waiting += _open(term, factor)
                continue
        if not any(_absorb(term, kept, factor, positive, final) for kept in term.factors):
            term.factors.append(factor)
    term.factors = sorted((factor for factor in term.factors if not _is_one(factor)), key=_order)


def _is_one(factor: Factor) -> bool:
    return factor.exponent == 0 and not factor.free_exponent and factor.sign != KEEP


def _settle_sign(factor: Factor, positive: Positive) -> None:
    """A rule for negative bases is kept only where it matters."""
    natural = not factor.free_exponent and (factor.sign, factor.exponent % 2) in ((KEEP, 1), (DROP, 0))
    if natural or _is_positive(factor, positive):
        factor.sign = PLAIN


def _is_positive(factor: Factor, positive: Positive) -> bool:
    return positive[factor.column] if isinstance(factor, Power) else factor.activation == EXP


def _tidy_exponential(term: Term, factor: Sum, final: bool) -> list[Factor]:
    """Its exponent moves inside, and its bias outside. Each exp(w·log u) leaves it as u**w."""
    if not is_unraised(factor):
        net = Term([Sum(factor.terms, factor.bias, factor.free_bias)], factor.exponent, factor.free_exponent)
        factor.terms, factor.bias, factor.free_bias = [], 0.0, False
        factor.exponent, factor.free_exponent = 1.0, False
        add_term(factor, net)
    if abs(factor.bias) < 300:
        weight = term.weight * math.exp(factor.bias)
        if not final or (term.free_weight and is_moderate(weight)):
            term.weight, term.free_weight = weight, term.free_weight or factor.free_bias
            factor.bias, factor.free_bias = 0.0, False
    bases: list[Factor] = []
    for inner in list(factor.terms):
        if base := lone_call(inner, LOG):
            factor.terms.remove(inner)
            base.activation, base.exponent, base.free_exponent = IDENTITY, inner.weight, inner.free_weight
            bases.append(base)
    return bases


def _can_open(factor: Sum, positive: Positive) -> bool:
    """Under a root, a product's one factor of unknown sign cannot be negative either."""
    if factor.activation != IDENTITY or len(factor.terms) != 1 or factor.has_bias:
        return False
    (inner,) = factor.terms
    unknown = sum(is_odd(part) and not _is_positive(part, positive) for part in inner.factors)
    return is_whole(factor) or unknown <= (factor.sign == PLAIN and inner.weight > 0)


def _is_dear_to_open(term: Term, factor: Sum) -> bool:
    """Whether the weight would be extreme, or a fitted exponent would go into several numbers."""
    (inner,) = factor.terms
    gain = raised(inner.weight, factor)
    copies = sum(not part.free_exponent for part in inner.factors)
    copies += abs(gain) != 1 and not (inner.free_weight or term.free_weight)
    return (factor.free_exponent and copies > 1) or not (abs(gain) == 1 or is_moderate(term.weight * gain))


def _open(term: Term, factor: Sum) -> list[Factor]:
    (inner,) = factor.terms
    term.weight *= raised(inner.weight, factor)
    term.free_weight |= inner.free_weight or (factor.free_exponent and abs(inner.weight) != 1)
    for part in inner.factors:
        is_square = part.sign == PLAIN and part.exponent % 2 == 0  # whose root is a magnitude
        if (part.sign == KEEP and not is_odd(factor)) or (is_square and not is_whole(factor)):
            part.sign = DROP
        part.exponent *= factor.exponent
        part.free_exponent |= factor.free_exponent
    return inner.factors


def _absorb(term: Term, kept: Factor, factor: Factor, positive: Positive, final: bool) -> bool:
    """Merge `factor` into `kept`, if they have one base."""
    if _order(kept) != _order(factor):
        return False
    if isinstance(kept, Sum) and isinstance(factor, Sum):
        if kept.activation == EXP:
            for inner in factor.summands:
                add_term(kept, inner)
            return True
        one, other = (Sum(total.terms, total.bias, total.free_bias) for total in (kept, factor))
        if not are_same([one], [other]) or (not final and slots([one])):
            return False
    if not (_is_positive(kept, positive) or kept.sign == factor.sign != KEEP):
        are_fixed = all(is_whole(f) or (f.sign != PLAIN and not f.free_exponent) for f in (kept, factor))
        if not (are_fixed and min(kept.exponent, factor.exponent) >= 0 < kept.exponent + factor.exponent):
            return False
        kept.sign = KEEP if is_odd(kept) != is_odd(factor) else DROP
    if isinstance(kept, Power) and isinstance(factor, Power):
        term.weight *= raised(kept.scale / factor.scale, factor)
    kept.exponent += factor.exponent
    kept.free_exponent |= factor.free_exponent
    _settle_sign(kept, positive)
    return True


def rescale(form: Form, scales: Sequence[float]) -> Form:
    """Give each input's leaves one scale, in place. The weights make up for it."""
    for term in terms_in(form):
        for power in term.powers:
            term.weight *= raised(scales[power.column] / power.scale, power)
            power.scale = scales[power.column]
    return form


def finite_or(flat: bytes, fallback: bytes) -> bytes:
    """`flat`, unless a rewrite made one of its numbers overflow."""
    nodes = np.frombuffer(flat, NODE)
    return flat if math.isfinite(nodes["weight"].sum() + nodes["bias"].sum()) else fallback
