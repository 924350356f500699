"""A function that was built for a GPU."""

from __future__ import annotations

import functools
import itertools
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from lanewise.codegen.kernels import gpu_source
from lanewise.codegen.llvm import machine
from lanewise.codegen.targets import Target
from lanewise.driver import toolchain
from lanewise.driver.callee import Callee
from lanewise.driver.runners import Foreign
from lanewise.driver.signature import Shape, Signature, check_dtype
from lanewise.driver.targets import device_kind
from lanewise.ir.errors import ArgumentError
from lanewise.ir.printer import function_text
from lanewise.ir.statements import Function
from lanewise.runtime import arrays
from lanewise.runtime.gpu import discovery
from lanewise.runtime.gpu.backend import DeviceArray, Driver
from lanewise.runtime.gpu.compilers import compile_offline
from lanewise.runtime.gpu.functions import DeviceFunction
from lanewise.runtime.gpu.queues import common_queue
from lanewise.runtime.gpu.replay import LaunchReplay


class DeviceModule(Callee):
    """A function that runs on any GPU of its kind.

    A call does not wait for the device, unless a kernel checks an index.
    """

    def __init__(
        self, lowered: Callable[[Target], Function], signature: Signature, target: Target
    ) -> None:
        self._lowered = functools.cache(lowered)
        self.target, self.kind = target, device_kind(target)
        self.function = self._lowered(target)
        super().__init__(self.function.name, signature, Foreign(f"it is for {target.name}"))
        self._program, self._source = gpu_source(self.function, target)
        self.imported_modules = [self]
        self._compiled = functools.cache(self._compile)
        self._bound = functools.lru_cache(64)(self._bind_on)
        if devices := discovery.backends(self.kind):
            self._compiled(devices[0])

    def _compile(self, backend: Driver) -> DeviceFunction:
        target = backend.target_for(self.target.architecture)
        return DeviceFunction(self._lowered(target), backend, target)

    def _bind_on(
        self, backend: Driver, shapes: tuple[Shape, ...], scalars: tuple[Any, ...]
    ) -> LaunchReplay:
        return self._compiled(backend).bind([*self.signature.bind(shapes, scalars).values()])

    def __call__(self, *arguments: Any) -> None:
        self.signature.check_count(self.entry_name, len(arguments))
        given = list(itertools.compress(arguments, self._is_array))
        scalars = tuple(itertools.compress(arguments, self._is_scalar))
        found = list(map(self._checked, self._buffers, self._written, given))
        for buffer, array, is_written in zip(self._buffers, found, self._written, strict=True):
            for other, other_array in zip(self._buffers, found, strict=True):
                if is_written and other is not buffer and array.overlaps(other_array):
                    raise ArgumentError(
                        f"{buffer.name!r} is written, but overlaps {other.name!r}: pass a copy"
                    )
        names = (
            f"{buffer.name!r} (argument {number})" for number, buffer in enumerate(self._buffers, 1)
        )
        with common_queue(dict(zip(names, found, strict=True))) as queue:
            bind = self._bind_on if scalars else self._bound
            launches = bind(queue.backend, tuple(array.shape for array in found), scalars)
            launches(queue, found)
        for value in itertools.compress(given, self._written):
            arrays.mark_written(value)

    def _checked(self, buffer: Any, is_written: bool, value: Any) -> DeviceArray:
        array = (arrays.writable if is_written else arrays.readable)(value, repr(buffer.name))
        if not isinstance(array, DeviceArray) or array.queue.backend.kind != self.kind:
            raise ArgumentError(
                f"{buffer.name!r} is on {arrays.place_of(array)}, but must be on {self.kind}"
            )
        check_dtype(buffer, array.dtype)
        if not array.is_contiguous:
            raise ArgumentError(
                f"{buffer.name!r} has strides {array.strides}, but must be contiguous"
            )
        return array

    def get_source(self, fmt: str = "") -> str:
        """The kernels as the device's compiler gets them, or in another form.

        That is "ir", "launches", for nvptx "ptx", and for rocm "hip" or "s".
        """
        match self.target.architecture, fmt:
            case _, "ir":
                return function_text(self.function)
            case _, "launches":
                return self._program.launches()
            case ("nvptx", "ptx") | ("rocm", "s" | "asm"):
                return machine.assembly(self._source, self.target)
            case "rocm", "hip":
                return gpu_source(self.function, replace(self.target, architecture="hip"))[1]
        toolchain.checked_format(fmt, ("", _FORMATS[self.target.architecture][0], "ir", "launches"))
        return self._source

    def save(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        """Write the kernels: their source or their compiled code, as the suffix says."""
        path = Path(file_name)
        kind = toolchain.format_of(path, fmt, _FORMATS[self.target.architecture])
        if kind == "hsaco":
            data = _linked(compile_offline(self._source, self.target))
        elif kind in ("cubin", "o"):
            data = compile_offline(self._source, self.target)
        else:
            data = self.get_source(kind).encode()
        toolchain.write_files({path: data})

    def export_library(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ArgumentError("only a CPU's module becomes a library: save() writes a GPU's kernels")


def _linked(code: bytes) -> bytes:
    """ROCm loads only a code object that has been linked as a shared one."""
    with tempfile.TemporaryDirectory() as folder:
        part, whole = Path(folder, "kernels.o"), Path(folder, "kernels.hsaco")
        part.write_bytes(code)
        toolchain.run_compiler(
            ["-shared", "--no-undefined", part, "-o", whole], "for a .hsaco", "ld.lld"
        )
        return whole.read_bytes()


_FORMATS = {
    "opencl": ("cl",),
    "vulkan": ("wgsl",),
    "cuda": ("cu", "cubin"),
    "nvptx": ("ll", "ptx"),
    "rocm": ("ll", "s", "o", "hsaco", "hip"),
}
