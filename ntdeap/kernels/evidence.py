"""What the criterion needs to know of a tree: its leave-one-out error, and the nats that describe it."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ntdeap.kernels.algebra import factorise_damped
from ntdeap.kernels.forward import forward, weighted_value
from ntdeap.kernels.jacobian import Derivatives, add_prior, differentiate, linearise, new_workspace
from ntdeap.kernels.jit import hot, kernel
from ntdeap.kernels.lanes import load, spread, store, total
from ntdeap.kernels.layout import IDENTITY, INPUT, PI, PLAIN, activation_key
from ntdeap.kernels.program import Shape, Tape, is_plain_sum, prepare_tree
from ntdeap.kernels.rows import Rows, load_left_out_share, load_root_weight
from ntdeap.kernels.shared import shared
from ntdeap.kernels.ties import find_repeats, join_repeats

# The code for a tree's structure, in nats. An input also costs the logarithm of the number of inputs.
NODE_COST = 1.0
PRODUCT_COST = 0.5
ACTIVATION_COST = 2.8
FREE_EXPONENT_COST = 2.5  # besides its precision
SIGN_RULE_COST = 1.5
NO_INTERCEPT_COST = 2.5
LARGEST_DENOMINATOR = 4
SURE_SHARE = 0.02  # of a row's residual, that a fit must leave for the residual to be trusted
SINE, COSINE = activation_key("sine"), activation_key("cosine")
WAVE_BLOCKS = 4  # show how far a phase moves


@hot
def exponent_cost(exponent: float) -> float:
    """A fraction costs about the logarithms of its numerator and its denominator."""
    if exponent == 1 or exponent == 0:
        return 0.0
    for denominator in range(1, LARGEST_DENOMINATOR + 1):
        numerator = abs(exponent) * denominator
        if abs(numerator - round(numerator)) < 1e-12:
            return 0.7 + 1.5 * math.log(numerator * denominator) + 0.7 * (exponent < 0)
    return 10.0


@hot
def noise_variance(loss: float, count: float, weight: float, noise_power: float) -> float:
    """What turns the Gauss-Newton matrix into the weights' precision, given the summed loss."""
    return (loss * noise_power if noise_power else weight) / (2 * count)


@kernel
def weigh_evidence(rows: Rows, nodes: Any, starts: Any, decay: float, in_full: bool) -> tuple[Any, ...]:
    """For each tree, its leave-one-out error and the nats of its constants and of its structure.

    Then come their waves' fewest cycles. The rest, for `linearised`, describes the last tree.
    Unless `in_full`, only that is worked out.
    """
    rows = shared(rows)
    program, work = new_workspace(rows, nodes, starts)
    found, loss = np.full((len(starts) - 1, 3), math.inf), 0.0
    cycles = np.full(len(found), math.inf)
    for k in range(len(found)):
        tree = nodes[starts[k] : starts[k + 1]]
        shape = prepare_tree(program, rows, tree)
        loss = linearise(program, work, rows, shape, False)
        add_prior(program, work, rows, tree, loss, decay)
        count = shape.n_weights - find_repeats(program, tree, shape)
        if not in_full:
            differentiate(program, work, rows, shape, 0)
        elif loss < math.inf and count < max(rows.n_values, rows.n_outputs + 1):
            left_out = _leave_one_out(program, work, rows, shape, count, loss)
            left_out = max(left_out, rows.rounding * rows.weight)
            found[k, 0] = left_out / rows.weight
            found[k, 1] = _precision_cost(program, work, rows, tree, shape, count, left_out)
            found[k, 2] = _structure_cost(program, rows, tree)
            for index in range(len(tree)):
                if tree[index].kind != INPUT and (tree[index].label == SINE or tree[index].label == COSINE):
                    cycles[k] = min(cycles[k], _cycles(program, rows, shape, index))
    return found, cycles, loss, work.hessian, work.groups, work.residuals, work.jacobian, program.steps


@hot
def _damping(rows: Rows) -> float:
    return 1e-6 if rows.blocks.itemsize == 4 else 1e-13


@hot
def _leave_one_out(
    program: Tape, work: Derivatives, rows: Rows, shape: Shape, count: int, loss: float
) -> float:
    """The summed loss on rows that a linearised refit of `count` parameters left out, one at a time.

    The leverages are those of the untied tree, which are no smaller.
    """
    if rows.loss.softmax:
        even = loss + count * rows.weight / rows.n_values
    else:  # what rows of equal leverage would give
        even = loss / (1 - count / max(rows.n_values, count + 1)) ** 2
    if not (shape.smooth and rows.loss.has_slope):
        return even
    if not factorise_damped(work, _damping(rows)):
        return math.inf
    noise = 0.0 if rows.loss.softmax else even / rows.n_values
    for block in range(len(rows.blocks)):
        differentiate(program, work, rows, shape, block)
        loss += _left_out_excess(work, rows, block, noise)
    return math.inf if not loss < math.inf else loss if rows.loss.softmax else max(loss, even)


