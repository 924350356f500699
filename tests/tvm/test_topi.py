"""Each operator of `topi`, as plain stages and under its target's schedule, against NumPy."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

from lanewise import tvm
from lanewise.tvm import te, topi
from lanewise.tvm.topi import nn
from tests.support.devices import need_device


def floats(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def integers(*shape, low=-100, high=100, dtype="int32"):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def run(schedule, tensors, result, arrays, shape, target="llvm"):
    device = tvm.device(target)
    out = tvm.nd.array(np.full(shape, 77, result.dtype), device)
    function = tvm.build(schedule, [*tensors, result], target)
    function(*(tvm.nd.array(array, device) for array in arrays), out)
    return out.numpy()


def windows_of(x, taps, stride, padding, dilation=1, fill=0):
    """From NCHW to (batch, channels, rows, columns, *taps). Padding is top, left, bottom, right."""
    padded = np.pad(x, [(0, 0), (0, 0), padding[::2], padding[1::2]], constant_values=fill)
    extents = [(count - 1) * dilation + 1 for count in taps]
    windows = np.lib.stride_tricks.sliding_window_view(padded, extents, (2, 3))
    return windows[:, :, ::stride, ::stride, ::dilation, ::dilation]


def convolved(x, w, stride, padding, dilation=1, groups=1):
    windows = windows_of(x.astype(np.float64), w.shape[2:], stride, padding, dilation)
    grouped = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    result = np.einsum("ngcyxij,gfcij->ngfyx", grouped, w.reshape(groups, -1, *w.shape[1:]))
    return result.reshape(len(x), len(w), *result.shape[3:])


def transposed(x, w, stride, padding):
    sizes = [
        (length - 1) * stride + taps for length, taps in zip(x.shape[2:], w.shape[2:], strict=True)
    ]
    result = np.zeros((len(x), w.shape[1], *sizes))
    for row, column in np.ndindex(x.shape[2:]):
        corner = result[:, :, row * stride :, column * stride :]
        corner[:, :, : w.shape[2], : w.shape[3]] += np.tensordot(x[:, :, row, column], w, 1)
    return result[:, :, padding:-padding, padding:-padding]


def adaptive(x, counts, combine):
    result = np.zeros((*x.shape[:2], *counts))
    for place in np.ndindex(counts):
        spans = [
            slice(i * length // count, int(np.ceil((i + 1) * length / count)))
            for i, length, count in zip(place, x.shape[2:], counts, strict=True)
        ]
        result[:, :, *place] = combine(x[:, :, *spans], (2, 3))
    return result


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def nchw(x):
    return x.transpose(0, 3, 1, 2)


def nhwc(x):
    return x.transpose(0, 2, 3, 1)


class Case(NamedTuple):
    operator: Callable
    reference: Callable
    arrays: list


IMAGE, BOX, LINE = floats(2, 4, 7, 6), floats(2, 3, 4), floats(4)
ONES = (1, 1, 1, 1)
TUNED = {
    "dense": Case(
        lambda x, w, b: nn.relu(nn.dense(x, w, b)),
        lambda x, w, b: np.maximum(x @ w.T + b, 0),
        [floats(5, 9), floats(4, 9), LINE],
    ),
    "dense of bytes": Case(
        lambda x, w: nn.dense(x, w, out_dtype="int32"),
        lambda x, w: x.astype(int) @ w.T,
        [integers(3, 40, dtype="int8"), integers(5, 40, dtype="int8")],
    ),
    "matmul by itself": Case(lambda x: topi.matmul(x, x, True), lambda x: x.T @ x, [floats(5, 3)]),
    "matmul of no depth": Case(topi.matmul, np.matmul, [floats(2, 0), floats(0, 3)]),
    "batch_matmul": Case(nn.batch_matmul, lambda x, y: x @ y[0].T, [BOX, floats(1, 5, 4)]),
    "tensordot": Case(
        lambda x, y: topi.tensordot(x, y, ((2, 0), (0, 1))),
        lambda x, y: np.tensordot(x, y, ((2, 0), (0, 1))),
        [BOX, floats(4, 2, 5)],
    ),
    "einsum": Case(
        lambda *xs: topi.einsum("abc,cd,c->da", *xs),
        lambda *xs: np.einsum("abc,cd,c->da", *xs),
        [BOX, floats(4, 5), LINE],
    ),
    "conv2d_nchw": Case(
        lambda x, w: nn.conv2d_nchw(x, w, 2, (0, 1, 2, 3), 2),
        lambda x, w: convolved(x, w, 2, (0, 1, 2, 3), 2),
        [IMAGE, floats(5, 4, 3, 2)],
    ),
    "conv2d_nhwc": Case(
        lambda x, w: nn.conv2d_nhwc(x, w, 1, "SAME", 1),
        lambda x, w: nhwc(convolved(nchw(x), w.transpose(3, 2, 0, 1), 1, (1, 1, 0, 1))),
        [IMAGE, floats(2, 3, 6, 5)],
    ),
    "group_conv2d_nchw": Case(
        lambda x, w: nn.group_conv2d_nchw(x, w, 1, 1, 1, 2),
        lambda x, w: convolved(x, w, 1, ONES, groups=2),
        [IMAGE, floats(6, 2, 3, 3)],
    ),
    "depthwise_conv2d_nchw": Case(
        lambda x, w: nn.depthwise_conv2d_nchw(x, w, 2, 1, 1),
        lambda x, w: convolved(x, w.reshape(8, 1, 3, 3), 2, ONES, groups=4),
        [IMAGE, floats(4, 2, 3, 3)],
    ),
    "depthwise_conv2d_nhwc": Case(
        lambda x, w: nn.depthwise_conv2d_nhwc(x, w, 1, 1, 1),
        lambda x, w: nhwc(convolved(nchw(x), w.transpose(2, 3, 0, 1), 1, ONES, groups=6)),
        [IMAGE, floats(3, 3, 6, 1)],
    ),
    "conv1d": Case(
        lambda x, w: nn.conv1d(x, w, padding=(1, 0)),
        lambda x, w: convolved(x[:, :, None], w[:, :, None], 1, (0, 1, 0, 0))[:, :, 0],
        [BOX, floats(5, 3, 2)],
    ),
    **{
        f"conv2d_transpose by {taps}": Case(
            lambda x, w: nn.conv2d_transpose_nchw(x, w, 2, 1, "float32", (0, 0)),
            lambda x, w: transposed(x, w, 2, 1),
            [IMAGE, floats(4, 3, taps, taps)],
        )
        for taps in (3, 4)
    },
    "max pool": Case(
        lambda x: nn.pool2d(x, 3, 2, 1, 1, "max", True),
        lambda x: windows_of(x, (3, 3), 2, (1, 1, 1, 2), fill=-np.inf).max((4, 5)),
        [IMAGE],
    ),
    "average pool": Case(
        lambda x: nn.pool2d(x, 3, 2, 1, 1, "avg", False, "NHWC", False),
        lambda x: nhwc(np.nanmean(windows_of(nchw(x), (3, 3), 2, ONES, fill=np.nan), (4, 5))),
        [IMAGE],
    ),
    "average pool of bytes": Case(
        lambda x: nn.pool2d(x, 2, 1, 1, 0, "avg"),
        lambda x: np.trunc(windows_of(x, (2, 2), 1, (0, 0, 0, 0)).mean((4, 5))),
        [integers(1, 2, 4, 5, dtype="int8")],
    ),
    "blocked pool": Case(
        lambda x: nn.global_pool(x, "avg", "NCHW3c"),
        lambda x: x.mean((2, 3), keepdims=True),
        [floats(2, 2, 4, 5, 3)],
    ),
    "adaptive maximum": Case(
        lambda x: nn.adaptive_pool(x, (3, 4), "max"), lambda x: adaptive(x, (3, 4), np.max), [IMAGE]
    ),
    "adaptive average": Case(
        lambda x: nn.adaptive_pool(x, (2, 2), "avg"),
        lambda x: adaptive(x, (2, 2), np.mean),
        [floats(1, 2, 31, 5)],
    ),
    "layer_norm": Case(
        lambda x, g: nn.layer_norm(x, g, g, [1]),
        lambda x, g: (standardised(x, 1) + 1) * g[:, None],
        [BOX, floats(3)],
    ),
    "rms_norm": Case(
        lambda x, g: nn.rms_norm(x, g, [-1]),
        lambda x, g: x * g / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5),
        [BOX, LINE],
    ),
    "group_norm": Case(
        lambda x, g: nn.group_norm(x, g, g, 2, 1, [2, 3]),
        lambda x, g: (standardised(x.reshape(2, 2, -1), 2).reshape(x.shape) + 1) * g[:, None, None],
        [IMAGE, LINE],
    ),
    "batch_norm in training": Case(
        lambda x, g: nn.batch_norm(x, g, g, g, g, 2, center=False, training=True)[0],
        lambda x, g: standardised(x, (0, 1)) * g,
        [BOX, LINE],
    ),
    "moving variance": Case(
        lambda x, g: nn.batch_norm(x, g, g, g, g, 2, training=True, momentum=0.25)[2],
        lambda x, g: 0.75 * g + 0.25 * x.var((0, 1)),
        [BOX, LINE],
    ),
    "lrn": Case(
        lambda x: nn.lrn(x, 3, 3, 0.5),
        lambda x: x / (2 + 0.5 * windows_of(x * x, (1, 3), 1, (0, 1, 0, 1)).mean((4, 5))) ** 0.75,
        [IMAGE],
    ),
    "cumsum": Case(topi.cumsum, np.cumsum, [BOX]),
    "exclusive cumsum": Case(
        lambda x: topi.cumsum(x, 1, "int64", True), lambda x: x.cumsum(1) - x, [integers(2, 5, 3)]
    ),
    "cumprod": Case(lambda x: topi.cumprod(x, -1), lambda x: x.cumprod(-1), [BOX]),
}
INDICES = integers(2, 3, low=-6, high=6)
INJECTIVE = {
    "leaky_relu": Case(lambda x: nn.leaky_relu(x, 0.25), lambda x: np.maximum(x, x / 4), [BOX]),
    "prelu": Case(
        lambda x, s: nn.prelu(x, s, 2), lambda x, s: np.where(x < 0, x * s, x), [BOX, LINE]
    ),
    "pad": Case(
        lambda x: nn.pad(x, (0, 1, 2), (1, 0, 2), 3),
        lambda x: np.pad(x, [(0, 1), (1, 0), (2, 2)], constant_values=3),
        [BOX],
    ),
    "mirror_pad": Case(
        lambda x: nn.mirror_pad(x, (0, 2, 5), mode="REFLECT"),
        lambda x: np.pad(x, [(0, 0), (2, 2), (5, 5)], "reflect"),
        [BOX],
    ),
    "dilate": Case(lambda x: nn.dilate(x, [2]), lambda x: np.kron(x, [1, 0])[:-1], [LINE]),
    "flatten": Case(nn.flatten, lambda x: x.reshape(2, 12), [BOX]),
    "reshape": Case(lambda x: topi.reshape(x, (7, -1, 8)), lambda x: x.reshape(7, 6, 8), [IMAGE]),
    "transpose": Case(topi.transpose, np.transpose, [BOX]),
    "flip": Case(lambda x: topi.flip(x, -2), lambda x: x[:, ::-1], [BOX]),
    "squeeze": Case(
        lambda x: topi.squeeze(topi.expand_dims(x, -1, 2), 3), lambda x: x[..., None], [BOX]
    ),
    "concatenate": Case(
        lambda *xs: topi.concatenate(xs, 1), lambda *xs: np.hstack(xs), [BOX, floats(2, 1, 4)]
    ),
    "stack": Case(lambda x: topi.stack([x, -x], -1), lambda x: np.stack([x, -x], -1), [BOX]),
    "split": Case(lambda x: topi.split(x, [1, 3], 2)[1], lambda x: x[..., 1:3], [BOX]),
    "strided_slice": Case(
        lambda x: topi.strided_slice(x, [-9, 9, 5], [1, -9, 1], [1, -2, -3]),
        lambda x: x[-9:1, 9:-9:-2, 5:1:-3],
        [IMAGE],
    ),
    "repeat": Case(lambda x: topi.repeat(x, 2, 1), lambda x: x.repeat(2, 1), [BOX]),
    "tile": Case(lambda x: topi.tile(x, (2, 3)), lambda x: np.tile(x, (2, 3)), [LINE]),
    "meshgrid": Case(
        lambda *xs: topi.meshgrid(xs, "xy")[0], lambda *xs: np.meshgrid(*xs)[0], [LINE, floats(3)]
    ),
    "trilu": Case(lambda x: topi.trilu(x, 1, True), lambda x: np.triu(x, 1), [BOX]),
    "sliding_window": Case(
        lambda x: topi.sliding_window(x, 2, (3, 2), (2, 2)),
        lambda x: windows_of(x, (3, 2), 2, (0, 0, 0, 0)),
        [IMAGE],
    ),
    "layout_transform": Case(
        lambda x: topi.layout_transform(x, "NCHW", "NCHW2c"),
        lambda x: np.moveaxis(x.reshape(2, 2, 2, 7, 6), 2, -1),
        [IMAGE],
    ),
    **{
        f"take by {mode}": Case(
            lambda x, i, mode=mode: topi.take(x, i, 1, mode=mode),
            lambda x, i, mode=mode: x.take(i, 1, mode=mode),
            [BOX, INDICES],
        )
        for mode in ("clip", "wrap")
    },
    "gather": Case(
        lambda x, i: topi.gather(x, 1, i),
        lambda x, i: np.take_along_axis(x, i, 1),
        [floats(2, 6), INDICES],
    ),
    "gather_nd": Case(topi.gather_nd, lambda x, i: x[*i], [BOX, INDICES % 2]),
    "sequence_mask": Case(
        lambda x, n: topi.sequence_mask(x, n, 9, 1),
        lambda x, n: np.where(np.arange(3)[:, None] < n[:, None, None], x, 9),
        [BOX, np.int32([1, 2])],
    ),
    "one_hot": Case(
        lambda i: topi.one_hot(i, 1, 0, 4, -1, "float32"),
        lambda i: i[..., None] == np.arange(4),
        [INDICES],
    ),
    "arange": Case(lambda: topi.arange(1, 3, 0.75), lambda: np.arange(1, 3, 0.75), []),
    "shape": Case(topi.shape, lambda x: np.array(x.shape), [BOX]),
    "ndarray_size": Case(topi.ndarray_size, lambda x: np.array(x.size), [BOX]),
}
CASES = TUNED | INJECTIVE


def placeholders(arrays):
    return [te.placeholder(array.shape, array.dtype) for array in arrays]


def check(case, tensors, make_schedule, target="llvm"):
    result, expected = case.operator(*tensors), case.reference(*case.arrays)
    schedule = make_schedule(result)
    actual = run(schedule, tensors, result, case.arrays, expected.shape, target)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)
    return schedule


def externs(schedule):
    return [stage for stage in schedule.stages if isinstance(stage.op, te.ExternOp)]


@pytest.mark.parametrize("name", CASES)
def test_plain_stages(name):
    case = CASES[name]
    assert not externs(check(case, placeholders(case.arrays), te.create_schedule))


@pytest.mark.parametrize("name", TUNED)
def test_the_targets_schedule_reaches_a_tuned_kernel(name):
    case = CASES[name]
    assert externs(check(case, placeholders(case.arrays), topi.x86.schedule_injective))


@pytest.mark.parametrize(
    "name", ["dense", "conv2d_nchw", "average pool", "layer_norm", "cumsum", "pad"]
)
def test_on_a_gpu(name):
    need_device("opencl")
    check(CASES[name], placeholders(CASES[name].arrays), topi.cuda.schedule_injective, "opencl")


@pytest.mark.parametrize("make_schedule", [te.create_schedule, topi.x86.schedule_injective])
@pytest.mark.parametrize(
    ("name", "open_axes"),
    [("dense", [0]), ("conv2d_nchw", [0, 2, 3]), ("max pool", [0, 2]), ("cumsum", [0, 1]),
     ("rms_norm", [0, 1]), ("flatten", [0, 2]), ("strided_slice", [1, 2])],
)  # fmt: skip
def test_symbolic_sizes(name, open_axes, make_schedule):
    case = CASES[name]
    sizes = enumerate(case.arrays[0].shape)
    first = te.placeholder([te.var(f"n{axis}") if axis in open_axes else n for axis, n in sizes])
    check(case, [first, *placeholders(case.arrays[1:])], make_schedule)


def test_every_reshape_keeps_the_order_of_elements():
    shapes = [(12,), (2, 6), (4, 3), (3, 1, 2, 2)]
    for source, destination in itertools.permutations(shapes, 2):
        case = Case(
            lambda x: topi.reshape(x, destination),
            lambda x: x.reshape(destination),
            [floats(*source)],
        )
        check(case, placeholders(case.arrays), te.create_schedule)


def test_a_convolution_is_a_loop_nest_that_users_can_schedule():
    def by_hand(conv):
        padded, _ = conv.op.input_tensors
        assert padded.shape == (2, 4, 9, 9)
        assert [axis.name for axis in conv.op.reduce_axis] == ["rc", "ry", "rx"]
        schedule = te.create_schedule(conv.op)
        n, f, y, x = conv.op.axis
        schedule[conv].reorder(n, f, y, *conv.op.reduce_axis, x)
        schedule[conv].vectorize(x)
        schedule[padded].compute_at(schedule[conv], y)
        assert "//" not in str(conv.op.body) and "%" not in str(conv.op.body)
        return schedule

    check(CASES["conv2d_nchw"], placeholders(CASES["conv2d_nchw"].arrays), by_hand)


def test_a_bias_and_an_activation_join_the_kernel_and_may_still_be_arguments():
    arrays = [floats(5, 9), floats(4, 9), LINE]
    x, w, b = placeholders(arrays)
    product = nn.dense(x, w)
    result = topi.sigmoid(topi.add(product, b))
    schedule = topi.x86.schedule_dense_pack([result])
    assert [stage.op.input_tensors for stage in externs(schedule)] == [[x, w, b]]
    outs = np.zeros((2, 5, 4), np.float32)
    tvm.build(schedule, [x, w, b, product, result])(*arrays, *outs)
    np.testing.assert_allclose(outs[0], arrays[0] @ arrays[1].T, atol=1e-5)
    np.testing.assert_allclose(outs[1], 1 / (1 + np.exp(-outs[0] - LINE)), atol=1e-6)


@pytest.mark.parametrize("pool_type", ["max", "avg"])
def test_pool_grad(pool_type):
    data, grads = floats(1, 2, 5, 4), floats(1, 2, 3, 2)
    places = windows_of(np.arange(data.size).reshape(data.shape), (3, 3), 2, ONES, fill=-1)
    taps = windows_of(data, (3, 3), 2, ONES, fill=-np.inf)
    shares = taps == taps.max((4, 5), keepdims=True) if pool_type == "max" else np.ones((3, 3)) / 9
    expected = np.zeros(data.size + 1)
    np.add.at(expected, places, grads[..., None, None] * shares)
    case = Case(
        lambda g, x: nn.pool_grad(g, x, 3, 2, 1, pool_type),
        lambda g, x: expected[:-1].reshape(x.shape),
        [grads, data],
    )
    check(case, placeholders(case.arrays), topi.generic.schedule_pool_grad)


def test_the_references_for_users_tests():
    testing, w = topi.testing, floats(6, 2, 3, 3)
    pairs = [
        (testing.conv2d_nchw_python(IMAGE, w, 2, "SAME", 2), convolved(IMAGE, w, 2, ONES, 1, 2)),
        (testing.adaptive_pool(IMAGE, (3, 4), "avg", "NCHW"), adaptive(IMAGE, (3, 4), np.mean)),
        (testing.layer_norm_python(BOX, LINE, None, (2,)), standardised(BOX, 2) * LINE),
        (
            testing.poolnd_python(IMAGE, (3, 3), (2, 2), (1, 1), (1, 1), (1, 1), "avg"),
            windows_of(IMAGE, (3, 3), 2, ONES).mean((4, 5)),
        ),
    ]
    for actual, expected in pairs:
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.dense(x, te.placeholder((3, 5))), "do not match"),
        (lambda x: nn.conv2d_nchw(x, te.placeholder((3, 5, 1, 1)), 1, 0, 1), "do not fit"),
        (lambda x: nn.conv2d_nchw(x, te.placeholder((3, 4, 9, 1)), 1, 0, 1), "does not fit"),
        (lambda x: nn.conv2d(x, x, 1, 0, 1, "NCHH"), "Unsupported layout"),
        (lambda x: nn.conv2d(x, x, 0, 0, 1), "stride is 0"),
        (lambda x: nn.pool2d(x, 2, 2, 1, 0, "max", layout="NCHW4w"), "Unsupported layout"),
        (lambda x: nn.pool2d(x, 2, 2, 1, 0, "sum"), "pool_type"),
        (lambda x: nn.layer_norm(x, te.placeholder((5,)), None, [3]), "does not fit"),
        (lambda x: topi.reshape(x, (5, -1)), "cannot become"),
        (lambda x: topi.cumsum(x, 4), "out of bounds"),
        (lambda x: topi.concatenate([x, x.astype("int8")]), "one dtype"),
        (lambda x: nn.relu(IMAGE), "takes tensors"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(tvm.TVMError, match=message):
        call(te.placeholder(IMAGE.shape))


def test_operators_have_their_names():
    for module in (topi, nn):
        for name, value in vars(module).items():
            if callable(value) and not name.startswith(("_", "get_pad")):
                assert value.__name__ == name
    assert topi.x86.dense_pack is not topi.x86.dense_dynamic
    assert not hasattr(topi.x86, "schedule_bitserial_dense")
