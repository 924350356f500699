"""Formulas: what one element of a value is, in terms of memory. Fusing operations composes them.

A formula is scalar IR with three kinds of leaf. Each has a `Window` as its detail, which is an
affine function of the element's indices. A view therefore only changes the windows.

read(guard, part, displacement)   the element at the window plus the displacement, or 0 where the
                                  guard is false
coordinate                        the window's own value, as an integer
bound                             whether that value is at least 0, which padding tests
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.graph.types import Element, element_of
from lanewise.ir.caching import cached_attribute
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import Expr, constant, intern
from lanewise.ir.nodes import postorder
from lanewise.ir.sizes import Shape, Size, exact_quotient
from lanewise.ir.traversal import rewriter
from lanewise.ops.arithmetic import LEAVES, Parts
from lanewise.ops.geometry import Geometry

ALWAYS = constant(True)  # The guard of a read that has none.
IN_PLACE = constant(0)  # The displacement of a read that has none.


@dataclass(eq=False)
class Storage:
    """An array in memory. `data` is the elements of one that is constant."""

    geometry: Geometry
    data: Any = None

    @property
    def whole(self) -> Window:
        return Window.of(self, 0, self.geometry.shape, self.geometry.strides)


class Window(NamedTuple):
    """`origin + sum(index * stride)`, over the indices of an element."""

    storage: Storage | None  # Only a read has one.
    origin: Size
    strides: Shape  # Empty if they would all be 0.

    @classmethod
    def of(
        cls, storage: Storage | None, origin: Size, shape: Shape, strides: Iterable[Size]
    ) -> Window:
        steps = tuple([0 if size == 1 else step for size, step in zip(shape, strides, strict=True)])
        return cls(storage, origin, steps if any(steps) else ())

    @property
    def memory(self) -> Storage:
        assert self.storage is not None
        return self.storage

    def geometry(self, shape: Shape) -> Geometry:
        strides = self.strides or (0,) * len(shape)
        return self.memory.geometry._replace(shape=shape, strides=strides, origin=self.origin)

    def covers(self, shape: Shape) -> bool:
        """Whether it reaches each element of a storage with no gaps exactly once."""
        geometry = self.geometry(shape)
        return geometry.is_dense and geometry.size == self.memory.geometry.size

    def read(self, guard: Expr = ALWAYS, displacement: Expr = IN_PLACE) -> list[Expr]:
        geometry = self.memory.geometry
        return [
            intern("read", geometry.dtype, 1, (guard, constant(part), displacement), self)
            for part in range(2 if geometry.is_complex else 1)
        ]


def coordinate(window: Window) -> Expr:
    return intern("coordinate", INDEX, 1, (), window)


def bound(window: Window) -> Expr:
    return intern("bound", DType.bool, 1, (), window)


class Formula:
    """A value of some shape, as the expression for each part of one of its elements."""

    def __init__(self, shape: Shape, parts: Parts, steps: dict[Any, int] | None = None) -> None:
        """`steps` are the graph's nodes that it computes, each with its cost."""
        self.shape, self.parts, self.steps = shape, tuple(parts), steps or {}

    @classmethod
    def of(cls, storage: Storage) -> Formula:
        return cls(storage.geometry.shape, storage.whole.read())

    @property
    def dtype(self) -> Element:
        return element_of(self.parts[0].dtype, len(self.parts) == 2)

    @cached_attribute
    def leaves(self) -> list[Expr]:
        return leaves_of(self.parts)

    @property
    def windows(self) -> list[Window]:
        return list(dict.fromkeys(leaf.detail for leaf in self.leaves))

    @property
    def storages(self) -> list[Storage]:
        return [leaf.detail.storage for leaf in self.leaves if leaf.op == "read"]

    @property
    def window(self) -> Window | None:
        """What it reads, if it does nothing else."""
        first = self.parts[0]
        if first.op != "read":
            return None
        window: Window = first.detail
        plain = window.read()
        is_plain = len(plain) == len(self.parts) and all(
            part is expected for part, expected in zip(self.parts, plain, strict=True)
        )
        return window if is_plain else None

    @property
    def is_strided(self) -> bool:
        """Whether it only reads, with no guard or index. Tuned kernels fuse only such formulas."""
        return all(
            leaf.op == "read" and leaf.operands[0] is ALWAYS and leaf.operands[2] is IN_PLACE
            for leaf in self.leaves
        )

    def dense(self, order: Sequence[int] | None = None) -> Geometry:
        """An array that could hold it. By default its axes lie as its first unbroadcast read's."""
        if order is None:
            reads = (leaf.detail.geometry(self.shape) for leaf in self.leaves if leaf.op == "read")
            orders = (geometry.order for geometry in reads if not geometry.repeats)
            order = next(orders, range(len(self.shape)))
        dense = Geometry.dense(self.shape, self.parts[0].dtype, order)
        return dense._replace(is_complex=len(self.parts) == 2)

    def viewed(self, shape: Shape, change: Callable[[Shape], tuple[Size, Shape]]) -> Formula:
        """`change` takes a window's strides, and gives how far its origin moves and new strides."""
        parts = with_windows(self.parts, lambda window: moved(window, shape, change))
        return Formula(shape, parts, self.steps)

    def reshaped(self, shape: Shape) -> Formula | None:
        """None if some window cannot take the new shape by changing its strides."""
        moving = (window.strides for window in self.windows if window.strides)
        strides = {steps: reshaped_strides(self.shape, steps, shape) for steps in moving}
        if None in strides.values():
            return None
        return self.viewed(shape, lambda steps: (0, strides[steps] or ()))

    def guarded(self, condition: Expr) -> Formula:
        """The same where the condition holds. Elsewhere it reads no memory."""

        def rule(node: Expr) -> Expr:
            if node.op != "read":
                return node
            guard, *others = node.operands
            return intern("read", node.dtype, 1, (guard & condition, *others), node.detail)

        return Formula(self.shape, list(map(rewriter(rule), self.parts)), self.steps)


def leaves_of(parts: Parts) -> list[Expr]:
    return [node for node in postorder(parts) if node.op in LEAVES]


def moved(window: Window, shape: Shape, change: Callable[[Shape], tuple[Size, Shape]]) -> Window:
    if not window.strides:
        return window
    distance, strides = change(window.strides)
    return Window.of(window.storage, window.origin + distance, shape, strides)


def with_windows(parts: Parts, change: Callable[[Window], Window]) -> list[Expr]:
    def rule(node: Expr) -> Expr:
        if node.op not in LEAVES:
            return node
        return intern(node.op, node.dtype, 1, node.operands, change(node.detail))

    return list(map(rewriter(rule), parts))


def reshaped_strides(old: Shape, strides: Shape, new: Shape) -> Shape | None:
    """The strides of the same memory under another shape, if there are any."""
    if math.prod(old) == 0:
        return (0,) * len(new)
    axes = [(size, stride) for size, stride in zip(old, strides, strict=True) if size != 1]
    result: list[Size] = []
    run: Size = 1  # How many evenly spaced elements are not yet given to a new axis.
    step: Size = 0
    for size in reversed(new):
        while (rest := exact_quotient(run, size)) is None:
            if not axes:
                return None
            outer_size, outer_stride = axes.pop()
            if run != 1 and outer_stride != run * step:
                return None
            step = outer_stride if run == 1 else step
            run *= outer_size
        result.insert(0, step)
        run, step = rest, step * size
    return tuple(result) if run == 1 and not axes else None
