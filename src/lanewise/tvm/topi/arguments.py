"""Checks and normalises the arguments of `tvm.topi`'s operators."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from lanewise import te
from lanewise.graph.types import Element
from lanewise.ir.dtypes import as_dtype
from lanewise.ir.errors import ArgumentError


def axis_of(axis: Any, rank: int) -> int:
    """One axis, counted from 0 even if it was given from the end."""
    number = operator.index(axis)
    if not -rank <= number < rank:
        raise ArgumentError(f"axis {number} is out of bounds for {rank} dimensions")
    return number % rank


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis or several, in the order given."""
    resolved = tuple(axis_of(axis, rank) for axis in integers(axes))
    if len(set(resolved)) < len(resolved):
        raise ArgumentError(f"the axes {axes} repeat")
    return resolved


def integers(given: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, given if isinstance(given, Sequence) else [given]))


def per_axis(given: Any, name: str, rank: int, least: int) -> tuple[int, ...]:
    """One number serves for every axis."""
    numbers = integers(given) * (1 if isinstance(given, Sequence) else rank)
    if len(numbers) != rank or any(number < least for number in numbers):
        raise ArgumentError(f"{name} is {given}, but must be {rank} integers of at least {least}")
    return numbers


def one_of(given: str, name: str, choices: Sequence[str]) -> str:
    if given not in choices:
        raise ArgumentError(f"{name} is {given!r}, but must be one of {', '.join(choices)}")
    return given


def require_rank(tensor: te.Tensor, rank: int) -> None:
    if tensor.ndim != rank:
        raise ArgumentError(f"{tensor} must have {rank} dimensions")


def result_dtype(dtype: Any, tensor: te.Tensor) -> Element:
    """By default it is the tensor's."""
    return as_dtype(dtype or tensor.dtype).numpy
