"""Finds the devices. A driver is opened only when its kind is asked for."""

from __future__ import annotations

import importlib
import threading
from typing import NamedTuple

from lanewise.codegen.thread_stack import check_stack
from lanewise.ir.errors import ArgumentError
from lanewise.runtime.forking import after_fork
from lanewise.runtime.gpu.backend import Driver

KINDS = ("cuda", "opencl", "vulkan")


class _Found(NamedTuple):
    backends: list[Driver]
    reason: str  # Why a device that is not among them is missing.


_lock = threading.Lock()
_found: dict[str, _Found] = {}
_opening: set[str] = set()


def _abandon_searches() -> None:
    """The thread that was opening a driver is gone, and has left that driver half open."""
    global _lock
    _lock = threading.Lock()
    for kind in _opening:
        _found[kind] = _Found([], "its driver was being opened during a fork: use spawn")


after_fork(_abandon_searches)


def _search(kind: str) -> _Found:
    if kind == "rocm":
        return _Found([], "rocm code is only compiled: run an AMD card through opencl or vulkan")
    if kind not in KINDS:
        return _Found([], f"the kinds of device are cpu, {', '.join(KINDS)}")
    try:
        found = importlib.import_module(f"lanewise.runtime.gpu.{kind}").backends()
    except ModuleNotFoundError as error:
        return _Found([], f"it needs pip install 'lanewise[{kind}]' ({error})")
    except Exception as error:  # Each driver has its own ways to be missing.
        first_line = str(error).strip().partition("\n")[0] or type(error).__name__
        return _Found([], f"no {kind} driver works here ({first_line})")
    return _Found(found, f"there are {len(found)} {kind} devices")


def _search_once(kind: str) -> _Found:
    with _lock:
        if kind not in _found:
            check_stack()
            _opening.add(kind)
            try:
                _found[kind] = _search(kind)
            finally:
                _opening.remove(kind)
        return _found[kind]


def backends(kind: str) -> list[Driver]:
    return _search_once(kind).backends


def backend(kind: str, number: int) -> Driver:
    found = _found.get(kind) or _search_once(kind)
    if not 0 <= number < len(found.backends):
        raise ArgumentError(f"device is {kind}({number}), but {found.reason}")
    return found.backends[number]
