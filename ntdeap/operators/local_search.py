"""Tuning a tree's weights while its structure stays. Each is called with one individual; see `Batched`."""

import random
from collections.abc import Sequence
from typing import Any

from ntdeap.engine import tasks
from ntdeap.engine.batching import Batched
from ntdeap.engine.evaluation import Evaluator
from ntdeap.kernels.marquardt import FitRule
from ntdeap.kernels.trials import TrialRule
from ntdeap.trees import NeuralTree

TOLERANCE, FIRST_DAMPING = 1e-4, 2e-4
TRIALS_FOR_A_STEP = 10  # derivative-free trials that stand in for one Levenberg-Marquardt step


def trial_rule(
    steps: int, step_range: float = 2.0, precision: float = 16.0, rate: float | None = None
) -> TrialRule:
    """A search ends early after a stall of a quarter of its trials, and at least 20."""
    return TrialRule(
        int(steps), max(int(steps) // 4, 20), float(step_range), float(precision), float(rate or 0)
    )


def fit_rules(steps: int, decay: float) -> tuple[FitRule, TrialRule]:
    """For trees that have a slope, and for those that do not."""
    return FitRule(int(steps), float(decay), TOLERANCE, FIRST_DAMPING), trial_rule(TRIALS_FOR_A_STEP * steps)


@Batched
def bga(
    individuals: Sequence[Any],
    evaluator: Evaluator,
    steps: int = 20,
    step_range: float = 2.0,
    precision: float = 16.0,
    rate: float | None = None,
    rng: Any = random,
) -> list[tuple[Any]]:
    """Up to `steps` trials, each kept if it lowers the error.

    In a trial each weight moves, with probability `rate` (by default one over their number), by
    ±step_range·2^(−precision·u) with u uniform in [0, 1].
    """
    rule = trial_rule(steps, step_range, precision, rate)
    return evaluator.edit(individuals, tasks.try_steps, rule, rng=rng, effort=steps)


@Batched
def hill_climb(
    individuals: Sequence[Any],
    evaluator: Evaluator,
    steps: int = 100,
    rate: float | None = None,
    rng: Any = random,
) -> list[tuple[Any]]:
    """The 1994 climb on binary weights: flip signs, and keep each flip that does not raise the error."""
    return bga.on_all(individuals, evaluator, steps, step_range=0, rate=rate, rng=rng)


@Batched
def levenberg_marquardt(
    individuals: Sequence[Any],
    evaluator: Evaluator,
    steps: int = 8,
    decay: float = 0.0,
    rng: Any = random,
) -> list[tuple[Any]]:
    """Up to `steps` damped Gauss-Newton steps, fewer for a tree that is not on course for the archive.

    `decay` is the precision of a prior on the weights. Trees with threshold units, and losses
    without a slope, get BGA trials instead.
    """
    rule, trials = fit_rules(steps, decay)
    cutoffs = evaluator.lineage.archive.cutoffs()
    return evaluator.edit(individuals, tasks.fit, rule, cutoffs, trials, rng=rng, effort=steps)


def polished(trees: Sequence[Any], evaluator: Evaluator, steps: int, decay: float) -> list[NeuralTree]:
    """Copies that are fitted in float64, since float32 cannot resolve nearly collinear inputs."""
    rule, flats = FitRule(steps, decay, 1e-6, 1e-6), list(map(evaluator.codec.encode, trees))
    view = evaluator.sample.view._replace(exact=True)
    fitted = evaluator.dispatcher.run_here(tasks.fit, view, flats, rule, [], trial_rule(10 * steps))
    return [NeuralTree(evaluator.codec.decode(flat)) for flat in fitted]
