"""The order in memory that NumPy would give a result.

It decides whether a later `reshape` is a view or a copy, and so what an assignment changes.
Strides count elements here, and an *order* lists the axes from the outermost in memory.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

Integers: TypeAlias = tuple[int, ...]
Order: TypeAlias = Integers | None  # None stands for row-major.


@functools.lru_cache(4096)
def dense_strides(shape: Integers, order: Order) -> Integers:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], stride = stride, stride * max(shape[axis], 1)
    return tuple(strides)


def is_contiguous(shape: Integers, strides: Integers, order: Order = None) -> bool:
    steps = zip(shape, strides, dense_strides(shape, order), strict=True)
    return not math.prod(shape) or all(
        size == 1 or stride == dense for size, stride, dense in steps
    )


def column_major(rank: int) -> Integers:
    return tuple(reversed(range(rank)))


@functools.lru_cache(4096)
def kept_order(shape: Integers, strides: Integers) -> Order:
    """That of a copy with NumPy's order "K"."""
    if is_contiguous(shape, strides):
        return None
    if is_contiguous(shape, strides, column_major(len(shape))):
        return column_major(len(shape))
    return tuple(sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])))


@functools.lru_cache(4096)
def in_elements(shape: Integers, byte_strides: Integers, itemsize: int) -> tuple[Integers, Order]:
    """A real array's strides, and the order that a copy of it would have."""
    strides = tuple(stride // itemsize for stride in byte_strides)
    return strides, kept_order(shape, strides)


@functools.lru_cache(4096)
def shared_order(rank: int, *operands: tuple[Integers, Integers]) -> Order:
    """That of a ufunc's result, from each operand's shape and strides. Conflicts stay row-major."""
    moving = []
    for shape, strides in operands:
        pairs = zip(shape, strides, strict=True)
        steps = [0 if size == 1 else abs(stride) for size, stride in pairs]
        moving.append([0] * (rank - len(shape)) + steps)

    def is_inner(axis: int, other: int) -> bool | None:
        votes = [steps[axis] < steps[other] for steps in moving if steps[axis] and steps[other]]
        return all(votes) if votes else None

    order = tuple(reversed(_insertion_sorted(reversed(range(rank)), is_inner)))
    return None if order == tuple(range(rank)) else order


def _insertion_sorted(
    axes: Iterable[int], goes_before: Callable[[int, int], bool | None]
) -> list[int]:
    """An axis passes over those that it cannot be compared with, which None stands for."""
    result: list[int] = []
    for axis in axes:
        place = len(result)
        for position in reversed(range(len(result))):
            verdict = goes_before(axis, result[position])
            if verdict is False:
                break
            place = position if verdict else place
        result.insert(place, axis)
    return result


def named_order(name: str | None, shape: Integers, strides: Integers) -> Order:
    """For NumPy's `order=` argument."""
    letter = (name or "K").upper()
    reverse = column_major(len(shape))
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order is {name!r}, but must be 'C', 'F', 'A' or 'K'")
    if letter == "K":
        return kept_order(shape, strides)
    is_fortran = is_contiguous(shape, strides, reverse) and not is_contiguous(shape, strides)
    return reverse if letter == "F" or (letter == "A" and is_fortran) else None


def without_axes(order: Order, axes: Sequence[int]) -> Order:
    if order is None:
        return None
    kept = [axis for axis in order if axis not in axes]
    return tuple(map(sorted(kept).index, kept))


def joined_order(*operands: tuple[Integers, Integers]) -> Order:
    """That of a concatenation. Unlike a ufunc, it counts a broadcast axis as the innermost."""
    rank = len(operands[0][0])

    def is_outer(axis: int, other: int) -> bool | None:
        moving = (steps for shape, steps in operands if shape[axis] != 1 and shape[other] != 1)
        votes = [abs(steps[axis]) > abs(steps[other]) for steps in moving]
        return all(votes) if votes else None

    return tuple(_insertion_sorted(range(rank), is_outer))
