"""Gathers and scatters, and the operators that pick elements by a condition."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lanewise.frontends.litert.operators.elementwise import result_dtype
from lanewise.frontends.litert.registry import translates
from lanewise.frontends.litert.scope import OperatorCall
from lanewise.frontends.models import indexing
from lanewise.frontends.models.operands import axis_of, require_rank, require_shape, scalar, sizes
from lanewise.frontends.models.source import ModelError
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import INT64, is_floating
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.distinct import distinct_rows
from lanewise.ops.composites.indexing import read_at, rows_at, write_at
from lanewise.ops.composites.quantized import dequantize_linear
from lanewise.ops.composites.shapes import full, swap_last_axes, take, unsqueeze
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import bit_cast, cast, elementwise, where
from lanewise.ops.primitives.movement import broadcast_to, reshape
from lanewise.ops.primitives.sources import constant, iota


def _non_negative(indices: Value) -> Value:
    """In LiteRT, no index counts from the end."""
    if indices.dtype.kind != "i":
        raise ModelError(f"its indices are of {indices.dtype}, but must be signed integers")
    check(indices >= 0, IndexError, "an index is negative")
    return indices


@translates("GATHER")
def gather(x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    axis = axis_of(axis, x.ndim)
    shared = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    if not 0 <= shared <= min(axis, indices.ndim):
        raise ModelError(f"its batch_dims is {batch_dims}, which does not fit its axis or indices")
    if not shared:
        return indexing.gather(x, _non_negative(indices), axis=axis)
    require_shape(indices, (*x.shape[:shared], *indices.shape[shared:]), "indices")
    spread = unsqueeze(_non_negative(indices), *range(shared, axis))
    ones = [1] * (indices.ndim - shared)
    outer = [iota((*x.shape[:axis], *ones), other) for other in range(axis)]
    return read_at(x, [*outer, spread], range(axis + 1), 0)


@translates("GATHER_ND")
def gather_points(x: Value, indices: Value) -> Value:
    return indexing.gather_points(x, _non_negative(indices))


@translates("EMBEDDING_LOOKUP")
def embedding(indices: Value, table: Value, *, call: OperatorCall) -> Value:
    """Only the rows that are read are dequantized."""
    require_rank(indices, 1, "indices")
    require_at_least(table.ndim, 2, "its table must have at least two axes")
    rows = rows_at(table, _non_negative(indices))
    tensor = call.input(1)
    if (
        tensor.quantization is None
        or not tensor.is_quantized
        or not is_floating(result_dtype(call))
    ):
        return rows
    scales, zero_points, _, block_size = tensor.quantization
    if tensor.type_name == "UINT8":  # As in a product's weights, these are signed bytes.
        rows = bit_cast(rows, np.dtype(np.int8))
        zero_points = np.zeros_like(zero_points, np.int8)
    blocks = reshape(rows, (rows.shape[0], *scales.shape[1:-1], block_size)) if block_size else rows
    parameters = [constant(scales), constant(zero_points)]
    if scales.ndim == blocks.ndim:
        parameters = [rows_at(parameter, indices) for parameter in parameters]
    return cast(reshape(dequantize_linear(blocks, *parameters), rows.shape), result_dtype(call))


@translates("SCATTER_ND")
def scatter_points(indices: Value, updates: Value, shape: Value) -> Value:
    """Updates with the same indices add up."""
    zeros = full(sizes(shape, "shape"), 0, updates.dtype)
    coordinates = indexing.coordinates_in(zeros, _non_negative(indices), 0)
    require_shape(updates, (*indices.shape[:-1], *zeros.shape[len(coordinates) :]), "updates")
    return write_at(zeros, updates, coordinates, range(len(coordinates)), 0, "add")


@translates("SPARSE_TO_DENSE")
def sparse_to_dense(indices: Value, shape: Value, elements: Value, default: Value) -> Value:
    base = broadcast_to(scalar(default, "default value"), sizes(shape, "shape"))
    points = indices if indices.ndim == 2 else reshape(indices, (indices.size, 1))
    require_equal(points.shape[1], base.ndim, "it needs an index for each axis")
    coordinates = indexing.coordinates_in(base, _non_negative(points), 0)
    return write_at(base, elements, coordinates, range(base.ndim), 0)


@translates("SEGMENT_SUM")
def segment_sum(x: Value, segments: Value) -> Value:
    require_shape(segments, x.shape[:1], "segments")
    last = reduce(cast(_non_negative(segments), INT64), "max", [0])
    (count,) = sizes(clip(last, -1, None) + 1, "number of segments")
    return write_at(full((count, *x.shape[1:]), 0, x.dtype), x, [segments], [0], 0, "add")


def _unsorted_segments(combine: str) -> Callable[[Value, Value, Value], Value]:
    def translate(x: Value, segments: Value, given_count: Value) -> Value:
        """Rows with a negative segment go to a spare one, which is dropped."""
        require_shape(segments, x.shape[: segments.ndim], "segments")
        (count,) = sizes(given_count, "number of segments")
        limits = np.finfo(x.dtype) if is_floating(x.dtype) else np.iinfo(x.dtype)
        identity = {"add": 0, "multiply": 1, "maximum": limits.min, "minimum": limits.max}[combine]
        base = full((count + 1, *x.shape[segments.ndim :]), identity, x.dtype)
        places = clip(cast(segments, INT64), -1, None) + 1
        return take(write_at(base, x, [places], [0], 0, combine), iota([count], 0, 1), 0)

    return translate


translates("UNSORTED_SEGMENT_SUM")(_unsorted_segments("add"))
translates("UNSORTED_SEGMENT_PROD")(_unsorted_segments("multiply"))
translates("UNSORTED_SEGMENT_MAX")(_unsorted_segments("maximum"))
translates("UNSORTED_SEGMENT_MIN")(_unsorted_segments("minimum"))


@translates("REVERSE_SEQUENCE")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int = 0, batch_dim: int = 0) -> Value:
    batch_axis, time_axis = axis_of(batch_dim, x.ndim), axis_of(seq_dim, x.ndim)
    if batch_axis == time_axis:
        raise ModelError("its batch and sequence axes must differ")
    return indexing.reversed_prefixes(x, cast(lengths, INT64), batch_axis, time_axis)


@translates("WHERE")
def true_points(condition: Value) -> Value:
    return swap_last_axes(indexing.nonzero(condition))


@translates("UNIQUE")
def unique(x: Value, *, call: OperatorCall) -> tuple[Value, Value]:
    require_rank(x, 1, "input")
    found = distinct_rows(unsqueeze(x, 1), is_sorted=False)
    return take(x, found.firsts, 0), cast(found.inverse, result_dtype(call, 1))


@translates("MATRIX_SET_DIAG")
def set_diagonal(x: Value, diagonal: Value) -> Value:
    require_at_least(x.ndim, 2, "its input must have at least two axes")
    *batch, rows, columns = x.shape
    is_diagonal = elementwise("equal", iota((rows, columns), 0), iota((rows, columns), 1))
    count = diagonal.size // math.prod(batch)
    require_shape(diagonal, (*batch, count), "diagonal")
    require_equal(count, min(int(rows), int(columns)), "its diagonal does not fit its matrices")
    new_axis = x.ndim - 1 if count == rows else x.ndim - 2
    return where(is_diagonal, unsqueeze(diagonal, new_axis), x)


@translates("MATRIX_DIAG")
def diagonal_matrix(diagonal: Value) -> Value:
    require_at_least(diagonal.ndim, 1, "its input must have an axis")
    return set_diagonal(full((*diagonal.shape, diagonal.shape[-1]), 0, diagonal.dtype), diagonal)
