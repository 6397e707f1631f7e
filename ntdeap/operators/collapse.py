"""An edit that undoes bloat: many units that together imitate one give way to that one."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from ntdeap.core.registry import load_activation
from ntdeap.engine.evaluation import Evaluator
from ntdeap.model.prediction import predict
from ntdeap.operators.random_edits import children_of, defined_everywhere
from ntdeap.trees import Input, NeuralTree, Node, Unit, rewrite, sigma

N_ROWS = 128
STRAIGHT = 1e-6  # the share of its variance that a curve may owe to its bend, and count as a line
NEGLIGIBLE = 0.03  # of the strongest input's effect
SLOPES, SHIFTS = np.array([0.5, 1.0, 2.0, 4.0]), np.linspace(-1.5, 1.5, 7)  # in deviations of the argument


def collapse(
    individual: NeuralTree, evaluator: Evaluator, activations: Sequence[str], rng: Any = random
) -> tuple[NeuralTree]:
    """A random unit, or those terms of a sum that share an input, become one unit of the inputs.

    Its argument is the least-squares plane through their values, and its activation the one that fits best.
    Or else a unit keeps its children, and loses its activation.
    """
    evaluator.codec.adopt(individual)
    places = [k for k, node in enumerate(individual) if isinstance(node, Unit) and node.arity]
    if not places:
        return (individual,)
    span = individual.searchSubtree(rng.choice(places))
    top, old, kept = individual[span.start], individual[span], []
    if top.activation != "identity" and rng.random() < 0.3:
        return _straightened(individual, span, evaluator)
    if top.kind == "sigma" and (top.activation == "identity" or rng.random() < 0.5):
        terms = children_of(individual, span.start)
        shared = rng.choice(_columns(old) or [-1])
        kept = [term for term in terms if shared not in _columns(term)]
        old = sigma(*(term for term in terms if shared in _columns(term)), bias=top.bias)
    else:
        top = Unit("sigma", 0, free_weight=False)
    if unit := _one_unit(old, evaluator, activations):
        bias, terms = unit[0], [*kept, *unit[1]]
        head = top.replace(arity=len(terms), bias=bias, free_bias=True)
        rewrite(individual, [head, *(node for term in terms for node in term)], span)
    return (individual,)


def without_idle_curves(individual: NeuralTree, evaluator: Evaluator) -> tuple[NeuralTree]:
    """Activations that are straight lines on the rows go, such as a hinge whose bend lies beyond them."""
    for place in reversed(range(1, len(individual))):
        if isinstance(node := individual[place], Unit) and node.activation != "identity":
            _straightened(individual, individual.searchSubtree(place), evaluator, STRAIGHT)
    return (individual,)


def _straightened(
    tree: NeuralTree, span: slice, evaluator: Evaluator, most_left: float = 1.0
) -> tuple[NeuralTree]:
    """A unit's activation gives way to a line, if that leaves at most such a share of its variance."""
    X, (top, *below) = evaluator.dataset.raw_rows(N_ROWS)[0], tree[span]
    net = Unit(top.kind, top.arity, free_weight=False, free_bias=False)
    values, nets = (predict(NeuralTree.of([node, *below]), X)[:, 0] for node in (top, net))
    if np.abs([values, nets]).max() < 1e50 and nets.var() > 1e-50:
        slope = float(np.mean((nets - nets.mean()) * values) / nets.var())
        if (left := values - slope * nets).var() <= most_left * values.var():
            line = sigma([net.replace(weight=slope, free_weight=True), *below], bias=left.mean())
            rewrite(tree, line, span)
    return (tree,)


def _columns(nodes: Sequence[Node]) -> list[int]:
    return [node.index for node in nodes if isinstance(node, Input)]


def _one_unit(
    nodes: list[Node], evaluator: Evaluator, activations: Sequence[str]
) -> tuple[float, list[list[Node]]] | None:
    """A constant and the terms that stand in for a subtree. No BLAS: its threads alter the bits."""
    X = evaluator.dataset.raw_rows(N_ROWS)[0]
    leaves = [evaluator.dataset.inputs[k] for k in sorted({*_columns(nodes)})]
    values = predict(NeuralTree.of(nodes), X)[:, 0]
    if not (leaves and np.abs(values).max() < 1e50 and np.ptp(values) > 0):
        return None
    inputs = np.array([(X[:, leaf.index] - leaf.centre) / leaf.scale for leaf in leaves])
    centred = inputs - inputs.mean(axis=1, keepdims=True)
    squares = np.einsum("ij,kj->ik", centred, centred)
    ridge = 1e-9 * (squares.trace() + 1) * np.eye(len(leaves))
    weights = np.linalg.solve(squares + ridge, np.einsum("ij,j->i", centred, values))
    effects = np.abs(weights) * centred.std(axis=1)
    weights *= effects > NEGLIGIBLE * effects.max()
    plane = np.einsum("i,ij->j", weights, inputs)
    if not plane.std() > 1e-50:
        return None

    def links(gain: float) -> list[Input]:
        return [leaf.replace(weight=gain * w) for leaf, w in zip(leaves, weights.tolist(), strict=True) if w]

    gains = np.outer([1, -1], SLOPES).repeat(len(SHIFTS)) / plane.std()
    biases = gains * (np.tile(SHIFTS, 2 * len(SLOPES)) * plane.std() - plane.mean())
    # A curve costs two weights more than the plane, and must halve what that leaves.
    least, best = np.var(values - plane) / 2, (float(np.mean(values - plane)), [[link] for link in links(1)])
    for name in defined_everywhere(tuple(activations)):
        curves = load_activation(name).value((gains[:, None] * plane + biases[:, None]).clip(-30, 30))
        means, spreads = curves.mean(axis=1), curves.var(axis=1) + 1e-12
        slopes = np.einsum("ij,j->i", curves, values - values.mean()) / len(values) / spreads
        k = int(np.argmax(slopes**2 * spreads))
        if (left := values.var() - slopes[k] ** 2 * spreads[k]) < least:
            curve = sigma(*links(gains[k]), activation=name, bias=biases[k], weight=slopes[k])
            least, best = left, (float(values.mean() - slopes[k] * means[k]), [curve])
    return best
