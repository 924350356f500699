"""Reads a subgraph's tensors: their types, their quantization and their elements."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np
import tflite
from numpy.typing import NDArray

from lanewise.frontends.litert.file import FileQuantization, FileTensor
from lanewise.frontends.litert.sparse import densified
from lanewise.frontends.litert.tables import Flatbuffer, int32_field, names_by_code, refuse, text
from lanewise.frontends.models.operands import MOST_AXES
from lanewise.frontends.models.source import UnsupportedError

# The schema's later additions follow the bindings' own.
TYPE_NAMES = names_by_code(tflite.TensorType) | {
    19: "INT2",
    20: "UINT4",
    21: "FLOAT8_E4M3FN",
    22: "FLOAT8_E5M2",
}
_BLOCKWISE = 2  # The kind of a quantization's details.
_BLOCKWISE_SCALES, _BLOCKWISE_ZERO_POINTS, _BLOCKWISE_SIZE = range(3)
_EXTERNAL_BUFFER = 10  # A field of a tensor.

_NUMPY_NAMES = """
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64
    complex128
"""
# Integers narrower than a byte are unpacked.
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "INT2": 2}
DTYPES: dict[str, np.dtype[Any]] = {
    **{name.upper(): np.dtype(name) for name in _NUMPY_NAMES.split()},
    **{name: np.dtype(np.uint8 if name[0] == "U" else np.int8) for name in _PACKED_BITS},
    "BFLOAT16": np.dtype(ml_dtypes.bfloat16),
}

_MOST_ELEMENTS = 1 << 56  # NumPy cannot describe even an empty array whose other sizes are larger.

# Unpacked, aligned and densified copies may together take this much, so that a small file cannot
# make huge constants.
_FREE_BYTES, _MOST_GROWTH = 1 << 26, 64


class TensorReader:
    def __init__(self, file: Flatbuffer, model: Any) -> None:
        self._file = file
        self._buffers = list(map(self._buffer, file.tables(model.Buffers, model.BuffersLength())))
        self._room = _FREE_BYTES + _MOST_GROWTH * len(file.content)
        self._decoded: dict[tuple[int, str], NDArray[Any]] = {}

    def tensors(self, subgraph: Any) -> list[FileTensor]:
        tables = self._file.tables(subgraph.Tensors, subgraph.TensorsLength())
        tensors = list(map(self._tensor, tables))
        taken: set[str] = set()
        for index, (tensor, table) in enumerate(zip(tensors, tables, strict=True)):
            tensor.quantization = self._quantization(
                self._file.checked(table.Quantization()), tensor, tensors
            )
            tensor.key = tensor.name
            while not tensor.key or tensor.key in taken:
                tensor.key += f"#{index}"
            taken.add(tensor.key)
        return tensors

    def _buffer(self, table: Any) -> NDArray[np.uint8]:
        if table.Offset() > 1:  # A large model keeps its weights past the flatbuffer's end.
            return self._file.view(table.Offset(), table.Size())
        data = table.DataAsNumpy()
        return np.empty(0, np.uint8) if isinstance(data, int) else data

    def _tensor(self, table: Any) -> FileTensor:
        name = text(table.Name())
        shape = self._file.integers(table.ShapeAsNumpy())
        if len(shape) > MOST_AXES:
            raise UnsupportedError(f"{name!r} has {len(shape)} axes, and the limit is {MOST_AXES}")
        signature = self._file.integers(table.ShapeSignatureAsNumpy())
        if len(signature) != len(shape):
            signature = shape
        if min(shape, default=0) < -1 or math.prod(filter(None, map(abs, shape))) >= _MOST_ELEMENTS:
            refuse(f"the tensor {name!r} has the shape {shape}")
        # Some converters mark an open size in the shape itself.
        pairs = list(zip(shape, signature, strict=True))
        signature = tuple(-1 if min(size, marked) < 0 else size for size, marked in pairs)
        shape = tuple(map(abs, shape))
        type_name = TYPE_NAMES.get(table.Type(), f"type {table.Type()}")
        if table.Buffer() >= max(len(self._buffers), 1):
            refuse(f"the tensor {name!r} is in buffer {table.Buffer()}, which does not exist")
        if int32_field(table, _EXTERNAL_BUFFER):
            raise UnsupportedError(f"the elements of {name!r} are in another file")
        dtype = DTYPES.get(type_name)
        is_variable = table.IsVariable()
        tensor = FileTensor(
            name,
            shape,
            signature,
            type_name,
            dtype,
            quantization=None,
            data=None,
            is_variable=is_variable,
        )
        if dtype is not None and not is_variable:
            tensor.data = self._data(table, tensor)
        return tensor

    def _data(self, table: Any, tensor: FileTensor) -> NDArray[Any] | None:
        """None unless the tensor is a constant."""
        number = table.Buffer()
        sparsity = self._file.checked(table.Sparsity())
        if not number or not self._buffers[number].size:
            return None
        stored = self._elements(number, tensor.type_name)
        count = math.prod(tensor.shape)
        if sparsity is not None:
            self._reserve(count * stored.itemsize)
            return densified(self._file, sparsity, stored, tensor)
        if stored.size < count:
            refuse(f"the tensor {tensor.name!r} has {stored.size:,} of its {count:,} elements")
        return stored[:count].reshape(tensor.shape)

    def _elements(self, number: int, type_name: str) -> NDArray[Any]:
        """A whole buffer. It is a view, unless its elements are packed or not aligned."""
        if (number, type_name) not in self._decoded:
            raw, dtype = self._buffers[number], DTYPES[type_name]
            elements = raw[: raw.size - raw.size % dtype.itemsize].view(dtype)
            if bits := _PACKED_BITS.get(type_name):
                self._reserve(raw.size * 8 // bits)
                elements = _unpacked(elements, bits)
            elif type_name == "BOOL":  # Kernels count on a bool being 0 or 1.
                self._reserve(raw.size)
                elements = raw != 0
            elif not elements.flags.aligned:
                self._reserve(raw.size)
                elements = elements.copy()
            self._decoded[number, type_name] = elements
        return self._decoded[number, type_name]

    def _reserve(self, nbytes: int) -> None:
        self._room -= nbytes
        if self._room < 0:
            raise UnsupportedError(
                f"the model's weights would unpack to over {_MOST_GROWTH} times the file's size"
            )

    def _quantization(
        self, table: Any, tensor: FileTensor, tensors: list[FileTensor]
    ) -> FileQuantization | None:
        if table is None:
            return None
        if table.DetailsType() == _BLOCKWISE:
            parameters = self._blockwise_quantization(table, tensor, tensors)
        elif table.DetailsType() > _BLOCKWISE:
            raise UnsupportedError(f"the kind of quantization of {tensor.name!r} is not supported")
        else:
            scales = self._file.array(table.ScaleAsNumpy(), np.float32)
            if scales.size < 2 and not scales.any():
                return None
            zero_points = self._file.array(table.ZeroPointAsNumpy(), np.int64)
            parameters = _channel_quantization(
                scales.copy(), zero_points, table.QuantizedDimension(), tensor
            )
        if tensor.dtype is None or tensor.dtype.kind not in "iu":
            return parameters
        if not (np.isfinite(parameters.scales) & (parameters.scales >= 0)).all():
            refuse(f"a scale of {tensor.name!r} is negative or not finite")
        zero_points = parameters.zero_points.astype(tensor.dtype)
        if (zero_points != parameters.zero_points).any():
            refuse(f"a zero point of {tensor.name!r} is outside {tensor.dtype}")
        return parameters._replace(zero_points=zero_points)

    def _blockwise_quantization(
        self, table: Any, tensor: FileTensor, tensors: list[FileTensor]
    ) -> FileQuantization:
        # The bindings lack this table, so any of theirs serves to hold its place.
        details = self._file.member(tflite.CustomQuantization, table.Details())
        size = int32_field(details, _BLOCKWISE_SIZE) if details else 0
        if size < 1 or not tensor.shape or tensor.shape[-1] % size:
            refuse(f"blocks of {size} do not fit {tensor.name!r}, of shape {tensor.shape}")
        shape = (*tensor.shape[:-1], tensor.shape[-1] // size, 1)

        def for_each_block(field: int) -> NDArray[Any]:
            index = int32_field(details, field)
            data = tensors[index].data if 0 <= index < len(tensors) else None
            if data is None or data.size != math.prod(shape) or data.dtype.kind == "c":
                refuse(f"the blocks of {tensor.name!r} lack their scales or zero points")
            self._reserve(data.size * 5)
            return data.reshape(shape)

        scales = for_each_block(_BLOCKWISE_SCALES).astype(np.float32)
        if int32_field(details, _BLOCKWISE_ZERO_POINTS) < 0:
            return FileQuantization(scales, np.zeros(shape, np.int8), block_size=size)
        return FileQuantization(scales, for_each_block(_BLOCKWISE_ZERO_POINTS), block_size=size)


def _channel_quantization(
    scales: NDArray[Any], zero_points: NDArray[Any], axis: int, tensor: FileTensor
) -> FileQuantization:
    """The scales and zero points take the shape in which they broadcast against the tensor."""
    if zero_points.size not in (0, 1, scales.size):
        refuse(f"{tensor.name!r} has {scales.size} scales and {zero_points.size} zero points")
    zero_points = np.resize(zero_points, scales.size)
    if scales.size == 1:
        return FileQuantization(scales.reshape(()), zero_points.reshape(()), axis)
    rank = len(tensor.shape)
    if rank == 1:  # Old converters gave a bias the axis of its weights.
        axis = 0
    if not 0 <= axis < rank or tensor.shape[axis] != scales.size:
        refuse(f"{scales.size} scales do not fit axis {axis} of {tensor.name!r}, {tensor.shape}")
    shape = (scales.size, *[1] * (rank - 1 - axis))
    return FileQuantization(scales.reshape(shape), zero_points.reshape(shape), axis)


def _unpacked(packed: NDArray[Any], bits: int) -> NDArray[Any]:
    """The first element is in a byte's lowest bits. Shifting it up and down extends its sign."""
    elements = np.empty((packed.size, 8 // bits), packed.dtype)
    for position in range(8 // bits):
        elements[:, position] = packed << (8 - bits * (position + 1)) >> (8 - bits)
    return elements.reshape(-1)
