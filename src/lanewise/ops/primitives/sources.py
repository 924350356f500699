"""Values that come from no other value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.graph.definitions import primitive
from lanewise.graph.nodes import Value
from lanewise.graph.types import INT64, Element, TensorType
from lanewise.ir.sizes import Shape, Size


class Bits(bytes):
    """One element. As bytes, -0.0 differs from 0.0 and a NaN equals itself."""

    dtype: Element

    @classmethod
    def of(cls, value: Any, dtype: Element) -> Bits:
        with np.errstate(over="ignore"):
            bits = cls(np.array(value, dtype).tobytes())
        bits.dtype = dtype
        return bits

    @property
    def number(self) -> Any:
        return np.frombuffer(self, self.dtype)[0]

    def __str__(self) -> str:
        return str(self.number)


class Data:
    """An array that never changes. Two are equal only if they hold the very same array."""

    __slots__ = ("array",)

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array

    def __hash__(self) -> int:
        return id(self.array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self.array is other.array

    def __repr__(self) -> str:
        return str(self.array.tolist()) if self.array.size <= 8 else "..."


@primitive(lambda *, value, dtype: value.number)
def LITERAL(*, value: Bits, dtype: Element) -> TensorType:
    """A number that is written into the kernels that use it."""
    return TensorType((), dtype)


@primitive(lambda *, data: data.array)
def CONSTANT(*, data: Data) -> TensorType:
    """An array that kernels read from memory, so that kernels serve any such array."""
    return TensorType(data.array.shape, data.array.dtype)


def _coordinates(*, shape: tuple[int, ...], start: int, steps: tuple[int, ...]) -> Any:
    positions = np.indices(shape, sparse=True)
    total = sum((position * step for position, step in zip(positions, steps, strict=True)), start)
    return np.broadcast_to(total, shape)


@primitive(_coordinates)
def COORDINATE(*, shape: Shape, start: Size, steps: Shape) -> TensorType:
    """Each element is `start`, plus its index along each axis times that axis's step."""
    return TensorType(shape, INT64)


@primitive(lambda *, shape, dtype: np.zeros(shape, dtype))
def UNDEFINED(*, shape: Shape, dtype: Element) -> TensorType:
    """Memory that scatters are about to fill."""
    return TensorType(shape, dtype)


def literal(value: Any, dtype: Any) -> Value:
    element = np.dtype(dtype)
    return LITERAL(value=Bits.of(value, element), dtype=element)[0]


def constant(array: NDArray[Any] | Data) -> Value:
    return CONSTANT(data=array if isinstance(array, Data) else Data(array))[0]


def iota(shape: Sequence[Size], axis: int, start: Size = 0, step: Size = 1) -> Value:
    """`start + step * i`, where `i` is the index along an axis."""
    steps = tuple(step if other == axis else 0 for other in range(len(shape)))
    return COORDINATE(shape=tuple(shape), start=start, steps=steps)[0]


def size_value(size: Size) -> Value:
    """A size as an int64 scalar. It is an argument of the kernels, so they serve any size."""
    return COORDINATE(shape=(), start=size, steps=())[0]


def undefined(shape: Sequence[Size], dtype: Element) -> Value:
    return UNDEFINED(shape=tuple(shape), dtype=dtype)[0]


def known_array(value: Value) -> NDArray[Any] | None:
    """The elements of a literal or a constant."""
    if node := value.comes_from(LITERAL):
        return np.asarray(node.attributes["value"].number)
    if node := value.comes_from(CONSTANT):
        array: NDArray[Any] = node.attributes["data"].array
        return array
    return None


def known_number(value: Value) -> float | None:
    """The one real number that a literal or a constant is, however it is broadcast."""
    node = value.node
    is_view = node is not None and node.operation.name == "view"
    array = known_array(node.operands[0] if node and is_view else value)
    if array is None or array.size != 1 or array.dtype.kind == "c":
        return None
    return float(array.item())
