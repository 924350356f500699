"""Arithmetic, comparisons and logic on each element of one source, or of two that broadcast."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from lanewise.graph.nodes import Value
from lanewise.graph.types import BOOL, Element, is_floating
from lanewise.layers.activation import Fused, activated
from lanewise.layers.infos import TensorInfo
from lanewise.layers.network import NetworkLayer
from lanewise.layers.options import choice
from lanewise.layers.reals import StoredOperand, float_dtype
from lanewise.ops.composites.activations import leaky_relu
from lanewise.ops.primitives.elementwise import elementwise


class _Domain(Enum):
    reals = auto()  # Floats and quantized integers.
    numbers = auto()  # Those, and plain integers.
    booleans = auto()


class _Operation(NamedTuple):
    build: Callable[..., Value]
    arity: int
    domain: _Domain


def _primitives(names: str, arity: int, domain: _Domain) -> dict[str, _Operation]:
    """Those that the elementwise primitive has under the same name."""
    return {name: _Operation(partial(elementwise, name), arity, domain) for name in names.split()}


def _squared_difference(left: Value, right: Value) -> Value:
    difference = left - right
    return difference * difference


_OPERATIONS = {
    **_primitives("add subtract multiply maximum minimum floor_divide", 2, _Domain.numbers),
    **_primitives("divide power", 2, _Domain.reals),
    "squared_difference": _Operation(_squared_difference, 2, _Domain.numbers),
    "prelu": _Operation(leaky_relu, 2, _Domain.reals),
    **_primitives("equal not_equal less less_equal greater greater_equal", 2, _Domain.numbers),
    **_primitives("logical_and logical_or", 2, _Domain.booleans),
    **_primitives("logical_not", 1, _Domain.booleans),
    **_primitives("negative", 1, _Domain.numbers),
    "abs": _Operation(partial(elementwise, "absolute"), 1, _Domain.numbers),
    **_primitives("exp log sqrt sin cos floor ceil", 1, _Domain.reals),
    "round": _Operation(partial(elementwise, "rint"), 1, _Domain.reals),
    "rsqrt": _Operation(lambda x: 1 / elementwise("sqrt", x), 1, _Domain.reals),
}


class Elementwise(NetworkLayer):
    """An operation on `src`, or on `src` and `other`, which broadcast as in NumPy."""

    def __init__(self, operation: str = "add", *, activation: Fused = None) -> None:
        self.operation = operation
        self.activation = copy.copy(activation)

    @property
    def inputs(self) -> tuple[str, ...]:
        # An unknown operation is refused later, with a reason.
        operation = _OPERATIONS.get(str(self.operation))
        return ("src",) if operation and operation.arity == 1 else ("src", "other")

    @property
    def runs_in_place(self) -> bool:
        return True

    def compute(self, sources: Sequence[StoredOperand], dtype: Element) -> Value:
        operation = _OPERATIONS[choice(self.operation, "operation", _OPERATIONS)]
        _check_broadcast([source.info.shape for source in sources])
        result = operation.build(*_operands(sources, operation.domain, dtype))
        if self.activation is not None and not is_floating(result.dtype):
            raise TypeError(f"an activation needs reals, but {self.operation} gives {result.dtype}")
        return activated(result, self.activation)


def _operands(sources: Sequence[StoredOperand], domain: _Domain, dtype: Element) -> list[Value]:
    """Booleans and plain integers stay as they are, and the others become reals."""
    first, last = sources[0], sources[-1]
    if domain is _Domain.booleans:
        for source in sources:
            if source.value.dtype != BOOL:
                raise TypeError(
                    f"the dtype of {source.name} is {source.info.dtype}, but must be bool"
                )
        return [source.value for source in sources]
    if domain is _Domain.numbers and all(_is_plain_integer(source.info) for source in sources):
        operands = [source.value for source in sources]
        agree = first.info.dtype == last.info.dtype
    else:
        operands = [source.real(dtype) for source in sources]
        agree = float_dtype(first.info) == float_dtype(last.info)
    if not agree:
        raise TypeError(
            f"the dtypes of src and other are {first.info.dtype} and {last.info.dtype}, "
            "but must agree"
        )
    return operands


def _is_plain_integer(info: TensorInfo) -> bool:
    return "int" in info.dtype and info.quantization is None


def _check_broadcast(shapes: Sequence[tuple[int, ...]]) -> None:
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"the shapes of src and other are {shapes[0]} and {shapes[-1]}, but must broadcast"
        ) from None
