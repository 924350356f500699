"""Refuses a value with an absurd number of elements, before arithmetic on its size can wrap around.

A value that is fused takes no memory, so no failed allocation would stop it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanewise.frontends.models.source import OutOfMemoryError
from lanewise.ir.sizes import Atom, Size, evaluate
from lanewise.runtime.executable import located
from lanewise.runtime.size_functions import size_function

MOST_VALUE_ELEMENTS = 1 << 40
_MOST_LABELS = 5  # In a message.
TOO_LARGE = f"a value would have over {MOST_VALUE_ELEMENTS:,} elements, which no memory holds"


class NodeSize(NamedTuple):
    size: Size
    label: str


class SizeLimits:
    def __init__(
        self, given: Sequence[NodeSize], values: Sequence[NodeSize], data_labels: Sequence[str]
    ) -> None:
        """`given` counts elements and `values` bytes. `data_labels` set sizes from data."""
        self.given, self.values, self.data_labels = given, values, data_labels
        self._counts = size_function([product.size for product in given])

    def check(self, sizes: Mapping[Atom, int]) -> None:
        for number, elements in enumerate(self._counts(sizes)):
            if elements > MOST_VALUE_ELEMENTS:
                raise OutOfMemoryError(located(TOO_LARGE, [self.given[number].label]))

    def explain(self, error: MemoryError, sizes: Mapping[Atom, int]) -> OutOfMemoryError:
        """For an allocation that failed. It names the node with the largest result, if it can."""
        if "in node" in str(error):
            return OutOfMemoryError(str(error))
        if "depends on data" in str(error):  # A kernel that only copies has no node of its own.
            names = ", ".join(map(repr, self.data_labels[:_MOST_LABELS]))
            return OutOfMemoryError(f"{error}: such sizes are set in node {names}")
        needs = ((evaluate(value.size, sizes), value.label) for value in self.values)
        nbytes, label = max(needs, default=(0, ""))
        message = f"there is not enough memory, and the largest value takes {nbytes:,} bytes"
        return OutOfMemoryError(located(message, [label]))
