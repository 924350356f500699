"""The integer kernels, on random shapes, against guard pages, with every CPU's dot products."""

import numpy as np
import pytest

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.ops.lookup import Lookup
from lanewise.ops.products.channelwise import Channelwise
from lanewise.ops.products.integer.depthwise import IntegerDepthwise
from lanewise.ops.products.integer.dots import DotForm
from lanewise.ops.products.integer.product import IntegerProduct
from lanewise.ops.products.integer.weight_only import WeightOnlyProduct
from lanewise.ops.products.integer.winograd import IntegerWinograd, packed_points
from lanewise.ops.products.operator import PackedProduct
from lanewise.ops.products.regimes import Regime
from lanewise.ops.products.sweep import WEIGHTED
from lanewise.ops.products.tile import Tile
from lanewise.ops.sliding import Sliding
from tests.support.layers import assert_close, convolved, random_axes
from tests.support.machines import EVERY_DOT_PRODUCT, AsC, Interpreter, name_of, run_operators

pytestmark = pytest.mark.parametrize("machine", [*EVERY_DOT_PRODUCT, AsC()], ids=name_of)

# Small ones suit the instruction that saturates, and wide ones are bytes less a zero point.
WEIGHTS = {"small": (-64, 64), "full": (-128, 127), "wide": (-255, 255)}


def extreme(rng, low, high, shape, dtype):
    """Mostly the two ends of a range, where a product that saturates would show."""
    choices = rng.choice([low, high, high], shape)
    return np.where(rng.random(shape) < 0.7, choices, rng.integers(low, high, shape)).astype(dtype)


def activations(rng, form, *shape):
    dtype = np.uint8 if form.x is DType.int16 else form.x.numpy
    return extreme(rng, np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def form_for(machine, kind):
    return DotForm.choose(np.array([WEIGHTS[kind]] * 2, np.int16).T, machine.target)


def in_words(array, terms):
    filled = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % terms)])
    return filled.reshape(*array.shape[:-1], -1, terms)


def packed(weights, groups, width, form):
    """From (filters, channels, *taps) to (groups, panels, words, width, terms)."""
    count, lines = len(weights) // groups, int(np.prod(weights.shape[2:-1]))
    words = in_words(np.moveaxis(weights, 1, -1).reshape(groups, count, lines, -1), form.terms)
    filled = np.pad(words, [(0, 0), (0, -count % width), (0, 0), (0, 0), (0, 0)])
    panels = filled.reshape(groups, -1, width, lines * words.shape[3], form.terms)
    return panels.swapaxes(2, 3).astype(form.stored.numpy, order="C")


def with_padding(x, weights, axes, groups, padding):
    totals = weights.reshape(len(weights), -1).sum(1)
    return convolved(x.astype("f8") - padding, weights, axes, groups) + totals * float(padding)


def check(machine, calls, wanted):
    results, _ = run_operators(machine, calls)
    for (result,), reference in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(result, reference)


@pytest.mark.parametrize("types", [("u1", "i1"), ("i1", "i1"), ("i2", "i2")])
def test_dot_add(machine, types):
    lanes, rng = machine.target.vector_bytes // 4, np.random.default_rng(0)
    count = 4 * lanes // np.dtype(types[0]).itemsize
    first, second = (extreme(rng, np.iinfo(t).min, np.iinfo(t).max, count, t) for t in types)
    with tracing(machine.target.vector_bytes) as trace:
        total, a, b = (k.Array(buffer_parameter("x", dtype)) for dtype in ("int32", *types))
        whole = k.chunk(0, lanes)
        total[whole] = k.dot_add(total[whole], a[k.chunk(0, count)], b[k.chunk(0, count)])
    start = rng.integers(-(2**31), 2**31, lanes)
    wanted = (start + (first.astype(int) * second).reshape(lanes, -1).sum(1)).astype("i4")
    for runner in (machine, Interpreter(machine.target)):
        runner.run(trace.kernel("dot"), [[result := start.astype("i4"), first, second]])
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.parametrize("kind", ["small", "full"])
def test_product_of_rows_in_place(machine, kind):
    form, rng, calls, wanted = form_for(machine, kind), np.random.default_rng(1), [], []
    if form.x is DType.int16:
        pytest.skip("this machine widens its rows, as windows")
    tile = Tile.choose(128, DType.int32, machine.target, "")
    for rows, depth, columns in [(1, 8, 3), (14, 2100, 67), (70, 36, 130)]:
        x = activations(rng, form, rows, depth)
        weights = extreme(rng, *WEIGHTS[kind], (columns, depth, 1), "i2")
        operator = IntegerProduct(PackedProduct(tile, columns), form, depth)
        calls.append((operator, x, packed(weights, 1, tile.width, form)))
        wanted.append(x.astype(int) @ weights[..., 0].T)
    check(machine, calls, wanted)


