"""The activations of `tvm.topi.nn`."""

from __future__ import annotations

from functools import partial

from lanewise import te
from lanewise.graph.nodes import Value
from lanewise.interop.te.computes import Naming
from lanewise.interop.te.derivations import derive
from lanewise.ops.composites import activations
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax_stages import expression
from lanewise.tvm.topi.arguments import axis_of
from lanewise.tvm.topi.nn.norms import along_axes
from lanewise.tvm.topi.spelling import named

softmax = named("softmax", partial(expression, Kind.softmax))
fast_softmax = named("fast_softmax", softmax)
log_softmax = named("log_softmax", partial(expression, Kind.log_softmax))


def relu(x: te.Tensor) -> te.Tensor:
    return derive(activations.relu, [x], Naming("T_relu", "elemwise"))


def leaky_relu(x: te.Tensor, alpha: float) -> te.Tensor:
    definition = partial(activations.leaky_relu, slope=float(alpha))
    return derive(definition, [x], Naming("T_leaky_relu", "elemwise"))


def prelu(x: te.Tensor, slope: te.Tensor, axis: int = 1) -> te.Tensor:
    channel_axis = axis_of(axis, x.ndim)

    def definition(values: Value, slopes: Value) -> Value:
        slopes = along_axes(values, cast(slopes, values.dtype), [channel_axis])
        return activations.leaky_relu(values, slopes)

    return derive(definition, [x, slope], Naming("T_prelu", "broadcast"))
