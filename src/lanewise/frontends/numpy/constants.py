"""`lw.constant`, whose arrays never change, so that work on them can be done once."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from lanewise.ir.errors import ArgumentTypeError
from lanewise.runtime.arrays import as_numpy


class _Frozen(bytes):
    """NumPy refuses to make an array writable when its memory is `bytes`."""


class _Constant(NamedTuple):
    # Caches hold this second array on the same memory, so that they do not keep the user's alive.
    alias: Any
    caches: weakref.WeakSet[Any]


_constants: dict[int, _Constant] = {}  # By the id of the user's array.


def constant(array: Any) -> Any:
    """A read-only NumPy copy, on which a jitted function may do work once and keep the result."""
    host = np.asarray(as_numpy(array), order="C")
    if host.dtype.hasobject:
        raise ArgumentTypeError(
            "the dtype of array is object, but a constant must hold numbers: pass a numeric array"
        )
    native = host.astype(host.dtype.newbyteorder("="), copy=False)
    memory = _Frozen(native.reshape(-1).view(np.uint8))
    frozen, alias = (np.ndarray(native.shape, native.dtype, memory) for _ in range(2))
    _constants[id(frozen)] = _Constant(alias, weakref.WeakSet())
    weakref.finalize(frozen, _forget, id(frozen)).atexit = False
    return frozen


def _forget(identity: int) -> None:
    for cache in list(_constants.pop(identity).caches):
        cache.clear()


def is_constant(array: Any) -> bool:
    known = _constants.get(id(array))
    if known is None:
        return False
    # Even a read-only array can be given another shape or dtype in place.
    alias = known.alias
    return (array.shape, array.strides, array.dtype) == (alias.shape, alias.strides, alias.dtype)


def alias_for(cache: Any, array: Any) -> Any:
    """What a cache may hold in place of a constant. It is cleared when the constant is dropped."""
    known = _constants[id(array)]
    known.caches.add(cache)
    return known.alias