@pytest.mark.parametrize("kind", WEIGHTS)
def test_convolution(machine, kind):
    form, rng, calls, wanted = form_for(machine, kind), np.random.default_rng(2), [], []
    tile = Tile.choose(32, DType.int32, machine.target, "")
    for groups in (1, 1, 1, 1, 1, 2, 3):
        *lengths, channels, filters = rng.integers([1, 1, 1, 0], [9, 20, 23, 9]).tolist()
        axes, filters = random_axes(rng, lengths), groups * (4 * filters + 1)
        x, padding = activations(rng, form, 2, *lengths, groups * channels), activations(rng, form)
        weights = extreme(rng, *WEIGHTS[kind], (filters, channels, *(a.taps for a in axes)), "i2")
        operator = IntegerProduct(PackedProduct(tile, filters, axes), form, weights[0].size)
        calls.append((operator, x, packed(weights, groups, tile.width, form), padding))
        wanted.append(with_padding(x, weights, axes, groups, padding))
    check(machine, calls, wanted)


class OneIntegerRow(IntegerProduct):
    def launch(self, arrays, target):
        return super().launch(arrays, target, Regime.one_row)


def test_product_of_one_row(machine):
    form, rng, calls, wanted = form_for(machine, "full"), np.random.default_rng(6), [], []
    tile, axes = Tile.choose(128, DType.int32, machine.target, ""), (Sliding(1, 1, 1, 0, 1),)
    for depth, columns in [(7, 3), (2101, 67), (36, 333)]:
        x, padding = activations(rng, form, 1, 1, depth), activations(rng, form)
        weights = extreme(rng, *WEIGHTS["full"], (columns, depth, 1), "i2")
        operator = OneIntegerRow(PackedProduct(tile, columns, axes), form, depth)
        calls.append((operator, x, packed(weights, 1, tile.width, form), padding))
        wanted.append(x.astype(int) @ weights[..., 0].T)
    check(machine, calls, wanted)


@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_winograd(machine, dtype):
    rng, calls, wanted, limits = np.random.default_rng(7), [], [], np.iinfo(dtype)
    tile = Tile.choose(32, DType.int32, machine.target, "", 1)
    for channels in (1, 33, 64, 401):
        *lengths, filters = rng.integers([5, 5, 0], [9, 40, 9]).tolist()
        dilation, pads = int(rng.integers(1, 3)), tuple(rng.integers(0, 3, 2).tolist())
        axes = tuple(Sliding.padded(length, 3, 1, dilation, pads) for length in lengths)
        x = extreme(rng, limits.min, limits.max, (2, *lengths, channels), dtype)
        padding = extreme(rng, limits.min, limits.max, (), dtype)
        weights = extreme(rng, *WEIGHTS["wide"], (4 * filters + 1, channels, 3, 3), "i2")
        points = packed_points(np.moveaxis(weights, 1, -1), tile.width)
        calls.append((IntegerWinograd(PackedProduct(tile, len(weights), axes)), x, points, padding))
        wanted.append(with_padding(x, weights, axes, 1, padding))
    check(machine, calls, wanted)


