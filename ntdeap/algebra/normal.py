"""The normal form of an answer: the shortest that these rules find, with no more fitted numbers.

It equals the form wherever that is defined, whatever the signs of the inputs.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ntdeap.algebra.activations import ASIN, ASINH, ATAN, COS, LOG, RELU, SIN, TANH
from ntdeap.algebra.forms import (
    Factor,
    Form,
    Power,
    Sum,
    Term,
    are_same,
    brackets_in,
    is_call,
    is_close,
    lone_call,
    sums_in,
    terms_in,
    write,
)
from ntdeap.algebra.tidying import add_term, is_moderate, is_odd, is_simple, is_whole, raised, rescale, tidy
from ntdeap.kernels.layout import IDENTITY, PLAIN

MOST_ROUNDS = 20
MOST_MONOMIALS = 32  # that one product may be multiplied out to
MOST_CANCELLATION = 1e5  # multiplying out may cost five of a float's sixteen digits
MOST_SHIFT = 50  # the natural logarithm of the largest scale that moves into a logarithm
_PARITIES = {IDENTITY: -1, SIN: -1, TANH: -1, ASIN: -1, ATAN: -1, ASINH: -1, COS: 1}


def normalise(form: Form, widths: Sequence[float]) -> Form:
    """Apply the rules in place until none changes it. `widths` has half the range of each input."""
    for _ in range(MOST_ROUNDS):
        before = write(form)
        for term in terms_in(form):
            _settle_numbers(term)
        tidy(form, [False] * len(widths), final=True)
        for total in reversed(sums_in(form)):
            total.free_bias &= total.bias != 0
            total.terms.sort(key=reading_order)
            for term in total.terms:
                _gather(term)
            _multiply_out(total, widths)
            absorb_into_logarithms(total)
        if write(form) == before:
            break
    return form


def reading_order(term: Term) -> tuple[object, ...]:
    """Powers of one input, highest first; products of inputs; the rest as they stand; the constant."""
    if not term.factors or term.sums or any(power.sign != PLAIN for power in term.powers):
        return (1 if term.factors else 2,)
    return 0, len(term.factors), [p.column for p in term.powers], [-p.exponent for p in term.powers]


def _settle_numbers(term: Term) -> None:
    """The inputs' scales go into the weight, and numbers that have undone each other are fixed."""
    for power in term.powers:
        if power.scale != 1 and is_moderate(weight := term.weight / (raised(power.scale, power) or math.inf)):
            term.weight, term.free_weight, power.scale = weight, True, 1.0
    if is_close(abs(term.weight), 1):
        term.weight, term.free_weight = math.copysign(1, term.weight), False
    for factor in term.factors:
        if is_simple(exponent := factor.exponent) and is_close(exponent, round(12 * exponent) / 12):
            factor.exponent = round(12 * exponent) / 12
        factor.free_exponent &= factor.exponent not in (0, 1)
    for total in term.sums:
        if total.activation == IDENTITY and len(total.summands) == len(total.terms) == 1:
            exponents = [part.exponent * total.exponent for part in total.terms[0].factors]
            total.free_exponent &= len(exponents) < 2 or not all(map(is_simple, exponents))


def _gather(term: Term) -> None:
    """One fitted number in front, a·(b·x + c) as a'·(x + c'), and no bracket that is all minus signs."""
    loose = [t for t in term.sums if t.activation == IDENTITY and all(abs(s.weight) != 1 for s in t.summands)]
    fitted = [total for total in loose if not total.count_fixed()]
    # A number in front is worth writing if it saves another, or shows the centre in x - c.
    term.free_weight |= len(fitted) > 1 or any(len(total.terms) == 1 for total in fitted)
    for total in term.sums:
        if (total in loose and term.free_weight) or (is_call(total, RELU) and abs(term.weight) != 1):
            term.free_weight |= not total.count_fixed()
            rescale_bracket(term, total, shifts=True)
            if total.terms and is_close(total.terms[0].weight, -1):
                negate(term, total)
        elif term.free_weight and total.exponent < 0 and len(total.terms) == 1 and is_whole(total):
            rescale_bracket(term, total)  # a saturating curve is V·S/(K + S), and not k·S/(1 + S/K)
        if total.terms and all(inner.weight < 0 for inner in total.summands):
            negate(term, total)


