"""Element types."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

import numpy as np

from lanewise.ir.caching import cached_attribute


class DType(StrEnum):
    """An element type. It is also its own name, so NumPy and users can treat it as text."""

    bool = "bool"
    int8 = "int8"
    int16 = "int16"
    int32 = "int32"
    int64 = "int64"
    uint8 = "uint8"
    uint16 = "uint16"
    uint32 = "uint32"
    uint64 = "uint64"
    float16 = "float16"
    bfloat16 = "bfloat16"
    float32 = "float32"
    float64 = "float64"

    def __init__(self, name: str) -> None:
        stem = name.rstrip("0123456789")
        self.kind = "float" if stem == "bfloat" else stem
        self.bits = int(name[len(stem) :] or 8)
        self.bytes = self.bits // 8
        self.is_float = self.kind == "float"
        self.is_integer = self.kind in ("int", "uint")
        self.is_half = self.is_float and self.bits == 16
        self.fits_float32 = self.bits <= 16 or name == "float32"  # Every value, exactly.

    def __repr__(self) -> str:
        return self.value

    @cached_attribute
    def numpy(self) -> np.dtype[Any]:
        if self is DType.bfloat16:
            import ml_dtypes

            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        return np.dtype(self.value)

    @cached_attribute
    def fraction_bits(self) -> int:
        return {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}[self]

    @cached_attribute
    def exponent_bias(self) -> int:
        return (1 << (self.bits - self.fraction_bits - 2)) - 1

    @cached_attribute
    def highest(self) -> int | float:
        """The largest finite value."""
        if self.is_float:
            return (2 - 2.0**-self.fraction_bits) * 2.0**self.exponent_bias
        if self.kind == "bool":
            return 1
        value_bits = self.bits - 1 if self.kind == "int" else self.bits
        return (1 << value_bits) - 1

    @cached_attribute
    def lowest(self) -> int | float:
        """The most negative finite value."""
        if self.is_float:
            return -self.highest
        return -self.highest - 1 if self.kind == "int" else 0

    @cached_attribute
    def signed(self) -> DType:
        """The signed integer of the same width."""
        return DType(f"int{self.bits}")

    @cached_attribute
    def unsigned(self) -> DType:
        return DType(f"uint{self.bits}")


INDEX = DType.int64


def as_dtype(description: Any, argument: str = "dtype") -> DType:
    """Read a name, or a NumPy or torch dtype. Byte order is not part of a type."""
    if isinstance(description, DType):
        return description
    if isinstance(description, str) or type(description).__module__ == "torch":
        description = str(description).removeprefix("torch.")
        if description in DType.__members__:
            return DType(description)
    try:
        return DType(np.dtype(description).name)
    except (TypeError, ValueError):
        choices = ", ".join(DType)
        raise TypeError(f"{argument} is {description}, but must be one of {choices}") from None


def promote(first: DType, second: DType) -> DType:
    """The type of mixed arithmetic, as in C: floats beat integers, then the wider wins."""
    if first is second or first is DType.bool:
        return second
    if first.is_half and second.is_half:
        return DType.float32
    return max(first, second, key=_promotion_rank)


def _promotion_rank(dtype: DType) -> tuple[bool, bool, int, bool]:
    return dtype.is_float, dtype.kind != "bool", dtype.bits, dtype.kind == "uint"


def numpy_dtype(name: str) -> np.dtype[Any]:
    """NumPy's type for the name of a `DType`, or of a complex type."""
    return np.dtype(name) if name.startswith("complex") else as_dtype(name).numpy
