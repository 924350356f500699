"""What the ways of running a jitted function have in common: sealed, unsealed and undecorated."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from lanewise.frontends.numpy.arrays import TracedArray, copied
from lanewise.frontends.numpy.containers import map_tuples
from lanewise.frontends.numpy.interruptions import DeviceRefusalError, RefusalError
from lanewise.frontends.numpy.kinds import is_tensor_kind, is_traceable
from lanewise.frontends.numpy.programs import SizedExecutable
from lanewise.frontends.numpy.trace import Break, Trace, active
from lanewise.runtime.arrays import readable
from lanewise.runtime.devices import CPU, Device, device_of


class NumpyCall(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    @property
    def values(self) -> tuple[Any, ...]:
        return (*self.arguments, *self.keywords.values())

    def devices(self) -> set[Device]:
        """Those of the arguments that are arrays."""
        return {
            device_of(readable(value, "an argument"))
            for value in self.values
            if is_traceable(value)
        }

    def mapped(self, convert: Callable[[Any], Any]) -> NumpyCall:
        """With each argument converted, and each item of one that is a tuple."""
        keywords = {name: map_tuples(convert, value) for name, value in self.keywords.items()}
        return NumpyCall(self.function, map_tuples(convert, self.arguments), keywords)

    def run(self) -> Any:
        return self.function(*self.arguments, **self.keywords)


class Report(NamedTuple):
    result: Any
    programs: Sequence[SizedExecutable] = ()
    breaks: Sequence[Break] = ()
    objection: str = ""  # Why the function runs on every call, if it does.


@contextmanager
def tracing(trace: Trace | None) -> Iterator[None]:
    token = active.set(trace)
    try:
        yield
    finally:
        active.reset(token)


def run_undecorated(call: NumpyCall, reason: str, forbids_breaks: str, *, is_dry: bool) -> Report:
    if forbids_breaks:
        raise RefusalError(f"{forbids_breaks}, but the function must run undecorated: {reason}")
    return Report(None if is_dry else call.run(), objection=f"it runs undecorated, since {reason}")


def check_devices(trace: Trace, call: NumpyCall) -> None:
    if trace.device != CPU and CPU in call.devices():
        raise DeviceRefusalError(
            f"the arguments are on {trace.device} and {CPU}, but must be on one device: "
            "move them with lw.to_device"
        )


def returnable(value: Any) -> Any:
    """Copies a view that cannot be made. A device has none, and torch has no negative strides."""
    if type(value) is TracedArray and value._counted is not None:
        return value._counted
    if type(value) is not TracedArray or not value._steps:
        return value
    is_reversed_tensor = is_tensor_kind(value._kind) and min(value._strides, default=0) < 0
    return copied(value) if is_reversed_tensor or value._buffer.trace.device != CPU else value
