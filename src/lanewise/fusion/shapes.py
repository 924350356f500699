"""Slices, transposes, reshapes and broadcasts. They only change the strides of a term's reads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.fusion.terms import Shape, Term, copied


def stand_in(shape: Shape) -> Any:
    """An array that takes no memory, for NumPy to check an argument against."""
    return np.broadcast_to(False, shape)


def broadcast(term: Term, shape: Shape) -> Term:
    if term.shape == shape:
        return term
    return term.viewed(shape, lambda steps: (0, (0,) * (len(shape) - len(steps)) + steps))


def transpose(term: Term, axes: Sequence[int] | None) -> Term:
    shape, order = stand_in(term.shape).transpose(axes).shape, axes or range(len(term.shape))[::-1]
    return term.viewed(shape, lambda steps: (0, [steps[axis] for axis in order]))


def index(term: Term, key: tuple[Any, ...]) -> Term:
    """The key holds integers, None, an ellipsis, and slices written as (start, stop, step)."""
    items = [slice(*each) if isinstance(each, tuple) else each for each in key]
    shape = stand_in(term.shape)[tuple(items)].shape
    skipped = len(term.shape) - sum(each not in (None, ...) for each in items)
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * skipped

    def change(steps: Shape) -> tuple[int, list[int]]:
        distance, strides, axes = 0, [], zip(term.shape, steps, strict=True)
        for item in items:
            size, step = (1, 0) if item is None else next(axes)
            picked = range(size)[slice(None) if item is None else item]
            if isinstance(picked, range):
                strides.append(step * picked.step)
            distance += step * (picked.start if isinstance(picked, range) else picked)
        return distance, strides

    return term.viewed(shape, change)


def reshape(term: Term, wanted: Shape) -> Term:
    shape = stand_in(term.shape).reshape(wanted).shape
    return reshape_in_place(term, shape) or reshape(copied(term, range(len(term.shape))), shape)


def roll(term: Term, axis: int, distance: int) -> Term:
    """Swaps two halves. By any other distance, it is a slice of two copies end to end."""
    before, size, after = term.shape[:axis], term.shape[axis], term.shape[axis + 1 :]
    whole, start = [(None, None, None)] * axis, -distance % (size or 1)
    if not start:
        return term
    if 2 * start == size:
        halves = reshape(term, (*before, 2, start, *after))
        return reshape(index(halves, (*whole, (None, None, -1))), term.shape)
    twice = term.viewed(
        (*before, 2, size, *after), lambda steps: (0, [*steps[:axis], 0, *steps[axis:]])
    )
    joined = reshape(twice, (*before, 2 * size, *after))
    return index(joined, (*whole, (start, start + size, None)))


def reshape_in_place(term: Term, shape: Shape) -> Term | None:
    moving = (each.strides for each in term.windows if each.strides)
    strides = {steps: _strides_for(term.shape, steps, shape) for steps in moving}
    if None in strides.values():
        return None
    return term.viewed(shape, lambda steps: (0, strides[steps] or ()))


def _strides_for(old: Shape, steps: Shape, new: Shape) -> list[int] | None:
    if not math.prod(old):
        return [0] * len(new)
    axes = [(size, step) for size, step in zip(old, steps, strict=True) if size > 1]
    strides, left, step = list[int](), 1, 0
    for size in reversed(new):
        while left % size:  # It takes in the next axis out, which must follow on.
            more, its_step = axes.pop()
            if left > 1 and its_step != left * step:
                return None
            left, step = left * more, step if left > 1 else its_step
        strides.insert(0, step)
        left, step = left // size, step * size
    return strides
