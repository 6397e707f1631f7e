"""Parity, the test bed of the 1994 paper."""

import numpy as np

from ntdeap import NtdeapError, Problem, require_count, require_number


def parity(n_bits: int = 6, noise: float = 0.0, share: float = 1.0, seed: int = 0) -> Problem:
    """Whether an odd number of bits is on; bits and target are ±1.

    It trains on a random `share` of the rows, with a share `noise` of their labels flipped, and tests on
    all rows with their true labels.
    """
    require_count("n_bits", n_bits, 1, 20)
    require_number("noise", noise, 0, 1)
    require_number("share", share, 0, 1)
    require_count("seed", seed, 0)
    bits = np.arange(2**n_bits)[:, None] >> np.arange(n_bits) & 1
    X, y = 2.0 * bits - 1, 2.0 * (bits.sum(axis=1) % 2) - 1
    n_train = round(share * len(X))
    if n_train == 0:
        raise NtdeapError(f"a share of {share} leaves none of the {len(X)} rows to train on")
    rng = np.random.default_rng(seed)
    train = np.sort(rng.choice(len(X), n_train, replace=False))
    labels = y[train]
    labels[rng.choice(n_train, round(noise * n_train), replace=False)] *= -1
    return Problem(X[train], labels, X, y)
