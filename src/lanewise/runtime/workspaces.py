"""Spare memory for executables' temporaries. Fresh memory would cost a fault for each page."""

from __future__ import annotations

from collections import deque

import numpy as np
from numpy.typing import NDArray

MOST_KEPT, LARGEST_KEPT_BYTES = 4, 256 << 20
_ALIGNMENT, _LEAST_BYTES = 64, 4096

# A deque's operations are atomic, so threads and forked children need no lock.
_spare: deque[NDArray[np.uint8]] = deque(maxlen=MOST_KEPT)


def take(size: int) -> NDArray[np.uint8]:
    """At least so many bytes, on a cache line. They are the caller's until it gives them back."""
    try:
        if len(workspace := _spare.pop()) >= size:
            return workspace
    except IndexError:
        pass
    if size >= 1 << 62:
        raise MemoryError(f"cannot allocate {size:,} bytes for temporaries")
    memory = np.empty(max(size, _LEAST_BYTES) + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :]


def give_back(workspace: NDArray[np.uint8]) -> None:
    if len(workspace) <= LARGEST_KEPT_BYTES:
        _spare.append(workspace)


def clear() -> None:
    _spare.clear()
