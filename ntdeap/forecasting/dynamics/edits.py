"""Edits of a system, each guided by the Gauss-Newton model of its free-run error.

To grow, many parts are joined to the system with a weight of 0, which leaves its runs as they are. One pass
then gives the derivatives of them all, and forward selection takes those that would help most.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from ntdeap.fitting.surgeon import Surgeon, inverse_root, normalised
from ntdeap.forecasting.dynamics.objective import RIDGE, FreeRun, Stretches
from ntdeap.forecasting.dynamics.system import Equation, Nodes, System, children_of, n_weights, subtree_end
from ntdeap.trees import Unit

PRUNING_TRIALS = 3


class Graft(NamedTuple):
    """A subtree, with a free weight of 0, for the sum at position `host` of an equation."""

    equation: int
    host: int
    nodes: Nodes


class Proposal(NamedTuple):
    """A system, the grafts to try on it, and how many of them to take at most."""

    system: System
    grafts: Sequence[Graft]
    most: int


def grafted(system: System, grafts: Sequence[Graft]) -> tuple[System, list[int]]:
    """The system with the grafts, and where each one's top lies among all its nodes."""
    by_host: dict[tuple[int, int], list[int]] = {}
    for number, graft in enumerate(grafts):
        by_host.setdefault(graft[:2], []).append(number)
    equations, tops, offset = [], [0] * len(grafts), 0
    for k, (column, nodes) in enumerate(system):
        new: Nodes = []
        for at, node in enumerate(nodes):
            numbers = by_host.get((k, at), ())
            new.append(node.replace(arity=node.arity + len(numbers)) if numbers else node)
            for number in numbers:
                tops[number] = offset + len(new)
                new += grafts[number].nodes
        equations.append(Equation(column, new))
        offset += len(new)
    return tuple(equations), tops


def screen(proposal: Proposal, stretches: Stretches, weight_cost: float) -> tuple[float, System]:
    """The proposal's system with its best grafts, and the log error plus weight costs to expect of it."""
    system, grafts, most = proposal
    loaded, tops = grafted(system, grafts)
    inner = [top + k for top, graft in zip(tops, grafts, strict=True) for k in range(1, len(graft.nodes))]
    run = FreeRun(loaded, stretches, inner, tops)
    error = run.error(run.weights)
    if not (grafts and error < math.inf):
        return math.inf, system
    hessian, gradient = run.linearise()
    matrix, sizes = normalised(hessian)
    gradient, new = gradient / sizes, np.searchsorted(run.owners, tops)
    old = np.setdiff1d(np.arange(len(sizes)), new)
    # What is left of the grafts' derivatives, and of the error, once the old weights have done their best.
    root = inverse_root(matrix[np.ix_(old, old)], RIDGE)
    shared, gained = matrix[np.ix_(new, old)] @ root, gradient[old] @ root
    floor, error = error * 1e-6, error - float(gained @ gained)
    left = matrix[np.ix_(new, new)] - shared @ shared.T + 100 * RIDGE * np.eye(len(new))
    selection = Surgeon(gradient[new] - shared @ gained, left, 100 * RIDGE)
    costs = weight_cost * np.array([n_weights((Equation(0, graft.nodes),)) for graft in grafts])
    taken: list[int] = []
    for _ in range(min(most, len(grafts))):
        gains = selection.saliencies()
        scores = np.log(np.maximum(error - gains, floor)) + costs
        scores[taken] = math.inf
        best = int(scores.argmin())
        if taken and scores[best] >= math.log(max(error, floor)):
            break
        taken.append(best)
        error -= gains[best]
        selection.pin(best)
    child = stretches.variables.tidy(grafted(system, [grafts[k] for k in taken])[0])
    return math.log(max(error, floor)) + weight_cost * n_weights(child), child


def prune(system: System, stretches: Stretches, count: int, random: np.random.Generator) -> System:
    """Drop `count` links or biases by Optimal Brain Surgeon, if it has so many."""
    run = FreeRun(system, stretches)
    weights = run.weights
    if not len(weights) or run.error(weights) == math.inf:
        return system
    root = inverse_root(run.linearise()[0], RIDGE)
    surgeon = Surgeon(weights, root @ root.T)
    nodes = [node for equation in system for node in equation.nodes]
    sums = [at for at, node in enumerate(nodes) if isinstance(node, Unit) and node.kind == "sigma"]
    links = [child for at in sums if nodes[at].arity > 1 for child in children_of(nodes, at)]
    allowed, dropped = run.is_bias | np.isin(run.owners, links), list[int]()
    spans = np.array([subtree_end(nodes, int(at)) for at in run.owners])
    # Dropping a link also frees the weights beneath it.
    savings = np.where(run.is_bias, 1, np.searchsorted(run.owners, spans) - np.arange(len(spans)))
    while allowed.any() and savings[dropped].sum() < count:
        saliencies = surgeon.saliencies() / savings * random.lognormal(0, 0.5, len(weights))
        least = np.argsort(np.where(allowed, saliencies, math.inf))[: min(PRUNING_TRIALS, allowed.sum())]
        # The quadratic model may be far off, so the least salient are run, with its correction and without.
        trials = product(least, [0.0], [1.0, 0.0])
        slot, target, share = min(trials, key=lambda trial: run.error(surgeon.followed(*trial)))
        surgeon.pin(slot, target, share)
        allowed[slot : slot + savings[slot]] = False
        dropped.append(slot)
    cut = {(int(run.owners[slot]), bool(run.is_bias[slot])) for slot in dropped}
    return stretches.variables.tidy(_without(run.system_at(surgeon.values), cut))


def _without(system: System, cut: set[tuple[int, bool]]) -> list[Equation]:
    """`cut` has positions among all the nodes, and whether the bias goes or the link. `tidy` clears up."""
    equations, offset = [], 0
    for column, old in system:
        nodes = list(old)
        for at in reversed(range(len(nodes))):
            if (offset + at, False) in cut:
                nodes[at : subtree_end(nodes, at)] = [Unit("sigma", 0, free_weight=False, free_bias=False)]
            elif (offset + at, True) in cut:
                nodes[at] = nodes[at].replace(bias=0.0, free_bias=False)
        equations.append(Equation(column, nodes))
        offset += len(old)
    return equations
