"""Keeps a thread's floating-point mode out of what is cached.

Python and NumPy round and flush as the thread's mode says, and other libraries change that mode.
A constant or a table outlives the call that computed it, so it is computed in the default mode.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.runtime.host import runnable_targets
from lanewise.runtime.support import float_mode_exchanger

# MXCSR and FPCR when they round to nearest, keep subnormals, and trap nothing.
_DEFAULT_MODES = {"x86_64": 0x1F80, "aarch64": 0}


@contextmanager
def default_float_mode() -> Iterator[None]:
    """A context or a decorator. Kernels run outside it, since they follow the caller's mode."""
    exchange = float_mode_exchanger()
    callers_mode = exchange(_DEFAULT_MODES[runnable_targets()[0].architecture])
    try:
        yield
    finally:
        exchange(callers_mode)
