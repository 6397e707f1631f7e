"""Rewrites that keep a tree's function and never add a free weight, so they leave tied numbers alone."""

import math
from typing import Any

import numpy as np

from ntdeap.kernels.forward import forward
from ntdeap.kernels.jit import hot, kernel
from ntdeap.kernels.lanes import items_at
from ntdeap.kernels.layout import BLANK, INPUT, PI, SIGMA
from ntdeap.kernels.program import Tape, is_bare, is_plain_sum, longest, new_program, prepare_tree
from ntdeap.kernels.rows import Rows
from ntdeap.kernels.shared import shared

UNCHANGED = -1  # a rewrite returns this, or the tree's new length


@kernel
def simplify_trees(rows: Rows, nodes: Any, starts: Any) -> Any:
    """Simplify a batch in place, and return where its trees now start."""
    rows = shared(rows)
    program, new_starts = new_program(rows, longest(starts)), np.zeros_like(starts)
    for k in range(len(starts) - 1):
        first = new_starts[k]
        size = copy_nodes(nodes, first, nodes, starts[k], starts[k + 1]) - first
        new_starts[k + 1] = first + simplify(program, rows, nodes[first : first + size])
    return new_starts


@hot
def copy_nodes(target: Any, at: int, source: Any, first: int, last: int) -> int:
    """Copy `source[first:last]` to `target[at:]`, front first, and return where the copy ends."""
    for offset in range(last - first):
        target[at + offset] = source[first + offset]
    return at + last - first


@hot
def cut(tree: Any, first: int, last: int) -> int:
    """Close the gap over `tree[first:last]`, and return the new length."""
    return copy_nodes(tree, first, tree, last, len(tree))


@hot
def simplify(program: Tape, rows: Rows, tree: Any) -> int:
    """Rewrite in place until nothing applies, and return the new length."""
    while True:
        size, tied = UNCHANGED, prepare_tree(program, rows, tree).tied
        for index in range(len(tree) - 1, -1, -1):
            if tree[index].kind != INPUT and not (tied and _touches_tie(program, tree, index)):
                size = _rewrite(program, tree, index)
                if size != UNCHANGED:
                    break
        if size == UNCHANGED:
            return len(tree)
        tree = tree[:size]


@hot
def _touches_tie(program: Tape, tree: Any, index: int) -> bool:
    """A rewrite may change a unit, its children, its parent, and the other factors of a product above."""
    parent, found = program.steps[index].parent, False
    for unit in (np.int32(index), parent if parent >= 0 else np.int32(index)):
        step = program.steps[unit]
        found |= tree[unit].tie != 0
        for link in range(step.first, step.last if unit == index or step.kind == PI else step.first):
            found |= tree[program.links[link]].tie != 0
    return found


@hot
def _rewrite(program: Tape, tree: Any, index: int) -> int:
    unit, parent = tree[index], program.steps[index].parent
    if unit.arity == 0:
        return _fold_constant(program, tree, index)
    if unit.arity == 1 and unit.kind == PI:
        unit.kind = SIGMA
        return len(tree)
    size = _merge_terms(program, tree, index) if unit.kind == SIGMA else UNCHANGED
    if size != UNCHANGED or not is_bare(unit):
        return size
    biased = unit.free_bias or unit.bias != 0
    if unit.arity == 1 and not biased:
        _scale_link(tree[index + 1], unit.weight, unit.free_weight)
        return cut(tree, index, index + 1)
    if unit.kind == SIGMA:
        return _open_sum(program, tree, index)
    if not biased:
        return _open_product(program, tree, index)
    if parent >= 0 and tree[parent].kind == SIGMA and (unit.free_bias or not unit.free_weight):
        _add_bias(tree[parent], unit.weight * unit.bias, unit.free_bias)
        unit.bias, unit.free_bias = 0.0, False
        return len(tree)
    return UNCHANGED


@hot
def _scale_link(node: Any, factor: float, free: bool) -> None:
    node.weight *= factor
    node.free_weight |= free


@hot
def _add_bias(unit: Any, amount: float, free: bool) -> None:
    unit.bias += amount
    unit.free_bias |= free


