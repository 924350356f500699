"""Runs an operator on users' arrays. A call that has been seen costs one look-up."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from operator import is_
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.ops.geometry import Description, Geometry
from lanewise.ops.launch import Launch, Operator
from lanewise.runtime import arrays
from lanewise.runtime.arrays import Deferred, Host
from lanewise.runtime.entry import OVERLAP, READ_ONLY
from lanewise.runtime.host import host_target
from lanewise.runtime.kernels import Kernel
from lanewise.runtime.support import describer

# Makes an operator from the first array's rank and the call's options, or raises.
Maker: TypeAlias = Callable[..., Operator]
Options: TypeAlias = tuple[Hashable, ...]

MOST_TABLE_BYTES, _MOST_CALLS = 128 << 20, 4096

_ndarray = np.ndarray
_describe: Callable[..., object] = is_  # Any function will do while there is no short cut.
_shortcuts: dict[Hashable, tuple[_Call, Callable[..., int], Callable[[], Host] | None, object]] = {}
_table_bytes: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()


class _Call(NamedTuple):
    native: Callable[..., int]
    allocators: list[Callable[[], Host]]
    kernel: Kernel | None = None
    launch: Launch | None = None


class _NeedsCopyError(Exception):
    """The source at `args[0]` has an odd byte order, or strides that split its elements."""


class Recorder:
    """Stands in for a call's first array. The call tells it its launches, and runs none."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.launches: list[Launch] = []


def run(make: Maker, options: Options, x: Any, out: Any = None) -> Any:
    """For an operator of one array, with a short cut for NumPy's. Several results are a tuple."""
    result: Any
    if (seen := _shortcuts.get((make, options, _describe(x, out)))) is not None:
        call, native, allocate, _ = seen
        if allocate:
            status = native(x, result := allocate() if out is None else out)
        else:
            status = native(x, *(result := tuple([each() for each in call.allocators])))
        if not status:
            return result
        _raise_failure(call, status)
    elif type(x) is _ndarray and (out is None or type(out) is _ndarray):
        with suppress(_NeedsCopyError):
            _add_shortcut(make, options, x, out)
    elif type(x).__module__ == "lanewise.te.tensors":
        from lanewise.ops.stages import as_stages

        if out is not None:
            raise TypeError("out must be None for a te tensor")
        return _one_or_tuple(as_stages(make(x.ndim, *options), [x]))
    results = run_many(make, options, {"x": array_of(x, "x")}, out, x)
    return _one_or_tuple([arrays.like(x, each) for each in results]) if out is None else out


def _add_shortcut(make: Maker, options: Options, x: Host, out: Host | None) -> None:
    global _describe
    given = None if out is None else (out.shape, out.strides, out.dtype)
    call = _prepare(make, options, ("x",), given, (x.shape, x.strides, x.dtype))
    _describe = describer()
    if len(_shortcuts) >= _MOST_CALLS:
        _shortcuts.clear()
    allocate = call.allocators[0] if len(call.allocators) == 1 else None
    # The key holds the addresses of the dtypes, so they must stay alive.
    _shortcuts[make, options, _describe(x, out)] = call, call.native, allocate, (x.dtype, given)


def _one_or_tuple(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def array_of(value: Any, name: str) -> Any:
    """As `host_of`, but inside a jitted function the array stays traced, so that the call fuses."""
    return value if isinstance(value, Deferred) else host_of(value, name)


def host_of(value: Any, name: str) -> Host:
    if type(value) is _ndarray:
        return value
    return arrays.readable(value.array if isinstance(value, Recorder) else value, name)


def run_many(
    make: Maker,
    options: Options,
    sources: Mapping[str, Host],
    out: Any = None,
    original: Any = None,
) -> list[Host]:
    """The results as NumPy arrays. `original` is the first source as the user gave it."""
    for source in (*sources.values(), out):
        if isinstance(source, Deferred):
            if out is not None:
                raise TypeError("out must be None inside a jitted function")
            return source.apply(make(next(iter(sources.values())).ndim, *options), sources)
    hosts, target = list(sources.values()), None if out is None else arrays.writable(out, "out")
    given = None if target is None else (target.shape, target.strides, target.dtype)
    try:
        descriptions = [(host.shape, host.strides, host.dtype) for host in hosts]
        call = _prepare(make, options, tuple(sources), given, *descriptions)
    except _NeedsCopyError as error:
        odd = sources[error.args[0]]
        copied = {**sources, error.args[0]: odd.astype(odd.dtype.newbyteorder("="))}
        return run_many(make, options, copied, out, original)
    if isinstance(original, Recorder):
        original.launches += [call.launch] if call.launch else []
        return [np.zeros_like(allocate()) for allocate in call.allocators]
    results = [allocate() for allocate in call.allocators] if target is None else [target]
    status = call.native(*hosts, *results)
    _raise_failure(call, status)
    if status == OVERLAP:
        np.copyto(results[0], run_many(make, options, sources)[0])
    if out is not None:
        arrays.mark_written(out)
    return results


def _raise_failure(call: _Call, status: int) -> None:
    if status == READ_ONLY:
        raise ValueError("out is read-only, but must be writable")
    if status > 0 and call.kernel:
        raise call.kernel.error(status)


@functools.lru_cache(_MOST_CALLS)
def _prepare(
    make: Maker,
    options: Options,
    names: tuple[str, ...],
    out: Description | None,
    *given: Description,
) -> _Call:
    operator, sources = make(len(given[0][0]), *options), []
    for name, description in zip(names, given, strict=True):
        if (
            source := Geometry.of(description, name, getattr(operator, "takes_complex", False))
        ) is None:
            raise _NeedsCopyError(name)
        sources.append(source)
    results = operator.results(*sources)
    allocators = [each.allocator() for each in results]
    if out is not None:
        if (reachable := _checked_out(out, results[0])) is None:
            # Like one that overlaps a source, it is filled from a fresh result.
            return _prepare(make, options, names, None, *given)._replace(native=lambda *_: OVERLAP)
        results = [reachable]
    if not results[0].size:
        return _Call(lambda *_: 0, allocators)
    launch = operator.launch([*sources, *results], host_target())
    kernel, native = launch.bind(host_target())
    _make_room(launch)
    return _Call(native, allocators, kernel, launch)


def _make_room(launch: Launch) -> None:
    """Prepared calls hold their tables. When those grow too large, all are dropped."""
    if launch.tables is not None:
        _table_bytes[launch.tables] = sum(each.nbytes for each in launch.constants)
        if len(_table_bytes) > 1 and sum(_table_bytes.values()) > MOST_TABLE_BYTES:
            _prepare.cache_clear()
            _shortcuts.clear()


def _checked_out(out: Description, wanted: Geometry) -> Geometry | None:
    shape, _, dtype = out
    if dtype.name != wanted.numpy.name:
        raise TypeError(f"the dtype of out is {dtype}, but must be {wanted.numpy}, the result's")
    if shape != wanted.shape:
        raise ValueError(f"the shape of out is {shape}, but must be {wanted.shape}, the result's")
    result = Geometry.of(out, "out", wanted.is_complex)
    if result is not None and result.size and result.repeats:
        raise ValueError("out is broadcast, but must have a place for each element")
    return None if result is None or result.may_overlap_itself else result
