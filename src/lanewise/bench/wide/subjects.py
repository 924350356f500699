"""What the wide benchmark times, and the draws that its inputs come from."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lanewise.runtime.arrays import Host

FLOATS = ("float16", "float32", "float64")
WIDE_FLOATS = FLOATS[1:]
# The least and the most elements of an input.
REGIMES = {"tiny": (16, 600), "middling": (4_000, 100_000), "large": (500_000, 3_000_000)}


class Draw:
    """Sizes are uniform in their logarithm, so that every scale is as likely."""

    def __init__(self, random: np.random.Generator, regime: str, dtype: str) -> None:
        self.random, self.dtype = random, np.dtype(dtype)
        self.elements = self.between(*REGIMES[regime])

    def between(self, least: float, most: float) -> int:
        return round(math.exp(self.random.uniform(math.log(least), math.log(max(least, most)))))

    def matrix(self, shortest: int = 4, longest: float = math.inf) -> tuple[int, int]:
        length = self.between(shortest, min(self.elements, longest))
        return max(self.elements // length, 1), length

    def image(self, rank: int) -> tuple[int, ...]:
        """As (batch, channels, *lengths)."""
        channels = self.between(2, min(256, self.elements // 4**rank))
        side = max(round((self.elements / channels) ** (1 / rank)), 4)
        return (1, channels, *[side] * rank)

    def array(self, *shape: int, dtype: Any = None) -> Host:
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            return self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        values = self.random.standard_normal(shape)
        if dtype.kind == "c":
            return (values + 1j * self.random.standard_normal(shape)).astype(dtype)
        return values.astype(dtype)

    def rows(self) -> list[Any]:
        return [self.array(*self.matrix())]


class Subject(NamedTuple):
    name: str
    dtypes: tuple[str, ...]
    arguments: Callable[[Draw], list[Any]]
    ours: Callable[..., Any]
    # By the module that each needs, which it takes before the arguments. torch's takes tensors.
    peers: Mapping[str, Callable[..., Any]]
    interfaces: tuple[str, ...] = ("numpy", "torch", "jit")
    layer: Callable[..., Any] | None = None  # Takes `lw.layers`, and all but the first argument.
    is_random: bool = False  # Its results cannot be compared.
