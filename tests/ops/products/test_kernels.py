"""Every variant of every kernel, on random shapes, against guard pages, on each machine."""

import itertools

import numpy as np
import pytest

from lanewise.ir.dtypes import DType
from lanewise.ops.products.attention import Attending
from lanewise.ops.products.channelwise import Channelwise
from lanewise.ops.products.cook_toom import CookToom
from lanewise.ops.products.operator import PackedProduct, Product
from lanewise.ops.products.regimes import Regime
from lanewise.ops.products.sweep import WEIGHTED
from lanewise.ops.products.tile import Tile
from lanewise.ops.products.winograd import Winograd
from tests.support import layers
from tests.support.devices import IS_THOROUGH
from tests.support.layers import assert_close, convolved, random_axes
from tests.support.machines import EVERY_SHAPE, name_of, run_operators

pytestmark = pytest.mark.parametrize("machine", EVERY_SHAPE, ids=name_of)

CASES = 24 if IS_THOROUGH else 10


class Variant:
    """An operator whose launch takes one more argument, or sees its arrays otherwise."""

    def __init__(self, operator, *arguments, change=lambda arrays: arrays):
        self.operator, self.arguments, self.change = operator, arguments, change

    def results(self, *sources):
        return self.operator.results(*self.change(list(sources)))

    def launch(self, arrays, target):
        return self.operator.launch(self.change(arrays), target, *self.arguments)


def normal(rng, *shape, dtype="f4"):
    return rng.standard_normal(shape).astype(dtype)


def sizes(rng, low, high, count):
    return [int(size) for size in rng.integers(low, high, count)]


