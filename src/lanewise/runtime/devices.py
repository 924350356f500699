"""Devices, and arrays that belong to one."""

from __future__ import annotations

import functools
import math
import operator
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import as_dtype, numpy_dtype
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.runtime.gpu import discovery
from lanewise.runtime.gpu.backend import DeviceArray, Driver
from lanewise.runtime.host import host_target
from lanewise.runtime.workspaces import aligned_bytes

if TYPE_CHECKING:
    from lanewise.runtime.executable import Executable, Host
    from lanewise.runtime.launch import Bound, Launch


class Device(NamedTuple):
    """The CPU or a GPU. It can be named whether or not it exists.

    Its methods hide which it is from whatever allocates, binds a kernel or runs an executable.
    """

    kind: str
    device_id: int = 0

    @property
    def exist(self) -> bool:
        return self == CPU or 0 <= self.device_id < len(discovery.backends(self.kind))

    @property
    def backend(self) -> Driver | None:
        """None for the CPU. Raises if the device does not exist."""
        return None if self == CPU else discovery.backend(*self)

    @property
    def target(self) -> Target:
        """What its kernels are compiled for."""
        return self.backend.target if self.backend else host_target()

    @property
    def max_threads_per_block(self) -> int | None:
        """None on a CPU, which has no blocks."""
        group = self.target.group
        return group.threads if group else None

    @property
    def compute_version(self) -> str | None:
        """An NVIDIA GPU's compute capability, such as "9.0". Other devices have none."""
        model = re.search(r"sm_(\d+)(\d)", self.target.name)
        return ".".join(model.groups()) if model else None

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """A NumPy array that starts on a cache line, or a `DeviceArray`."""
        if backend := self.backend:
            return backend.queue.empty(shape, dtype)
        return aligned_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)

    def bind(self, launch: Launch) -> Bound:
        """On the CPU the function takes the arrays, and on a GPU a queue and a list of them."""
        from lanewise.runtime.launch import Bound  # A saved model runs without the kernel language.

        if backend := self.backend:
            return Bound(launch.bind_on(backend))
        kernel, native = launch.bind(host_target())
        return Bound(native, kernel.error)

    def host_for(self, executable: Executable) -> Host:
        if backend := self.backend:
            from lanewise.runtime.gpu.host import DeviceHost

            return DeviceHost(executable, backend)
        from lanewise.runtime.native_host import NativeHost

        return NativeHost(executable)

    def sync(self) -> None:
        """Wait for the device's work. A CPU's is done by the time that a call returns."""
        if self.backend:
            self.backend.wait()

    def __repr__(self) -> str:
        return f"{self.kind}({self.device_id})"


CPU = Device("cpu")


def device_of(array: Any) -> Device:
    """Of a NumPy array, or a `DeviceArray`."""
    if isinstance(array, DeviceArray):
        return Device(array.queue.backend.kind, array.queue.backend.number)
    return CPU


def devices() -> list[Device]:
    """The devices that lanewise can run on here."""
    found = (backend for kind in discovery.KINDS for backend in discovery.backends(kind))
    return [CPU, *(Device(backend.kind, backend.number) for backend in found)]


def existing(device: Device | str) -> Device:
    """From a device, or a name such as "opencl" or "cuda:1"."""
    if isinstance(device, str) and (parts := re.fullmatch(r"(\w+)(?::(\d+))?", device)):
        device = Device(parts[1], int(parts[2] or 0))
    if not isinstance(device, Device):
        raise ArgumentTypeError(f"device is {device!r}, but must be like 'opencl' or 'cuda:1'")
    _ = device.backend
    return device


def element_name(dtype: Any) -> str:
    """Kernels have no complex types, but arrays do."""
    with suppress(TypeError, ValueError):
        if (name := np.dtype(dtype).name) in ("complex64", "complex128"):
            return str(name)
    return as_dtype(dtype)


_name_of_dtype = functools.cache(element_name)


class Array:
    """An array on a device."""

    def __init__(self, data: Any) -> None:
        """`data` is a NumPy array, or a `DeviceArray`."""
        self.data, self.shape, self.dtype = data, data.shape, _name_of_dtype(data.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> Device:
        return device_of(self.data)

    @classmethod
    def empty(cls, shape: Any, dtype: Any = "float32", device: Device | str = CPU) -> Array:
        device = existing(device)
        sizes = tuple(map(operator.index, np.atleast_1d(np.array(shape, object))))
        element = numpy_dtype(element_name(dtype))
        if min(sizes, default=0) < 0:
            raise ArgumentError(f"shape is {sizes}, but no size may be negative")
        return cls(device.empty(sizes, element))

    def numpy(self) -> Any:
        """A copy."""
        return self.data.copy() if self.device == CPU else self.data.numpy()

    asnumpy = numpy

    def copyfrom(self, source: Any) -> Array:
        """Fill it from an array of the same shape, converting the elements."""
        values = source.numpy() if isinstance(source, Array) else np.asarray(source)
        if values.shape != self.shape:
            raise ArgumentError(
                f"source has shape {values.shape}, but must have shape {self.shape}"
            )
        if self.device == CPU:
            np.copyto(self.data, values, casting="unsafe")
        else:
            self.data.fill(values)
        return self

    def copyto(self, target: Array | Device) -> Array:
        """Into another array, or a new one on a device."""
        array = target if isinstance(target, Array) else Array.empty(self.shape, self.dtype, target)
        return array.copyfrom(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if self.device != CPU:
            raise ArgumentTypeError(f"this array is on {self.device}: copy it with .numpy()")
        return np.array(self.data, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if self.device == CPU:
            return self.data.__dlpack__(**options)
        if options.get("copy") or options.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError(f"an array on {self.device} is shared only in place")
        from lanewise.runtime.gpu.dlpack import to_dlpack

        return to_dlpack(self.data, options.get("stream"))

    def __dlpack_device__(self) -> tuple[int, int]:
        backend = self.device.backend
        return (backend.dlpack_type, backend.number) if backend else (1, 0)

    def __repr__(self) -> str:
        return f"Array({self.numpy()!r}, device={self.device})"
