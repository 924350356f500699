"""Devices, and arrays that belong to one."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ir.errors import ArgumentError

_ALIGNMENT = 64


class Device(NamedTuple):
    """It can be named whether or not it exists."""

    kind: str
    device_id: int = 0

    @property
    def exist(self) -> bool:
        return self in devices()

    @property
    def max_threads_per_block(self) -> int | None:
        """None on a CPU, which has no blocks."""
        return None

    def sync(self) -> None:
        """Wait for the device's work. A CPU's is done by the time that a call returns."""

    def __repr__(self) -> str:
        return f"{self.kind}({self.device_id})"


CPU = Device("cpu")


def devices() -> list[Device]:
    """The devices that lanewise can run on here."""
    return [CPU]


def existing(device: Device | str) -> Device:
    named = Device(device) if isinstance(device, str) else device
    if named not in devices():
        raise ArgumentError(f"device is {device!r}, but must be one of {devices()}")
    return named


def _element_name(dtype: Any) -> str:
    """Kernels have no complex types, but arrays do."""
    name = getattr(dtype, "name", getattr(dtype, "__name__", dtype))
    return name if name in ("complex64", "complex128") else as_dtype(dtype)


class Array:
    """An array on a device."""

    def __init__(self, host: NDArray[Any]) -> None:
        self.host, self.device = host, CPU
        self.shape, self.dtype = host.shape, _element_name(host.dtype)

    @classmethod
    def empty(cls, shape: Any, dtype: Any = "float32", device: Device | str = CPU) -> Array:
        existing(device)
        sizes, name = (
            tuple(map(operator.index, np.atleast_1d(np.array(shape, object)))),
            _element_name(dtype),
        )
        element = name.numpy if isinstance(name, DType) else np.dtype(name)
        length = math.prod(sizes) * element.itemsize
        memory = np.empty(length + _ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        return cls(memory[start : start + length].view(element).reshape(sizes))

    def numpy(self) -> NDArray[Any]:
        """A copy."""
        return self.host.copy()

    asnumpy = numpy

    def copyfrom(self, source: Any) -> Array:
        """Fill it from an array of the same shape, converting the elements."""
        values = np.asarray(source)
        if values.shape != self.shape:
            raise ArgumentError(
                f"source has shape {values.shape}, but must have shape {self.shape}"
            )
        np.copyto(self.host, values, casting="unsafe")
        return self

    def copyto(self, target: Array | Device) -> Array:
        """Into another array, or a new one on a device."""
        array = target if isinstance(target, Array) else Array.empty(self.shape, self.dtype, target)
        return array.copyfrom(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.host, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.host.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.host.__dlpack_device__()

    def __repr__(self) -> str:
        return f"Array({self.host!r}, device={self.device})"
