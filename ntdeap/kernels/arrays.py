"""Arrays in the forms that kernels are compiled for."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ntdeap.kernels.layout import NODE


class Packed(Sequence[bytes]):
    """Flat trees that lie end to end in one array already, and so need not be cut apart and joined again."""

    def __init__(self, nodes: np.ndarray, starts: np.ndarray) -> None:
        self.nodes, self.starts = nodes, starts

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # an array may arrive read-only, which numba would compile for anew

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, place: Any) -> Any:
        chosen = range(len(self))[place]
        if isinstance(chosen, int):
            return self.nodes[self.starts[chosen] : self.starts[chosen + 1]].tobytes()
        if chosen.step != 1 or not chosen:
            return [self[k] for k in chosen]
        if len(chosen) == len(self):
            return self
        starts = self.starts[chosen.start : chosen.stop + 1]
        return Packed(self.nodes[starts[0] : starts[-1]], starts - starts[0])


def count_nodes(flats: Sequence[bytes]) -> np.ndarray:
    if isinstance(flats, Packed):
        return flats.starts[1:] - flats.starts[:-1]
    return np.array([len(flat) // NODE.itemsize for flat in flats], np.int64)


def pack(flats: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """A batch of flat trees as one writable array of nodes, and where each tree starts.

    For `Packed` trees it is their own array, so they are only for kernels that change nothing.
    """
    if isinstance(flats, Packed):
        return flats.nodes, flats.starts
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
