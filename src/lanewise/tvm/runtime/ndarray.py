"""`tvm.runtime.ndarray`."""

from typing import Any

import numpy as np

from lanewise.runtime.arrays import to_device
from lanewise.runtime.devices import CPU, Array, Device
from lanewise.tvm.aliasing import missing

NDArray, empty = Array, Array.empty


def array(arr: Any, device: Device = CPU) -> Array:
    return to_device(arr, device)


def from_dlpack(source: Any) -> Array:
    return Array(np.from_dlpack(source))


__getattr__ = missing(__name__)
