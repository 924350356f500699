"""Operators on Dask arrays, as graphs whose tasks run them on chunks.

A graph has each of its input's tasks once, since those may be costly or random. A chunk may be of
any kind that the operators take. Dask gives a size that it does not know as NaN.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import getitem
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from lanewise.interop.split_softmax import finisher, summarizer
from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ArgumentError
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import Operator
from lanewise.ops.ordering.operator import Order
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator
from lanewise.runtime.threads import alone
from lanewise.runtime.torch_tensors import is_tensor

# Runs an operator on chunks, and gives results of their kind. It must pickle.
Runner = Callable[..., list[Any]]
Chunks = Sequence[tuple[float, ...]]  # For each axis, the size of each block.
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
    arrays = {name: _without_empty_chunks(da.asarray(value)) for name, value in sources.items()}
    _check_unknown_sizes(operator, arrays)
    results = operator.results(*(_geometry(name, arrays[name], operator) for name in arrays))
    x, axes = next(iter(arrays.values())), _axes(operator)
    if not _unknown_axes(x) and not any(result.size for result in results):
        return [da.empty_like(x, result.numpy, shape=result.shape, chunks=-1) for result in results]
    if any(x.numblocks[axis] > 1 for axis in axes):
        if isinstance(operator, SoftmaxOperator):
            return [_softmax(operator, x, results[0], run)]
        if isinstance(operator, Order) and operator.kept is not None:
            return _topk(operator, x, run)
    return _whole_lanes(operator, arrays, results, run)


def _geometry(name: str, array: Any, operator: Operator) -> Geometry:
    """An unknown size counts as 1, which is enough to check the call and to find its dtypes."""
    shape = tuple(1 if math.isnan(size) else size for size in array.shape)
    description = shape, (0,) * array.ndim, array.dtype.newbyteorder("=")
    takes_complex = getattr(operator, "takes_complex", False)
    geometry = Geometry.of(description, name, takes_complex, hasattr(operator, "takes_times"))
    assert geometry
    return geometry


def _axes(operator: Any) -> tuple[int, ...]:
    return (operator.axis,) if hasattr(operator, "axis") else getattr(operator, "axes", ())


def _unknown_axes(array: Any) -> dict[int, int]:
    """The number of blocks along each axis whose size is unknown."""
    return {
        axis: array.numblocks[axis] for axis in range(array.ndim) if math.isnan(array.shape[axis])
    }


def _check_unknown_sizes(operator: Operator, arrays: Mapping[str, Any]) -> None:
    (first_name, x), *others = arrays.items()
    axes, unknown = _axes(operator), _unknown_axes(x)
    for axis in axes:
        if axis in unknown and not isinstance(operator, SoftmaxOperator):
            raise ArgumentError(
                f"the chunks of {first_name} have unknown sizes along axis {axis}, whose length "
                "this needs: use compute_chunk_sizes()"
            )
    for name, other in others:
        # Dask cannot rechunk such an axis, so the blocks must already pair up.
        if (unknown or _unknown_axes(other)) and _unknown_axes(_like_x(other, x, axes)) != unknown:
            raise ArgumentError(
                f"the chunks of {name} cannot be matched with those of {first_name}, since some "
                "sizes are unknown: use compute_chunk_sizes()"
            )


def _like_x(other: Any, x: Any, axes: Sequence[int]) -> Any:
    """Counts lack the operator's axis, and are given one of size 1."""
    if other.ndim != x.ndim - 1:
        return other
    return other[tuple(np.newaxis if axis in axes else slice(None) for axis in range(x.ndim))]


def _without_empty_chunks(x: Any) -> Any:
    """Dask cannot always rechunk them. An empty axis keeps one."""
    for axis, sizes in enumerate(x.chunks):
        kept = [block for block, size in enumerate(sizes) if size != 0] or [0]
        if len(kept) < len(sizes):
            x = x.blocks[(slice(None),) * axis + (kept,)]
    return x


