"""Tuning weights by an objective's values alone.

All the trees of a batch take their trials in step, so that each round is one batch for the workers. A
method is a generator: it yields weights to try, and is sent how they fared.
"""

import math
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import islice, repeat
from typing import Any

import numpy as np

from ntdeap.core.problem import Floats
from ntdeap.engine.objective import Objective, Values
from ntdeap.kernels.trials import TrialRule
from ntdeap.model.weights import WeightVector, get_weights, jacobian
from ntdeap.trees import NeuralTree, rewrite

DAMPING = 0.01  # bounds the step of a weight that hardly moves the outputs
LARGEST_WEIGHT, N_PROBES = 1e6, 128

Trials = Generator[Floats, tuple[float, bool], None]  # is sent a trial's gain, and whether it was kept
Method = Callable[[NeuralTree, Floats, np.random.Generator], Trials]


def scaled_slopes(tree: NeuralTree, rows: Floats) -> Floats:
    """Of each scaled output on each of at most `N_PROBES` rows, by each weight."""
    probes, n_outputs = rows[:: math.ceil(len(rows) / N_PROBES)], tree[0].arity
    slopes = jacobian(tree, probes).reshape(len(probes), n_outputs, -1) / np.array(tree[0].scales)[:, None]
    return np.nan_to_num(slopes).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)


def sensitivities(tree: NeuralTree, rows: Floats) -> Floats:
    """How far the scaled outputs move on the `rows`, for a step of 1 in each weight."""
    return np.sqrt((scaled_slopes(tree, rows) ** 2).sum(axis=1).mean(axis=0) + DAMPING)


def effects(tree: NeuralTree, rows: Floats) -> Floats:
    """About how far the scaled outputs would move without each weight."""
    return np.abs(weights) * sensitivities(tree, rows) if len(weights := get_weights(tree)) else weights


def line_searches(tree: NeuralTree, weights: Floats, rng: np.random.Generator, rows: Floats) -> Trials:
    """Two trials along a direction, and a third at the top of their parabola.

    The directions are conjugate under the Gauss-Newton matrix of the outputs on the `rows`. Each
    moves the outputs in a way of its own, so one pass through them solves a loss that is nearly squared.
    """
    slopes = scaled_slopes(tree, rows).reshape(-1, len(weights))
    curvatures, axes = np.linalg.eigh(np.einsum("ij,ik->jk", slopes, slopes) / len(slopes))
    axes /= np.sqrt(np.maximum(curvatures, 0) + DAMPING)
    step = 10 ** rng.uniform(-2, 0)  # in the outputs' scale
    while True:
        for direction in (axes @ np.linalg.qr(rng.standard_normal(axes.shape))[0]).T:
            origin, move = weights, step * direction
            first, goes_on = yield origin + move
            origin, way = (origin + move, 1) if goes_on else (origin, -1)
            second, is_kept = yield origin + way * move
            ahead, behind = (second, -first) if goes_on else (first, second)
            weights = origin + way * move if is_kept else origin
            length = 4.0 if ahead == behind == 0 or is_kept else 0.25  # a plateau needs longer steps
            if ahead + behind < 0:
                top = min(max((behind - ahead) / (2 * (ahead + behind)), -8), 8)
                length = max(abs(top), 0.25)
                if abs(top) > 1e-6 and (yield origin + top * move)[1]:
                    weights = origin + top * move
            step = min(step * length**0.5, 10.0)


def bga_trials(tree: NeuralTree, weights: Floats, rng: np.random.Generator, rule: TrialRule) -> Trials:
    """The steps of `local_search.bga`. With a range of 0 they flip signs."""
    step_range, precision, rate = rule.step_range, rule.precision, rule.rate
    while True:
        genes = rng.random(len(weights)) < (rate or 1 / len(weights))
        if not genes.any():
            genes[rng.integers(len(weights))] = True
        sizes, signs = rng.random((2, len(weights)))
        steps = np.copysign(step_range * 2 ** (-precision * sizes), signs - 0.5)
        trial = np.where(genes, weights + steps if step_range else -weights, weights)
        _, is_kept = yield trial
        weights = trial if is_kept else weights


class _Climber:
    """One tree's search."""

    def __init__(self, tree: NeuralTree, values: Values, rng: Any) -> None:
        self.best, self.values, self.seed = tree, values, rng.getrandbits(64)
        self.outcome: Any = None
        self.idle = 0  # trials since the last gain

    def trials(self, method: Method, patience: int) -> Iterator[NeuralTree]:
        vector = WeightVector(self.best)
        steps = method(self.best, vector.values, np.random.default_rng(self.seed))
        self.outcome, self.idle = None, 0
        while len(vector.values) and self.idle < patience:
            yield vector.tree(steps.send(self.outcome).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT))

    def judge(self, trial: NeuralTree, values: Values, keeps_ties: bool) -> None:
        gains = [w * (a - b) for w, a, b in zip(trial.fitness.weights, values, self.values, strict=True)]
        if is_kept := min(gains) >= 0 and (keeps_ties or any(gains)):
            self.best, self.values = trial, values
        self.outcome, self.idle = (sum(gains), is_kept), 0 if is_kept and any(gains) else self.idle + 1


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

    def judge(trials: dict[_Climber, NeuralTree], keeps: bool) -> None:
        for climber, values in zip(trials, objective.trial_values([*trials.values()], keeps), strict=True):
            climber.judge(trials[climber], values, keeps)

    climbers = list(map(_Climber, individuals, objective.trial_values(individuals), repeat(rng)))
    if propose and n_trials:
        judge({each: propose(each.best, random.Random(each.seed)) for each in climbers}, True)
    searches = {each: each.trials(method, max(n_trials // 4, 20)) for each in climbers}
    for _ in range(n_trials):
        trials = {each: trial for each, search in searches.items() for trial in islice(search, 1)}
        if not trials or objective.cut_short:
            break
        judge(trials, binary)
    for individual, climber in zip(individuals, climbers, strict=True):
        if climber.best is not individual:
            rewrite(individual, climber.best)
    return [(individual,) for individual in individuals]
