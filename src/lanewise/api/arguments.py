"""Checks the options that several operators share."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from lanewise.ir.errors import ArgumentError
from lanewise.ops.quantization import Quantization

Axes: TypeAlias = "int | Sequence[int] | None"


def plain_axes(axis: Any) -> int | tuple[int, ...] | None:
    """An `axis` argument as Python integers, which can key a cache."""
    if axis is None:
        return None
    try:
        if isinstance(axis, tuple | list | range) or getattr(axis, "ndim", 0) == 1:
            return tuple(map(integer, axis))
        return integer(axis)
    except TypeError:
        raise TypeError(
            f"axis is {axis!r}, but must be an integer, a tuple of them, or None"
        ) from None


def integer(value: Any, argument: str = "axis") -> int:
    if type(value) is int:
        return value
    if not isinstance(value, bool):
        with suppress(TypeError):
            return operator.index(value)
    raise TypeError(f"{argument} is {value!r}, but must be an integer")


def one_axis(axis: Any) -> int:
    """None has been dealt with by flattening."""
    return 0 if axis is None else integer(axis)


def resolve_axes(axis: int | tuple[int, ...] | None, rank: int) -> tuple[int, ...]:
    """Axes counted from 0. As in NumPy's reductions, a scalar passes for one element along 0."""
    if axis is None:
        return tuple(range(rank))
    if rank == 0 and axis in (0, -1):
        return ()
    given = (axis,) if isinstance(axis, int) else axis
    for number in given:
        if not -rank <= number < rank:
            raise np.exceptions.AxisError(number, rank)
    axes = sorted({number % rank for number in given})
    if len(axes) < len(given):
        raise ValueError(f"axis is {axis}, but must not name an axis twice")
    return tuple(axes)


def resolve_axis(axis: int, rank: int) -> int:
    """For an operator along one axis, which a scalar lacks."""
    if not rank:
        raise np.exceptions.AxisError(axis, rank)
    return resolve_axes(axis, rank)[0]


def checked_quantization(quantization: Any, *, allows_channels: bool = False) -> Quantization:
    if not isinstance(quantization, Quantization):
        raise TypeError(
            f"quantization is {quantization!r}, but must be a Quantization(scale, zero_point)"
        )
    if quantization.axis is not None and not allows_channels:
        raise ArgumentError(
            f"quantization has a scale for each channel of axis {quantization.axis}, but here it "
            "must have one for the whole array: use lw.dequantize first"
        )
    return quantization
