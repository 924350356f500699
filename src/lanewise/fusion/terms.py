"""What a traced function is made of. Calls share it, so it never changes once traced.

A `Term` is an inlined tensor expression: one scalar formula for every element. It reads strided
`Window`s on `Storage`, which is an argument or the result of an operator's `Step`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanewise.ir.caching import cached_attribute
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, constant
from lanewise.ir.traversal import rewriter
from lanewise.ops.elementwise import Copy
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import Operator
from lanewise.te.reads import read, reads_in

Shape = tuple[int, ...]


@dataclass(eq=False)
class Step:
    name: str
    operator: Operator
    sources: Sequence[Term]
    results: Sequence[Storage] = ()

    def giving(self, results: Iterable[Geometry]) -> list[Term]:
        self.results = [Storage(each, self, at) for at, each in enumerate(results)]
        return list(map(Term.of, self.results))


@dataclass(eq=False)
class Storage:
    geometry: Geometry
    step: Step | None
    number: int  # Among the step's results, or else among the call's arrays.


class Window(NamedTuple):
    """It has the shape of the term that reads it. A single element has no strides at all."""

    storage: Storage
    origin: int
    strides: Shape

    @classmethod
    def on(cls, storage: Storage, origin: int, shape: Shape, strides: Iterable[int]) -> Window:
        steps = tuple(step * (size > 1) for size, step in zip(shape, strides, strict=True))
        return cls(storage, origin, steps if any(steps) else ())

    @property
    def dtype(self) -> DType:
        return self.storage.geometry.dtype

    @property
    def parts(self) -> list[Expr]:
        return [read(self, [constant(at)]) for at in range(1 + self.storage.geometry.is_complex)]

    def geometry(self, shape: Shape) -> Geometry:
        strides = self.strides or (0,) * len(shape)
        return self.storage.geometry._replace(shape=shape, strides=strides, origin=self.origin)


class Term:
    def __init__(self, shape: Shape, parts: Sequence[Expr], names: Iterable[str] = ()) -> None:
        """`parts` are one real value, or a complex one's two. `names` say what it computes."""
        self.shape, self.parts, self.names = shape, tuple(parts), tuple(dict.fromkeys(names))
        self.dtype: np.dtype[Any] = Geometry((), (), parts[0].dtype, len(parts) > 1).numpy
        # The same values, from more arithmetic and less memory.
        self.unstored: Term | None = None

    @classmethod
    def of(cls, storage: Storage) -> Term:
        shape, strides, *_ = storage.geometry
        return cls(shape, Window.on(storage, 0, shape, strides).parts)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_attribute
    def windows(self) -> list[Window]:
        return list(dict.fromkeys(node.detail for node in reads_in(self.parts)))

    @cached_attribute
    def window(self) -> Window | None:
        """What it is, if it computes nothing."""
        own = self.windows[0].parts if self.windows else []
        same = len(own) == len(self.parts) and all(
            a is b for a, b in zip(own, self.parts, strict=True)
        )
        return self.windows[0] if same else None

    @cached_attribute
    def geometry(self) -> Geometry:
        """Dense, in the order of the first array that it reads whole."""
        read_whole = (each.geometry(self.shape) for each in self.windows)
        order = next((each.order for each in read_whole if not each.repeats), None)
        dense = Geometry.dense(self.shape, self.parts[0].dtype, order or range(len(self.shape)))
        return dense._replace(is_complex=len(self.parts) > 1)

    @cached_attribute
    def stored(self) -> Term:
        """The same values, from memory."""
        return self if self.window else copied(self, self.geometry.order)

    def viewed(self, shape: Shape, change: Callable[[Shape], tuple[int, Sequence[int]]]) -> Term:
        """`change` gives, for a window's strides, how far its origin moves and its new strides."""
        moved: dict[Window, Window] = {}
        for window in self.windows:
            if window.strides:
                distance, strides = change(window.strides)
                moved[window] = Window.on(window.storage, window.origin + distance, shape, strides)

        def rule(node: Expr) -> Expr:
            # A read is known by its window, since each guard on it makes a different node.
            if node.op != "read" or node.detail not in moved:
                return node
            guard, *indices = node.operands
            return read(moved[node.detail], indices, guard)

        return Term(shape, list(map(rewriter(rule), self.parts)), self.names)


def results_of(name: str, operator: Operator, sources: Sequence[Term]) -> list[Term]:
    results = operator.results(*(each.geometry for each in sources))
    return Step(name, operator, sources).giving(results)


def copied(term: Term, order: Sequence[int]) -> Term:
    strides = Geometry.dense(term.shape, DType.bool, order).strides
    return Step("elementwise", Copy(), [term]).giving([term.geometry._replace(strides=strides)])[0]