def negate(term: Term, total: Sum) -> bool:
    """Negate one of a term's sums, if its weight can make up for that."""
    parity = _PARITIES.get(total.activation)
    if parity is None or (parity < 0 and total.sign == PLAIN and not is_whole(total)):
        return False
    total.multiply(-1)
    term.weight *= parity if is_odd(total) else 1
    return True


def rescale_bracket(term: Term, total: Sum, shifts: bool = False) -> None:
    """One coefficient of a bracket is ±1, and the term's weight has its scale.

    It is x + c in a divisor or a square, or if `shifts`, and otherwise 1 + c·x.
    """
    if not total.terms or total.activation not in (IDENTITY, RELU):
        return
    parts: list[tuple[Sum | Term, str]] = [(inner, "weight") for inner in total.terms if inner.powers]
    parts = parts or [(inner, "weight") for inner in total.terms if not total.bias]
    shifted = len(total.terms) == 1 and len(total.terms[0].factors) == 1 and not 0 < total.exponent < 2
    if total.bias:
        parts.insert(len(parts) * (shifted or shifts), (total, "bias"))
    sizes = [abs(getattr(*part)) for part in parts]
    fixed = [abs(getattr(owner, name)) for owner, name in parts if not getattr(owner, f"free_{name}")]
    if not parts or 0 in sizes or not (term.free_weight or fixed):
        return
    alike = Counter(f"{size:.2g}" for size in sizes)
    counts = [alike[f"{size:.2g}"] for size in sizes]
    place = max(range(len(sizes)), key=lambda place: (counts[place], -sizes[place] * (counts[place] > 1)))
    may_choose = term.free_weight and total.count_fixed() < 2
    pivot = sizes[place] if may_choose else fixed[0] if fixed else 1.0
    numbers = [term.weight * raised(pivot, total), *(size / pivot for size in sizes)]
    if not all(map(is_moderate, numbers)):
        return
    if may_choose:
        total.multiply(1.0, free=True)
        setattr(parts[place][0], f"free_{parts[place][1]}", False)
    if shifted and total.activation == IDENTITY and total.exponent == 2 and total.terms[0].weight < 0:
        negate(term, total)
    total.multiply(1 / pivot)
    term.weight *= raised(pivot, total)
    for inner in total.terms:
        if (hinge := lone_call(inner, RELU)) and not inner.free_weight:
            hinge.multiply(abs(inner.weight))
            inner.weight = math.copysign(1, inner.weight)


def absorb_into_logarithms(total: Sum) -> None:
    """A logarithm's scale does the work of a term with its other factors, so only one of them stays.

    w·u·log(x) + v·u is w·u·log(c·x), but beside a fitted bias w·log(c·x) is w·log(x) and a part of that bias.
    """
    for term, log in [(t, factor) for t in total.terms for factor in t.sums if is_call(factor, LOG)]:
        others = [factor for factor in term.factors if factor is not log]
        twins = (t for t in total.summands if are_same(t.factors, others) and (others or not t.free_weight))
        if (twin := next(twins, None)) and term.weight and term in total.terms:
            shift = twin.weight / term.weight
            if log.count_fixed() <= twin.free_weight and abs(shift) < MOST_SHIFT:
                log.multiply(math.exp(shift), free=True)
                add_term(total, replace(twin, weight=-twin.weight))
                total.terms = [kept for kept in total.terms if kept.weight]
        elif total.free_bias and not others and log.terms:
            lead = log.summands[0]
            if lead.weight > 0 and (len(log.summands) == 1 or not log.count_fixed()):
                total.add(Sum([], term.weight * math.log(lead.weight)))
                log.multiply(1 / lead.weight)
                lead.weight, lead.free_weight = 1.0, False


