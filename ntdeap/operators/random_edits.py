"""Growing and pruning by chance, for objectives that have no residual to guide them."""

import random
from collections.abc import Collection, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from ntdeap.core.registry import load_activation
from ntdeap.kernels.layout import NUMBERS
from ntdeap.trees import Input, NeuralPrimitiveSet, NeuralTree, Node, Unit, fold, pi, rewrite, sigma
from ntdeap.trees.tree import free_places

NEAR = 3.0  # in the units of an activation's argument
_PLAIN_LINK = Input(0, free_weight=False)


@cache
def defined_everywhere(activations: tuple[str, ...]) -> tuple[str, ...]:
    """An objective sees a tree only at some points, so nothing would warn of a logarithm of 0 at others."""
    with np.errstate(all="ignore"):
        points = np.array([-30.0, -1.0, 0.0, 1.0, 30.0])
        return tuple(name for name in activations if np.isfinite(load_activation(name).value(points)).all())


def grow_at_random(
    individual: NeuralTree, pset: NeuralPrimitiveSet, row: Sequence[float], rng: Any = random
) -> tuple[NeuralTree]:
    """At a random place, add a term, multiply by a factor or apply an activation.

    A new term is small more often than large, so that the child keeps most of what its parent did. A new
    curve bends at the inputs `row`, or at the origin if that is near.
    """
    span = individual.searchSubtree(rng.choice([1, rng.randrange(1, len(individual))]))
    top, *below = individual[span]
    site, size = [top.with_link_of(_PLAIN_LINK), *below], rng.choice((-1, 1)) * 10 ** rng.uniform(-1.5, 0)
    curves = [name for name in defined_everywhere(pset.activations) if name != "identity"]

    def leaf(weight: float | None = None) -> Input:
        return rng.choice(pset.inputs).replace(weight=weight or 1.0, free_weight=weight is not None)

    def curve(**link: Any) -> list[Node]:
        inner = leaf(rng.gauss(0, 1.5))
        net = inner.weight * (row[inner.index] - inner.centre) / inner.scale
        bias = {"bias": -float(net)} if abs(net) > NEAR or rng.random() < 0.4 else {}
        return sigma(inner, activation=rng.choice(curves), **bias, **link)

    edits = [lambda: sigma(site, leaf(size))] * 3 + [lambda: sigma(site, bias=size)]
    if curves:
        edits += [
            lambda: sigma(site, curve(weight=size)),
            lambda: sigma(
                [site[0].replace(weight=rng.uniform(0.5, 2), free_weight=True), *below],
                activation=rng.choice(curves),
            ),
        ]
    if "pi" in pset.kinds:
        edits += [
            lambda: sigma(site, pi(leaf(), leaf(), weight=size)),
            lambda: pi(site, sigma(leaf(size), bias=1.0, free_bias=False)),
            lambda: pi(site, curve() if curves and rng.random() < 0.5 else leaf()),
        ]
    new_top, *rest = rng.choice(edits)()
    rewrite(individual, [new_top.with_link_of(top), *rest], span)
    return (individual,)


def prune_at_random(individual: NeuralTree, rng: Any = random) -> tuple[NeuralTree]:
    """Drop a child, the bias or the activation of a random unit."""
    cuts: list[tuple[int, dict[str, Any], slice]] = []
    for place, unit in enumerate(individual):
        if not isinstance(unit, Unit):
            continue
        nothing, child = slice(0, 0), slice(place, place + 1)
        for _ in range(unit.arity if unit.arity + unit.free_bias > 1 else 0):
            child = individual.searchSubtree(child.stop)
            cuts.append((place, {"arity": unit.arity - 1}, child))
        if unit.free_bias and unit.arity:
            cuts.append((place, {"bias": 0.0, "free_bias": False}, nothing))
        if unit.activation != "identity" and unit.arity:
            cuts.append((place, {"activation": "identity"}, nothing))
    if cuts:
        place, changes, dropped = rng.choice(cuts)
        rewrite(individual, [], dropped)
        rewrite(individual, [individual[place].replace(**changes)], slice(place, place + 1))
    return (individual,)


def children_of(tree: NeuralTree, place: int) -> list[list[Node]]:
    children, span = [], slice(place, place + 1)
    for _ in range(tree[place].arity):
        children.append(tree[span := tree.searchSubtree(span.stop)])
    return children


def without_weights(tree: NeuralTree, dropped: Collection[int]) -> list[Node]:
    """The tree's nodes, less the terms and biases whose weights stand at these places of `get_weights`."""
    places = free_places(tree)
    order = {key: k for k, key in enumerate(dict.fromkeys(places.values()))}
    gone = {(node, NUMBERS[field]) for (node, field), key in places.items() if order[key] in dropped}
    indices = iter(range(len(tree) - 1, -1, -1))

    def visit(node: Any, children: list[list[Node]]) -> list[Node]:
        index, kept = next(indices), list(filter(None, children))
        if not index:
            return [node, *(n for child in children for n in child or sigma())]
        if (index, "weight") in gone:
            return []
        if isinstance(node, Input):
            return [node]
        node = node.replace(bias=0.0, free_bias=False) if (index, "bias") in gone else node
        kept = [] if node.kind == "pi" and len(kept) < len(children) else kept
        if not (kept or node.bias or node.free_bias):
            return []
        return [node.replace(kind=node.kind if kept else "sigma", arity=len(kept)), *chain(*kept)]

    return fold(tree, visit)
