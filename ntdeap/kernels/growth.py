"""Growth guided by the residual: of many random edits, make the one that Gauss-Newton expects most of.

An edit changes the outputs along some column c. With the other weights free to follow, a step t along it
lowers the loss by 2·t·(c·r) − t²·(c·c), where both products leave out what the Jacobian already spans.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ntdeap.kernels import jacobian
from ntdeap.kernels.algebra import dot, factorise_damped, solve_lower, solve_upper
from ntdeap.kernels.chance import below, choose, uniform
from ntdeap.kernels.forward import forward, weighted_value
from ntdeap.kernels.grafts import LARGEST_TERM, Draft, Palette, put_substitute, put_term, put_unit
from ntdeap.kernels.jacobian import Derivatives
from ntdeap.kernels.jit import hot, kernel
from ntdeap.kernels.lanes import BLOCK, add_dot, finish_dot, load, store, total
from ntdeap.kernels.layout import PI, SIGMA
from ntdeap.kernels.losses import block_loss
from ntdeap.kernels.program import Shape, Tape, is_plain_sum, longest, new_program, prepare, prepare_tree
from ntdeap.kernels.rows import Rows, aligned
from ntdeap.kernels.shared import shared
from ntdeap.kernels.simplify import copy_nodes, simplify
from ntdeap.kernels.ties import hold_ties

ADD, MULTIPLY, SUBSTITUTE = 0, 1, 2  # v + t·term, v·(1 + t·term), and another subtree for v
# Where a new term t goes: v·(1 + t) anywhere; added to an output; added inside a unit; added to any node.
AS_FACTOR, AT_OUTPUT, IN_UNIT, ANYWHERE = range(4)
PLACE_ODDS = (0.3, 0.25, 0.3, 0.15)
ROOM = LARGEST_TERM + 4  # the most nodes that one edit adds
DAMPING = 1e-3  # keeps the other weights' moves within reach of the linear model
EDIT = np.dtype(
    [(name, "i8") for name in ("kind", "site", "output", "first", "last", "cost")] + [("mean", "f8")]
)


class GrowthRule(NamedTuple):
    n_candidates: int
    substitution_rate: float
    max_weights: int
    max_nodes: int
    decay: float
    products: bool  # whether pi units may be added


@kernel
def grow_trees(
    rows: Rows, nodes: Any, starts: Any, seeds: Any, palette: Palette, rule: GrowthRule
) -> tuple[Any, Any]:
    """A new batch in which each tree has had one edit."""
    rows = shared(rows)
    program, work = jacobian.new_workspace(rows, nodes, starts)
    most, width = longest(starts) + ROOM, work.hessian.shape[1]
    grafts = np.empty(rule.n_candidates * ROOM + 5 * most, nodes.dtype)
    scratch, edits = new_program(rows, len(grafts)), np.empty(rule.n_candidates, EDIT)
    samples, overlap = aligned(2, BLOCK, rows.blocks), np.empty(len(work.move))
    sums = jacobian.new_sums(rule.n_candidates * (width + 2), rows.blocks)
    grown, new_starts = np.empty(len(nodes) + len(seeds) * ROOM, nodes.dtype), np.zeros_like(starts)
    for k in range(len(seeds)):
        tree, state, child = nodes[starts[k] : starts[k + 1]], seeds[k : k + 1], grown[new_starts[k] :]
        shape, block = prepare_tree(program, rows, tree), below(state, len(rows.blocks))
        jacobian.differentiate(program, work, rows, shape, block)
        steps, residuals = program.steps, work.residuals[0]
        draft = shared(Draft(rows, tree, steps, grafts, scratch, samples, residuals, block, palette, state))
        # A tree's edits must not depend on the batch it came in, so they fill only its own share.
        space = rule.n_candidates * ROOM + 4 * (len(tree) + ROOM)
        drawn = edits[: _draw_edits(draft, program, shape, edits, space, rule)]
        loss = _measure_edits(draft, program, work, shape, drawn, sums)
        ridge = jacobian.add_prior(program, work, rows, tree, loss, rule.decay)
        hold_ties(program, work, tree)
        best, step = _best_edit(draft, work, shape, drawn, sums, overlap, ridge)
        length = copy_nodes(child, 0, tree, 0, len(tree))
        if best >= 0:
            jacobian.write_weights(program, work, tree, -step)
            length = simplify(scratch, rows, child[: _apply(draft, drawn[best], step, child)])
            # An edit's cost in weights is only known for sure once it is simplified.
            if prepare_tree(scratch, rows, child[:length]).n_weights > max(rule.max_weights, shape.n_weights):
                jacobian.write_weights(program, work, tree, 0.0)
                length = copy_nodes(child, 0, tree, 0, len(tree))
        new_starts[k + 1] = new_starts[k] + length
    return grown, new_starts


@hot
def _draw_edits(draft: Draft, program: Tape, shape: Shape, edits: Any, space: int, rule: GrowthRule) -> int:
    tree, state, count, at = draft.tree, draft.state, 0, 0
    # Substitutes are judged at t = 1 and would always lose to new terms, so each tree draws one family.
    substitutes = uniform(state) < rule.substitution_rate or shape.n_weights >= rule.max_weights
    for _ in range(rule.n_candidates):
        if at > space:
            break
        edit, site = edits[count], below(state, len(tree))
        place = choose(state, PLACE_ODDS)
        edit.kind = SUBSTITUTE if substitutes else MULTIPLY if place == AS_FACTOR else ADD
        if edit.kind == ADD and place == AT_OUTPUT:
            site = program.tops[below(state, shape.n_tops)]
        elif edit.kind == ADD and place == IN_UNIT and shape.n_units:
            unit = program.units[below(state, shape.n_units)]
            site = unit + 1 if tree[unit].arity else unit
        end = put_substitute(draft, at, site) if substitutes else put_term(draft, at)
        edit.site, edit.first, edit.last, edit.output = site, at, end, 0
        while program.steps[program.tops[edit.output]].end <= site:
            edit.output += 1
        edit.cost, n_nodes = _count_free(draft.grafts[at:end]), len(tree) + end - at
        if substitutes:
            edit.cost -= _count_free(tree[site : program.steps[site].end]) + 1
            n_nodes -= program.steps[site].end - site
        allowed = rule.products or (edit.kind != MULTIPLY and PI not in draft.grafts[at:end].kind)
        if allowed and shape.n_weights + edit.cost <= rule.max_weights and n_nodes <= rule.max_nodes:
            count, at = count + 1, end
    return count


@hot
def _count_free(nodes: Any) -> int:
    count = 0
    for node in nodes:
        count += node.free_weight + node.free_bias + node.free_exponent
    return count


@hot
def _measure_edits(
    draft: Draft, program: Tape, work: Derivatives, shape: Shape, edits: Any, sums: Any
) -> float:
    """Sum each edit's column against the Jacobian, itself and the residual; return the tree's loss."""
    rows, width, loss = draft.rows, work.hessian.shape[1], 0.0
    n_units = prepare(draft.scratch, rows, draft.grafts[: edits[-1].last if len(edits) else 0]).n_units
    for block in range(len(rows.blocks)):
        jacobian.differentiate(program, work, rows, shape, block)
        loss += block_loss(program, rows, block)
        jacobian.accumulate(work, rows, False)
        forward(draft.scratch, n_units, block, False)
        for position in range(len(edits)):
            edit, place = edits[position], position * (width + 2)
            column = weighted_value(draft.scratch, edit.first, block)
            if block == 0:
                edit.mean = total(column) / BLOCK if _absorbs_constant(draft, edit) else 0.0
            column -= edit.mean
            if edit.kind == MULTIPLY:
                column *= weighted_value(program, edit.site, block)
            elif edit.kind == SUBSTITUTE:
                column -= weighted_value(program, edit.site, block)
            column *= jacobian.load_adjoint(program, work, edit.site)
            store(draft.samples, 0, column)
            add_dot(sums, place + width, column, column)
            add_dot(sums, place + width + 1, column, load(work.residuals, edit.output))
            first, last = work.first_slots[edit.output], work.first_slots[edit.output + 1]
            jacobian.add_dots(sums, place, draft.samples[0], work.jacobian, first, last)
    jacobian.finish_sums(work, rows, False)
    return loss


@hot
def _absorbs_constant(draft: Draft, edit: Any) -> bool:
    """Whether a fitted number can take up the new term's mean. The term is then judged without it."""
    site, parent = draft.tree[edit.site], draft.steps[edit.site].parent
    if edit.kind != ADD:
        return edit.kind == MULTIPLY and site.free_weight
    if parent >= 0 and draft.tree[parent].kind == SIGMA and draft.tree[parent].free_bias:
        return True
    return is_plain_sum(site) and site.free_bias


