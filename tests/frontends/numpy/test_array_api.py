"""The whole vocabulary traces with no break, and gives what NumPy gives."""

import re

import numpy as np
import pytest

import lanewise as lw
from tests.support.fourier import signal
from tests.support.fusion import (
    agree,
    assert_same,
    only_replays,
)
from tests.support.tools import need_module

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

UNARY = """
    abs acos acosh asin asinh atan atanh ceil conj cos cosh exp expm1 floor imag isfinite isinf
    isnan log log1p log2 log10 logical_not negative positive real reciprocal round sign signbit sin
    sinh square sqrt tan tanh trunc
"""
BINARY = """
    add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal
    logaddexp logical_and logical_or logical_xor maximum minimum multiply nextafter not_equal pow
    remainder subtract
"""
BITWISE = "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor"
METHODS = "max mean min prod std sum var all any argmax argmin cumsum cumprod argsort"
TRANSFORMS = "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"

# In each, x and y are matrices of floats, v is a vector, and i holds small integers.
GROUPS = {
    "unary": [f"np.{name}(x)" for name in UNARY.split()],
    "binary": [f"np.{name}(x, y)" for name in BINARY.split()],
    "bitwise": [*(f"np.{name}(i, i[0])" for name in BITWISE.split()), "np.bitwise_invert(i)"],
    "special": [
        "special.erf(x)",
        "special.erfc(x)",
        "special.expit(x)",
        "np.clip(x, min=y, max=1)",
    ],
    "statistics": [
        *(f"np.{name}(x, axis=0), x.{name}(1)" for name in METHODS.split()),
        "np.var(x, correction=1), np.std(x, axis=(0, 1), keepdims=True), np.count_nonzero(i, 0)",
        "np.cumulative_sum(x, axis=1, include_initial=True), np.cumulative_prod(v)",
        "np.median(x > 0, 1), np.median(i)",
        "np.median(x, 1), np.quantile(x, [0.1, 0.5], 0), np.percentile(i, 30), np.diff(x, 2)",
    ],
    "creation": [
        "np.arange(2, 9, 3, device=x.device), np.arange(0.5, 3), np.asarray(x, device=x.device)",
        "np.empty((2, 0)), np.empty_like(x).shape, np.eye(3, 4, k=1, device=x.device)",
        "np.full((2, 3), x[0, 0], device=x.device), np.full_like(i, 2), np.astype(x, np.int16)",
        "np.linspace(0, 1, 5), np.linspace(x[0, 0], 3, 5, dtype='f4'), np.meshgrid(v, x[0])",
        "np.ones(3, device=x.device), np.ones_like(x), np.zeros(3), np.zeros_like(i, dtype=bool)",
        "np.tril(x), np.triu(x, k=1), x.__array_namespace__().zeros(6)[i], np.from_dlpack(x)",
    ],
    "manipulation": [
        "np.broadcast_arrays(x, v), np.broadcast_to(v, (2, 6)), np.concat([x, y], axis=1)",
        "np.expand_dims(x, axis=1), np.flip(x), np.moveaxis(x, 0, 1), np.permute_dims(x, (1, 0))",
        "np.repeat(x, 2, axis=0), x.repeat([1, 0, 2, 1], 0), np.reshape(x, (3, -1)), np.roll(x, 2)",
        "np.squeeze(x[:1], axis=0), np.stack([x, y]), np.tile(x, (2, 1)), np.unstack(x)",
        "np.pad(x, 2, 'reflect'), np.lib.stride_tricks.sliding_window_view(v, 3).sum(1)",
    ],
    "indexing": [
        "np.take(x, i[0], axis=1), x.take(i), np.take_along_axis(x, i, axis=1), x[:, i[0]]",
        "np.where(x > y, x, 0), np.searchsorted(np.sort(v), x), np.sort(x, axis=0, stable=True)",
        "np.partition(x, 2)[:, 2], np.argpartition(x, 2)[:, 2]",
    ],
    "products": [
        "np.matmul(x, y.mT), np.matrix_transpose(x), np.tensordot(x, y, axes=2), np.vecdot(x, y)",
        "np.dot(x, v), x.dot(v), np.outer(v, v), np.einsum('ij,kj->ik', x, y)",
        "np.linalg.outer(v, v), np.inner(x, y), np.vdot(x, y), np.trace(x)",
        "np.linalg.norm(x), np.linalg.norm(x, 1, 0), np.linalg.vector_norm(x, ord=np.inf)",
    ],
    "fourier": [
        *(f"np.fft.{name}(x)" for name in TRANSFORMS.split()),
        "np.fft.fftshift(x), np.fft.ifftshift(v), np.fft.fftfreq(6) * v, np.fft.rfftfreq(10) * v",
        "np.fft.fft(i, 8, 0, 'ortho'), np.fft.rfftn(x, s=(3, 4), axes=(0, 1))",
    ],
}


@pytest.mark.parametrize("group", GROUPS)
def test_it_traces_with_no_break(group):
    x, y = signal((2, 4, 6), "f4")
    arguments = x, y, x[0] + 1, np.arange(24).reshape(4, 6) * 5 % 6
    names = {"np": np, "special": need_module("scipy.special")}
    for source in GROUPS[group]:
        function = eval(f"lambda x, y, v, i: ({source})", names)
        if not all(hasattr(np, name) for name in re.findall(r"np\.(\w+)", source)):
            continue  # This NumPy is older.
        jitted = lw.jit(function, fullgraph=True)
        jitted(*arguments)
        with only_replays():
            assert_same(jitted(*arguments), function(*arguments), of_largest=True, name=source)


def test_small_promotions():
    agree(lambda x: (x**2, np.round(x), x + x, x.sum(), x.mean()), np.array([True, False]))


SPECIAL_ROWS = [
    [1, np.nan, 3, 2], [np.inf, 1, 2, 3], [-np.inf, np.inf, 0, 1], [np.inf] * 4, [-np.inf] * 4,
    [np.nan] * 4, [3e38, 3e38, 1, 2], [-0.0] * 4, [1, 2, np.inf, np.inf],
]  # fmt: skip


@pytest.mark.parametrize(
    "source",
    [
        "x.sum(1), x.prod(1), x.mean(1), x.var(1), x.max(1), x.min(1), np.ptp(x, 1)",
        "x.argmax(1), x.argmin(1), x.any(1), x.all(1), np.maximum.accumulate(x, 1)",
        "np.median(x, 1), np.median(x[:, :3], 1), np.sort(x), np.linalg.norm(x, np.inf, 1)",
        "np.quantile(x, [0, 0.2, 0.5, 2 / 3, 1], 1), np.quantile(x, 1, 1)",
        "np.percentile(x, 100, 1), (x + 0).cumsum(1), x.cumprod(1)",
        "np.quantile(x, 0.4, 1, method='midpoint'), np.quantile(x, 0.5, 1, method='nearest')",
        "np.nan_to_num(x), np.clip(x, -1, np.nan), np.sum(x[:, :1], 1), x[:, :1].mean(1)",
    ],
)
def test_nans_infinities_and_signed_zeros(source):
    function, x = eval(f"lambda x: ({source})", {"np": np}), np.float32(SPECIAL_ROWS)
    results, expected = lw.jit(function, fullgraph=True)(x), function(x)
    assert_same(results, expected)
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        is_zero = wanted == 0
        assert (np.signbit(result) == np.signbit(wanted))[is_zero].all(), number
