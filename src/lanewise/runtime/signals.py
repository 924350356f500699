"""What long native code links against, to run Python's signal handlers every so often."""

from __future__ import annotations

import ctypes
import threading

from lanewise.runtime import support
from lanewise.runtime.forking import after_fork

MAIN_THREAD = "lanewise_main_thread"
# Saved models link against these, so they must all be in Python's stable ABI.
_PYTHON_FUNCTIONS = (
    "PyErr_CheckSignals",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyThread_get_thread_ident",
)

_main_thread = ctypes.c_ulong(threading.main_thread().ident or 0)


def _adopt_forking_thread() -> None:
    _main_thread.value = threading.get_ident()


after_fork(_adopt_forking_thread)


def imports() -> dict[str, int]:
    """What code that polls must link against."""
    return {
        **support.python_addresses(_PYTHON_FUNCTIONS),
        support.CLOCK: support.clock_address(),
        MAIN_THREAD: ctypes.addressof(_main_thread),
    }
