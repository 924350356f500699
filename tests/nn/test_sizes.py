"""Lone calls at changing sizes, which `lw.jit` turns into open ones."""

import numpy as np
import pytest

from lanewise import nn
from tests.nn.comparing import assert_close, normal, reference

CASES = [
    ("conv_transpose2d", (normal(4, 3, 3, 2), None, 2, 1), {}),
    ("avg_pool2d", (3, 2, 1, True, False), {}),
    ("max_pool2d", (3, 2, 1, 1, True, True), {}),
    ("adaptive_avg_pool2d", (5,), {}),
    ("interpolate", (None, 1.5, "bilinear"), {}),
    ("interpolate", (7, None, "bilinear"), {"antialias": True}),
    ("group_norm", (2,), {}),
]


@pytest.mark.parametrize(("name", "arguments", "keywords"), CASES, ids=[case[0] for case in CASES])
def test_images(name, arguments, keywords):
    random = np.random.default_rng(0)
    for _ in range(6):
        x = normal(random.integers(2, 4), 4, *random.integers(17, 24, 2))
        result = getattr(nn, name)(x, *arguments, **keywords)
        assert_close(result, reference(name, x, *arguments, **keywords))


def test_attention_over_a_growing_cache():
    query = normal(1, 4, 1, 8)
    for length in (5, 6, 7, 40):
        key, value = normal(2, 1, 2, length, 8)
        given = query, key, value, normal(length)[None]
        result = nn.scaled_dot_product_attention(*given, enable_gqa=True)
        assert_close(result, reference("scaled_dot_product_attention", *given, enable_gqa=True))
