"""Operators against ONNX Runtime, in what the node cases lack: open sizes, options, old opsets."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.graph.evaluator import evaluate_graph
from tests.support.model_text import refused
from tests.support.onnx_nodes import Open, assert_node_like_runtime, floats, node_model, run_node

IMAGE = Open(floats(2, 3, 7, 10), n=0, h=2, w=3)
MATRIX = Open(floats(4, 6), n=0)


@pytest.mark.parametrize(
    ("mode", "coordinates", "options"),
    [
        ("nearest", "asymmetric", {"nearest_mode": "floor"}),
        ("nearest", "asymmetric", {}),
        ("nearest", "half_pixel", {"nearest_mode": "round_prefer_ceil"}),
        ("nearest", "align_corners", {"nearest_mode": "ceil"}),
        ("linear", "pytorch_half_pixel", {}),
        ("linear", "half_pixel_symmetric", {}),
        ("linear", "half_pixel", {"antialias": 1}),
        ("cubic", "align_corners", {}),
        ("cubic", "half_pixel", {"exclude_outside": 1, "cubic_coeff_a": -0.5}),
    ],
)
@pytest.mark.parametrize("target", [([1.0, 1, 2, 3],), ([1.0, 1, 0.5, 0.7],)], ids=["up", "down"])
def test_resize(mode, coordinates, options, target):
    options = {"mode": mode, "coordinate_transformation_mode": coordinates, **options}
    assert_node_like_runtime("Resize", IMAGE, None, *target, **options)


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_resize_to_sizes_that_are_data(policy):
    options = {"mode": "linear", "antialias": 1, "keep_aspect_ratio_policy": policy}
    assert_node_like_runtime("Resize", IMAGE, None, None, Open([4, 4]), axes=[2, 3], **options)


@pytest.mark.parametrize(
    ("operator", "gates", "options"),
    [
        ("RNN", 1, {"activations": ["Relu", "Elu"], "activation_alpha": [0.5, 0.5]}),
        ("GRU", 3, {"clip": 0.8}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"clip": 0.8}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers(operator, gates, options):
    size, lengths = 5, Open(np.int32([6, 2, 4]), n=0)
    weights = [floats(2, gates * size, width) / 2 for width in (4, size)]
    states = [Open(floats(2, 3, size, seed=seed), n=1) for seed in range(1 + (gates == 4))]
    peepholes = [floats(2, 3 * size)] if gates == 4 else []
    operands = [*weights, floats(2, 2 * gates * size), lengths, *states, *peepholes]
    options = {"direction": "bidirectional", "hidden_size": size, **options}
    x = Open(floats(6, 3, 4), t=0, n=1)
    assert_node_like_runtime(operator, x, *operands, outputs=1 + len(states), **options)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("padding", "aligns"), [("zeros", 0), ("border", 1), ("reflection", 0)])
def test_grid_sample(mode, padding, aligns):
    options = {"mode": mode, "padding_mode": padding, "align_corners": aligns}
    grid = Open(floats(2, 5, 6, 2), n=0, rows=1)
    assert_node_like_runtime("GridSample", IMAGE, grid, opset=20, **options)


@pytest.mark.parametrize("count", [0, 1, 300])
def test_non_max_suppression(count):
    boxes = Open(floats(2, count, 4), n=0, k=1)
    scores = Open(floats(2, 3, count), n=0, k=2)
    assert_node_like_runtime("NonMaxSuppression", boxes, scores, [20], [0.3], [-0.5])


def test_the_definition_of_suppression_agrees_with_its_kernel():
    boxes, scores = floats(1, 60, 4), floats(1, 2, 60)
    model, feeds = node_model("NonMaxSuppression", Open(boxes), Open(scores), [9], [0.2], [0.1])
    compiled = lw.compile(model)
    (defined,) = evaluate_graph(compiled.plans.open_plan.graph, [boxes, scores])
    np.testing.assert_array_equal(compiled(**feeds), defined)


BOXES = np.array([[0, 0, 9, 6], [2.2, 1.1, 4.9, 3.3], [-3, 4, 14, 11], [5, 5, 5, 5]])
REGIONS = Open(BOXES, r=0), Open([0, 1, 1, 0], r=0)
BYTES = Open(np.arange(2 * 4 * 5 * 5, dtype=np.uint8).reshape(2, 4, 5, 5), n=0, h=2)
FILTERS = (np.arange(6 * 2 * 3 * 3) % 23).astype(np.uint8).reshape(6, 2, 3, 3)
ROWS = Open(np.random.default_rng(0).integers(0, 2, (40, 3)).astype(np.float32), n=0)
CASES = {
    "Upsample 7": ([IMAGE], {"opset": 7, "scales": [1.0, 1.0, 2.0, 1.5]}),
    "Upsample 9": ([IMAGE, [1.0, 1, 2, 2]], {"opset": 9, "mode": "linear"}),
    "Resize 10": ([IMAGE, [1.0, 1, 0.6, 1.5]], {"opset": 10}),
    "Slice 9": ([MATRIX], {"opset": 9, "starts": [1, -4], "ends": [99, -1]}),
    "Pad 10": ([MATRIX], {"opset": 10, "pads": [1, 0, 2, -1], "value": 3.0}),
    "Clip 10": ([MATRIX], {"opset": 10, "min": -0.5}),
    "TopK 9": ([MATRIX], {"opset": 9, "k": 2, "outputs": 2}),
    "Split 11": ([MATRIX], {"opset": 11, "axis": 1, "split": [2, 4], "outputs": 2}),
    "Unsqueeze 11": ([MATRIX], {"opset": 11, "axes": [-1, 0]}),
    "ReduceSum 11": ([MATRIX], {"opset": 11, "axes": [0], "keepdims": 0}),
    "LogSoftmax 11": ([IMAGE], {"opset": 11}),
    "Hardmax 11": ([IMAGE], {"opset": 11, "axis": 2}),
    "Dropout 7": ([MATRIX], {"opset": 7}),
    "RoiAlign 10": ([IMAGE, *REGIONS], {"opset": 10, "output_height": 2, "output_width": 3}),
    "RoiAlign adaptive": ([IMAGE, *REGIONS], {"output_height": 2, "spatial_scale": 0.9}),
    "RoiAlign max": ([IMAGE, *REGIONS], {"mode": "max", "sampling_ratio": 2, "output_width": 2}),
    "MaxRoiPool": ([IMAGE, Open(np.c_[[0, 1, 1, 0], BOXES], r=0)], {"pooled_shape": [2, 3]}),
    "AveragePool overhanging": (
        [IMAGE],
        {"kernel_shape": [2, 3], "strides": [2, 3], "ceil_mode": 1, "count_include_pad": 1},
    ),
    **{
        f"Pad {mode} by data": ([MATRIX, Open([2, -1, 1, 3])], {"mode": mode})
        for mode in ("constant", "edge", "reflect", "wrap")
    },
    "Det": ([Open(floats(3, 5, 5), n=0)], {"tolerance": 1e-4}),
    "Unique": ([ROWS], {"outputs": 4}),
    "Unique rows": ([ROWS], {"outputs": 4, "axis": 0}),
    "Unique unsorted": ([ROWS], {"outputs": 4, "axis": 0, "sorted": 0}),
    "DFT": ([Open(floats(3, 12, 2), n=0)], {"inverse": 1}),
    "DFT padded": ([Open(floats(3, 11, 1), n=0, t=1), 16], {"onesided": 1}),
    "STFT": ([Open(floats(2, 90, 1), n=0, t=1), 7, floats(16)], {}),
    "STFT two-sided": ([Open(floats(2, 90, 1), t=1), 7, None, 16], {"onesided": 0}),
    "Col2Im": (
        [Open(floats(2, 8, 15), n=0), [6, 5], [2, 2]],
        {"strides": [1, 2], "pads": [0, 1] * 2},
    ),
    "DeformConv": (
        [
            Open(floats(2, 4, 5, 6), n=0),
            floats(6, 2, 2, 3),
            Open(floats(2, 24, 4, 4), n=0),
            floats(6),
            Open(floats(2, 12, 4, 4), n=0),
        ],
        {"group": 2, "offset_group": 2},
    ),
    "ConvInteger": ([BYTES, FILTERS, np.uint8(9), np.uint8(4)], {"group": 2, "pads": [1] * 4}),
    "QLinearConv": (
        [
            *(BYTES, 0.02, np.uint8(90)),
            *(FILTERS, np.linspace(0.01, 0.02, 6), np.uint8([11] * 6)),
            *(0.013, np.uint8(128), np.arange(6, dtype=np.int32)),
        ],
        {"group": 2, "pads": [1] * 4},
    ),
    "QuantizeLinear blocks": (
        [MATRIX, Open(abs(floats(4, 2)) / 9, n=0), Open(np.ones((4, 2), np.int8), n=0)],
        {"opset": 21, "block_size": 4},
    ),
    "DynamicQuantizeLinear": ([MATRIX], {"outputs": 3}),
    "LayerNormalization 11": ([MATRIX, floats(6), floats(6, seed=1)], {"opset": 11}),
    "SimplifiedLayerNormalization": ([MATRIX, floats(6)], {"opset": 14, "epsilon": 0.1}),
}


@pytest.mark.parametrize("name", CASES)
def test_like_onnx_runtime(name):
    operands, options = CASES[name]
    assert_node_like_runtime(name.split()[0], *operands, **options)


@pytest.mark.parametrize("bins", [5, 9, 11])
def test_an_inverse_transform_cuts_or_pads_its_spectrum(bins):
    """ONNX Runtime differs from NumPy on a spectrum that is too long."""
    x = floats(3, bins, 2)
    (y,) = run_node("DFT", Open(x, t=1), 16, onesided=1, inverse=1)
    np.testing.assert_allclose(y[..., 0], np.fft.irfft(x[..., 0] + 1j * x[..., 1], 16), atol=1e-6)


def test_an_opset_before_7_is_taken_only_where_nothing_has_changed():
    assert run_node("Not", Open([True]), opset=1)[0].tolist() == [False]
    with refused(NotImplementedError, "Add had another meaning"):
        run_node("Add", MATRIX, MATRIX, opset=6)


def test_operators_are_named_before_the_strings_that_they_take():
    with refused(NotImplementedError, "StringNormalizer"):
        run_node("StringNormalizer", Open(np.array(["a"], object)))
    with refused(NotImplementedError, "string"):
        run_node("Identity", np.array(["a"], object))


def test_a_region_of_an_image_that_is_not_there():
    with refused(IndexError, "batch index"):
        run_node("RoiAlign", IMAGE, BOXES, Open([0, 1, 2, 0]))
