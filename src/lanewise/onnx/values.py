"""ONNX Runtime's `OrtValue`: an array on the CPU or on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.frontends.models.wording import type_text
from lanewise.frontends.onnx.tensors import CODES, element_type, type_name
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.runtime.arrays import Host, to_device
from lanewise.runtime.devices import CPU, Array, Device, existing


class OrtValue:
    def __init__(self, array: Host | Array) -> None:
        """A NumPy array, or lanewise's own on a GPU. It is shared, and not copied."""
        self.array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Host, /, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """On the CPU it shares the array's memory."""
        if not isinstance(numpy_obj, np.ndarray):
            raise ArgumentTypeError(
                f"the value is {type_text(numpy_obj)}, but must be a NumPy array"
            )
        device = device_named(device_type, device_id)
        return cls(numpy_obj if device == CPU else to_device(numpy_obj, device))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        zeros = np.zeros(shape, dtype_of(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.data.dtype if isinstance(self.array, Array) else self.array.dtype

    def numpy(self) -> Host:
        return self.array.numpy() if isinstance(self.array, Array) else self.array

    def shape(self) -> list[int]:
        return list(self.array.shape)

    def element_type(self) -> int:
        return CODES[self.dtype]

    def data_type(self) -> str:
        return type_name(self.element_type())

    def device_name(self) -> str:
        return self.array.device.kind if isinstance(self.array, Array) else "cpu"

    def is_tensor(self) -> bool:
        return True

    def data_ptr(self) -> int:
        if isinstance(self.array, Array):
            raise ArgumentError("a value on a GPU gives no address: bind the value itself")
        return self.array.ctypes.data

    def update_inplace(self, data: Host | OrtValue) -> None:
        source = data.numpy() if isinstance(data, OrtValue) else np.asarray(data)
        if (source.shape, source.dtype) != (self.array.shape, self.dtype):
            raise ArgumentError(
                f"the data is {source.dtype} of shape {source.shape}, "
                f"but the value is {self.dtype} of shape {self.array.shape}"
            )
        if isinstance(self.array, Array):
            self.array.copyfrom(source)
        else:
            np.copyto(self.array, source)


def placed(result: Host | Array, device: Device) -> OrtValue:
    """It is copied only if it is on another device."""
    if isinstance(result, Array) and result.device == device != CPU:
        return OrtValue(result)
    host = OrtValue(result).numpy()
    return OrtValue(host if device == CPU else to_device(host, device))


def device_named(device_type: str, device_id: int) -> Device:
    return CPU if device_type.lower() == "cpu" else existing(f"{device_type.lower()}:{device_id}")


def dtype_of(given: Any) -> np.dtype[Any]:
    """From NumPy's type, or ONNX's number for one."""
    return element_type(given, "the value") if isinstance(given, int) else np.dtype(given)