def tiles_of(machine):
    target = machine.target
    lanes = target.vector_bytes // 4
    return [
        Tile.of(vectors, lanes, target) for vectors in range(1, max(target.registers // 8, 3) + 1)
    ]


def packed(weights, groups, width):
    """From (filters, channels, *taps) to (groups, panels, depth, width)."""
    count = weights.shape[0] // groups
    columns = np.moveaxis(weights, 1, -1).reshape(groups, count, -1)
    filled = np.pad(columns, [(0, 0), (0, -count % width), (0, 0)])
    return np.ascontiguousarray(filled.reshape(groups, -1, width, columns.shape[2]).swapaxes(2, 3))


def check(machine, calls, wanted, tolerance=1e-5):
    results, _ = run_operators(machine, calls)
    for (result,), reference in zip(results, wanted, strict=True):
        assert_close(result, reference, tolerance)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_product_of_two_arrays(machine, is_transposed):
    def swapped(arrays):
        left, right, *others = arrays
        shape = (right.shape[0], *right.shape[:0:-1])
        return [left, right.restrided(shape, lambda steps: (steps[0], *steps[:0:-1])), *others]

    rng, calls, wanted = np.random.default_rng(1), [], []
    thin = [(2, 700, 259), (5, 33, 7), (1, 70, 45), (37, 129, 1), (21, 16, 2), (1, 13, 8300)]
    for rows, depth, columns in [*thin, (230, 530, 191), (7, 2, 5), (13, 40, 2100)]:
        left, right = normal(rng, 2, rows, depth), normal(rng, 2, depth, columns)
        stored = np.ascontiguousarray(right.swapaxes(1, 2)) if is_transposed else right
        calls.append(
            (Variant(Product(), change=swapped) if is_transposed else Product(), left, stored)
        )
        wanted.append(left.astype("f8") @ right)
    check(machine, calls, wanted)


@pytest.mark.parametrize(
    ("stored", "regime"),
    [
        ("float32", Regime.many_rows),
        ("float32", Regime.one_row),
        ("float16", Regime.few_rows),
        ("bfloat16", Regime.one_row),
        ("bfloat16", Regime.many_rows),
    ],
    ids=str,
)
def test_product_with_packed_weights(machine, stored, regime):
    rng, calls, wanted = np.random.default_rng(2), [], []
    tiles = tiles_of(machine) if stored == "float32" else tiles_of(machine)[-1:]
    heights = [1] * 10 if regime is Regime.one_row else [*range(1, 10), 211]
    for tile, rows in itertools.product(tiles, heights):
        depth, columns = int(rng.choice([1, 7, 100, 1100])), int(rng.integers(1, 40)) * 4 + 1
        x, weights = (
            normal(rng, rows, depth),
            normal(rng, columns, depth, dtype=DType(stored).numpy),
        )
        operator = Variant(PackedProduct(tile, columns), regime)
        calls.append((operator, x, packed(weights, 1, tile.width)))
        wanted.append(x.astype("f8") @ weights.astype("f8").T)
    check(machine, calls, wanted)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_direct_convolution(machine, rank):
    rng, calls, wanted = np.random.default_rng(rank), [], []
    tile = tiles_of(machine)[-1]
    for _ in range(2 * CASES):
        groups, channels = int(rng.choice([1, 1, 2, 3])), int(rng.choice([1, 3, 16, 37]))
        lengths, filters = sizes(rng, 1, {1: 90, 2: 20, 3: 8}[rank], rank), int(rng.integers(1, 40))
        axes, count = random_axes(rng, lengths), groups * (2 * filters + 1)
        x = normal(rng, 2, *lengths, groups * channels)
        weights = normal(rng, count, channels, *(axis.taps for axis in axes))
        calls.append((PackedProduct(tile, count, axes), x, packed(weights, groups, tile.width)))
        wanted.append(convolved(x, weights, axes, groups))
    check(machine, calls, wanted)


PLANAR = [(CookToom(4, 3),) * 2, (CookToom(2, 3), CookToom(2, 5)), (CookToom(5, 2), CookToom(3, 2))]
LINEAR = [(CookToom(1, 1), CookToom(9 - taps, taps)) for taps in (3, 7)]


@pytest.mark.parametrize("schemes", [*PLANAR, *LINEAR], ids=lambda pair: f"{pair[0]}{pair[1]}")
def test_winograd(machine, schemes):
    rng, calls, wanted = np.random.default_rng(4), [], []
    tile, taps = tiles_of(machine)[-1], [scheme.taps for scheme in schemes]
    matrix = np.kron(*(scheme.weight_matrix() for scheme in schemes))
    for number in range(CASES):
        lengths, channels = sizes(rng, 1, 36, 2), int(rng.choice([3, 16, 37]))
        axes, filters = random_axes(rng, lengths, taps=taps, strides=[1]), 2 * number * 5 + 1
        x, weights = normal(rng, 2, *lengths, channels), normal(rng, filters, channels, *taps)
        if number % 2:  # Each must reach only the results that depend on it.
            x.flat[rng.integers(0, x.size, 2)] = np.nan, np.inf
        plain = packed(weights, 1, tile.width)
        points = matrix @ plain.reshape(plain.shape[1], matrix.shape[1], -1)
        points = points.reshape(*points.shape[:2], channels, tile.width).astype("f4")
        calls.append((Winograd(PackedProduct(tile, filters, axes), schemes, 0), x, plain, points))
        with np.errstate(invalid="ignore"):
            wanted.append(convolved(x, weights, axes))
    check(machine, calls, wanted, 2e-5)


@pytest.mark.parametrize(("kind", "rank"), [(WEIGHTED, 1), (WEIGHTED, 2), ("max", 2), ("sum", 3)])
def test_channelwise(machine, kind, rank):
    rng, calls, wanted = np.random.default_rng(5), [], []
    for _ in range(CASES):
        lengths, channels = (
            sizes(rng, 2, {1: 700, 2: 24, 3: 9}[rank], rank),
            int(rng.choice([5, 192])),
        )
        axes, x = random_axes(rng, lengths), normal(rng, 2, *lengths, channels)
        x.flat[rng.integers(0, x.size)] = np.nan
        if kind == WEIGHTED:
            weights = normal(rng, *(axis.taps for axis in axes), channels)
            calls.append((Channelwise(kind, axes), x, weights))
            wanted.append(convolved(x, np.moveaxis(weights, -1, 0)[:, None], axes, channels))
        else:
            calls.append((Channelwise(kind, axes), x))
            wanted.append(layers.pooled(x, axes, kind))
    check(machine, calls, wanted)


@pytest.mark.parametrize("are_few", [False, True])
@pytest.mark.parametrize("form", ["plain", "causal", "masked", "padded"])
def test_attention(machine, are_few, form):
    def spread(arrays):
        if form == "padded":
            shape = (*arrays[0].shape[:3], arrays[1].shape[2])
            arrays[3] = arrays[3].restrided(shape, lambda steps: (steps[0], 0, 0, 1))
        return arrays

    rng, calls, wanted = np.random.default_rng(6), [], []
    for _ in range(CASES):
        queries, keys = int(rng.integers(1, 4 if are_few else 80)), int(rng.integers(1, 220))
        (size, value_size), groups = sizes(rng, 1, 75, 2), int(rng.choice([1, 2, 4]))
        arrays = [normal(rng, 2, 4, queries, size), normal(rng, 2, groups, keys, size)]
        arrays.append(normal(rng, 2, groups, keys, value_size))
        options, bias = Attending(size**-0.5), None
        if form == "causal":
            options = options._replace(causal_offset=keys - queries, soft_cap=2.0)
        elif form != "plain":
            bias = normal(rng, 2, *((4, queries) if form == "masked" else (1, 1)), keys)
            bias[rng.random(bias.shape) < 0.3] = bias[0, 0, 0] = -np.inf
            options = options._replace(zeroes_masked_rows=form == "masked")
        wanted.append(layers.attended(*arrays, bias, options))
        calls.append(
            (Variant(options, are_few, change=spread), *arrays, *[bias] * (bias is not None))
        )
    results, _ = run_operators(machine, calls)
    for (result,), reference in zip(results, wanted, strict=True):
        batch, heads, queries, size = result.shape  # The harness takes each array to be row-major.
        assert_close(result.reshape(batch, queries, heads, size).swapaxes(1, 2), reference)
