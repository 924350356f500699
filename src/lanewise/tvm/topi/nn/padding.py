"""The operators of `tvm.topi.nn` that prepare a layer's input."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise import te
from lanewise.graph.nodes import Value
from lanewise.interop.te.computes import Naming
from lanewise.interop.te.derivations import derive
from lanewise.ir.sizes import larger
from lanewise.ops.composites import shapes
from lanewise.ops.primitives.movement import IndexMap, Move, reshape, scatter
from lanewise.ops.primitives.sources import literal
from lanewise.tvm.topi.arguments import axis_of, one_of, per_axis


def pad(
    data: te.Tensor,
    pad_before: Sequence[int],
    pad_after: Sequence[int] | None = None,
    pad_value: float = 0.0,
    name: str = "PadInput",
) -> te.Tensor:
    before = per_axis(pad_before, "pad_before", data.ndim, 0)
    after = per_axis(pad_after or before, "pad_after", data.ndim, 0)
    fill = te.const(pad_value, data.dtype).value
    return derive(
        lambda x: shapes.pad(x, before, after, literal(fill, x.dtype)), [data], Naming(name)
    )


def mirror_pad(
    data: te.Tensor,
    pad_before: Sequence[int],
    pad_after: Sequence[int] | None = None,
    mode: str = "SYMMETRIC",
    name: str = "MirrorPadInput",
) -> te.Tensor:
    before = per_axis(pad_before, "pad_before", data.ndim, 0)
    after = per_axis(pad_after or before, "pad_after", data.ndim, 0)
    one_of(mode, "mode", ("SYMMETRIC", "REFLECT"))

    def definition(x: Value) -> Value:
        for axis in range(x.ndim):
            x = shapes.pad_from_itself(x, axis, before[axis], after[axis], mode.lower())
        return x

    return derive(definition, [data], Naming(name))


def dilate(
    data: te.Tensor, strides: Sequence[int], dilation_value: float = 0.0, name: str = "DilatedInput"
) -> te.Tensor:
    steps = per_axis(strides, "strides", data.ndim, 1)

    def definition(x: Value) -> Value:
        shape = [
            larger((size - 1) * step + 1, 0) for size, step in zip(x.shape, steps, strict=True)
        ]
        moves = tuple((Move(axis, step),) for axis, step in enumerate(steps))
        return scatter(
            shapes.full(shape, dilation_value, x.dtype), x, IndexMap((0,) * x.ndim, moves)
        )

    return derive(definition, [data], Naming(name))


def flatten(data: te.Tensor) -> te.Tensor:
    """Merges every axis but the first."""
    axis_of(0, data.ndim)
    return derive(
        lambda x: reshape(x, (x.shape[0], math.prod(x.shape[1:]))), [data], Naming("T_flatten")
    )
