"""Every tile of the GPUs' products, and their windows and attention, on random shapes."""

import numpy as np
import pytest

from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import evaluate, symbol, symbols_of
from lanewise.kernel.trace import Group
from lanewise.ops.geometry import Geometry
from lanewise.ops.products.attention import Attending
from lanewise.ops.products.channelwise import Channelwise
from lanewise.ops.products.gpu import operator as gpu_operator
from lanewise.ops.products.gpu.operator import GpuConvolution, GpuProduct
from lanewise.ops.products.gpu.tiles import BlockTile, tiles_by_size
from lanewise.ops.products.sweep import WEIGHTED
from lanewise.ops.products.tile import Tile
from tests.support import layers
from tests.support.devices import IS_THOROUGH
from tests.support.layers import assert_close, random_axes

CASES = 12 if IS_THOROUGH else 3
TILES = [BlockTile(16, 8, 1), BlockTile(16, 4, 1), BlockTile(8, 4, 4), BlockTile(4, 4, 16)]


def run(device, operator, *sources):
    """The sources may have any order of axes."""
    queue = device.backend.queue
    given = [Geometry.of((x.shape, x.strides, x.dtype), "x", False) for x in sources]
    (result,) = operator.results(*given)
    arrays = [*given, result]
    if hasattr(operator, "variants"):
        (launch,) = operator.variants(arrays, device.target)
    else:
        launch = operator.launch(arrays, device.target)
    out = result.on(queue)
    launch.bind_on(device.backend)(queue, [*(queue.upload(x.ravel("K")) for x in sources), out])
    return out.numpy()


def normal(rng, *shape):
    return rng.standard_normal(shape).astype("f4")


@pytest.fixture(params=TILES, ids=str)
def tile(request, monkeypatch, gpu):
    if 4 * request.param.shared_elements > gpu.target.group.shared_bytes:
        pytest.skip("the device has too little shared memory for it")
    monkeypatch.setattr(gpu_operator, "tiles_by_size", lambda *_: [(request.param, 1)])


@pytest.mark.costly
@pytest.mark.parametrize("is_transposed", [False, True])
def test_product(gpu, tile, is_transposed):
    rng = np.random.default_rng(1)
    for _ in range(CASES):
        rows, depth, columns = map(int, rng.integers(2, [150, 300, 150]))
        left, right = normal(rng, 2, rows, depth), normal(rng, 2, depth, columns)
        if is_transposed:
            right = np.ascontiguousarray(right.swapaxes(1, 2)).swapaxes(1, 2)
        assert_close(run(gpu, GpuProduct(), left, right), left.astype("f8") @ right)


@pytest.mark.costly
@pytest.mark.parametrize(("rank", "channels"), [(1, 12), (2, 3), (3, 4)])
def test_convolution(gpu, tile, rank, channels):
    rng = np.random.default_rng(rank)
    for _ in range(CASES):
        lengths, groups = rng.integers(2, 40 // rank**2 + 2, rank).tolist(), 2
        axes, filters = random_axes(rng, lengths), int(rng.integers(2, 20))
        x = normal(rng, 2, *lengths, groups * channels)
        weights = normal(rng, groups * filters, channels, *(axis.taps for axis in axes))
        panels = np.moveaxis(weights, 1, -1).reshape(groups, 1, filters, -1).swapaxes(2, 3).copy()
        operator = GpuConvolution(Tile(1, 1, filters), groups * filters, axes)
        assert_close(run(gpu, operator, x, panels), layers.convolved(x, weights, axes, groups))


@pytest.mark.parametrize("kind", ["max", "sum", WEIGHTED])
def test_channelwise(gpu, kind):
    rng = np.random.default_rng(4)
    for _ in range(CASES):
        *lengths, channels = rng.integers(2, 14, 3).tolist()
        axes, x = random_axes(rng, lengths), normal(rng, 2, *lengths, channels)
        if kind == WEIGHTED:
            weights = normal(rng, *(axis.taps for axis in axes), channels)
            result = run(gpu, Channelwise(kind, axes), x, weights)
            wanted = layers.convolved(x, np.moveaxis(weights, -1, 0)[:, None], axes, channels)
        else:
            result, wanted = run(gpu, Channelwise(kind, axes), x), layers.pooled(x, axes, kind)
        assert_close(result, wanted)


@pytest.mark.costly
@pytest.mark.parametrize("form", ["plain", "causal", "masked"])
def test_attention(gpu, form):
    rng = np.random.default_rng(5)
    for _ in range(CASES):
        queries, keys, size, value_size = rng.integers(2, [40, 150, 75, 75]).tolist()
        arrays = [normal(rng, 2, 4, queries, size), normal(rng, 2, 2, keys, size)]
        arrays.append(normal(rng, 2, 2, keys, value_size))
        options, bias = Attending(size**-0.5), None
        if form == "causal":
            options = options._replace(causal_offset=keys - queries, soft_cap=2.0)
        elif form == "masked":
            bias = normal(rng, 2, 4, queries, keys)
            bias[rng.random(bias.shape) < 0.3] = bias[0, 0, 0] = -np.inf
        result = run(gpu, options, *arrays, *[bias] * (bias is not None))
        assert_close(result, layers.attended(*arrays, bias, options))


def test_open_sizes_get_exactly_the_tile_that_fixed_ones_do():
    def choices(rows):
        return list(tiles_by_size(1, rows, 512, 384, DType.float32, Group(1024, 1 << 17)))

    (name,) = symbols_of([rows := symbol("rows")])
    seen = set()
    for count in (1, 17, 300, 1500, 10**5):
        chosen = [tile for tile, suits in choices(rows) if evaluate(suits, {name: count}) > 0]
        assert chosen == [tile for tile, suits in choices(count) if suits > 0] and len(chosen) == 1
        seen.update(chosen)
    assert seen == set(TILES)
