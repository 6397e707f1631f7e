"""Keeping Python's garbage collector from walking, again and again, over objects that will all stay."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def rarer_collections(allocations: int = 20_000) -> Iterator[None]:
    """Inside the block, a collection waits for this many new objects. It also serves as a decorator."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < allocations:
        yield
        return
    gc.set_threshold(allocations)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
