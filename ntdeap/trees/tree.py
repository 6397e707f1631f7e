"""The individual, ways to write one by hand, and the walks that serve any DEAP tree over our nodes."""

import copy
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import compress, product
from typing import Any, Self, TypeVar

from deap import base, gp

from ntdeap.errors import NtdeapError
from ntdeap.kernels.layout import NUMBERS, PI, struct_of
from ntdeap.trees.nodes import Input, Node, Output, Unit

T = TypeVar("T")
_FREEDOMS = struct_of("kind", "free_weight", "free_bias", "free_exponent", "tied", "tie")
_FREE_FIELDS = {flags: tuple(compress(range(3), flags)) for flags in product((False, True), repeat=3)}
_ROOT = bytes(_FREEDOMS.size)  # nothing in it is free


class Fitness(base.Fitness):
    """One value; lower is fitter."""

    weights = (-1.0,)


class NeuralTree(gp.PrimitiveTree):
    """An `Output` node and then units and inputs in prefix order. It maps raw inputs to raw targets.

    It is a `deap.gp.PrimitiveTree`, with a `fitness` that is minimised.

    Args:
        content: The nodes. `NeuralTree.of` is the easier way to write a tree by hand.

    Example:
        >>> tree = ntdeap.NeuralTree.of(ntdeap.sigma(ntdeap.Input(0, 2.0), bias=0.5))
        >>> len(tree), tree.n_weights
        (3, 2)
    """

    def __init__(self, content: Iterable[Node] = ()) -> None:
        list.__init__(self, content)
        if not hasattr(self, "fitness"):  # a `creator` subclass has set its own by now
            self.fitness = Fitness()

    @classmethod
    def of(cls, *outputs: Input | Sequence[Node]) -> Self:
        """A tree from one subtree for each output, as `sigma` and `pi` build them."""
        names = ["y"] if len(outputs) == 1 else [f"y{k}" for k in range(len(outputs))]
        return cls([Output(names), *join_subtrees(outputs)])

    @property
    def n_weights(self) -> int:
        """The free weights, biases and exponents, with a pi unit's links or a tie's places counted once."""
        return count_weights(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = list.__new__(type(self))
        twin.extend(self)
        if len(vars(self)) == 1 and type(self.fitness) is Fitness:
            twin.fitness = Fitness()
            twin.fitness.wvalues = self.fitness.wvalues
        else:
            twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin


def sigma(*children: Input | Sequence[Node], **settings: Any) -> list[Node]:
    """A subtree that is a sum.

    Args:
        children: Inputs and subtrees.
        settings: Arguments of `Unit`. Its weight and its bias are free only if they are given.

    Example:
        >>> total = ntdeap.sigma(ntdeap.Input(0, 2.0), ntdeap.Input(1), activation="tanh", bias=0.5)
        >>> ntdeap.formula(ntdeap.NeuralTree.of(total))
        'y = tanh(2*x0 + x1 + 0.5)'
    """
    return _subtree("sigma", children, **settings)


def pi(*children: Input | Sequence[Node], **settings: Any) -> list[Node]:
    """A subtree that is a product.

    Args:
        children: Inputs and subtrees.
        settings: Arguments of `Unit`. Its weight and its bias are free only if they are given.

    Example:
        >>> ratio = ntdeap.pi(ntdeap.Input(0, 3.0), ntdeap.Input(1, exponent=-2))
        >>> ntdeap.formula(ntdeap.NeuralTree.of(ratio))
        'y = 3*x0/x1**2'
    """
    return _subtree("pi", children, **settings)


def _subtree(kind: str, children: Sequence[Input | Sequence[Node]], **settings: Any) -> list[Node]:
    """A subtree whose top has a free weight or bias only where one is given."""
    free: dict[str, Any] = {"free_weight": "weight" in settings, "free_bias": "bias" in settings}
    return [Unit(kind, len(children), **free | settings), *join_subtrees(children)]


def join_subtrees(subtrees: Iterable[Input | Sequence[Node]]) -> list[Node]:
    nodes: list[Node] = []
    for subtree in subtrees:
        if isinstance(subtree, Input):
            nodes.append(subtree)
        elif isinstance(subtree, Sequence) and subtree and isinstance(subtree[0], Input | Unit):
            nodes += subtree
        else:  # beneath a unit, a whole tree would silently lose its root's scaling
            kind = type(subtree).__name__
            raise NtdeapError(
                f"a child must be an Input or a subtree without an Output node, not this {kind}"
            )
    return nodes


def fold(nodes: Sequence[Node], visit: Callable[[Any, list[T]], T]) -> T:
    """Call `visit(node, results of its children)` from the leaves up, at any depth."""
    results: list[T] = []
    for node in reversed(nodes):
        arity, children = node.arity, []
        if arity:
            if arity > len(results):
                raise NtdeapError("the nodes do not form a tree: a unit lacks children")
            children = results[: -arity - 1 : -1]
            del results[-arity:]
        results.append(visit(node, children))
    if len(results) != 1:
        raise NtdeapError(f"the nodes form {len(results)} trees, not one")
    return results[0]


def free_places(nodes: Sequence[Node]) -> dict[tuple[int, int], Hashable]:
    """The numbers that kernels tune, in order, as (node, which of `NUMBERS`), each with its parameter's key.

    Of a pi unit's untied links only the first is among them, since only their product matters.
    """
    found: dict[tuple[int, int], Hashable] = {}
    links: list[Any] = [[True]]  # that await a node; a pi unit's share a flag, which is set once one is free
    for index, node in enumerate(nodes):
        if not links:
            raise NtdeapError("the nodes form several trees, not one")
        taken = links.pop()
        kind, free_weight, free_bias, free_exponent, tied, tie = _FREEDOMS.unpack(node.record or _ROOT)
        if free_weight and taken and (tied or not tie):
            free_weight, taken[0] = not taken[0], True
        for field in _FREE_FIELDS[free_weight, free_bias, free_exponent]:
            is_tied = tie and tied == field
            found[index, field] = (tie, getattr(node, NUMBERS[field])) if is_tied else len(found)
        if node.arity:
            links += [[False] if kind == PI else None] * node.arity
    if links:
        raise NtdeapError("the nodes do not form a tree: a unit lacks children")
    return found


def count_weights(nodes: Sequence[Node]) -> int:
    """Free weights, biases and exponents. A pi unit's links count once, and so do the places of a tie."""
    return len(set(free_places(nodes).values()))


def rewrite(individual: Any, nodes: Iterable[Node], span: slice = slice(None)) -> None:
    """Replace `span` of an individual in place, and drop the fitness that no longer holds."""
    list.__setitem__(individual, span, nodes)
    if hasattr(individual, "fitness"):
        individual.fitness.wvalues = ()
