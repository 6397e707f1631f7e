"""Arrays in the forms that kernels are compiled for."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from ntdeap.kernels.layout import NODE


def pack(flats: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """A batch of flat trees as one writable array of nodes, and where each tree starts."""
    starts = np.array([0, *accumulate(map(len, flats))], np.int64) // NODE.itemsize
    return np.frombuffer(bytearray().join(flats), NODE), starts


def unpack(nodes: np.ndarray, starts: np.ndarray) -> list[bytes]:
    whole = nodes[: starts[-1]].view(np.uint8).tobytes()
    return [whole[start:end] for start, end in pairwise((starts * NODE.itemsize).tolist())]


def read_only(table: np.ndarray) -> np.ndarray:
    """numba compiles writable and read-only arrays apart, so kernels are always given the second kind."""
    view = table.view()
    view.flags.writeable = False
    return view


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    size = int(np.prod(shape))
    spare: np.ndarray = np.zeros(size + 16, dtype)
    skip = -spare.ctypes.data % 64 // spare.itemsize
    return spare[skip : skip + size].reshape(shape)