@hot
def _fold_constant(program: Tape, tree: Any, index: int) -> int:
    unit, step = tree[index], program.steps[index]
    if step.parent < 0 and is_plain_sum(unit) and not (unit.free_weight or unit.weight != 1):
        return UNCHANGED  # a constant output in its simplest form
    value, free = unit.bias + (unit.kind == PI), unit.free_bias or unit.free_weight or unit.free_exponent
    if step.function or step.raised:
        program.units[0] = index
        forward(program, 1, 0, False)
        value = items_at(step.address, program.values, 1)[0]
    if not math.isfinite(value):
        return UNCHANGED
    value *= unit.weight
    if step.parent < 0:
        tree[index] = BLANK[0]
        unit.bias, unit.free_bias, step.function, step.raised = value, free, 0, False
        return UNCHANGED
    parent = tree[step.parent]
    if parent.kind == PI and parent.arity > 1:
        _scale_link(tree[step.end if index == step.parent + 1 else step.parent + 1], value, free)
    else:
        parent.kind = SIGMA
        _add_bias(parent, value, free)
    parent.arity -= 1
    return cut(tree, index, index + 1)


@hot
def _merge_terms(program: Tape, tree: Any, index: int) -> int:
    """Drop a sum's term of weight 0, or join two terms that differ only in weight."""
    step = program.steps[index]
    for link in range(step.first, step.last):
        term = program.links[link]
        end = program.steps[term].end
        redundant = tree[term].weight == 0
        for earlier in program.links[step.first : link]:
            if not redundant and _same_subtrees(tree, earlier, term, end - term):
                tree[earlier].weight += tree[term].weight
                tree[earlier].free_weight |= tree[term].free_weight
                redundant = True
        if redundant:
            tree[index].arity -= 1
            return cut(tree, term, end)
    return UNCHANGED


@hot
def _same_subtrees(tree: Any, first: int, second: int, size: int) -> bool:
    for offset in range(size):
        a, b = tree[first + offset], tree[second + offset]
        if a.label != b.label or a.kind != b.kind or a.arity != b.arity:
            return False
        if a.exponent != b.exponent or a.sign != b.sign:
            return False
        if a.bias != b.bias or a.scale != b.scale or (offset and a.weight != b.weight):
            return False
    return True


@hot
def _open_sum(program: Tape, tree: Any, index: int) -> int:
    """Multiply out a linear sum and merge it into a sum above, or move its scale to a product above."""
    unit, step = tree[index], program.steps[index]
    terms = program.links[step.first : step.last]
    n_fixed = int(unit.bias != 0 and not unit.free_bias)
    for term in terms:
        n_fixed += not tree[term].free_weight
    in_product = step.parent >= 0 and tree[step.parent].kind == PI
    if unit.weight != 1 or unit.free_weight:
        if (unit.free_weight and n_fixed > 1) or (in_product and n_fixed):
            return UNCHANGED
        for term in terms:
            _scale_link(tree[term], unit.weight, unit.free_weight)
        unit.free_bias |= unit.free_weight and unit.bias != 0
        unit.bias, unit.weight, unit.free_weight = unit.bias * unit.weight, 1.0, False
        return len(tree)
    if step.parent < 0:
        return UNCHANGED
    parent = tree[step.parent]
    if not in_product:
        _add_bias(parent, unit.bias, unit.free_bias)
        parent.arity += unit.arity - 1
        return cut(tree, index, index + 1)
    if n_fixed or not parent.free_weight or not is_bare(parent) or parent.free_bias or parent.bias != 0:
        return UNCHANGED
    # The product's own weight sets the scale, so the sum's largest coefficient can be a plain 1.
    largest, pivot = index, unit.bias
    for term in terms:
        if abs(tree[term].weight) > abs(pivot):
            largest, pivot = term, tree[term].weight
    for term in terms:
        tree[term].weight = 1.0 if term == largest else tree[term].weight / pivot
        tree[term].free_weight = term != largest
    unit.bias = 1.0 if largest == index else unit.bias / pivot
    unit.free_bias &= largest != index
    parent.weight *= pivot
    return len(tree)


@hot
def _open_product(program: Tape, tree: Any, index: int) -> int:
    """Merge a bare product into a product above, or gather its factors' weights into its own."""
    unit, step = tree[index], program.steps[index]
    if step.parent >= 0 and tree[step.parent].kind == PI:
        _scale_link(tree[index + 1], unit.weight, unit.free_weight)
        tree[step.parent].arity += unit.arity - 1
        return cut(tree, index, index + 1)
    size = UNCHANGED
    for link in range(step.first, step.last):
        factor = tree[program.links[link]]
        if factor.free_weight or factor.weight != 1:
            _scale_link(unit, factor.weight, factor.free_weight)
            factor.weight, factor.free_weight, size = 1.0, False, len(tree)
    return size
