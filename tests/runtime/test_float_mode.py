"""A call follows its caller's floating-point mode, and leaves no trace of it in a cache."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise import kernel as k
from lanewise import layers
from lanewise.ir.dtypes import DType
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.runtime.host import host_target
from lanewise.runtime.kernels import compile_kernel, load_kernel
from tests.support.float_modes import MODES, float_mode
from tests.support.tools import run_python

PATHS = os.pathsep.join([str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH", "")])


@pytest.mark.parametrize("mode", MODES)
def test_workers_follow_the_caller(mode):
    """Workers that start in one mode are then used from the other."""
    program = f"""
        from contextlib import nullcontext
        from lanewise import kernel as k
        from tests.support.float_modes import float_mode

        @k.define(x=k.array("float32", "size"), squares=k.array("float32", "size"))
        def square(x, squares):
            for index in k.parallel_loop(x.shape[0]):
                squares[index] = x[index] * x[index]

        run = lw.build(square)
        x = np.random.default_rng(0).random(1 << 21, np.float32) * np.float32(1e-20)
        squares, wrong = np.empty_like(x), 0
        for threads, is_changed in [(2, True), (3, False), (3, True)]:
            lw.set_num_threads(threads)
            with float_mode({mode!r}) if is_changed else nullcontext():
                expected = (x * x).tobytes()
                for _ in range(10):
                    run(x, squares)
                    wrong += squares.tobytes() != expected
        print(wrong)
    """
    assert run_python(program, PYTHONPATH=PATHS) == "0"


@pytest.mark.parametrize("mode", MODES)
def test_a_cached_kernel_has_the_constants_of_the_default_mode(mode):
    def trace():
        with tracing() as traced:
            x = k.Array(buffer_parameter("x", DType.float32))
            x[0], x[1], x[2] = k.constant(1e-20) * 1e-20, k.constant(0.1), k.constant(0.7)
        return traced.function("fill")

    expected = compile_kernel(trace(), host_target())
    with float_mode(mode):
        kernel = load_kernel(f"constants, rounded {mode}", host_target(), trace)
    assert kernel.artifact.code == expected.code


@pytest.mark.parametrize("mode", ["upward", "downward"])
@pytest.mark.parametrize("route", ["jit", "layer"])
def test_tables_are_those_of_the_default_mode(mode, route):
    x = np.random.default_rng(0).random((2, 154)).astype(np.complex64)

    def prepared():
        if route == "jit":
            transform = lw.jit(lambda x: lw.fft.fft(x))
            transform(x)
            return lambda: transform(x)
        src, dst = layers.Tensor(layers.TensorInfo(x.shape, "complex64")), layers.Tensor()
        workload = layers.FFT().configure(src, dst, backends="cpu")
        src.import_memory(x)
        dst.allocate()
        return lambda: workload.run() or dst.memory

    expected = prepared()().tobytes()
    gc.collect()  # The tables are shared for as long as anything holds them.
    with float_mode(mode):
        run = prepared()
    assert run().tobytes() == expected
    del run
    gc.collect()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "function",
    [
        lambda x, scale: x * 1e-40,
        lambda x, scale: x * 0.7 + 0.1,
        lambda x, scale: x * scale,
        lambda x, scale: np.where(x > 2, x, 1e-40),
        lambda x, scale: x * [scale].pop(),  # This one is not proved pure.
    ],
)
def test_a_jitted_function_keeps_no_scalar_from_another_mode(function, mode):
    x, jitted = np.ones(4, np.float32), lw.jit(function)
    with float_mode(mode):
        jitted(x, 1e-40)
    assert jitted(x, 1e-40).tobytes() == lw.jit(function)(x, 1e-40).tobytes()


@pytest.mark.parametrize("mode", ["upward", "downward"])
def test_a_prepared_call_is_that_of_the_default_mode(mode):
    program = """
        from contextlib import nullcontext
        from tests.support.float_modes import float_mode
        x = np.random.default_rng(0).random((2, 154)).astype(np.float32)
        calls = lambda: [lw.fft.fft(x, norm="ortho"), lw.softmax(x.astype("f8"), beta=0.3)]
        with float_mode(os.environ["MODE"]) if os.environ["MODE"] else nullcontext():
            calls()
        print([result.tobytes().hex() for result in calls()])
    """
    changed, default = (run_python(program, MODE=name, PYTHONPATH=PATHS) for name in (mode, ""))
    assert changed == default


@pytest.mark.parametrize("mode", MODES)
def test_a_module_is_built_in_the_default_mode(mode):
    @k.define(x=k.array("float32", 3))
    def fill(x):
        x[0], x[1], x[2] = k.constant(1e-20) * 1e-20, k.constant(0.1), k.constant(0.7)

    with float_mode(mode):
        module = lw.build(fill)
    module(result := np.empty(3, np.float32))
    assert result.tobytes() == np.array([np.float32(1e-20) ** 2, 0.1, 0.7], np.float32).tobytes()
