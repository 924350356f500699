"""`tvm.contrib.pickle_memoize`."""

from collections.abc import Callable
from typing import TypeVar

from lanewise.tvm.aliasing import missing

Function = TypeVar("Function", bound=Callable[..., object])


def memoize(key: str, save_at_exit: bool = False) -> Callable[[Function], Function]:
    """The function runs at every call, so no pickle in the working folder is ever loaded."""
    return lambda function: function


__getattr__ = missing(__name__)
