"""Cancelling the inputs that a bracket has in common with the product that it stands in."""

import math

from ntdeap.algebra.activations import RELU
from ntdeap.algebra.forms import Domain, Form, Power, Sum, Term, brackets_in, lone_call, terms_in
from ntdeap.algebra.tidying import tidy
from ntdeap.kernels import evidence
from ntdeap.kernels.layout import IDENTITY, PLAIN

NESTED_FRACTION_COST = 2.5
Monomial = dict[int, float]  # the exponent of each input


def cancel_fractions(form: Form, inputs: Domain) -> None:
    """Move a product of inputs into or out of each bracket, so that the fewest are written."""
    for term, total in brackets_in(form):
        if total.activation != IDENTITY or total.free_exponent or not total.exponent:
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


def _monomials(total: Sum) -> list[Monomial]:
    """A positive factor passes through max(0, u), as it does through a bracket."""
    found: list[Monomial] = [{}] * total.has_bias
    for term in total.terms:
        found += _monomials(hinge) if (hinge := lone_call(term, RELU)) else [_fixed_exponents(term)]
    return found


def _cost_with(factor: Monomial, term: Term, total: Sum, inputs: Domain) -> float:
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
        is_divided = product and (max(product.values()) < 0 or -1 in product.values())
        cost += NESTED_FRACTION_COST * bool(position and total.exponent < 0 and is_divided)
    return cost


def _powers(monomial: Monomial, inputs: Domain) -> list[Power]:
    return [Power(c, inputs.scales[c], e) for c, e in monomial.items() if e]


def _multiply(total: Sum, factor: Monomial, inputs: Domain) -> None:
    if total.has_bias:
        total.terms.insert(0, Term([], total.bias, total.free_bias))
        total.bias, total.free_bias = 0.0, False
    for term in total.terms:
        if hinge := lone_call(term, RELU):
            _multiply(hinge, factor, inputs)
        else:
            term.factors += _powers(factor, inputs)
