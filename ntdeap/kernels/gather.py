"""Copying a population's records straight out of its Python lists, several times faster than a join.

It reads objects as CPython's own macros do, under the interpreter lock, and only after checking their types.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types

from ntdeap.kernels.arrays import Packed
from ntdeap.kernels.jit import cached
from ntdeap.kernels.lanes import instruction
from ntdeap.kernels.layout import NODE

WORD = 8  # bytes in an address; numba has no 32-bit builds
RECORD_BYTES = NODE.itemsize
RECORD_WORDS = RECORD_BYTES // 8
_SALTS = 0x2D358DCCAA6C78A5, 0x4B33A62ED433D4A3, 0x4D5A2DA51DE1AA47  # any with well-mixed bits will do
# Where an object keeps its type, a list or bytes their length, a list its items, and bytes their content.
_TYPE, _LENGTH = object.__basicsize__ - WORD, object.__basicsize__
_ITEMS, _CONTENT = _LENGTH + WORD, bytes.__basicsize__ - 1


def gather(trees: Sequence[Any], root: object, leaf: type, unit: type) -> tuple[Packed, list[int]] | None:
    """The trees' records and a 64-bit hash of each tree's.

    None unless each tree is a list of `root` and then instances of exactly `leaf` or `unit`. The last slot of
    those classes must be the one that holds the record.
    """
    trees = list(trees)
    if not all(issubclass(kind, list) for kind in set(map(type, trees))):
        return None
    slots = leaf.__basicsize__ - WORD, unit.__basicsize__ - WORD
    words, starts, hashes = _gather(id(trees), id(root), id(leaf), id(unit), *slots, id(bytes))
    return (Packed(words.view(NODE), starts), hashes.tolist()) if len(starts) else None


@instruction(lambda address: types.intp(types.CPointer(types.intp)))
def _word(builder: Any, pointer: Any) -> Any:
    return builder.load(pointer, align=1)


@instruction(lambda left, right: types.int64(types.int64, types.int64))
def _mix(builder: Any, left: Any, right: Any) -> Any:
    """The two halves of a 128-bit product, folded together, as in wyhash."""
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(left, wide), builder.zext(right, wide))
    return builder.trunc(builder.xor(product, builder.lshr(product, wide(64))), left.type)


@cached
@numba.njit(no_cfunc_wrapper=True)
def _gather(
    trees: int, root: int, leaf: int, unit: int, leaf_slot: int, unit_slot: int, text: int
) -> tuple[Any, Any, Any]:
    """All but the slots' offsets are addresses of objects. No starts come back from a refusal."""
    n_trees, n_nodes = _word(trees + _LENGTH), 0
    for k in range(n_trees):
        n_nodes += max(_word(_word(_word(trees + _ITEMS) + k * WORD) + _LENGTH) - 1, 0)
    words, starts = np.empty(n_nodes * RECORD_WORDS, np.int64), np.empty(n_trees + 1, np.int64)
    hashes = np.empty(n_trees, np.int64)
    starts[0] = at = 0
    for k in range(n_trees):
        tree = _word(_word(trees + _ITEMS) + k * WORD)
        length, items = _word(tree + _LENGTH), _word(tree + _ITEMS)
        if length == 0 or _word(items) != root:
            return words, starts[:0], hashes
        state = _SALTS[0]
        for place in range(1, length):
            node = _word(items + place * WORD)
            kind = _word(node + _TYPE)
            if (kind != leaf) & (kind != unit):
                return words, starts[:0], hashes
            record = _word(node + (leaf_slot if kind == leaf else unit_slot))
            if record == 0 or _word(record + _TYPE) != text or _word(record + _LENGTH) != RECORD_BYTES:
                return words, starts[:0], hashes
            digest = 0
            for pair in range(RECORD_WORDS // 2):
                one, other = _word(record + _CONTENT + 16 * pair), _word(record + _CONTENT + 16 * pair + 8)
                words[np.uintp(at)], words[np.uintp(at + 1)] = one, other
                digest ^= _mix(one ^ _SALTS[pair], other ^ state)
                at += 2
            state = digest
        starts[k + 1], hashes[k] = at // RECORD_WORDS, state
    return words, starts, hashes
