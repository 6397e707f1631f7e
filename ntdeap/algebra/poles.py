"""The search for a pole or an undefined value of a tree in a box of inputs."""

import math
from collections.abc import Sequence
from typing import Any, assert_never

import numpy as np
from deap.gp import PrimitiveTree

from ntdeap.algebra.intervals import Interval, as_interval
from ntdeap.core.problem import Floats
from ntdeap.core.registry import load_activation
from ntdeap.trees import Input, Node, Output, fold
from ntdeap.trees.nodes import power

MOST_BOXES, MOST_ROUNDS = 512, 60


def _outputs_and_divisors(tree: Sequence[Node], inputs: Any) -> tuple[list[Any], list[Any]]:
    """Each output and each base of a negative power, at points or over boxes of shape (inputs, count)."""
    divisors = []

    def visit(node: Node, children: list[Any]) -> Any:
        if isinstance(node, Output):
            return children
        if isinstance(node, Input):
            value = (inputs[node.index] - node.centre) / node.scale
        else:
            match node.kind:
                case "sigma":
                    value = sum(children) + np.float64(node.bias)
                case "pi":
                    value = math.prod(children) + np.float64(node.bias)
                case _:
                    assert_never(node.kind)
            value = load_activation(node.activation).value(value)
        if node.exponent < 0:
            divisors.append(value)
        if node.exponent != 1 or node.sign != "plain":
            value = power(value, node.exponent, node.sign)
        return value * node.weight

    with np.errstate(all="ignore"):
        return fold(tree, visit), divisors


def is_defined(tree: Sequence[Node], bounds: Floats) -> bool:
    """Whether a tree is finite over the whole box `bounds`, whose rows are the inputs' lows and highs.

    Boxes that interval arithmetic cannot clear are halved. A divisor that keeps a doubt open counts as a
    pole, but a root whose argument only touches 0 is given the benefit of it.
    """
    suspects, start = [], 1
    while start < len(tree):  # only the outermost subtrees that may fail need bounds
        end = start + 1
        if _may_be_undefined(tree[start], tree[end % len(tree)], bounds):
            end = PrimitiveTree.searchSubtree(tree, start).stop
            suspects.append([Output(), *tree[start:end]])
        start = end
    return all(_is_defined(suspect, bounds) for suspect in suspects)


def _is_defined(tree: Sequence[Node], bounds: Floats) -> bool:
    used = sorted({node.index for node in tree if isinstance(node, Input)}) or [0]
    lows, highs = bounds[0][: used[-1] + 1, None], bounds[1][: used[-1] + 1, None]
    chance, signs = np.random.default_rng(0), None
    for turn in range(MOST_ROUNDS):
        outputs, divisors = _outputs_and_divisors(tree, Interval(lows, highs))
        near_pole = np.zeros(lows.shape[1], bool)
        for divisor in map(as_interval, divisors):
            near_pole |= (divisor.low <= 0) & (divisor.high >= 0)
        doubtful = near_pole.copy()
        for output in map(as_interval, outputs):
            doubtful |= ~(np.isfinite(output.low) & np.isfinite(output.high))
        if not doubtful.any():
            return True
        kept = chance.permutation(np.flatnonzero(doubtful))[:MOST_BOXES]
        lows, highs = lows[:, kept], highs[:, kept]
        corners = np.where(chance.random(lows.shape) < 0.5, lows, highs)
        points = np.hstack([corners, (lows + highs) / 2])
        outputs, divisors = _outputs_and_divisors(tree, points)
        found = np.sign(np.broadcast_arrays(points[0], *divisors))[1:]
        signs = found[:, :1] if signs is None else signs
        if not all(np.isfinite(output).all() for output in outputs) or (found * signs <= 0).any():
            return False
        column = used[turn % len(used)]
        middles = (lows[column] + highs[column]) / 2
        lows, highs = np.hstack([lows, lows]), np.hstack([highs, highs])
        highs[column, : len(kept)] = lows[column, len(kept) :] = middles
    return not np.any(near_pole)


def _may_be_undefined(node: Node, after: Node, bounds: Floats) -> bool:
    """False for the usual nodes, and for a power or logarithm of a positive input."""

    def is_positive(leaf: Node) -> bool:
        return isinstance(leaf, Input) and bounds[0][leaf.index] > leaf.centre

    if isinstance(node, Output) or is_positive(node):
        return False
    if node.exponent < 0 or (node.exponent % 1 and node.sign == "plain"):
        return True
    if isinstance(node, Input):
        return False
    if (node.activation, node.arity, node.bias) == ("logarithm", 1, 0) and isinstance(after, Input):
        return not (is_positive(after) and after.weight > 0)
    return not load_activation(node.activation).finite
