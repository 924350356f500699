"""The sorting operators: their results and their launches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ops.geometry import Geometry, spans_in_place
from lanewise.ops.launch import Launch
from lanewise.ops.layout import Structure, along, by_rows
from lanewise.ops.ordering.plan import Algorithm, Plan, choose
from lanewise.ops.ordering.recipe import OrderRecipe


class Order(NamedTuple):
    """`sources` and `outputs` name the arrays by the roles that `OrderRecipe` describes.

    `counts` has the shape of `x` without the axis. A `payload` has one more axis, of its parts.
    """

    axis: int
    descending: bool
    sources: tuple[str, ...] = ("x",)
    outputs: tuple[str, ...] = ("sorted",)
    kept: int | None = None
    index_dtype: DType = INDEX
    stable: bool = False  # Whether even a plain sort keeps the two zeros in their order.
    takes_times: bool = True

    def results(self, x: Geometry, *others: Geometry) -> list[Geometry]:
        shape, length = list(x.shape), x.shape[self.axis]
        if self.kept is not None:
            if not 0 <= self.kept <= length:
                raise ValueError(
                    f"k is {self.kept}, but must be from 0 to {length}, the axis's length"
                )
            shape[self.axis] = self.kept
        made = {
            "sorted": Geometry.dense(shape, x.dtype, x.order)._replace(time=x.time),
            "indices": Geometry.dense(shape, self.index_dtype, x.order),
        }
        for role, other in zip(self.sources[1:], others, strict=True):
            if role == "counts":
                _check_counts(other, x.shape[: self.axis] + x.shape[self.axis + 1 :])
            else:
                made["carried"] = Geometry.dense(
                    [*shape, other.shape[-1]], other.dtype, [*x.order, len(shape)]
                )
        return [made[role] for role in self.outputs]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        roles, x = (*self.sources, *self.outputs), arrays[0]
        length = x.shape[self.axis]
        kept = length if self.kept is None else self.kept
        aligned = [self._like_x(role, array, x) for role, array in zip(roles, arrays, strict=True)]
        layout = along([self.axis], *aligned)
        by_columns = len(layout.axes) == 3
        plan = choose(
            layout.sizes[-1 if by_columns else 0], length, kept, x.dtype, by_columns, target
        )
        if by_columns and plan.algorithm is not Algorithm.lanes:
            layout = by_rows([self.axis], *aligned)
            plan = (
                plan
                if target.group
                else choose(layout.sizes[0], length, kept, x.dtype, False, target)
            )
        scalars = {
            **layout.arguments,
            "kept": kept,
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

    def recipe(self, dtypes: Sequence[DType], structure: Structure, plan: Plan) -> OrderRecipe:
        named = tuple(zip((*self.sources, *self.outputs), dtypes, strict=True))
        ranks = (
            self.outputs != ("sorted",)
            or self.kept is not None
            or (self.stable and dtypes[0].is_float)
        )
        return OrderRecipe(named, self.descending, ranks, self.kept is not None, structure, plan)

    def _like_x(self, role: str, array: Geometry, x: Geometry) -> Geometry:
        if role == "counts":
            return array.restrided(x.shape, lambda own: [*own[: self.axis], 0, *own[self.axis :]])
        return array.restrided(x.shape, lambda own: own[: len(x.shape)])


def _check_counts(counts: Geometry, shape: tuple[int, ...]) -> None:
    if not counts.dtype.is_integer or counts.time:
        raise TypeError(f"the dtype of valid_count is {counts.dtype}, but must be an integer")
    if counts.shape != shape:
        raise ValueError(f"the shape of valid_count is {counts.shape}, but must be {shape}")
