"""First trees: the papers' random ones, and linear models to start the default search from."""

import random
from typing import Any

import numpy as np

from ntdeap.engine.evaluation import Evaluator
from ntdeap.operators.local_search import levenberg_marquardt
from ntdeap.trees import NeuralPrimitiveSet, NeuralTree, Node, Unit

STEPWISE_ROWS = 2048
MOST_LINES = 44  # linear models of different sizes


def random_tree(
    pset: NeuralPrimitiveSet, max_layers: int = 3, max_nodes: int = 300, rng: Any = random
) -> NeuralTree:
    """Layers uniform in [1, max_layers] and fan-in uniform in [1, pset.max_fan_in], as far as nodes last."""
    nodes: list[Node] = [pset.output]
    for _ in range(pset.output.arity):
        top, room = len(nodes), max_nodes // pset.output.arity - 1
        pending = [rng.randint(1, max_layers)]
        while pending:
            layers = pending.pop()
            if layers == 0 or room < 1:
                nodes.append(pset.draw_input(rng))
                continue
            fan_in = rng.randint(1, min(pset.max_fan_in, room))
            room -= fan_in
            nodes.append(pset.draw_unit(rng.choice(pset.kinds), fan_in, rng))
            below = [layers - 1, *(rng.randrange(layers) for _ in range(fan_in - 1))]
            rng.shuffle(below)
            pending += below
        nodes[top] = nodes[top].replace(weight=1.0, free_weight=False)  # an output has no link to weigh
    return NeuralTree(nodes)


def linear_trees(evaluator: Evaluator, max_weights: int, decay: float = 0.0) -> list[NeuralTree]:
    """The constant model, then linear ones that take the inputs in forward stepwise order."""
    dataset = evaluator.dataset
    inputs, targets = dataset.sample(min(STEPWISE_ROWS, evaluator.sample.size))
    biased = len(targets) <= max_weights
    n_links = max_weights - biased * len(targets)
    steps = [
        (gain, k, column) for k, y in enumerate(targets) for gain, column in _stepwise(inputs, y, n_links)
    ]
    steps.sort(key=lambda step: -step[0])
    del steps[n_links:]
    counts = set(np.linspace(0, len(steps), MOST_LINES).round().tolist())
    terms: list[list[Node]] = [[] for _ in targets]
    trees = []
    for count, step in enumerate([None, *steps]):
        if step:
            terms[step[1]].append(dataset.inputs[step[2]].replace(weight=1e-9))
        if count not in counts:
            continue
        sums = [
            [Unit("sigma", len(leaves), bias=mean * biased, free_weight=False, free_bias=biased), *leaves]
            for leaves, mean in zip(terms, dataset.scaled_means, strict=True)
        ]
        trees.append(NeuralTree([dataset.root, *(node for nodes in sums for node in nodes)]))
    levenberg_marquardt.on_all(trees, evaluator, decay=decay, rng=random.Random(0))
    return trees


def _stepwise(inputs: np.ndarray, target: np.ndarray, most: int) -> list[tuple[float, int]]:
    """(gain, input) in the order chosen, with gains that never rise. No BLAS: its threads alter the bits."""
    rest, residual, steps = inputs.copy(), target.copy(), []
    floors, ceiling = 1e-11 * np.einsum("ij,ij->i", rest, rest) + 1e-30, np.inf
    for _ in range(min(most, len(inputs))):
        norms, pulls = np.einsum("ij,ij->i", rest, rest), np.einsum("ij,j->i", rest, residual)
        gains = np.where(norms > floors, pulls**2 / np.maximum(norms, floors), 0)
        best = int(gains.argmax())
        if gains[best] <= 0:
            break
        ceiling = min(ceiling, gains[best])
        steps.append((ceiling, best))
        direction = rest[best] / norms[best]
        residual -= pulls[best] * direction
        rest -= np.outer(np.einsum("ij,j->i", rest, rest[best]), direction)
    return steps