def _multiply_out(total: Sum, widths: Sequence[float]) -> None:
    """Open those brackets that shorten the sum: the polynomials' all together, and then each alone."""
    opened = {term: found for term in total.terms if (found := _opened(term, widths))}
    polynomials = [term for term, parts in opened.items() if not any(part.sums for part in parts)]
    for batch in [polynomials, *([term] for term in opened)]:
        if not (chosen := [term for term in batch if term in total.terms]):
            continue
        plain = [term for term in total.terms if term not in opened]
        trial = Sum([replace(term) for term in plain], total.bias, total.free_bias)
        added = [part for term in chosen for part in opened[term]]
        for part in added:
            add_term(trial, _product(part))
        size, fitted = _length(trial)
        old_size, old_fitted = _length(Sum(plain + chosen, total.bias, total.free_bias))
        # At equal length a polynomial in one input is the familiar form, and otherwise the brackets are.
        columns = {power.column for part in added for power in part.powers}
        one_input = len(columns) == 1 and chosen[0] in polynomials
        is_finite = math.isfinite(sum(term.weight for term in trial.summands))
        if size < old_size + one_input and fitted <= old_fitted and is_finite:
            total.terms = trial.terms + [t for t in total.terms if t in opened and t not in chosen]
            total.bias, total.free_bias = trial.bias, trial.free_bias


def _opened(term: Term, widths: Sequence[float]) -> list[Term]:
    """A product multiplied out; nothing if it has no bracket, or would be too long or lose digits."""
    brackets = [t for t in term.sums if t.activation == IDENTITY and is_whole(t) and t.exponent > 0]
    rest = replace(term, factors=[factor for factor in term.factors if factor not in brackets])
    functions = (f for part in [rest, *(t for total in brackets for t in total.terms)] for f in part.sums)
    if not brackets or any(inner.sums for function in functions for inner in function.terms):
        return []
    product, cancellation = [rest], 1.0
    for total in brackets:
        spread = sum(
            abs(inner.weight) * math.prod(raised(widths[p.column] / p.scale, p) for p in inner.powers)
            for inner in total.terms
        )
        for _ in range(int(total.exponent)):
            cancellation *= max(1.0, abs(total.bias) / spread) if spread > 0 else math.inf
            size = max(len(product) * len(total.summands), total.exponent)
            if size > MOST_MONOMIALS or cancellation > MOST_CANCELLATION:
                return []
            pairs = itertools.starmap(_product, itertools.product(product, total.summands))
            product = tidy([Sum(list(pairs))], [False] * len(widths), final=True)[0].summands
    return product


def _product(*monomials: Term) -> Term:
    """It shares no factor with them."""
    return Term(
        [_copy(factor) for monomial in monomials for factor in monomial.factors],
        math.prod(monomial.weight for monomial in monomials),
        any(monomial.free_weight for monomial in monomials),
    )


def _copy(factor: Factor) -> Factor:
    if isinstance(factor, Power):
        return replace(factor)
    return replace(factor, terms=list(map(_product, factor.terms)))


def _length(total: Sum) -> tuple[int, int]:
    """How much there is to read: names, numbers and brackets; and how many of the numbers were fitted."""
    terms = [term for inner in sums_in([total]) for term in inner.summands if term.weight]
    factors = [factor for term in terms for factor in term.factors]
    numbers = [term.free_weight for term in terms if not (term.factors and is_close(abs(term.weight), 1))]
    numbers += [True for factor in factors if factor.free_exponent]
    return len(factors) + len(numbers), sum(numbers)


def in_raw_scale(form: Form, n_inputs: int, root_scales: tuple[float, ...]) -> Form:
    """Leaves of scale 1, in place. A fixed number that is not then 0 or ±1 has to be fitted, and is freed."""
    rescale(form, [1.0] * n_inputs)
    for term in terms_in(form):
        for factor in term.factors:
            factor.free_exponent |= not is_simple(factor.exponent)
    for total in sums_in(form):
        absorb_into_logarithms(total)
    for term, total in brackets_in(form):
        rescale_bracket(term, total)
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
