"""A model's normal form as it is read: fractions, roots, and no leading minus that can be avoided."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ntdeap.algebra import forms
from ntdeap.algebra.activations import EXP, GAUSS, LOG, RELU
from ntdeap.algebra.expression import Expression, call, compacted, joined, number, rewritten, walk
from ntdeap.algebra.forms import Factor, Form, Power, Sum, Term, are_same, is_call, is_close, sums_in
from ntdeap.algebra.normal import MOST_CANCELLATION, normalise, reading_order
from ntdeap.algebra.parser import parse
from ntdeap.algebra.tidying import is_odd, is_whole
from ntdeap.core.registry import load_activation
from ntdeap.errors import NtdeapError
from ntdeap.export.textbook.cases import as_cases, switched
from ntdeap.export.textbook.exact import closed_form, is_symbolic
from ntdeap.kernels.layout import DROP, IDENTITY, INPUT, KEEP, NODE, PLAIN
from ntdeap.templates.template import resolve
from ntdeap.trees import Input, NeuralTree
from ntdeap.trees.flat import flatten
from ntdeap.trees.nodes import activation_name

Raised = list[tuple[Expression, float]]  # the bases of a product, each with a fixed exponent
_X = Expression("input", (), 0)


def lay_out(
    tree: NeuralTree, widths: Sequence[float], places: Sequence[int], clamps: bool, exact: bool
) -> tuple[tuple[Expression, ...], list[float]]:
    """An expression for each output, and the fitted numbers, which are its constants from left to right.

    Args:
        tree: The tree.
        widths: Half the range of each input, by which cancellation is judged.
        places: Where each input comes among the others, in a sum or a product.
        clamps: Whether the activations `log` and `exp` show their limits.
        exact: Whether a fitted number may be written as the fraction, or the multiple of π, that it equals.
    """
    # Less a far centre, as in `time - 1700000000`, an input is a column that no rule can take apart.
    leaves = [
        (node.index, node.centre if abs(node.centre) > MOST_CANCELLATION * widths[node.index] else 0.0)
        for node in tree
        if isinstance(node, Input)
    ]
    columns = sorted(set(leaves), key=lambda leaf: (places[leaf[0]], leaf[1]))
    nodes = np.frombuffer(flatten(tree[1:]), NODE).copy()
    nodes["label"][nodes["kind"] == INPUT] = list(map(columns.index, leaves))
    nodes["bias"][nodes["kind"] == INPUT] -= [centre for _, centre in leaves]
    # Centres and scales count as fitted, and numbers that are not written do not.
    nodes["free_bias"] = (nodes["free_bias"] | (nodes["kind"] == INPUT)) & (nodes["bias"] != 0)
    nodes["free_weight"] &= np.abs(nodes["weight"]) != 1
    root, layout = tree[0], _Layout(columns, clamps, exact)

    def normal_form(is_on: bool | None = None) -> Form:
        """With every switch on or off, if that is given."""
        tops = forms.read(nodes.tobytes()) or [Sum() for _ in root.names]
        outputs = zip(tops, root.scales, root.centres, strict=True)
        form = [
            Sum([Term([top], scale, abs(scale) != 1)], centre, centre != 0) for top, scale, centre in outputs
        ]
        for total in (total for total in sums_in(form) if total.activation == GAUSS):
            square = Sum(total.terms, total.bias, total.free_bias, exponent=2.0)
            total.terms, total.bias, total.free_bias = [Term([square], -1.0, False)], 0.0, False
            total.activation = EXP  # whose rules the normal form knows
        for switch in filter(_is_switch, sums_in(form)) if is_on is not None else ():
            switch.bias = 1.0 if is_on else 0.0 if activation_name(switch.activation) == "step" else -1.0
            switch.exponent, switch.sign = 1.0, PLAIN
            switch.terms, switch.free_bias, switch.activation = [], False, IDENTITY
        return layout.prepared(normalise(form, [widths[index] for index, _ in columns]))

    form = normal_form()
    sides = [layout.sum(top.summands, outermost=True) for top in form]
    found = list(filter(_is_switch, sums_in(form)))
    if len(form) == 1 and found and all(are_same([switch], [found[0]]) for switch in found):
        rule = layout.rule(found[0], normal_form(True)[0], normal_form(False)[0])
        sides = [min(rule, sides[0], key=_count_numbers)]
    numbered, used = compacted([*map(as_cases, sides), *sides])  # in the order in which they are read
    return numbered[len(sides) :], [layout.values[position] for position in used]


def _count_numbers(side: Expression) -> int:
    return sum(part.operation in ("constant", "number") for part in walk(as_cases(side)))


def _is_switch(total: Sum) -> bool:
    """A step, a threshold or the sign of a sum. That of one term, as in dry friction, reads well as it is."""
    if total.activation != IDENTITY:
        return activation_name(total.activation) in ("step", "threshold") and forms.is_unraised(total)
    return (total.sign, total.exponent, total.free_exponent) == (KEEP, 0, False) and len(total.summands) > 1


@cache
def _inline(symbolic: str) -> Expression | None:
    """An activation's formula if it is as short as `sin(x)`. With sums or a repeated `x`, its name is."""
    try:
        template = resolve([parse(symbolic)], {"x": _X, "E": number(math.e)})
    except NtdeapError:
        return None
    operations = [part.operation for part in walk(template.sides[0])]
    is_short = operations.count("input") == 1 and "sum" not in operations
    return template.sides[0] if is_short and not (template.constants or template.free_parts) else None


