"""Compiling with less of LLVM's time than numba would take.

numba optimises each function together with all that it calls, and makes machine code of the whole, although
every caller then does the same again with its own copy. A helper therefore stops at its own LLVM code, and
only the kernel that links it in is optimised in full.
"""

from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler

from ntdeap.kernels.interrupts import held_interrupt


class _NoEnvironments:
    """A code generator that stores no environment for a function, as no machine code would hold it."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)

    def set_env(self, name: str, environment: Any) -> None:
        pass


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
        return _NoEnvironments(self._codegen)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _KernelCompiler(compiler.Compiler):
    library_class = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _LinkOnlyCompiler(_KernelCompiler):
    library_class = _LinkOnlyLibrary


# Options of `numba.njit`.
ENTRY = {"pipeline_class": _KernelCompiler, "no_cfunc_wrapper": True}
LINK_ONLY = {"pipeline_class": _LinkOnlyCompiler, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
MERGED = LINK_ONLY | {"forceinline": True, "_nrt": False}
