"""Tied constants: free numbers of one tree that have the same `tie` and the same value are one parameter.

Each place keeps its own copy of the value and its own slot, so running and differentiating a tree need know
nothing of ties. An edit that changes one copy alone has thereby untied it.
"""

from typing import Any

from ntdeap.kernels.jit import hot, inline
from ntdeap.kernels.program import Shape, Tape

HELD = 1e100  # a curvature at which no step moves a weight


@inline
def tied_slot(step: Any, node: Any) -> int:
    """The slot of a node's tied number; -1 if it has none, or if that is fixed."""
    slot = step.exponent_slot if node.tied > 1 else step.bias_slot if node.tied else step.weight_slot
    return slot if node.tie else -1


@inline
def number_of(node: Any, field: int) -> float:
    return node.exponent if field > 1 else node.bias if field else node.weight


@hot
def find_repeats(program: Tape, tree: Any, shape: Shape) -> int:
    """Set each step's `tied_slot` and `leader`, and return how many places repeat an earlier one."""
    count = 0
    for index in range(len(tree) if shape.tied else 0):
        node, step = tree[index], program.steps[index]
        step.tied_slot, step.leader = tied_slot(step, node), -1
        for earlier in range(index if step.tied_slot >= 0 else 0):
            other = tree[earlier]
            same = other.tie == node.tie and number_of(other, other.tied) == number_of(node, node.tied)
            if same and program.steps[earlier].tied_slot >= 0:
                step.leader, count = earlier, count + 1
                break
    return count


@hot
def join_repeats(steps: Any, work: Any) -> None:
    """Fold the normal equations of each repeat into its leader's, in one group, as ties may span outputs."""
    hessian, size = work.hessian, work.groups[-1]
    for k in range(1, len(work.groups)):
        first = work.groups[k - 1]
        for slot in range(first, work.groups[k]):
            for other in range(slot, -1, -1):
                hessian[slot, other] = hessian[slot, other - first] if other >= first else 0.0
    for k in range(1, len(work.groups)):
        work.groups[k] = size
    for step in steps:
        if step.leader >= 0:
            slot, lead = step.tied_slot, steps[step.leader].tied_slot
            # The prior counts once for a parameter, so the repeat's share is taken back.
            hessian[lead, lead] += hessian[slot, lead] - work.ridges[slot]
            work.gradient[lead] += work.gradient[slot] + work.ridges[slot] * work.weights[slot]
            work.gradient[slot] = work.ridges[slot] = 0.0
            for other in range(size):
                target, source = lead if other == slot else other, (max(slot, other), min(slot, other))
                hessian[max(lead, target), min(lead, target)] += hessian[source]
                hessian[source] = 0.0


@hot
def hold_ties(program: Tape, work: Any, tree: Any) -> None:
    """Keep the tied numbers where they are while the others make up for an edit, so that they stay tied."""
    k = 0
    for index in range(len(tree)):
        slot = tied_slot(program.steps[index], tree[index])
        while slot >= work.groups[k + 1]:
            k += 1
        if slot >= 0:
            work.hessian[slot, slot - work.groups[k]] = HELD
