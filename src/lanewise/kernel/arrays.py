"""Arrays as a kernel sees them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from lanewise.ir.dtypes import as_dtype
from lanewise.ir.expressions import Expr, Operand, as_index, conform, constant
from lanewise.ir.memory import Buffer, load, normal_active
from lanewise.ir.statements import Allocate, Constants, Prefetch, Store
from lanewise.kernel.control import Chunk
from lanewise.kernel.trace import emit, let

Key: TypeAlias = "Operand | Chunk | tuple[Operand | Chunk, ...]"


class Array:
    """A row-major array.

    The last index may be a `Chunk`, which reaches a vector. Vector indices gather and scatter.
    """

    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.dtype = buffer, buffer.dtype

    @property
    def shape(self) -> tuple[Expr, ...]:
        return (constant(0),) if self.buffer.shape is None else self.buffer.shape

    def __getitem__(self, key: Key) -> Expr:
        return let(load(self.buffer, *self._locate(key)), self.buffer.name)

    def __setitem__(self, key: Key, value: Operand) -> None:
        index, lanes, active = self._locate(key)
        if isinstance(value, Expr) and value.dtype is not self.dtype:
            raise TypeError(
                f"{self.buffer.name!r} holds {self.dtype}, not {value.dtype}: use astype()"
            )
        stored = conform(value, self.dtype, lanes)
        emit(Store(self.buffer, index, stored, normal_active(active, lanes)))

    def __iter__(self) -> Any:
        # Python would otherwise count through __getitem__ for ever.
        raise TypeError("Python cannot iterate over a kernel's array: use loop()")

    def prefetch(self, key: Key, *, write: bool = False, is_distant: bool = False) -> None:
        """Ask for the cache line of an element, which need not exist.

        One that `is_distant` is not needed soon, and goes only as far as the second cache.
        """
        emit(Prefetch(self.buffer, self._locate(key).start, write, is_distant))

    def _indices(self, key: Key) -> tuple[Operand | Chunk, ...]:
        """One index for each dimension, of which only the last may be a chunk."""
        indices = key if isinstance(key, tuple) and not isinstance(key, Chunk) else (key,)
        if len(indices) != len(self.shape):
            raise IndexError(
                f"{self.buffer.name!r} needs {len(self.shape)} indices, not {len(indices)}"
            )
        for index in indices[:-1]:
            if isinstance(index, Chunk):
                raise IndexError(
                    f"only the last index of {self.buffer.name!r} may be a chunk; "
                    "elsewhere use its .positions"
                )
        return indices

    def _locate(self, key: Key) -> Chunk:
        """The elements that a key reaches, as a chunk of the flat buffer."""
        flat = constant(0)
        for index, size in zip(self._indices(key), self.shape, strict=True):
            if isinstance(index, Chunk):  # It is the last index.
                start = flat * size + index.start
                if start.lanes > 1:  # The rows differ from lane to lane, so this is a gather.
                    start = flat * size + index.positions
                return index._replace(start=start)
            flat = flat * size + as_index(index)
        return Chunk(flat, flat.lanes)


def constants(values: NDArray[Any], name: str = "table") -> Array:
    """A read-only copy of a NumPy array, as part of the kernel."""
    buffer = Buffer(name, as_dtype(values.dtype), values.shape)
    emit(Constants(buffer, values.astype(buffer.dtype.numpy).tobytes()))
    return Array(buffer)


def allocate(dtype: Any, shape: Operand | Sequence[Operand], name: str = "scratch") -> Array:
    """Uninitialised memory, until the enclosing block ends."""
    buffer = Buffer(name, as_dtype(dtype), shape if isinstance(shape, Sequence) else [shape])
    emit(Allocate(buffer, buffer.size))
    return Array(buffer)
