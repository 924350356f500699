"""An attribute that is computed on first use, without a lock."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

Value = TypeVar("Value")


class cached_attribute(Generic[Value]):  # noqa: N801 (It is used as a decorator.)
    """Like `functools.cached_property`, whose lock in Python 3.11 can hang a forked child.

    Threads that race may all compute a value, but they all get the first one that was stored.
    So it does not suit a computation that must happen only once, such as opening a device.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type | None = None) -> Value: ...

    def __get__(self, instance: object, owner: type | None = None) -> Self | Value:
        if instance is None:
            return self
        # The stored value hides this descriptor, so later reads do not come here.
        stored: Value = vars(instance).setdefault(self._name, self._compute(instance))
        return stored