class _Layout:
    """Lays out the innermost sums first, so that it never recurses down a deep tree."""

    def __init__(self, columns: Sequence[tuple[int, float]], clamps: bool, exact: bool) -> None:
        self.clamps, self.exact = clamps, exact
        self.values: list[float] = []
        self.inputs = [
            joined("sum", [Expression("input", (), index), *([self.constant(-centre)] if centre else [])])
            for index, centre in columns
        ]
        self.laid: dict[Factor, Raised] = {}
        self.first_inputs: dict[Sum, float] = {}

    def prepared(self, form: Form) -> Form:
        for total in reversed(sums_in(form)[len(form) :]):
            self.first_inputs[total] = self.first_input(total.terms)
            self.laid[total] = self.exponential(total) if is_call(total, EXP) else self.function(total)
        return form

    def rule(self, switch: Sum, on: Sum, off: Sum) -> Expression:
        """The terms that do not depend on a switch, and a choice between the rest."""
        shared = _in_both(on.terms, off.terms)
        then = self.sum([term for term in on.summands if term not in shared], outermost=True)
        otherwise = self.sum([term for term in off.summands if term not in shared.values()], outermost=True)
        # Only the sign of its net counts, so the first term needs no weight.
        lead, *rest = sorted(switch.summands, key=reading_order) or [Term([], 0.0, False)]
        unit = lead.weight if lead.free_weight else math.copysign(1, lead.weight)
        left = self.term(Term(lead.factors, lead.weight / unit, False))
        right = self.sum([Term(t.factors, -t.weight / unit, t.free_weight or lead.free_weight) for t in rest])
        more, less = (left, right) if unit > 0 else (right, left)
        step = call("step", joined("sum", [more, Expression("negate", (less,))]))
        return joined("sum", [*map(self.term, shared), switched(step, then, otherwise)])

    def constant(self, value: float) -> Expression:
        self.values.append(value)
        return Expression("constant", (), len(self.values) - 1)

    def first_input(self, terms: Sequence[Term]) -> float:
        return min((self.place(factor)[1] for term in terms for factor in term.factors), default=math.inf)

    def place(self, factor: Factor) -> tuple[int, float]:
        """Inputs come first in a product, then brackets, then functions."""
        if isinstance(factor, Power):
            return 0 if factor.sign != DROP else 2, factor.column
        return 1 if (factor.activation, factor.sign) == (IDENTITY, PLAIN) else 2, self.first_inputs[factor]

    def function(self, total: Sum) -> Raised:
        name = activation_name(total.activation)
        net = self.sum(total.summands, bracketed=name == "identity" and total.sign == PLAIN)
        if name in ("log", "exp") and not self.clamps:
            return self.power(call(name, net), total)
        if not (inline := _inline(load_activation(name).symbolic)):
            return self.power(Expression("activate", (net,), name), total)
        sign = 1
        if inline.operation == "product" and inline.parts[:-1] == (number(1),) and total.sign == PLAIN:
            last = inline.parts[1]
            inline, sign = (last.parts[0], -1) if last.operation == "invert" else (last, 1)
        base = rewritten(inline, lambda part: net if part.operation == "input" else part)
        return self.power(base, replace(total, exponent=sign * total.exponent))

    def exponential(self, total: Sum) -> Raised:
        """exp(a + n*log(u)) is u**n*exp(a)."""
        powers, rest = [], []
        for term in total.summands:
            logs = [factor for factor in term.sums if is_call(factor, LOG)]
            if len(logs) == 1:
                exponent = self.term(replace(term, factors=[f for f in term.factors if f is not logs[0]]))
                powers.append(_raised(self.sum(logs[0].summands, bracketed=True), exponent))
            else:
                rest.append(term)
        return [(base, 1) for base in (*powers, *([call("exp", self.sum(rest))] if rest else []))]

    def power(self, base: Expression, factor: Factor) -> Raised:
        exponent = self.term(Term([], factor.exponent, factor.free_exponent))
        if factor.sign == KEEP:
            if factor.exponent == 0:
                return [(call("sign", base), 1)]
            if any(part.operation == "constant" for part in walk(base)):
                return [(call("signed_power", base, exponent), 1)]
            if exponent == number(2):
                return [(base, 1), (call("abs", base), 1)]
            return [(call("sign", base), 1), *self.power(base, replace(factor, sign=DROP))]
        base = call("abs", base) if factor.sign == DROP else base
        return [(_raised(base, exponent), 1) if factor.free_exponent else (base, factor.exponent)]

    def sum(self, terms: Sequence[Term], bracketed: bool = False, outermost: bool = False) -> Expression:
        order = sorted(self.with_extrema(list(terms)), key=reading_order)
        # The 1 of `1 + r` goes first, and in brackets so does the 0.3 of `0.3 + S`.
        if len(order) == 2 and not (outermost or order[1].factors) and (bracketed or order[1].weight == 1):
            order.reverse()
        if first := next((term for term in order if term.weight > 0), None):
            order.sort(key=lambda term: term is not first)
        elif outermost and order:
            order[0] = self.turned(order[0])
        return joined("sum", list(map(self.term, order)))

    def with_extrema(self, terms: list[Term]) -> list[Term]:
        """a - max(a - b, 0) is min(a, b), and b + max(a - b, 0) is max(a, b)."""
        for term, ramp in [(term, ramp) for term in terms if (ramp := forms.lone_call(term, RELU))]:
            net, sign = ramp.summands, math.copysign(1, term.weight)
            if (shared := _in_both(net, terms, -term.weight)) and term in terms:
                sides = _scaled([t for t in net if t not in shared], sign), _scaled([*shared], -sign)
                arguments = map(self.sum, sorted(sides, key=self.first_input))
                extremum = self.stand_in(ramp, [(call("max" if sign > 0 else "min", *arguments), 1)])
                others = [other for other in terms if other is not term and other not in shared.values()]
                terms = [Term([extremum], abs(term.weight), term.free_weight), *others]
        return terms

    def turned(self, term: Term) -> Term:
        """A minus in front goes into a bracket that has a difference, if there is one."""
        for total in sorted(term.sums, key=self.place):
            is_odd_bracket = total.activation == IDENTITY and is_whole(total) and is_odd(total)
            if is_odd_bracket and any(inner.weight < 0 for inner in total.summands):
                net = self.sum(_scaled(total.summands, -1), bracketed=True)
                turned = self.stand_in(total, [(net, total.exponent)])
                factors = [turned if factor is total else factor for factor in term.factors]
                return Term(factors, -term.weight, term.free_weight)
        return term

    def stand_in(self, total: Sum, laid: Raised) -> Sum:
        """A factor that has the place of `total`, and another layout."""
        other = Sum(activation=total.activation)
        self.laid[other], self.first_inputs[other] = laid, self.first_inputs[total]
        return other

    def term(self, term: Term) -> Expression:
        if not math.isfinite(term.weight):
            raise NtdeapError("the tree's weights multiply to a number too large to write")
        factors = [pair for factor in sorted(term.factors, key=self.place) for pair in self.factor(factor)]
        size = abs(term.weight)
        if term.free_weight and not (factors and size == 1) and not (self.exact and is_symbolic(size)):
            return self.fraction([(self.constant(term.weight), 1), *factors])
        exact = closed_form(size)
        front = [(number(base), power) for base, power in ([(size, 1)] if exact is None else exact)]
        product = self.fraction([*front, *factors])
        return Expression("negate", (product,)) if term.weight < 0 else product

    def factor(self, factor: Factor) -> Raised:
        if isinstance(factor, Sum):
            return self.laid[factor]
        scale = [self.constant(1 / factor.scale)] if factor.scale != 1 else []  # too extreme to move out
        return self.power(joined("product", [*scale, self.inputs[factor.column]]), factor)

    def fraction(self, factors: Raised) -> Expression:
        """Factors with negative exponents go below the line, and square roots share one sign."""
        above: list[Expression] = []
        below: list[Expression] = []
        roots = [(base, 2 * exponent) for base, exponent in factors if abs(exponent) == 0.5]
        for base, exponent in (pair for pair in factors if abs(pair[1]) != 0.5):
            if abs(exponent) != 1:
                base = _raised(base, self.term(Term([], abs(exponent), False)))
            (above if exponent > 0 else below).append(base)
        if any(exponent > 0 for _, exponent in roots):
            above.append(call("sqrt", self.fraction(roots)))
        elif roots:
            below.append(call("sqrt", joined("product", [base for base, _ in roots])))
        divisor = [Expression("invert", (joined("product", below),))] if below else []
        return joined("product", [*(above or [number(1)]), *divisor])


def _raised(base: Expression, exponent: Expression) -> Expression:
    return Expression("power", (base, exponent), "plain")


def _scaled(terms: Sequence[Term], factor: float) -> list[Term]:
    return [replace(term, weight=factor * term.weight) for term in terms]


def _in_both(terms: Sequence[Term], others: Sequence[Term], factor: float = 1.0) -> dict[Term, Term]:
    """For each term that has one, the other that is `factor` times it."""
    pairs = ((a, b) for a in terms for b in others if is_close(b.weight, factor * a.weight))
    return {a: b for a, b in pairs if are_same(a.factors, b.factors)}
