"""`tvm.runtime`."""

from __future__ import annotations

from functools import partial
from typing import Any

from lanewise.driver.callee import Callee as Module
from lanewise.driver.capsule import load as load_module
from lanewise.driver.targets import split_target
from lanewise.runtime.devices import Array as NDArray
from lanewise.runtime.devices import Device
from lanewise.runtime.threads import get_num_threads as num_threads
from lanewise.te.values import as_value, const
from lanewise.tvm.aliasing import missing

__all__ = ["Device", "Module", "NDArray", "const", "load_module", "num_threads"]

_DEVICE_OF = {
    "llvm": "cpu",
    "c": "cpu",
    "hls": "cpu",
    "nvptx": "cuda",
    "gpu": "cuda",
    "cl": "opencl",
}


def device(dev_type: Any, dev_id: int = 0) -> Device:
    """The device for a kind, or a whole target. It need not `.exist`."""
    kind, _ = split_target(str(dev_type))
    return Device(_DEVICE_OF.get(kind, kind), dev_id)


cpu, cuda, opencl, vulkan, rocm, metal = (
    partial(device, kind) for kind in ("cpu", "cuda", "opencl", "vulkan", "rocm", "metal")
)
gpu, cl = cuda, opencl


def enabled(target: Any) -> bool:
    """Whether lanewise can build for a target, and run the result here."""
    return device(target).exist


def convert(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return list(map(convert, value))
    return as_value(value) if isinstance(value, int | float) else value


__getattr__ = missing(__name__)
