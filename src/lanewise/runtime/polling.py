"""Generates the code by which a long call notices Ctrl-C. `runtime.signals` has its imports."""

from __future__ import annotations

import ctypes

from lanewise import kernel as k
from lanewise.ir.memory import address, symbol
from lanewise.ir.statements import Function
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import tracing
from lanewise.runtime.entry import RAISED
from lanewise.runtime.signals import MAIN_THREAD
from lanewise.runtime.support import CLOCK, HAS_PUBLIC_CLOCK, PYTHON_CLOCK

# Taking the GIL from a busy thread costs up to 5 ms, so it must be rare.
_NANOSECONDS_BETWEEN_POLLS = 50_000_000
_THREAD_ID_DTYPE = f"uint{8 * ctypes.sizeof(ctypes.c_ulong)}"


class SignalPoller:
    """Emits polls into the function that is being traced, which `runtime.entry` must call."""

    def __init__(self, is_long: k.Expr) -> None:
        """A call that is not long never reads the clock."""
        self._deadline = k.Variable(0, "deadline")  # It stays 0 in a call that never polls.
        with k.when(is_long):
            # Python runs signal handlers only on its main thread.
            thread = call("PyThread_get_thread_ident", returns=_THREAD_ID_DTYPE)
            with k.when(thread == attach(symbol(MAIN_THREAD), _THREAD_ID_DTYPE)[0]):
                self._deadline.set(call(CLOCK) + _NANOSECONDS_BETWEEN_POLLS)

    def poll(self) -> None:
        """The function returns `RAISED` here if a handler raises."""
        with k.when(self._deadline.get() != 0):
            with k.when(call(CLOCK) >= self._deadline.get()):
                gil_state = call("PyGILState_Ensure", returns="int32")
                outcome = call("PyErr_CheckSignals", returns="int32")
                call("PyGILState_Release", gil_state)
                with k.when(outcome != 0):
                    leave(RAISED)
                self._deadline.set(call(CLOCK) + _NANOSECONDS_BETWEEN_POLLS)


def clock_function() -> Function:
    """It gives nanoseconds and needs no GIL. Python's own clock differs between its versions."""
    with tracing() as trace:
        if HAS_PUBLIC_CLOCK:
            time = k.allocate("int64", 1, "time")
            call(PYTHON_CLOCK, address(time.buffer), returns="int32")
            leave(time[0])
        else:
            leave(call(PYTHON_CLOCK))
    return trace.function(CLOCK)
