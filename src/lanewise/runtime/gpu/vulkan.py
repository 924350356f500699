"""Vulkan devices, through wgpu. On a system without Vulkan, Metal's or Direct3D's stand in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import wgpu
from numpy.typing import NDArray

from lanewise.codegen.targets import Target, gpu_target
from lanewise.ir.errors import Error
from lanewise.kernel.trace import Group
from lanewise.runtime.gpu.backend import Batch, Driver, GridLaunch, OnFirstUse

_USAGE = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC | wgpu.BufferUsage.COPY_DST
_KINDS = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")  # From the best.
_SAFE_THREADS, _SHARED_BYTES = 256, 64 << 10


def backends() -> list[Driver]:
    """Indices are 64-bit, so an adapter needs that type."""
    adapters = wgpu.gpu.enumerate_adapters_sync()
    found = [adapter for adapter in adapters if "shader-int64" in adapter.features]
    found = [adapter for adapter in found if adapter.info["backend_type"] == "Vulkan"] or found
    found.sort(key=lambda adapter: _KINDS.index(adapter.info["adapter_type"]))
    return [Vulkan(number, adapter) for number, adapter in enumerate(found)]


class _Dispatch(NamedTuple):
    """A launch's blocks lie in rows, since one dimension holds too few."""

    layout: Any
    scalars: Any  # A uniform buffer.
    columns: int
    rows: int


class Vulkan(Driver):
    kind, dlpack_type = "vulkan", 7

    def __init__(self, number: int, adapter: Any) -> None:
        self._adapter, self._limits = adapter, adapter.limits
        threads = min(self._limits["max-compute-invocations-per-workgroup"], _SAFE_THREADS)
        shared_bytes = min(self._limits["max-compute-workgroup-storage-size"], _SHARED_BYTES)
        arrays = self._limits["max-storage-buffers-per-shader-stage"]
        group = Group(threads, shared_bytes, arrays=arrays)
        features = ["float64"] * ("shader-f64" in adapter.features)
        features += ["loop-limit"] * adapter.info["device"].startswith("llvmpipe")
        model = f"{adapter.info['device']} {adapter.info['description']}"
        super().__init__(number, gpu_target("vulkan", model, group, *features))
        sizes = ("max-buffer-size", "max-storage-buffer-binding-size")
        self.largest_array = min(self._limits[name] for name in sizes) & -4
        self._device = OnFirstUse(self, self._open)

    def _open(self) -> Any:
        features = {"shader-int64", "shader-f64"} & self._adapter.features
        return self._adapter.request_device_sync(required_features=[*features])

    def compile(self, source: str, target: Target) -> bytes:
        """wgpu takes only source. The driver keeps its own cache."""
        return source.encode()

    def load(self, binary: bytes, shared_bytes: Mapping[str, int]) -> list[Any]:
        module = self._device().create_shader_module(code=binary.decode())
        stages = ({"module": module, "entry_point": name} for name in shared_bytes)
        return [
            self._device().create_compute_pipeline(layout="auto", compute=stage) for stage in stages
        ]

    def batch(self, launches: Sequence[GridLaunch]) -> Batch:
        dispatches = list(map(self._dispatch, launches))

        def submit(memories: Sequence[Any], stream: int) -> None:
            device = self._device()
            encoder = device.create_command_encoder()
            work = encoder.begin_compute_pass()
            for launch, dispatch in zip(launches, dispatches, strict=True):
                buffers = enumerate([*launch.memories(memories), dispatch.scalars])
                entries = [{"binding": n, "resource": {"buffer": buffer}} for n, buffer in buffers]
                group = device.create_bind_group(layout=dispatch.layout, entries=entries)
                work.set_pipeline(launch.kernel)
                work.set_bind_group(0, group)
                work.dispatch_workgroups(dispatch.columns, dispatch.rows)
            work.end()
            device.queue.submit([encoder.finish()])

        return submit

    def _dispatch(self, launch: GridLaunch) -> _Dispatch:
        most, blocks = self._limits["max-compute-workgroups-per-dimension"], launch.blocks
        if (rows := -(-blocks // most)) > most or blocks >> 31:
            raise Error(f"a launch has {blocks:,} blocks, which is too many for {self}")
        words = [np.array([0, blocks], np.uint32), *launch.scalars]
        scalars = self._device().create_buffer_with_data(
            data=b"".join(word.tobytes().ljust(8, b"\0") for word in words) + bytes(8),
            usage=wgpu.BufferUsage.UNIFORM,
        )
        return _Dispatch(launch.kernel.get_bind_group_layout(0), scalars, -(-blocks // rows), rows)

    def allocate(self, size: int, stream: int) -> Any:
        """wgpu pools the memory. A buffer holds whole words, of the widest type."""
        message = f"{self} cannot allocate {size:,} bytes"
        if size > self.largest_array:
            raise MemoryError(f"{message}: its limit for one array is {self.largest_array:,}")
        try:
            return self._device().create_buffer(size=max(size + -size % 4, 8), usage=_USAGE)
        except wgpu.GPUError as error:
            raise MemoryError(f"{message}: {error}") from None

    def write(self, memory: Any, data: NDArray[Any], stream: int) -> None:
        whole = np.pad(data, (0, spare)) if (spare := -len(data) % 4) else data
        self._device().queue.write_buffer(memory, 0, whole)

    def read(self, memory: Any, start: int, data: NDArray[Any], stream: int) -> None:
        size = start + len(data)
        words = self._device().queue.read_buffer(memory, 0, size + -size % 4)
        data[:] = np.frombuffer(words, np.uint8)[start:size]

    def address(self, memory: Any) -> int:
        raise BufferError(f"an array on {self} cannot be shared: copy it with .numpy()")

    def wait(self) -> None:
        self._device().queue.on_submitted_work_done_sync()
