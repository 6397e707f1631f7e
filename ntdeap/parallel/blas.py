"""Keeping BLAS to one thread: the matrices are small, and threads would alter their last bits."""

from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_pools = cache(ThreadpoolController)  # looking for the libraries takes longer than a short fit


def one_blas_thread() -> Any:
    """A context manager."""
    return _pools().limit(limits=1)
