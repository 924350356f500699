"""A traced function, ready to run: its launches, and the memory between them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from lanewise.codegen.targets import Target
from lanewise.fusion.planning import Task, plan
from lanewise.fusion.terms import Storage, Term
from lanewise.ir.caching import cached_attribute
from lanewise.ops.launch import Launch
from lanewise.runtime.arrays import Host
from lanewise.runtime.entry import Span
from lanewise.runtime.float_mode import default_float_mode
from lanewise.runtime.gpu.backend import Backend
from lanewise.runtime.kernels import Kernel

# Memory that is fresh from the system costs a fault for each page, so a few buffers are kept.
_SPARE_BYTES = 16 << 20
_spare: deque[Host] = deque(maxlen=4)


def _buffer(size: int) -> Host:
    with suppress(IndexError):
        if len(buffer := _spare.pop()) >= size:
            return buffer
    return np.empty(size, np.uint8)


class Stage(NamedTuple):
    task: Task
    launch: Launch
    storages: list[Storage]


class Program:
    @default_float_mode()
    def __init__(
        self, results: Sequence[Term], target: Target, backend: Backend | None = None
    ) -> None:
        self.backend = backend
        tasks, outputs = plan(results)
        self.target, self.outputs = target, {each.windows[0].storage: each for each in outputs}
        self.stages = list(map(self._stage, tasks))
        self.sizes: list[int] = []  # Of the buffers that hold intermediate results, in bytes.
        self.buffers: dict[Storage, int] = {}
        self._share_buffers()

    def _stage(self, task: Task) -> Stage:
        arrays = list(task.arrays())
        storages = [storage for _, behind in arrays for storage in behind]
        launch = task.step.operator.launch([geometry for geometry, _ in arrays], self.target)
        # What it writes is fresh, so the entry has no overlap to look for.
        return Stage(task, launch._replace(spans=(Span(0, 0, False),) * len(storages)), storages)

    def _share_buffers(self) -> None:
        """A buffer serves again once the last reader of what it holds has run."""
        last = {each: stage.task for stage in self.stages for each in stage.storages}
        free: list[int] = []
        for task, _, storages in self.stages:
            passing = [
                each for each in dict.fromkeys(storages) if each.step and each not in self.outputs
            ]
            for storage in (each for each in passing if each not in self.buffers):
                size = storage.geometry.size * storage.geometry.numpy.itemsize
                if not free:
                    free.append(len(self.sizes))
                    self.sizes.append(0)
                chosen = self.buffers[storage] = min(
                    free, key=lambda at: abs(self.sizes[at] - size)
                )
                free.remove(chosen)
                self.sizes[chosen] = max(self.sizes[chosen], size)
            free += [self.buffers[each] for each in passing if last[each] is task]

    @cached_attribute
    @default_float_mode()
    def _calls(self) -> list[tuple[Any, Callable[..., Any], list[int]]]:
        """Each takes its arrays from one list: the call's own, the outputs, then the buffers."""
        places = {storage: at - len(self.sizes) for storage, at in self.buffers.items()}
        first = -len(self.sizes) - len(self.outputs)
        places |= {each: at for at, each in enumerate(self.outputs, first)}

        def bound(launch: Launch) -> tuple[Kernel | None, Callable[..., Any]]:
            return (
                (None, launch.bind_on(self.backend)) if self.backend else launch.bind(self.target)
            )

        return [
            (*bound(launch), [places.get(each, each.number) for each in storages])
            for _, launch, storages in self.stages
        ]

    @cached_attribute
    def _allocators(self) -> list[Callable[[], Host]]:
        return [term.geometry.allocator() for term in self.outputs.values()]

    def _run_on_device(self, inputs: list[Any]) -> list[Any]:
        from lanewise.runtime.gpu.queues import common_queue

        with common_queue({f"array {at}": each for at, each in enumerate(inputs, 1)}) as queue:
            outputs = [term.geometry.on(queue) for term in self.outputs.values()]
            arrays = (
                inputs + outputs + [queue.empty((size,), np.dtype("u1")) for size in self.sizes]
            )
            for _, native, places in self._calls:
                native(queue, [arrays[at] for at in places])
            return outputs

    def run(self, inputs: list[Any]) -> list[Any]:
        if self.backend:
            return self._run_on_device(inputs)
        outputs = [allocate() for allocate in self._allocators]
        buffers = list(map(_buffer, self.sizes))
        arrays = inputs + outputs + buffers
        for kernel, native, places in self._calls:
            if status := native(*[arrays[at] for at in places]):
                raise kernel.error(status)
        _spare.extend(each for each in reversed(buffers) if len(each) <= _SPARE_BYTES)
        return outputs

    def __str__(self) -> str:
        lines = [
            f"kernel {number}, {task.step.name}: {launch.recipe.plan}{task}"
            for number, (task, launch, _) in enumerate(self.stages, 1)
        ]
        sizes = " and ".join(f"{size:,}" for size in self.sizes)
        return "\n".join([*lines, f"temporaries: {sizes} bytes" if sizes else "no temporaries"])
