"""Keeps a thread's floating-point mode out of what is cached.

Python and NumPy round and flush as the thread's mode says, and other libraries change that mode.
A constant or a table outlives the call that computed it, so it is computed in the default mode.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from types import ModuleType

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


def import_in_default_mode(name: str) -> ModuleType:
    """A module's constants are cached too. Only a thread in another mode needs native code."""
    nudge = sys.float_info.epsilon / 8
    rounds_to_nearest = 1 + nudge == 1 - nudge
    keeps_subnormals = sys.float_info.min / 2 > 0
    with nullcontext() if rounds_to_nearest and keeps_subnormals else default_float_mode():
        return importlib.import_module(name)
