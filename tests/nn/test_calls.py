"""Kinds of array, layouts, open sizes, fusion and refusals."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import nn
from lanewise.frontends.numpy.jitted import Jitted
from tests.nn.comparing import assert_close, channels_last, normal, reference, torch

IMAGE, WEIGHT, ROWS = normal(2, 4, 9, 11), normal(4, 4, 3, 2), normal(3, 7)


def test_tensors_give_tensors_and_take_the_quick_path(monkeypatch):
    x = torch.tensor(ROWS)
    nn.layer_norm(x, x.shape[-1:])
    monkeypatch.setattr(Jitted, "_trace", None)
    result = nn.layer_norm(x, x.shape[-1:])
    assert type(result) is torch.Tensor
    assert_close(result, reference("layer_norm", ROWS, (7,)))


def test_other_arrays_are_converted():
    class Foreign:
        def __array__(self, dtype=None, copy=None):
            return ROWS

    assert_close(nn.relu(Foreign()), np.maximum(ROWS, 0))
    assert_close(nn.relu([-1.0, 2.0]), np.array([0, 2]))


def test_grad_must_be_off():
    weight = torch.nn.Parameter(torch.tensor(ROWS))
    with torch.no_grad():
        assert_close(nn.linear(torch.tensor(ROWS), weight), ROWS @ ROWS.T)
    with pytest.raises(lw.Error, match="weight requires grad"):
        nn.linear(torch.tensor(ROWS), weight)


def test_inplace():
    for _ in range(2):
        x = ROWS.copy()
        assert nn.relu(x, inplace=True) is x
        assert_close(x, np.maximum(ROWS, 0))


@pytest.mark.parametrize("call", [lambda x: nn.conv2d(x, WEIGHT), lambda x: nn.max_pool2d(x, 2)])
def test_the_layout_follows_the_input(call):
    plain, last = call(IMAGE), call(channels_last(IMAGE))
    assert plain.flags.c_contiguous
    assert np.moveaxis(last, 1, -1).flags.c_contiguous
    assert_close(last, plain)


def test_a_net_with_constant_weights_and_open_sizes():
    weight = lw.constant(WEIGHT)

    @lw.jit(fullgraph=True)
    def net(x):
        y = nn.max_pool2d(nn.relu(nn.conv2d(x, weight, padding=1)), 2)
        return nn.adaptive_avg_pool2d(nn.interpolate(y, scale_factor=2), 1)

    images = [
        normal(2, 4, *lengths) for lengths in [(20, 22), (25, 31), (34, 27), (41, 38), (23, 52)]
    ]
    for x in images:
        y = reference("conv2d", x, WEIGHT, padding=1).relu()
        assert_close(net(x), reference("max_pool2d", y, 2).mean((2, 3), keepdim=True))
    first, second = (net.report(x).programs[0].executable for x in images[-2:])
    assert first is second


def test_inside_a_function_with_effects():
    seen = []

    @lw.jit
    def layer(x):
        seen.append(1)
        return nn.linear(x + 1, ROWS)

    assert_close(layer(ROWS), (ROWS + 1) @ ROWS.T)
    assert seen == [1]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.linear(ROWS, ROWS.T), ValueError, "shape of weight"),
        (lambda: nn.linear(ROWS, ROWS.astype(float)), TypeError, "dtype of weight"),
        (lambda: nn.linear(ROWS, None), TypeError, "weight"),
        (lambda: nn.gelu(np.array(["a"])), TypeError, "input"),
        (lambda: nn.gelu(ROWS, approximate="fast"), ValueError, "approximate"),
        (lambda: nn.conv2d(ROWS, WEIGHT), ValueError, "input"),
        (lambda: nn.conv2d(IMAGE, WEIGHT, stride=0), ValueError, "stride"),
        (lambda: nn.conv2d(IMAGE, WEIGHT, stride=1.5), TypeError, "stride"),
        (lambda: nn.conv2d(IMAGE, WEIGHT, stride=2, padding="same"), ValueError, "stride"),
        (lambda: nn.conv2d(IMAGE, WEIGHT, groups=2), ValueError, "groups"),
        (lambda: nn.conv2d(IMAGE, WEIGHT, ROWS), ValueError, "bias"),
        (lambda: nn.conv2d(IMAGE, WEIGHT, dilation=9), ValueError, "weight is too large"),
        (lambda: nn.conv_transpose2d(IMAGE, WEIGHT, output_padding=1), ValueError, "output_pad"),
        (lambda: nn.max_pool2d(IMAGE, 2, padding=2), ValueError, "padding"),
        (lambda: nn.avg_pool2d(IMAGE, 2, divisor_override=0), ValueError, "divisor_override"),
        (lambda: nn.interpolate(IMAGE), ValueError, "size and scale_factor"),
        (lambda: nn.interpolate(IMAGE, 3, mode="linear"), ValueError, "mode"),
        (lambda: nn.layer_norm(ROWS, (3,)), ValueError, "normalized_shape"),
        (lambda: nn.group_norm(IMAGE, 3), ValueError, "num_groups"),
        (lambda: nn.batch_norm(IMAGE, None, None, training=True), ValueError, "training"),
        (
            lambda: nn.scaled_dot_product_attention(ROWS, ROWS, ROWS, None, 0.1),
            ValueError,
            "dropout_p",
        ),
        (lambda: nn.scaled_dot_product_attention(ROWS, ROWS, ROWS, ROWS), ValueError, "attn_mask"),
        (lambda: nn.embedding(np.array([0]), ROWS, max_norm=1.0), ValueError, "max_norm"),
        (lambda: nn.embedding(np.array([-1, 0]), ROWS), IndexError, "input"),
        (lambda: nn.embedding(np.array([0, 1 << 40]), ROWS), IndexError, "input"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, lw.Error)
