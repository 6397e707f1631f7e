"""Random subtrees for growth to choose among, placed and scaled to suit one block of the data."""

import math
from typing import Any, NamedTuple

from ntdeap.kernels.chance import below, choose, signed_size, uniform
from ntdeap.kernels.forward import forward, weighted_value
from ntdeap.kernels.jit import hot
from ntdeap.kernels.lanes import BLOCK, load, store, total
from ntdeap.kernels.layout import BLANK, IDENTITY, INPUT, PI, SIGMA
from ntdeap.kernels.program import Tape, prepare
from ntdeap.kernels.rows import Rows
from ntdeap.kernels.simplify import copy_nodes

LARGEST_COPY = 8  # nodes of the tree that a new term may repeat
LARGEST_TERM = 2 * LARGEST_COPY + 4
OLD, NEW = 0, 1  # rows of `Draft.samples`

# The odds of the draws. Growth keeps the best of many, so they only shape what it sees.
# What a new term is. A curve is an activation of a sum, and a gate is an input times a curve.
CONSTANT, LINEAR, WIDE_PRODUCT, PRODUCT, CURVE, GATE = range(6)
TERM_ODDS = (0.03, 0.32, 0.015, 0.185, 0.35, 0.1)

# What stands in for a subtree: a part of it; a new term; itself with one more factor; itself under another
# activation; itself under one more; itself raised to a power.
PART, NEW_TERM, MORE_FACTORS, REBENT, BENT, RAISED = range(6)
SUBSTITUTE_ODDS = (0.15, 0.15, 0.15, 0.35, 0.15, 0.1)

KNOWN_INPUT = 0.6  # that a draw of a node which is an input gives that input again
COPY = 0.7  # that a draw of a small subtree is repeated in the new term
POWER = 0.3  # that a positive input is raised to a power, or has its logarithm taken
EXPONENTS = (0.0, 0.0, 0.0, -1.0, -1.0, 0.5, 2.0, -0.5)  # 0 stands for the logarithm
UNSHIFTED = 0.5  # that an input in a product keeps its own origin
TWO_INPUTS = 0.25  # that a curve is of two inputs
NO_BIAS = 0.12  # that a curve bends at the origin
AT_EDGE = 0.2  # that it bends at the edge of the data, and not where a residual is large


class Palette(NamedTuple):
    """What new parts may be made of."""

    activations: Any  # their keys
    logarithm: int  # its key
    power_scales: Any  # for each input, the scale of its powers; 0 if it has none


class Draft(NamedTuple):
    """What the writers of grafts share. Each writes nodes from `at` on and returns where they end."""

    rows: Rows
    tree: Any
    steps: Any  # of the tree
    grafts: Any
    scratch: Tape
    samples: Any
    residuals: Any  # of the tree, on the block
    block: int
    palette: Palette
    state: Any


@hot
def put_unit(nodes: Any, at: int, kind: int, arity: int, bias: float) -> int:
    """An identity unit with nothing free."""
    nodes[at] = BLANK[0]
    nodes[at].kind, nodes[at].arity, nodes[at].bias = kind, arity, bias
    return at + 1


@hot
def _draw_column(draft: Draft) -> int:
    known = draft.tree[below(draft.state, len(draft.tree))]
    reuse = known.kind == INPUT and uniform(draft.state) < KNOWN_INPUT
    return int(known.label) if reuse else below(draft.state, len(draft.rows.centres))


@hot
def _put_leaf(draft: Draft, at: int, column: int, scale: float) -> int:
    """No leaf is centred, since a centre would be a constant that nobody fitted."""
    put_unit(draft.grafts, at, INPUT, 0, 0.0)
    draft.grafts[at].label, draft.grafts[at].scale = column, scale
    return at + 1


