"""A flat tree made ready to run."""

from typing import Any, NamedTuple

import numpy as np

import ntdeap.kernels.lane_maths  # noqa: F401  (teaches numba arithmetic on `Lanes`)
from ntdeap.errors import NtdeapError
from ntdeap.kernels.jit import helper, hot, inline
from ntdeap.kernels.lanes import BLOCK
from ntdeap.kernels.layout import IDENTITY, INPUT, N_LOSS_TERMS, PI, PLAIN, SIGMA
from ntdeap.kernels.rows import Rows, aligned, row_address
from ntdeap.kernels.shared import shared

STRIP = 3  # blocks that a unit computes in one go, so that they share the cost of reaching it
LACKS_CHILDREN = "the nodes do not form a tree: a unit lacks children"
STEP = np.dtype(
    [
        ("address", "i8"),  # the node's raw values for a block are at address + block * stride
        ("stride", "i8"),
        ("gain", "f8"),  # its parent receives gain * (raw + shift)
        ("shift", "f8"),
        ("stretch", "f8"),  # gain / weight
        ("offset", "f8"),  # a unit's bias, with its inputs' shifts folded in
        ("factor", "f8"),  # the product of a pi unit's gains
        ("exponent", "f8"),
        ("source", "i8"),  # a raised input's own address, stride, shift and stretch; it then counts as a unit
        ("source_stride", "i8"),
        ("source_shift", "f8"),
        ("source_stretch", "f8"),
        ("function", "i8"),  # the address of its activation; 0 for identity
        ("kind", "u4"),
        ("first", "u4"),  # its children are links[first:last]
        ("last", "u4"),
        ("link", "u4"),  # its own place there
        ("vacant", "u4"),  # the next of its links that `prepare` will fill
        ("end", "i4"),  # one past its subtree
        ("parent", "i4"),  # -1 for the top of an output
        ("layer", "i4"),
        ("weight_slot", "i4"),  # positions in the vector of free weights; -1 if fixed
        ("bias_slot", "i4"),
        ("exponent_slot", "i4"),
        ("host_slot", "i4"),  # for a plain input in a sum, the slot of that sum's bias
        ("tied_slot", "i4"),  # this and the next are set by `ties.find_repeats`
        ("leader", "i4"),  # the earlier node that has the same parameter; -1 if none has
        ("raised", "?"),
        ("weighted", "?"),  # whether a pi unit has a free link that is not tied
        ("sign", "u1"),
    ],
    align=True,
)
# Block `block + ahead` of the strip that starts at `block` is at address + block * stride + ahead * pitch.
OPERAND = np.dtype([("address", "i8"), ("stride", "i8"), ("pitch", "i8")])


class Tape(NamedTuple):
    """Buffers that serve one tree after another."""

    steps: Any
    links: Any
    operands: Any  # for each link, all that the innermost loop reads, packed close: where its values are,
    coefficients: Any  # and in the kernel's precision, its gain in a sum or its shift in a product
    units: Any  # children before their parents
    tops: Any  # the top node of each output
    first_slots: Any  # output k owns the slots from first_slots[k] to first_slots[k + 1]
    values: Any  # a row for each unit, and as many again for each further block of a strip
    slopes: Any
    logs: Any  # derivatives by exponents
    terms: Any  # what a compiled loss reads and writes


class Shape(NamedTuple):
    n_units: int
    n_tops: int
    n_weights: int  # slots, of which a tied parameter has one for each place
    n_parts: int  # terms and brackets
    smooth: bool  # whether every activation has a slope
    tied: bool


@helper
def new_program(rows: Rows, n_nodes: int) -> Tape:
    like, indices = rows.blocks, np.empty((4, n_nodes + 1), np.int32)
    program = Tape(
        np.empty(n_nodes, STEP),
        indices[0],
        np.empty(n_nodes, OPERAND),
        np.empty(n_nodes, like.dtype),
        indices[1],
        indices[2],
        indices[3],
        aligned(STRIP * n_nodes, BLOCK, like),
        aligned(n_nodes, BLOCK, like),
        aligned(n_nodes, BLOCK, like),
        aligned(N_LOSS_TERMS, BLOCK, like),
    )
    return shared(program)


