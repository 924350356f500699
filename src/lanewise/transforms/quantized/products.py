"""The product or convolution of two quantized tensors is their exact integer one, scaled."""

from __future__ import annotations

import math

import numpy as np

from lanewise.codegen.targets import Target
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT32, FLOAT64, INT32, INT64, Element
from lanewise.ir.sizes import Size
from lanewise.ops.composites.convolution import convolve
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.shapes import squeeze
from lanewise.ops.primitives.elementwise import cast, function_of
from lanewise.ops.primitives.movement import VIEW, reshape
from lanewise.ops.primitives.sources import constant, known_array, known_number
from lanewise.ops.sliding import Sliding
from lanewise.transforms.products import is_one_matrix
from lanewise.transforms.quantized.packing import packed_convolution, packed_matmul
from lanewise.transforms.quantized.tensors import BYTES, Quantized, compact, elements_of, scaled
from lanewise.transforms.quantized.weight_only import with_narrow_weights
from lanewise.transforms.weights import stored_array

_SCALE_TOLERANCE = 1e-6  # Files round the product of two scales in different ways.


def product(left: Value, right: Value, *, target: Target) -> Value | None:
    matrix = squeeze(right, range(right.ndim - 2)) if is_one_matrix(right) else right
    x, weights = Quantized.behind(left), Quantized.behind(matrix)
    if weights is None:
        return None
    if not (x and x.has_one_scale_along([-1]) and weights.has_one_scale_along([-2])):
        return with_narrow_weights(left, weights, target)
    exact = _exact_type(x, weights, left.shape[-1])
    if exact is None:
        return None
    is_plain = matrix.ndim == 2 and x.zero_point.shape[-1:] in ((), (1,))
    if exact != FLOAT64 and is_plain and _can_pack(x, weights, target):
        return scaled(packed_matmul(x, weights, target), _product_of(x.scale, weights.scale))
    sums = matmul(cast(x.steps, exact), cast(weights.steps, exact))
    return scaled(_as_integers(sums), _product_of(x.scale, weights.scale))


def convolution(
    image: Value, filters: Value, *, axes: tuple[Sliding, ...], groups: int, target: Target
) -> Value | None:
    x, weights = Quantized.behind(image), Quantized.behind(filters)
    if x is None or weights is None:
        return None
    if not (x.is_per_tensor and weights.has_one_scale_along(range(1, filters.ndim))):
        return None
    exact = _exact_type(x, weights, math.prod(filters.shape[1:]))
    if exact is None:
        return None
    scale = _product_of(x.scale, weights.scale and reshape(weights.scale, [weights.scale.size]))
    sums = None
    if exact != FLOAT64 and _can_pack(x, weights, target):
        sums = packed_convolution(x, weights, axes, groups, target)
    if sums is None:
        wide = INT32 if exact == FLOAT32 else exact  # Winograd's method would not be exact.
        sums = convolve(cast(x.steps, wide), cast(weights.steps, wide), axes=axes, groups=groups)
    return scaled(_as_integers(sums), scale)


def _exact_type(x: Quantized, weights: Quantized, depth: Size) -> Element | None:
    """The quickest type that holds every sum. Integers without a scale wrap, as the file asks."""
    bits = 8 * (x.q.dtype.itemsize + weights.q.dtype.itemsize)
    if (x.scale is None) != (weights.scale is None) or bits > 32:
        return None
    largest = depth << bits if isinstance(depth, int) else math.inf
    if largest <= 1 << 24:
        return FLOAT32
    return INT32 if largest <= 1 << 31 or x.scale is None else FLOAT64


def _can_pack(x: Quantized, weights: Quantized, target: Target) -> bool:
    is_constant = stored_array(weights.q) and elements_of(weights.zero_point) is not None
    are_bytes = x.q.dtype in BYTES and weights.q.dtype in BYTES
    return bool(is_constant) and are_bytes and not target.group


def _as_integers(sums: Value) -> Value:
    return cast(sums, INT64 if sums.dtype == FLOAT64 else INT32)


def _product_of(first: Value | None, second: Value | None) -> Value | None:
    """It is worked out now if it can be, so that a bias's scale can be compared with it."""
    if first is None or second is None:
        return None
    left, right = elements_of(first), elements_of(second)
    return first * second if left is None or right is None else constant(np.asarray(left * right))


def arithmetic(*operands: Value, function: str, target: Target, **_: object) -> Value | None:
    if any(operand.dtype != FLOAT32 for operand in operands):
        return None
    if function == "multiply" and not any(operand.shape for operand in operands):
        # A layer's scale is read from memory, so that every layer can share this kernel.
        arrays = map(known_array, operands)
        first, second = (
            x if array is None else constant(array)
            for x, array in zip(operands, arrays, strict=True)
        )
        return first * second
    return _with_bias(*operands) if function == "add" else None


def _with_bias(*operands: Value) -> Value | None:
    """A bias that has the scale of the sums is added to them as an integer."""
    sums, bias = map(Quantized.behind, operands)
    if sums is None or bias is None:
        return None
    if sums.q.dtype != INT32 or bias.q.dtype != INT32 or sums.q.shape != bias.q.shape:
        return None
    if known_number(sums.zero_point) != 0 or known_number(bias.zero_point) != 0:
        return None
    if sums.scale is None or bias.scale is None:
        return None
    scale, bias_scale, added = map(elements_of, (sums.scale, bias.scale, compact(bias.q)))
    if scale is None or bias_scale is None or added is None:
        return None
    if not np.allclose(scale, bias_scale, rtol=_SCALE_TOLERANCE, atol=0):
        return None
    if np.abs(added.astype(INT64)).max() >= 1 << 30:  # With the sums, it might overflow.
        return None
    total, offset = sums.q, compact(bias.q)
    # The zero point's correction is a constant too, so the two are added once.
    if total.node is not None and function_of(total) == "add":
        raw, correction = total.node.operands
        if correction.comes_from(VIEW) or stored_array(correction):
            total, offset = raw, compact(correction) + offset
    return scaled(total + offset, sums.scale)
