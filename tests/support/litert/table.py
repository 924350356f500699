"""How the table of small LiteRT graphs is filled. Its rows are in the files beside this one."""

import zlib
from typing import NamedTuple

import numpy as np

from tests.support.litert.files import Subgraph, Tensor, constant, fed, node

SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
FLOAT, BYTES, QUANTIZED = "float32", "float32 int8 uint8", "float32 int8 uint8 int16"
SIGNED = "float32 int8 int16"


class Maker:
    """Makes seeded tensors of one type. A quantized one covers about the range that it is given."""

    def __init__(self, dtype, seed="0"):
        self.dtype, self.random = dtype, np.random.default_rng(zlib.crc32(seed.encode()))
        self.is_quantized = dtype in ("int8", "uint8", "int16")

    def result(self, low=-4.0, high=4.5, **options):
        if not self.is_quantized:
            return Tensor(self.dtype, **options)
        if self.dtype == "int16":
            return Tensor("int16", scale=max(-low, high) / 32767, **options)
        scale = (max(high, 0) - min(low, 0)) / 255
        zero_point = np.iinfo(self.dtype).min + round(-min(low, 0) / scale)
        return Tensor(self.dtype, scale=scale, zero_point=zero_point, **options)

    def fixed_result(self, **scales_and_zero_points):
        """For an operator whose result's quantization LiteRT prescribes."""
        scale, zero_point = scales_and_zero_points.get(self.dtype, (None, 0))
        return Tensor(self.dtype, scale=scale, zero_point=zero_point)

    def constant(self, *shape, low=-4.0, high=4.5, **options):
        tensor = self.result(low, high, shape=shape, **options)
        reals = self.random.uniform(low, high, shape)
        if self.is_quantized:
            limits = np.iinfo(self.dtype)
            reals = np.clip(
                np.rint(reals / tensor.scale) + tensor.zero_point, limits.min, limits.max
            )
        tensor.data = np.asarray(reals).astype(self.dtype)
        return tensor

    def __call__(self, *shape, **options):
        return self.constant(*shape, is_fed=True, **options)

    def weights(self, *shape, axis=0, dtype=None, largest=0.3):
        """Signed ones have a scale for each channel of the axis, unless it is None."""
        dtype = dtype or {"int16": "int8"}.get(self.dtype, self.dtype)
        if dtype in ("float32", "uint8"):
            return Maker(dtype, str(self.random.random())).constant(
                *shape, low=-largest, high=largest
            )
        most = {"int2": 1, "int4": 7, "int8": 127, "int16": 32767}[dtype]
        scale = self.random.uniform(0.5, 1, () if axis is None else shape[axis]) * largest / most
        integers = self.random.integers(-most, most + 1, shape)
        return constant(integers, dtype, scale=scale, axis=axis or 0)

    def bias(self, count, x=None, weights=None):
        reals = self.random.uniform(-1, 1, count)
        if x is None or x.scale is None:
            return constant(reals, "float32")
        scale = np.float32(x.scale) * np.float32(weights.scale)
        return constant(reals / scale, "int64" if x.dtype == "int16" else "int32", scale=scale)


class Case(NamedTuple):
    name: str
    dtype: str
    build: object  # From a maker to a node, a subgraph, or a tuple of subgraphs.
    options: dict  # For `assert_matches`.

    def subgraphs(self):
        built = self.build(Maker(self.dtype, self.name))
        parts = built if isinstance(built, tuple) else (built,)
        return [part if isinstance(part, Subgraph) else Subgraph([part]) for part in parts]


CASES: list[Case] = []


def add(name, dtypes, build, **options):
    for dtype in dtypes.split():
        CASES.append(Case(f"{name}-{dtype}", dtype, build, options))


def simple(title, dtypes, operands, result=None, table=None, /, name="", **options):
    """Both `operands` and `result` are functions of a maker."""

    def build(make):
        return node(title, operands(make), result and result(make), table, **options)

    add(f"{title} {name}".strip(), dtypes, build)


def of_type(dtype, count=1):
    return lambda make: [Tensor(dtype) for _ in range(count)]


def within(low, high):
    return lambda make: make.result(low, high)


def flags(make, *shape):
    return fed(make.random.random(shape) < 0.5)


def images(make):
    return [make(2, 7, 8, 5)]
