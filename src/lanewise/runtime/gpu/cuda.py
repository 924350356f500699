"""NVIDIA GPUs, through the driver's API. Work goes to the primary context, as torch's does."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from lanewise.codegen.targets import Target, nvidia_target
from lanewise.ir.errors import Error
from lanewise.runtime.gpu.backend import Backend
from lanewise.runtime.gpu.compilers import compile_offline
from lanewise.runtime.gpu.foreign import Memory

_KEPT_BYTES = 1 << 30  # That the pool holds on to.
_MOST_BLOCKS = 2**31 - 1


def _call(function: Any, *arguments: Any) -> Any:
    status, *results = function(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(f"the GPU is out of memory, in {function.__name__}")
    if status:
        raise Error(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None


def backends() -> list[Backend]:
    _call(driver.cuInit, 0)
    return list(map(Cuda, range(_call(driver.cuDeviceGetCount))))


class _Kernel(NamedTuple):
    function: Any
    shared_bytes: int


class Cuda(Backend):
    kind, dlpack_type = "cuda", 2

    def __init__(self, number: int) -> None:
        self._device = _call(driver.cuDeviceGet, number)
        major, minor, shared_bytes = (
            _call(
                driver.cuDeviceGetAttribute,
                getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"),
                self._device,
            )
            for name in (
                "COMPUTE_CAPABILITY_MAJOR",
                "COMPUTE_CAPABILITY_MINOR",
                "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
            )
        )
        super().__init__(number, nvidia_target("cuda", f"sm_{major}{minor}", shared_bytes))

    @functools.cached_property
    def _context(self) -> Any:
        context = _call(driver.cuDevicePrimaryCtxRetain, self._device)
        pool = _call(driver.cuDeviceGetDefaultMemPool, self._device)
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        _call(driver.cuMemPoolSetAttribute, pool, threshold, driver.cuuint64_t(_KEPT_BYTES))
        return context

    def _here(self, function: Any, *arguments: Any) -> Any:
        """The thread's own context comes back afterwards, since it is torch's current device."""
        _call(driver.cuCtxPushCurrent, self._context)
        try:
            return _call(function, *arguments)
        finally:
            driver.cuCtxPopCurrent()

    def compile(self, source: str, target: Target) -> bytes:
        return compile_offline(source, target)

    def load(self, binary: bytes, shared_bytes: Mapping[str, int]) -> list[Any]:
        module, kernels = self._here(driver.cuModuleLoadData, binary), []
        limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        for name, size in shared_bytes.items():
            function = self._here(driver.cuModuleGetFunction, module, name.encode())
            self._here(driver.cuFuncSetAttribute, function, limit, size)
            kernels.append(_Kernel(function, size))
        return kernels

    def launch(
        self, kernel: Any, blocks: int, threads: int, arguments: Sequence[Any], stream: int
    ) -> None:
        if blocks > _MOST_BLOCKS:
            raise Error(f"a launch has {blocks:,} blocks, but the limit is {_MOST_BLOCKS:,}")
        # Each argument takes a word, and the driver is given the address of each word.
        words = b"".join(
            each.address.to_bytes(8, "little")
            if type(each) is Memory
            else each.tobytes().ljust(8, b"\0")
            for each in arguments
        )
        values = np.frombuffer(words, np.uint64)
        places = np.arange(values.ctypes.data, values.ctypes.data + len(words), 8, dtype=np.uint64)
        sizes = blocks, 1, 1, threads, 1, 1, kernel.shared_bytes
        self._here(driver.cuLaunchKernel, kernel.function, *sizes, stream, places.ctypes.data, 0)

    def allocate(self, size: int, stream: int) -> Any:
        memory = Memory(int(self._here(driver.cuMemAllocAsync, size, stream)), None)
        release = weakref.finalize(
            memory, self._here, driver.cuMemFreeAsync, memory.address, stream
        )
        release.atexit = False
        return memory

    def write(self, memory: Any, data: NDArray[Any], stream: int) -> None:
        # From pageable memory, the driver has taken the data by the time that this returns.
        self._here(driver.cuMemcpyHtoDAsync, memory.address, data.ctypes.data, data.nbytes, stream)

    def read(self, memory: Any, start: int, data: NDArray[Any], stream: int) -> None:
        source = memory.address + start
        self._here(driver.cuMemcpyDtoHAsync, data.ctypes.data, source, data.nbytes, stream)
        self._here(driver.cuStreamSynchronize, stream)

    def address(self, memory: Any) -> int:
        return int(memory.address)

    def wait(self) -> None:
        self._here(driver.cuCtxSynchronize)

    def order(self, first: int, then: int) -> None:
        if first != then:
            event = self._here(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)
            self._here(driver.cuEventRecord, event, first)
            self._here(driver.cuStreamWaitEvent, then, event, 0)
            self._here(driver.cuEventDestroy, event)