@pytest.mark.parametrize(
    ("kind", "taps", "stride"), [("small", 3, 1), ("full", 5, 2), ("wide", 3, 2)]
)
def test_depthwise(machine, kind, taps, stride):
    form, rng, calls, wanted = form_for(machine, kind), np.random.default_rng(3), [], []
    for channels in (3, 21, 35):
        lengths = rng.integers(taps, 14, 2).tolist()
        axes = tuple(Sliding.padded(n, taps, stride, 1, (taps // 2, 1)) for n in lengths)
        x, padding = activations(rng, form, 2, *lengths, channels), activations(rng, form)
        weights = extreme(rng, *WEIGHTS[kind], (channels, 1, taps, taps), "i2")
        words = np.moveaxis(in_words(weights[:, 0].transpose(2, 0, 1), form.terms), 2, 0)
        operator = IntegerDepthwise(Channelwise(WEIGHTED, axes), form)
        calls.append((operator, x, words.astype(form.stored.numpy, order="C"), padding))
        wanted.append(with_padding(x, weights, axes, channels, padding))
    check(machine, calls, wanted)


class OneRow(WeightOnlyProduct):
    def launch(self, arrays, target):
        return super().launch(arrays, target, Regime.one_row)


@pytest.mark.parametrize(
    ("bits", "rows", "has_offsets", "rounds"),
    [
        (4, 1, False, False),
        (8, 1, True, False),
        (4, 1, True, True),
        (4, 15, True, False),
        (4, 15, True, True),
    ],
)
def test_weight_only(machine, bits, rows, has_offsets, rounds):
    form, rng, calls, wanted = form_for(machine, "small"), np.random.default_rng(4), [], []
    if rounds and form.x is DType.int16:
        pytest.skip("this machine has no product of bytes")
    tile, block, half = Tile.choose(128, DType.float32, machine.target, ""), 32, 1 << bits - 1

    def in_panels(array):
        filled = np.pad(array, [(0, -len(array) % tile.width), (0, 0)])
        return np.ascontiguousarray(filled.reshape(-1, tile.width, array.shape[1]).swapaxes(1, 2))

    for depth, columns in [(5, 3), (70, 67), (1100, 21)]:
        blocks, x = -(-depth // block), rng.standard_normal((rows, depth), "f4")
        steps = rng.integers(-half, half, (columns, blocks, block))
        scales = rng.standard_normal((columns, blocks), "f4")
        offsets = rng.integers(-half, half, scales.shape).astype("f4") * has_offsets
        fields = steps.reshape(columns, -1, 32 // bits) % (1 << bits) << np.arange(0, 32, bits)
        arrays = [fields.sum(2).astype("i4"), scales, *[offsets] * has_offsets]
        kind = OneRow if rows == 1 else WeightOnlyProduct
        operator = kind(PackedProduct(tile, columns), bits, block, form if rounds else None)
        calls.append((operator, x, *map(in_panels, arrays)))
        if rounds:
            split = in_words(x, block)
            step = np.abs(split).max(2, keepdims=True) / np.float32(127)
            x = (np.rint(split * (1 / step)) * step).reshape(rows, -1)[:, :depth]
        matrix = ((steps - offsets[..., None]) * scales[..., None]).reshape(columns, -1)
        wanted.append(x @ matrix[:, :depth].T)
    for (result,), reference in zip(run_operators(machine, calls)[0], wanted, strict=True):
        assert_close(result, reference)


def test_a_table(machine):
    if isinstance(machine, AsC):
        pytest.skip("portable C gathers instead")
    rng = np.random.default_rng(5)
    table, x = rng.integers(0, 256, 256, "u1"), rng.integers(-128, 128, (3, 16401), "i1")
    check(machine, [(Lookup(), table, x)], [table[x.view("u1")]])
