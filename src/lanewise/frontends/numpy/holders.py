"""Lists what an object holds, with a way to replace each item. None of the user's code runs."""

from __future__ import annotations

import ctypes
import gc
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from functools import partial
from types import (
    CellType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    ModuleType,
    TracebackType,
)
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy.containers import cell_contents


class Entry(NamedTuple):
    value: Any
    replace: Callable[[Any], None] | None = None  # It is None if Python offers no way.


def entries(holder: Any) -> Iterator[Entry]:
    """The newest come first, since that is where a long log has what was just stored."""
    kind = type(holder)
    if issubclass(kind, type):  # Python caches look-ups, so a class's dict must not be written.
        for name, member in list(vars(holder).items()):
            yield Entry(member, partial(type.__setattr__, holder, name))
        return
    if kind.__dictoffset__:
        yield Entry(object.__getattribute__(holder, "__dict__"))
    yield from _slots(holder)
    if issubclass(kind, dict):
        yield from _dict_entries(holder, OrderedDict if issubclass(kind, OrderedDict) else dict)
    elif issubclass(kind, list | deque):
        yield from _sequence_entries(holder, list if issubclass(kind, list) else deque)
    elif issubclass(kind, set):
        for member in list(set.__iter__(holder)):
            yield Entry(member, partial(_replace_member, holder, member))
    elif kind is CellType:
        yield Entry(cell_contents(holder), partial(setattr, holder, "cell_contents"))
    elif kind is FunctionType:
        yield Entry(holder.__defaults__, partial(setattr, holder, "__defaults__"))
        yield from map(Entry, (holder.__kwdefaults__, *(holder.__closure__ or ())))
    elif kind is FrameType:
        yield from _variables(holder)
    elif kind is TracebackType:
        yield from map(Entry, (holder.tb_frame, holder.tb_next))
    elif not issubclass(kind, ModuleType):
        yield from _native_entries(holder)
        yield from map(Entry, gc.get_referents(holder))


def _slots(holder: Any) -> Iterator[Entry]:
    for base in type(holder).__mro__:
        members = vars(base).values() if "__slots__" in vars(base) else ()
        for member in members:
            if type(member) is MemberDescriptorType:
                try:
                    yield Entry(member.__get__(holder), partial(member.__set__, holder))
                except AttributeError:  # The slot is empty.
                    continue


def _sequence_entries(holder: Any, base: Any) -> Iterator[Entry]:
    for position in reversed(range(base.__len__(holder))):
        try:
            item = base.__getitem__(holder, position)
        except IndexError:  # Another thread has taken it.
            continue
        yield Entry(item, partial(base.__setitem__, holder, position))


def _dict_entries(holder: Any, base: Any) -> Iterator[Entry]:
    for key, value in reversed(list(dict.items(holder))):
        yield Entry(value, partial(dict.__setitem__, holder, key))
        if type(key) is not str:
            yield Entry(key, partial(_replace_key, holder, base, key))


def _replace_key(holder: Any, base: Any, old: Any, new: Any) -> None:
    """The items keep their order."""
    items = [(new if key is old else key, value) for key, value in base.items(holder)]
    base.clear(holder)
    for key, value in items:
        base.__setitem__(holder, key, value)


def _replace_member(holder: set[Any], old: Any, new: Any) -> None:
    set.remove(holder, old)
    set.add(holder, new)


def _native_entries(holder: Any) -> Iterator[Entry]:
    kind = type(holder)
    if kind is GeneratorType and not holder.gi_running and holder.gi_frame:
        yield from _variables(holder.gi_frame)
    elif kind is np.ndarray and holder.dtype.kind == "O":
        for index, item in np.ndenumerate(holder):
            yield Entry(item, partial(holder.__setitem__, index))
    elif kind is partial:
        yield Entry(holder.args, partial(_replace_arguments, holder))
    elif issubclass(kind, BaseException):
        arguments = vars(BaseException)["args"]
        yield Entry(arguments.__get__(holder), partial(arguments.__set__, holder))


def _replace_arguments(function: Any, arguments: tuple[Any, ...]) -> None:
    function.__setstate__((function.func, arguments, function.keywords, vars(function)))


def _variables(frame: FrameType) -> Iterator[Entry]:
    for name, value in list(frame.f_locals.items()):
        yield Entry(value, partial(_assign, frame, name))


def _assign(frame: FrameType, name: str, value: Any) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):  # Until then, `f_locals` is a copy that must be written back.
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
