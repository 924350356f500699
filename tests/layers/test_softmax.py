"""Counterparts of the softmax tests of Arm Compute Library and Arm NN, with their figures."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from lanewise.layers import LogSoftmax, Softmax, Tensor, TensorInfo
from tests.support.devices import IS_THOROUGH, KINDS, need_device
from tests.support.softmax import assert_close, reference

SMALL, LARGE = [(9, 9), (10, 256), (8, 353), (5, 781)], [(10, 1000), (10, 3989), (11, 7339)]
FOUR_AXES = [(9, 9, 9, 9), (9, 1, 10, 31), (9, 1, 10, 256), (2, 2, 5, 781)]


@pytest.fixture(params=["reference", *(kind for kind in KINDS if kind != "cuda")])
def backend(request):
    return request.param if request.param == "reference" else need_device(request.param).kind


def run(layer, x, backend, quantization=None):
    src, dst = Tensor(TensorInfo(x.shape, x.dtype, quantization)), Tensor()
    workload = layer.configure(src, dst, backends=[backend])
    padded = np.full(src.info.padded_shape, np.nan if x.dtype.kind == "f" else 127, x.dtype)
    padded[..., : x.shape[-1]] = x
    src.import_memory(padded)
    dst.allocate()
    workload.run()
    assert workload.backend == backend
    return dst.read()


@pytest.mark.parametrize("shape", SMALL)
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_configuration(backend, shape, dtype):
    src = Tensor(TensorInfo(shape, dtype, lw.Quantization(1 / 255) if dtype == "uint8" else None))
    dst = Tensor(TensorInfo(shape, dtype, lw.Quantization(1 / 256)))
    assert src.info.resizable and dst.info.resizable
    plan = Softmax(pad_rows=True).configure(src, dst, backends=[backend]).plan
    assert src.info.valid_region == dst.info.valid_region == ((0, 0), shape)
    assert plan.vector_width == (4 if shape[1] >= 512 else 8)
    assert plan.shares_row == (shape[1] >= 512 and backend not in ("cpu", "reference"))
    assert (src.info.padding, dst.info.padding) == (-shape[1] % plan.vector_width, -shape[1] % 16)


def frozen(shape, dtype, zero_point=None):
    quantization = None if zero_point is None else lw.Quantization(1 / 256, zero_point)
    return TensorInfo(shape, dtype, quantization, resizable=False)


@pytest.mark.parametrize(
    "src, dst, field",
    [
        (frozen((13, 27), "f4"), frozen((13, 27), "f2"), "dtype"),
        (frozen((13, 27), "f4"), frozen((11, 27), "f4"), "shape"),
        (frozen((13, 27), "u1", 12), frozen((13, 27), "u1", 12), "quantization"),
        (frozen((13, 27), "f4"), frozen((13, 27), "f4"), "padding"),
        (frozen((2, 13, 27), "f4"), frozen((2, 13, 27), "f4"), "padding"),
        (frozen((13, 32), "f4"), frozen((13, 32), "f4"), ""),
        (frozen((13, 32), "u1", 12), frozen((13, 32), "u1", 0), ""),
        (frozen((13, 32), "i1", 12), frozen((13, 32), "i1", -128), ""),
    ],
)
def test_validation(backend, src, dst, field):
    status = Softmax(pad_rows=True).validate(src, dst, backend=backend)
    assert bool(status) == (not field) and field in status.reason
    assert bool(Softmax().validate(src, dst, backend=backend)) == (field in ("", "padding"))


def check(backend, shape, dtype, beta, merged, pad_rows):
    random, axes = np.random.default_rng(0), tuple(range(-merged, 0))
    quantization = lw.Quantization(0.5, -10) if "int" in dtype else None
    for reach in (1000, 10):
        x = random.integers(0, 101, shape) if quantization else random.uniform(-reach, reach, shape)
        x = x.astype(dtype)
        result = run(Softmax(beta, axes, pad_rows=pad_rows), x, backend, quantization)
        assert result.dtype == dtype
        assert_close(
            "softmax", result, reference("softmax", x, axes, beta / (1 + bool(quantization)))
        )


@pytest.mark.costly
@pytest.mark.parametrize("dtype", ["float16", "float32", "uint8", "int8"])
@pytest.mark.parametrize("shapes", [SMALL, LARGE, FOUR_AXES], ids=["small", "large", "4-D"])
def test_running(backend, dtype, shapes):
    if backend == "vulkan" and not IS_THOROUGH:  # Each shape compiles, and OpenCL has them all.
        shapes = shapes[:1]
    for shape, beta in itertools.product(shapes, [1.0, 2.0]):
        for merged in range(1, min(len(shape), 3) + 1):
            check(backend, shape, dtype, beta, merged, pad_rows=False)


@pytest.mark.parametrize(
    "shape, dtype, merged",
    [
        ((9, 9), "uint8", 1),
        ((8, 353), "float32", 1),
        ((5, 781), "float16", 1),
        ((3, 5, 27), "float32", 2),
    ],
)
def test_garbage_in_the_padding_changes_nothing(backend, shape, dtype, merged):
    check(backend, shape, dtype, 2.0, merged, pad_rows=True)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("scale, beta, axis", [(1, 1, -1), (1, 1, 3), (0.1, 10, 3), (1, 1, -2)])
def test_log_softmax(backend, dtype, scale, beta, axis):
    x = (scale * np.reshape([0, -6, 2, 4, 3, -2, 10, 1], (1, 1, 2, 4))).astype(dtype)
    along_rows = [4.14297, 10.14297, 2.14297, 0.14297, 7.00104, 12.00104, 0.00105, 9.00104]
    down = [3.048587, 4.018149, 8.000336, 0.048587, 0.048587, 0.018149, 0.000335, 3.048587]
    result = run(LogSoftmax(beta, axis), x, backend).ravel().astype(float)
    np.testing.assert_allclose(down if axis == -2 else along_rows, -result, rtol=0.01)
