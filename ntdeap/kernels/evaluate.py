"""Errors, local errors and predictions."""

import math
from typing import Any

import numpy as np

from ntdeap.kernels.forward import forward, raw_value
from ntdeap.kernels.jit import inline, kernel
from ntdeap.kernels.lanes import BLOCK, load, store, total
from ntdeap.kernels.layout import INPUT
from ntdeap.kernels.losses import output, sum_loss
from ntdeap.kernels.program import Tape, is_plain_sum, longest, new_program, prepare_tree
from ntdeap.kernels.rows import Rows, load_root_weight, load_target
from ntdeap.kernels.shared import shared
from ntdeap.kernels.ties import find_repeats, number_of

PANEL_BYTES = 400_000  # every tree visits this much data before the next part leaves main memory


@kernel
def measure_trees(rows: Rows, nodes: Any, starts: Any) -> tuple[Any, Any]:
    """For each tree, (error, sum of squared weights) and (weights, units, layers, linear terms, parts)."""
    rows = shared(rows)
    program = new_program(rows, longest(starts))
    reals, counts = np.zeros((len(starts) - 1, 2)), np.zeros((len(starts) - 1, 5), np.int64)
    panel = max(PANEL_BYTES // rows.blocks.strides[0], 32)
    for first in range(0, len(rows.blocks), panel):
        for k in range(len(starts) - 1):
            tree = nodes[starts[k] : starts[k + 1]]
            shape = prepare_tree(program, rows, tree)
            reals[k, 0] += sum_loss(program, rows, shape.n_units, math.inf, first, panel) / rows.weight
            if first == 0:
                repeats = find_repeats(program, tree, shape)
                counts[k, 0], counts[k, 1], counts[k, 4] = shape.n_weights - repeats, len(tree), shape.n_parts
                counts[k, 2], counts[k, 3] = _count_layers_and_linear_terms(program, tree, shape.n_tops)
                reals[k, 1] = _squared_weights(program, tree, repeats)
    return reals, counts


@inline
def _squared_weights(program: Tape, tree: Any, repeats: int) -> float:
    squares = 0.0
    for node in tree:
        weight, bias = node.free_weight * node.weight, node.free_bias * node.bias
        squares += weight * weight + bias * bias
    for index in range(len(tree) if repeats else 0):
        if program.steps[index].leader >= 0 and tree[index].tied < 2:
            squares -= number_of(tree[index], tree[index].tied) ** 2
    return squares


@inline
def _count_layers_and_linear_terms(program: Tape, tree: Any, n_tops: int) -> tuple[int, int]:
    n_layers = n_linear = 0
    for k in range(n_tops):
        top = program.steps[program.tops[k]]
        n_layers, summed = max(n_layers, top.layer), is_plain_sum(tree[program.tops[k]])
        for link in range(top.first if summed else top.link, top.last if summed else top.link + 1):
            term = program.steps[program.links[link]]
            n_linear += (term.kind == INPUT) & (not term.raised)
    return n_layers, n_linear


@kernel
def measure_subtrees(rows: Rows, tree: Any, rescaled: bool) -> tuple[Any, Any, Any]:
    """For each node: its squared error against its output's target, its complexity, and its subtree's end.

    With `rescaled`, the error is what remains after the best scale and offset.
    """
    rows = shared(rows)
    program = new_program(rows, len(tree))
    shape, steps = prepare_tree(program, rows, tree), program.steps
    sums = np.zeros((len(tree), 6))  # of 1, y, y², v, v², and v·y or (v − y)²
    for block in range(len(rows.blocks)):
        forward(program, shape.n_units, block, False)
        weight = load_root_weight(rows, block) * load_root_weight(rows, block)
        for k in range(rows.n_outputs):
            top, target = program.tops[k], load_target(rows, block, k)
            sums[top, 0] += total(weight)
            sums[top, 1] += total(weight * target)
            sums[top, 2] += total(weight * target * target)
            for index in range(top, steps[top].end):
                value = (raw_value(program, index, block) + steps[index].shift) * steps[index].stretch
                if rescaled:
                    sums[index, 3] += total(weight * value)
                    sums[index, 4] += total(weight * value * value)
                    sums[index, 5] += total(weight * value * target)
                else:
                    sums[index, 5] += total(weight * (value - target) * (value - target))
    errors, complexities, ends = np.empty(len(tree)), np.zeros(len(tree)), np.empty(len(tree), np.int64)
    k = rows.n_outputs - 1
    for index in range(len(tree) - 1, -1, -1):
        k -= index < program.tops[k]
        step, top = steps[index], program.tops[k]
        count, error = sums[top, 0], sums[index, 5]
        if rescaled:
            error = sums[top, 2] - sums[top, 1] ** 2 / count
            variation = sums[index, 4] - sums[index, 3] ** 2 / count
            if not variation <= 1e-5 * sums[index, 4]:  # less than that is rounding
                error -= (sums[index, 5] - sums[index, 3] * sums[top, 1] / count) ** 2 / variation
        errors[index] = max(error / count, 0.0) if math.isfinite(error) else math.inf
        ends[index] = step.end
        complexities[index] += 1 + (step.bias_slot >= 0) + (step.exponent_slot >= 0)
        if step.parent >= 0:
            complexities[step.parent] += complexities[index] + (step.weight_slot >= 0)
        complexities[index] += step.layer
    return errors, complexities, ends


@kernel
def predict_rows(rows: Rows, tree: Any, X: Any, columns: Any, bounds: Any, scaling: Any, out: Any) -> None:
    """Fill `out` from raw rows `X`, passing the `columns` that the tree reads through one block of `rows`.

    `bounds` are the inputs' lows and highs; `scaling` is the outputs' centres and scales.
    """
    rows = shared(rows)
    program = new_program(rows, len(tree) + 1)
    shape = prepare_tree(program, rows, tree)
    block, spare = rows.blocks[0], len(tree)
    for first in range(0, len(X), BLOCK):
        part, results = X[first : first + BLOCK], out[first : first + BLOCK]
        for column in columns:
            for lane in range(len(part)):
                block[column, lane] = part[lane, column]
            clipped = np.minimum(np.maximum(load(block, column), bounds[0, column]), bounds[1, column])
            store(block, column, (clipped - rows.centres[column]) / rows.scales[column])
        forward(program, shape.n_units, 0, False)
        for k in range(rows.n_outputs):
            store(program.values, spare, output(program, k, 0) * scaling[1, k] + scaling[0, k])
            for lane in range(len(part)):
                results[lane, k] = program.values[spare, lane]
