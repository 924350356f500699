"""Eager operators that compute each element from one element of their source, such as a copy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.graph.types import Element, part_dtype
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, Var, constant
from lanewise.ir.statements import Function
from lanewise.ops.formulas import Formula, Storage
from lanewise.ops.geometry import Geometry, spans_in_place
from lanewise.ops.maps.plan import Destination, launch_map
from lanewise.runtime.launch import Launch, Recipe


def launch_elementwise(
    function: Callable[..., Expr],
    arrays: Sequence[Geometry],
    numbers: Mapping[str, float],
    target: Target,
) -> Launch:
    """`function` takes a real element, or one part of a complex one, and then the numbers.

    The numbers are float64 arguments of the kernel, so that it serves any value of them.
    """
    source, result = arrays
    parameters = tuple(Var(name, DType.float64) for name in numbers)
    elements = Storage(source).whole.read()
    parts = [function(part, *parameters).astype(result.dtype) for part in elements]
    if result.is_complex and not source.is_complex:
        parts.append(constant(0, result.dtype))
    formula = Formula(source.shape, parts)
    launch, _ = launch_map(formula, Destination(Storage(result).whole), target)
    return Launch(
        _ElementwiseRecipe(launch.recipe, parameters, order=(1, 0)),
        {**launch.scalars, **numbers},
        spans_in_place(source, result),
        source.size * max(source.numpy.itemsize, result.numpy.itemsize, 4),
    )


def launch_broadcast(
    function: Callable[..., Expr], arrays: Sequence[Geometry], target: Target
) -> Launch:
    """`function` takes a real element of each source. The sources broadcast to the result."""
    *sources, result = arrays
    storages = [Storage(_stretched(source, result.shape)) for source in sources]
    elements = [storage.whole.read()[0] for storage in storages]
    formula = Formula(result.shape, [function(*elements).astype(result.dtype)])
    storages.append(Storage(result))
    launch, buffers = launch_map(formula, Destination(storages[-1].whole), target)
    return Launch(
        _ElementwiseRecipe(launch.recipe, (), tuple(map(buffers.index, storages))),
        launch.scalars,
        (*(source.span(False) for source in sources), result.span(True)),
        result.size * max(sources[0].numpy.itemsize, result.numpy.itemsize, 4),
    )


def _stretched(source: Geometry, shape: tuple[int, ...]) -> Geometry:
    """The source broadcast to a shape."""
    axes = zip(source.shape, source.strides, strict=True)
    strides = [0 if size == 1 else stride for size, stride in axes]
    added = [0] * (len(shape) - len(strides))
    return source._replace(shape=shape, strides=(*added, *strides))


class _ElementwiseRecipe:
    """A map's recipe, with its parameters in an operator's order: sources, result, scalars."""

    def __init__(self, recipe: Recipe, parameters: tuple[Var, ...], order: tuple[int, ...]) -> None:
        """`order` has the place of each array among the map's buffers."""
        self._recipe, self._parameters, self._order = recipe, parameters, order
        self._key = recipe, [parameter.name for parameter in parameters], order

    @property
    def plan(self) -> str:
        return f"elementwise: {self._recipe.plan}"

    def trace(self, target: Target) -> Function:
        function = self._recipe.trace(target)
        buffers = [function.parameters[place] for place in self._order]
        sizes = function.parameters[len(buffers) :]
        return replace(function, parameters=(*buffers, *sizes, *self._parameters))

    def __repr__(self) -> str:
        return repr(self._key)

    def __hash__(self) -> int:
        return hash(self._recipe)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ElementwiseRecipe) and self._key == other._key


class Copy(NamedTuple):
    dtype: Element  # The result's. It is complex if the source's is.
    takes_complex: bool = True

    def results(self, source: Geometry, *others: Geometry) -> list[Geometry]:
        result = Geometry.dense(source.shape, part_dtype(self.dtype), source.order)
        return [result._replace(is_complex=self.dtype.kind == "c")]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        return launch_elementwise(lambda part: part, arrays, {}, target)
