"""`tvm.topi.utils`."""

import operator
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from lanewise.tvm.aliasing import missing

get_const_int = operator.index


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    """Constant sizes as ints. Symbolic ones stay as they are."""
    sizes = list(in_tuple)
    for dimension, size in enumerate(sizes):
        with suppress(TypeError):
            sizes[dimension] = int(size)
    return tuple(sizes)


__getattr__ = missing(__name__)
