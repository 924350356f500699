"""Which of a CPU's widening dot products a layer uses. Each is exact for that layer's weights."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType


def preferred_bytes(target: Target) -> DType:
    """The type of the activations that the target's instruction takes."""
    return DType.int8 if target.has("dotprod") else DType.uint8


def has_byte_dots(target: Target) -> bool:
    return any(map(target.has, ("dotprod", "avxvnni", "avx512vnni")))


class DotForm(NamedTuple):
    x: DType  # Bytes are multiplied in fours, and int16s in pairs.
    stored: DType  # Of the weights.
    pairs_fit: bool = False

    @classmethod
    def choose(cls, weights: NDArray[Any], target: Target) -> DotForm:
        """The weights are integers, and their last axis goes through the terms."""
        if weights.dtype != np.int8 and not -128 <= weights.min() <= weights.max() <= 127:
            return cls(DType.int16, DType.int16)
        if has_byte_dots(target):
            return cls(preferred_bytes(target), DType.int8)
        if target.has("ssse3") and _pairs_fit(weights):
            return cls(DType.uint8, DType.int8, pairs_fit=True)
        return cls(DType.int16, DType.int8)

    @property
    def terms(self) -> int:
        return DType.int32.bytes // self.x.bytes

    @property
    def weights(self) -> DType:
        """As they are multiplied."""
        return DType.int16 if self.x is DType.int16 else DType.int8

    def temporaries(self, target: Target) -> int:
        """The registers that one dot product needs beside its operands and its sum."""
        if has_byte_dots(target):
            return 0
        # Pairs are widened by a product with a vector of ones.
        return 2 if self.pairs_fit else 1

    def add(self, total: k.Expr, x: k.Expr, weights: k.Expr) -> k.Expr:
        return k.dot_add(total, x, weights, pairs_fit=self.pairs_fit)

    def add_word(self, total: k.Expr, word: k.Expr, weights: k.Expr) -> k.Expr:
        """Every lane takes the same terms of `x`, which are the bits of one int32."""
        return self.add(total, k.splat(word, total.lanes).view(self.x), weights)

    def __str__(self) -> str:
        return f"{self.terms} products of {self.x} and {self.weights} to a lane"


def _pairs_fit(weights: NDArray[Any]) -> bool:
    """Without VNNI, x86 adds two products in 16 bits, which 255 times 129 would overflow."""
    even = weights.shape[-1] // 2 * 2
    sums = np.add(weights[..., 0:even:2], weights[..., 1:even:2], dtype=np.int16)
    return bool(np.abs(sums).max(initial=0) <= 128)
