"""Reverse-mode derivatives, and the Gauss-Newton model of the loss that they give.

Rows are scaled so that, for a step d in the weights, the loss is about `loss − 2·gradient·d + d·hessian·d`
under every loss: each row is weighted by the loss's curvature there. Each output has slots of its own, so
the Hessian is kept in the groups of `algebra`: one for each output, unless a softmax couples them all.
"""

from typing import Any, NamedTuple

import numpy as np

from ntdeap.kernels.forward import forward, raw_value, twin_address, weighted_value
from ntdeap.kernels.jit import helper, hot, inline
from ntdeap.kernels.lanes import BLOCK, WIDTH, add_dot, finish_dot, load, load_at, spread, store
from ntdeap.kernels.layout import CURVATURE, INPUT, PI, SIGMA, SLOPE
from ntdeap.kernels.losses import block_loss, log_normaliser, output, put_derivatives
from ntdeap.kernels.program import Shape, Tape, is_plain_sum, longest, new_program, prepare_tree
from ntdeap.kernels.rows import Rows, aligned, load_root_weight, load_target
from ntdeap.kernels.shared import shared

LOGIT_NOISE = 0.2  # stands for the noise variance under log loss, where weights of a few units are usual
LARGE_WEIGHT = 3.0  # on standardised data
LEAST_CURVATURE = 1e-30
LEAST_SOFTMAX_CURVATURE = 1e-6  # keeps a confident mistake from dividing by zero
SMOOTHING = 2.0  # gives a loss with a kink about the curvature that its mean has on new rows


class Derivatives(NamedTuple):
    adjoints: Any  # d output / d net input of each unit; then d output / d weighted value of each node
    jacobian: Any
    residuals: Any
    couplings: Any  # what turns a Jacobian row into its share of the softmax's cross terms
    first_slots: Any  # the program's
    groups: Any  # of the Hessian
    sums: Any
    hessian: Any
    gradient: Any
    factor: Any
    weights: Any  # as they were when the prior was added
    ridges: Any
    move: Any  # a step in the weights
    smoothing: Any  # one number; see `put_derivatives`


