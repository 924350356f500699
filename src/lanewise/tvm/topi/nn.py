"""`tvm.topi.nn`."""

from functools import partial
from typing import Any

from lanewise import te
from lanewise.ops.softmax.computes import expression
from lanewise.ops.softmax.formula import Kind
from lanewise.te.broadcasting import elementwise
from lanewise.tvm.aliasing import missing

softmax = fast_softmax = partial(expression, Kind.softmax)
log_softmax = partial(expression, Kind.log_softmax)


def relu(x: te.Tensor) -> Any:
    return elementwise(lambda value: te.max(value, te.const(0, x.dtype)), x, name="T_relu")


__getattr__ = missing(__name__)
