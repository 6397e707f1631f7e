"""How kernels are compiled, and how long that has taken.

numba optimises each function together with all that it calls, and makes machine code of the whole, although
every caller then does the same again with its own copy. A helper therefore stops at its own LLVM code, and
only the kernel that links it in is optimised in full.
"""

import copy
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
from llvmlite import binding
from numba.core import codegen, compiler, types
from numba.core.compiler_lock import global_compiler_lock

from ntdeap.kernels.cache import KernelCache, held_interrupt
from ntdeap.kernels.collector import rarer_collections

OBJECTS_A_COLLECTION = 10_000  # while compiling, which makes millions of them


class _KernelLibrary(codegen.JITCodeLibrary):
    def _pass_builder(self, level: int) -> Any:
        """Loops over `Lanes` are as good as unrolled already, and the others are short."""
        options = binding.create_pipeline_tuning_options(level)
        options.loop_vectorization, options.loop_unrolling, options.loop_interleaving = True, False, False
        return binding.create_pass_builder(self._codegen._tm, options)

    def _optimize_functions(self, module: Any) -> None:
        """Only enough to shrink the code that callers will copy."""
        module.data_layout = self._codegen._data_layout
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self._pass_builder(1))

    def _optimize_final_module(self) -> None:
        builder = self._pass_builder(2)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)

    def _finalize_final_module(self) -> None:
        with held_interrupt():
            super()._finalize_final_module()


class _LinkOnlyLibrary(_KernelLibrary):
    @property
    def codegen(self) -> Any:
        generator = copy.copy(self._codegen)
        generator.set_env = lambda name, environment: None  # there is no machine code to store it in
        return generator

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _Compiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        kind = _LinkOnlyLibrary if self.state.flags.no_cpython_wrapper else _KernelLibrary
        self.state.library = kind(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _Clock:
    """It stands still while kernels compile, so that time budgets leave that wait out."""

    def __init__(self) -> None:
        self._lost = self._stopped_at = 0.0

    def read(self) -> float:
        return (self._stopped_at or time.monotonic()) - self._lost

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """The block counts as compiling. The first tells the user why the run is slow."""
        with global_compiler_lock, rarer_collections(OBJECTS_A_COLLECTION):
            outer = self._stopped_at
            if not (outer or self._lost):
                logging.getLogger("ntdeap").warning("ntdeap: compiling kernels; later runs reuse them")
            self._stopped_at = outer or time.monotonic()
            try:
                yield
            finally:
                self._lost += 0.0 if outer else time.monotonic() - self._stopped_at
                self._stopped_at = outer


_clock = _Clock()
running_seconds, stopped_clock = _clock.read, _clock.stopped

# Options of `numba.njit`. Full fast-math would let the compiler drop the checks for NaN.
_COMPILER = {"pipeline_class": _Compiler, "no_cfunc_wrapper": True}
_OPTIONS = _COMPILER | {"error_model": "numpy", "fastmath": {"nsz", "contract", "reassoc"}, "nogil": True}
MERGED = _COMPILER | {"no_cpython_wrapper": True, "forceinline": True, "_nrt": False}


def cached(compiled: Any, on_disk: bool = True) -> Any:
    """Stop the clock while a dispatcher compiles, and keep its machine code."""
    compiled._compiler.compile = stopped_clock()(compiled._compiler.compile)
    if on_disk:
        compiled._cache = KernelCache(compiled.py_func)
    return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point from Python. It releases the interpreter lock."""
    return cached(numba.njit(**_OPTIONS)(function))


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """A function that only kernels call."""
    compiled = numba.njit(**_OPTIONS, no_cpython_wrapper=True, **options)(function)
    template = compiled.get_call_template

    def one_version(args: Any, kws: Any) -> Any:
        """Otherwise numba compiles it once more for each constant that is passed, or left to its default."""
        _, kinds = compiled.fold_argument_types(args, kws)
        kinds = [numba.typeof(kind.value) if isinstance(kind, types.Omitted) else kind for kind in kinds]
        return template(tuple(map(types.unliteral, kinds)), {})

    compiled.get_call_template = one_version
    return compiled


def hot(function: Callable[..., Any]) -> Any:
    """A helper that allocates nothing, and so needs no reference counting."""
    return helper(function, _nrt=False)


def inline(function: Callable[..., Any]) -> Any:
    """A hot helper that is small enough to merge into its callers."""
    return helper(function, _nrt=False, forceinline=True)
