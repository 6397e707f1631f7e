"""Tuning trees' weights by DEAP's CMA-ES, in step, so that each round is one batch on one episode."""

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

FLATTEST = 1e-12  # the least variance of the steps, as a share of the greatest


def usual_samples(n_weights: int) -> int:
    """Hansen's default for a round."""
    return 4 + int(3 * math.log(max(n_weights, 1)))


class _Sample(list[float]):
    fitness: float


class Tuning(NamedTuple):
    """Where a tree's search stands."""

    weights: Floats
    covariance: Floats  # of the next steps
    paths: Floats  # two rows: the recent steps, which CMA-ES needs to adapt the next ones' shape and length


class Tuner:
    """One tree's search. A step of it takes `n_groups` rounds, which averages over as many episodes."""

    def __init__(self, tree: NeuralTree, tuning: Tuning, seed: int, n_groups: int) -> None:
        self.tree, self.vector, self.rng = tree, WeightVector(tree), np.random.default_rng(seed)
        self.n_samples, cmatrix = usual_samples(len(tuning.weights)), _conditioned(tuning.covariance)
        self.strategy = cma.Strategy(tuning.weights, 1.0, cmatrix=cmatrix, lambda_=self.n_samples * n_groups)
        self.strategy.pc, self.strategy.ps = tuning.paths
        self.weights, self._least = tuning.weights, math.inf  # its best guess, and the least cost so far
        self._samples: list[_Sample] = []

    def ask(self) -> list[NeuralTree]:
        strategy = self.strategy
        steps = self.rng.standard_normal((self.n_samples, strategy.dim)) @ strategy.BD.T
        self._asked = (strategy.centroid + strategy.sigma * steps).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
        return list(map(self.vector.tree, self._asked))

    def tell(self, costs: Floats, is_random: bool) -> None:
        strategy = self.strategy
        for weights, cost in zip(self._asked, costs - np.median(costs), strict=True):
            self._samples.append(_Sample(weights))
            self._samples[-1].fitness = -cost
        if len(self._samples) >= strategy.lambda_:
            if not any(sample.fitness for sample in self._samples):  # a plateau needs longer steps
                strategy.sigma = min(1.5 * strategy.sigma, LARGEST_WEIGHT)
            else:
                strategy.C = _conditioned(strategy.C)
                strategy.update(self._samples)
            self._samples = []
        if is_random:  # the best sample was mostly lucky
            self.weights = strategy.centroid
        elif costs.min() < self._least:
            self.weights, self._least = self._asked[costs.argmin()], costs.min()

    @property
    def tuning(self) -> Tuning:
        sigma, strategy = self.strategy.sigma, self.strategy
        return Tuning(self.weights, sigma**2 * strategy.C, np.array([sigma * strategy.pc, strategy.ps]))


def tune(tuners: Sequence[Tuner], objective: Objective, allowance: float) -> None:
    """Rounds for all, until about `allowance` evaluations are spent. Each tree then gets its new weights."""
    n_samples = sum(tuner.n_samples for tuner in tuners)
    for _ in range(round(allowance / n_samples)):
        if n_samples > objective.n_left and objective.is_random:  # a part of a round would tell nothing
            objective.cut_short = objective.cut_short or "evaluations"
        if objective.cut_short:
            break
        asked = [tuner.ask() for tuner in tuners]
        with objective.new_episode():
            found = iter(objective.trial_values([tree for trees in asked for tree in trees], lasting=False))
        for tuner, trees in zip(tuners, asked, strict=True):
            costs = [-tree.fitness.weights[0] * next(found)[0] for tree in trees]
            tuner.tell(np.array(costs), objective.is_random)
    for tuner in tuners:
        rewrite(tuner.tree, tuner.vector.nodes(tuner.weights))


def _conditioned(covariance: Floats) -> Floats:
    floor = FLATTEST * max(np.trace(covariance), FLATTEST**2)
    return (covariance + covariance.T) / 2 + floor * np.eye(len(covariance))
