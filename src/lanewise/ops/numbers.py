"""Checks a real number that is an option."""

from __future__ import annotations

import math
import numbers
from typing import Any

from lanewise.ir.dtypes import DType
from lanewise.runtime.torch_tensors import needs_gradient


def real_number(value: object, argument: str) -> float:
    """A finite float, from a Python or NumPy number or an array of one element."""
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        if needs_gradient(value):
            raise ValueError(
                f"{argument} requires grad, but gets none: detach it, or scale the input in torch"
            )
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{argument} is {value!r}, but must be one real number")
    number: Any = value
    if not abs(number) <= DType.float64.highest:
        raise ValueError(f"{argument} is {value}, but must be finite")
    return float(number)
