import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from lanewise.layers import Normalization, TensorInfo
from tests.layers.harness import (
    check,
    from_channels_first,
    in_torch,
    sample,
    seeds,
    shape_in,
    stored_dtypes,
    to_channels_first,
)
from tests.support.devices import need_device

layouts = st.sampled_from(["NHWC", "NCHW"])


@pytest.mark.parametrize(
    "kind, letters", [("cross_map", "C"), ("in_map_1d", "W"), ("in_map_2d", "HW")]
)
@settings(max_examples=2)
@given(seeds, layouts, stored_dtypes, st.sampled_from([3, 1, 11]), st.booleans())
def test_by_neighbours(kind, letters, random, layout, dtype, size, is_scaled):
    x = sample(random, shape_in(layout, 2, 6, (4, 5)), dtype)
    axes = [layout.index(letter) for letter in letters]
    widths = [(size // 2,) * 2 if axis in axes else (0, 0) for axis in range(4)]
    windows = sliding_window_view(np.pad(x.reals**2, widths), [size] * len(axes), axes)
    energy = (np.mean if is_scaled else np.sum)(windows, tuple(range(4, windows.ndim)))
    options = {"size": size, "alpha": 0.3, "beta": 0.75, "kappa": 2, "is_scaled": is_scaled}
    expected = x.reals / (2 + 0.3 * energy) ** 0.75
    check(Normalization(kind, layout=layout, **options), [x], expected)


@pytest.mark.parametrize("kind", ["batch", "instance", "group"])
@settings(max_examples=2)
@given(seeds, layouts, stored_dtypes)
def test_by_channel(kind, random, layout, dtype):
    x = sample(random, shape_in(layout, 2, 6, (4, 5)), dtype)
    gain, bias, mean = random.normal(size=(3, 6))
    reals = to_channels_first(x.reals, layout)
    if kind == "batch":
        options = {"mean": mean, "variance": random.uniform(0.5, 2, 6)}
        plain = in_torch("batch_norm", reals, mean, options["variance"], eps=0.01)
    elif kind == "group":
        options, plain = {"groups": 2}, in_torch("group_norm", reals, num_groups=2, eps=0.01)
    else:
        options, plain = {}, in_torch("instance_norm", reals, eps=0.01)
    expected = np.maximum(plain * gain[:, None, None] + bias[:, None, None], 0)
    layer = Normalization(
        kind, gain=gain, bias=bias, epsilon=0.01, layout=layout, activation="relu", **options
    )
    check(layer, [x], from_channels_first(expected, layout), paddings=random.choice([0, 3], 2))


@pytest.mark.parametrize("kind", ["layer", "rms", "l2"])
@settings(max_examples=2)
@given(seeds, stored_dtypes, st.sampled_from([(2,), (1,), (1, 2), (0, 2)]))
def test_along_axes(kind, random, dtype, axes):
    x = sample(random, (3, 5, 19), dtype)
    spread = [size if axis in axes else 1 for axis, size in enumerate(x.array.shape)]
    gain, bias = random.normal(size=(2, *spread))
    centred = x.reals - x.reals.mean(axes, keepdims=True) if kind == "layer" else x.reals
    scaled = centred / np.sqrt((centred**2).mean(axes, keepdims=True) + 1e-5)
    if kind == "layer":
        options, expected = {"gain": gain.squeeze(), "bias": bias.squeeze()}, scaled * gain + bias
    elif kind == "rms":
        options, expected = {"gain": gain.squeeze()}, scaled * gain
    else:
        options, expected = {}, x.reals / np.sqrt((x.reals**2).sum(axes, keepdims=True))
    check(Normalization(kind, axis=axes, **options), [x], expected)


def test_a_batch_norm_of_rows():
    x = sample(np.random.default_rng(0), (5, 3))
    layer = Normalization("batch", mean=[1.0, 2.0, 3.0], variance=[4.0] * 3, epsilon=0)
    check(layer, [x], (x.reals - [1, 2, 3]) / 2)


def test_on_a_device():
    x = sample(np.random.default_rng(0), (2, 6, 3, 5))
    expected = in_torch("local_response_norm", x.reals, size=3, alpha=0.3, beta=0.5)
    check(Normalization(size=3, alpha=0.3, layout="NCHW"), [x], expected, [need_device("opencl")])


@pytest.mark.parametrize(
    "layer, reason",
    [
        (Normalization("weight"), "kind is 'weight'"),
        (Normalization(size=4), "must be odd"),
        (Normalization("batch", mean=np.ones(4)), "variance is None"),
        (Normalization("rms", bias=np.ones(4)), "bias is given"),
        (Normalization("layer", gain=np.ones(6)), "the shape of gain is (6,), but must be (4,)"),
        (Normalization("group", groups=3), "divide the 4 channels"),
        (Normalization("l2", axis=4), "out of bounds"),
        (Normalization("instance", epsilon=-1), "epsilon is -1"),
    ],
)
def test_a_refusal_names_its_cause(layer, reason):
    assert reason in layer.validate(TensorInfo((1, 6, 6, 4), "float32")).reason
