"""Checks of the options that several layers have."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from lanewise.api.arguments import integer
from lanewise.runtime.arrays import Host, as_numpy

_LARGEST_COUNT = 1 << 24  # It keeps arithmetic on positions far from overflow.


def choice(value: object, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} is {value!r}, but must be one of {', '.join(choices)}")
    return value


def count(value: object, name: str, least: int = 1) -> int:
    number = integer(value, name)
    if not least <= number <= _LARGEST_COUNT:
        raise ValueError(f"{name} is {number}, but must be from {least} to {_LARGEST_COUNT}")
    return number


def frozen_copy(array: Any) -> Host | None:
    """A layer may compile again for a new layout, and must then find the same constants."""
    if array is None:
        return None
    host = as_numpy(array)
    copy = np.array(host, host.dtype.newbyteorder("="), order="C")
    copy.flags.writeable = False
    return copy
