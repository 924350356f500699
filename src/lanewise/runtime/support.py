"""Loads the pool and the entry into this process."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.codegen.llvm.machine import llvm
from lanewise.ir.symbols import PARALLEL_FOR
from lanewise.runtime import entry, native_tensors, pool_state, threads
from lanewise.runtime.host import runnable_targets
from lanewise.runtime.linker import Library

CLOCK = "lanewise_clock"
HAS_PUBLIC_CLOCK = sys.version_info >= (3, 13)
PYTHON_CLOCK = "PyTime_MonotonicRaw" if HAS_PUBLIC_CLOCK else "_PyTime_GetMonotonicClock"

# The files that decide what the library does, and how Python must call it.
_SOURCES = (
    "cores",
    "describe_code",
    "entry",
    "entry_code",
    "native_tensors",
    "polling",
    "pool",
    "pool_state",
    "shortcut_code",
    "spare_block",
    "support",
)
_PYTHON_FUNCTIONS = (
    PYTHON_CLOCK,
    "PyBytes_AsString",
    "PyBytes_FromStringAndSize",
    "PyContextVar_Get",
    "PyDict_GetItemWithError",
    "PyDict_Next",
    "PyErr_Clear",
    "PyErr_NoMemory",
    "PyErr_Occurred",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyList_GetItem",
    "PyList_Size",
    "PyLong_FromLongLong",
    "PyObject_CallNoArgs",
    "PyObject_CallOneArg",
    "PyObject_IsTrue",
    "PyObject_Size",
    "PyObject_Vectorcall",
    "PyThread_acquire_lock_timed",
    "PyThread_allocate_lock",
    "PyThread_get_stacksize",
    "PyThread_release_lock",
    "PyThread_set_stacksize",
    "PyThread_start_new_thread",
    "PyThread_tss_get",
    "PyTuple_GetItem",
    "PyTuple_New",
    "PyTuple_SetItem",
    "PyType_IsSubtype",
    "Py_DecRef",
    "Py_IncRef",
)
_METH_FASTCALL = 0x80
_NAME = ctypes.c_char_p(b"kernel")

# Prototypes of our own, since those on ctypes.pythonapi are shared with every other library.
_new_method = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)(("PyCFunction_NewEx", ctypes.pythonapi))

_offered: dict[str, bytes] = {}  # Object code, by its `identity`.


def python_addresses(names: Iterable[str]) -> dict[str, int]:
    return {name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0 for name in names}


def clock_address() -> int:
    return _address(CLOCK)


def kernel_imports() -> dict[str, int]:
    """What kernels link against, beyond the C library."""
    names = {PARALLEL_FOR: PARALLEL_FOR, "malloc": entry.KERNEL_MALLOC, "free": entry.KERNEL_FREE}
    return {name: _address(symbol) for name, symbol in names.items()}


def method(record: bytes, owner: object, symbol: str = entry.ENTRY) -> Callable[..., Any]:
    """A native function as Python's. It keeps `owner`, and so what the record points to, alive."""
    bound: Callable[..., Any] = _new_method(_definition(symbol), record, owner)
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
def identity() -> str:
    """Processes with the same identity can use each other's `object_code`."""
    digest = hashlib.sha256(f"{object.__basicsize__} {PYTHON_CLOCK}".encode())
    for name in _SOURCES:
        digest.update(Path(__file__).with_name(f"{name}.py").read_bytes())
    return digest.hexdigest()


def offer(code_identity: str, code: bytes) -> None:
    """A saved model brings its writer's code, so that a process like that one compiles nothing."""
    _offered.setdefault(code_identity, code)


def object_code() -> bytes:
    if _offered and identity() in _offered:
        return _offered[identity()]
    # A process that only runs saved models never imports the kernel language.
    from lanewise.runtime.artifacts import Artifact, cached, compile_program

    target = runnable_targets()[0]

    def compiled() -> Artifact:
        from lanewise.ir.statements import Program
        from lanewise.runtime import entry_code, polling, pool, spare_block

        functions = (*entry_code.functions(target.architecture), *pool.functions())
        others = *spare_block.functions(), polling.clock_function()
        return compile_program(Program((*functions, *others)), target)

    return cached(f"support {identity()}", target, compiled)[0].code


@functools.cache
def _library() -> Library:
    threads.get_num_threads()
    imports = python_addresses(_PYTHON_FUNCTIONS)
    imports[pool_state.STATE_SYMBOL] = ctypes.addressof(threads.state)
    imports[native_tensors.STATE_SYMBOL] = ctypes.addressof(native_tensors.state)
    imports[entry.STACK_KEY] = threads.stack_key
    imports[entry.APPROVE_STACK] = id(threads.approve_stack)
    imports[entry.SPARE_BLOCK] = ctypes.addressof(threads.immortal_words(1))
    heap = entry.KERNEL_MALLOC, entry.KERNEL_FREE
    methods = entry.ENTRY, entry.DESCRIBE, entry.REPEAT
    exports = *methods, *heap, entry.EXCHANGE_FLOAT_MODE, PARALLEL_FOR, CLOCK
    library = Library(object_code(), exports, imports)
    library.pin()
    return library
