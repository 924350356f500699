"""Tensors that are defined element by element."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.nodes import postorder
from lanewise.ir.traversal import variables_of
from lanewise.te.axes import Axis, AxisVar, Domain, spatial_axis, tracing_bodies
from lanewise.te.bounds import Demand, Inspector
from lanewise.te.reads import ALWAYS, reads_in
from lanewise.te.reducers import Reduced, Reduction
from lanewise.te.tensors import Operation, sizes_of
from lanewise.te.values import ScalarValue, as_value

MOST_OPERATIONS = 20_000  # In one compute, with all that is inlined into it.


class ComputeOp(Operation):
    """`values` are its elements, or with a `reduction` the terms that are combined into them."""

    def __init__(
        self,
        name: str,
        axis: Sequence[Axis],
        values: Sequence[Expr],
        reduction: Reduction | None = None,
        demands: Sequence[Demand] = (),
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.axis, self.reduce_axis = list(axis), list(reduction.axes if reduction else ())
        self.values, self.reduction, self.demands = tuple(values), reduction, demands
        sizes = [dimension.domain.size for dimension in axis]
        inputs = (node.detail for node in reads_in(self.expressions))
        super().__init__(name, [(sizes, value.dtype) for value in values], inputs, tag, attrs)

    @property
    def expressions(self) -> list[Expr]:
        return [*self.values, *(self.reduction.expressions if self.reduction else ())]

    @property
    def body(self) -> list[ScalarValue]:
        if self.reduction is None:
            return list(map(ScalarValue, self.values))
        return [Reduced(self.reduction, self.values, index) for index in range(len(self.values))]

    def map(self, change: Callable[[Expr], Expr]) -> ComputeOp:
        """The same axes, with each expression changed."""
        reduction = self.reduction and self.reduction.map(change)
        values = list(map(change, self.values))
        return ComputeOp(self.name, self.axis, values, reduction, tag=self.tag, attrs=self.attrs)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose element at each index is `fcompute(*index)`; several if that is a tuple."""
    sizes = sizes_of(shape, name)
    names = _axis_names(fcompute, len(sizes), name, varargs_names)
    axes = list(map(spatial_axis, names, sizes))
    with tracing_bodies():
        body = fcompute(*axes)
    bodies = list(map(as_value, body if isinstance(body, tuple | list) else [body]))
    values, reduction = _separate(bodies, name)
    check_size(name, values, set())
    values, reduction, demands = _inspected(name, axes, values, reduction)
    op = ComputeOp(name, axes, values, reduction, demands, tag, attrs)
    return op.output(0) if len(values) == 1 else tuple(op.outputs)


def check_size(name: str, values: Sequence[Expr], seen: set[Expr]) -> None:
    """Add the operations in `values` to those `seen`, and refuse too many."""
    for node in postorder(values, seen):
        seen.add(node)
        if len(seen) > MOST_OPERATIONS:
            raise ProgramError(
                f"{name!r} has over {MOST_OPERATIONS:,} operations, which is the limit: "
                "use a reduction, or inline fewer stages"
            )


def _axis_names(
    function: Callable[..., Any], rank: int, name: str, spare: Sequence[str] | None
) -> list[str]:
    """The names of the function's parameters, then the `spare` names, then i0, i1 and so on."""
    parameters = inspect.signature(function).parameters.values()
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    named = [parameter for parameter in parameters if parameter.kind in positional]
    takes_more = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
    needed = sum(parameter.default is parameter.empty for parameter in named)
    if needed > rank or (len(named) < rank and not takes_more):
        raise ProgramError(
            f"{name!r} has {rank} dimensions, but its function takes {len(named)} indices"
        )
    names = [parameter.name for parameter in named]
    names += spare or ()
    names += [f"i{number}" for number in range(rank)]
    return names[:rank]


def _separate(bodies: list[ScalarValue], name: str) -> tuple[Sequence[Expr], Reduction | None]:
    """A body's values and no reduction, or the terms of the reduction that it is."""
    reduced = [body for body in bodies if isinstance(body, Reduced)]
    if not bodies:
        raise ProgramError(f"the function of {name!r} gives no value")
    if not reduced:
        return [body.node for body in bodies], None
    first = reduced[0]
    parts = [body.index for body in reduced if body.reduction is first.reduction]
    if len(parts) != len(bodies) or parts != list(range(len(first.terms))):
        raise ProgramError(
            f"the values of {name!r} must be all the results of one reduction, in order"
        )
    return first.terms, first.reduction


def _inspected(
    name: str, axes: list[Axis], values: Sequence[Expr], reduction: Reduction | None
) -> tuple[list[Expr], Reduction | None, list[Demand]]:
    """Put in the bounds checks, and refuse an axis that is not in scope."""
    everything = [*values, *(reduction.expressions if reduction else ())]
    sizes = [size for node in reads_in(everything) for size in node.detail.sizes]
    sizes += [axis.domain.size for axis in axes]
    demands: list[Demand] = []

    def inspector(domains: dict[Var, Domain]) -> Callable[[Expr], Expr]:
        inspect = Inspector(name, sizes, domains, demands).inspect

        def in_scope(root: Expr) -> Expr:
            for var in variables_of(root):
                if isinstance(var, AxisVar) and var not in domains:
                    raise ProgramError(
                        f"{name!r} uses the axis {var.name!r} where it does not range over it"
                    )
            return inspect(root)

        return in_scope

    spatial = {axis.variable: axis.domain for axis in axes}
    inside = outside = inspector(spatial)
    if reduction is not None:
        condition, combiner = reduction.condition, reduction.combiner
        before_terms = reduction._replace(condition=ALWAYS, combiner=combiner._replace(results=()))
        reduction = before_terms.map(outside)
        inside = inspector(spatial | {axis.variable: axis.domain for axis in reduction.axes})
        combiner = reduction.combiner._replace(results=tuple(map(inside, combiner.results)))
        reduction = reduction._replace(condition=inside(condition), combiner=combiner)
    return list(map(inside, values)), reduction, demands
