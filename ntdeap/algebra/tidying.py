"""Rewrites that keep a form's function and make it shorter."""

import math
from collections.abc import Sequence

import numpy as np

from ntdeap.algebra.activations import EXP, LOG
from ntdeap.algebra.forms import Factor, Form, Power, Sum, Term, is_unraised, slots, sums_in, write
from ntdeap.core.registry import load_activation
from ntdeap.kernels.layout import DROP, IDENTITY, KEEP, NODE, PLAIN
from ntdeap.trees.nodes import activation_name

SIMPLE = (1, 12), (2, 7), (3, 5), (4, 5)  # denominators, each with its largest numerator
Positive = Sequence[bool]  # for each input, whether it is never negative


def is_odd(factor: Factor) -> bool:
    """Whether a negative base gives a negative power."""
    return factor.sign == KEEP or (factor.sign == PLAIN and factor.exponent % 2 == 1)


def is_whole(factor: Factor) -> bool:
    return factor.exponent % 1 == 0 and not factor.free_exponent and factor.sign == PLAIN


def is_simple(exponent: float) -> bool:
    """Whether a reader takes it for part of the form. Any other exponent counts as a fitted constant."""
    return any(
        abs(exponent * n) <= most and abs(exponent * n - round(exponent * n)) < 1e-9 for n, most in SIMPLE
    )


def raised(base: float, factor: Factor) -> float:
    """`base` to the factor's power."""
    try:
        size = abs(base) ** factor.exponent
    except ArithmeticError:
        size = math.inf
    return -size if base < 0 and is_odd(factor) else size


def tidy(form: Form, positive: Positive) -> Form:
    """Drop what is 0 or 1, open needless brackets, and merge like factors and terms, in place."""
    for total in reversed(sums_in(form)):
        terms, total.terms = total.terms, []
        for term in terms:
            _tidy_term(term, positive)
            _add_term(total, term)
    return form


def _add_term(total: Sum, term: Term) -> None:
    lone = term.factors[0] if len(term.factors) == 1 else None
    if term.weight == 0:
        return
    if not term.factors:
        total.add(Sum([], term.weight, term.free_weight))
    elif isinstance(lone, Sum) and lone.is_linear and (lone.count_fixed() < 2 or not term.free_weight):
        lone.multiply(term.weight, term.free_weight)
        total.add(Sum([], lone.bias, lone.free_bias))
        for inner in lone.terms:
            _add_term(total, inner)
    elif like := next((other for other in total.terms if _are_alike(term, other)), None):
        like.weight += term.weight
        like.free_weight |= term.free_weight
    else:
        total.terms.append(term)


def _are_alike(one: Term, other: Term) -> bool:
    if len(one.factors) != len(other.factors) or _order(one.factors[0]) != _order(other.factors[0]):
        return False
    return write([Sum([Term(one.factors)])]) == write([Sum([Term(other.factors)])])


def _order(factor: Factor) -> tuple[int, int]:
    return (0, factor.column) if isinstance(factor, Power) else (1, factor.activation)


def _tidy_term(term: Term, positive: Positive) -> None:
    waiting, term.factors = term.factors, []
    for factor in waiting:  # which grows as brackets open
        _settle_sign(factor, positive)
        if factor.exponent == 0 and not factor.free_exponent and factor.sign != KEEP:
            continue
        if isinstance(factor, Sum):
            if factor.activation == EXP:
                waiting += _tidy_exponential(term, factor)
            if not factor.terms:
                with np.errstate(all="ignore"):
                    value = load_activation(activation_name(factor.activation)).value(np.float64(factor.bias))
                term.weight *= raised(float(value), factor)
                term.free_weight |= factor.free_bias or factor.free_exponent
                continue
            if _can_open(factor, positive):
                waiting += _open(term, factor)
                continue
        if not any(_absorb(term, kept, factor, positive) for kept in term.factors):
            term.factors.append(factor)
    term.factors = sorted((f for f in term.factors if f.exponent or f.free_exponent), key=_order)


def _settle_sign(factor: Factor, positive: Positive) -> None:
    """A rule for negative bases is kept only where it matters."""
    natural = not factor.free_exponent and (factor.sign, factor.exponent % 2) in ((KEEP, 1), (DROP, 0))
    if natural or _is_positive(factor, positive):
        factor.sign = PLAIN


def _is_positive(factor: Factor, positive: Positive) -> bool:
    return positive[factor.column] if isinstance(factor, Power) else factor.activation == EXP


def _tidy_exponential(term: Term, factor: Sum) -> list[Factor]:
    """Its exponent moves inside, and its bias outside. Each exp(w·log u) leaves it as u**w."""
    factor.multiply(factor.exponent, factor.free_exponent)
    if abs(factor.bias) < 300:
        term.weight *= math.exp(factor.bias)
        term.free_weight |= factor.free_bias
        factor.bias, factor.free_bias = 0.0, False
    factor.exponent, factor.free_exponent = 1.0, False
    bases: list[Factor] = []
    for inner in list(factor.terms):
        base = inner.factors[0]
        if len(inner.factors) == 1 and isinstance(base, Sum) and base.activation == LOG and is_unraised(base):
            factor.terms.remove(inner)
            base.activation, base.exponent, base.free_exponent = IDENTITY, inner.weight, inner.free_weight
            bases.append(base)
    return bases


def _can_open(factor: Sum, positive: Positive) -> bool:
    if factor.activation != IDENTITY or len(factor.terms) != 1 or factor.has_bias:
        return False
    return is_whole(factor) or all(
        _is_positive(inner, positive) or inner.sign == DROP or (inner.sign == PLAIN and inner.exponent % 1)
        for inner in factor.terms[0].factors
    )


def _open(term: Term, factor: Sum) -> list[Factor]:
    (inner,) = factor.terms
    term.weight *= raised(inner.weight, factor)
    term.free_weight |= inner.free_weight
    for part in inner.factors:
        part.sign = DROP if part.sign == KEEP and not is_odd(factor) else part.sign
        part.exponent *= factor.exponent
        part.free_exponent |= factor.free_exponent
    return inner.factors


def _absorb(term: Term, kept: Factor, factor: Factor, positive: Positive) -> bool:
    """Merge `factor` into `kept`, if they have one base."""
    if _order(kept) != _order(factor):
        return False
    if isinstance(kept, Sum) and isinstance(factor, Sum):
        if kept.activation == EXP:
            kept.add(Sum([], factor.bias, factor.free_bias))
            for inner in factor.terms:
                _add_term(kept, inner)
            return True
        one, other = (Sum(total.terms, total.bias, total.free_bias) for total in (kept, factor))
        if write([one]) != write([other]) or slots([one]):
            return False
    if not (_is_positive(kept, positive) or (is_whole(kept) and is_whole(factor))):
        return False
    if isinstance(kept, Power) and isinstance(factor, Power):
        term.weight *= raised(kept.scale / factor.scale, factor)
    kept.exponent += factor.exponent
    kept.free_exponent |= factor.free_exponent
    return True


def rescale(form: Form, scales: Sequence[float]) -> Form:
    """Give each input's leaves one scale, in place. The weights make up for it."""
    for total in sums_in(form):
        for term in total.terms:
            for power in term.powers:
                term.weight *= raised(scales[power.column] / power.scale, power)
                power.scale = scales[power.column]
    return form


def finite_or(flat: bytes, fallback: bytes) -> bytes:
    """`flat`, unless a rewrite made one of its numbers overflow."""
    nodes = np.frombuffer(flat, NODE)
    return flat if math.isfinite(nodes["weight"].sum() + nodes["bias"].sum()) else fallback
