"""Lays weights out for the kernels. A constant is packed now, and as narrow as it exactly is."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.targets import Target
from lanewise.graph.evaluator import evaluate_graph
from lanewise.graph.nodes import Value, building
from lanewise.graph.types import FLOAT32, TensorType
from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import is_at_least, is_fixed
from lanewise.ops.primitives.movement import RESHAPE, VIEW, IndexMap
from lanewise.ops.primitives.sources import Data, constant, known_array, known_number
from lanewise.runtime.workspaces import aligned_bytes
from lanewise.transforms.fold import can_evaluate, constant_value

_SAMPLE = 64
_LEAST_NARROWED = 1 << 14  # Fewer elements stay in cache, and would only add another kernel.

# The plans of one model share their packed weights.
_packed: weakref.WeakValueDictionary[Hashable, NDArray[Any]] = weakref.WeakValueDictionary()


def stored_array(value: Value) -> tuple[NDArray[Any], Hashable] | None:
    """The elements of a constant or of a view of one, and what names them."""
    source = value
    while source.node and source.node.operation in (VIEW, RESHAPE) and can_evaluate(source.node):
        source = source.node.operands[0]
    base = known_array(source)
    # A broadcast could make a huge constant from a small file.
    if base is None or int(value.size) > base.size:
        return None
    array = constant_value(value)
    if not np.may_share_memory(array, base):  # A reshape made a copy.
        base = array
    return array, (Data(base), array.ctypes.data, array.shape, array.strides)


def vector_along(value: Value, axis: int) -> NDArray[np.float64] | None:
    """A constant's elements along one axis, if it varies along no other. It may be one number."""
    if (number := known_number(value)) is not None:
        return np.array(number)
    view = value.comes_from(VIEW)
    base = known_array(view.operands[0] if view else value)
    if base is None or not is_at_least(base.size, value.shape[axis]):
        return None
    index = view.attributes["index"] if view else IndexMap.identity(base.ndim).canonical(base.shape)
    shape = tuple(size if other == axis else 1 for other, size in enumerate(value.shape))
    if index.canonical(shape) != index or not is_fixed([*index.starts, *shape]):
        return None
    with building() as graph:
        graph.outputs = list(VIEW(constant(base), shape=shape, index=index))
    return np.array(evaluate_graph(graph, [])[0], np.float64).reshape(-1)


def arranged(
    weights: Sequence[Value],
    arrange: Callable[..., Value],
    name: Hashable,
    narrowed_for: Target | None = None,
) -> Value:
    """`arrange(*weights)`, as a constant if they are. `name` tells arrangements apart."""
    stored = list(filter(None, map(stored_array, weights)))
    if len(stored) < len(weights):
        return arrange(*weights)

    def evaluated() -> NDArray[Any]:
        arrays = [array for array, _ in stored]
        narrow = [narrowest(array, narrowed_for) for array in arrays] if narrowed_for else arrays
        arrays = narrow if len({array.dtype for array in narrow}) == 1 else arrays
        with building() as graph:
            graph.outputs = [
                arrange(*(graph.input(TensorType(array.shape, array.dtype)) for array in arrays))
            ]
        result: NDArray[Any] = evaluate_graph(graph, arrays)[0]
        return result

    return shared_constant((name, narrowed_for, *(identity for _, identity in stored)), evaluated)


def shared_constant(name: Hashable, make: Callable[[], NDArray[Any]]) -> Value:
    """An aligned copy of what `make` gives, unless a plan already holds one of this name."""
    packed = _packed.get(name)
    if packed is None:
        packed = _packed[name] = _aligned_copy(make())
    return constant(packed)


def _aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy: NDArray[Any] = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    bits = f"u{array.itemsize}"  # NumPy moves its own types faster than others.
    np.copyto(copy.view(bits), array.view(bits))
    return copy


def narrowest(array: NDArray[Any], target: Target) -> NDArray[Any]:
    """The same numbers in 16 bits, if every one of them is exact there."""
    if array.dtype != FLOAT32 or array.size < _LEAST_NARROWED:
        return array
    # A few elements are tried first, since most arrays fail at once.
    positions = np.linspace(0, array.size - 1, _SAMPLE, dtype=int)
    sample = array[np.unravel_index(positions, array.shape)]
    halves = array[..., None].view(np.uint16)
    if not (sample.view(np.uint32) & 0xFFFF).any() and not halves[..., 0].any():
        upper: NDArray[Any] = halves[..., 1].view(DType.bfloat16.numpy)
        return upper
    with np.errstate(all="ignore"):
        if target.capabilities.float16_conversion and (sample.astype(np.float16) == sample).all():
            narrow = array.astype(np.float16)
            return narrow if (narrow == array).all() else array
    return array
