"""Each function and option gives what torch gives."""

import numpy as np
import pytest

from tests.nn.comparing import channels_last, compare, normal

IMAGE = normal(2, 4, 9, 11)
SIGNAL, VOLUME = normal(2, 4, 13), normal(1, 4, 5, 6, 7)
GAIN, BIAS = normal(2, 4)
QUERY, KEY, VALUE = normal(3, 2, 4, 6, 8)
SEEN = normal(2, 1, 6, 6) > 0
SEEN[0, 0, 2] = False
ATTENTION = "scaled_dot_product_attention"

CASES = [
    ("linear", (normal(2, 3, 7), normal(4, 7), BIAS), {}),
    ("linear", (normal(7), normal(1, 7)[0]), {}),
    ("embedding", (np.array([[3, 0], [4, 4]], np.int32), normal(5, 3)), {"padding_idx": 0}),
    ("relu", (np.array([-1, 2, np.nan], np.float32),), {}),
    ("silu", (SIGNAL,), {}),
    ("gelu", (SIGNAL,), {}),
    ("gelu", (SIGNAL,), {"approximate": "tanh"}),
    ("conv1d", (SIGNAL[0], normal(6, 2, 4)), {"padding": "same", "groups": 2, "dilation": 3}),
    ("conv2d", (IMAGE, normal(4, 4, 3, 2), BIAS), {"stride": (2, 1), "padding": [1, 2]}),
    ("conv2d", (channels_last(IMAGE), normal(4, 1, 3, 3)), {"groups": 4, "padding": "valid"}),
    ("conv3d", (VOLUME, normal(3, 4, 2, 3, 1)), {"padding": 1}),
    ("conv_transpose1d", (SIGNAL[0], normal(4, 2, 3), BIAS, 2, 1, 1, 2, 2), {}),
    ("conv_transpose2d", (IMAGE, normal(4, 3, 4, 4)), {"stride": 2, "padding": 1}),
    ("max_pool1d", (SIGNAL[0], 3, 2, 1, 2), {"return_indices": True}),
    ("max_pool2d", (IMAGE, 2), {"ceil_mode": True}),
    ("max_pool2d", (np.where(IMAGE > 1, np.nan, IMAGE.round()), 3, 2, 1), {"return_indices": True}),
    ("max_pool3d", (VOLUME, (2, 3, 2), 2, 1), {"ceil_mode": True}),
    ("avg_pool1d", (SIGNAL, 4, 3, 1), {"ceil_mode": True}),
    ("avg_pool2d", (IMAGE[0], 3, 2, 1), {"count_include_pad": False}),
    ("avg_pool3d", (VOLUME, 2), {"divisor_override": 3, "ceil_mode": True}),
    ("adaptive_avg_pool1d", (SIGNAL, 20), {}),
    ("adaptive_avg_pool2d", (IMAGE, 1), {}),
    ("adaptive_avg_pool2d", (IMAGE, (3, None)), {}),
    ("adaptive_avg_pool3d", (VOLUME[0], (2, 4, 3)), {}),
    ("adaptive_max_pool1d", (SIGNAL, 1), {}),
    ("adaptive_max_pool2d", (IMAGE.round(), (4, 3)), {"return_indices": True}),
    ("adaptive_max_pool2d", (IMAGE, (4, 3)), {}),
    ("adaptive_max_pool3d", (VOLUME, (1, 3, 7)), {}),
    ("interpolate", (IMAGE,), {"scale_factor": 2}),
    ("interpolate", (VOLUME, (7, 5, 9)), {}),
    ("interpolate", (IMAGE, (13, 5)), {"mode": "nearest-exact"}),
    ("interpolate", (IMAGE, (4, 5)), {"mode": "area"}),
    ("interpolate", (SIGNAL, None, 1.7, "linear"), {}),
    ("interpolate", (SIGNAL, None, 1.7, "linear"), {"recompute_scale_factor": True}),
    ("interpolate", (IMAGE, None, (1.05, 0.6), "bilinear"), {}),
    ("interpolate", (IMAGE, (1, 17), None, "bilinear", True), {}),
    ("interpolate", (IMAGE, (14, 6), None, "bicubic"), {}),
    ("interpolate", (IMAGE, (4, 15), None, "bicubic"), {"antialias": True}),
    ("interpolate", (IMAGE, (4, 5), None, "bilinear", True), {"antialias": True}),
    ("interpolate", (VOLUME, 8, None, "trilinear"), {}),
    ("batch_norm", (IMAGE, BIAS, abs(GAIN), GAIN, BIAS), {}),
    ("batch_norm", (normal(3, 4), BIAS, abs(GAIN)), {"eps": 0.1}),
    ("group_norm", (IMAGE, 2, GAIN, BIAS), {}),
    ("group_norm", (normal(3, 8), 2), {}),
    ("layer_norm", (IMAGE, (9, 11), *normal(2, 9, 11)), {}),
    ("layer_norm", (SIGNAL, [13]), {}),
    ("rms_norm", (SIGNAL, (13,), normal(13)), {}),
    (ATTENTION, (QUERY, KEY, VALUE, SEEN), {}),
    (
        ATTENTION,
        (QUERY[:, :, :4], KEY[:, :2], VALUE[:, :2]),
        {"enable_gqa": True, "is_causal": True},
    ),
    (ATTENTION, (QUERY[0, 0], KEY[0, 0], normal(6, 3), normal(6, 6)), {"scale": 0.2}),
    (ATTENTION, (normal(3, 2, 1, 6, 8), KEY, VALUE[0], SEEN), {}),
]


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize(("name", "arguments", "keywords"), CASES, ids=[case[0] for case in CASES])
def test_matches_torch(name, arguments, keywords):
    result = compare(name, *arguments, **keywords)
    first = result[0] if isinstance(result, tuple) else result
    assert type(first) is np.ndarray
    assert first.dtype == np.float32


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 2e-3), (np.float64, 1e-12)])
def test_other_floats(dtype, tolerance):
    x, weight, bias = normal(3, 7, dtype=dtype), normal(4, 7, dtype=dtype), BIAS.astype(dtype)
    assert compare("linear", x, weight, bias, tolerance=tolerance).dtype == dtype


def test_an_empty_batch():
    compare("conv2d", IMAGE[:0], normal(4, 4, 3, 2))
