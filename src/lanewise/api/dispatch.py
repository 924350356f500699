"""Runs an operator on users' arrays. A call that has been seen takes a shortcut."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np

from lanewise.api.calls import (
    MOST_CALLS,
    Maker,
    NeedsCopyError,
    Options,
    PreparedCall,
    prepare,
)
from lanewise.api.devices import plain_on_device, run_again, run_on_device
from lanewise.codegen.targets import Target
from lanewise.ops.geometry import description_of
from lanewise.ops.launch import Operator
from lanewise.ops.softmax.operator import SoftmaxOperator
from lanewise.runtime import arrays
from lanewise.runtime.arrays import Deferred
from lanewise.runtime.devices import CPU
from lanewise.runtime.entry import OVERLAP, READ_ONLY
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.host import host_target
from lanewise.runtime.launch import Launch
from lanewise.runtime.shortcuts import decline, note_kernel, repeatable, substituted
from lanewise.runtime.torch_tensors import needs_gradient

_ndarray = np.ndarray


class Recorder:
    """Stands in for a call's first array. The call tells it its launches, and runs none."""

    def __init__(self, array: Any) -> None:
        self.array, self.target = array, host_target()
        self.launches: list[Launch] = []

    def record(self, launch: Launch | None, target: Target) -> None:
        self.launches, self.target = self.launches + ([launch] if launch else []), target


def run(make: Maker, options: Options, x: Any, out: Any = None) -> Any:
    """For an operator of one array. Several results are a tuple."""
    if out is None and (source := plain_on_device(x)) is not None:
        return run_again(make, options, x, source)
    if type(x).__module__ == "lanewise.te.tensors":
        if out is not None:
            raise TypeError("out must be None for a te tensor")
        return _one_or_tuple(_stages(make(x.ndim, *options), x))
    if out is None and needs_gradient(x) and (record := _differentiable(make, options, x.ndim)):
        return substituted(record, x)
    results = run_many(make, options, {"x": x}, out, x)
    return _one_or_tuple([arrays.like(x, array) for array in results]) if out is None else out


@lru_cache(MOST_CALLS)
def _differentiable(make: Maker, options: Options, rank: int) -> Callable[[Any], Any] | None:
    if not isinstance(operator := make(rank, *options), SoftmaxOperator):
        return None
    from lanewise.interop.gradients import with_gradient

    return with_gradient(operator, repeatable(partial(run, make, options)))


def recorded(function: Callable[..., Any], name: str, *arguments: Any, **keywords: Any) -> Any:
    """A call of a public operator, as a node in the graph that torch is building."""
    from lanewise.api import torch_operators

    return torch_operators.call(function, name, *arguments, **keywords)


def _stages(operator: Operator, tensor: Any) -> list[Any]:
    from lanewise.ops.ordering.operator import Order
    from lanewise.ops.stages import as_stages

    if isinstance(operator, Order):
        return as_stages(operator, [tensor], "sort")
    if isinstance(operator, SoftmaxOperator) and operator.kind != "logsumexp":
        return as_stages(operator, [tensor], operator.kind)
    raise TypeError("this operator does not take a te tensor")


def _one_or_tuple(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def array_of(value: Any, name: str) -> Any:
    """As `host_of`, but an array that has no elements yet stays so: a traced one, or Dask's."""
    if arrays.is_lazy(value):
        return arrays.checked_lazy(value, name)
    return value if isinstance(value, Deferred) else host_of(value, name)


def host_of(value: Any, name: str) -> Any:
    """A NumPy array, or a `DeviceArray`."""
    if type(value) is _ndarray:
        return value
    return arrays.readable(value.array if isinstance(value, Recorder) else value, name)


def run_many(
    make: Maker,
    options: Options,
    sources: Mapping[str, Any],
    out: Any = None,
    original: Any = None,
) -> list[Any]:
    """The results, as `host_of` gives arrays. `original` is the first source, as it was given."""
    if type(original) is Recorder:
        return _run_many(make, options, sources, out, original)
    return _run_repeatably(make, options, sources, out)


def _run_many(
    make: Maker,
    options: Options,
    sources: Mapping[str, Any],
    out: Any,
    recorder: Recorder | None = None,
) -> list[Any]:
    sources = {name: array_of(array, name) for name, array in sources.items()}
    for source in (*sources.values(), out):
        if isinstance(source, Deferred):
            operator = make(next(iter(sources.values())).ndim, *options)
            if (traced := source.apply(operator, sources, out)) is not None:
                return traced
            sources = {name: host_of(array, name) for name, array in sources.items()}
    if any(map(arrays.is_lazy, hosts := list(sources.values()))):
        from lanewise.interop.chunks import graphs

        if out is not None:
            raise TypeError("out must be None for a Dask array")
        return graphs(make(hosts[0].ndim, *options), sources, _run_on_chunks)
    target = None if out is None else arrays.writable(out, "out")
    if DeviceArray in map(type, (*hosts, target)):
        results = run_on_device(make, options, sources, target, recorder)
        arrays.mark_written(out)
        return results
    given = None if target is None else description_of(target)
    try:
        descriptions = [description_of(host) for host in hosts]
        call = prepare(make, options, tuple(sources), given, CPU, *descriptions)
    except NeedsCopyError as error:
        odd = sources[error.name]
        copied = {**sources, error.name: odd.astype(odd.dtype.newbyteorder("="))}
        return _run_many(make, options, copied, out, recorder)
    if recorder:
        recorder.record(call.launch, host_target())
        return [np.zeros_like(allocate()) for allocate in call.allocators]
    results = [allocate() for allocate in call.allocators] if target is None else [target]
    status = call.native(*hosts, *results)
    _raise_failure(call, status)
    if target is None:
        note_kernel(call.native, hosts, results)
    else:
        note_kernel(call.native, [*hosts, target], [])
    if status == OVERLAP:
        decline()
        np.copyto(results[0], run_many(make, options, sources)[0])
    if out is not None:
        arrays.mark_written(out)
    return results


_run_repeatably = repeatable(_run_many)


def _run_on_chunks(operator: Any, **chunks: Any) -> list[Any]:
    hosts = {name: host_of(chunk, f"a chunk of {name}") for name, chunk in chunks.items()}
    results = run_many(_given, (repr(type(operator)), operator), hosts)
    first = next(iter(chunks.values()))
    return [arrays.like(first, result) for result in results]


def _given(rank: int, kind: str, operator: Operator) -> Operator:
    """With its `kind` in the cache's key, since named tuples of two kinds may be equal."""
    return operator


def _raise_failure(call: PreparedCall, status: int) -> None:
    if status == READ_ONLY:
        raise ValueError("out is read-only, but must be writable")
    if status > 0 and call.error:
        raise call.error(status)
