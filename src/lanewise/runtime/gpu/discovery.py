"""Finds the devices. A driver is opened only when its kind is asked for."""

from __future__ import annotations

import functools
import importlib
import threading

from lanewise.ir.errors import ArgumentError
from lanewise.runtime.gpu.backend import Backend

KINDS = ("cuda", "opencl", "vulkan")
_lock = threading.Lock()


@functools.cache
def _search(kind: str) -> tuple[list[Backend], str]:
    """The devices, and why there may be none."""
    if kind == "rocm":
        return [], "rocm code is only compiled: run an AMD card through opencl or vulkan"
    if kind not in KINDS:
        return [], f"the kinds of device are cpu, {', '.join(KINDS)}"
    try:
        found = importlib.import_module(f"lanewise.runtime.gpu.{kind}").backends()
    except ModuleNotFoundError:
        return [], f"it needs pip install 'lanewise[{kind}]'"
    except Exception as error:  # Each driver has its own ways to be missing.
        return [], f"no {kind} driver works here ({str(error).splitlines()[0]})"
    return found, f"there are {len(found)} {kind} devices"


def backends(kind: str) -> list[Backend]:
    with _lock:
        return _search(kind)[0]


def backend(kind: str, number: int) -> Backend:
    if not 0 <= number < len(found := backends(kind)):
        raise ArgumentError(f"device is {kind}({number}), but {_search(kind)[1]}")
    return found[number]
