"""The constants that an executable's kernels read, each stored once."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.runtime.host_function import ALIGNMENT

_MOST_COMPARED_BYTES = 64 << 10  # Larger arrays are the same only if they are the same memory.


class Weights:
    def __init__(self) -> None:
        self.arrays: list[NDArray[Any]] = []  # Flat, in the order of their elements in memory.
        self.offsets: list[int] = []  # Where each starts in the block that holds them all.
        self.nbytes = 0
        self._numbers: dict[object, int] = {}

    def number_of(self, array: NDArray[Any]) -> int:
        """The position of an array in `arrays`. A new one is added."""
        flat = np.ravel(array, "K")
        if flat.dtype.kind == "c":
            flat = flat.view(flat.real.dtype)
        is_small = flat.nbytes <= _MOST_COMPARED_BYTES
        key = flat.dtype, flat.size, flat.tobytes() if is_small else flat.ctypes.data
        if key not in self._numbers:
            self._numbers[key] = len(self.arrays)
            self.arrays.append(flat)
            self.offsets.append(self.nbytes)
            self.nbytes += flat.nbytes + -flat.nbytes % ALIGNMENT
        return self._numbers[key]

    def offset_of(self, array: NDArray[Any]) -> int:
        return self.offsets[self.number_of(array)]

    def parts(self) -> list[bytes | memoryview]:
        """The bytes of one block that holds them all, with no copy made."""
        parts: list[bytes | memoryview] = []
        for array in self.arrays:
            parts += array.view(np.uint8).data, bytes(-array.nbytes % ALIGNMENT)
        return parts
