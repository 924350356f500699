"""A configured layer, bound to its tensors."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.ir.errors import ArgumentError, Error
from lanewise.layers.backends import Backend, Compiled
from lanewise.layers.description import Description, Infos
from lanewise.layers.memory import MemoryManager
from lanewise.layers.plans import Plan, plan_of
from lanewise.layers.profiler import Event, active_profilers
from lanewise.layers.staging import StagedArray, between_copies
from lanewise.layers.tensors import Tensor
from lanewise.runtime.devices import device_of
from lanewise.runtime.entry import OVERLAP, READ_ONLY
from lanewise.runtime.float_mode import default_float_mode
from lanewise.runtime.gpu.backend import DeviceArray

_FAILURES = {
    READ_ONLY: "a result's memory is read-only, but must be writable",
    OVERLAP: "a result's memory overlaps another tensor's, but must be apart from it",
}


class Workload:
    """What `configure` gives. All that a run needs is made ready as its tensors get memory."""

    def __init__(
        self,
        layer: Description,
        backend: Backend,
        memory: MemoryManager,
        tensors: Sequence[Tensor],
        infos: Infos,
        name: str,
    ) -> None:
        self.layer = layer
        self.backend = backend.name
        self.memory = memory
        self.name = name
        self._backend = backend
        self._tensors = tensors
        self._first_result = len(layer.inputs)
        self._compile(infos)  # This comes first, so that a failure leaves the tensors as they were.
        for tensor, info in zip(tensors, infos, strict=True):
            padding = max(info.padding, tensor.info.padding)  # One tensor may be in two places.
            vars(tensor.info).update(vars(info), padding=padding)
            tensor.device = backend.device
            tensor.workloads.add(self)
        self.rebind()

    @default_float_mode()
    def _compile(self, infos: Infos) -> None:
        compiled = self._backend.compile(self.layer, infos, self.memory)
        self._compiled = compiled if isinstance(compiled, Compiled) else Compiled(compiled)
        self._strides = [info.strides for info in infos]
        self._plan: Plan | None = None

    @property
    def plan(self) -> Plan:
        """What its kernels do. They are traced again for this, so it waits until it is asked."""
        if self._plan is None:
            self._plan = self._read_plan()
        return self._plan

    @default_float_mode()
    def _read_plan(self) -> Plan:
        if self._compiled.executable is not None:
            return plan_of(self._compiled.executable, self._first_result)
        sources = [tensor.info for tensor in self._tensors[: self._first_result]]
        return Plan(self.layer.read_step(sources), shares_row=False, description=self.backend)

    def rebind(self) -> None:
        """A tensor calls this when it gets memory."""
        # The call gives a status, which is 0 or None for success.
        self._call: Callable[[], Any] = self._refuse
        if not all(tensor.is_allocated for tensor in self._tensors):
            return
        if [tensor.info.strides for tensor in self._tensors] != self._strides:
            self._compile([tensor.info for tensor in self._tensors])
        device = self._backend.device
        arrays: list[Any] = []
        staged_sources: list[StagedArray] = []
        staged_results: list[StagedArray] = []
        for position, tensor in enumerate(self._tensors):
            if device_of(tensor.memory) == device:
                arrays.append(tensor.memory)
                continue
            staged = StagedArray(tensor.memory, device)
            arrays.append(staged.array)
            if position < self._first_result:
                staged_sources.append(staged)
            else:
                staged_results.append(staged)
        if status := self._check_memory(arrays):
            self._call = lambda: status
            return
        self._call = partial(self._compiled.function, *arrays)
        if staged_sources or staged_results:
            self._call = between_copies(self._call, staged_sources, staged_results)

    def _check_memory(self, arrays: Sequence[Any]) -> int:
        """`READ_ONLY`, `OVERLAP` or 0. A CPU kernel checks these itself, but a GPU's cannot."""
        for tensor in self._tensors[self._first_result :]:
            if isinstance(tensor.memory, np.ndarray) and not tensor.memory.flags.writeable:
                return READ_ONLY
        for position in range(self._first_result, len(arrays)):
            result = arrays[position]
            for earlier in range(position):
                # Only a layer that runs in place can have been given one tensor twice.
                is_in_place = self._tensors[earlier] is self._tensors[position]
                can_overlap = isinstance(result, DeviceArray) and not is_in_place
                if can_overlap and result.overlaps(arrays[earlier]):
                    return OVERLAP
        return 0

    def _refuse(self) -> None:
        for name, tensor in zip(self.layer.tensor_names, self._tensors, strict=True):
            if not tensor.is_allocated:
                raise Error(f"{name} is not allocated: call its allocate() or import_memory()")

    def run(self) -> None:
        """On a GPU it does not wait, unless a result is in the host's memory."""
        if profilers := active_profilers.get():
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
            event = Event(self.name, self.backend, time.perf_counter() - start)
            for profiler in profilers:
                profiler.events.append(event)

    def __repr__(self) -> str:
        return f"Workload({self.layer} on {self.backend})"
