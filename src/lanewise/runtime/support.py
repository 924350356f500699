"""Loads the pool and the entry into this process."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from lanewise.codegen.llvm.machine import llvm
from lanewise.ir.statements import Program
from lanewise.passes.outline_parallel import PARALLEL_FOR
from lanewise.runtime import entry, pool, threads
from lanewise.runtime.artifacts import Artifact, cached, compile_program
from lanewise.runtime.host import runnable_targets
from lanewise.runtime.linker import Library

_PYTHON_FUNCTIONS = (
    "PyBytes_AsString",
    "PyBytes_FromStringAndSize",
    "PyErr_NoMemory",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyLong_FromLongLong",
    "PyObject_CallNoArgs",
    "PyThread_acquire_lock_timed",
    "PyThread_allocate_lock",
    "PyThread_get_stacksize",
    "PyThread_release_lock",
    "PyThread_set_stacksize",
    "PyThread_start_new_thread",
    "PyThread_tss_get",
)
_METH_FASTCALL = 0x80
_NAME = ctypes.c_char_p(b"kernel")

# Prototypes of our own, since those on ctypes.pythonapi are shared with every other library.
_new_method = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)(("PyCFunction_NewEx", ctypes.pythonapi))


def kernel_imports() -> dict[str, int]:
    """What kernels link against, beyond the C library."""
    return {PARALLEL_FOR: _address(PARALLEL_FOR)}


def method(record: bytes, owner: object) -> Callable[..., int]:
    """The entry as a Python function of arrays. It keeps `owner`, and so the code, alive."""
    bound: Callable[..., int] = _new_method(_definition(entry.ENTRY), record, owner)
    return bound


@functools.cache
def describer() -> Callable[..., bytes]:
    """A quick key for its arguments' types and layouts. It holds while their dtypes do."""
    bound: Callable[..., bytes] = _new_method(_definition(entry.DESCRIBE), np.ndarray, None)
    return bound


@functools.cache
def float_mode_exchanger() -> Callable[[int], int]:
    """A function that sets this thread's floating-point mode, and gives the one before."""
    return ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(_address(entry.EXCHANGE_FLOAT_MODE))


@functools.cache
def _definition(symbol: str) -> int:
    """The address of a PyMethodDef."""
    words = threads.immortal_words(4)
    words[:3] = [ctypes.cast(_NAME, ctypes.c_void_p).value, _address(symbol), _METH_FASTCALL]
    return ctypes.addressof(words)


def _address(symbol: str) -> int:
    with llvm():  # Without a lock, threads that came first together would each link a library.
        return _library()[symbol]


@functools.cache
def _library() -> Library:
    threads.get_num_threads()
    target = runnable_targets()[0]

    def compiled() -> Artifact:
        functions = (*entry.functions(target.architecture), *pool.functions())
        return compile_program(Program(functions), target)

    artifact, _ = cached(f"support {object.__basicsize__}", target, compiled)
    imports = {
        name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        for name in _PYTHON_FUNCTIONS
    }
    imports[pool.STATE_SYMBOL] = ctypes.addressof(threads.state)
    imports[entry.STACK_KEY] = threads.stack_key
    imports[entry.APPROVE_STACK] = id(threads.approve_stack)
    exports = entry.ENTRY, entry.DESCRIBE, entry.EXCHANGE_FLOAT_MODE, PARALLEL_FOR
    library = Library(artifact.code, exports, imports)
    library.pin()
    return library
