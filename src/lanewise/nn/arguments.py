"""Checks of the arguments. Each refusal names its argument."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.lifting import lift
from lanewise.graph.types import is_floating
from lanewise.ir.errors import ArgumentError, ArgumentTypeError

PerAxis: TypeAlias = int | Sequence[int]

_LARGEST_OPTION = 1 << 24  # It keeps arithmetic on positions far from overflow.


def array(value: Any, name: str, least_rank: int = 0) -> TracedArray:
    try:
        x = lift(value)
    except (UntraceableError, ValueError):
        given = getattr(value, "dtype", type(value).__name__)
        raise ArgumentTypeError(f"{name} is of {given}, but must be an array of numbers") from None
    if x.ndim < least_rank:
        raise ArgumentError(f"{name} has the shape {x._shape}, but needs {least_rank} axes or more")
    return x


def floats(value: Any, name: str, least_rank: int = 0) -> TracedArray:
    x = array(value, name, least_rank)
    if not is_floating(x._dtype):
        raise ArgumentTypeError(f"the dtype of {name} is {x._dtype}, but must be a float")
    return x


def reals(value: Any, name: str, least_rank: int = 0) -> TracedArray:
    x = array(value, name, least_rank)
    if x._dtype.kind in "bc":
        raise ArgumentTypeError(f"the dtype of {name} is {x._dtype}, but must be a float or an int")
    return x


def same_dtype(value: Any, name: str, first: TracedArray, least_rank: int = 0) -> TracedArray:
    """As in torch, the operands of a product are never promoted."""
    x = array(value, name, least_rank)
    if x._dtype != first._dtype:
        raise ArgumentTypeError(
            f"the dtype of {name} is {x._dtype}, but must be {first._dtype}, like the input's"
        )
    return x


def parameter(value: Any, name: str, shape: tuple[int, ...]) -> TracedArray | None:
    """An optional array of floats, such as a bias."""
    if value is None:
        return None
    x = floats(value, name)
    if x._shape != shape:
        raise ArgumentError(f"the shape of {name} is {x._shape}, but must be {shape}")
    return x


def integer(value: Any, name: str, least: int, most: int = _LARGEST_OPTION) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{name} is {value!r}, but must be an integer") from None
    if not least <= number <= most:
        raise ArgumentError(f"{name} is {number}, but must be from {least} to {most}")
    return number


def real(value: Any, name: str) -> float:
    if not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} is {value!r}, but must be a number")
    return float(value)


def spread(value: Any, name: str, rank: int) -> list[Any]:
    """One entry for each axis, from as many or from one."""
    entries = list(value) if isinstance(value, tuple | list) else [value]
    if len(entries) not in (1, rank):
        raise ArgumentError(f"{name} has {len(entries)} entries, but there are {rank} spatial axes")
    return entries if len(entries) == rank else entries * rank


def per_axis(value: Any, name: str, rank: int, least: int) -> tuple[int, ...]:
    return tuple(integer(entry, name, least) for entry in spread(value, name, rank))


def choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ArgumentError(f"{name} is {value!r}, but must be one of {listed}")
    return value


def refuse_training(value: Any, name: str) -> None:
    if value:
        raise ArgumentError(f"{name} is {value!r}, but lw.nn is for inference only")
