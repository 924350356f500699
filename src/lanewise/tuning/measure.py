"""Tells whether a candidate is right, and whether it is faster beyond the noise."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_TURN_SECONDS = 0.003  # A quicker call is repeated, so that the clock's own cost does not count.
_PAIRS, _MOST_LOSSES = 15, 2  # Two equal candidates pass this once in 270 tries.
_LEAST_GAIN = 1.01
_TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-9}  # In relative L2, by the bytes of a float.


def agree(results: Sequence[NDArray[Any]], wanted: Sequence[NDArray[Any]]) -> bool:
    """Integers must be equal. Floats may differ as sums in another order do."""
    return len(results) == len(wanted) and all(map(_agrees, results, wanted))


def _agrees(result: NDArray[Any], wanted: NDArray[Any]) -> bool:
    if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
        return False
    if wanted.dtype.kind not in "fcV":
        return bool(np.array_equal(result, wanted))
    tolerance = _TOLERANCES[wanted.itemsize // (2 if wanted.dtype.kind == "c" else 1)]
    wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
    result, wanted = result.astype(wide), wanted.astype(wide)
    is_finite = np.isfinite(wanted)
    if not np.array_equal(result[~is_finite], wanted[~is_finite], equal_nan=True):
        return False
    return length(result[is_finite] - wanted[is_finite]) <= tolerance * length(wanted[is_finite])


def length(x: NDArray[Any]) -> float:
    """The L2 norm. `np.linalg.norm` would leave BLAS threads spinning during the next timing."""
    return float(np.sqrt(np.sum(np.abs(x) ** 2)))


def seconds_of(call: Callable[[], object]) -> float:
    """The mean time of a call, which is repeated for at least `_TURN_SECONDS`."""
    start, calls = time.perf_counter(), 0
    while True:
        call()
        calls += 1
        if (elapsed := time.perf_counter() - start) >= _TURN_SECONDS:
            return elapsed / calls


class Verdict(NamedTuple):
    gain: float  # The incumbent's time over the challenger's.
    is_faster: bool


def compare(incumbent: Callable[[], object], challenger: Callable[[], object]) -> Verdict:
    """Times the two in pairs, swapping who goes first, until the challenger wins or cannot."""
    gains: list[float] = []
    while len(gains) < _PAIRS and sum(gain <= 1 for gain in gains) <= _MOST_LOSSES:
        if len(gains) % 2:
            after, before = seconds_of(challenger), seconds_of(incumbent)
        else:
            before, after = seconds_of(incumbent), seconds_of(challenger)
        gains.append(before / after)
    gain, losses = statistics.median(gains), sum(gain <= 1 for gain in gains)
    return Verdict(gain, losses <= _MOST_LOSSES and gain >= _LEAST_GAIN)
