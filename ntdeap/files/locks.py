"""Keeping two runs from writing one file."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ntdeap.errors import NtdeapError

_held: dict[Path, object] = {}  # the system's locks do not part the threads of one process


@contextmanager
def held_alone(path: Path) -> Iterator[None]:
    """Refuse a file that another run holds. A lock ends with its process, however that ends.

    Where none can be made, as in a folder that cannot be written, the run goes on without.
    """
    target, token = path.resolve(), object()
    refusal = NtdeapError(f"another run is using {path}; give each run a file of its own")
    if _held.setdefault(target, token) is not token:
        raise refusal
    with ExitStack() as stack:
        stack.callback(_held.pop, target)
        with suppress(OSError):
            lock = target.with_name(f".{target.name[:200]}.lock")  # the file itself is replaced at each write
            descriptor = os.open(lock, os.O_WRONLY | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
            stack.callback(os.close, descriptor)
            if not _take(descriptor, lock):
                raise refusal
            stack.callback(_remove, lock)
        yield


def _take(descriptor: int, lock: Path) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            os.lockf(descriptor, os.F_TLOCK, 0)
        return os.path.samestat(os.fstat(descriptor), lock.stat())  # its last holder may have removed it
    except (BlockingIOError, PermissionError, FileNotFoundError):
        return False


def _remove(lock: Path) -> None:
    with suppress(OSError):
        lock.unlink()
