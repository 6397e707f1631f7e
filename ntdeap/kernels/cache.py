"""Machine code on disk, in files named by everything that the code was made from.

numba's own cache misses a change to a callee in another file, shares one index among processes without a
lock, and fails on a damaged file. This one takes its place in a dispatcher.
"""

import hashlib
import os
import pickle
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np
import platformdirs
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys

from ntdeap.files.atomic import write_atomically
from ntdeap.kernels.lanes import BLOCK

FOLDER = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("ntdeap"))
_TOOLS = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@contextmanager
def held_interrupt() -> Iterator[None]:
    """Ctrl-C waits for the end of the block. It would be lost where LLVM calls back into Python."""
    handler, presses = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *press: presses.append(press))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if presses:
            handler(*presses[0])


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def _source_digest(module: str) -> str:
    """Of a kernel module and all the kernel modules that it imports."""
    source = Path(__file__).with_name(f"{module}.py").read_text(encoding="utf-8")
    imported = re.findall(r"^(?:from|import) ntdeap\.kernels(?:\.| import )(\w+)", source, re.MULTILINE)
    return digest(source, *map(_source_digest, imported))


def _for_calling_only(result: Any) -> tuple[Any, ...]:
    """A compiled function's state, less what only serves to link it into another, and is slow to load."""
    (name, kind, (machine_code, _)), description, *rest, _ = result._reduce()
    # numba learns from the LLVM code which symbols the machine code has, so the entry points stay.
    entries = description.llvm_cpython_wrapper_name, description.llvm_cfunc_wrapper_name
    defined = {function.name for function in result.library.get_defined_functions()}
    outline = "".join(f'@"{entry}" = global i8 0\n' for entry in entries if entry in defined)
    bitcode = llvmlite.binding.parse_assembly(outline).as_bitcode()
    return (name, kind, (machine_code, bitcode)), description, *rest, ()


class KernelCache(caching.NullCache):
    """One file for each signature of a function. With nowhere to write, each process compiles afresh."""

    def __init__(self, function: Any) -> None:
        self._module, self._name = function.__module__.rpartition(".")[2], function.__qualname__

    def _path(self, signature: Any, codegen: Any) -> Path:
        sources = _source_digest(self._module)
        key = digest(sources, self._name, str(signature), codegen.magic_tuple(), BLOCK, _TOOLS)
        return FOLDER / f"{self._module}-{key}.bin"

    def holds(self, signature: Any, context: Any) -> bool:
        return os.path.isfile(self._path(signature, context.codegen()))  # noqa: PTH113  (it never raises)

    def is_first_use(self, context: Any) -> bool:
        """True for one process only, among all that ever ask about this version of the function."""
        try:
            FOLDER.mkdir(parents=True, exist_ok=True)
            self._path(None, context.codegen()).with_suffix(".seen").touch(exist_ok=False)
        except OSError:
            return False
        return True

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            content = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if hashlib.sha256(code).digest() != checksum:
            return None
        rtsys.initialize(context)  # all that loaded code needs; `context.refresh` would import the compiler
        with held_interrupt():
            return compiler.CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses that hold only in this process
            return
        code = serialize.dumps(_for_calling_only(result))
        with suppress(OSError):
            FOLDER.mkdir(parents=True, exist_ok=True)
            write_atomically(self._path(signature, result.codegen), hashlib.sha256(code).digest() + code)
