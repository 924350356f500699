"""A configured layer, bound to its tensors."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise.ir.errors import ArgumentError, Error
from lanewise.layers import profiler
from lanewise.layers.backends import Backend, Compiled
from lanewise.layers.memory import MemoryManager
from lanewise.layers.staging import Twin
from lanewise.layers.tensors import Tensor, TensorInfo
from lanewise.ops.spread import Spread
from lanewise.runtime.arrays import place_of
from lanewise.runtime.devices import CPU
from lanewise.runtime.entry import OVERLAP, READ_ONLY
from lanewise.runtime.float_mode import default_float_mode
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.host import host_target

if TYPE_CHECKING:
    from lanewise.layers.layer import Layer


class Plan(NamedTuple):
    vector_width: int  # Elements of the source that are read at a time.
    shares_row: bool  # Whether the threads of a work-group share each row.
    description: str


class Workload:
    """What `configure` gives. All that a run needs is made ready as its tensors get memory."""

    def __init__(
        self,
        layer: Layer,
        backend: Backend,
        memory: MemoryManager,
        tensors: Sequence[Tensor],
        infos: Sequence[TensorInfo],
        name: str,
    ) -> None:
        self.layer, self.backend, self.memory, self.name = layer, backend.name, memory, name
        self._backend, self._tensors = backend, tensors
        self._compile(infos)  # First, so that a failure leaves the tensors as they were.
        for tensor, info in zip(tensors, infos, strict=True):
            padding = max(info.padding, tensor.info.padding)  # One tensor may be in two places.
            vars(tensor.info).update(vars(info), padding=padding)
            tensor.device = backend.device
            tensor.workloads.add(self)
        self.rebind()

    @default_float_mode()
    def _compile(self, infos: Sequence[TensorInfo]) -> None:
        made = self._backend.compile(self.layer, infos, self.memory)
        self._compiled = made if isinstance(made, Compiled) else Compiled(made)
        self._strides, launch = [each.strides for each in infos], self._compiled.launch
        chosen, step = (
            launch and launch.recipe.plan,
            getattr(self.layer.operator(infos[0], infos[1:]), "step", 0),
        )
        if isinstance(chosen, Spread):
            self.plan = Plan(step or chosen.lanes, chosen.width > 1, str(chosen))
        else:
            is_cpu = launch is not None and self._backend.device == CPU
            lanes = (
                host_target().vector_bytes // max(infos[0].geometry.dtype.bytes, 4) if is_cpu else 1
            )
            self.plan = Plan(
                step or lanes, launch is not None and not is_cpu, str(chosen or self.backend)
            )

    def rebind(self) -> None:
        """A tensor calls this when it gets memory."""
        self._call: Callable[[], Any] = self._refuse
        if not all(each.is_allocated for each in self._tensors):
            return
        if [each.info.strides for each in self._tensors] != self._strides:
            self._compile([each.info for each in self._tensors])
        memories, device = [each.memory for each in self._tensors], self._backend.device
        twins = [None if place_of(each) == str(device) else Twin(each, device) for each in memories]
        arrays = [twin.array if twin else own for twin, own in zip(twins, memories, strict=True)]
        call = partial(self._compiled.function, *arrays)
        # A device's result is written back whole, so what lies in its gaps is fetched too.
        fetches = [
            twin.fetch
            for at, twin in enumerate(twins)
            if twin and (not at or getattr(twin.original, "has_gaps", False))
        ]
        steps: list[Callable[[], Any]] = [
            *fetches,
            call,
            *(twin.deliver for twin in twins[1:] if twin),
        ]
        self._call = (
            call if len(steps) == 1 else lambda: next(filter(None, (step() for step in steps)), 0)
        )
        if any(isinstance(each, np.ndarray) and not each.flags.writeable for each in memories[1:]):
            self._call = lambda: READ_ONLY
        elif isinstance(first := arrays[0], DeviceArray):
            is_in_place = self._tensors[0] is self._tensors[1] and len(arrays) == 2
            if any(map(first.overlaps, arrays[1 + is_in_place :])):
                self._call = lambda: OVERLAP

    def _refuse(self) -> None:
        for name, tensor in zip(("src", *self.layer.outputs), self._tensors, strict=True):
            if not tensor.is_allocated:
                raise Error(f"{name} is not allocated: call its allocate() or import_memory()")

    def run(self) -> None:
        """On a GPU it does not wait, unless a result is in the host's memory."""
        if profilers := profiler.active.get():
            self._backend.device.sync()
            start = time.perf_counter()
        with self.memory.lock:
            status = self._call()
        if status and status > 0 and self._compiled.kernel:
            raise self._compiled.kernel.error(status)
        if status:
            raise ArgumentError(_FAILURES.get(status, f"{self.name} failed with status {status}"))
        if profilers:
            self._backend.device.sync()
            for each in profilers:
                each.events.append(
                    profiler.Event(self.name, self.backend, time.perf_counter() - start)
                )

    def __repr__(self) -> str:
        return f"Workload({self.layer} on {self.backend})"


_FAILURES = {
    READ_ONLY: "a result's memory is read-only, but must be writable",
    OVERLAP: "a result's memory overlaps another tensor's, but must be apart from it",
}
