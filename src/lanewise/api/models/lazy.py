"""A model's call on Dask arrays.

Where the graph proves that examples are independent, there is a task for each chunk of the batch.
Any other call is one task that takes its inputs whole.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from lanewise.api.models.inputs import cast_input, check_shape, converted
from lanewise.api.models.workers import model_reference, run_model
from lanewise.frontends.models.base_plan import BasePlan, Batch
from lanewise.frontends.models.source import Port
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Atom, evaluate, symbols_of
from lanewise.runtime.arrays import as_numpy, checked_lazy, is_lazy

if TYPE_CHECKING:
    from lanewise.api.models.base_model import BaseModel


class _ResultType(NamedTuple):
    shape: tuple[float, ...]  # A size that depends on data is NaN, as Dask has it.
    dtype: np.dtype[Any]


class _Split(NamedTuple):
    batch: Batch
    chunks: tuple[int, ...]  # How many examples each task takes.


def lazy_results(model: BaseModel, given: Sequence[Any]) -> list[Any]:
    import dask.array

    arguments, stand_ins = [], []
    for value, port in zip(given, model.inputs, strict=True):
        if is_lazy(value):
            arguments.append(_checked(value, port))
            stand_ins.append(arguments[-1].astype(port.dtype))
        else:  # It is copied, since its owner may change it before the task runs.
            arguments.append(np.array(as_numpy(converted(value, port, model.device))))
            stand_ins.append(arguments[-1])
    types = model.plans.search(stand_ins, _result_types)
    if (split := _find_split(model, arguments, types)) is not None:
        return _chunked_results(model, arguments, types, split)
    task = dask.delayed(run_model, pure=False)(model_reference(model), *arguments)
    from_delayed: Any = dask.array.from_delayed
    return [from_delayed(task[number], *result_type) for number, result_type in enumerate(types)]


def _checked(array: Any, port: Port) -> Any:
    if math.isnan(array.size):
        raise ArgumentError(
            f"the input {port.name!r} has unknown sizes: call its compute_chunk_sizes()"
        )
    check_shape(array.shape, port)
    cast_input(np.empty(0, array.dtype), port, is_typed=True)
    return checked_lazy(array, f"the input {port.name!r}")


def _result_types(plan: BasePlan, sizes: dict[Atom, int]) -> list[_ResultType]:
    def known(size: Any) -> float:
        return evaluate(size, sizes) if symbols_of([size]) <= sizes.keys() else math.nan

    plan.executable.early_checks.check(sizes)
    results = plan.executable.results
    return [_ResultType(tuple(map(known, result.shape)), result.dtype) for result in results]


def _find_split(
    model: BaseModel, arguments: Sequence[Any], types: Sequence[_ResultType]
) -> _Split | None:
    """The batch axis with the most chunks. The open plan must serve each chunk, and the whole."""
    if any(math.isnan(size) for result_type in types for size in result_type.shape):
        return None
    if not any(is_lazy(array) and array.npartitions > 1 for array in arguments):
        return None
    splits = []
    for batch in model.plans.batches():
        pairs = [
            (array, axis)
            for array, axis in zip(arguments, batch.input_axes, strict=True)
            if axis is not None
        ]
        lengths = {array.shape[axis] for array, axis in pairs}
        chunkings = [array.chunks[axis] for array, axis in pairs if is_lazy(array)]
        chunks = tuple(filter(None, max(chunkings, key=len, default=())))
        if len(lengths) == 1 and len(chunks) > 1:
            counts = {*lengths, *chunks}
            if all(_suits_open_plan(model, arguments, batch, count) for count in counts):
                splits.append(_Split(batch, chunks))
    return max(splits, key=lambda split: len(split.chunks), default=None)


def _suits_open_plan(model: BaseModel, arguments: Sequence[Any], batch: Batch, count: int) -> bool:
    """Another plan may mean something else, as when a `Squeeze` drops a batch of one."""
    plan = model.plans.open_plan
    assert plan is not None
    shapes = [
        tuple(count if axis == batch_axis else size for axis, size in enumerate(array.shape))
        for array, batch_axis in zip(arguments, batch.input_axes, strict=True)
    ]
    if (sizes := plan.sizes_for(shapes)) is None:
        return False
    try:
        plan.executable.early_checks.check(sizes)
    except ArgumentError:
        return False
    return True


def _chunked_results(
    model: BaseModel, arguments: Sequence[Any], types: Sequence[_ResultType], split: _Split
) -> list[Any]:
    import dask.array
    from dask.base import tokenize
    from dask.highlevelgraph import HighLevelGraph

    reference = model_reference(model)
    pairs = zip(arguments, split.batch.input_axes, strict=True)
    inputs = [_in_parts(array, axis, split.chunks) for array, axis in pairs]
    name = f"model-{tokenize(reference.key, *[array.name for array in inputs])}"
    tasks: dict[Any, Any] = {}
    for part in range(len(split.chunks)):
        keys = [
            _key(array.name, array.ndim, axis, part)
            for array, axis in zip(inputs, split.batch.input_axes, strict=True)
        ]
        tasks[name, part] = (run_model, reference.key, *keys)
    graph = HighLevelGraph.from_collections(name, tasks, [reference, *inputs])
    results = []
    for number, (result_type, axis) in enumerate(zip(types, split.batch.output_axes, strict=True)):
        output = f"output{number}-{name}"
        rank = len(result_type.shape)
        # An output that does not depend on the examples is the same in every task.
        parts = range(1 if axis is None else len(split.chunks))
        picks = {
            _key(output, rank, axis, part): (operator.getitem, (name, part), number)
            for part in parts
        }
        layers = HighLevelGraph(
            {**graph.layers, output: picks}, {**graph.dependencies, output: {name}}
        )
        chunks = _chunks(result_type.shape, axis, split.chunks)
        meta = np.empty((0,) * rank, result_type.dtype)
        results.append(cast(Any, dask.array.Array)(layers, output, chunks, meta=meta))
    return results


def _in_parts(array: Any, axis: int | None, parts: tuple[int, ...]) -> Any:
    """A Dask array that is cut along the batch alone."""
    import dask.array

    chunks = _chunks(array.shape, axis, parts)
    if is_lazy(array):
        return array.rechunk(chunks)
    return cast(Any, dask.array.from_array)(array, chunks, name=False)


def _chunks(shape: Sequence[float], axis: int | None, parts: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(parts if other == axis else (size,) for other, size in enumerate(shape))


def _key(name: str, rank: int, axis: int | None, part: int) -> tuple[Any, ...]:
    """Of the chunk that holds one part of the batch."""
    return (name, *[part if other == axis else 0 for other in range(rank)])
