"""Swaps real arrays in for the traced ones that an unsealed function returned or stored.

`type` could tell a traced array from a real one, so none may outlive its call. A short search from
what the function could reach nearly always finds them all. The garbage collector finds any others.
"""

from __future__ import annotations

import gc
import itertools
from collections import deque
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.containers import are_identical, is_tuple_kind, remade
from lanewise.frontends.numpy.holders import entries
from lanewise.frontends.numpy.interruptions import RefusalError
from lanewise.frontends.numpy.trace import Trace

# These bound the short search, which first tries only the newest few entries of each holder.
_MOST_HOLDERS, _MOST_ENTRIES = 10_000, (32, 4096)
_ATOMS = frozenset([int, float, bool, str, bytes, type(None)])


def replace_stand_ins(trace: Trace, roots: Sequence[Any]) -> None:
    """The trace has ended, and `roots` are the likeliest holders of its arrays."""
    swapper = _Swapper(trace)
    for most in _MOST_ENTRIES:
        swapper.search_from(roots, most)
    if trace.has_live_buffers():
        gc.collect(1)  # What the function dropped may be in a cycle.
    if trace.has_live_buffers():
        swapper.search_heap()


def check_none_is_left(trace: Trace) -> None:
    if not trace.has_live_buffers():
        return
    gc.collect()
    if _stand_ins_of(trace):
        raise RefusalError(
            "the jitted function has kept an array where lanewise cannot put the real one, such "
            "as in an iterator over a tuple: keep it in a list, a dict or an attribute, or do "
            "that step in the caller"
        )


def _stand_ins_of(trace: Trace) -> list[TracedArray]:
    referrers = gc.get_referrers(*trace.live_buffers())
    return [referrer for referrer in referrers if type(referrer) is TracedArray]


class _Swapper:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        # By the id of the old one, so that a tuple which was stored twice is still one tuple.
        self._rebuilt: dict[int, Any] = {}

    def search_from(self, roots: Sequence[Any], most: int) -> None:
        waiting, seen = deque(roots), set[int]()
        while waiting and len(seen) < _MOST_HOLDERS and self._trace.has_live_buffers():
            if id(waiting[0]) in seen or _holds_nothing(waiting[0]):
                waiting.popleft()
            else:
                seen.add(id(waiting[0]))
                waiting += self._swap_in(waiting.popleft(), most)

    def search_heap(self) -> None:
        # A class must come before its dict, which then has nothing left to replace.
        holders = sorted(_holders_around(self._trace), key=lambda holder: not _is_class(holder))
        for holder in holders:
            self._swap_in(holder, most=None)

    def _swap_in(self, holder: Any, most: int | None) -> list[Any]:
        """It returns the holder's items that are worth a search of their own."""
        inner = []
        for value, replace in itertools.islice(entries(holder), most):
            if _holds_nothing(value):
                continue
            real = self._real(value) if replace else value
            if replace and real is not value:
                replace(real)
            if not issubclass(type(real), (type, ModuleType, TracedArray)):
                inner.append(real)
        return inner

    def _real(self, value: Any) -> Any:
        kind = type(value)
        if kind is TracedArray:
            return value._escape() if value._buffer.trace is self._trace else value
        if kind is slice:
            old = [value.start, value.stop, value.step]
        elif kind is frozenset or is_tuple_kind(kind):
            old = list(value)
        else:
            return value
        new = list(map(self._real, old))
        if are_identical(old, new):
            return value
        rebuilt = slice(*new) if kind is slice else remade(kind, new)
        return self._rebuilt.setdefault(id(value), rebuilt)


def _holds_nothing(value: Any) -> bool:
    kind = type(value)
    return kind in _ATOMS or (kind is np.ndarray and value.dtype.kind != "O")


def _is_class(value: Any) -> bool:
    return issubclass(type(value), type)


def _holders_around(trace: Trace) -> list[Any]:
    """What refers to the trace's arrays, and so on outwards, up to what can be rewritten."""
    # Only lists hold objects here, since the search would follow a tuple of its own for ever.
    holders: list[Any] = []
    seen = {id(holders)}
    inner: list[Any] = _stand_ins_of(trace)
    while inner:
        outer = [referrer for referrer in gc.get_referrers(*inner) if id(referrer) not in seen]
        seen.update(map(id, outer))
        holders += outer
        inner = list(filter(_is_read_only, outer))
    return holders


def _is_read_only(holder: Any) -> bool:
    """A change must then go through the holder's own holder, as it must for a class's dict."""
    kind = type(holder)
    if kind is dict:
        return "__module__" in holder
    return kind in (slice, frozenset) or issubclass(kind, tuple)
