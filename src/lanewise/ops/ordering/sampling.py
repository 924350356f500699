"""The operator that draws one index from each row of logits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.ops.extremes import find_extreme
from lanewise.ops.fused import View
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import row_ranges, streaming
from lanewise.ops.layout import Structure, by_rows
from lanewise.ops.ordering.drawing import BLOCK, DOUBLE, Drawer, GpuTeam, Settings, Team
from lanewise.ops.ordering.seeds import first_draw
from lanewise.ops.softmax.formula import has_integer_keys
from lanewise.runtime.launch import Launch


class Rule(NamedTuple):
    """What a setting must satisfy, in words for an error and as a test."""

    wording: str
    holds: Callable[..., Any]  # Of a number, or of an expression.


RULES = {
    "temperature": Rule("must be finite, and not negative", lambda x: (x >= 0) & (x < math.inf)),
    "top_k": Rule("must be at least 1, or None", lambda x: x >= 1),
    "top_p": Rule("must be above 0 and at most 1", lambda x: (x > 0) & (x <= 1)),
    "min_p": Rule("must be from 0 to 1", lambda x: (x >= 0) & (x <= 1)),
}


class Sample(NamedTuple):
    """Takes logits, an integer for each row, and an array for each setting that is None here.

    Those arrays broadcast against the rows.
    """

    temperature: float | None
    top_k: float | None
    top_p: float | None
    min_p: float | None
    takes_seeds: bool = False  # The integers are seeds, and otherwise random bits.

    @property
    def title(self) -> str:
        return "sample"

    def results(self, logits: Geometry, *others: Geometry) -> list[Geometry]:
        rows = logits.shape[:-1]
        names = ["rng", *(name for name in RULES if getattr(self, name) is None)]
        for name, array in zip(names, others, strict=True):
            sizes = zip(array.shape[::-1], rows[::-1], strict=False)
            if len(array.shape) > len(rows) or any(size not in (1, count) for size, count in sizes):
                raise ValueError(
                    f"the shape of {name} is {array.shape}, but the rows' is {rows}: "
                    "give one value, or one for each row of logits"
                )
            if name in ("rng", "top_k") and not array.dtype.is_integer:
                raise TypeError(f"the dtype of {name} is {array.dtype}, but must be an integer")
        order = [axis for axis in logits.order if axis != len(rows)]
        return [Geometry.dense(rows, INDEX, order)]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        logits, *others = arrays
        broadcast = [_broadcast(array, logits) for array in others]
        layout = by_rows([len(logits.shape) - 1], logits, *broadcast)
        given = {name: getattr(self, name) for name in RULES if getattr(self, name) is not None}
        dtypes = tuple(array.dtype for array in arrays)
        is_settled = self.temperature == 0 and len(given) == len(RULES)
        is_argmax = is_settled and not target.group and logits.dtype in (DType.float32, DOUBLE)
        recipe = SampleRecipe(dtypes, tuple(given), self.takes_seeds, layout.structure, is_argmax)
        spans = tuple(array.span(array is arrays[-1]) for array in arrays)
        return Launch(recipe, layout.arguments | given, spans, 8 * logits.size)


def _broadcast(array: Geometry, logits: Geometry) -> Geometry:
    """An array with one value for each row, viewed with the shape of the logits."""
    missing = [0] * (len(logits.shape) - 1 - len(array.shape))

    def broadcast(strides: Sequence[Any]) -> list[Any]:
        pairs = zip(strides, array.shape, strict=True)
        return [*missing, *(stride if size != 1 else 0 for stride, size in pairs), 0]

    return array.restrided(logits.shape, broadcast)


class SampleRecipe(NamedTuple):
    dtypes: tuple[DType, ...]
    scalars: tuple[str, ...]  # The settings that are the same for every row.
    takes_seeds: bool
    structure: Structure
    is_argmax: bool = False  # Every row is greedy, so one scan finds its result.

    @property
    def plan(self) -> str:
        if self.is_argmax:
            return "greedy: the first of the largest"
        return "rejection: draw, then sum the weights of what ranks above the draw, with no sort"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            arrays = [name for name in RULES if name not in self.scalars]
            dtypes = dict(zip(["logits", "seeds", *arrays, "out"], self.dtypes, strict=True))
            (rows, length), declared = self.structure.declare(**dtypes)
            views = dict(zip(dtypes, declared, strict=True))
            scalars = {name: scalar_parameter(name, DOUBLE) for name in self.scalars}
            if self.is_argmax:
                cost = streaming(length * self.dtypes[0].bytes // 2) + 16
                for row in k.parallel_loop(rows, cost=cost, name="row"):
                    chosen, maximum = find_extreme("max", views["logits"], row, length)
                    self._finish(views, row, length, chosen, maximum)
            else:
                for row, drawer in self._rows(rows, length, target):
                    self._sample(views, scalars, row, drawer)
        return trace.kernel("sample")

    def _rows(
        self, rows: k.Expr, length: k.Expr, target: Target
    ) -> Iterator[tuple[k.Expr, Drawer]]:
        source = self.dtypes[0]
        compute = DType.float32 if source.fits_float32 else DOUBLE
        key = source if has_integer_keys(source) else compute
        if target.group:
            for row, thread in k.grid(rows, target.group.usual):
                yield row, Drawer(GpuTeam(thread, target.group.usual), key, compute, length)
            return
        for begin, end in row_ranges(rows, length >> 1, shareable=length >= 64 * BLOCK):
            drawer = Drawer(Team(), key, compute, length)
            for row in k.loop(begin, end, name="row"):
                yield row, drawer

    def _sample(
        self, views: dict[str, View], scalars: Mapping[str, k.Expr], row: k.Expr, drawer: Drawer
    ) -> None:
        values = {
            name: scalars[name]
            if name in scalars
            else k.let(_element(views[name], row).astype(DOUBLE))
            for name in RULES
        }
        bits = _element(views["seeds"], row).astype(INDEX).view(DType.uint64)
        # A row with a bad setting is still drawn from, so that a GPU's threads reach each barrier.
        safe = Settings(**values)._replace(
            top_k=k.maximum(values["top_k"], 1),
            top_p=k.where(values["top_p"] > 0, values["top_p"], 1),
        )
        seed = first_draw(bits) if self.takes_seeds else bits
        chosen, maximum = drawer.choose(
            lambda chunk: views["logits"].load((row,), chunk), safe, seed
        )
        with drawer.team.alone():
            for name, rule in RULES.items():
                if name not in scalars:
                    k.check(rule.holds(values[name]), f"each row's {name} {rule.wording}")
            self._finish(views, row, drawer.length, chosen, maximum)

    def _finish(
        self, views: dict[str, View], row: k.Expr, length: k.Expr, chosen: k.Expr, maximum: k.Expr
    ) -> None:
        """Store the row's index, and check its seed and its logits."""
        views["out"].store((row,), k.chunk(0, 1), chosen)
        if self.takes_seeds:
            k.check(_element(views["seeds"], row) >= 0, "each row's seed must not be negative")
        k.check(maximum == maximum, "logits has a row with a NaN, but must have none")
        is_found = k.Variable(abs(maximum.astype(DOUBLE)) < math.inf, "is_found")
        for position in k.loop(k.where(is_found.get(), 0, length), name="position"):
            so_far = is_found.get()
            logit = _element(views["logits"], row, position).astype(DOUBLE)
            is_found.set(so_far | (abs(logit) < math.inf))
        k.check(is_found.get(), "logits has a row with no finite value, but each must have one")


def _element(view: View, row: k.Expr, position: k.Expr | int = 0) -> k.Expr:
    return view.load((row,), k.chunk(position, 1))
