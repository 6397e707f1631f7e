"""Writing trees by hand: `NeuralTree.of(sigma(Input(0, 2.0), pi(Input(1), Input(2)), bias=0.5))`."""

from collections.abc import Sequence
from typing import Any

from ntdeap.trees.nodes import Input, Node, Unit
from ntdeap.trees.tree import join_subtrees


def sigma(*children: Input | Sequence[Node], **settings: Any) -> list[Node]:
    """A sum of `children`. The settings are those of `Unit`; see `unit` for what is free."""
    return unit("sigma", children, **settings)


def pi(*children: Input | Sequence[Node], **settings: Any) -> list[Node]:
    """A product of `children`. The settings are those of `Unit`; see `unit` for what is free."""
    return unit("pi", children, **settings)


def unit(kind: str, children: Sequence[Input | Sequence[Node]], **settings: Any) -> list[Node]:
    """A subtree whose top has a free weight or bias only where one is given."""
    free: dict[str, Any] = {"free_weight": "weight" in settings, "free_bias": "bias" in settings}
    return [Unit(kind, len(children), **free | settings), *join_subtrees(children)]
