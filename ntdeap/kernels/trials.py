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
from ntdeap.kernels.layout import NODE, NUMBERS, offset_of
from ntdeap.kernels.losses import sum_loss
from ntdeap.kernels.program import Tape, longest, new_program, place_values, prepare_tree, set_unit_weights
from ntdeap.kernels.rows import Rows, aligned, row_address
from ntdeap.kernels.shared import shared
from ntdeap.kernels.ties import find_repeats

# A gene is the position of a free number among the tree's 8-byte words, of which a node has so many.
WORDS = NODE.itemsize // 8
PLACES = tuple(offset_of(field) // 8 for field in NUMBERS)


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
    buffers = stored, np.empty(3 * most, np.int64), np.empty((3 * most, 2)), np.empty(most, np.int64)
    for k in range(len(starts) - 1):
        _search(program, rows, nodes[starts[k] : starts[k + 1]], buffers, seeds[k : k + 1], rule)


@hot
def _search(program: Tape, rows: Rows, tree: Any, buffers: Any, state: Any, rule: TrialRule) -> None:
    (stored, genes, changes, spares), words = buffers, tree.view(np.float64)
    shape = prepare_tree(program, rows, tree)
    n_units, n_blocks, tied = shape.n_units, len(rows.blocks), find_repeats(program, tree, shape) > 0
    stores = 2 * n_units * n_blocks <= len(stored)
    n_genes = 0
    for index, node in enumerate(tree):
        for field, free in enumerate((node.free_weight, node.free_bias, node.free_exponent)):
            genes[n_genes] = WORDS * index + PLACES[field]
            n_genes += free and not (tied and program.steps[index].leader >= 0 and node.tied == field)
    for position in range(n_units if stores else 0):
        unit = program.units[position]
        address, stride = row_address(stored, 2 * position * n_blocks), stored.strides[0]
        place_values(program, program.steps[unit], address, stride, stride)
        spares[unit] = row_address(stored, (2 * position + 1) * n_blocks)
    for block in range(n_blocks if stores else 0):  # even where the loss is not finite
        forward(program, n_units, block, False)
    best, stalled = sum_loss(program, rows, 0 if stores else n_units, math.inf), 0
    for _ in range(rule.n_trials if n_genes else 0):
        n_changes = _mutate(words, genes[:n_genes], changes, state, rule)
        if tied:
            n_changes = _follow_leaders(program, tree, words, changes, n_changes)
        if stores:
            n_units = _list_stale_units(program, changes[:n_changes])
            _swap_stores(program, n_units, spares)
        _carry_changes(program, tree, changes[:n_changes])
        loss = sum_loss(program, rows, n_units, best)
        stalled = 0 if loss < best else stalled + 1
        # Binary weights have wide plateaus, which the climb crosses by taking ties.
        if loss < best or (loss == best < math.inf and rule.step_range == 0):
            best = loss
        else:
            _swap_stores(program, n_units if stores else 0, spares)
            for gene, old in changes[:n_changes]:
                words[int(gene)] = old
            _carry_changes(program, tree, changes[:n_changes])
        if stalled >= rule.patience or best == 0:
            break


@hot
def _mutate(words: Any, genes: Any, changes: Any, state: Any, rule: TrialRule) -> int:
    """Change each gene with probability p, and at least one; `changes` gets (gene, old value)."""
    rate = rule.rate if rule.rate > 0 else 1 / len(genes)
    count = 0
    gap = -1 / math.log1p(-min(rate, 1 - 1e-12))
    position = int(-math.log(1 - uniform(state)) * gap)
    lone = position >= len(genes)
    if lone:
        position = below(state, len(genes))
    while position < len(genes):
        gene, old = genes[position], words[genes[position]]
        step = rule.step_range * math.exp(-math.log(2) * rule.precision * uniform(state))  # equation 14
        words[gene] = -old if step == 0 else old + step if uniform(state) < 0.5 else old - step
        changes[count, 0], changes[count, 1] = gene, old
        count += 1
        position += len(genes) if lone else 1 + int(-math.log(1 - uniform(state)) * gap)
    return count


@hot
def _follow_leaders(program: Tape, tree: Any, words: Any, changes: Any, count: int) -> int:
    """Give each repeat of a tied number its leader's value, and return how many changes that makes in all."""
    for index in range(len(tree)):
        gene, leader = WORDS * index + PLACES[tree[index].tied], program.steps[index].leader
        new = words[WORDS * leader + PLACES[tree[leader].tied]] if leader >= 0 else words[gene]
        if new != words[gene]:
            changes[count, 0], changes[count, 1], words[gene] = gene, words[gene], new
            count += 1
    return count


@inline
def _unit_of(program: Tape, gene: int) -> int:
    """The unit whose value a gene changes; -1 for the weight of an output."""
    return program.steps[gene // WORDS].parent if gene % WORDS == PLACES[0] else gene // WORDS


@inline
def _carry_changes(program: Tape, tree: Any, changes: Any) -> None:
    for change in range(len(changes)):
        gene = int(changes[change, 0])
        unit = _unit_of(program, gene)
        if unit >= 0:
            set_unit_weights(program, tree, unit)
        else:
            top = program.steps[gene // WORDS]
            top.gain = tree[gene // WORDS].weight * top.stretch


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
