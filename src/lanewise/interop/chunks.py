"""Operators on Dask arrays, as graphs whose tasks run them on chunks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from operator import getitem
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.graph_manipulation import bind

from lanewise.interop.split_softmax import finisher, summarizer
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import Operator
from lanewise.ops.ordering.operator import Order
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import Softmax
from lanewise.runtime.threads import alone

# Runs an operator on NumPy arrays. It must pickle.
Runner = Callable[..., list[Any]]
_MERGED_AT_ONCE = 16


class _Task(NamedTuple):
    """Dask already has a task on each core, so this one keeps to its own thread."""

    function: Callable[..., Any]
    options: tuple[Any, ...]

    def __call__(self, *chunks: Any) -> Any:
        with alone():
            return self.function(*self.options, *chunks)


def graphs(operator: Operator, sources: Mapping[str, Any], run: Runner) -> list[Any]:
    """The operator's results, lazily. Its arguments are checked now."""
    arrays = [da.asarray(each) for each in sources.values()]
    results = operator.results(*map(_geometry, sources, arrays, [operator] * len(arrays)))
    if not any(each.size for each in results):
        return [da.empty(each.shape, dtype=each.numpy, chunks=-1) for each in results]
    x, axes = arrays[0], _axes(operator)
    if any(x.numblocks[axis] > 1 for axis in axes):
        if isinstance(operator, Softmax):
            return [_softmax(operator, x, results[0])]
        if isinstance(operator, Order) and operator.kept is not None:
            return _topk(operator, x, run)
    return _whole_lanes(operator, dict(zip(sources, arrays, strict=True)), results, run)


def _geometry(name: str, array: Any, operator: Operator) -> Geometry:
    description = array.shape, (0,) * array.ndim, array.dtype.newbyteorder("=")
    geometry = Geometry.of(description, name, getattr(operator, "takes_complex", False))
    assert geometry
    return geometry


def _axes(operator: Any) -> tuple[int, ...]:
    return (operator.axis,) if hasattr(operator, "axis") else getattr(operator, "axes", ())


def _whole_lanes(
    operator: Operator, sources: Mapping[str, Any], results: Sequence[Geometry], run: Runner
) -> list[Any]:
    """Each task gets whole lanes. The other axes are cut finer, if that needs to make room."""
    x, axes = next(iter(sources.values())), _axes(operator)
    if any(x.numblocks[axis] > 1 for axis in axes):
        x = x.rechunk(tuple(-1 if axis in axes else "auto" for axis in range(x.ndim)))
    arrays = [x]
    for other in list(sources.values())[1:]:
        # Counts lack the axis, and a payload has one more at its end.
        own = da.expand_dims(other, axes) if other.ndim < x.ndim else other
        chunks = [-1 if axis in axes else each for axis, each in enumerate(x.chunks)]
        arrays.append(own.rechunk((*chunks, *[-1] * (own.ndim - x.ndim))))
    ranks = tuple(each.ndim for each in sources.values())
    packed = _packed(_Task(_on_lanes, (run, operator, tuple(sources), ranks)), operator, *arrays)
    return [
        _unpacked(packed, number, each.numpy, _chunks_of(each.shape, x, axes))
        for number, each in enumerate(results)
    ]


def _on_lanes(
    run: Runner, operator: Operator, names: Sequence[str], ranks: Sequence[int], *chunks: Any
) -> list[Any]:
    own = [
        chunk.squeeze(_axes(operator)) if chunk.ndim > rank else chunk
        for chunk, rank in zip(chunks, ranks, strict=True)
    ]
    return run(operator, **dict(zip(names, own, strict=True)))


def _chunks_of(shape: Sequence[int], x: Any, axes: Sequence[int]) -> list[tuple[int, ...]]:
    return [
        (size,) if axis in axes or axis >= x.ndim else x.chunks[axis]
        for axis, size in enumerate(shape)
    ]


def _packed(task: _Task, operator: Operator, *arrays: Any) -> Any:
    """Each of its blocks is a task's list of results."""
    indexed = [each for array in arrays for each in (array, range(array.ndim))]
    rank, name = arrays[0].ndim, type(operator).__name__.lower()
    return da.blockwise(
        task,
        range(rank),
        *indexed,
        token=f"lanewise-{name}",
        meta=np.empty((0,) * rank, object),
        align_arrays=False,
        concatenate=True,
    )


