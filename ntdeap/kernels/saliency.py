"""Optimal Brain Surgeon (Hassibi and Stork, 1993): give up the weights that the loss will miss least, and
let the others make up for them.
"""

import math
from typing import Any

import numpy as np

from ntdeap.kernels.algebra import dot, factorise_damped, factorise_group, solve
from ntdeap.kernels.chance import uniform
from ntdeap.kernels.grafts import put_unit
from ntdeap.kernels.jacobian import Derivatives, add_prior, linearise, new_workspace, write_weights
from ntdeap.kernels.jit import hot, kernel
from ntdeap.kernels.layout import SIGMA
from ntdeap.kernels.program import Tape, prepare_tree
from ntdeap.kernels.rows import Rows
from ntdeap.kernels.shared import shared
from ntdeap.kernels.simplify import copy_nodes, cut, simplify
from ntdeap.kernels.ties import hold_ties

DAMPING = 1e-4
LARGEST_GROUP = 12  # weights that go at once


@kernel
def prune_trees(rows: Rows, nodes: Any, starts: Any, seeds: Any, decay: float, spread: float) -> Any:
    """Make one cut in each tree, in place, and return where the trees now start.

    Each saliency is multiplied by a random factor from 1 to `spread`, so that one tree has many children.
    """
    rows = shared(rows)
    program, work = new_workspace(rows, nodes, starts)
    inverse, new_starts = np.empty(work.hessian.shape), np.zeros_like(starts)
    group, forces = np.empty((2, LARGEST_GROUP, LARGEST_GROUP)), np.empty(len(work.move))
    for k in range(len(seeds)):
        tree = nodes[new_starts[k] : copy_nodes(nodes, new_starts[k], nodes, starts[k], starts[k + 1])]
        shape, length = prepare_tree(program, rows, tree), len(tree)
        add_prior(program, work, rows, tree, linearise(program, work, rows, shape, True), decay)
        hold_ties(program, work, tree)
        if factorise_damped(work, DAMPING):
            _invert(work, inverse)
            length = _cut_once(program, work, tree, (inverse, group, forces), seeds[k : k + 1], spread)
        new_starts[k + 1] = new_starts[k] + simplify(program, rows, tree[:length])
    return new_starts


@hot
def _invert(work: Derivatives, inverse: Any) -> None:
    """The inverse of the factorised Hessian, in the same groups and with both triangles."""
    for k in range(len(work.groups) - 1):
        first, size = work.groups[k], work.groups[k + 1] - work.groups[k]
        for slot in range(size):
            for other in range(size):
                inverse[first + slot, other] = slot == other
            solve(work.factor[first:], size, inverse[first + slot])


@hot
def _cut_once(program: Tape, work: Derivatives, tree: Any, buffers: Any, state: Any, spread: float) -> int:
    (inverse, group, forces), move = buffers, work.move
    best, drops_term, least, k = -1, False, math.inf, 0
    for index in range(len(tree)):
        node, step = tree[index], program.steps[index]
        while max(step.weight_slot, step.bias_slot) >= work.groups[k + 1]:
            k += 1
        base, end = work.groups[k], work.groups[k + 1]
        first, count = step.weight_slot, _count_slots_of_term(program, tree, index)
        if 0 < count <= LARGEST_GROUP:
            # The cut weight moves to 0 while the rest of its group stays: they go with it.
            for i in range(count):
                forces[i] = -node.weight if i == 0 else 0.0
                for j in range(i + 1):
                    group[0, i, j] = inverse[first + i, first - base + j]
            if factorise_group(group[0], count, 0.0, group[1], 0.0):
                solve(group[1], count, forces)
                saliency = -forces[0] * node.weight / count * spread ** uniform(state)
                if saliency < least:
                    best, drops_term, least = index, True, saliency
                    move.fill(0)  # other outputs' weights stay
                    for slot in range(base, end):
                        move[slot] = dot(inverse[slot, first - base :], forces, count)
        if step.bias_slot >= 0:
            saliency = node.bias**2 / _bias_variance(program, index, inverse, forces, base, end - base)
            blurred = saliency * spread ** uniform(state)
            if 0 <= blurred < least:
                best, drops_term, least = index, False, blurred
                move.fill(0)
                for slot in range(base, end):
                    move[slot] = -forces[slot - base] * saliency / node.bias if node.bias else 0.0
    if best < 0:
        return len(tree)
    write_weights(program, work, tree, 1.0)
    if drops_term:
        return cut(tree, put_unit(tree, best, SIGMA, 0, 0.0), program.steps[best].end)
    tree[best].bias, tree[best].free_bias = 0.0, False
    return len(tree)


@hot
def _count_slots_of_term(program: Tape, tree: Any, index: int) -> int:
    """How many weights go with a node; 0 unless it is a term of a sum, on a free weight."""
    step = program.steps[index]
    if step.weight_slot < 0 or (step.parent >= 0 and tree[step.parent].kind != SIGMA):
        return 0
    count = 0
    for inner in program.steps[index : step.end]:
        count += (inner.weight_slot >= 0) + (inner.bias_slot >= 0) + (inner.exponent_slot >= 0)
    return count


@hot
def _bias_variance(program: Tape, index: int, inverse: Any, covariances: Any, base: int, size: int) -> float:
    """Of a unit's own bias, whose slot holds it at the centre of the data.

    It also fills in the `covariances` with the `size` slots from `base` on, which are its output's.
    """
    step = program.steps[index]
    for slot in range(size):
        covariances[slot] = inverse[step.bias_slot, slot]
    for link in program.links[step.first : step.last]:
        leaf = program.steps[link]
        for slot in range(size if leaf.host_slot >= 0 and leaf.weight_slot >= 0 else 0):
            covariances[slot] -= leaf.stretch * leaf.shift * inverse[leaf.weight_slot, slot]
    variance = covariances[step.bias_slot - base]
    for link in program.links[step.first : step.last]:
        leaf = program.steps[link]
        if leaf.host_slot >= 0 and leaf.weight_slot >= 0:
            variance -= leaf.stretch * leaf.shift * covariances[leaf.weight_slot - base]
    return variance
