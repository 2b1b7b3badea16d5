"""The decorators that compile kernels.

Kernels release the GIL and never allocate. One-dimensional arrays and `bytes` reach them as spans (see `spans`).
"""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, cast

from llvmlite import ir
from llvmlite.binding import parse_assembly
from numba import config, types
from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from verosim.jit.source_digest import compute_source_digest
from verosim.jit.spans import SpanType

_OPTIONS = {"nopython": True, "nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


if hasattr(os, "register_at_fork"):  # A child forked while another thread compiles would deadlock
    _acquire, _release = global_compiler_lock.acquire, global_compiler_lock.release
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls. Its machine code is cached on disk if a directory is writable."""
    dispatcher = _EntryDispatcher(function)
    with suppress(RuntimeError):  # numba found no writable cache directory.
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def internal_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, _Dispatcher(function, no_cpython_wrapper=True))


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a short function that only kernels call, and inline it into each caller."""
    return cast(Function, _Dispatcher(function, no_cpython_wrapper=True, forceinline=True))


class _Dispatcher(CPUDispatcher):
    """Compiles once for each element type, whatever the arrays' flags and the arguments' literal values."""

    def __init__(self, function: Any, **options: bool) -> None:
        super().__init__(function, targetoptions=_OPTIONS | options)
        self._entry_points: dict[tuple[int, ...], Any] = {}

    def _compile_for_args(self, *args: Any) -> Any:
        argument_types = [self.typeof_pyval(argument) for argument in args]
        type_codes = tuple(argument_type._code for argument_type in argument_types)
        with global_compiler_lock:  # Inserting the same types twice would make every later call ambiguous.
            if type_codes not in self._entry_points:
                kernel_types = list(map(_convert_to_span, argument_types))
                self._entry_points[type_codes] = self.compile(tuple(kernel_types))
                if kernel_types != argument_types:  # `compile` has inserted its own types.
                    self._insert(list(type_codes), self._entry_points[type_codes], False)
        return self._entry_points[type_codes]

    def get_call_template(self, args: Any, keywords: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, args)), keywords)


class _EntryDispatcher(_Dispatcher):
    @cached_property
    def _numba_type_(self) -> Any:
        """Other kernels call their own copy, because cached machine code cannot be linked."""
        return types.Dispatcher(self._callee)

    @cached_property
    def _callee(self) -> Any:
        return internal_kernel(self.py_func)


def _convert_to_span(numba_type: Any) -> Any:
    if not isinstance(numba_type, types.Buffer) or numba_type.ndim != 1:
        return numba_type
    if numba_type.layout != "C":
        raise TypeError("kernels take contiguous arrays")
    return SpanType(types.uint8 if numba_type.dtype == types.boolean else numba_type.dtype)


class _MachineCodeSerializer(CompileResultCacheImpl):
    def reduce(self, result: Any) -> Any:
        """Replace the LLVM bitcode, whose parsing is most of a kernel's load time, by a stub that names the wrapper."""
        (name, kind, (object_code, _)), *rest = super().reduce(result)
        stub = ir.Module()
        wrapper = ir.Function(stub, ir.FunctionType(ir.VoidType(), ()), result.fndesc.llvm_cpython_wrapper_name)
        ir.IRBuilder(wrapper.append_basic_block()).ret_void()
        return (name, kind, (object_code, parse_assembly(str(stub)).as_bitcode())), *rest


class _Cache(FunctionCache):
    """numba invalidates on a change in the kernel's own file only; this cache covers its imports too."""

    _impl_class = _MachineCodeSerializer

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        variant = f"{compute_source_digest(function.__module__):x}{'-checked' * bool(config.BOUNDSCHECK)}"
        self._cache_file = IndexDataCacheFile(self._cache_path, f"{self._impl.filename_base}-{variant}", None)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return str(sig), codegen.magic_tuple()

    def load_overload(self, sig: Any, context: Any) -> Any:
        # Loading needs none of the typing tables that numba would otherwise spend a quarter of a second importing.
        try:
            compiled = self._load_overload(sig, context)
        except Exception:  # Unpickling a truncated or corrupt cache file can raise almost any exception.
            compiled = None
            with suppress(OSError):
                self.flush()  # Saving reads the cache index too, so replace it with an empty one.
        if compiled is None:
            _log_compilation()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # A full disk or a corrupt cache index only means compiling again next time.
            super().save_overload(sig, data)


@cache
def _log_compilation() -> None:
    logging.getLogger("verosim").info("compiling kernels; this happens once and takes a few seconds")
