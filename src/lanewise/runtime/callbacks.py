"""Python functions that an extern stage can call by name."""

from __future__ import annotations

import ctypes
import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from lanewise.ir.errors import ArgumentError
from lanewise.ir.expressions import Expr
from lanewise.ir.statements import ArrayArgument, Callback
from lanewise.runtime.devices import Array

FAILED = 1 << 32  # The status of a kernel whose callback raised.

_registry: dict[str, Callable[..., Any]] = {}


def register_func(name: Any, f: Callable[..., Any] | None = None, override: bool = False) -> Any:
    """Register a function for `te.call_packed`. It is also a decorator, with or without a name."""
    if callable(name):
        name, f = name.__name__, name
    if f is None:
        return functools.partial(register_func, name, override=override)
    if name in _registry and not override:
        raise ArgumentError(f"{name!r} is already registered: pass override=True to replace it")
    _registry[name] = f
    return f


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    if name not in _registry and not allow_missing:
        raise ArgumentError(f"no function is registered as {name!r}")
    return _registry.get(name)


def call_back(callback: Callback, values: Sequence[Any]) -> None:
    """`values` has a flat array for each address. The function gets copies, which it may keep."""
    remaining = iter(values)
    arguments: list[Any] = []
    outputs: list[tuple[Any, Array]] = []
    for kind in callback.arguments:
        if not isinstance(kind, ArrayArgument):
            arguments.append(next(remaining) if kind is ... else kind)
            continue
        memory, shape = next(remaining), [next(remaining) for _ in range(kind.rank)]
        memory = memory[: math.prod(shape)].reshape(shape)
        arguments.append(Array(memory.copy()))
        outputs += [(memory, arguments[-1])] * kind.written
    get_global_func(callback.name)(*arguments)
    for memory, array in outputs:
        np.copyto(memory, array.data)


class NativeCallbacks:
    """The C function through which a kernel reaches its callbacks, by number."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self.callbacks, self._failure = callbacks, threading.local()
        words = ctypes.POINTER(ctypes.c_int64)
        self._function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, words)(self._call)
        self.address = ctypes.cast(self._function, ctypes.c_void_p).value or 0

    def _call(self, number: int, words: Any) -> int:
        try:
            callback = self.callbacks[number]
            call_back(callback, list(_decoded(callback, words[: len(callback.values)])))
        except BaseException as error:  # It is raised again once the kernel has returned.
            self._failure.error = error
            return FAILED
        return 0

    def error(self) -> BaseException:
        error: BaseException = vars(self._failure).pop("error")
        return error


def _decoded(callback: Callback, words: list[int]) -> Iterator[Any]:
    ranks = (kind.rank for kind in callback.arguments if isinstance(kind, ArrayArgument))
    for place, (value, word) in enumerate(zip(callback.values, words, strict=True)):
        if value.op == "address":
            shape = words[place + 1 : place + 1 + next(ranks)]
            dtype, size = value.detail.dtype, math.prod(shape)
            yield np.frombuffer(
                (ctypes.c_char * (size * dtype.bytes)).from_address(word), dtype.numpy
            )
        else:
            yield _scalar(value, word)


def _scalar(value: Expr, word: int) -> Any:
    bits = np.array(word, np.int64)
    return (
        bits.view(np.float64) if value.dtype.is_float else bits.astype(value.dtype.numpy)
    ).item()
