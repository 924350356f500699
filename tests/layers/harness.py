"""Runs a layer on arrays, and compares what it gives with reals that were worked out in float64."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import lanewise as lw
from lanewise.layers import Tensor, TensorInfo
from tests.support.tools import need_module

seeds = st.integers(0, 2**16).map(np.random.default_rng)
stored_dtypes = st.sampled_from(["float32", "int8", "uint8", "float16", "int16"])


class Data(NamedTuple):
    """An array as a tensor stores it."""

    array: np.ndarray
    quantization: lw.Quantization | None = None

    @property
    def info(self):
        return TensorInfo(self.array.shape, self.array.dtype, self.quantization)

    @property
    def reals(self):
        if self.quantization is None:
            return self.array.astype(float)
        scale, zero_point = _parameters(self.quantization, self.array.shape)
        return (self.array.astype(float) - zero_point) * scale


def _parameters(quantization, shape):
    spread = [1] * len(shape)
    if quantization.axis is not None:
        spread[quantization.axis] = -1
    return np.reshape(quantization.scale, spread), np.reshape(quantization.zero_point, spread)


def sample(random, shape, dtype="float32", channel_axis=None):
    """Reals of about ±4. Integers span their dtype, with a scale for each channel if asked."""
    if "int" not in dtype:
        return Data(np.asarray(random.normal(0, 1.5, shape), dtype))
    limits = np.iinfo(dtype)
    array = np.asarray(random.integers(limits.min, limits.max + 1, shape), dtype)
    scale, middle = 8 / (limits.max - limits.min), (limits.max + limits.min + 1) // 2
    if channel_axis is None:
        return Data(array, lw.Quantization(scale, middle + int(random.integers(-20, 20))))
    scales = scale * random.uniform(0.5, 1.5, shape[channel_axis])
    return Data(array, lw.Quantization(scales, middle, channel_axis))


def covering(expected, dtype):
    """A quantization that holds most of the expected reals, so that a few saturate."""
    if "int" not in dtype:
        return None
    limits = np.iinfo(dtype)
    reach = max(0.9 * np.abs(expected[np.isfinite(expected)]).max(initial=0), 0.01)
    middle = (limits.max + limits.min + 1) // 2
    return lw.Quantization(2 * reach / (limits.max - limits.min), middle + 3)


def configured(layer, sources, dst_info=None, backend="cpu", paddings=(0, 0), **options):
    """The workload and its result, with memory. `paddings` are the sources' and the result's."""
    tensors, dst = [Tensor(source.info) for source in sources], Tensor(dst_info)
    for tensor in tensors:
        tensor.info.padding = paddings[0]
    if paddings[1]:
        dst.info = layer.result_infos([tensor.info for tensor in tensors], [dst.info])[0]
        dst.info.padding = paddings[1]
    workload = layer.configure(*tensors, dst, backends=backend, **options)
    for tensor, source in zip(tensors, sources, strict=True):
        tensor.allocate()
        tensor.write(source.array)
    dst.allocate()
    return workload, dst


def run(layer, sources, dst_info=None, backend="cpu", paddings=(0, 0)):
    workload, dst = configured(layer, sources, dst_info, backend, paddings)
    workload.run()
    return Data(dst.read(), dst.info.quantization)


def check(layer, sources, expected, backends=("cpu", "reference"), paddings=(0, 0)):
    dtype = sources[0].array.dtype.name
    dst_info = TensorInfo(quantization=covering(expected, dtype))
    for backend in backends:
        result = run(layer, sources, dst_info, backend, paddings)
        assert result.array.dtype == dtype
        assert_stands_for(result, expected)


def assert_stands_for(result, expected):
    """An integer must be the nearest step, unless the real is all but halfway between two."""
    assert result.array.shape == expected.shape
    if result.quantization is None:
        tolerance = {2: 1e-3, 4: 3e-5, 8: 1e-12}[result.array.itemsize]
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(result.array, expected, tolerance, tolerance * largest)
        return
    scale, zero_point = _parameters(result.quantization, expected.shape)
    limits = np.iinfo(result.array.dtype)
    steps = np.clip(expected / scale + zero_point, limits.min, limits.max)
    np.testing.assert_allclose(result.array, steps, 0, 0.51 if limits.bits == 8 else 0.6)


def in_torch(name, *arrays, **options):
    """A function of `torch.nn.functional`, on NumPy arrays."""
    torch = need_module("torch")
    tensors = [None if array is None else torch.tensor(array.copy()) for array in arrays]
    return getattr(torch.nn.functional, name)(*tensors, **options).numpy()


def to_channels_first(array, layout):
    return np.moveaxis(array, layout.index("C"), 1)


def from_channels_first(array, layout):
    return np.moveaxis(array, 1, layout.index("C"))


def shape_in(layout, batch, channels, lengths):
    return (batch, channels, *lengths) if layout[1] == "C" else (batch, *lengths, channels)
