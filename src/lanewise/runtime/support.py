"""Loads the pool and the entry into this process, and keeps the pool's state."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from lanewise.codegen.llvm.machine import llvm
from lanewise.ir.statements import Program
from lanewise.passes.outline_parallel import PARALLEL_FOR
from lanewise.runtime import entry, pool
from lanewise.runtime.artifacts import cached, compile_program
from lanewise.runtime.cores import checked_threads, default_threads
from lanewise.runtime.host import runnable_targets
from lanewise.runtime.linker import Library

_PYTHON_FUNCTIONS = (
    "PyBytes_AsString",
    "PyBytes_FromStringAndSize",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyLong_FromLongLong",
    "PyThread_acquire_lock_timed",
    "PyThread_allocate_lock",
    "PyThread_release_lock",
    "PyThread_start_new_thread",
)
_METH_FASTCALL = 0x80
_NAME = ctypes.c_char_p(b"kernel")

# Prototypes of our own, since those on ctypes.pythonapi are shared with every other library.
_new_method = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)(("PyCFunction_NewEx", ctypes.pythonapi))
_calloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
    ("PyMem_RawCalloc", ctypes.pythonapi)
)


def _immortal_words(count: int) -> Any:
    """Zeroed memory on a cache line, which outlives the interpreter as the workers do."""
    return (ctypes.c_int64 * count).from_address(_calloc(count + 16, 8) + 127 & -128)


_state = _immortal_words(pool.STATE_WORDS)
_holding = threading.Lock()


def _forget_workers() -> None:
    """A forked child has none of them, and starts its own when it needs to."""
    global _holding
    threads, _holding = _state[pool.THREADS], threading.Lock()
    ctypes.memset(_state, 0, ctypes.sizeof(_state))
    _state[pool.THREADS] = threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


def get_num_threads() -> int:
    """How many threads a call may use, the caller's included."""
    if not _state[pool.THREADS]:
        _state[pool.THREADS] = default_threads()
    return int(_state[pool.THREADS])


def set_num_threads(n: int) -> None:
    """Set how many threads a call may use. Results do not depend on it."""
    _state[pool.THREADS] = checked_threads(n, "n")


@contextmanager
def alone() -> Iterator[None]:
    """While any thread is inside, each call in this process keeps to its caller's thread."""
    with _holding:
        _state[pool.HELD] += 1
    try:
        yield
    finally:
        with _holding:
            _state[pool.HELD] = max(_state[pool.HELD] - 1, 0)  # A fork has cleared it.


def kernel_imports() -> dict[str, int]:
    """What kernels link against, beyond the C library."""
    with llvm():
        return {PARALLEL_FOR: _library()[PARALLEL_FOR]}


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
def _definition(symbol: str) -> int:
    """The address of a PyMethodDef."""
    words = _immortal_words(4)
    words[:3] = [ctypes.cast(_NAME, ctypes.c_void_p).value, _library()[symbol], _METH_FASTCALL]
    return ctypes.addressof(words)


@functools.cache
def _library() -> Library:
    get_num_threads()
    target = runnable_targets()[0]
    artifact, _ = cached(
        f"support {object.__basicsize__}",
        target,
        lambda: compile_program(Program((*entry.functions(), *pool.functions())), target),
    )
    imports = {
        name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        for name in _PYTHON_FUNCTIONS
    }
    imports[pool.STATE_SYMBOL] = ctypes.addressof(_state)
    library = Library(artifact.code, (entry.ENTRY, entry.DESCRIBE, PARALLEL_FOR), imports)
    library.pin()
    return library
