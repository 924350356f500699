"""NVIDIA GPUs, through the driver's API. Work goes to the primary context, as torch's does."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from lanewise.codegen.targets import Target, nvidia_target
from lanewise.ir.errors import Error
from lanewise.runtime.gpu.backend import Batch, Driver, GridLaunch, OnFirstUse, Queue
from lanewise.runtime.gpu.compilers import compile_offline, nvrtc_version
from lanewise.runtime.gpu.cuda_calls import CudaBatch, LoadedKernel, checked
from lanewise.runtime.gpu.foreign import ForeignMemory

_KEPT_BYTES = 1 << 30  # That the pool holds on to.
_DROPPED_TABLE_BYTES = 32 << 20  # That may wait to be freed.
_LEAST_TABLE_BYTES = 4 << 10  # This bounds how many those can be.
_ALIGNMENT = 256  # The driver's own.


def backends() -> list[Driver]:
    checked(driver.cuInit, 0)
    version, needed = checked(driver.cuDriverGetVersion), driver.CUDA_VERSION // 1000
    if version // 1000 < needed:
        raise Error(
            f"the driver is for CUDA {version // 1000}.{version % 1000 // 10}, but cuda-bindings "
            f"is for CUDA {needed}: update the driver, or for CUDA 12 "
            "pip install 'cuda-bindings[all]<13'"
        )
    return list(map(Cuda, range(checked(driver.cuDeviceGetCount))))


class _Table(NamedTuple):
    address: int
    size: int


class Cuda(Driver):
    kind, dlpack_type = "cuda", 2

    def __init__(self, number: int) -> None:
        self._device = checked(driver.cuDeviceGet, number)
        major = self._attribute("COMPUTE_CAPABILITY_MAJOR")
        minor = self._attribute("COMPUTE_CAPABILITY_MINOR")
        shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        super().__init__(number, nvidia_target("cuda", f"sm_{major}{minor}", shared_bytes))
        # Some virtual GPUs have no pools, and neither does Windows' TCC driver.
        self._has_pools = bool(self._attribute("MEMORY_POOLS_SUPPORTED"))
        self._context = OnFirstUse(self, self._retain_context)
        self._pool = OnFirstUse(self, self._create_pool)
        self._table_stream = OnFirstUse(self, self._create_stream)
        self._dropped_tables: deque[_Table] = deque()

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(driver.cuDeviceGetAttribute, attribute, self._device))

    def _retain_context(self) -> Any:
        return checked(driver.cuDevicePrimaryCtxRetain, self._device)

    def _create_pool(self) -> Any:
        """Other libraries share the device's default pool, so its settings are not ours to set."""
        properties = driver.CUmemPoolProps()
        properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.number
        pool = self._here(driver.cuMemPoolCreate, properties)
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        self._here(driver.cuMemPoolSetAttribute, pool, threshold, driver.cuuint64_t(_KEPT_BYTES))
        return pool

    def _create_stream(self) -> int:
        """A stream that does not wait for the default one."""
        return int(self._here(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def _here(self, function: Any, *arguments: Any) -> Any:
        """The thread's own context comes back afterwards, since it is torch's current device."""
        checked(driver.cuCtxPushCurrent, self._context())
        try:
            return checked(function, *arguments)
        finally:
            driver.cuCtxPopCurrent()

    def compiler_version(self, target: Target) -> str:
        return nvrtc_version() if target.architecture == "cuda" else ""

    def compile(self, source: str, target: Target) -> bytes:
        return compile_offline(source, target)

    def load(self, binary: bytes, shared_bytes: Mapping[str, int]) -> list[Any]:
        module, kernels = self._here(driver.cuModuleLoadData, binary), []
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        for name, size in shared_bytes.items():
            function = self._here(driver.cuModuleGetFunction, module, name.encode())
            self._here(driver.cuFuncSetAttribute, function, limit, size)
            kernels.append(LoadedKernel(function, size))
        return kernels

    def batch(self, launches: Sequence[GridLaunch]) -> Batch:
        return CudaBatch(self, self._context, launches)

    def allocate(self, size: int, stream: int) -> Any:
        memory = ForeignMemory(self._reserve(size, stream), None)
        self.on_drop(memory, self._free, memory.address, stream)
        return memory

    def allocate_scratch(self, queue: Queue, sizes: Sequence[int]) -> list[Any]:
        """They are cut from one block."""
        *starts, total = itertools.accumulate([x + -x % _ALIGNMENT for x in sizes], initial=0)
        block = queue.allocate(total)
        return [ForeignMemory(block.address + start, block) for start in starts]

    def _reserve(self, size: int, stream: int) -> int:
        if self._has_pools:
            return int(self._here(driver.cuMemAllocFromPoolAsync, size, self._pool(), stream))
        return int(self._here(driver.cuMemAlloc, size))

    def _free(self, address: int, stream: int) -> None:
        if self._has_pools:
            self._here(driver.cuMemFreeAsync, address, stream)
        else:
            # cuMemFree does not promise to wait for the kernels that read it.
            self.wait_for(stream)
            self._here(driver.cuMemFree, address)

    def upload_table(self, table: NDArray[Any]) -> Any:
        """The copy has a stream to itself, so that waiting for it waits for no kernel."""
        self._free_dropped_tables()
        stream, data = self._table_stream(), np.ascontiguousarray(table)
        size = max(data.nbytes, _LEAST_TABLE_BYTES)
        memory = ForeignMemory(self._reserve(size, stream), None)
        self.on_drop(memory, self._dropped_tables.append, _Table(memory.address, size))
        if data.size:
            self.write(memory, data, stream)
        self.wait_for(stream)
        return memory

    def _free_dropped_tables(self) -> None:
        """Any stream may still be reading one, so many share one wait for the whole device."""
        tables = []
        with suppress(IndexError):  # Another thread may be emptying the queue too.
            while True:
                tables.append(self._dropped_tables.popleft())
        if sum(table.size for table in tables) < _DROPPED_TABLE_BYTES:
            self._dropped_tables.extend(tables)
            return
        self.wait()
        for table in tables:
            self._free(table.address, self._table_stream())

    def write(self, memory: Any, data: NDArray[Any], stream: int) -> None:
        # From pageable memory, the driver has taken the data by the time that this returns.
        self._here(driver.cuMemcpyHtoDAsync, memory.address, data.ctypes.data, data.nbytes, stream)

    def read(self, memory: Any, start: int, data: NDArray[Any], stream: int) -> None:
        source = memory.address + start
        self._here(driver.cuMemcpyDtoHAsync, data.ctypes.data, source, data.nbytes, stream)
        self.wait_for(stream)

    def address(self, memory: Any) -> int:
        return int(memory.address)

    def wait(self) -> None:
        self._here(driver.cuCtxSynchronize)

    def wait_for(self, stream: int) -> None:
        self._here(driver.cuStreamSynchronize, stream)

    def order(self, first: int, then: int) -> None:
        if first != then:
            event = self._here(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            self._here(driver.cuEventRecord, event, first)
            self._here(driver.cuStreamWaitEvent, then, event, 0)
            self._here(driver.cuEventDestroy, event)
