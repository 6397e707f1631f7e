"""Tuning trees' weights by DEAP's CMA-ES, in step, so that each round is one batch on one episode."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from deap import cma

from ntdeap.core.problem import Floats
from ntdeap.engine.objective import Objective
from ntdeap.model.weights import WeightVector, get_weights, jacobian
from ntdeap.operators.derivative_free import DAMPING, LARGEST_WEIGHT
from ntdeap.trees import NeuralTree, count_weights

FLATTEST = 1e-12  # the least variance of the steps, as a share of the greatest


def sensitivities(tree: NeuralTree, probes: Floats) -> Floats:
    """How far the scaled outputs move on the rows `probes`, for a step of 1 in each weight."""
    slopes = (
        jacobian(tree, probes).reshape(len(probes), tree[0].arity, -1) / np.array(tree[0].scales)[:, None]
    )
    slopes = np.nan_to_num(slopes).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
    return np.sqrt((slopes**2).sum(axis=1).mean(axis=0) + DAMPING)


def effects(tree: NeuralTree, probes: Floats) -> Floats:
    """About how far the scaled outputs would move without each weight."""
    return np.abs(get_weights(tree)) * sensitivities(tree, probes) if count_weights(tree) else np.empty(0)


def usual_samples(n_weights: int) -> int:
    """Hansen's default for a round."""
    return 4 + int(3 * math.log(max(n_weights, 1)))


class _Sample(list[float]):
    fitness: float


class Tuning(NamedTuple):
    """Where a tree's search stands. All its numbers are plain, so that a checkpoint can hold them."""

    weights: list[float]
    covariance: list[list[float]]  # of the next steps
    origin: list[float]  # the weights before the last generation's rounds
    idle: int = 0  # generations since those brought a clear gain


class Tuner:
    """One tree's search. A step of it takes `n_groups` rounds, which averages over as many episodes."""

    def __init__(self, tree: NeuralTree, covariance: Floats, seed: int, n_groups: int = 1) -> None:
        self.vector, self.rng = WeightVector(tree), np.random.default_rng(seed)
        self.n_samples = usual_samples(len(covariance))
        self.strategy = cma.Strategy(
            self.vector.values, 1.0, cmatrix=_conditioned(covariance), lambda_=self.n_samples * n_groups
        )
        self._samples: list[Any] = []
        self.best: tuple[float, NeuralTree] = math.inf, tree  # of its samples

    def ask(self) -> list[NeuralTree]:
        strategy = self.strategy
        steps = self.rng.standard_normal((self.n_samples, strategy.dim)) @ strategy.BD.T
        self._asked = (strategy.centroid + strategy.sigma * steps).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
        return list(map(self.vector.tree, self._asked))

    def tell(self, trees: Sequence[NeuralTree], costs: Floats) -> None:
        strategy, top = self.strategy, int(np.argmin(costs))
        self.best = min(self.best, (costs[top], trees[top]), key=lambda pair: pair[0])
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

    @property
    def centre(self) -> NeuralTree:
        return self.vector.tree(self.strategy.centroid)

    @property
    def covariance(self) -> Floats:
        return self.strategy.sigma**2 * self.strategy.C


def tune(tuners: Sequence[Tuner], objective: Objective, allowance: float) -> None:
    """Rounds for all, until about `allowance` evaluations are spent."""
    n_samples = sum(tuner.n_samples for tuner in tuners)
    for _ in range(round(allowance / n_samples) if tuners else 0):
        if n_samples > objective.n_left and objective.is_random:  # a part of a round would tell nothing
            objective.cut_short = objective.cut_short or "evaluations"
        if objective.cut_short:
            return
        asked = [tuner.ask() for tuner in tuners]
        with objective.new_episode():
            found = iter(objective.trial_values([tree for trees in asked for tree in trees], lasting=False))
        for tuner, trees in zip(tuners, asked, strict=True):
            tuner.tell(trees, np.array([-tree.fitness.weights[0] * next(found)[0] for tree in trees]))


def _conditioned(covariance: Floats) -> Floats:
    floor = FLATTEST * max(np.trace(covariance), FLATTEST**2)
    return (covariance + covariance.T) / 2 + floor * np.eye(len(covariance))
