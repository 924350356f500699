"""Compares one engine's answers with another's."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from lanewise.runtime.arrays import Host

# Both sides round, so this tells a wrong answer from a right one, and is no bound on accuracy.
_TOLERANCE = 1e-3
_HALF_TOLERANCE = 2e-2
_QUANTIZED_TOLERANCE = 0.25  # A tie that rounds the other way moves every later layer.


def tolerance(expected: Iterable[Host], *, is_quantized: bool = False) -> float:
    if is_quantized:
        return _QUANTIZED_TOLERANCE
    has_halves = any(array.dtype.name in ("float16", "bfloat16") for array in expected)
    return _HALF_TOLERANCE if has_halves else _TOLERANCE


def largest_error(results: Iterable[Host], expected: Iterable[Host]) -> float:
    pairs = zip(results, expected, strict=True)
    return max((relative_error(result, reference) for result, reference in pairs), default=0.0)


def relative_error(result: Host, reference: Host) -> float:
    """In the L2 norm. It is infinite if the shapes differ, or the values that are not finite."""
    if result.shape != reference.shape:
        return math.inf
    result, reference = result.astype(np.float64), reference.astype(np.float64)
    finite = np.isfinite(reference)
    same_specials = np.array_equal(result[~finite], reference[~finite], equal_nan=True)
    if not same_specials or not np.isfinite(result[finite]).all():
        return math.inf
    distance = np.linalg.norm(result[finite] - reference[finite])
    return float(distance / (np.linalg.norm(reference[finite]) or 1))
