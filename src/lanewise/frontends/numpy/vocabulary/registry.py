"""The tables of handlers, and what many handlers need."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lanewise.frontends.numpy.arrays import constant_of
from lanewise.graph.types import Element
from lanewise.ir.dtypes import as_dtype

Handler = TypeVar("Handler", bound=Callable[..., Any])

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
            function = functools.reduce(lambda x, part: getattr(x, part, None), name.split("."), np)
            if function is not None:
                FUNCTIONS[function] = handler
                CREATORS.update([function] if creates else [])
        if method:
            METHODS[method] = handler
        return handler

    return register


def integers(given: Any) -> tuple[int, ...]:
    """An integer or a sequence of them."""
    given = constant_of(given)
    if isinstance(given, tuple | list | range) or np.ndim(given):
        return tuple(map(operator.index, given))
    return (operator.index(given),)


def one_axis(axis: Any, rank: int) -> int:
    return int(normalize_axis_index(operator.index(axis), rank))


def some_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """In the order given. None is all of them."""
    return tuple(range(rank)) if axis is None else tuple(normalize_axis_tuple(integers(axis), rank))


def dtype_named(dtype: Any) -> Element:
    """NumPy's dtype or torch's. Raises `TypeError` for one that kernels lack."""
    name = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
    element: Element = as_dtype(name).numpy if name == "bfloat16" else np.dtype(name)
    if not element.isnative:
        raise TypeError(f"{element} has a foreign byte order")
    if element.name not in ("complex64", "complex128"):
        as_dtype(element)
    return element


@functools.lru_cache(4096, typed=True)
def dtype_from(
    function: Callable[..., Any], dtype: Element, *options: Any, **named: Any
) -> Element:
    """The dtype that the installed NumPy gives, found by trying it on two elements."""
    with warnings.catch_warnings(action="ignore"):
        return dtype_named(np.asarray(function(np.ones(2, dtype), *options, **named)).dtype)
