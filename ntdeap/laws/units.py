"""Putting a form as a reader would write it: in raw units, with no constant that was not fitted."""

import math
from collections import Counter

import numpy as np

from ntdeap.algebra.activations import COS, LOG, RELU, SIN
from ntdeap.algebra.forms import Form, Power, Sum, Term, is_unraised, sums_in, terms_in
from ntdeap.algebra.tidying import is_odd, is_simple, is_whole, raised, rescale, tidy
from ntdeap.core.registry import load_activation
from ntdeap.kernels import evidence
from ntdeap.kernels.layout import DROP, IDENTITY, KEEP, PLAIN
from ntdeap.laws.inputs import Inputs
from ntdeap.trees.nodes import activation_name, power

NESTED_FRACTION_COST = 2.5
Monomial = dict[int, float]  # the exponent of each input
_SIGN_NAMES = {PLAIN: "plain", KEEP: "keep", DROP: "drop"}


def _brackets(form: Form) -> list[tuple[Term, Sum]]:
    """Each sum below an output with the term that it is a factor of, the innermost first."""
    return [(term, factor) for term in reversed(terms_in(form)) for factor in term.sums]


def base_of(total: Sum, inputs: Inputs) -> np.ndarray:
    """What a sum's exponent applies to, on the first block of rows."""
    net = total.bias * inputs.ones
    for term in total.terms:
        value = term.weight
        for factor in term.factors:
            if isinstance(factor, Sum):
                base = base_of(factor, inputs)
            else:
                base = inputs.scaled[factor.column] * (inputs.scales[factor.column] / factor.scale)
            value = value * power(base, factor.exponent, _SIGN_NAMES[factor.sign])
        net = net + value
    return load_activation(activation_name(total.activation)).value(net)


def settle_signs(form: Form, inputs: Inputs) -> None:
    """A bracket that keeps one sign is made positive, and then needs no rule for negative bases."""
    for term, total in _brackets(form):
        if total.sign == PLAIN:
            continue
        with np.errstate(all="ignore"):
            base = base_of(total, inputs)
        if (base < 0).all() and total.activation == IDENTITY:
            term.weight *= -1 if is_odd(total) else 1
            total.multiply(-1)
        elif not (base >= 0).all():
            continue
        total.sign = PLAIN


