"""A flat tree as sums of products, which can be edited in place, and back. Any tree has this form."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeGuard

from ntdeap.algebra.expression import Expression, joined, number, raised_to, values_of
from ntdeap.core.loss import Floats
from ntdeap.errors import NtdeapError
from ntdeap.kernels.layout import DROP, IDENTITY, INPUT, KEEP, PI, PLAIN, SIGMA, struct_of
from ntdeap.trees.nodes import activation_name

ROUNDING = 4e-15  # numbers that differ by a smaller share are one number, worked out in two ways
SIGN_NAMES = {PLAIN: "plain", KEEP: "keep", DROP: "drop"}
_FLAGS = "kind", "free_weight", "free_bias", "free_exponent", "sign"
_RECORD = struct_of(*_FLAGS, "label", "arity", "weight", "bias", "scale", "exponent")


@dataclass(slots=True, eq=False)
class Power:
    """(x / scale) ** exponent."""

    column: int
    scale: float
    exponent: float = 1.0
    free_exponent: bool = False
    sign: int = PLAIN


@dataclass(slots=True, eq=False)
class Sum:
    """activation(bias + the terms) ** exponent."""

    terms: list["Term"] = field(default_factory=list)
    bias: float = 0.0
    free_bias: bool = False
    activation: int = IDENTITY
    exponent: float = 1.0
    free_exponent: bool = False
    sign: int = PLAIN

    @property
    def has_bias(self) -> bool:
        return self.free_bias or self.bias != 0

    @property
    def is_linear(self) -> bool:
        return self.activation == IDENTITY and is_unraised(self)

    @property
    def summands(self) -> list["Term"]:
        """The terms, and the bias as a term without factors."""
        return [*self.terms, Term([], self.bias, self.free_bias)] if self.bias else list(self.terms)

    def add(self, other: "Sum") -> None:
        self.terms += other.terms
        if other.bias:
            self.bias = 0.0 if is_close(self.bias, -other.bias) else self.bias + other.bias
        self.free_bias |= other.free_bias

    def multiply(self, weight: float, free: bool = False) -> None:
        """Scale what is inside the activation."""
        self.free_bias |= free and self.bias != 0
        self.bias *= weight
        for term in self.terms:
            term.weight *= weight
            term.free_weight |= free

    def count_fixed(self) -> int:
        return sum(not term.free_weight for term in self.terms) + (self.bias != 0 and not self.free_bias)


Factor = Power | Sum


@dataclass(slots=True, eq=False)
class Term:
    """weight * the product of the factors."""

    factors: list[Factor]
    weight: float = 1.0
    free_weight: bool = True

    @property
    def powers(self) -> list[Power]:
        return [factor for factor in self.factors if isinstance(factor, Power)]

    @property
    def sums(self) -> list[Sum]:
        return [factor for factor in self.factors if isinstance(factor, Sum)]


Form = list[Sum]  # a linear sum for each output


class Slot(NamedTuple):
    """A free number: the attribute `name` of `owner`, which `free_<name>` says is free."""

    owner: Term | Factor
    name: str


def is_close(one: float, other: float) -> bool:
    return abs(one - other) < ROUNDING * abs(one) or one == other


def is_unraised(factor: Factor) -> bool:
    return factor.exponent == 1 and not factor.free_exponent and factor.sign == PLAIN


def is_call(factor: Factor, activation: int) -> TypeGuard[Sum]:
    """Whether it is that activation of a sum, to no power."""
    return isinstance(factor, Sum) and factor.activation == activation and is_unraised(factor)


def lone_call(term: Term, activation: int) -> Sum | None:
    """The term's only factor, if it `is_call`."""
    return factor if len(term.factors) == 1 and is_call(factor := term.factors[0], activation) else None


def are_same(ones: list[Factor], others: list[Factor]) -> bool:
    """Whether two products have the same factors in the same order, with the same numbers free."""
    waiting = [(ones, others)]
    for ones, others in waiting:
        if len(ones) != len(others):
            return False
        for one, other in zip(ones, others, strict=True):
            if _shape(one) != _shape(other):
                return False
            if isinstance(one, Sum) and isinstance(other, Sum):
                if not is_close(one.bias, other.bias):
                    return False
                for a, b in zip(one.terms, other.terms, strict=True):
                    if a.free_weight != b.free_weight or not is_close(a.weight, b.weight):
                        return False
                    waiting.append((a.factors, b.factors))
    return True


def _shape(factor: Factor) -> tuple[float, ...]:
    if isinstance(factor, Power):
        return factor.column, factor.scale, factor.exponent, factor.free_exponent, factor.sign
    raising = factor.exponent, factor.free_exponent, factor.sign
    return factor.activation, len(factor.terms), factor.free_bias, *raising


def sums_in(form: Form) -> list[Sum]:
    """Every sum, each before those within it, and the outputs first."""
    found = list(form)
    for total in found:
        found += [factor for term in total.terms for factor in term.factors if isinstance(factor, Sum)]
    return found


def terms_in(form: Form) -> list[Term]:
    return [term for total in sums_in(form) for term in total.terms]


def brackets_in(form: Form) -> list[tuple[Term, Sum]]:
    """Each sum below an output with the term that it is a factor of, the innermost first."""
    return [(term, factor) for term in reversed(terms_in(form)) for factor in term.sums]


