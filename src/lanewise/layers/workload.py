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
from lanewise.layers.staging import StagedArray
from lanewise.layers.tensors import Tensor, TensorInfo
from lanewise.ops.spread import Spread
from lanewise.runtime.devices import CPU, device_of
from lanewise.runtime.entry import OVERLAP, READ_ONLY
from lanewise.runtime.float_mode import default_float_mode
from lanewise.runtime.gpu.backend import DeviceArray

if TYPE_CHECKING:
    from lanewise.layers.layer import Layer

Call = Callable[[], Any]  # It gives a status, which is 0 or None for success.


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
        self._strides = [info.strides for info in infos]
        self.plan = self._plan_for(infos)

    def _plan_for(self, infos: Sequence[TensorInfo]) -> Plan:
        launch, device = self._compiled.launch, self._backend.device
        padded_step = getattr(self.layer.operator(infos[0], infos[1:]), "step", 0)
        if launch is None:
            return Plan(padded_step or 1, shares_row=False, description=self.backend)
        algorithm = launch.recipe.plan
        if isinstance(algorithm, Spread):
            lanes, shares_row = algorithm.lanes, algorithm.width > 1
        elif device == CPU:
            element_bytes = max(infos[0].geometry.dtype.bytes, 4)
            lanes, shares_row = device.target.vector_bytes // element_bytes, False
        else:
            lanes, shares_row = 1, True
        return Plan(padded_step or lanes, shares_row, str(algorithm))

    def rebind(self) -> None:
        """A tensor calls this when it gets memory."""
        self._call: Call = self._refuse
        if not all(tensor.is_allocated for tensor in self._tensors):
            return
        if [tensor.info.strides for tensor in self._tensors] != self._strides:
            self._compile([tensor.info for tensor in self._tensors])
        memories, device = [tensor.memory for tensor in self._tensors], self._backend.device
        staged = {
            number: StagedArray(memory, device)
            for number, memory in enumerate(memories)
            if device_of(memory) != device
        }
        arrays = [
            staged[number].array if number in staged else memory
            for number, memory in enumerate(memories)
        ]
        if status := self._misuse(memories[1:], arrays):
            self._call = lambda: status
            return
        call: Call = partial(self._compiled.function, *arrays)
        if staged:
            source = staged.pop(0, None)
            call = _staged(call, source, list(staged.values()))
        self._call = call

    def _misuse(self, results: Sequence[Any], arrays: Sequence[Any]) -> int:
        """The status of what only a CPU kernel would notice by itself, or 0."""
        if any(isinstance(result, np.ndarray) and not result.flags.writeable for result in results):
            return READ_ONLY
        source, *others = arrays
        is_in_place = len(others) == 1 and self._tensors[0] is self._tensors[1]
        if isinstance(source, DeviceArray) and not is_in_place:
            return OVERLAP if any(map(source.overlaps, others)) else 0
        return 0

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
        if status and status > 0 and self._compiled.error:
            raise self._compiled.error(status)
        if status:
            raise ArgumentError(_FAILURES.get(status, f"{self.name} failed with status {status}"))
        if profilers:
            self._backend.device.sync()
            event = profiler.Event(self.name, self.backend, time.perf_counter() - start)
            for active in profilers:
                active.events.append(event)

    def __repr__(self) -> str:
        return f"Workload({self.layer} on {self.backend})"


def _staged(call: Call, source: StagedArray | None, results: Sequence[StagedArray]) -> Call:
    """The call, between the copies to and from the workload's device."""
    # A device's result is written back whole, so what lies in its gaps is fetched too.
    with_gaps = [result for result in results if getattr(result.original, "has_gaps", False)]
    fetched = [source, *with_gaps] if source else with_gaps

    def run() -> Any:
        for array in fetched:
            array.fetch()
        if status := call():
            return status
        for result in results:
            result.deliver()
        return 0

    return run


_FAILURES = {
    READ_ONLY: "a result's memory is read-only, but must be writable",
    OVERLAP: "a result's memory overlaps another tensor's, but must be apart from it",
}
