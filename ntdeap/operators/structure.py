"""Structural edits guided by derivatives. Each is called with one individual; see `Batched`."""

import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ntdeap.algebra.activations import LOG
from ntdeap.engine import tasks
from ntdeap.engine.batching import Batched
from ntdeap.engine.evaluation import Evaluator
from ntdeap.kernels.grafts import Palette
from ntdeap.kernels.growth import GrowthRule
from ntdeap.kernels.layout import activation_key
from ntdeap.laws.inputs import Inputs

SALIENCY_SPREAD = 10.0
NO_CURVES = ("identity", "logarithm", "arcsine")  # the last two are undefined over most of a network's sums


class Growth(NamedTuple):
    """What growth may add, and how hard it looks."""

    activations: Sequence[str] = ()
    products: bool = True
    candidates: int = 32
    substitution_rate: float = 0.25
    max_weights: int = 1000
    max_nodes: int = 1000
    decay: float = 0.0
    exponents: bool = False  # whether inputs may be raised to powers, or have their logarithms taken

    def task_settings(self, inputs: Inputs) -> tuple[Palette, GrowthRule]:
        keys = np.array(
            [activation_key(name) for name in self.activations if name not in NO_CURVES], np.int64
        )
        rate, decay = float(self.substitution_rate), float(self.decay)
        rule = GrowthRule(self.candidates, rate, self.max_weights, self.max_nodes, decay, self.products)
        return Palette(
            keys, LOG, inputs.power_scales * (self.exponents and "logarithm" in self.activations)
        ), rule


PLAIN_GROWTH = Growth()


@Batched
def grow(
    individuals: Sequence[Any],
    evaluator: Evaluator,
    growth: Growth = PLAIN_GROWTH,
    rng: Any = random,
    **changes: Any,
) -> list[tuple[Any]]:
    """Of many random edits, make the one that promises to remove most of the residual.

    An edit adds a term or a factor somewhere or, at the substitution rate, swaps a subtree for a like one.
    `changes` are fields of `growth`.
    """
    settings = growth._replace(**changes).task_settings(evaluator.dataset.law_inputs)
    return evaluator.edit(individuals, tasks.grow, *settings, rng=rng)


@Batched
def prune_by_saliency(
    individuals: Sequence[Any],
    evaluator: Evaluator,
    decay: float = 0.0,
    spread: float = SALIENCY_SPREAD,
    rng: Any = random,
) -> list[tuple[Any]]:
    """Drop the term or bias that the error misses least, and correct the other weights.

    Saliencies are blurred by a random factor of up to `spread`; 1 always makes the least harmful cut.
    """
    return evaluator.edit(individuals, tasks.prune, float(decay), float(spread), rng=rng)


@Batched
def simplify(individuals: Sequence[Any], evaluator: Evaluator) -> list[tuple[Any]]:
    """Merge nested sums and products, repeated terms and redundant weights. The function stays the same."""
    return evaluator.edit(individuals, tasks.simplify)
