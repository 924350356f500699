"""The tables of handlers, and what many handlers need."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.dispatch import dispatch
from lanewise.frontends.numpy.kinds import DTYPES
from lanewise.frontends.numpy.lifting import constant_of
from lanewise.graph.types import Element
from lanewise.ir.dtypes import DType

Handler = TypeVar("Handler", bound=Callable[..., Any])
Member = TypeVar("Member")

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}
# NumPy never passes these to an array's `__array_function__`, or they may have no array to ask.
CREATORS: set[Any] = set()


def handles(
    *names: str, method: str | None = None, creates: bool = False
) -> Callable[[Handler], Handler]:
    """Names are under `numpy`. One that this NumPy lacks is passed over."""

    def register(handler: Handler) -> Handler:
        for name in names:
            try:
                function = operator.attrgetter(name)(np)
            except AttributeError:
                continue
            FUNCTIONS[function] = handler
            if creates:
                CREATORS.add(function)
        if method:
            METHODS[method] = handler
        return handler

    return register


def add_member(name: str) -> Callable[[Member], Member]:
    def register(member: Member) -> Member:
        setattr(TracedArray, name, member)
        return member

    return register


def add_special_method(
    name: str, handler: Any, function: Callable[..., Any], title: str, *, is_reflected: bool = False
) -> None:
    """`function` does the same on real arrays, and `title` names it in the reason for a break."""

    def method(*operands: Any) -> Any:
        return dispatch(handler, function, title, operands[::-1] if is_reflected else operands, {})

    setattr(TracedArray, name, method)


def integers(given: Any) -> tuple[int, ...]:
    """An integer or a sequence of them."""
    if type(given) is int:
        return (given,)
    if type(given) is tuple and set(map(type, given)) == {int}:
        return given
    given = constant_of(given)
    if isinstance(given, tuple | list | range) or np.ndim(given):
        return tuple(map(operator.index, given))
    return (operator.index(given),)


def one_axis(axis: Any, rank: int) -> int:
    return int(normalize_axis_index(operator.index(axis), rank))


def some_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """In the order given. None is all of them."""
    return tuple(range(rank)) if axis is None else _normalised_axes(integers(axis), rank)


_normalised_axes = functools.lru_cache(4096)(normalize_axis_tuple)


def check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise TypeError(f"device is {device!r}, but NumPy has only 'cpu'")


def dtype_named(dtype: Any) -> Element:
    """NumPy's dtype or torch's. Raises `TypeError` for one that kernels lack."""
    name = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
    is_bfloat16 = type(name) is str and name == "bfloat16"
    element: Element = DType.bfloat16.numpy if is_bfloat16 else np.dtype(name)
    if element not in DTYPES:
        raise TypeError(f"kernels have no {element}")
    return element


@functools.lru_cache(4096, typed=True)
def dtype_from(function: Callable[..., Any], dtype: Element, *options: Any) -> Element:
    """The dtype that the installed NumPy gives, found by trying it on two elements."""
    with np.errstate(all="ignore"):
        return dtype_named(np.asarray(function(np.ones(2, dtype), *options)).dtype)
