"""Sorting and top-k.

They share one order: stable in both directions, with -0.0 equal to 0.0 and every NaN largest.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.api.arguments import integer, one_axis, resolve_axis
from lanewise.api.dispatch import array_of, host_of, recorded, run, run_many
from lanewise.api.hints import Plain, Same
from lanewise.ops.ordering.operator import Order
from lanewise.runtime.arrays import Deferred, as_numpy, checked_lazy, is_lazy, like
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.shortcuts import repeatable
from lanewise.runtime.torch_tensors import is_recorded

_KINDS = ("quicksort", "heapsort", "mergesort", "stable")  # NumPy's names.


@repeatable
def sort(
    x: Same | Plain,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
    out: Any = None,
) -> Same:
    """The elements in order along `axis`, or flattened if that is None.

    -0.0 is below 0.0, unless `stable` or NumPy's `kind` asks that equal elements keep their order.
    """
    stable = bool(stable) if kind is None else _is_stable(kind, stable)
    if is_recorded(x):
        return recorded(sort, "sort", x, axis, descending=descending, stable=stable, out=out)
    if type(axis) is int:
        return run(_make, (axis, bool(descending), ("x",), ("sorted",), None, stable), x, out)
    return _order({"x": x}, axis, descending, ("sorted",), None, out, stable)[0]


@repeatable
def argsort(
    x: Same | Plain,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    descending: bool = False,
    stable: bool | None = None,
    valid_count: Any = None,
    out: Any = None,
) -> Same:
    """The int64 indices that put `x` in stable order, whatever `kind` and `stable` ask.

    `valid_count` has the shape of `x` without the axis. Only that many leading elements of each
    lane are sorted, and each later position holds its own index.
    """
    if kind is not None:
        _is_stable(kind, stable)
    if is_recorded(x):
        options = {"descending": descending, "valid_count": valid_count, "out": out}
        return recorded(argsort, "argsort", x, axis, **options)
    if type(axis) is int and valid_count is None:
        return run(_make, (axis, bool(descending), ("x",), ("indices",), None), x, out)
    sources = {"x": x} if valid_count is None else {"x": x, "valid_count": valid_count}
    return _order(sources, axis, descending, ("indices",), None, out)[0]


@repeatable
def topk(
    x: Same | Plain, k: int, axis: int | None = -1, *, largest: bool = True
) -> tuple[Same, Same]:
    """The values and int64 indices of the `k` largest or smallest, best first."""
    if is_recorded(x):
        return recorded(topk, "topk", x, k, axis, largest=largest)
    outputs, count = ("sorted", "indices"), integer(k, "k")
    if type(axis) is int:
        values, indices = run(_make, (axis, bool(largest), ("x",), outputs, count), x)
    else:
        values, indices = _order({"x": x}, axis, largest, outputs, count)
    return values, indices


@repeatable
def sort_by_key(
    keys: Same | Plain, values: Any, axis: int | None = -1, *, descending: bool = False
) -> tuple[Same, Any]:
    """The keys in stable order, and the values in the same. These may have any fixed-size dtype."""
    if is_recorded(keys):
        return recorded(sort_by_key, "sort_by_key", keys, values, axis, descending=descending)
    if isinstance(keys, Deferred) and isinstance(values, Deferred) and type(axis) is int:
        return _traced_by_key(keys, values, axis, descending)
    key_array, payload = _untraced(keys, "keys"), _untraced(values, "values")
    _check_values(key_array.shape, payload.shape)
    if payload.dtype.hasobject:
        raise TypeError(f"the dtype of values is {payload.dtype}, but must have a fixed size")
    if axis is None:
        key_array, payload = _flattened(key_array), _flattened(payload)
    options = (one_axis(axis), bool(descending), ("x", "payload"), ("sorted", "carried"), None)
    ordered, carried = run_many(
        _make, options, {"keys": key_array, "values": _as_words(payload)}, None, keys
    )
    if isinstance(carried, DeviceArray):
        moved = replace(carried.squeeze((key_array.ndim,)), dtype=payload.dtype)
    else:
        moved = carried.view(payload.dtype)[..., 0] if payload.itemsize else payload.copy()
    return like(keys, ordered), like(values, moved)


def _traced_by_key(keys: Any, values: Any, axis: int, descending: bool) -> tuple[Any, Any]:
    _check_values(keys.shape, values.shape)
    ordered, indices = _order({"x": keys}, axis, descending, ("sorted", "indices"), None)
    return ordered, np.take_along_axis(values, indices, axis)


def _check_values(keys: Any, values: Any) -> None:
    # Dask's sizes may be unknown.
    if keys != values and not np.array_equal(values, keys, equal_nan=True):
        raise ValueError(f"the shape of values is {values}, but must be {keys}, the keys'")


def _is_stable(kind: Any, stable: bool | None) -> bool:
    if stable is not None:
        raise ValueError("kind and stable were both given, but only one may be")
    if kind not in _KINDS:
        raise ValueError(f"kind is {kind!r}, but must be one of {', '.join(_KINDS)}")
    return kind in ("mergesort", "stable")


def _untraced(value: Any, name: str) -> Any:
    return checked_lazy(value, name) if is_lazy(value) else host_of(value, name)


def _flattened(array: Any) -> Any:
    if is_lazy(array) and math.isnan(array.size):
        raise ValueError("axis is None, but some sizes are unknown: use compute_chunk_sizes()")
    if not isinstance(array, DeviceArray):
        return array.reshape(-1)
    from lanewise.api.devices import flattened

    return flattened(array)


def _as_words(values: Any) -> Any:
    """The same memory, with one more axis for the words of each element."""
    width = math.gcd(8, values.itemsize, *getattr(values, "strides", ()))
    if isinstance(values, DeviceArray):
        shape, strides = (*values.shape, values.itemsize // width), (*values.strides, width)
        return replace(values, shape=shape, strides=strides, dtype=np.dtype(f"u{width}"))
    if not values.itemsize:
        return np.empty((*values.shape, 0), np.uint8)
    return values[..., np.newaxis].view(f"u{width}")


def _order(
    sources: dict[str, Any],
    axis: Any,
    descending: Any,
    outputs: tuple[str, ...],
    kept: int | None,
    out: Any = None,
    stable: bool = False,
) -> list[Any]:
    hosts = {name: array_of(value, name) for name, value in sources.items()}
    if axis is None:
        hosts["x"] = _flattened(hosts["x"])
    if not hosts["x"].size and np.any(as_numpy(hosts.get("valid_count", 0))):
        raise ValueError("valid_count must be 0 for an empty axis")
    roles = ("x", "counts") if "valid_count" in hosts else ("x",)
    options = (one_axis(axis), bool(descending), roles, outputs, kept, stable)
    results = run_many(_make, options, hosts, out, sources["x"])
    return [like(sources["x"], result) for result in results] if out is None else [out]


def _make(
    rank: int,
    axis: int,
    descending: bool,
    sources: tuple[str, ...],
    outputs: tuple[str, ...],
    kept: int | None,
    stable: bool = False,
) -> Order:
    return Order(resolve_axis(axis, rank), descending, sources, outputs, kept, stable=stable)