@hot
def longest(starts: Any) -> int:
    """The most nodes in any tree of a batch. Tree k is nodes[starts[k] : starts[k + 1]]."""
    most = 1
    for tree in range(len(starts) - 1):
        most = max(most, starts[tree + 1] - starts[tree])
    return most


@inline
def is_raised(node: Any) -> bool:
    return (node.exponent != 1) | node.free_exponent | (node.sign != PLAIN)


@inline
def is_tied(node: Any, field: int) -> bool:
    return (node.tie != 0) & (node.tied == field)


@inline
def is_bare(unit: Any) -> bool:
    """Whether a unit passes its net input on as it is."""
    return unit.label == IDENTITY and not is_raised(unit)


@inline
def is_plain_sum(node: Any) -> bool:
    return node.kind == SIGMA and is_bare(node)


@hot
def prepare(program: Tape, rows: Rows, nodes: Any) -> Shape:
    """Link and check a forest. Nothing else reads through a node's arity or label before this has.

    On few rows this costs as much as running the tree, so it reads each node once.
    """
    steps, units = program.steps, program.units
    n_units = n_links = n_tops = n_slots = n_parts = 0
    parent, smooth, tied = -1, True, False
    for index in range(len(nodes)):
        node, step = nodes[index], steps[index]
        if node.kind > PI:
            raise NtdeapError("a tree holds a node of an unknown kind")
        step.kind, step.parent, step.end, step.layer, step.function = node.kind, parent, index + 1, 0, 0
        step.raised, step.sign, step.weighted, step.host_slot = is_raised(node), node.sign, False, -1
        free, tied = node.free_weight, tied | (node.tie != 0)
        if parent < 0:  # an output counts as one sum of at least one term
            program.tops[n_tops], program.first_slots[n_tops], step.link = index, n_slots, n_links
            n_tops, n_links = n_tops + 1, n_links + 1
            n_parts += (node.arity == 0) - 1 if is_plain_sum(node) else 1
        else:
            above = steps[np.uintp(parent)]
            step.link = above.vacant
            above.vacant += 1
            if not is_tied(node, 0):  # of a pi unit's other free links, only the first gets a slot
                free &= not above.weighted
                above.weighted |= free & (above.kind == PI)
            hosted = (node.kind == INPUT) & (not step.raised) & (above.kind == SIGMA)
            hosted &= not is_tied(nodes[np.uintp(parent)], 1)
            step.host_slot = above.bias_slot if hosted else -1
        program.links[step.link] = index
        if node.arity > (len(nodes) - n_links) * (node.kind != INPUT):
            raise NtdeapError(LACKS_CHILDREN)
        step.first = step.vacant = n_links
        step.last = n_links = n_links + node.arity
        n_parts += (1 + node.arity) * (node.kind == SIGMA)
        n_slots = _assign_slots(step, node, free, n_slots)
        if node.kind == INPUT:
            _place_input(program, rows, step, node)
        elif node.label != IDENTITY:
            smooth &= _find_activation(rows, step, node.label)
        if (node.kind != INPUT) | step.raised:
            step.source, step.source_stride = step.address, step.stride
            step.source_shift, step.source_stretch, step.shift, step.stretch = step.shift, step.stretch, 0, 1
            pitch = len(nodes) * program.values.strides[0]
            place_values(program, step, row_address(program.values, n_units), 0, pitch)
            units[n_units] = index
            n_units += 1
            _reset_net(step, node)
        _carry_weight(program, step, node)
        parent = index if node.arity else parent
        while parent >= 0 and steps[np.uintp(parent)].vacant == steps[np.uintp(parent)].last:
            parent = _close(program, steps[np.uintp(parent)], index + 1)
    if parent >= 0:
        raise NtdeapError(LACKS_CHILDREN)
    program.first_slots[n_tops] = n_slots
    for low in range(n_units // 2):
        units[low], units[n_units - 1 - low] = units[n_units - 1 - low], units[low]
    return Shape(n_units, n_tops, n_slots, n_parts, smooth, tied)


@inline
def _close(program: Tape, step: Any, end: int) -> int:
    """Note that a unit has all its children, and return its parent."""
    step.end = end
    step.layer += 1
    if step.parent >= 0:
        above = program.steps[np.uintp(step.parent)]
        above.layer = max(above.layer, step.layer)
    return step.parent


@inline
def _assign_slots(step: Any, node: Any, free_weight: bool, count: int) -> int:
    """Number a node's free numbers from `count` on, and return the next number."""
    step.weight_slot = count if free_weight else -1
    count += free_weight
    step.bias_slot = count if node.free_bias else -1
    count += node.free_bias
    step.exponent_slot = count if node.free_exponent else -1
    return count + node.free_exponent


@inline
def _place_input(program: Tape, rows: Rows, step: Any, node: Any) -> None:
    if node.label >= len(rows.centres):
        raise NtdeapError("a tree reads an input that the data does not have")
    stride = rows.blocks.strides[0]
    place_values(program, step, row_address(rows.blocks, np.intp(node.label)), stride, stride)
    step.stretch = rows.scales[node.label] / node.scale
    step.shift = (rows.centres[node.label] - node.bias) / rows.scales[node.label]


@inline
def _find_activation(rows: Rows, step: Any, key: int) -> bool:
    """Give a unit its activation's address, and return whether that has a slope."""
    for row in range(len(rows.functions)):
        if rows.functions[row, 0] == key:
            step.function = rows.functions[row, 1]
            return rows.functions[row, 2] != 0
    raise NtdeapError("a tree uses an activation that was not compiled")


@inline
def place_values(program: Tape, step: Any, address: int, stride: int, pitch: int) -> None:
    """Say where a node's values are kept; see `OPERAND`."""
    operand = program.operands[step.link]
    step.address, step.stride = address, stride
    operand.address, operand.stride, operand.pitch = address, stride, pitch


@hot
def prepare_tree(program: Tape, rows: Rows, nodes: Any) -> Shape:
    shape = prepare(program, rows, nodes)
    if shape.n_tops != rows.n_outputs:
        raise NtdeapError("a tree does not have one subtree for each output")
    return shape


@inline
def _reset_net(step: Any, node: Any) -> None:
    step.offset, step.factor, step.exponent = node.bias, 1.0, node.exponent


@inline
def _carry_weight(program: Tape, step: Any, node: Any) -> None:
    """Fold a node's weight into its link, and into its parent's net input."""
    step.gain = gain = node.weight * step.stretch
    if step.parent >= 0:
        above, shift = program.steps[np.uintp(step.parent)], step.shift
        in_sum = above.kind == SIGMA
        program.coefficients[step.link] = gain if in_sum else shift
        above.offset += gain * shift if in_sum else 0.0
        above.factor *= gain


@hot
def set_weights(program: Tape, nodes: Any) -> None:
    """Carry the nodes' present weights into the program."""
    for index in range(len(nodes)):
        _reset_net(program.steps[index], nodes[index])
        _carry_weight(program, program.steps[index], nodes[index])


@inline
def set_unit_weights(program: Tape, nodes: Any, unit: int) -> None:
    """The same for one unit's own numbers and its children's weights."""
    step = program.steps[unit]
    _reset_net(step, nodes[unit])
    for link in range(step.first, step.last):
        child = np.uintp(program.links[link])
        _carry_weight(program, program.steps[child], nodes[child])