def _unpacked(packed: Any, number: int, dtype: Any, chunks: Sequence[tuple[int, ...]]) -> Any:
    more = list(range(packed.ndim, len(chunks))) or None
    meta = np.empty((0,) * len(chunks), dtype)
    return packed.map_blocks(getitem, number, chunks=tuple(chunks), new_axis=more, meta=meta)


def _softmax(operator: Softmax, x: Any, result: Geometry) -> Any:
    """Each chunk gives two numbers a lane. They are merged, and then each chunk is finished."""
    axes, dtype, x = operator.axes, result.numpy, _without_empty_chunks(x)

    def summarized(*arrays: Any) -> list[Any]:
        packed = _packed(_Task(_jitted, (summarizer, (operator,))), operator, *arrays)
        ones = [(1,) * len(own) if axis in axes else own for axis, own in enumerate(packed.chunks)]
        return [_unpacked(packed, number, float, ones) for number in (0, 1)]

    arrays = summarized(*(each.rechunk(dict.fromkeys(axes, -1)) for each in summarized(x)))
    if operator.kind is not Kind.logsumexp:
        if _held_bytes(x, axes) > dask.utils.parse_bytes(dask.config.get("array.chunk-size")):
            x = bind(x, arrays[0])  # Its chunks are made again, and need not wait in memory.
        arrays.append(x)
    packed = _packed(_Task(_jitted, (finisher, (operator, dtype))), operator, *arrays)
    return _unpacked(packed, 0, dtype, arrays[-1].chunks)


def _jitted(make: Callable[..., Any], options: tuple[Any, ...], *chunks: Any) -> Any:
    """Each worker makes the function for itself, once."""
    return make(*options)(*chunks)


def _held_bytes(x: Any, axes: Sequence[int]) -> int:
    """Of the chunks that share some lanes."""
    sizes = [sum(each) if axis in axes else max(each) for axis, each in enumerate(x.chunks)]
    return int(math.prod(sizes) * x.itemsize)


def _without_empty_chunks(x: Any) -> Any:
    return x.rechunk(tuple(tuple(filter(None, each)) for each in x.chunks))


def _topk(operator: Order, x: Any, run: Runner) -> list[Any]:
    """A tree of merges. Winners stay in their chunks' order, so a tie goes to the lower index."""
    axis, kept = operator.axis, operator.kept or 0
    x = _without_empty_chunks(x)
    starts = np.cumsum([0, *x.chunks[axis][:-1]])
    shape = [-1 if each == axis else 1 for each in range(x.ndim)]
    arrays = [x, da.from_array(starts.reshape(shape), 1)]
    task: Callable[..., Any] = _chunk_winners
    while True:
        packed, chunks = _packed(_Task(task, (run, operator)), operator, *arrays), list(x.chunks)
        sizes = chunks[axis] = tuple(min(kept, each) for each in arrays[0].chunks[axis])
        dtypes = x.dtype.newbyteorder("="), np.int64
        arrays = [_unpacked(packed, number, dtypes[number], chunks) for number in (0, 1)]
        if len(sizes) == 1:
            return arrays
        groups = range(0, len(sizes), _MERGED_AT_ONCE)
        merged = tuple(sum(sizes[at : at + _MERGED_AT_ONCE]) for at in groups)
        arrays, task = [each.rechunk({axis: merged}) for each in arrays], _merged_winners


def _chunk_winners(run: Runner, operator: Order, chunk: Any, start: Any) -> list[Any]:
    values, indices = run(_at_most(operator, chunk), x=chunk)
    return [values, indices + start]


def _merged_winners(run: Runner, operator: Order, values: Any, indices: Any) -> list[Any]:
    merge = operator._replace(sources=("x", "payload"), outputs=("sorted", "carried"))
    values, indices = run(_at_most(merge, values), x=values, indices=indices[..., np.newaxis])
    return [values, indices[..., 0]]


def _at_most(operator: Order, chunk: Any) -> Order:
    return operator._replace(kept=min(operator.kept or 0, chunk.shape[operator.axis]))
