"""Tuning weights by an objective's values alone.

All the trees of a batch take their trials in step, so that each round is one batch for the workers. A
method is a generator: it yields weights to try, and is sent how they fared.
"""

import random
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.engine.objective import Objective, Values
from ntdeap.model.weights import WeightVector, jacobian
from ntdeap.trees import NeuralTree, rewrite

DAMPING = 0.01  # bounds the step of a weight that hardly moves the outputs
LARGEST_WEIGHT = 1e6


class Feedback(NamedTuple):
    gain: float  # over the best so far, summed over the weighted objectives
    kept: bool


Trials = Generator[Floats, Feedback, None]
Method = Callable[[NeuralTree, Floats, np.random.Generator], Trials]


def line_searches(tree: NeuralTree, weights: Floats, rng: np.random.Generator, probes: Floats) -> Trials:
    """Two trials along a direction, and a third at the top of their parabola.

    The directions are conjugate under the Gauss-Newton matrix of the outputs on the rows `probes`. Each
    moves the outputs in a way of its own, so one pass through them solves a loss that is nearly squared.
    """
    slopes = jacobian(tree, probes).reshape(len(probes), -1, len(weights))
    slopes = (slopes / np.array(tree[0].scales)[:, None]).reshape(-1, len(weights))
    slopes = np.nan_to_num(slopes).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
    curvatures, axes = np.linalg.eigh(np.einsum("ij,ik->jk", slopes, slopes) / len(slopes))
    axes /= np.sqrt(np.maximum(curvatures, 0) + DAMPING)
    step = 10 ** rng.uniform(-2, 0)  # in the outputs' scale
    while True:
        for direction in (axes @ np.linalg.qr(rng.standard_normal(axes.shape))[0]).T:
            origin, move = weights, step * direction
            first = yield origin + move
            if first.kept:  # go on the same way
                weights = origin = origin + move
                second = yield origin + move
                ahead, behind, reached = second.gain, -first.gain, 1.0
            else:
                second = yield origin - move
                ahead, behind, reached = first.gain, second.gain, -1.0
            weights = origin + reached * move if second.kept else origin
            length = 4.0 if ahead == behind == 0 or second.kept else 0.25  # a plateau needs longer steps
            if ahead + behind < 0:
                top = min(max((behind - ahead) / (2 * (ahead + behind)), -8), 8)
                length = max(abs(top), 0.25)
                if abs(top) > 1e-6 and (yield origin + top * move).kept:
                    weights = origin + top * move
            step = min(step * length**0.5, 10.0)


def bga_trials(
    tree: NeuralTree,
    weights: Floats,
    rng: np.random.Generator,
    step_range: float = 0.0,
    precision: float = 16.0,
    rate: float | None = None,
) -> Trials:
    """The steps of `local_search.bga`. With a range of 0 they flip signs, and ties are kept."""
    while True:
        genes = rng.random(len(weights)) < (rate or 1 / len(weights))
        if not genes.any():
            genes[rng.integers(len(weights))] = True
        sizes, signs = rng.random((2, len(weights)))
        steps = np.copysign(step_range * 2 ** (-precision * sizes), signs - 0.5)
        trial = np.where(genes, weights + steps if step_range else -weights, weights)
        outcome = yield trial
        weights = trial if outcome.kept else weights


class _Climber:
    """One tree's search."""

    def __init__(self, tree: NeuralTree, values: Values, method: Method, seed: int, ties: bool) -> None:
        self.best, self.values, self.vector, self.ties = tree, values, WeightVector(tree), ties
        self._trials = method(tree, self.vector.values, np.random.default_rng(seed))
        self._outcome: Any = None
        self.idle = 0  # trials since the last gain

    def propose(self) -> NeuralTree:
        return self.vector.tree(self._trials.send(self._outcome).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT))

    def judge(self, trial: NeuralTree, values: Values) -> None:
        gains = _gains(trial, values, self.values)
        better = min(gains) >= 0 < max(gains)
        self._outcome = Feedback(sum(gains), better or (self.ties and not any(gains)))
        self.idle = 0 if better else self.idle + 1
        if self._outcome.kept:
            self.best, self.values = trial, values


def improve(
    individuals: Sequence[NeuralTree],
    objective: Objective,
    method: Method,
    n_trials: int,
    rng: Any = random,
    propose: Callable[[NeuralTree, random.Random], NeuralTree] | None = None,
    binary: bool = False,
) -> list[tuple[NeuralTree]]:
    """Up to `n_trials` trials for each tree. One is kept if some objective gains and none loses.

    The first trial is what `propose` makes of the tree, if that is given. `binary` weights meet the same
    trees again and have wide plateaus, so their trials are remembered and their ties are kept.
    """
    seeds, starts = [rng.getrandbits(64) for _ in individuals], list(individuals)
    values = objective.trial_values(starts)
    if propose and n_trials:
        proposals = [propose(tree, random.Random(seed)) for tree, seed in zip(starts, seeds, strict=True)]
        for k, found in enumerate(objective.trial_values(proposals)):
            if min(_gains(starts[k], found, values[k])) >= 0:
                starts[k], values[k] = proposals[k], found
    climbers = [
        _Climber(*start, binary) for start in zip(starts, values, [method] * len(seeds), seeds, strict=True)
    ]
    searching, patience = [each for each in climbers if len(each.vector.values)], max(n_trials // 4, 20)
    for _ in range(n_trials):
        searching = [climber for climber in searching if climber.idle < patience]
        if not searching or objective.cut_short:
            break
        trials = [climber.propose() for climber in searching]
        for climber, trial, found in zip(
            searching, trials, objective.trial_values(trials, binary), strict=True
        ):
            climber.judge(trial, found)
    for individual, climber in zip(individuals, climbers, strict=True):
        if climber.best is not individual:
            rewrite(individual, climber.best)
    return [(individual,) for individual in individuals]


def _gains(tree: NeuralTree, new: Values, old: Values) -> list[float]:
    return [weight * (a - b) for weight, a, b in zip(tree.fitness.weights, new, old, strict=True)]
