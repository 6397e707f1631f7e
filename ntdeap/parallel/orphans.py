"""Ending a worker with its parent, which after `kill -9` cannot see to that itself."""

import os
import threading
import time
from functools import cache

POLL_SECONDS = 0.3


@cache
def end_with(parent: int) -> None:
    """Call this in a worker, with its parent's process id."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(POLL_SECONDS)
        os._exit(1)

    if os.name == "posix" and os.getpid() != parent:
        threading.Thread(target=watch, daemon=True).start()
