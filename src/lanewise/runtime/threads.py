"""The thread pool's state, and the controls on it."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lanewise.runtime import pool
from lanewise.runtime.cores import checked_threads, default_threads

_calloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
    ("PyMem_RawCalloc", ctypes.pythonapi)
)


def immortal_words(count: int) -> Any:
    """Zeroed memory on a cache line, which outlives the interpreter as the workers do."""
    return (ctypes.c_int64 * count).from_address(_calloc(count + 16, 8) + 127 & -128)


state = immortal_words(pool.STATE_WORDS)
_holding = threading.Lock()


def _forget_workers() -> None:
    """A forked child has none of them, and starts its own when it needs to."""
    global _holding
    threads, _holding = state[pool.THREADS], threading.Lock()
    ctypes.memset(state, 0, ctypes.sizeof(state))
    state[pool.THREADS] = threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


def get_num_threads() -> int:
    """How many threads a call may use, the caller's included."""
    if not state[pool.THREADS]:
        state[pool.THREADS] = default_threads()
    return int(state[pool.THREADS])


def set_num_threads(n: int) -> None:
    """Set how many threads a call may use. Results do not depend on it."""
    state[pool.THREADS] = checked_threads(n, "n")


@contextmanager
def alone() -> Iterator[None]:
    """While any thread is inside, each call in this process keeps to its caller's thread."""
    with _holding:
        state[pool.HELD] += 1
    try:
        yield
    finally:
        with _holding:
            state[pool.HELD] = max(state[pool.HELD] - 1, 0)  # A fork has cleared it.
