"""A flat tree as sums of products, which can be edited in place, and back. Any tree has this form."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ntdeap.errors import NtdeapError
from ntdeap.kernels.layout import IDENTITY, INPUT, PI, PLAIN, SIGMA, struct_of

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

    def add(self, other: "Sum") -> None:
        self.terms += other.terms
        self.bias += other.bias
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


def is_unraised(factor: Factor) -> bool:
    return factor.exponent == 1 and not factor.free_exponent and factor.sign == PLAIN


def sums_in(form: Form) -> list[Sum]:
    """Every sum, each before those within it, and the outputs first."""
    found = list(form)
    for total in found:
        found += [factor for term in total.terms for factor in term.factors if isinstance(factor, Sum)]
    return found


def terms_in(form: Form) -> list[Term]:
    return [term for total in sums_in(form) for term in total.terms]


def copied(term: Term) -> Term:
    (twin,) = read(write([Sum([term])]))
    return twin.terms[0] if len(twin.terms) == 1 and not twin.has_bias else Term([twin], 1.0, False)


def read(flat: bytes) -> Form:
    stack: list[Sum] = []
    for record in reversed(list(_RECORD.iter_unpack(flat))):
        kind, free_weight, free_bias, free_exponent, sign, label, arity, weight, bias, scale, exponent = (
            record
        )
        raised = exponent != 1 or free_exponent or sign != PLAIN
        if kind == INPUT and bias == 0:
            stack.append(
                Sum([Term([Power(label, scale, exponent, free_exponent, sign)], weight, free_weight)])
            )
            continue
        if kind == INPUT:
            value, label = Sum([Term([Power(label, scale)], 1.0, False)], -bias / scale), IDENTITY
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