@hot
def _left_out_excess(work: Derivatives, rows: Rows, block: int, noise: float) -> float:
    """A row of leverage h, once left out, has its residual divided by 1 − h.

    Where h is near 1 the fit has passed through the row, and its residual says nothing. What the other rows
    know of it is then the variance of their prediction, noise / (1 − h).
    """
    excess = 0.0
    for k in range(rows.n_outputs):
        first = work.first_slots[k]
        leverage = spread(0.0, rows.blocks)
        for slot in range(first, work.first_slots[k + 1]):
            whitened = load(work.jacobian, slot)
            for other in range(first, slot):
                whitened -= load(work.jacobian, other) * work.factor[slot, other - first]
            whitened *= 1 / work.factor[slot, slot - first]
            store(work.jacobian, slot, whitened)
            leverage += whitened * whitened
        kept = np.maximum(1 - leverage * load_left_out_share(rows, block), _damping(rows))
        excess += noise * total(np.maximum(1 / kept - 1 / SURE_SHARE, 0.0))
        kept, residual = np.maximum(kept, SURE_SHARE), load(work.residuals, k)
        excess += total(residual * residual * (1 / (kept * kept) - 1))
    return excess


@hot
def _precision_cost(
    program: Tape, work: Derivatives, rows: Rows, tree: Any, shape: Shape, count: int, loss: float
) -> float:
    """½·log det(I + S·H·S/σ²): each constant pays for the digits that the data ask of it.

    S holds the constants' sizes. Exponents, phases and intercepts have a natural unit, and are no smaller.
    """
    size, sizes = shape.n_weights, work.ridges
    if not (shape.smooth and rows.loss.has_slope):
        return count * math.log(rows.n_values) / 2
    if count < size:
        join_repeats(program.steps[: len(tree)], work)
    noise = math.sqrt(noise_variance(loss, rows.n_values, rows.weight, rows.noise_power))
    for slot in range(size):
        sizes[slot] = abs(work.weights[slot]) / noise
    for index in range(len(tree)):
        step = program.steps[index]
        if step.bias_slot >= 0 and (step.function or step.parent < 0):
            sizes[step.bias_slot] = math.hypot(sizes[step.bias_slot], 1 / noise)
        if step.exponent_slot >= 0:
            sizes[step.exponent_slot] = math.hypot(sizes[step.exponent_slot], 1 / noise)
    for k in range(rows.n_outputs):
        first = work.groups[k]
        for slot in range(first, work.groups[k + 1]):
            for other in range(first, slot + 1):
                work.hessian[slot, other - first] *= sizes[slot] * sizes[other]
            work.hessian[slot, slot - first] += 1
    if not factorise_damped(work, _damping(rows)):
        return math.inf
    cost = 0.0
    for k in range(rows.n_outputs):
        for slot in range(work.groups[k], work.groups[k + 1]):
            cost += math.log(work.factor[slot, slot - work.groups[k]])
    return cost


@hot
def _structure_cost(program: Tape, rows: Rows, tree: Any) -> float:
    cost = 0.0
    for index in range(len(tree)):
        node, is_top = tree[index], program.steps[index].parent < 0
        if is_top and not (is_plain_sum(node) and node.free_bias):
            cost += NO_INTERCEPT_COST
        if node.kind == INPUT:
            cost += NODE_COST + math.log(len(rows.centres))
        elif not (is_top and is_plain_sum(node)):
            activation = ACTIVATION_COST if node.label != IDENTITY else 0.0
            cost += (PRODUCT_COST if node.kind == PI else NODE_COST) + activation
        cost += FREE_EXPONENT_COST if node.free_exponent else exponent_cost(node.exponent)
        cost += SIGN_RULE_COST * (node.sign != PLAIN)
        for place in range(2, min(node.arity, len(rows.centres)) + 1):  # the children's order says nothing
            cost -= math.log(place)
    return cost


@hot
def _cycles(program: Tape, rows: Rows, shape: Shape, index: int) -> float:
    """How many a wave runs through. Phases that fill one cycle lie π/2 from their mean, on average."""
    step, centre, distance = program.steps[index], 0.0, 0.0
    for _ in range(2):  # the first pass finds the centre
        shift = distance = weight = 0.0
        for block in range(min(len(rows.blocks), WAVE_BLOCKS)):
            forward(program, shape.n_units, block, False)
            phase = spread(1.0 if step.kind == PI else 0.0, rows.blocks)
            for link in range(step.first, step.last):
                value = weighted_value(program, program.links[link], block)
                phase = phase * value if step.kind == PI else phase + value
            weights = load_root_weight(rows, block)
            shift += total((phase - centre) * weights)
            distance += total(np.abs(phase - centre) * weights)
            weight += total(weights)
        centre, distance = centre + shift / weight, distance / weight
    return distance / (math.pi / 2)


class Linearised(NamedTuple):
    loss: float  # summed over the rows
    hessian: np.ndarray  # Gauss-Newton's, in the lower triangle; it is 0 between the weights of two outputs
    residuals: np.ndarray  # of the first block and output, weighted
    slopes: np.ndarray  # of the outputs by each weight, on that block and weighted alike
    uncentring: np.ndarray  # turns a step in the Hessian's weights into one in the tree's own numbers


def linearised(rows: Rows, tree: np.ndarray) -> Linearised:
    starts = np.array([0, len(tree)])
    _, _, loss, band, groups, residuals, slopes, steps = weigh_evidence(rows, tree, starts, 0.0, False)
    hessian = np.zeros((len(band), len(band)))
    for first, last in pairwise(groups.tolist()):
        hessian[first:last, first:last] = band[first:last, : last - first]
    uncentring = np.eye(len(hessian))
    leaves = steps[(steps["host_slot"] >= 0) & (steps["weight_slot"] >= 0)]
    uncentring[leaves["host_slot"], leaves["weight_slot"]] = -leaves["stretch"] * leaves["shift"]
    return Linearised(loss, hessian, residuals[0], slopes, uncentring)
