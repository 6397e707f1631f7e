"""Inputs, units, and the root above them.

Inputs and units keep their numbers in `record`, the bytes that the kernels read, so that flattening a
tree is one join. Each holds the weight of the link to its parent, so a subtree carries its parameters.
"""

# mypy does not see the slots that these classes inherit from DEAP's.
# mypy: disable-error-code="misc"

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from deap import gp

from ntdeap.errors import NtdeapError, require_count, unknown_name
from ntdeap.kernels import layout
from ntdeap.kernels.layout import INPUT, NODE, NUMBERS, activation_key, offset_of

Kind = Literal["sigma", "pi"]  # branch on it with `match`, ending in `assert_never`
Sign = Literal["plain", "keep", "drop"]
_KINDS: dict[Any, int] = {"sigma": layout.SIGMA, "pi": layout.PI}
_SIGNS: dict[Any, int] = {"plain": layout.PLAIN, "keep": layout.KEEP, "drop": layout.DROP}
_KIND_NAMES = {code: name for name, code in _KINDS.items()}
_KIND_OFFSET = offset_of("kind")
# Masks over a record that is read as one number.
_BITS = {field: (256 ** NODE[field].itemsize - 1) << 8 * offset_of(field) for field in layout.FIELDS}
_LINK_BITS = _BITS["free_weight"] | _BITS["weight"]
_LINK_AND_TIE_BITS, _TIED_BITS = _LINK_BITS | _BITS["tie"], _BITS["tied"]
_LAST_FIELDS = ("exponent", "free_exponent", "sign", "tie", "tied")
MOST_TIES = 2**16 - 1
_ACTIVATION_NAMES = {activation_key("identity"): "identity"}  # a worker may meet it before any Unit


def remember_activation(name: str) -> int:
    """The key of an activation, noted so that a unit decoded from bytes can tell its name."""
    key = activation_key(name)
    _ACTIVATION_NAMES[key] = name
    return key


def activation_name(key: int) -> str:
    return _ACTIVATION_NAMES[key]


def _record_field(field: str) -> Any:
    unpack = layout.struct_of(field).unpack
    return property(lambda node: unpack(node.record)[0])


def _record(fields: dict[str, Any], exponent: float, free: bool, sign: str, tie: int, tied: str) -> bytes:
    _require_finite(exponent)
    if sign not in _SIGNS:
        raise unknown_name("sign", sign, _SIGNS)
    if tied not in NUMBERS:
        raise unknown_name("number to tie", tied, NUMBERS)
    if tie != 0:
        require_count("a tie", tie, 0, MOST_TIES)
        fields |= {"tie": tie, "tied": NUMBERS.index(tied)}
    return layout.pack_node(exponent=exponent, free_exponent=free, sign=_SIGNS[sign], **fields)


def power(base: Any, exponent: float, sign: str = "plain") -> Any:
    """A link's power of a number or an array; NaN or infinite where it is undefined."""
    with np.errstate(all="ignore"):
        size = np.power(base if sign == "plain" else np.abs(base), exponent, dtype=np.float64)
        return size * np.sign(base) if sign == "keep" else size


def _require_finite(*numbers: float) -> None:
    if not all(map(math.isfinite, numbers)):
        raise NtdeapError(f"a node's numbers must be finite, not {numbers}")


