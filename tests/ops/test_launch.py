from typing import NamedTuple

import numpy as np

from lanewise import kernel as k
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.runtime.entry import Span
from lanewise.runtime.host import host_target
from lanewise.runtime.launch import Launch


def storing(value):
    with tracing() as trace:
        k.Array(buffer_parameter("out", k.constant(value).dtype))[0] = value
    return trace.kernel("store")


class Same(NamedTuple):
    value: int

    def trace(self, target):
        return storing(self.value)


class Doubled(NamedTuple):
    value: int

    def trace(self, target):
        return storing(2 * self.value)


def test_equal_recipes_of_two_classes_are_two_kernels():
    results = []
    for recipe in (Same(3), Doubled(3)):
        _, native = Launch(recipe, {}, (Span(0, 8, True),), 0).bind(host_target())
        native(out := np.zeros(1, np.int64))
        results.append(out[0])
    assert results == [3, 6]
