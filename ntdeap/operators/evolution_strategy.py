"""Tuning trees' weights by DEAP's CMA-ES, in step, so that each round is one batch on the same episodes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from deap import cma

from ntdeap.core.problem import Floats
from ntdeap.engine.objective import Objective
from ntdeap.model.weights import WeightVector
from ntdeap.operators.derivative_free import LARGEST_WEIGHT
from ntdeap.trees import NeuralTree, rewrite

AGREEMENT = 0.9  # a correlation of ranks
FLATTEST = 1e-12  # the least variance of the steps, as a share of the greatest


def usual_samples(n_weights: int) -> int:
    """Hansen's default for a round."""
    return 4 + int(3 * math.log(max(n_weights, 1)))


class _Sample(list[float]):
    def __init__(self, weights: Floats, cost: float) -> None:
        super().__init__(weights)
        self.fitness = -cost


class Tuning(NamedTuple):
    """Where a tree's search stands."""

    weights: Floats
    covariance: Floats  # of the next steps
    paths: Floats  # two rows: the recent steps, which CMA-ES needs to adapt the next ones' shape and length


class Tuner(cma.Strategy):
    """One tree's search."""

    def __init__(self, tree: NeuralTree, tuning: Tuning, seed: int) -> None:
        n_samples = usual_samples(len(tuning.weights))
        super().__init__(tuning.weights, 1.0, cmatrix=_conditioned(tuning.covariance), lambda_=n_samples)
        self.pc, self.ps = tuning.paths
        self.tree, self.vector, self.rng = tree, WeightVector(tree), np.random.default_rng(seed)
        self.best, self._least = tuning.weights, math.inf  # its best guess, and the least cost so far

    def ask(self) -> list[NeuralTree]:
        steps = self.rng.standard_normal((self.lambda_, self.dim)) @ self.BD.T
        self._asked = (self.centroid + self.sigma * steps).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
        return list(map(self.vector.tree, self._asked))

    def tell(self, costs: Floats, is_random: bool) -> None:
        if costs.min() == costs.max():  # a plateau needs longer steps
            self.sigma: float = min(1.5 * self.sigma, LARGEST_WEIGHT)
        else:
            self.C: Floats = _conditioned(self.C)
            self.update(list(map(_Sample, self._asked, costs)))
        if is_random:  # the best sample was mostly lucky
            self.best = self.centroid
        elif costs.min() < self._least:
            self.best, self._least = self._asked[costs.argmin()], costs.min()

    @property
    def tuning(self) -> Tuning:
        return Tuning(self.best, self.sigma**2 * self.C, np.array([self.sigma * self.pc, self.ps]))


def tune(tuners: Sequence[Tuner], objective: Objective, allowance: float, n_episodes: int) -> None:
    """Rounds for all, until about `allowance` evaluations are spent. Each tree then gets its new weights.

    Samples are ranked by their mean over `n_episodes`, since by one a gamble that mostly pays would win.
    Two are enough for as long as they always agree.
    """
    n_samples, is_steady = sum(tuner.lambda_ for tuner in tuners), True
    while allowance >= n_samples / 2 and not objective.cut_short:
        # A part of a round would tell nothing, and each tree must still be evaluated after the last.
        if objective.is_random and n_samples * n_episodes + len(tuners) > objective.n_left:
            objective.cut_short = "evaluations"
            break
        samples = [tree for tuner in tuners for tree in tuner.ask()]
        costs = [_costs(samples, objective) for _ in range(min(n_episodes, 2))]
        is_steady = is_steady and np.corrcoef(np.argsort(np.argsort(costs))).min() > AGREEMENT
        costs += [_costs(samples, objective) for _ in range(0 if is_steady else n_episodes - 2)]
        if objective.is_random and objective.cut_short:  # by time
            break
        allowance, means = allowance - n_samples * len(costs), np.mean(costs, axis=0)
        for tuner in tuners:
            own, means = np.split(means, [tuner.lambda_])
            tuner.tell(own, objective.is_random)
    for tuner in tuners:
        rewrite(tuner.tree, tuner.vector.nodes(tuner.best))


def _costs(samples: list[NeuralTree], objective: Objective) -> Floats:
    with objective.new_episode():
        return np.array(objective.trial_values(samples, lasting=False))[:, 0] * -samples[0].fitness.weights[0]


def _conditioned(covariance: Floats) -> Floats:
    floor = FLATTEST * max(np.trace(covariance), FLATTEST**2)
    return (covariance + covariance.T) / 2 + floor * np.eye(len(covariance))
