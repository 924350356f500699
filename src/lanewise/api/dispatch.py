"""Runs an operator on a user's array. A call that has been seen costs one look-up."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.ir.dtypes import as_dtype
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import Launch, Operator
from lanewise.runtime import arrays
from lanewise.runtime.arrays import Host
from lanewise.runtime.entry import OVERLAP, READ_ONLY
from lanewise.runtime.host import host_target
from lanewise.runtime.kernels import Kernel

# Makes an operator from the array's rank and the call's options, or raises.
Maker: TypeAlias = Callable[..., Operator]
Description: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], np.dtype[Any]]

_ndarray = np.ndarray


class Question(Exception):  # noqa: N818
    """Stands in for an array. It comes back raised, with the launch that would have run."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.launch: Launch | None = None


class _Call(NamedTuple):
    native: Callable[..., int]
    allocate: Callable[[], Host]
    kernel: Kernel | None
    launch: Launch | None


class _NeedsCopyError(Exception):
    """The source has an odd byte order, or strides that split its elements."""


def run(
    make: Maker, options: tuple[Hashable, ...], x: Any, out: Any = None, name: str = "x"
) -> Any:
    if type(x) is not _ndarray or (out is not None and type(out) is not _ndarray):
        return _run_foreign(make, options, x, out, name)
    try:
        given = None if out is None else (out.shape, out.strides, out.dtype)
        call = _prepare(make, options, x.shape, x.strides, x.dtype, given, name)
    except _NeedsCopyError:
        return run(make, options, _native_copy(x), out, name)
    result = call.allocate() if out is None else out
    status = call.native(x, result)
    if status == OVERLAP:
        np.copyto(arrays.writable(out, "out"), run(make, options, x, None, name))
    elif status == READ_ONLY:
        raise ValueError("out is read-only, but must be writable")
    elif status and call.kernel:
        raise call.kernel.error(status)
    return result


def _run_foreign(make: Maker, options: tuple[Hashable, ...], x: Any, out: Any, name: str) -> Any:
    if type(x).__module__ == "lanewise.te.tensors":
        return _as_stage(make(x.ndim, *options), x, out)
    target = None if out is None else arrays.writable(out, "out")
    if isinstance(x, Question):
        source = arrays.readable(x.array, name)
        if _geometry(source.shape, source.strides, source.dtype, name) is None:
            source = _native_copy(source)
        given = None if target is None else (target.shape, target.strides, target.dtype)
        x.launch = _prepare(
            make, options, source.shape, source.strides, source.dtype, given, name
        ).launch
        raise x
    result = run(make, options, arrays.readable(x, name), target, name)
    if out is None:
        return arrays.like(x, result)
    arrays.mark_written(out)
    return out


def _as_stage(operator: Operator, tensor: Any, out: Any) -> Any:
    from lanewise.ops.softmax.formula import Kind
    from lanewise.ops.softmax.operator import Softmax
    from lanewise.ops.softmax.stages import tuned

    if not isinstance(operator, Softmax) or operator.kind is Kind.logsumexp or out is not None:
        raise TypeError("a te tensor can be given only to softmax and log_softmax, without out")
    return tuned(operator, tensor)


def _native_copy(array: Host) -> Host:
    return array.astype(array.dtype.newbyteorder("="))


def _geometry(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any], name: str
) -> Geometry | None:
    """None where a kernel cannot reach the elements in place."""
    element = as_dtype(dtype, f"the dtype of {name}")
    steps = [
        stride if size > 1 and all(shape) else 0
        for size, stride in zip(shape, strides, strict=True)
    ]
    if not dtype.isnative or any(step % element.bytes for step in steps):
        return None
    return Geometry(shape, tuple(step // element.bytes for step in steps), element)


@functools.lru_cache(4096)
def _prepare(
    make: Maker,
    options: tuple[Hashable, ...],
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: np.dtype[Any],
    out: Description | None,
    name: str,
) -> _Call:
    operator, source = make(len(shape), *options), _geometry(shape, strides, dtype, name)
    if source is None:
        raise _NeedsCopyError
    fresh = operator.result(source)
    result = fresh if out is None else _checked_out(out, fresh)
    if result is None:  # Like one that overlaps the source, it is filled from a fresh result.
        return _Call(
            lambda *_: OVERLAP,
            _allocator(fresh),
            None,
            _prepare(make, options, shape, strides, dtype, None, name).launch,
        )
    if not result.size:
        return _Call(lambda *_: 0, _allocator(fresh), None, None)
    launch = operator.launch(source, result, host_target())
    kernel, native = launch.bind(host_target())
    return _Call(native, _allocator(fresh), kernel, launch)


def _checked_out(out: Description, wanted: Geometry) -> Geometry | None:
    shape, _, dtype = out
    if dtype.name != wanted.dtype:
        raise TypeError(f"the dtype of out is {dtype}, but must be {wanted.dtype}, the result's")
    if shape != wanted.shape:
        raise ValueError(f"the shape of out is {shape}, but must be {wanted.shape}, the result's")
    result = _geometry(*out, "out")
    if result is not None and result.size and result.repeats:
        raise ValueError("out is broadcast, but must have a place for each element")
    return None if result is None or result.may_overlap_itself else result


def _allocator(result: Geometry) -> Callable[[], Host]:
    order, dtype = result.order, result.dtype.numpy
    if order == sorted(order):
        return functools.partial(np.empty, result.shape, dtype)
    shape, back = [result.shape[axis] for axis in order], np.argsort(order).tolist()
    return lambda: np.empty(shape, dtype).transpose(back)
