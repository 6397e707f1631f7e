"""Random numbers from a one-word state (SplitMix64), so that each tree's work depends on its seed alone."""

import math
from typing import Any

import numpy as np

from ntdeap.kernels.jit import hot, inline


@inline
def scramble(word: Any) -> Any:
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@hot
def uniform(state: Any) -> float:
    """A number in [0, 1). `state` is a uint64 array of one element."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    return (scramble(state[0]) >> np.uint64(11)) * 2.0**-53


@hot
def below(state: Any, count: int) -> int:
    return int(uniform(state) * count)


@hot
def choose(state: Any, odds: Any) -> int:
    """A position in a tuple of odds."""
    left = sum(odds) * uniform(state)
    for position in range(len(odds)):
        left -= odds[position]
        if left < 0:
            return position
    return len(odds) - 1


@hot
def signed_size(state: Any, low: float, high: float) -> float:
    """Either sign, and a size whose logarithm is uniform between those of `low` and `high`."""
    size = low * math.exp(uniform(state) * math.log(high / low))
    return size if uniform(state) < 0.5 else -size
