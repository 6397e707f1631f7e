"""The flat encoding that Python and the kernels share. Importing it does not import numba.

A flat tree is an array of `NODE` records in prefix order: one subtree for each output, end to end.
"""

import struct
import zlib

import numpy as np

INPUT, SIGMA, PI = 0, 1, 2
SQUARED, LOG, ABSOLUTE = 0, 1, 2
LOSSES = {"squared": SQUARED, "log": LOG, "absolute": ABSOLUTE}

NODE = np.dtype(
    [
        ("kind", "u1"),
        ("free_weight", "?"),
        ("free_bias", "?"),
        ("spare", "u1"),
        ("label", "u4"),  # an input's column, or a unit's activation key
        ("arity", "i8"),
        ("weight", "f8"),
        ("bias", "f8"),  # for an input, its centre
        ("scale", "f8"),  # inputs only
    ],
    align=True,
)
NODE_STRUCT = struct.Struct("=B??xIqddd")


def activation_key(name: str) -> int:
    """A number for an activation that is the same in every process, so flat trees can travel."""
    return zlib.crc32(name.encode())


IDENTITY = activation_key("identity")