@hot
def _best_edit(
    draft: Draft, work: Derivatives, shape: Shape, edits: Any, sums: Any, overlap: Any, ridge: float
) -> tuple[int, float]:
    """The best edit, or -1, and its step. `work.move` gets how the other weights follow that step."""
    width, groups, follow = work.hessian.shape[1], work.groups, work.move
    solvable = factorise_damped(work, DAMPING)
    for k in range(shape.n_tops):
        solve_lower(work.factor[groups[k] :], groups[k + 1] - groups[k], work.gradient[groups[k] :])
    best, best_step, best_merit, thrift = -1, 0.0, -math.inf, uniform(draft.state)
    for position in range(len(edits)):
        edit, place = edits[position], position * (width + 2)
        first, size = groups[edit.output], groups[edit.output + 1] - groups[edit.output]
        for slot in range(size):
            overlap[slot] = finish_dot(sums, place + slot)
        solve_lower(work.factor[first:], size, overlap)
        norm = finish_dot(sums, place + width)
        novelty = max(norm - dot(overlap, overlap, size), DAMPING * norm) + ridge
        slope = finish_dot(sums, place + width + 1) - dot(overlap, work.gradient[first:], size)
        step = slope / novelty
        merit = step * slope / max(edit.cost, 1) ** thrift
        if edit.kind == SUBSTITUTE:
            # The substitute's own weights will be tuned too, so a promising direction counts for much.
            reach = min(max(step, 0.0), 1.0)
            step, merit = 1.0, reach * (2 * slope - reach * novelty) if norm > 1e-9 * ridge else -math.inf
        if solvable and math.isfinite(step) and merit > best_merit:
            best, best_step, best_merit = position, step, merit
            for slot in range(shape.n_weights):
                follow[slot] = overlap[slot - first] if first <= slot < first + size else 0.0
            solve_upper(work.factor[first:], size, follow[first:])
    return best, best_step


@hot
def _apply(draft: Draft, edit: Any, step: float, child: Any) -> int:
    tree, end = draft.tree, draft.steps[edit.site].end
    at = copy_nodes(child, 0, tree, 0, edit.site)
    if edit.kind != SUBSTITUTE:
        at = put_unit(child, at, SIGMA if edit.kind == ADD else PI, 2, -step * edit.mean * (edit.kind == ADD))
        at = copy_nodes(child, at, tree, edit.site, end)
        if edit.kind == MULTIPLY:
            at = put_unit(child, at, SIGMA, 1, 1.0 - step * edit.mean)
        draft.grafts[edit.first].weight = step
    at = copy_nodes(child, at, draft.grafts, edit.first, edit.last)
    return copy_nodes(child, at, tree, end, len(tree))
