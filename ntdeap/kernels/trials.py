"""Local search by blind trials: the BGA step of 1997 and the binary hill climb of 1994.

Every unit's values are stored for all rows, so a trial computes only the paths from the changed weights to
the outputs, and it stops once its running loss passes the incumbent's.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ntdeap.kernels.chance import below, uniform
from ntdeap.kernels.jit import hot, kernel
from ntdeap.kernels.lanes import BLOCK
from ntdeap.kernels.losses import whole_loss
from ntdeap.kernels.program import (
    Program,
    forward,
    longest,
    new_program,
    prepare_tree,
    row_address,
    set_top_weights,
    set_unit_weights,
)
from ntdeap.kernels.rows import Rows, aligned

STORED_VALUES = 16_000_000  # beyond this many, every trial computes the whole tree


class TrialRule(NamedTuple):
    n_trials: int
    patience: int  # trials in a row without a gain that end the search
    step_range: float  # R; 0 flips signs instead
    precision: float  # K
    rate: float  # p; 0 means one over the number of weights


@kernel
def try_weights(rows: Rows, nodes: Any, starts: Any, seeds: Any, rule: TrialRule) -> None:
    """Improve each tree's weights in place."""
    most = longest(starts)
    program = new_program(rows, most)
    stored = aligned(min(most * len(rows.blocks), STORED_VALUES // BLOCK), BLOCK, rows.blocks)
    for k in range(len(starts) - 1):
        tree = nodes[starts[k] : starts[k + 1]]
        genes = np.empty(2 * len(tree), np.int64)
        changes, stale = np.empty((2 * len(tree), 2)), np.zeros(len(tree), np.bool_)
        _search(program, rows, tree, stored, genes, changes, stale, seeds[k : k + 1], rule)


@hot
def _search(
    program: Program,
    rows: Rows,
    tree: Any,
    stored: Any,
    genes: Any,
    changes: Any,
    stale: Any,
    state: Any,
    rule: TrialRule,
) -> None:
    n_units = prepare_tree(program, rows, tree).n_units
    stores = n_units * len(rows.blocks) <= len(stored)
    n_genes = 0
    for gene in range(2 * len(tree)):  # a node's weight is gene 2i and its bias is gene 2i + 1
        genes[n_genes] = gene
        n_genes += tree[gene // 2].free_bias if gene % 2 else tree[gene // 2].free_weight
    for position in range(n_units):
        program.steps[program.units[position]].weight_slot = position  # here: its place in the store
    if stores:
        _aim(program, n_units, stored, len(rows.blocks))
    best, stalled = whole_loss(program, rows, n_units, math.inf), 0
    if stores and best == math.inf:
        _compute(program, rows, n_units)
    for _ in range(rule.n_trials if n_genes else 0):
        n_changes = _mutate(tree, genes[:n_genes], changes, state, rule)
        if stores:
            n_units = _list_stale_units(program, changes[:n_changes], stale)
            _aim(program, n_units, program.values, 0)
        _carry_changes(program, tree, changes[:n_changes])
        loss = whole_loss(program, rows, n_units, best)
        if stores:
            _aim(program, n_units, stored, len(rows.blocks))
        stalled = 0 if loss < best else stalled + 1
        # Binary weights have wide plateaus, which the climb crosses by taking ties.
        if loss < best or (loss == best < math.inf and rule.step_range == 0):
            best = loss
            if stores:
                _compute(program, rows, n_units)
        else:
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
    position = int(-math.log1p(-uniform(state)) * gap)
    lone = position >= len(genes)
    if lone:
        position = below(state, len(genes))
    while position < len(genes):
        gene = genes[position]
        old = tree[gene // 2].bias if gene % 2 else tree[gene // 2].weight
        step = rule.step_range * 2.0 ** (-rule.precision * uniform(state))  # equation 14
        _set_gene(tree, gene, -old if step == 0 else old + step if uniform(state) < 0.5 else old - step)
        changes[count, 0], changes[count, 1] = gene, old
        count += 1
        position += len(genes) if lone else 1 + int(-math.log1p(-uniform(state)) * gap)
    return count


@hot
def _set_gene(tree: Any, gene: int, value: float) -> None:
    if gene % 2:
        tree[gene // 2].bias = value
    else:
        tree[gene // 2].weight = value


@hot
def _unit_of(program: Program, gene: int) -> int:
    """The unit whose net input a gene enters; -1 for the weight of an output."""
    return gene // 2 if gene % 2 else program.steps[gene // 2].parent


@hot
def _carry_changes(program: Program, tree: Any, changes: Any) -> None:
    for change in range(len(changes)):
        unit = _unit_of(program, int(changes[change, 0]))
        if unit >= 0:
            set_unit_weights(program, tree, unit)
        else:
            set_top_weights(program, tree)


@hot
def _list_stale_units(program: Program, changes: Any, stale: Any) -> int:
    """Put the units above the changes into `program.units`, children first."""
    count = 0
    for change in range(len(changes) - 1, -1, -1):
        unit = _unit_of(program, int(changes[change, 0]))
        while unit >= 0 and not stale[unit]:
            stale[unit], place = True, count
            while place and program.units[place - 1] < unit:
                program.units[place] = program.units[place - 1]
                place -= 1
            program.units[place] = unit
            count += 1
            unit = program.steps[unit].parent
    for position in range(count):
        stale[program.units[position]] = False
    return count


@hot
def _aim(program: Program, n_units: int, buffer: Any, n_blocks: int) -> None:
    """Point the listed units at `n_blocks` rows each of `buffer`, or with 0 at one row that blocks share."""
    for position in range(n_units):
        step = program.steps[program.units[position]]
        step.address = row_address(buffer, step.weight_slot * max(n_blocks, 1))
        step.stride = buffer.strides[0] if n_blocks else 0


@hot
def _compute(program: Program, rows: Rows, n_units: int) -> None:
    for block in range(len(rows.blocks)):
        forward(program, n_units, block, False)
