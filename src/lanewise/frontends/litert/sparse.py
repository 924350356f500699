"""Expands a constant that is stored sparsely.

Its axes, and those of its blocks, are the levels of a tree. A level has every child of each parent,
or lists those that exist as a compressed sparse row does. The stored elements are the leaves.
"""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np
import tflite
from numpy.typing import NDArray

from lanewise.frontends.litert.file import FileTensor
from lanewise.frontends.litert.tables import Flatbuffer, names_by_code, refuse

_VECTOR_KINDS = names_by_code(tflite.SparseIndexVector)


def densified(
    file: Flatbuffer, sparsity: Any, stored: NDArray[Any], tensor: FileTensor
) -> NDArray[Any]:
    order = file.integers(sparsity.TraversalOrderAsNumpy())
    blocked_axes = file.integers(sparsity.BlockMapAsNumpy())
    levels = file.tables(sparsity.DimMetadata, sparsity.DimMetadataLength())
    rank = len(tensor.shape)
    if sorted(order) != list(range(rank + len(blocked_axes))) or len(levels) != len(order):
        _refuse(tensor)
    if len(set(blocked_axes) & set(range(rank))) != len(blocked_axes) or 0 in tensor.shape:
        _refuse(tensor)

    # Splitting an axis into blocks adds an axis for the places inside a block.
    lengths = list(tensor.shape)
    strides = [math.prod(tensor.shape[axis + 1 :]) for axis in range(rank)]
    for number, axis in enumerate(blocked_axes):
        block = levels[order.index(rank + number)].DenseSize()
        if block < 1 or lengths[axis] % block:
            _refuse(tensor)
        lengths.append(block)
        strides.append(strides[axis])
        lengths[axis] //= block
        strides[axis] *= block

    places = np.zeros(1, np.int64)  # Where each node of a level starts in the dense array.
    for level, axis in zip(levels, order, strict=True):
        if level.Format() == tflite.DimensionType.DENSE:
            places = (places[:, None] + np.arange(lengths[axis]) * strides[axis]).reshape(-1)
            continue
        ends = _indices(file, level.ArraySegmentsType(), level.ArraySegments())
        children = _indices(file, level.ArrayIndicesType(), level.ArrayIndices())
        counts = np.diff(ends)
        if ends.size != places.size + 1 or ends[0] != 0 or ends[-1] != children.size:
            _refuse(tensor)
        are_counts_possible = ((counts >= 0) & (counts <= lengths[axis])).all()
        if not are_counts_possible or not ((children >= 0) & (children < lengths[axis])).all():
            _refuse(tensor)
        places = np.repeat(places, counts) + children * strides[axis]
    if stored.size < places.size:
        _refuse(tensor)
    dense = np.zeros(tensor.shape, stored.dtype)
    dense.reshape(-1)[places] = stored[: places.size]
    return dense


def _indices(file: Flatbuffer, kind: int, union: Any) -> NDArray[np.int64]:
    binding = getattr(tflite, _VECTOR_KINDS.get(kind, ""), None)
    vector = binding and file.member(binding, union)
    return file.array(vector.ValuesAsNumpy() if vector else 0).astype(np.int64)


def _refuse(tensor: FileTensor) -> NoReturn:
    refuse(f"the sparse tensor {tensor.name!r} has indices that do not fit its shape or elements")
