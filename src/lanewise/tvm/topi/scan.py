"""The running sums and products of `tvm.topi`."""

from __future__ import annotations

from typing import Any

from lanewise import te
from lanewise.graph.nodes import Value
from lanewise.interop.te.computes import Naming
from lanewise.interop.te.derivations import derive
from lanewise.ops.composites import shapes, statistics
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import literal
from lanewise.tvm.topi.arguments import axis_of, result_dtype

_IDENTITIES = {"sum": 0, "product": 1}


def cumsum(
    data: te.Tensor, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None
) -> te.Tensor:
    """With no axis, the tensor is flattened. An `exclusive` result leaves its element out."""
    return _scan("sum", data, axis, dtype, bool(exclusive), "T_cumsum")


def cumprod(
    data: te.Tensor, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None
) -> te.Tensor:
    """As `cumsum`."""
    return _scan("product", data, axis, dtype, bool(exclusive), "T_cumprod")


def _scan(
    kind: str, data: te.Tensor, axis: int | None, dtype: Any, is_exclusive: bool, name: str
) -> te.Tensor:
    along, element = 0 if axis is None else axis_of(axis, data.ndim), result_dtype(dtype, data)

    def definition(x: Value) -> Value:
        x = cast(reshape(x, [x.size]) if axis is None else x, element)
        if is_exclusive:
            before = [int(other == along) for other in range(x.ndim)]
            padded = shapes.pad(x, before, [0] * x.ndim, literal(_IDENTITIES[kind], element))
            x = shapes.slice_axis(padded, along, 0, x.shape[along])
        return statistics.scan(x, kind, along)

    return derive(definition, [data], Naming(name))
