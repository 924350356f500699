"""Keeps the quantized weights of a float product in 4 or 8 bits, whichever holds them."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.targets import Target
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT32
from lanewise.ir.dtypes import DType
from lanewise.ops.composites.packed_integers import weight_only_product
from lanewise.ops.products.integer.dots import DotForm
from lanewise.ops.products.integer.narrow_weights import WORD_BITS
from lanewise.ops.products.integer.weight_only import WeightOnlyProduct
from lanewise.ops.products.operator import PackedProduct, describe_product
from lanewise.ops.products.tile import Tile
from lanewise.transforms.quantized.tensors import BYTES, Quantized, elements_of
from lanewise.transforms.weights import narrowest, shared_constant, stored_array

Array = NDArray[Any]
_LEAST_ELEMENTS = 1 << 14  # Fewer stay in cache as floats.
_BLOCKS = (128, 64, 32, 16)  # A longer one is cut up, since its scale may be repeated.


def packed_blocks(
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value,
    *,
    bits: int,
    may_round: bool,
    target: Target,
) -> Value | None:
    stored, factors = stored_array(packed), _known(scales, zeros)
    length = int(packed.shape[2]) * 8 // bits
    block = next((block for block in _BLOCKS if length % block == 0), None)
    if not (stored and factors and block and _is_for_kernel(x, target) and bits in (4, 8)):
        return None
    # The blocks that lie wholly past the end of `x` are dropped.
    blocks = -(-int(x.shape[-1]) // block)
    scale, zero = (np.repeat(array, length // block, 1)[:, :blocks] for array in factors)
    fields = stored[0].reshape(len(scale), -1)[:, : blocks * block * bits // 8]
    rounding = None
    if may_round and bits == 4 and np.isin(zero, range(16)).all():
        form = DotForm.choose(np.full(2, 15, np.int8), target)
        rounding = form if form.x.bytes == 1 else None
    return _product(x, lambda: fields, scale, zero, bits, block, stored[1], target, rounding)


def with_narrow_weights(x: Value, weights: Quantized, target: Target) -> Value | None:
    """The weights are one matrix, of (depth, columns)."""
    stored, q = stored_array(weights.q), weights.q
    if not (stored and weights.scale and _is_for_kernel(x, target) and q.dtype in BYTES):
        return None
    factors = _known(weights.scale, weights.zero_point)
    if not factors or q.ndim != 2 or q.size < _LEAST_ELEMENTS:
        return None
    columns = stored[0].T
    depth, count = stored[0].shape
    block = next(
        (size for size in _BLOCKS if all(_is_blocked(array, size) for array in factors)), None
    )
    if block is None:
        return None
    least = int(columns.min())
    bits = 4 if int(columns.max()) - least < 16 else 8
    least = min(least, max(int(columns.max()) - (1 << bits) + 1, -(1 << (bits - 1))))

    def fields() -> Array:
        unsigned = np.pad(
            columns.view(np.uint8) - np.uint8(least % 256), [(0, 0), (0, -depth % block)]
        )
        return unsigned if bits == 8 else unsigned[:, 0::2] | unsigned[:, 1::2] << 4

    scale, zero = (np.broadcast_to(array, (depth, count))[::block].T for array in factors)
    return _product(x, fields, scale, zero.astype(FLOAT32) - least, bits, block, stored[1], target)


def _known(*values: Value) -> list[Array]:
    """The elements of each, or else nothing."""
    arrays = [array for array in map(elements_of, values) if array is not None]
    return arrays if len(arrays) == len(values) else []


def _is_for_kernel(x: Value, target: Target) -> bool:
    return x.dtype == FLOAT32 and not target.group


def _is_blocked(array: Any, block: int) -> bool:
    """Whether it is the same throughout each block of its first axis."""
    if not array.ndim or len(array) == 1:
        return True
    return bool((np.repeat(array[::block], block, 0)[: len(array)] == array).all())


def _product(
    x: Value,
    fields: Callable[[], Array],
    scales: Array,
    zeros: Array,
    bits: int,
    block: int,
    name: Hashable,
    target: Target,
    rounding: DotForm | None = None,
) -> Value:
    """All are (columns, ...). `fields` gives the bytes that hold the unsigned weights."""
    layer = describe_product(
        f"{bits}-bit matmul", math.prod(x.shape[:-1]), x.shape[-1], len(scales)
    )
    temporaries = rounding.temporaries(target) if rounding else 0
    tile = Tile.choose(len(scales), DType.float32, target, layer, temporaries)
    middle = 1 << (bits - 1)

    def in_panels(array: Array) -> Array:
        filled = np.pad(array, [(0, -len(array) % tile.width), (0, 0)])
        return filled.reshape(-1, tile.width, array.shape[1]).swapaxes(1, 2)

    def signed_words() -> Array:
        signs = sum(middle << shift for shift in range(0, WORD_BITS, bits))
        words = np.ascontiguousarray(fields()).view(np.uint32) ^ np.uint32(signs)
        return in_panels(words.view(np.int32))

    def factor(array: Array) -> Value:
        digest = hashlib.sha256(array.tobytes()).digest()
        key = ("factors", tile.width, array.shape, digest, array.dtype, target)
        return shared_constant(key, lambda: in_panels(narrowest(array.astype(FLOAT32), target)))

    words = shared_constant((name, tile.width, bits, block), signed_words)
    offsets = [zeros - middle] if (zeros != middle).any() else []
    options = WeightOnlyProduct(
        PackedProduct(tile, len(scales), layer=layer), bits, block, rounding
    )
    return weight_only_product(x, words, *map(factor, [scales, *offsets]), options=options)