@helper
def new_workspace(rows: Rows, nodes: Any, starts: Any) -> tuple[Tape, Derivatives]:
    """Buffers that are large enough for every tree of a batch."""
    n_nodes, like = longest(starts), rows.blocks
    program, size, width, joined = new_program(rows, n_nodes), 1, 1, rows.loss.softmax
    for k in range(len(starts) - 1):
        shape = prepare_tree(program, rows, nodes[starts[k] : starts[k + 1]])
        size, joined = max(size, shape.n_weights), joined | shape.tied
        for top in range(rows.n_outputs):
            width = max(width, program.first_slots[top + 1] - program.first_slots[top])
    width = size if joined else width
    work = Derivatives(
        aligned(2 * n_nodes, BLOCK, like),
        aligned(size, BLOCK, like),
        aligned(rows.n_outputs, BLOCK, like),
        aligned(rows.n_outputs, BLOCK, like),
        program.first_slots,
        np.empty(rows.n_outputs + 1, np.int64),
        new_sums(size * (width + 3) // 2, like),
        np.empty((size, width)),
        np.empty(size),
        np.empty((size, width)),
        np.empty(size),
        np.empty(size),
        np.empty(size),
        np.full(1, SMOOTHING),
    )
    return program, shared(work)


@helper
def new_sums(count: int, like: Any) -> Any:
    sums = aligned(count, WIDTH, like)
    sums.fill(0)
    return sums


@inline
def load_adjoint(program: Tape, work: Derivatives, node: int) -> Any:
    """The derivative of the output by what a node passes up. A sigma unit's children share one."""
    parent = program.steps[node].parent
    shared = parent >= 0 and program.steps[parent].kind == SIGMA
    return load(work.adjoints, parent if shared else len(program.steps) + node)


@hot
def _seed(program: Tape, work: Derivatives, rows: Rows, block: int) -> None:
    root_weight = load_root_weight(rows, block)
    normaliser = log_normaliser(program, rows, block) if rows.loss.softmax else root_weight
    for k in range(rows.n_outputs):
        value, adjoint = output(program, k, block), root_weight
        residual = (load_target(rows, block, k) - value) * root_weight
        if rows.loss.address:
            put_derivatives(program, rows, block, k, work.smoothing[0])
            slope, curvature = load(program.terms, SLOPE), load(program.terms, CURVATURE)
            curvature = np.where(curvature > LEAST_CURVATURE, curvature, LEAST_CURVATURE)
            if rows.loss.softmax:  # the link's own share, from its normaliser
                chance = np.exp(value - normaliser)
                slope += chance
                curvature += np.maximum(chance * (1 - chance), 0.0) + LEAST_SOFTMAX_CURVATURE
                store(work.couplings, k, chance / np.sqrt(2 * curvature))
            reciprocal = 1 / np.sqrt(2 * curvature)
            adjoint, residual = root_weight * curvature * reciprocal, -slope * root_weight * reciprocal
        store(work.adjoints, len(program.steps) + program.tops[k], adjoint)
        store(work.residuals, k, residual)


@hot
def differentiate(program: Tape, work: Derivatives, rows: Rows, shape: Shape, block: int) -> None:
    """Fill the residuals, adjoints and Jacobian of one block."""
    forward(program, shape.n_units, block, True)
    _seed(program, work, rows, block)
    steps, links, own = program.steps, program.links, len(program.steps)
    for index in range(steps[program.tops[shape.n_tops - 1]].end):
        step, adjoint = steps[index], load_adjoint(program, work, index)
        if step.weight_slot >= 0:
            shift = 0.0 if step.host_slot >= 0 else step.shift  # see `_read_weights`
            value = raw_value(program, index, block) * step.stretch + shift * step.stretch
            store(work.jacobian, step.weight_slot, adjoint * value)
        adjoint *= step.gain
        if step.exponent_slot >= 0:
            by_exponent = load_at(twin_address(program, step.address, program.logs), program.values)
            store(work.jacobian, step.exponent_slot, adjoint * by_exponent)
        if step.kind == INPUT:
            continue
        if step.function or step.raised:
            adjoint *= load_at(twin_address(program, step.address, program.slopes), program.values)
        store(work.adjoints, index, adjoint)
        if step.bias_slot >= 0:
            store(work.jacobian, step.bias_slot, adjoint)
        if step.kind == PI:  # products from both ends, since a factor may be zero
            for link in range(step.first, step.last):
                store(work.adjoints, own + links[link], adjoint)
                adjoint *= weighted_value(program, links[link], block)
            later = spread(1.0, work.adjoints)
            for link in range(step.last - 1, step.first, -1):
                later *= weighted_value(program, links[link], block)
                earlier = own + links[link - 1]
                store(work.adjoints, earlier, load(work.adjoints, earlier) * later)


@hot
def add_dots(sums: Any, place: int, column: Any, jacobian: Any, first: int, last: int) -> None:
    """Add the products of the block `column` with Jacobian rows `first` to `last`, from `place` on."""
    values = load(column, 0)
    for slot in range(first, last):
        add_dot(sums, place + slot - first, values, load(jacobian, slot))


@hot
def accumulate(work: Derivatives, rows: Rows, coupled: bool) -> None:
    """Add one block to the sums. With `coupled`, add the softmax's cross terms, which spends the Jacobian."""
    jacobian, place = work.jacobian, 0
    for k in range(rows.n_outputs):
        first, last = work.first_slots[k], work.first_slots[k + 1]
        for slot in range(first, last):
            add_dots(work.sums, place, jacobian[slot], jacobian, first, slot + 1)
            place += slot - first + 2
            add_dot(work.sums, place - 1, load(jacobian, slot), load(work.residuals, k))
        for slot in range(first, last if coupled else first):
            store(jacobian, slot, load(jacobian, slot) * load(work.couplings, k))
            add_dots(work.sums, place, jacobian[slot], jacobian, 0, first)
            place += first


@hot
def finish_sums(work: Derivatives, rows: Rows, coupled: bool) -> None:
    """Total the sums into the Hessian and the gradient, in the order of `accumulate`."""
    place = work.groups[0] = 0
    for k in range(rows.n_outputs):
        first, last = work.first_slots[k], work.first_slots[k + 1]
        work.groups[k + 1] = work.first_slots[rows.n_outputs] if coupled else last
        before = first if coupled else 0
        for slot in range(first, last):
            for other in range(slot - first + 1):
                work.hessian[slot, before + other] = finish_dot(work.sums, place + other)
            place += slot - first + 2
            work.gradient[slot] = finish_dot(work.sums, place - 1)
        for slot in range(first, last):
            for other in range(before):
                work.hessian[slot, other] = -2 * finish_dot(work.sums, place + other)
            place += before


@hot
def linearise(program: Tape, work: Derivatives, rows: Rows, shape: Shape, coupled: bool) -> float:
    """Fill the Hessian and gradient, and return the summed loss. Uncoupled, outputs are independent."""
    loss, coupled = 0.0, coupled and rows.loss.softmax and rows.n_outputs > 1
    for block in range(len(rows.blocks)):
        differentiate(program, work, rows, shape, block)
        loss += block_loss(program, rows, block)
        accumulate(work, rows, coupled)
    finish_sums(work, rows, coupled)
    return loss


@hot
def add_prior(program: Tape, work: Derivatives, rows: Rows, tree: Any, loss: float, decay: float) -> float:
    """Add weight decay to the Hessian and gradient, and return its strength on a small weight.

    The prior has precision `decay` near 0, so its pull fades as the noise does. Its tails are heavy: a
    weight that the data wants large, as among collinear inputs or at a sharp edge, is let go.
    """
    ridge = decay * (LOGIT_NOISE * rows.weight if rows.loss.softmax else loss) / rows.n_values
    _read_weights(program, tree, work.weights)
    for slot in range(work.first_slots[rows.n_outputs]):
        work.ridges[slot] = ridge / (1 + (work.weights[slot] / LARGE_WEIGHT) ** 2)
    for top in program.tops[: rows.n_outputs]:
        intercept = program.steps[top].bias_slot
        if intercept >= 0 and is_plain_sum(tree[top]):  # it has no reason to be small
            work.ridges[intercept] = 0
    for k in range(rows.n_outputs):
        for slot in range(work.groups[k], work.groups[k + 1]):
            work.hessian[slot, slot - work.groups[k]] += work.ridges[slot]
            work.gradient[slot] -= work.ridges[slot] * work.weights[slot]
    return ridge


@hot
def _read_weights(program: Tape, tree: Any, weights: Any) -> None:
    """A sum's bias is taken at the centre of the data, where it does not lean on its inputs' weights."""
    for index in range(len(tree)):
        step = program.steps[index]
        if step.weight_slot >= 0:
            weights[step.weight_slot] = tree[index].weight
        if step.bias_slot >= 0:
            weights[step.bias_slot] = tree[index].bias
        if step.exponent_slot >= 0:
            weights[step.exponent_slot] = tree[index].exponent
        if step.host_slot >= 0:
            weights[step.host_slot] += tree[index].weight * step.stretch * step.shift


@hot
def write_weights(program: Tape, work: Derivatives, tree: Any, length: float) -> None:
    """Set the free weights to `work.weights + length * work.move`."""
    weights, move = work.weights, work.move if length else work.weights  # a move may not be finite
    for index in range(len(tree)):
        step = program.steps[index]
        if step.weight_slot >= 0:
            tree[index].weight = weights[step.weight_slot] + length * move[step.weight_slot]
        if step.bias_slot >= 0:
            tree[index].bias = weights[step.bias_slot] + length * move[step.bias_slot]
        if step.exponent_slot >= 0:
            tree[index].exponent = weights[step.exponent_slot] + length * move[step.exponent_slot]
        if step.host_slot >= 0:
            tree[step.parent].bias -= tree[index].weight * step.stretch * step.shift
