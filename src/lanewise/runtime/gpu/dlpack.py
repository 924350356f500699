"""DLPack capsules. NumPy makes and reads them, and what it would refuse is relabelled."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ArgumentError
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.gpu.discovery import backend
from lanewise.runtime.gpu.foreign import ForeignMemory


class _Described:
    """NumPy takes it for memory at the device's address. Only its description is ever used."""

    def __init__(self, array: DeviceArray, dtype: np.dtype[Any]) -> None:
        self.array = array  # The capsule keeps this object alive, and so the memory.
        address = array.queue.backend.address(array.memory)
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": array.shape,
            "strides": array.strides,
            "typestr": dtype.str,
        }


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_CPU, _CUDA, _PINNED = 1, 2, 3  # DLPack's kinds of device,
_UNSIGNED, _BFLOAT = 1, 4  # and its codes for dtypes.


class _Head(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )

    @classmethod
    def of(cls, capsule: Any) -> _Head:
        name = _name_of(capsule)
        return cls.from_address(_pointer_of(capsule, name) + 32 * name.endswith(b"versioned"))


@dataclass
class _Relabelled:
    """Passes a capsule to NumPy as something that it accepts: on the CPU, and not bfloat16."""

    producer: Any
    options: dict[str, int]
    is_brain: bool = False

    def __dlpack__(self, **options: Any) -> Any:
        head = _Head.of(capsule := self.producer.__dlpack__(**options, **self.options))
        head.device[:], self.is_brain = [_CPU, 0], head.code == _BFLOAT
        head.code = _UNSIGNED if self.is_brain else head.code
        return capsule


def from_dlpack(value: Any, argument: str) -> NDArray[Any] | DeviceArray:
    kind, number = value.__dlpack_device__()
    if kind not in (_CPU, _CUDA, _PINNED):
        raise ArgumentError(
            f"{argument} is on DLPack device {kind}, but must be on the CPU or CUDA"
        )
    relabelled: Any = _Relabelled(value, {"stream": 1} if kind == _CUDA else {})
    host = np.from_dlpack(relabelled)
    host = host.view(DType.bfloat16.numpy) if relabelled.is_brain else host
    if kind != _CUDA:
        return host
    queue, memory = backend("cuda", number).queue, ForeignMemory(host.ctypes.data, host)
    # Its owner knows nothing of our stream, and would reuse memory that a kernel has yet to read.
    queue.backend.on_drop(memory, queue.backend.wait_for, queue.stream)
    return DeviceArray(queue, memory, host.shape, host.strides, host.dtype)


def to_dlpack(array: DeviceArray, stream: int | None) -> Any:
    """NumPy makes the capsule, which is then told the true device."""
    device, is_brain = array.queue.backend, array.dtype.name == "bfloat16"
    if device.kind != "cuda":
        device.wait()
    elif stream not in (None, -1, 1):  # Those mean the default stream, or no waiting.
        device.order(array.queue.stream, stream or 0)
    capsule = np.asarray(
        _Described(array, np.dtype("u2") if is_brain else array.dtype)
    ).__dlpack__()
    head = _Head.of(capsule)
    head.device[:], head.code = (
        [device.dlpack_type, device.number],
        _BFLOAT if is_brain else head.code,
    )
    return capsule
