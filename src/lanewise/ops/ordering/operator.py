"""The sorting operators: their results and their launches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.sizes import Size, is_fixed, smaller
from lanewise.ops.geometry import Geometry, spans_in_place
from lanewise.ops.layout import Structure, along, by_rows
from lanewise.ops.ordering.plan import OrderingAlgorithm, OrderingPlan, choose, plan_limits
from lanewise.ops.ordering.recipe import OrderRecipe
from lanewise.runtime.launch import Launch


class _LengthRange(NamedTuple):
    shortest: int
    longest: int
    launch: Launch


class Order(NamedTuple):
    """Sort, argsort or top-k along one axis.

    `sources` and `outputs` name the arrays by the roles that `OrderRecipe` describes.
    `counts` has the shape of `x` without the axis. A `payload` has one more axis, of its parts.
    """

    axis: int
    descending: bool
    sources: tuple[str, ...] = ("x",)
    outputs: tuple[str, ...] = ("sorted",)
    kept: Any = None  # The k of top-k, which may be an open size, or None to keep all.
    index_dtype: DType = INDEX
    stable: bool = False  # Whether even a plain sort keeps the two zeros in their order.
    takes_times: bool = True
    # The first and the last position that must be in order. The rest need only be on their side.
    needed: tuple[Size, Size] | None = None

    @property
    def title(self) -> str:
        if self.kept is not None:
            return "topk"
        return "argsort" if "indices" in self.outputs else "sort"

    def results(self, x: Geometry, *others: Geometry) -> list[Geometry]:
        shape, length = list(x.shape), x.shape[self.axis]
        if self.kept is not None:
            if is_fixed([self.kept, length]) and not 0 <= self.kept <= length:
                raise ValueError(
                    f"k is {self.kept}, but must be from 0 to {length}, "
                    f"the length of axis {self.axis} of x"
                )
            shape[self.axis] = self.kept
        by_role = {
            "sorted": Geometry.dense(shape, x.dtype, x.order)._replace(time=x.time),
            "indices": Geometry.dense(shape, self.index_dtype, x.order),
        }
        for role, other in zip(self.sources[1:], others, strict=True):
            if role == "counts":
                _check_counts(other, x.shape[: self.axis] + x.shape[self.axis + 1 :])
            else:
                by_role["carried"] = Geometry.dense(
                    [*shape, other.shape[-1]], other.dtype, [*x.order, len(shape)]
                )
        return [by_role[role] for role in self.outputs]

    def variants(self, arrays: Sequence[Geometry], target: Target) -> list[Launch]:
        """An open length gets a launch for each range of lengths that has a plan of its own."""
        length = arrays[0].shape[self.axis]
        if is_fixed([length, self.kept]):
            return [self.launch(arrays, target)]
        # An open k gets the plans that could keep every element.
        kept = self.kept if isinstance(self.kept, int) else None
        ranges: list[_LengthRange] = []
        for longest in plan_limits(kept, target):
            launch = self.launch(arrays, target, (longest, longest if kept is None else kept))
            shortest = ranges[-1].longest + 1 if ranges else 0
            if ranges and ranges[-1].launch.recipe == launch.recipe:
                shortest = ranges.pop().shortest
            ranges.append(_LengthRange(shortest, longest, launch))
        return [
            launch._replace(condition=smaller(length - shortest, longest - length) + 1)
            for shortest, longest, launch in ranges
        ]

    def launch(
        self, arrays: Sequence[Geometry], target: Target, planned: tuple[int, int] | None = None
    ) -> Launch:
        """If the length or the number kept is open, `planned` has the two to plan for."""
        roles, x = (*self.sources, *self.outputs), arrays[0]
        kept = x.shape[self.axis] if self.kept is None else self.kept
        length, count = planned or (x.shape[self.axis], kept)
        aligned = [self._like_x(role, array, x) for role, array in zip(roles, arrays, strict=True)]
        layout = along([self.axis], *aligned)
        by_columns = len(layout.axes) == 3
        problems = layout.estimates[-1 if by_columns else 0]
        plan = choose(problems, length, count, x.dtype, by_columns, target)
        if by_columns and plan.algorithm is not OrderingAlgorithm.lanes:
            # The other kernels take one problem at a time, so each column is read as a strided row.
            layout = by_rows([self.axis], *aligned)
            if not target.group:
                plan = choose(layout.estimates[0], length, count, x.dtype, False, target)
        scalars = {
            **layout.arguments,
            "kept": kept,
            "needed_begin": self.needed[0] if self.needed else 0,
            "needed_end": self.needed[1] + 1 if self.needed else kept,
            "parts": math.prod(arrays[-1].shape[len(x.shape) :]),
        }
        spans = [
            array.span(role in self.outputs) for role, array in zip(roles, arrays, strict=True)
        ]
        recipe = self.recipe([array.dtype for array in arrays], layout.structure, plan)
        recipe = recipe._replace(are_times=x.time is not None)
        return Launch(
            recipe, scalars, tuple(spans) if recipe.ranks else spans_in_place(*arrays), 16 * x.size
        )

    def recipe(
        self, dtypes: Sequence[DType], structure: Structure, plan: OrderingPlan
    ) -> OrderRecipe:
        named = tuple(zip((*self.sources, *self.outputs), dtypes, strict=True))
        ranks = (
            self.outputs != ("sorted",)
            or self.kept is not None
            or (self.stable and dtypes[0].is_float)
        )
        return OrderRecipe(
            arrays=named,
            descending=self.descending,
            ranks=ranks,
            truncates=self.kept is not None,
            structure=structure,
            plan=plan,
        )

    def _like_x(self, role: str, array: Geometry, x: Geometry) -> Geometry:
        """The array viewed with the shape of `x`, so that one layout describes them all."""
        if role == "counts":
            return array.restrided(
                x.shape, lambda strides: [*strides[: self.axis], 0, *strides[self.axis :]]
            )
        return array.restrided(x.shape, lambda strides: strides[: len(x.shape)])


def _check_counts(counts: Geometry, shape: tuple[int, ...]) -> None:
    if not counts.dtype.is_integer or counts.time:
        raise TypeError(f"the dtype of valid_count is {counts.dtype}, but must be an integer")
    if counts.shape != shape:
        raise ValueError(
            f"the shape of valid_count is {counts.shape}, but must be {shape}, "
            "which is that of x without the sorted axis"
        )
