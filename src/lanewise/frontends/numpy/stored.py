"""Swaps real arrays in for the traced ones that an unsealed function returned or stored.

One that is stored out of reach still works, by passing everything on to its real array.
"""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.containers import cell_contents, map_tuples

_MOST_VISITED = 10_000
_LONGEST_SEARCHED = 4096  # A log may be very long, and what was just stored is at its end.
_LEAVES = (np.ndarray, TracedArray, int, float, str, type(None), ModuleType, type)


class _Entry(NamedTuple):
    value: Any
    replace: Callable[[Any], None] | None = None


def replace_stand_ins(roots: Sequence[Any], *, deepest: int) -> None:
    waiting = deque((root, 0) for root in roots)
    seen = set[int]()
    while waiting and len(seen) < _MOST_VISITED:
        holder, depth = waiting.popleft()
        if id(holder) in seen or type(holder) in _LEAVES:
            continue
        seen.add(id(holder))
        for value, replace in _entries(holder):
            real = map_tuples(_real_if_finished, value) if replace else value
            if replace and real is not value:
                replace(real)
            if depth < deepest and type(real) not in _LEAVES:
                waiting.append((real, depth + 1))


def _real_if_finished(value: Any) -> Any:
    is_finished = type(value) is TracedArray and not value._buffer.trace.is_open
    return value._escape() if is_finished else value


def _entries(holder: Any) -> Iterator[_Entry]:
    kind = type(holder)
    if issubclass(kind, dict):
        for key, value in list(dict.items(holder)):
            yield _Entry(value, functools.partial(dict.__setitem__, holder, key))
    elif kind is list or kind is deque:
        for position in range(len(holder))[-_LONGEST_SEARCHED:]:
            yield _Entry(holder[position], functools.partial(operator.setitem, holder, position))
    elif issubclass(kind, tuple):
        yield from map(_Entry, holder)
    elif kind is CellType:
        yield _Entry(cell_contents(holder), functools.partial(setattr, holder, "cell_contents"))
    elif kind is MethodType:
        yield _Entry((holder.__self__, holder.__func__))
    else:
        if kind is FunctionType:
            yield _Entry(holder.__closure__)
        yield from _attributes(holder)


def _attributes(holder: Any) -> Iterator[_Entry]:
    """It goes around `__getattr__` and `__setattr__`, so that none of the user's code runs."""
    kind = type(holder)
    if kind.__dictoffset__ and not issubclass(kind, type):
        yield _Entry(object.__getattribute__(holder, "__dict__"))
    for base in kind.__mro__:
        members = vars(base).values() if "__slots__" in vars(base) else ()
        for member in members:
            if type(member) is MemberDescriptorType:
                try:
                    yield _Entry(member.__get__(holder), functools.partial(member.__set__, holder))
                except AttributeError:  # The slot is empty.
                    continue