def settle_phases(form: Form) -> None:
    """A wave becomes whichever of sine and cosine has the smaller phase, with a positive frequency."""
    for term, total in _brackets(form):
        if total.activation in (SIN, COS) and total.terms and (total.sign != PLAIN or is_whole(total)):
            phase, flips = total.bias + (math.pi / 2 if total.activation == COS else 0), 0
            if total.terms[0].weight < 0:
                total.multiply(-1)
                phase, flips = -phase, 1
            quarters = round(phase / (math.pi / 2))
            total.bias, total.activation = phase - quarters * (math.pi / 2), COS if quarters % 2 else SIN
            term.weight *= -1 if (flips + quarters // 2) % 2 and is_odd(total) else 1


def settle_logarithms(form: Form, inputs: Inputs) -> None:
    """A common exponent leaves the logarithm of a product, and a ratio turns to give a positive term."""
    for term, total in _brackets(form):
        if total.activation != LOG or total.has_bias or len(total.terms) != 1 or not is_unraised(total):
            continue
        (inner,) = total.terms
        exponents = [factor.exponent for factor in inner.factors if not factor.free_exponent]
        is_plain = not inner.sums and all(inputs.positive[p.column] for p in inner.powers)
        if not (term.free_weight and is_plain and exponents and inner.weight > 0):
            continue
        common = min(map(abs, exponents))
        is_ratio = min(exponents) < 0 < max(exponents)
        common *= -1 if (term.weight if is_ratio else exponents[0]) < 0 else 1
        term.weight, inner.weight = term.weight * common, raised(inner.weight, Power(0, 1, 1 / common))
        for factor in inner.factors:
            factor.exponent /= common


def cancel_fractions(form: Form, inputs: Inputs) -> None:
    """Move a product of inputs into or out of each bracket, so that the fewest are written."""
    for term, total in _brackets(form):
        if total.activation != IDENTITY or total.free_exponent:
            continue
        inner = _monomials(total)
        options: list[Monomial] = [{}, *({c: -e for c, e in monomial.items()} for monomial in inner)]
        options.append({c: -min(monomial.get(c, 0) for monomial in inner) for m in inner for c in m})
        options.append({c: e / total.exponent for c, e in _fixed_exponents(term).items()})
        best = min(options, key=lambda factor: _cost_with(factor, term, total, inputs))
        if any(best.values()):
            _multiply(total, best, inputs)
            term.factors += _powers({c: -e * total.exponent for c, e in best.items()}, inputs)
    tidy(form, inputs.positive)


def _fixed_exponents(term: Term) -> Monomial:
    return {p.column: p.exponent for p in term.powers if not p.free_exponent and p.sign == PLAIN}


def _hinge(term: Term) -> Sum | None:
    """A positive factor passes through max(0, u), as it does through a bracket."""
    lone = term.factors[0] if len(term.factors) == 1 else None
    return lone if isinstance(lone, Sum) and lone.activation == RELU and is_unraised(lone) else None


def _monomials(total: Sum) -> list[Monomial]:
    found: list[Monomial] = [{}] * total.has_bias
    for term in total.terms:
        found += _monomials(hinge) if (hinge := _hinge(term)) else [_fixed_exponents(term)]
    return found


def _cost_with(factor: Monomial, term: Term, total: Sum, inputs: Inputs) -> float:
    free = {p.column for inner in [term, *terms_in([total])] for p in inner.powers if p.free_exponent}
    if any(e and (c in free or not inputs.positive[c]) for c, e in factor.items()):
        return math.inf
    cost = 0.0
    shares = [(_fixed_exponents(term), -total.exponent), *((monomial, 1) for monomial in _monomials(total))]
    for position, (monomial, share) in enumerate(shares):
        product = {c: e for c in monomial | factor if (e := monomial.get(c, 0) + share * factor.get(c, 0))}
        if any(e < 0 and not inputs.divisors[c] for c, e in product.items()):
            return math.inf
        cost += sum(2 + evidence.exponent_cost.py_func(e if position else abs(e)) for e in product.values())
        if (
            position
            and total.exponent < 0
            and product
            and (max(product.values()) < 0 or -1 in product.values())
        ):
            cost += NESTED_FRACTION_COST
    return cost


def _powers(monomial: Monomial, inputs: Inputs) -> list[Power]:
    return [
        Power(column, inputs.scales[column], exponent) for column, exponent in monomial.items() if exponent
    ]


def _multiply(total: Sum, factor: Monomial, inputs: Inputs) -> None:
    if total.has_bias:
        total.terms.insert(0, Term([], total.bias, total.free_bias))
        total.bias, total.free_bias = 0.0, False
    for term in total.terms:
        if hinge := _hinge(term):
            _multiply(hinge, factor, inputs)
        else:
            term.factors += _powers(factor, inputs)


def in_raw_units(form: Form, n_inputs: int, root_scales: tuple[float, ...]) -> Form:
    """Leaves of scale 1, in place. A fixed number that is not then 0 or ±1 has to be fitted, and is freed."""
    rescale(form, [1.0] * n_inputs)
    for term in terms_in(form):
        for factor in term.factors:
            factor.free_exponent |= not is_simple(factor.exponent)
    for total in sums_in(form):
        _move_logarithms_units(total)
    for term, total in _brackets(form):
        _rescale_bracket(term, total)
    for position, total in enumerate(sums_in(form)):
        one = 1 / root_scales[position] if position < len(form) else 1
        for owner, name in [(total, "bias"), *((term, "weight") for term in total.terms)]:
            value = getattr(owner, name)
            if value and not getattr(owner, f"free_{name}"):
                if math.isclose(abs(value), one, rel_tol=1e-11):
                    setattr(owner, name, math.copysign(one, value))
                else:
                    setattr(owner, f"free_{name}", True)
    return form


def _move_logarithms_units(total: Sum) -> None:
    """In a sum that has a fitted bias, w·log(c·x) is w·log(x) and a part of that bias."""
    for term in total.terms if total.free_bias else ():
        lone = term.factors[0] if len(term.factors) == 1 else None
        if isinstance(lone, Sum) and lone.activation == LOG and is_unraised(lone) and len(lone.terms) == 1:
            inner = lone.terms[0]
            if not lone.has_bias and inner.weight > 0:
                total.bias += term.weight * math.log(inner.weight)
                inner.weight, inner.free_weight = 1.0, False


def _rescale_bracket(term: Term, total: Sum) -> None:
    """One coefficient of a bracket is ±1, and the term's weight has its scale."""
    if not total.terms or total.activation not in (IDENTITY, RELU):
        return
    parts: list[tuple[Sum | Term, str]] = [(inner, "weight") for inner in total.terms if inner.powers]
    parts = parts or [(inner, "weight") for inner in total.terms if not total.bias]
    shifted = len(total.terms) == 1 and len(total.terms[0].factors) == 1 and not 0 < total.exponent < 2
    if total.bias:  # x + c in a divisor or a square, and otherwise 1 + c·x
        parts.insert(len(parts) * shifted, (total, "bias"))
    sizes = [abs(getattr(*part)) for part in parts]
    fixed = [
        size for size, (owner, name) in zip(sizes, parts, strict=True) if not getattr(owner, f"free_{name}")
    ]
    if not parts or 0 in sizes or not (term.free_weight or fixed):
        return
    if total.count_fixed() > 1 or not term.free_weight:
        pivot = fixed[0] if fixed else 1.0
    else:
        alike = Counter(f"{size:.2g}" for size in sizes)
        place = max(range(len(sizes)), key=lambda place: alike[f"{sizes[place]:.2g}"])
        pivot = sizes[place]
        total.multiply(1.0, free=True)
        setattr(parts[place][0], f"free_{parts[place][1]}", False)
    if shifted and total.activation == IDENTITY and total.exponent == 2 and total.terms[0].weight < 0:
        total.multiply(-1)
    total.multiply(1 / pivot)
    term.weight *= raised(pivot, total)
    for inner in total.terms:
        if (hinge := _hinge(inner)) and not inner.free_weight:
            hinge.multiply(abs(inner.weight))
            inner.weight = math.copysign(1, inner.weight)