@hot
def _put_power(draft: Draft, at: int, column: int) -> int:
    exponent = EXPONENTS[below(draft.state, len(EXPONENTS))]
    if exponent == 0:
        put_unit(draft.grafts, at, SIGMA, 1, 0.0)
        draft.grafts[at].label = draft.palette.logarithm
        return _put_leaf(draft, at + 1, column, 1.0)
    _put_leaf(draft, at, column, draft.palette.power_scales[column])
    draft.grafts[at].exponent = exponent
    return at + 1


@hot
def _put_input(draft: Draft, at: int, as_factor: bool) -> int:
    column = _draw_column(draft)
    if draft.palette.power_scales[column] and uniform(draft.state) < POWER:
        return _put_power(draft, at, column)
    if as_factor:
        return _put_factor(draft, at, column, uniform(draft.state) < UNSHIFTED)
    return _put_leaf(draft, at, column, draft.rows.scales[column])


@hot
def _put_factor(draft: Draft, at: int, column: int, unshifted: bool) -> int:
    """An input, or the input less a fitted shift that starts at its centre."""
    centre, scale = draft.rows.centres[column], draft.rows.scales[column]
    if centre == 0 or (unshifted and abs(centre) < 10 * scale):
        return _put_leaf(draft, at, column, math.hypot(centre, scale))
    put_unit(draft.grafts, at, SIGMA, 1, -centre / scale)
    draft.grafts[at].free_bias = True
    return _put_leaf(draft, at + 1, column, scale)


@hot
def _put_copy(draft: Draft, at: int, index: int) -> int:
    end = copy_nodes(draft.grafts, at, draft.tree, index, draft.steps[index].end)
    draft.grafts[at].weight, draft.grafts[at].free_weight = 1.0, False
    return end


@hot
def _put_atom(draft: Draft, at: int, as_factor: bool) -> int:
    index = below(draft.state, len(draft.tree))
    if 1 < draft.steps[index].end - index <= LARGEST_COPY and uniform(draft.state) < COPY:
        return _put_copy(draft, at, index)
    return _put_input(draft, at, as_factor)


@hot
def _sample(draft: Draft, nodes: Any, row: int) -> tuple[float, float]:
    """Put a subtree's values on the block into a row of the samples; return their mean and deviation."""
    forward(draft.scratch, prepare(draft.scratch, draft.rows, nodes).n_units, draft.block, False)
    values = weighted_value(draft.scratch, 0, draft.block)
    store(draft.samples, row, values)
    mean = total(values) / BLOCK
    return mean, math.sqrt(total((values - mean) * (values - mean)) / BLOCK)


@hot
def _bend(draft: Draft, at: int, end: int, sharpest: float) -> None:
    """Give the sum at `at` an activation, with its bend where the residual is large or at the data's edge."""
    grafts, state, values = draft.grafts, draft.state, draft.samples[NEW]
    unit = grafts[at]
    _, deviation = _sample(draft, grafts[at:end], NEW)
    unit.label = draft.palette.activations[below(state, len(draft.palette.activations))]
    sharpness = signed_size(state, 0.1 * sharpest, sharpest) / (deviation if deviation > 1e-6 else 1.0)
    child = at + 1
    while child < end:
        grafts[child].weight *= sharpness
        grafts[child].free_weight = True
        child = at + draft.scratch.steps[child - at].end
    if uniform(state) < NO_BIAS:
        return
    one, other = below(state, BLOCK), below(state, BLOCK)
    anchor = values[one if abs(draft.residuals[one]) > abs(draft.residuals[other]) else other]
    unit.bias, unit.free_bias = -sharpness * anchor, True
    if uniform(state) < AT_EDGE:
        for value in values:
            unit.bias = max(unit.bias, -sharpness * value)
        unit.bias += abs(signed_size(state, 0.03, 1.0))


@hot
def _put_curve(draft: Draft, at: int) -> int:
    if uniform(draft.state) > TWO_INPUTS:
        end = _put_atom(draft, put_unit(draft.grafts, at, SIGMA, 1, 0.0), False)
    else:
        second = _put_input(draft, put_unit(draft.grafts, at, SIGMA, 2, 0.0), False)
        end = _put_input(draft, second, False)
        draft.grafts[second].weight = signed_size(draft.state, 0.4, 1.5)
    _bend(draft, at, end, 4.0)
    return end