def _whole_lanes(
    operator: Operator, sources: Mapping[str, Any], results: Sequence[Geometry], run: Runner
) -> list[Any]:
    """Each task gets whole lanes. The other axes are cut finer, if that needs to make room."""
    (x, *others), axes = sources.values(), _axes(operator)
    unknown = _unknown_axes(x)
    if any(x.numblocks[axis] > 1 for axis in axes):
        # Dask can choose the other axes' chunks only if it knows every size.
        automatic = {} if unknown else dict.fromkeys(range(x.ndim), "auto")
        x = x.rechunk({**automatic, **dict.fromkeys(axes, -1)})
    arrays = [x]
    for other in others:
        aligned = _like_x(other, x, axes)
        # A payload has one more axis, at its end.
        wanted = {
            axis: -1 if axis in axes or axis >= x.ndim else x.chunks[axis]
            for axis in range(aligned.ndim)
            if axis not in unknown
        }
        arrays.append(aligned.rechunk(wanted))
    ranks = tuple(source.ndim for source in sources.values())
    task = _Task(_on_lanes, (run, operator, tuple(sources), ranks, tuple(unknown)))
    packed = _packed(task, operator, *arrays)
    return [
        _unpacked(packed, number, x, result.numpy, _result_chunks(operator, result, x))
        for number, result in enumerate(results)
    ]


def _on_lanes(
    run: Runner,
    operator: Operator,
    names: Sequence[str],
    ranks: Sequence[int],
    unknown_axes: Sequence[int],
    *chunks: Any,
) -> list[Any]:
    sources = {}
    for name, rank, chunk in zip(names, ranks, chunks, strict=True):
        for axis in unknown_axes:
            if chunk.shape[axis] != chunks[0].shape[axis]:
                raise ArgumentError(
                    f"a chunk of {name} has size {chunk.shape[axis]} where that of {names[0]} has "
                    f"{chunks[0].shape[axis]}: use compute_chunk_sizes()"
                )
        sources[name] = chunk.squeeze(_axes(operator)) if chunk.ndim > rank else chunk
    return run(operator, **sources)


def _result_chunks(operator: Operator, result: Geometry, x: Any) -> Chunks:
    if isinstance(operator, SoftmaxOperator) and operator.kind is not Kind.logsumexp:
        return tuple(x.chunks)  # Even its own axes may have unknown sizes.
    return [
        (size,) if axis in _axes(operator) or axis >= x.ndim else x.chunks[axis]
        for axis, size in enumerate(result.shape)
    ]


def _packed(task: _Task, operator: Operator, *arrays: Any) -> Any:
    """Each of its blocks is a task's list of results."""
    indexed = [item for array in arrays for item in (array, range(array.ndim))]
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


def _unpacked(packed: Any, number: int, x: Any, dtype: Any, chunks: Chunks) -> Any:
    """One of the results, whose chunks are of the same kind as those of `x`."""
    more = list(range(packed.ndim, len(chunks))) or None
    meta = np.empty_like(x._meta, dtype, shape=(0,) * len(chunks))
    return packed.map_blocks(getitem, number, chunks=tuple(chunks), new_axis=more, meta=meta)


def _joined(array: Any, axis: int, count: int) -> Any:
    """Join each `count` neighbouring blocks along an axis. Dask's `rechunk` cannot join tensors."""
    name, sizes = f"lanewise-join-{tokenize(array, axis, count)}", array.chunks[axis]
    groups = [range(len(sizes))[start : start + count] for start in range(0, len(sizes), count)]
    chunks = list(array.chunks)
    chunks[axis] = tuple(sum(sizes[block] for block in group) for group in groups)
    tasks = {}
    for place in np.ndindex(*map(len, chunks)):
        before, group, after = place[:axis], groups[place[axis]], place[axis + 1 :]
        parts = [(array.name, *before, block, *after) for block in group]
        tasks[name, *place] = (partial(_concatenate, axis=axis), parts)
    graph = HighLevelGraph.from_collections(name, tasks, [array])
    return da.Array(graph, name, tuple(chunks), meta=array._meta)