class Value:
    """An immutable node, since DEAP's clones share theirs. It is compared and copied by its arguments."""

    __slots__ = ()
    fields: tuple[str, ...]
    record: bytes
    arity: int

    @property
    def args(self) -> list[type]:
        return [float] * self.arity

    def arguments(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in self.fields}

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed."""
        return type(self)(**self.arguments() | changes)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(self.arguments().values())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Value) or self.record != other.record:
            return False
        return self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.__reduce__())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.arguments().items())})"


class _Linked(Value):
    """A node that has a link to a parent, which gets `weight * value**exponent`.

    A negative value has a "plain" power only if the exponent is whole. With `sign` "keep" or "drop" its size
    is raised, and its sign put back or not.
    """

    __slots__ = ()
    ret = float
    weight = _record_field("weight")
    free_weight = _record_field("free_weight")
    exponent = _record_field("exponent")
    free_exponent = _record_field("free_exponent")
    tie = _record_field("tie")
    _sign_code, _tied_code = _record_field("sign"), _record_field("tied")

    @property
    def tied(self) -> str:
        return NUMBERS[self._tied_code]

    @property
    def sign(self) -> Sign:
        return list(_SIGNS)[self._sign_code]

    def _raised(self, base: str) -> str:
        """The text of the link's power of `base`, for `gp.compile`."""
        if self.exponent == 1 and self.sign == "plain":
            return base
        return f"power({base}, {self.exponent!r}, {self.sign!r})"

    def with_link_of(self, other: "_Linked") -> Self:
        """A copy with another node's link weight. It skips the constructor, being on the hot path."""
        twin = object.__new__(type(self))
        mine, theirs = int.from_bytes(self.record, "little"), int.from_bytes(other.record, "little")
        link = _LINK_BITS if (mine | theirs) & _TIED_BITS else _LINK_AND_TIE_BITS  # a weight takes its tie
        twin.record = (mine & ~link | theirs & link).to_bytes(len(self.record), "little")
        slot = "name" if self.record[_KIND_OFFSET] == INPUT else "arity"
        setattr(twin, slot, getattr(self, slot))
        return twin


class Input(_Linked, gp.Terminal):
    """A leaf worth `weight * ((x[index] - centre) / scale)**exponent`.

    Args:
        index: The input's position in a row.
        weight: The weight of the link to its parent.
        name: What formulas call it; `x0`, `x1`, ... by default.
        centre: Subtracted from the input, and never tuned.
        scale: Divides it, and is never tuned.
        free_weight: Whether the weight is tuned and counted.
        exponent: The power that it is raised to.
        free_exponent: Whether the exponent is tuned and counted.
        sign: What a negative base u gives: "plain" is `u**p`, which is undefined unless p is whole;
            "keep" is `-abs(u)**p`, and "drop" is `abs(u)**p`.
        tie: A number from 1 to 65,535, or 0 for none. A tree's free numbers that have the same tie and
            the same value are one parameter, which is tuned and counted once.
        tied: The number that the tie is on: "weight" or "exponent", or a unit's "bias".

    Example:
        >>> ntdeap.formula(ntdeap.NeuralTree.of(ntdeap.Input(0, 3.0, name="r", exponent=-2)))
        'y = 3/r**2'
    """

    __slots__ = ("record",)  # `kernels.gather` finds it as the last slot
    fields = ("index", "weight", "name", "centre", "scale", "free_weight", *_LAST_FIELDS)
    arity = 0
    index = _record_field("label")
    centre = _record_field("bias")
    scale = _record_field("scale")

    def __init__(
        self,
        index: int,
        weight: float = 1.0,
        name: str | None = None,
        centre: float = 0.0,
        scale: float = 1.0,
        free_weight: bool = True,
        exponent: float = 1.0,
        free_exponent: bool = False,
        sign: str = "plain",
        tie: int = 0,
        tied: str = "weight",
    ) -> None:
        require_count("an input's index", index, 0, 2**31)
        _require_finite(weight, centre, scale)
        if scale <= 0:
            raise NtdeapError(f"an input's scale must be positive, not {scale}")
        if tied == "bias":
            raise NtdeapError("an input has no bias to tie")
        self.name = f"x{index}" if name is None else name
        fields = {"kind": INPUT, "label": index, "weight": weight, "bias": centre, "scale": scale}
        self.record = _record(fields | {"free_weight": free_weight}, exponent, free_exponent, sign, tie, tied)

    @property
    def value(self) -> str:
        """The label that `gp.graph` shows."""
        return self.name

    def format(self) -> str:
        # `gp.compile` evaluates this text, so it holds the column's number and never the user's name.
        base = f"x{self.index}"
        if (self.centre, self.scale) != (0, 1):
            base = f"(({base} - {self.centre!r})/{self.scale!r})"
        return f"{self.weight!r}*{self._raised(base)}"


