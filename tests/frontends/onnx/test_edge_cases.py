"""Inputs that other engines have got wrong. Each answer is worked out from the specification."""

import numpy as np
import onnx
import pytest

import lanewise as lw
from tests.support.model_text import model_of
from tests.support.onnx_nodes import Open, floats, run_node


def signal(*elements):
    return Open(np.array([[elements]], np.float32))


def test_ceil_mode_starts_no_window_in_the_padding():
    window = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    assert run_node("MaxPool", signal(1, 2, 3, 4, 5), **window)[0].tolist() == [[[1, 3, 5]]]


@pytest.mark.parametrize(("side", "expected"), [("UPPER", [321, 43]), ("LOWER", [210, 432])])
def test_same_padding_with_a_stride(side, expected):
    options = {"strides": [2], "auto_pad": f"SAME_{side}"}
    (y,) = run_node("Conv", signal(1, 2, 3, 4), [[[1.0, 10, 100]]], **options)
    assert y.tolist() == [[expected]]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("align_corners", [0, 4, 8, 12]),
        ("half_pixel", [0, 3, 9, 12]),
        ("asymmetric", [0, 6, 12, 12]),
    ],
)
def test_resize_coordinates(mode, expected):
    options = {"mode": "linear", "coordinate_transformation_mode": mode}
    (y,) = run_node("Resize", signal(0, 12), None, None, [1, 1, 4], **options)
    np.testing.assert_allclose(y[0, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_keeps_a_nan_from_results_that_give_it_no_weight(mode):
    options = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    (y,) = run_node("Resize", signal(1, np.nan, 3), None, [1.0, 1, 2], **options)
    np.testing.assert_array_equal(y[0, 0, ::2], [1, np.nan, 3])


@pytest.mark.parametrize(("opset", "expected"), [(11, 0.25), (13, 0.5)])
def test_softmax_changes_with_the_opset(opset, expected):
    (y,) = run_node("Softmax", Open(np.zeros((1, 2, 2))), axis=1, opset=opset)
    np.testing.assert_allclose(y, np.full((1, 2, 2), expected), rtol=1e-6)


@pytest.mark.parametrize(("row", "dtype"), [([30001, 30003], "f4"), ([-400, 400], "f2")])
def test_a_variance_neither_cancels_nor_overflows(row, dtype):
    (y,) = run_node("LayerNormalization", Open(np.array([row], dtype)), np.ones(2, dtype))
    np.testing.assert_allclose(y, [[-1, 1]], rtol=1e-4)


def test_zero_padding_counts_in_a_max_pool():
    text = """(float[1, 1, 2] x) => (y) {
        padded = Pad(x, widths)
        y = MaxPool<kernel_shape = [2]>(padded)
    }"""
    model = lw.compile(model_of(text, widths=np.array([0, 0, 1, 0, 0, 1])))
    assert model(signal(-4, -8).array).tolist() == [[[0, -4, 0]]]


def test_a_fused_value_can_also_be_an_output():
    text = """(float[1, 1, 2] x) => (inner, y) {
        inner = Conv(x, w)
        y = BatchNormalization<epsilon = 0.0>(inner, three, one, one, one)
    }"""
    one = np.ones(1, np.float32)
    model = lw.compile(model_of(text, w=2 * one.reshape(1, 1, 1), one=one, three=3 * one))
    assert [y.tolist() for y in model(signal(1, 2).array)] == [[[[2, 4]]], [[[4, 10]]]]


def test_a_nan_pixel_reaches_only_its_nine_neighbours():
    x = floats(1, 64, 16, 16)
    x[0, 5, 7, 8] = np.nan
    (y,) = run_node("Conv", Open(x), floats(64, 64, 3, 3), pads=[1] * 4)
    expected = np.zeros(y.shape, bool)
    expected[..., 6:9, 7:10] = True
    np.testing.assert_array_equal(np.isnan(y), expected)


def test_a_fully_masked_row_is_zero():
    zeros, values = np.zeros((1, 1, 2, 1)), np.array([2.0, 6]).reshape(1, 1, 2, 1)
    mask = [[True, True], [False, False]]
    (y,) = run_node("Attention", Open(zeros), Open(zeros), Open(values), Open(mask), opset=23)
    np.testing.assert_allclose(y.ravel(), [4, 0], rtol=1e-6)


def test_zeros_in_a_new_shape():
    assert run_node("Reshape", Open(floats(0, 4)), [4, 0], allowzero=1)[0].shape == (4, 0)
    assert run_node("Reshape", Open(floats(2, 3, 2)), [0, -1])[0].shape == (2, 6)


@pytest.mark.parametrize("axes", [{}, {"n": 0}])
def test_a_64_bit_sentinel_and_negative_indices(axes):
    x = Open([7.0, 8, 9], **axes)
    assert run_node("Slice", x, [1], [2**63 - 1])[0].tolist() == [8, 9]
    assert run_node("Gather", x, [-1, -3])[0].tolist() == [9, 7]


@pytest.mark.parametrize(("variant", "expected"), [(0, 0.3808), (1, 0.2311)])
def test_the_two_variants_of_a_gru(variant, expected):
    weights, bias = np.zeros((1, 3, 1)), [[0.0, 0, 0, 0, 0, 1]]
    options = {"hidden_size": 1, "linear_before_reset": variant}
    (y,) = run_node("GRU", signal(0), weights, weights, bias, **options)
    assert y.item() == pytest.approx(expected, abs=1e-4)


def test_a_declared_shape_is_only_a_hint():
    model = lw.compile(model_of("(float[1, 3] x) => (float[n, n] y) { y = Relu(x) }"))
    assert model([[-1, 2, 3]]).tolist() == [[0, 2, 3]]


def test_a_depth_multiplier():
    weights = np.arange(1.0, 5).reshape(4, 1, 1)
    (y,) = run_node("Conv", Open([[[1.0], [10]]]), weights, group=2)
    assert y.ravel().tolist() == [1, 2, 30, 40]


def test_external_data_is_sought_beside_the_model(tmp_path, monkeypatch):
    text = "(float[4] x) => (y) { scaled = Mul(x, w) y = Add(scaled, b) }"
    x, w, b = (floats(4, seed=seed) for seed in range(3))
    (folder := tmp_path / "model").mkdir()
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(model_of(text, w=w, b=b), folder / "model.onnx", **options)
    monkeypatch.chdir(tmp_path)
    np.testing.assert_allclose(lw.compile("model/model.onnx")(x), x * w + b, atol=1e-6)


def test_byte_products_do_not_saturate():
    a, b = np.full((1, 2), 250, np.uint8), np.full((2, 1), 120, np.int8)
    assert run_node("MatMulInteger", Open(a), b)[0].item() == 60000


def test_requantization_rounds_ties_to_even():
    sums, one, zero = np.array([[5], [2], [6], [10]], np.uint8), np.uint8([[1]]), np.uint8(0)
    (y,) = run_node("QLinearMatMul", Open(sums), 1.0, zero, one, 1.0, zero, 4.0, zero)
    assert y.ravel().tolist() == [1, 0, 2, 2]


def test_the_mean_of_scattered_integers_does_not_overflow():
    large = np.array([2**63 - 1, -(2**63)])
    (y,) = run_node("ScatterElements", Open(large), [0, 1], large, reduction="mean", opset=29)
    np.testing.assert_array_equal(y, large)


@pytest.mark.parametrize("size", [1, 4, 5, 20])
def test_lrn_of_any_size_keeps_its_channels_open(size):
    node = f"y = LRN <size = {size}, alpha = 0.5> (x)"
    model = lw.compile(model_of(f"(float[n, c, w] x) => (float[n, c, w] y) {{ {node} }}"))
    x = np.random.default_rng(0).standard_normal((2, 7, 3), np.float32)
    squares = np.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), (0, 0)])
    energy = np.lib.stride_tricks.sliding_window_view(squares, size, 1).sum(-1)
    np.testing.assert_allclose(model(x), x / (1 + 0.5 / size * energy) ** 0.75, 1e-5)
    assert model.plans.open_plan is not None
