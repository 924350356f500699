"""The pools and convolutions that keep an array's channels outermost give what torch gives."""

import numpy as np
import pytest

from lanewise import nn
from lanewise.nn import planar
from tests.nn.comparing import assert_close, compare, normal, reference

SIGNAL, IMAGE, DEEP = normal(2, 20, 131), normal(2, 3, 9, 101), normal(2, 24, 9, 11)
HOLED = np.where(IMAGE > 2, np.nan, np.where(IMAGE < -1, -np.inf, IMAGE))

CASES = [
    ("pool", "max_pool1d", (SIGNAL, 3, 2, 1, 2), {"ceil_mode": True}),
    ("pool", "max_pool2d", (HOLED, 3, 2, 1), {}),
    ("pool", "max_pool2d", (IMAGE[0], (2, 3)), {"ceil_mode": True}),
    ("pool", "avg_pool1d", (SIGNAL, 4, 3, 1), {"ceil_mode": True}),
    ("pool", "avg_pool2d", (IMAGE, 3, 2, 1), {"count_include_pad": False, "ceil_mode": True}),
    ("pool", "avg_pool2d", (IMAGE, 2), {"divisor_override": 3}),
    ("pool_pieces", "adaptive_avg_pool2d", (IMAGE, (4, 7)), {}),
    ("pool_pieces", "adaptive_max_pool2d", (HOLED, (2, 3)), {}),
    ("convolution", "conv2d", (DEEP, normal(30, 24, 1, 1), normal(30)), {"padding": 1}),
    ("convolution", "conv2d", (DEEP[0], normal(2, 24, 3, 2)), {"dilation": 2, "padding": (2, 0)}),
    ("convolution", "conv1d", (SIGNAL, normal(3, 20, 5), normal(3)), {"padding": "same"}),
]


@pytest.fixture
def used(monkeypatch):
    """The names of the planar functions that have been traced."""
    names = set()

    def watch(name, function):
        def watched(*arguments):
            names.add(name)
            return function(*arguments)

        monkeypatch.setattr(planar, name, watched)

    for name in ("pool", "pool_pieces", "convolution"):
        watch(name, getattr(planar, name))
    return names


@pytest.mark.parametrize(("way", "name", "arguments", "keywords"), CASES)
def test_matches_torch(used, way, name, arguments, keywords):
    assert compare(name, *arguments, **keywords).flags.c_contiguous
    assert used == {way}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("max_pool2d", (3, 2, 1, 1, True)),
        ("adaptive_avg_pool2d", (3,)),
        ("conv2d", (normal(1, 6, 3, 3), None, 1, 1)),
    ],
)
def test_sizes_on_both_sides_of_the_choice(name, arguments):
    for height, width in [(9, 70), (10, 91), (11, 80), (5, 6), (12, 131), (4, 9)]:
        x = normal(2, 6, height, width)
        assert_close(getattr(nn, name)(x, *arguments), reference(name, x, *arguments))
