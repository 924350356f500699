"""Float remainders and floored quotients are NumPy's, bit for bit, on every target."""

import operator

import numpy as np
import pytest

import lanewise as lw
from lanewise import kernel as k
from lanewise import te
from lanewise.codegen.kernels import gpu_source
from lanewise.codegen.targets import amd_target, nvidia_target
from lanewise.ir.dtypes import as_dtype
from lanewise.ir.expressions import from_lanes
from lanewise.ir.nodes import constant_lanes
from tests.support.devices import need_device

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FUNCTIONS = {np.mod: operator.mod, np.floor_divide: operator.floordiv, np.fmod: te.truncmod}
every_float = pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])


def operands(dtype, count=3000):
    """Every pair of some edge cases, then random bits, then quotients near the last whole float."""
    info, random = np.finfo(dtype), np.random.default_rng(0)
    sizes = [0, 0.1, 1, 3, 5.5, 1e10, info.max, info.tiny, info.smallest_subnormal, np.inf, np.nan]
    edges = np.array([*sizes, *(-size for size in sizes)], dtype)
    bits = random.integers(0, 256, (2, count * info.bits // 8), np.uint8).view(dtype)
    near = random.uniform(-1, 1, (2, count)) * [[2.0**info.nmant], [1]]
    pairs = np.reshape(np.meshgrid(edges, edges), (2, -1))
    return np.concatenate([pairs, bits, near.astype(dtype)], axis=1)


def assert_identical(result, expected):
    np.testing.assert_array_equal(result, expected)
    assert (np.signbit(result) == np.signbit(expected))[expected == 0].all()


def schedule_of(dtype, length, has_blocks=False):
    x, y = (te.placeholder((length,), dtype) for _ in range(2))
    results = te.compute((length,), lambda i: [call(x[i], y[i]) for call in FUNCTIONS.values()])
    schedule = te.create_schedule(results[0].op)
    stage = schedule[results[0]]
    outer, inner = stage.split(results[0].op.axis[0], 4)
    stage.vectorize(inner)
    if has_blocks:  # In one thread, the long divisions would pass a driver's limit on loops.
        stage.bind(outer, te.thread_axis("blockIdx.x"))
    return schedule, [x, y, *results]


@every_float
@pytest.mark.parametrize("target", ["cpu", "c", "interpreter"])
def test_on_the_host(target, dtype):
    x, y = operands(dtype, 100 if target == "interpreter" else 3000)
    results = [np.empty_like(x) for _ in FUNCTIONS]
    lw.build(*schedule_of(dtype, len(x)), target)(x, y, *results)
    for ufunc, result in zip(FUNCTIONS, results, strict=True):
        assert_identical(result, ufunc(x, y))


@every_float
def test_on_a_device(gpu, dtype):
    x, y = operands(dtype)
    arrays = [lw.to_device(array, gpu) for array in (x, y, x, x, x)]
    lw.build(*schedule_of(dtype, len(x), has_blocks=True), gpu.kind)(*arrays)
    for ufunc, result in zip(FUNCTIONS, arrays[2:], strict=True):
        expected, kept = ufunc(x, y), np.ones(len(x), bool)
        if gpu.kind == "vulkan" and ufunc is not np.fmod:  # Its arithmetic may flush subnormals.
            for values in (x, y, np.fmod(x, y), expected):
                kept &= ~((values != 0) & (abs(values) < np.finfo(dtype).tiny))
        assert_identical(result.numpy()[kept], expected[kept])


@pytest.mark.parametrize("target", [nvidia_target("nvptx"), amd_target()], ids=["nvptx", "rocm"])
def test_targets_with_no_c_library_need_none(target):
    _, text = gpu_source(lw.lower(*schedule_of("float64", 8)).function(target), target)
    assert "fmod" not in text


def test_jitted_with_no_c_library():
    x = lw.to_device(np.float32([1e10, 5.5, -7]), need_device("vulkan"))
    y = lw.to_device(np.float32([3, np.inf, 2]), need_device("vulkan"))
    assert lw.jit(np.mod)(x, y).numpy().tolist() == [1, 5.5, 1]


@every_float
def test_constants_fold_exactly(dtype):
    x, y = operands(dtype, 10)
    for ufunc in (np.mod, np.floor_divide):
        folded = FUNCTIONS[ufunc](from_lanes(x), from_lanes(y))
        assert folded.dtype is as_dtype(dtype)
        assert_identical(constant_lanes(folded), ufunc(x, y))
    assert te.floormod(1e10, 3).value == 1
    assert (te.const(5.5, dtype) % np.inf).value == 5.5


def test_in_the_kernel_language():
    @k.define(x=k.array("float32", "n"), out=k.array("float32", 3, "n"))
    def divisions(x, out):
        for chunk in k.vector_loop(x.shape[0], lanes=4):
            out[0, chunk], out[1, chunk], out[2, chunk] = x[chunk] % 3, x[chunk] % 1, x[chunk] // 1

    x, out = np.float32([1e10, -2.5, 0.25, -0.0, 7]), np.empty((3, 5), np.float32)
    lw.build(divisions)(x, out)
    assert_identical(out, np.stack([x % 3, x % 1, x // 1]))


def test_an_integer_remainder_by_zero_is_zero():
    assert te.truncmod(7, 0).value == np.fmod(7, 0)
