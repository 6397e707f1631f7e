"""The flat encoding that Python and the kernels share. Importing it does not import numba.

A flat tree is an array of `NODE` records in prefix order: one subtree for each output, end to end.
"""

import struct
import zlib
from typing import Any

import numpy as np


def activation_key(name: str) -> int:
    """A number for an activation that is the same in every process, so flat trees can travel."""
    return zlib.crc32(name.encode())


INPUT, SIGMA, PI = 0, 1, 2
PLAIN, KEEP, DROP = 0, 1, 2  # what an exponent does with the sign of a negative base
IDENTITY = activation_key("identity")
N_LOSS_TERMS = 5
PREDICTION, TARGET, COST, SLOPE, CURVATURE = range(N_LOSS_TERMS)  # the rows that a compiled loss works on

# A node's fields: each one's code, which `struct` and numpy read alike, and its value in a blank node.
FIELDS: dict[str, tuple[str, Any]] = {
    "kind": ("B", SIGMA),
    "free_weight": ("?", False),
    "free_bias": ("?", False),
    "free_exponent": ("?", False),
    "sign": ("B", PLAIN),
    "tied": ("B", 0),  # which of `NUMBERS` the tie is on
    "tie": ("H", 0),  # 0 for none; see `ties`
    "label": ("I", IDENTITY),  # an input's column, or a unit's activation key
    "arity": ("I", 0),
    "weight": ("d", 1.0),
    "bias": ("d", 0.0),  # for an input, its centre
    "scale": ("d", 1.0),  # inputs only
    "exponent": ("d", 1.0),
}
NUMBERS = ("weight", "bias", "exponent")  # those that may be free, in the order of their slots
NODE = np.dtype([(name, code) for name, (code, _) in FIELDS.items()], align=True)  # it has no padding


def offset_of(field: str) -> int:
    return NODE.fields[field][1]  # type: ignore[index]


def struct_of(*fields: str) -> struct.Struct:
    """Packs and unpacks a whole record by some of its fields, which must be in the record's order."""
    layout = "="
    for field in fields:
        layout += f"{offset_of(field) - struct.calcsize(layout)}x{FIELDS[field][0]}"
    return struct.Struct(f"{layout}{NODE.itemsize - struct.calcsize(layout)}x")


_WHOLE_RECORD = struct_of(*FIELDS)
_BLANK_VALUES = {name: value for name, (_, value) in FIELDS.items()}


def pack_node(**values: Any) -> bytes:
    """A record with the given fields, and otherwise blank."""
    return _WHOLE_RECORD.pack(*(_BLANK_VALUES | values).values())


# Equal trees must have equal bytes, so kernels start each new node as a copy of this one.
BLANK = np.frombuffer(pack_node(), NODE)
