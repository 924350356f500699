"""`tvm.topi.nn.utils`: the forms that padding takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.tvm.aliasing import missing
from lanewise.tvm.topi.arguments import one_of, per_axis


def get_pad_tuple_generic(padding: Any, kernel: Sequence[int]) -> tuple[int, ...]:
    """The padding before each axis, and then that after each.

    Unlike ONNX's, "SAME" ignores the stride, and puts any odd element at the start.
    """
    rank = len(kernel)
    if isinstance(padding, str):
        if one_of(padding, "padding", ("SAME", "VALID")) == "VALID":
            return (0,) * 2 * rank
        return (*(int(taps) // 2 for taps in kernel), *((int(taps) - 1) // 2 for taps in kernel))
    if isinstance(padding, Sequence) and len(padding) == 2 * rank:
        return per_axis(padding, "padding", 2 * rank, 0)
    return per_axis(padding, "padding", rank, 0) * 2


get_pad_tuple = get_pad_tuple1d = get_pad_tuple3d = get_pad_tuple_generic
__getattr__ = missing(__name__)
