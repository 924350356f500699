"""Elements as signed integers in the same order, and as words that also carry their index."""

from __future__ import annotations

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Operand, as_index


def key_dtype(element: DType) -> DType:
    return DType.int64 if element.bits == 64 else DType.int32


def to_key(element: k.Expr) -> k.Expr:
    """A signed integer that sorts as the element does, and that `to_element` turns back.

    Every NaN is above infinity, and -0.0 is just below 0.0.
    """
    dtype, signed = element.dtype, element.dtype.signed
    bits = element.astype(signed) if dtype is DType.bool else element.view(signed)
    if dtype.is_float:  # Subtracting wraps the negative NaNs round to the top.
        bits = _mirror_negatives(bits) - _nans(dtype)
    elif dtype.kind == "uint":
        bits ^= signed.lowest
    return bits.astype(key_dtype(dtype))


def to_element(key: k.Expr, dtype: DType) -> k.Expr:
    bits = key.astype(dtype.signed)
    if dtype.is_float:
        bits = _mirror_negatives(bits + _nans(dtype))
    elif dtype.kind == "uint":
        bits ^= dtype.signed.lowest
    return bits.astype(dtype) if dtype is DType.bool else bits.view(dtype)


def with_ties(key: k.Expr, dtype: DType) -> k.Expr:
    """The zeros become one key, and so do the NaNs. No two keys change places."""
    if not dtype.is_float:
        return key
    zero = -_nans(dtype)
    nan = dtype.signed.highest - 2 * _nans(dtype) + 1  # The least key of a NaN.
    return k.minimum(key + (key == zero - 1).astype(key.dtype), nan)


def _mirror_negatives(bits: k.Expr) -> k.Expr:
    return k.where(bits < 0, bits ^ bits.dtype.highest, bits)


def _nans(dtype: DType) -> int:
    """How many bit patterns of each sign are NaNs."""
    return (1 << dtype.fraction_bits) - 1


class Packing:
    """Packs some bits of a key above its index, into a word. Words differ, so any sort is stable.

    A 64-bit word has bit 61 set and none above it. It is then also an ordinary positive double,
    and most targets have a minimum and a maximum for those and not for 64-bit integers.
    """

    def __init__(self, word: DType, length: Operand) -> None:
        self.word = word
        self.base = 1 << 61 if word.bits == 64 else word.lowest
        self.index_bits = k.let(k.bit_length(k.maximum(as_index(length), 1) - 1), "index_bits")
        self.room = usable_bits(word) - self.index_bits  # For the key.

    def pack(self, field: k.Expr, index: k.Expr) -> k.Expr:
        """`field` is unsigned, and fits the `room`."""
        shifted = field.astype(self.word) << self.index_bits.astype(self.word)
        return shifted ^ (index.astype(self.word) | self.base)

    def index(self, word: k.Expr) -> k.Expr:
        return word & ((1 << self.index_bits) - 1).astype(self.word)

    def tied(self, first: k.Expr, second: k.Expr) -> k.Expr:
        """Whether two words hold the same bits of their keys."""
        return ((first ^ second) & (-1 << self.index_bits).astype(self.word)) == 0


def usable_bits(word: DType) -> int:
    return 61 if word.bits == 64 else 32


def field(key: k.Expr, least: k.Expr, top: k.Expr, bottom: k.Expr) -> k.Expr:
    """The bits from `bottom` up to `top` of a key's distance from the least key."""
    unsigned = key.dtype.unsigned
    mask = ((1 << (top - bottom)) - 1).astype(unsigned)
    return ((key - least).view(unsigned) >> bottom.astype(unsigned)) & mask