def _concatenate(parts: Sequence[Any], axis: int) -> Any:
    """NumPy hands CuPy's arrays over to CuPy, but does not do that for torch."""
    join = sys.modules["torch"].cat if is_tensor(parts[0]) else np.concatenate
    return join(parts, axis)


def _softmax(operator: SoftmaxOperator, x: Any, result: Geometry, run: Runner) -> Any:
    """Each chunk gives two numbers a lane. They are merged, and then each chunk is finished.

    Dask holds the chunks in between, and can spill them.
    """

    def summarized(*arrays: Any) -> list[Any]:
        packed = _packed(_Task(_summarize, (run, operator)), operator, *arrays)
        chunks = list(packed.chunks)
        for axis in operator.axes:
            chunks[axis] = (1,) * packed.numblocks[axis]
        return [_unpacked(packed, number, x, np.float64, chunks) for number in (0, 1)]

    summaries = summarized(x)
    for axis in operator.axes:
        summaries = [_joined(summary, axis, x.numblocks[axis]) for summary in summaries]
    arrays = summarized(*summaries)
    if operator.kind is not Kind.logsumexp:
        arrays.insert(0, x)
    packed = _packed(_Task(_finish, (operator, result.numpy)), operator, *arrays)
    return _unpacked(packed, 0, x, result.numpy, arrays[0].chunks)


def _summarize(run: Runner, operator: SoftmaxOperator, *chunks: Any) -> Any:
    if 0 in chunks[0].shape:  # It has no maximum. Both numbers are -inf, as if it were masked.
        return (
            run(SoftmaxOperator(Kind.logsumexp, operator.axes, dtype=DType.float64), x=chunks[0])
            * 2
        )
    return summarizer(operator)(*chunks)


def _finish(operator: SoftmaxOperator, dtype: np.dtype[Any], *chunks: Any) -> Any:
    """Each worker makes the jitted function for itself, once."""
    return finisher(operator, dtype)(*chunks)


def _topk(operator: Order, x: Any, run: Runner) -> list[Any]:
    """A tree of merges. Winners stay in their chunks' order, so a tie goes to the lower index."""
    axis, kept = operator.axis, operator.kept or 0
    starts = np.cumsum([0, *x.chunks[axis][:-1]])
    shape = [-1 if other == axis else 1 for other in range(x.ndim)]
    arrays = [x, da.from_array(starts.reshape(shape), 1)]
    task: Callable[..., Any] = _chunk_winners
    while True:
        packed, chunks = _packed(_Task(task, (run, operator)), operator, *arrays), list(x.chunks)
        chunks[axis] = tuple(min(kept, size) for size in arrays[0].chunks[axis])
        dtypes = x.dtype.newbyteorder("="), np.int64
        arrays = [_unpacked(packed, number, x, dtypes[number], chunks) for number in (0, 1)]
        if len(chunks[axis]) == 1:
            return arrays
        arrays, task = [_joined(array, axis, _MERGED_AT_ONCE) for array in arrays], _merged_winners


def _chunk_winners(run: Runner, operator: Order, chunk: Any, start: Any) -> list[Any]:
    values, indices = run(_at_most(operator, chunk), x=chunk)
    return [values, indices + start.item()]


def _merged_winners(run: Runner, operator: Order, values: Any, indices: Any) -> list[Any]:
    merge = operator._replace(sources=("x", "payload"), outputs=("sorted", "carried"))
    values, indices = run(_at_most(merge, values), x=values, indices=indices[..., np.newaxis])
    return [values, indices[..., 0]]


def _at_most(operator: Order, chunk: Any) -> Order:
    return operator._replace(kept=min(operator.kept or 0, chunk.shape[operator.axis]))
