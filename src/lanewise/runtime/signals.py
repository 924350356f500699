"""Lets long native code notice Ctrl-C, by running Python's signal handlers every so often."""

from __future__ import annotations

import ctypes
import sys
import threading

from lanewise import kernel as k
from lanewise.ir.memory import address, symbol
from lanewise.kernel.native import attach, call, leave
from lanewise.runtime.entry import RAISED
from lanewise.runtime.forking import after_fork

# Taking the GIL from a busy thread costs up to 5 ms, so it must be rare.
_NANOSECONDS_BETWEEN_POLLS = 50_000_000
_MAIN_THREAD = "lanewise_main_thread"
_HAS_PUBLIC_CLOCK = sys.version_info >= (3, 13)
_CLOCK = "PyTime_MonotonicRaw" if _HAS_PUBLIC_CLOCK else "_PyTime_GetMonotonicClock"
_PYTHON_FUNCTIONS = (
    _CLOCK,
    "PyErr_CheckSignals",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyThread_get_thread_ident",
)
_THREAD_ID_DTYPE = f"uint{8 * ctypes.sizeof(ctypes.c_ulong)}"

_main_thread = ctypes.c_ulong(threading.main_thread().ident or 0)


def _adopt_forking_thread() -> None:
    _main_thread.value = threading.get_ident()


after_fork(_adopt_forking_thread)


def imports() -> dict[str, int]:
    """What code that polls must link against."""
    functions = {
        name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        for name in _PYTHON_FUNCTIONS
    }
    return {**functions, _MAIN_THREAD: ctypes.addressof(_main_thread)}


class SignalPoller:
    """Emits polls into the function that is being traced, which `runtime.entry` must call."""

    def __init__(self, is_long: k.Expr) -> None:
        """A call that is not long never reads the clock."""
        self._deadline = k.Variable(0, "deadline")  # It stays 0 in a call that never polls.
        with k.when(is_long):
            # Python runs signal handlers only on its main thread.
            thread = call("PyThread_get_thread_ident", returns=_THREAD_ID_DTYPE)
            with k.when(thread == attach(symbol(_MAIN_THREAD), _THREAD_ID_DTYPE)[0]):
                self._deadline.set(now() + _NANOSECONDS_BETWEEN_POLLS)

    def poll(self) -> None:
        """The function returns `RAISED` here if a handler raises."""
        with k.when(self._deadline.get() != 0):
            with k.when(now() >= self._deadline.get()):
                gil_state = call("PyGILState_Ensure", returns="int32")
                outcome = call("PyErr_CheckSignals", returns="int32")
                call("PyGILState_Release", gil_state)
                with k.when(outcome != 0):
                    leave(RAISED)
                self._deadline.set(now() + _NANOSECONDS_BETWEEN_POLLS)


def clock_address() -> int:
    return imports()[_CLOCK]


def now(clock: str | k.Expr = _CLOCK) -> k.Expr:
    """In nanoseconds. It needs no GIL. Code that lacks `imports` passes the `clock_address`."""
    if not _HAS_PUBLIC_CLOCK:
        return call(clock)
    time = k.allocate("int64", 1, "time")
    call(clock, address(time.buffer), returns="int32")
    return time[0]
