"""Making children from parents with whatever operators a toolbox holds."""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ntdeap.core.limits import Limits
from ntdeap.engine.batching import apply_all
from ntdeap.errors import NtdeapError, require_number
from ntdeap.trees import NeuralTree


class Variation(NamedTuple):
    """An entry of `toolbox.variation`.

    Args:
        alias: The operator's name in the toolbox.
        rate: The chance that it edits a child.
        n_parents: With 2 it gets the child and a copy of a random parent, and its first result is kept.
        guided: If true it must keep to the limits by itself, comes last, and takes its children as a batch.

    Example:
        >>> toolbox = ntdeap.make_toolbox(ntdeap.load_problem("planets"))
        >>> toolbox.variation[:] = [ntdeap.Variation("mutate", rate=0.9)]
    """

    alias: str
    rate: float
    n_parents: int = 1
    guided: bool = False


def vary(parents: Sequence[NeuralTree], toolbox: Any, limits: Limits, rng: Any = random) -> list[NeuralTree]:
    """One child for each parent, edited by each operator of `toolbox.variation` at its rate.

    A child that the unguided ones take past the limits is its parent again. Otherwise it is simplified
    before any growth.
    """
    steps = [(_checked(variation, toolbox), variation) for variation in toolbox.variation]
    children, unguided = [], []
    for parent in parents:
        child, edited = toolbox.clone(parent), False
        for operator, variation in steps:
            if not variation.guided and rng.random() < variation.rate:
                mates = [toolbox.clone(rng.choice(parents)) for _ in range(variation.n_parents - 1)]
                child, edited = operator(child, *mates)[0], True
        if edited and not limits.allow(child):
            child, edited = toolbox.clone(parent), False
        children.append(child)
        unguided.append(edited)
    if any(variation.alias == "grow" and variation.rate for _, variation in steps):
        apply_to(toolbox.simplify, children, unguided)
    for operator, variation in steps:
        if variation.guided:
            apply_to(operator, children, [rng.random() < variation.rate for _ in parents])
    return children


def _checked(variation: Variation, toolbox: Any) -> Callable[..., Any]:
    if not isinstance(variation, Variation):
        raise NtdeapError(f"toolbox.variation must hold only ntdeap.Variation entries, not {variation!r}")
    require_number(f"the rate of {variation.alias}", variation.rate, 0, 1)
    if not hasattr(toolbox, variation.alias):
        raise NtdeapError(f"toolbox.variation names {variation.alias!r}, which has not been registered")
    return getattr(toolbox, variation.alias)


def apply_to(
    operator: Callable[..., Any], individuals: list[NeuralTree], chosen: Sequence[bool], **kwargs: Any
) -> None:
    """Replace the chosen individuals by what a mutation-like operator makes of them."""
    places = [place for place, is_chosen in enumerate(chosen) if is_chosen]
    results = apply_all(operator, [individuals[place] for place in places], **kwargs)
    for place, (individual,) in zip(places, results, strict=True):
        individuals[place] = individual