@hot
def _put_wide_product(draft: Draft, at: int) -> int:
    """Several distinct inputs at once, for interactions such as parity that no smaller product hints at."""
    n_inputs, end, arity = len(draft.rows.centres), at + 1, 0
    wanted = min(3 + below(draft.state, LARGEST_COPY - 2), n_inputs)
    for column in range(n_inputs):
        if below(draft.state, n_inputs - column) < wanted - arity:
            end, arity = _put_factor(draft, end, column, False), arity + 1
    put_unit(draft.grafts, at, PI, arity, 0.0)
    return end


@hot
def put_term(draft: Draft, at: int) -> int:
    """A new term with a free weight of 1: a constant, an input, a product, a curve or a gated input."""
    grafts, form = draft.grafts, choose(draft.state, TERM_ODDS)
    while form >= CURVE and not len(draft.palette.activations):
        form = choose(draft.state, TERM_ODDS)
    if form == CONSTANT:
        end = put_unit(grafts, at, SIGMA, 0, 1.0)
    elif form == LINEAR:
        end = _put_input(draft, at, False)
    elif form == WIDE_PRODUCT:
        end = _put_wide_product(draft, at)
    elif form == PRODUCT:
        end = _put_input(draft, _put_atom(draft, put_unit(grafts, at, PI, 2, 0.0), True), True)
    elif form == CURVE:
        end = _put_curve(draft, at)
    else:
        end = _put_curve(draft, _put_input(draft, put_unit(grafts, at, PI, 2, 0.0), True))
    grafts[at].free_weight = True
    return end


@hot
def put_substitute(draft: Draft, at: int, site: int) -> int:
    """A subtree to stand in for the one at `site`, scaled and shifted to come as near to it as it can."""
    grafts, tree, state, step = draft.grafts, draft.tree, draft.state, draft.steps[site]
    form, bends = choose(state, SUBSTITUTE_ODDS), len(draft.palette.activations) > 0
    top = put_unit(grafts, at, SIGMA, 1, 0.0)
    if form == PART and step.end > site + 1:
        end = _put_copy(draft, top, site + 1 + below(state, step.end - site - 1))
    elif form == RAISED and tree[site].kind == INPUT and draft.palette.power_scales[tree[site].label]:
        end = _put_power(draft, top, tree[site].label)
    elif form == MORE_FACTORS:
        end = _put_copy(draft, put_unit(grafts, top, PI, 2, 0.0), site)
        end = _put_curve(draft, end) if bends and uniform(state) < 0.5 else _put_input(draft, end, True)
    elif bends and form in (REBENT, BENT):
        end = _put_copy(draft, put_unit(grafts, top, SIGMA, 1, 0.0), site)
        if tree[site].kind != INPUT and form == REBENT and tree[site].label != draft.palette.logarithm:
            grafts[top + 1].label = IDENTITY
        _bend(draft, top, end, 2.0)
    else:
        end = put_term(draft, top)
    grafts[top].weight, grafts[top].free_weight = 1.0, True
    old_mean, _ = _sample(draft, tree[site : step.end], OLD)
    new_mean, _ = _sample(draft, grafts[top:end], NEW)
    absorbed = step.parent >= 0 and tree[step.parent].kind == SIGMA and tree[step.parent].free_bias
    grafts[at].free_bias = absorbed or uniform(state) < 0.5
    if not grafts[at].free_bias:
        old_mean = new_mean = 0.0
    old, new = load(draft.samples, OLD) - old_mean, load(draft.samples, NEW) - new_mean
    grafts[top].weight = total(old * new) / (total(new * new) + 1e-12)
    grafts[at].bias = old_mean - grafts[top].weight * new_mean
    return end
