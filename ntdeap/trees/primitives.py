"""A DEAP primitive set whose look-ups build nodes with fresh weights."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from deap import gp

from ntdeap.errors import NtdeapError
from ntdeap.trees.nodes import Input, Output, Unit, power, remember_activation

ALWAYS_REPLACEABLE = 32  # an arity; merged sums and hand-written trees pass `max_fan_in` in any preset


class NeuralPrimitiveSet(gp.PrimitiveSetTyped):
    """The nodes that a run may use. Stock operators draw their weights from the `random` module."""

    def __init__(
        self,
        inputs: Sequence[Input],
        output: Output,
        activations: Mapping[str, Callable[[Any], Any]],
        *,
        kinds: Sequence[str] = ("sigma", "pi"),
        max_fan_in: int = 2,
        widest: int = 0,
        binary: bool = False,
    ) -> None:
        """`max_fan_in` bounds new units; `widest` is the widest unit that may need replacing."""
        super().__init__("neural_tree", [], Output.ret)
        self.inputs, self.output, self.binary = list(inputs), output, binary
        self.kinds, self.activations, self.max_fan_in = tuple(kinds), tuple(activations), max_fan_in
        self.arguments = [f"x{leaf.index}" for leaf in inputs]
        self.context.update(activations, identity=_unchanged, power=power)
        for name in (*activations, "identity"):
            remember_activation(name)
        self.terminals[float] = _FreshInputs(self)
        self.primitives[float] = _FreshUnits(self, max(max_fan_in, widest, ALWAYS_REPLACEABLE))
        self.primitives[Output.ret] = [output]
        self.terminals[Output.ret] = [output.replace(arity=0)]
        self.terms_count, self.prims_count = len(inputs), len(self.primitives[float])

    def addPrimitive(self, *arguments: Any, **keywords: Any) -> NoReturn:
        """Refused, like all of DEAP's ways to add a node: the kernels run only units and inputs."""
        raise NtdeapError(
            "a neural tree has only sums, products and inputs, so its primitive set takes no others. Add a"
            " function of one number with ntdeap.register_activation, and name it in `activations`; max(a, b)"
            " is a + relu(b - a). Add a terminal as a column of the problem; constants are weights already"
        )

    addTerminal = addEphemeralConstant = addADF = addPrimitive

    def draw_weight(self, rng: Any = random) -> float:
        return rng.choice((-1.0, 1.0)) if self.binary else rng.uniform(-1, 1)

    def draw_input(self, rng: Any = random) -> Input:
        return rng.choice(self.inputs).replace(weight=self.draw_weight(rng))

    def draw_unit(self, kind: str, arity: int, rng: Any = random) -> Unit:
        return Unit(kind, arity, rng.choice(self.activations), self.draw_weight(rng), self.draw_weight(rng))


def _unchanged(net: Any) -> Any:
    return net


class _FreshInputs(Sequence[Input]):
    def __init__(self, pset: NeuralPrimitiveSet) -> None:
        self.pset = pset

    def __len__(self) -> int:
        return len(self.pset.inputs)

    def __getitem__(self, position: Any) -> Any:
        return self.pset.inputs[position].replace(weight=self.pset.draw_weight())


class _FreshUnits(Sequence[Unit]):
    def __init__(self, pset: NeuralPrimitiveSet, widest: int) -> None:
        self.pset, self.widest = pset, widest

    def __len__(self) -> int:
        return len(self.pset.kinds) * self.pset.max_fan_in

    def __getitem__(self, position: Any) -> Any:
        fan_in, kind = divmod(range(len(self))[position], len(self.pset.kinds))
        return self.pset.draw_unit(self.pset.kinds[kind], fan_in + 1)

    def __iter__(self) -> Iterator[Unit]:
        # `mutNodeReplacement` scans for a unit of equal arity, and growth makes units wider than new ones.
        for arity in range(1, self.widest + 1):
            for kind in self.pset.kinds:
                unit = self.pset.draw_unit(kind, arity)
                yield unit if arity <= self.pset.max_fan_in else _WideUnit(**unit.arguments())


class _WideUnit(Unit):
    """Can replace a unit of its arity. `mutInsert`, which looks for a type among `args`, passes it over."""

    __slots__ = ()

    @property
    def args(self) -> list[type]:
        return _Unsearchable(super().args)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Unit, super().__reduce__()[1]


class _Unsearchable(list[type]):
    def __contains__(self, item: object) -> bool:
        return False
