"""The element types and tensors of an ONNX file, with those that it keeps in other files."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from lanewise.frontends.models.nodes import LFS_POINTER
from lanewise.frontends.models.source import MissingFileError, ModelError, UnsupportedError
from lanewise.graph.types import Element

_NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
_CODES = [onnx.TensorProto.DataType.Value(name) for name in _NAMES.split()]
ELEMENTS: dict[int, Element] = {
    code: np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code)) for code in _CODES
}
CODES = {element: code for code, element in ELEMENTS.items()}
_MOST_DENSE_GROWTH = 1 << 26  # The elements that a sparse tensor may stand for.


class _NarrowType(NamedTuple):
    """An integer of less than a byte. A constant of it is read with a byte for each element."""

    widened: type
    bits: int


_NARROW = {
    onnx.TensorProto.INT4: _NarrowType(np.int8, bits=4),
    onnx.TensorProto.UINT4: _NarrowType(np.uint8, bits=4),
}


def type_name(code: int) -> str:
    """As ONNX's schemas and ONNX Runtime spell it, such as "tensor(float)"."""
    return f"tensor({onnx.TensorProto.DataType.Name(code).lower()})"


def is_widened_array(array: NDArray[Any]) -> bool:
    return bool(array.dtype.metadata)


def element_type(code: int, owner: str = "a tensor") -> Element:
    if code in ELEMENTS:
        return ELEMENTS[code]
    if not code or code not in onnx.TensorProto.DataType.values():
        raise ModelError(f"{owner} has the unknown element type {code}")
    name = onnx.TensorProto.DataType.Name(code).lower()
    raise UnsupportedError(
        f"{owner} has the element type {name}, which is not supported: "
        "export the model with bool, integer or 16- to 64-bit float tensors"
    )


def read_tensor(tensor: onnx.TensorProto, model: Path | None) -> NDArray[Any]:
    """`model` is the path of the file, if it came from one."""
    owner = f"the tensor {tensor.name!r}"
    shape = tuple(tensor.dims)
    narrow = _NARROW.get(tensor.data_type)
    dtype = np.dtype(np.uint8) if narrow else element_type(tensor.data_type, owner)
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 1 << 56 or len(shape) > 32:
        raise ModelError(f"{owner} has the impossible shape {shape}")
    count = -(-math.prod(shape) * narrow.bits // 8) if narrow else math.prod(shape)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        array = _read_external(tensor, dtype, count, model)
    elif tensor.HasField("raw_data"):
        raw = tensor.raw_data
        if len(raw) != count * dtype.itemsize:
            raise ModelError(f"{owner} has {len(raw)} bytes, which do not fill its shape {shape}")
        array = np.frombuffer(raw, dtype)
    elif narrow:
        array = np.array(tensor.int32_data, np.int32).astype(dtype)
        if len(array) != count:
            raise ModelError(f"{owner} has {len(array)} bytes, which do not fill its shape {shape}")
    else:
        try:
            array = onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError) as error:
            raise ModelError(f"{owner} is damaged: {error}") from None
    if narrow:
        array = _widened(array, *narrow)[: math.prod(shape)]
    if dtype.kind == "b":  # Kernels take every bool to be 0 or 1.
        array = array.view(np.uint8) != 0
    return array.reshape(shape)


def _widened(packed: NDArray[Any], kind: type, bits: int) -> NDArray[Any]:
    """Its dtype remembers the bits, since one operator's meaning depends on them."""
    highest = np.stack([packed << shift for shift in range(8 - bits, -1, -bits)], -1)
    fields: NDArray[Any] = highest.reshape(-1).view(kind) >> 8 - bits
    return fields.view(np.dtype(kind, metadata={"bits": bits}))


def read_sparse_tensor(tensor: onnx.SparseTensorProto, model: Path | None) -> NDArray[Any]:
    values = read_tensor(tensor.values, model)
    indices = read_tensor(tensor.indices, model)
    owner = f"the sparse tensor {tensor.values.name!r}"
    shape = tuple(tensor.dims)
    if math.prod(filter(None, shape)) > _MOST_DENSE_GROWTH:
        raise UnsupportedError(f"{owner} has more than {_MOST_DENSE_GROWTH:,} elements")
    try:
        dense = np.zeros(shape, values.dtype)
        positions = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, shape)
        dense.flat[positions] = values
    except (ValueError, IndexError, TypeError) as error:
        raise ModelError(f"{owner} is damaged: {error}") from None
    return dense


def _read_external(
    tensor: onnx.TensorProto, dtype: Element, count: int, model: Path | None
) -> NDArray[Any]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    owner = f"the external data of {tensor.name!r}"
    if model is None:
        raise ModelError(f"{owner} is in {location!r}, so the model must be given by its path")
    if not isinstance(location, str) or "\0" in location:
        raise ModelError(f"{owner} has the damaged location {location!r}")
    path = _inside(model, location, owner)
    if not path.is_file():
        raise MissingFileError(
            f"{owner} is missing: there is no file {str(path)!r}. "
            "Copy it along with the model, which keeps its weights there"
        )
    offset = entries.get("offset", "0")
    wanted = count * dtype.itemsize
    if not (offset.isascii() and offset.isdigit()):
        raise ModelError(f"{owner} has the damaged offset {offset!r}")
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise ModelError(f"{str(path)!r} is a Git LFS pointer: fetch it with `git lfs pull`")
        is_short = int(offset) + wanted > path.stat().st_size
        if is_short or entries.get("length", str(wanted)) != str(wanted):
            raise ModelError(
                f"{owner} is short, or long: {str(path)!r} must give {wanted:,} bytes. "
                "It may be cut off, or belong to another export of the model"
            )
        file.seek(int(offset))
        return np.fromfile(file, np.uint8, wanted).view(dtype)


def _inside(model: Path, location: str, owner: str) -> Path:
    """A link may lead only into the folder that the model itself is in, or is a link into.

    That lets a hub's cache work, whose files are all links into one other folder.
    """
    path = model.parent / location
    allowed_folders = model.parent.resolve(), model.resolve().parent
    climbs_out = Path(location).is_absolute() or ".." in Path(location).parts
    if climbs_out or not any(map(path.resolve().is_relative_to, allowed_folders)):
        raise ModelError(f"{owner} is in {location!r}, which is outside the model's folder")
    return path