def base_expression(top: Sum, scales: Sequence[float] = (), places: Mapping[Slot, int] = {}) -> Expression:
    """What a sum's exponent applies to, of inputs that are raw or else already divided by `scales`.

    The numbers that have `places` become the constants at those positions.
    """
    bases: dict[Sum, Expression] = {}

    def constant(owner: Term | Factor, name: str) -> Expression | None:
        place = places.get(Slot(owner, name)) if places else None
        return None if place is None else Expression("constant", (), place)

    def times(weight: float, parts: list[Expression], symbol: Expression | None = None) -> Expression:
        return joined("product", [symbol or number(weight), *parts] if symbol or weight != 1 else parts)

    def raised(factor: Factor) -> Expression:
        if isinstance(factor, Sum):
            base = bases[factor]
        else:
            gain = (scales[factor.column] if scales else 1) / factor.scale
            base = times(gain, [Expression("input", (), factor.column)])
        if exponent := constant(factor, "exponent"):
            return Expression("power", (base, exponent), SIGN_NAMES[factor.sign])
        return raised_to(base, factor.exponent, SIGN_NAMES[factor.sign])

    for total in reversed(sums_in([top])):
        parts = [times(t.weight, list(map(raised, t.factors)), constant(t, "weight")) for t in total.terms]
        if (bias := constant(total, "bias")) or total.bias:
            parts.append(bias or number(total.bias))
        net, name = joined("sum", parts), activation_name(total.activation)
        bases[total] = net if name == "identity" else Expression("activate", (net,), name)
    return bases[top]


class Domain(Protocol):
    """What the rewrites of a law may know of its inputs. Each has an entry for each."""

    scales: list[float]
    scaled: Floats  # its values on some rows, divided by its scale
    positive: list[bool]  # whether it is never negative
    divisors: list[bool]  # whether it is never 0


def base_of(total: Sum, inputs: Domain) -> Floats:
    """What a sum's exponent applies to, on the domain's rows."""
    return values_of([base_expression(total, inputs.scales)], inputs.scaled.T)[0]


def copied(term: Term) -> Term:
    (twin,) = read(write([Sum([term])]))
    return twin.terms[0] if len(twin.terms) == 1 and not twin.has_bias else Term([twin], 1.0, False)


def read(flat: bytes) -> Form:
    stack: list[Sum] = []
    for kind, free_weight, free_bias, free_exponent, sign, *rest in list(_RECORD.iter_unpack(flat))[::-1]:
        label, arity, weight, bias, scale, exponent = rest
        raised = exponent != 1 or free_exponent or sign != PLAIN
        if kind == INPUT and bias == 0:
            power = Power(label, scale, exponent, free_exponent, sign)
            stack.append(Sum([Term([power], weight, free_weight)]))
            continue
        if kind == INPUT:
            value, label = Sum([Term([Power(label, scale)], 1.0, False)], -bias / scale, free_bias), IDENTITY
        elif kind == SIGMA:
            value = Sum([], bias, free_bias)
            for _ in range(arity):
                value.add(stack.pop())
        elif kind == PI:
            value = Sum([_product([stack.pop() for _ in range(arity)])], bias, free_bias)
        else:
            raise NtdeapError("a tree holds a node of an unknown kind")
        if raised or label != IDENTITY or (free_weight and value.count_fixed() > 1):
            value.activation, value.exponent, value.free_exponent = label, exponent, free_exponent
            value.sign = sign
            value = Sum([Term([value], weight, free_weight)])
        elif free_weight or weight != 1:
            value.multiply(weight, free_weight)
        stack.append(value)
    return stack[::-1]


def _product(parts: list[Sum]) -> Term:
    product = Term([], 1.0, False)
    for part in parts:
        if len(part.terms) == 1 and not part.has_bias:
            product.factors += part.terms[0].factors
            product.weight *= part.terms[0].weight
            product.free_weight |= part.terms[0].free_weight
        else:
            product.factors.append(part)
    return product


def write(form: Form) -> bytes:
    return b"".join(_record(link, node) for link, node in _nodes(form))


def slots(form: Form) -> list[Slot]:
    """The free numbers, in the order that the kernels give them."""
    found = []
    for link, node in _nodes(form):
        found += [Slot(link, "weight")] if link and link.free_weight else []
        found += [Slot(node, "bias")] if isinstance(node, Sum) and node.free_bias else []
        found += [Slot(node, "exponent")] if not isinstance(node, Term) and node.free_exponent else []
    return found


def _nodes(form: Form) -> Iterator[tuple[Term | None, Term | Factor]]:
    """In prefix order, each node with the term whose weight it carries. A lone factor needs no pi unit."""
    waiting: list[Term | Factor] = [
        top.terms[0] if len(top.terms) == 1 and not top.has_bias else top for top in reversed(form)
    ]
    while waiting:
        node = waiting.pop()
        link = node if isinstance(node, Term) else None
        if link and len(link.factors) == 1:
            node = link.factors[0]
        yield link, node
        if not isinstance(node, Power):
            waiting += reversed(node.terms if isinstance(node, Sum) else node.factors)


def _record(link: Term | None, node: Term | Factor) -> bytes:
    weight, free = (link.weight, link.free_weight) if link else (1.0, False)
    if isinstance(node, Term):
        return _RECORD.pack(PI, free, False, False, PLAIN, IDENTITY, len(node.factors), weight, 0.0, 1.0, 1.0)
    raising = node.free_exponent, node.sign
    if isinstance(node, Power):
        return _RECORD.pack(
            INPUT, free, False, *raising, node.column, 0, weight, 0.0, node.scale, node.exponent
        )
    shape = node.activation, len(node.terms)
    return _RECORD.pack(SIGMA, free, node.free_bias, *raising, *shape, weight, node.bias, 1.0, node.exponent)
