"""The thread pool's state, and the controls on it."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from lanewise.codegen.thread_stack import check_stack
from lanewise.runtime import pool_state
from lanewise.runtime.cores import checked_threads, default_threads
from lanewise.runtime.forking import after_fork


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    """With a prototype of its own, since those on `ctypes.pythonapi` are shared."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_POINTER = ctypes.c_void_p
_calloc = _python_function("PyMem_RawCalloc", _POINTER, ctypes.c_size_t, ctypes.c_size_t)
_allocate_key = _python_function("PyThread_tss_alloc", _POINTER)
_create_key = _python_function("PyThread_tss_create", ctypes.c_int, _POINTER)
_get_thread_local = _python_function("PyThread_tss_get", _POINTER, _POINTER)
_set_thread_local = _python_function("PyThread_tss_set", ctypes.c_int, _POINTER, _POINTER)


def immortal_words(count: int) -> Any:
    """Zeroed memory on a cache line, which outlives the interpreter as the workers do."""
    return (ctypes.c_int64 * count).from_address(_calloc(count + 16, 8) + 127 & -128)


def _new_thread_local_key() -> int:
    """Unlike a `threading.local`, its value can be read by native code that lacks the GIL."""
    key: int | None = _allocate_key()
    if not key or _create_key(key):
        raise MemoryError("cannot allocate thread-local storage for the thread pool")
    return key


state = immortal_words(pool_state.STATE_WORDS)
state[pool_state.LIMIT_KEY] = _limit_key = _new_thread_local_key()
stack_key = _new_thread_local_key()


def approve_stack() -> None:
    """The entry calls this before the first kernel that each thread runs."""
    check_stack()
    _set_thread_local(stack_key, 1)


ctypes.pythonapi.Py_IncRef(ctypes.py_object(approve_stack))  # Native code holds its address.


def _forget_workers() -> None:
    """A forked child has none of them, and starts its own when it needs to."""
    threads = state[pool_state.THREADS]
    ctypes.memset(state, 0, ctypes.sizeof(state))
    state[pool_state.THREADS], state[pool_state.LIMIT_KEY] = threads, _limit_key


after_fork(_forget_workers)


def get_num_threads() -> int:
    """How many threads a call may use, the caller's included."""
    if not state[pool_state.THREADS]:
        default = default_threads()  # This reads files, so another thread may set a count first.
        state[pool_state.THREADS] = state[pool_state.THREADS] or default
    return int(state[pool_state.THREADS])


def set_num_threads(n: int) -> None:
    """Set how many threads a call may use. Results do not depend on it."""
    state[pool_state.THREADS] = checked_threads(n, "n")


@contextmanager
def at_most(threads: int) -> Iterator[None]:
    """Limits this thread's calls inside. Other threads' calls keep their own limits."""
    before = _get_thread_local(_limit_key)
    _set_thread_local(_limit_key, threads)
    try:
        yield
    finally:
        _set_thread_local(_limit_key, before)


def alone() -> AbstractContextManager[None]:
    """For a caller that already has a thread of its own on each core."""
    return at_most(1)