class Unit(_Linked, gp.Primitive):
    """`weight * activation(bias + net)**exponent`. `sigma` and `pi` build one with its children.

    Args:
        kind: "sigma" if net is the sum of its children, or "pi" if it is their product.
        arity: How many children it has.
        activation: An activation's name.
        weight: The weight of the link to its parent.
        bias: Added to net.
        free_weight: Whether the weight is tuned and counted.
        free_bias: Likewise for the bias.
        exponent: The power that the activation is raised to.
        free_exponent: Whether the exponent is tuned and counted.
        sign: As for `Input`.
        tie: As for `Input`.
        tied: As for `Input`.

    Example:
        >>> unit = ntdeap.Unit("sigma", 1, "tanh", weight=2.0, bias=0.5)
        >>> ntdeap.formula(ntdeap.NeuralTree.of([unit, ntdeap.Input(0)]))
        'y = 2*tanh(x0 + 0.5)'
    """

    __slots__ = ("record",)  # `kernels.gather` finds it as the last slot
    fields = ("kind", "arity", "activation", "weight", "bias", "free_weight", "free_bias", *_LAST_FIELDS)
    free_bias = _record_field("free_bias")
    key = _record_field("label")
    bias = _record_field("bias")

    def __init__(
        self,
        kind: str,
        arity: int,
        activation: str = "identity",
        weight: float = 1.0,
        bias: float = 0.0,
        free_weight: bool = True,
        free_bias: bool = True,
        exponent: float = 1.0,
        free_exponent: bool = False,
        sign: str = "plain",
        tie: int = 0,
        tied: str = "weight",
    ) -> None:
        if kind not in _KINDS:
            raise unknown_name("kind of unit", kind, _KINDS)
        if not (isinstance(activation, str) and activation.isidentifier()):
            raise NtdeapError(f"an activation's name must be an identifier, not {activation!r}")
        require_count("a unit's arity", arity, 0, 2**31)
        _require_finite(weight, bias)
        self.arity = arity
        fields = {"kind": _KINDS[kind], "label": remember_activation(activation), "arity": arity}
        numbers = {"weight": weight, "free_weight": free_weight, "bias": bias, "free_bias": free_bias}
        self.record = _record(fields | numbers, exponent, free_exponent, sign, tie, tied)

    @property
    def kind(self) -> Kind:
        return _KIND_NAMES[self.record[_KIND_OFFSET]]

    @property
    def activation(self) -> str:
        return activation_name(self.key)

    @property
    def name(self) -> str:
        return f"{self.kind} {self.activation}"

    def format(self, *children: str) -> str:
        joint, empty = {"sigma": (" + ", "0"), "pi": (" * ", "1")}[self.kind]
        net = joint.join(children) or empty
        return f"{self.weight!r}*" + self._raised(f"{self.activation}({self.bias!r} + {net})")


class Output(Value, gp.Primitive):
    """The root of every tree: output k is `centres[k] + scales[k] * child k`, in the target's units.

    It has a DEAP type of its own, which keeps stock operators from moving it.

    Args:
        names: One for each output.
        centres: One for each output; 0 by default.
        scales: One for each output; 1 by default.
        arity: With 0 it predicts the centres. Stock generators need such a terminal when they are asked
            for a tree of height 0.

    Example:
        >>> ntdeap.formula(ntdeap.NeuralTree([ntdeap.Output(["cost"], [10.0], [2.0]), ntdeap.Input(0)]))
        'cost = 2*x0 + 10'
    """

    __slots__ = ("centres", "names", "scales")
    fields = ("names", "centres", "scales", "arity")
    name = "output"
    record = b""
    ret = tuple

    def __init__(
        self,
        names: Sequence[str] = ("y",),
        centres: Sequence[float] | None = None,
        scales: Sequence[float] | None = None,
        arity: int | None = None,
    ) -> None:
        self.names = tuple(names)
        self.centres = (0.0,) * len(names) if centres is None else tuple(map(float, centres))
        self.scales = (1.0,) * len(names) if scales is None else tuple(map(float, scales))
        self.arity = len(names) if arity is None else arity
        _require_finite(*self.centres, *self.scales)
        if not 0 < len(names) == len(self.centres) == len(self.scales) or self.arity not in (0, len(names)):
            raise NtdeapError("an output node needs one name, centre, scale and child for each output")
        if 0 in self.scales:
            raise NtdeapError("an output's scale must not be 0")

    def format(self, *children: str) -> str:
        parts = zip(self.centres, self.scales, children or ["0"] * len(self.names), strict=True)
        outputs = ", ".join(f"{centre!r} + {scale!r}*{child}" for centre, scale, child in parts)
        return outputs if len(self.names) == 1 else f"({outputs})"


Node = Input | Unit | Output
