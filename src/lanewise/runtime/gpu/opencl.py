"""OpenCL devices, through pyopencl."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.tools import ImmediateAllocator, MemoryPool

from lanewise.codegen.targets import C_FEATURES, Target, gpu_target
from lanewise.kernel.trace import Group
from lanewise.runtime.gpu.backend import Batch, Driver, GridLaunch, OnFirstUse

# A kernel that needs many registers may be refused a larger group, whatever the device reports.
_SAFE_THREADS = 256
_SHARED_BYTES, _RESERVED_BYTES = 64 << 10, 64


def backends() -> list[Driver]:
    """GPUs come first."""
    found = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    found.sort(key=lambda device: not device.type & cl.device_type.GPU)
    return [OpenCl(number, device) for number, device in enumerate(found)]


class OpenCl(Driver):
    kind, dlpack_type = "opencl", 4

    def __init__(self, number: int, device: Any) -> None:
        threads = min(device.max_work_group_size, device.max_work_item_sizes[0], _SAFE_THREADS)
        group = Group(threads, min(device.local_mem_size - _RESERVED_BYTES, _SHARED_BYTES))
        features = [*C_FEATURES, *["float64"] * ("cl_khr_fp64" in device.extensions)]
        model = f"{device.name.strip()} {device.driver_version}"
        super().__init__(number, gpu_target("opencl", model, group, *features))
        self._device, self._lock = device, threading.Lock()
        self.largest_array = device.max_mem_alloc_size
        self._is_pocl = device.platform.name == "Portable Computing Language"
        self._commands = OnFirstUse(self, lambda: cl.CommandQueue(cl.Context([device])))
        self._pool = OnFirstUse(self, lambda: MemoryPool(ImmediateAllocator(self._commands())))

    def _built(self, *code: Any, optimises: bool = True) -> Any:
        options = ["-w"]
        if self._device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        if not optimises:
            options.append("-cl-opt-disable")
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return cl.Program(self._commands().context, *code).build(options, cache_dir=False)

    def compile(self, source: str, target: Target) -> bytes:
        # PoCL has a cache of its own. Asked for a binary, it would compile every kernel twice.
        return source.encode() if self._is_pocl else bytes(self._built(source).binaries[0])

    def load(self, binary: bytes, shared_bytes: Mapping[str, int]) -> list[Any]:
        if self._is_pocl:
            # Its optimiser miscompiles some kernels with barriers, which then crash or lose sums.
            program = self._built(binary.decode(), optimises=b"barrier(" not in binary)
        else:
            program = self._built([self._device], [binary])
        return [cl.Kernel(program, name) for name in shared_bytes]

    def batch(self, launches: Sequence[GridLaunch]) -> Batch:
        def enqueue(memories: Sequence[Any], stream: int) -> None:
            commands = self._commands()
            with self._lock:  # A kernel holds its arguments.
                for launch in launches:
                    kernel, blocks, threads, _, scalars = launch
                    for number, argument in enumerate([*launch.memories(memories), *scalars]):
                        kernel.set_arg(number, argument)
                    cl.enqueue_nd_range_kernel(commands, kernel, (blocks * threads,), (threads,))

        return enqueue

    def allocate(self, size: int, stream: int) -> Any:
        message = f"{self} cannot allocate {size:,} bytes"
        if size > (most := self.largest_array):
            raise MemoryError(f"{message}: its limit for one array is {most:,}")
        try:
            # The pool rounds a size up, which near the limit could pass it.
            return (
                self._pool().allocate(size)
                if 2 * size < most
                else ImmediateAllocator(self._commands())(size)
            )
        except (cl.MemoryError, cl.RuntimeError) as error:
            raise MemoryError(f"{message}: {error}") from None

    def write(self, memory: Any, data: NDArray[Any], stream: int) -> None:
        cl.enqueue_copy(self._commands(), memory, data)

    def read(self, memory: Any, start: int, data: NDArray[Any], stream: int) -> None:
        cl.enqueue_copy(self._commands(), data, memory, src_offset=start)

    def address(self, memory: Any) -> int:
        return int(memory.int_ptr)

    def wait(self) -> None:
        self._commands().finish()
