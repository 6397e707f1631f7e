"""Derivative-free local search: the BGA step of 1997 and the binary hill climb of 1994.

Every unit's values are stored for all rows, so a trial computes only the paths from the changed weights to
the outputs, and it stops once its running loss passes the incumbent's.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ntdeap.kernels.chance import below, uniform
from ntdeap.kernels.forward import forward
from ntdeap.kernels.jit import hot, inline, kernel
from ntdeap.kernels.lanes import BLOCK
from ntdeap.kernels.losses import whole_loss
from ntdeap.kernels.program import (
    Tape,
    longest,
    new_program,
    place_values,
    prepare_tree,
    row_address,
    set_top_weights,
    set_unit_weights,
)
from ntdeap.kernels.rows import Rows, aligned
from ntdeap.kernels.shared import shared
from ntdeap.kernels.ties import find_repeats, number_of


class TrialRule(NamedTuple):
    n_trials: int
    patience: int  # trials in a row without a gain that end the search
    step_range: float  # R; 0 flips signs instead
    precision: float  # K
    rate: float  # p; 0 means one over the number of weights
    most_stored: int = 16_000_000  # values; beyond this many, every trial computes the whole tree


@kernel
def try_weights(rows: Rows, nodes: Any, starts: Any, seeds: Any, rule: TrialRule) -> None:
    """Improve each tree's weights in place."""
    rows = shared(rows)
    most = longest(starts)
    program = new_program(rows, most)
    stored = aligned(min(2 * most * len(rows.blocks), rule.most_stored // BLOCK), BLOCK, rows.blocks)
    for k in range(len(starts) - 1):
        tree = nodes[starts[k] : starts[k + 1]]
        genes = np.empty(3 * len(tree), np.int64)
        changes, spares = np.empty((3 * len(tree), 2)), np.empty(len(tree), np.int64)
        _search(program, rows, tree, stored, genes, changes, spares, seeds[k : k + 1], rule)


@hot
def _search(
    program: Tape,
    rows: Rows,
    tree: Any,
    stored: Any,
    genes: Any,
    changes: Any,
    spares: Any,
    state: Any,
    rule: TrialRule,
) -> None:
    shape = prepare_tree(program, rows, tree)
    n_units, n_blocks, tied = shape.n_units, len(rows.blocks), find_repeats(program, tree, shape) > 0
    stores = 2 * n_units * n_blocks <= len(stored)
    n_genes = 0
    for gene in range(3 * len(tree)):  # a node's weight, bias and exponent are genes 3i, 3i + 1 and 3i + 2
        node = tree[gene // 3]
        genes[n_genes] = gene
        if not (tied and program.steps[gene // 3].leader >= 0 and node.tied == gene % 3):
            n_genes += (node.free_weight, node.free_bias, node.free_exponent)[gene % 3]
    for position in range(n_units if stores else 0):
        unit = program.units[position]
        address, stride = row_address(stored, 2 * position * n_blocks), stored.strides[0]
        place_values(program, program.steps[unit], address, stride, stride)
        spares[unit] = row_address(stored, (2 * position + 1) * n_blocks)
    for block in range(n_blocks if stores else 0):  # even where the loss is not finite
        forward(program, n_units, block, False)
    best, stalled = whole_loss(program, rows, 0 if stores else n_units, math.inf), 0
    for _ in range(rule.n_trials if n_genes else 0):
        n_changes = _mutate(tree, genes[:n_genes], changes, state, rule)
        if tied:
            n_changes = _follow_leaders(program, tree, changes, n_changes)
        if stores:
            n_units = _list_stale_units(program, changes[:n_changes])
            _swap_stores(program, n_units, spares)
        _carry_changes(program, tree, changes[:n_changes])
        loss = whole_loss(program, rows, n_units, best)
        stalled = 0 if loss < best else stalled + 1
        # Binary weights have wide plateaus, which the climb crosses by taking ties.
        if loss < best or (loss == best < math.inf and rule.step_range == 0):
            best = loss
        else:
            _swap_stores(program, n_units if stores else 0, spares)
            for gene, old in changes[:n_changes]:
                _set_gene(tree, int(gene), old)
            _carry_changes(program, tree, changes[:n_changes])
        if stalled >= rule.patience or best == 0:
            break


@hot
def _mutate(tree: Any, genes: Any, changes: Any, state: Any, rule: TrialRule) -> int:
    """Change each gene with probability p, and at least one; `changes` gets (gene, old value)."""
    rate = rule.rate if rule.rate > 0 else 1 / len(genes)
    count = 0
    gap = -1 / math.log1p(-min(rate, 1 - 1e-12))
    position = int(-math.log(1 - uniform(state)) * gap)
    lone = position >= len(genes)
    if lone:
        position = below(state, len(genes))
    while position < len(genes):
        gene = genes[position]
        old = number_of(tree[gene // 3], gene % 3)
        step = rule.step_range * math.exp(-math.log(2) * rule.precision * uniform(state))  # equation 14
        _set_gene(tree, gene, -old if step == 0 else old + step if uniform(state) < 0.5 else old - step)
        changes[count, 0], changes[count, 1] = gene, old
        count += 1
        position += len(genes) if lone else 1 + int(-math.log(1 - uniform(state)) * gap)
    return count


@hot
def _follow_leaders(program: Tape, tree: Any, changes: Any, count: int) -> int:
    """Give each repeat of a tied number its leader's value, and return how many changes that makes in all."""
    for index in range(len(tree)):
        node, leader = tree[index], program.steps[index].leader
        old = number_of(node, node.tied)
        new = number_of(tree[leader], tree[leader].tied) if leader >= 0 else old
        if new != old:
            _set_gene(tree, 3 * index + node.tied, new)
            changes[count, 0], changes[count, 1] = 3 * index + node.tied, old
            count += 1
    return count


@hot
def _set_gene(tree: Any, gene: int, value: float) -> None:
    if gene % 3 == 0:
        tree[gene // 3].weight = value
    elif gene % 3 == 1:
        tree[gene // 3].bias = value
    else:
        tree[gene // 3].exponent = value


@inline
def _unit_of(program: Tape, gene: int) -> int:
    """The unit whose value a gene changes; -1 for the weight of an output."""
    return gene // 3 if gene % 3 else program.steps[gene // 3].parent


@inline
def _carry_changes(program: Tape, tree: Any, changes: Any) -> None:
    for change in range(len(changes)):
        unit = _unit_of(program, int(changes[change, 0]))
        if unit >= 0:
            set_unit_weights(program, tree, unit)
        else:
            set_top_weights(program, tree)


@inline
def _list_stale_units(program: Tape, changes: Any) -> int:
    """Put the units above the changes into `program.units`, children first."""
    units, count = program.units, 0
    for change in range(len(changes) - 1, -1, -1):
        unit = _unit_of(program, int(changes[change, 0]))
        while unit >= 0:
            place = count
            while place and units[place - 1] < unit:
                place -= 1
            if place and units[place - 1] == unit:
                break
            for later in range(count, place, -1):
                units[later] = units[later - 1]
            units[place], count, unit = unit, count + 1, program.steps[unit].parent
    return count


@inline
def _swap_stores(program: Tape, n_units: int, spares: Any) -> None:
    """Each unit has two stores. A trial writes to the spare one, so keeping or dropping it copies nothing."""
    for position in range(n_units):
        unit = program.units[position]
        step = program.steps[unit]
        spare, spares[unit] = spares[unit], step.address
        place_values(program, step, spare, step.stride, step.stride)
