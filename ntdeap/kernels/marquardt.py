"""Levenberg-Marquardt on all of a tree's free weights."""

import math
from typing import Any, NamedTuple

import numpy as np

from ntdeap.kernels.algebra import dot, factorise, solve
from ntdeap.kernels.jacobian import SMOOTHING, Derivatives, add_prior, linearise, new_workspace, write_weights
from ntdeap.kernels.jit import hot, kernel
from ntdeap.kernels.layout import IDENTITY
from ntdeap.kernels.losses import sum_loss
from ntdeap.kernels.program import Shape, Tape, prepare_tree, set_weights
from ntdeap.kernels.rows import Rows
from ntdeap.kernels.shared import shared
from ntdeap.kernels.ties import find_repeats, join_repeats

MOST_DAMPING = 1e4
POOR_SHARE = 0.7  # of the gain that the model promised
MOST_SCALING = 30  # in the logarithm of a weight
SHARPENING, LEAST_SMOOTHING = 0.6, 1e-3  # each step sees a kink in the loss more sharply than the last


class FitRule(NamedTuple):
    n_steps: int
    decay: float
    tolerance: float  # a step that gains less than this share of the loss is the last
    damping: float  # of the first step
    restraint: float = 0.0  # for laws: damps a weight that has no effect yet by this share of the loss
    by_parts: bool = False  # whether cut-offs go by terms and brackets, not by weights


@kernel
def fit_weights(rows: Rows, nodes: Any, starts: Any, rule: FitRule, cutoffs: Any) -> Any:
    """Fit each tree in place, and return its error, or NaN if it has no slopes to follow.

    A tree of size n is given up once it is not on course for an error below `cutoffs[n]`.
    """
    rows = shared(rows)
    program, work = new_workspace(rows, nodes, starts)
    errors = np.full(len(starts) - 1, math.nan)
    for k in range(len(starts) - 1):
        tree = nodes[starts[k] : starts[k + 1]]
        shape = prepare_tree(program, rows, tree)
        if shape.smooth and rows.loss.has_slope:
            errors[k] = _fit(program, work, rows, shape, tree, rule, cutoffs) / rows.weight
    return errors


@hot
def _try_scaling(
    program: Tape, work: Derivatives, rows: Rows, shape: Shape, tree: Any, trial: float, most: float
) -> float:
    """Take the step in the logarithms of the terms' weights instead, if that gives a lower loss.

    A weight and an exponent that make up for each other lie in a valley, which is straight only there.
    """
    weights, move = work.weights, work.move
    for index in range(len(tree)):
        step = program.steps[index]
        slot, in_sum = step.weight_slot, step.parent < 0 or tree[step.parent].label == IDENTITY
        alone = slot >= 0 and step.host_slot < 0 and not tree[index].tie
        if alone and in_sum and abs(move[slot]) < MOST_SCALING * abs(weights[slot]):
            tree[index].weight = weights[slot] * math.exp(move[slot] / weights[slot])
    set_weights(program, tree)
    scaled = sum_loss(program, rows, shape.n_units, min(trial, most))
    if scaled < trial:
        return scaled
    write_weights(program, work, tree, 1.0)
    set_weights(program, tree)
    return trial


@hot
def _fit(
    program: Tape, work: Derivatives, rows: Rows, shape: Shape, tree: Any, rule: FitRule, cutoffs: Any
) -> float:
    n_repeats = find_repeats(program, tree, shape)
    rank = shape.n_parts if rule.by_parts else shape.n_weights - n_repeats
    cutoff = cutoffs[rank] * rows.weight if rank < len(cutoffs) else math.inf
    linked = program.steps[: len(tree) if n_repeats else 0]
    size, damping, weights, move = shape.n_weights, rule.damping, work.weights, work.move
    work.smoothing[0], trial = SMOOTHING, math.inf
    for steps_left in range(rule.n_steps - 1, -1, -1):
        loss = linearise(program, work, rows, shape, True)
        if not (size and rows.rounding * rows.weight * 1e-6 < loss < math.inf):
            return loss if loss < math.inf else math.inf
        work.smoothing[0] = max(work.smoothing[0] * SHARPENING, LEAST_SMOOTHING)
        add_prior(program, work, rows, tree, loss, rule.decay)
        if n_repeats:
            join_repeats(linked, work)
            if math.isnan(dot(work.gradient, work.gradient, size)):
                return math.nan  # `x**(k - 1)` is built as exp((k - 1)*log(x)), which has no slope at 0
        gain = trial = -math.inf
        # A step that changes the loss by next to nothing, either way, is not tried again shorter.
        while gain <= -rule.tolerance * loss and damping < MOST_DAMPING:
            if factorise(work, damping, rule.restraint * loss):
                for slot in range(size):
                    move[slot] = work.gradient[slot]
                for k in range(rows.n_outputs):
                    first = work.groups[k]
                    solve(work.factor[first:], work.groups[k + 1] - first, move[first:])
                for step in linked:
                    if step.leader >= 0:
                        move[step.tied_slot] = move[linked[step.leader].tied_slot]
                write_weights(program, work, tree, 1.0)
                set_weights(program, tree)
                allowed = loss
                for slot in range(size):
                    allowed -= work.ridges[slot] * move[slot] * (2 * weights[slot] + move[slot])
                trial = sum_loss(program, rows, shape.n_units, allowed + rule.tolerance * loss)
                if rule.restraint and not loss - trial > POOR_SHARE * dot(move, work.gradient, size):
                    trial = _try_scaling(program, work, rows, shape, tree, trial, allowed)
                gain = allowed - trial if trial < math.inf else -math.inf
            if gain <= 0:
                damping = max(damping * 10, 1e-9)
        if gain <= 0:
            write_weights(program, work, tree, 0.0)
            return loss
        damping *= 0.2
        if gain < rule.tolerance * loss or trial - gain * steps_left > cutoff:
            break
    return trial
