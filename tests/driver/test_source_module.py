"""The c and hls targets."""

import platform
import subprocess

import numpy as np
import pytest

import lanewise as lw
from lanewise import te
from lanewise.ops.fourier.operator import Transform
from lanewise.ops.ordering.operator import Order
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator
from lanewise.tvm import topi
from tests.support import fourier, softmax
from tests.support.machines import SANITIZERS, STRICT_C, AsC, run_operators
from tests.support.ordering import awkward, stable_order
from tests.support.tools import need_program
from tests.te.test_fuzz import random_case


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_softmax_under_the_sanitizers(dtype):
    quantization = lw.Quantization(0.05, 3) if dtype == "int8" else None
    inputs = [softmax.sample(shape, dtype) for shape in [(9, 5), (3, 300), (2, 16, 7)]]
    calls = [(SoftmaxOperator(Kind.softmax, (1,), 1.0, quantization), x) for x in inputs]
    for x, (result,) in zip(inputs, run_operators(AsC(), calls)[0], strict=True):
        beta = 0.05 if quantization else 1
        softmax.assert_close("softmax", result, softmax.reference("softmax", x, 1, beta))


def test_topk_under_the_sanitizers():
    inputs = [awkward(shape, "f4", seed) for seed, shape in enumerate([(5, 12), (2, 999)] * 3)]
    calls = [(Order(1, True, outputs=("sorted", "indices"), kept=7), x) for x in inputs]
    for x, (_, indices) in zip(inputs, run_operators(AsC(), calls)[0], strict=True):
        assert np.array_equal(indices, stable_order(x, 1, True)[:, :7])


def test_transforms_under_the_sanitizers():
    inputs = [fourier.signal(shape, "f4") for shape in [(1, 512), (9, 12), (1, 134)]]
    calls = [(Transform("from_real", 1, None), x) for x in inputs]
    for x, (result,) in zip(inputs, run_operators(AsC(), calls)[0], strict=True):
        fourier.assert_close(result, fourier.exact("rfft", x), 2)


@pytest.mark.parametrize("seed", range(12))
def test_a_schedule_never_changes_a_result(seed, tmp_path):
    inputs, outputs, arguments, schedule = random_case(seed, binds=False)
    arrays = [known.value.astype(known.tensor.dtype) for known in inputs]
    arrays += [np.full(known.value.shape, 99, known.tensor.dtype) for known in outputs]
    module = lw.build(schedule, arguments, "c")
    module(*arrays)
    for result, known in zip(arrays[2:], outputs, strict=True):
        assert np.array_equal(result, known.value)
    module.save(path := tmp_path / "module.c")
    subprocess.run([need_program("cc"), *STRICT_C, "-fsyntax-only", path], check=True)


def gather(target):
    length = te.var("int")
    x, where = te.placeholder((length,), name="*/ x"), te.placeholder((2,), "int32", name="done")
    doubled = te.compute(x.shape, lambda i: x[i] * 2, "status")
    result = te.compute((2,), lambda i: doubled[where[i]])
    return lw.build(te.create_schedule(result.op), [x, where, result], target, "gather")


PROGRAM = """
#include <stdio.h>
#include "gather.h"
int main(void) {
  float x[3] = {1, 2, 3}, out[2];
  int32_t inside[2] = {2, 0}, outside[2] = {0, 3};
  if (lw_gather(x, inside, out, 3)) return 1;
  printf("%g %g ", out[0], out[1]);
  puts(lw_gather_error(lw_gather(x, outside, out, 3)));
  return 0;
}
"""


def test_a_c_program_calls_it_and_a_failure_leaks_nothing(tmp_path):
    gather("c").save(tmp_path / "gather.c")
    (tmp_path / "main.c").write_text(PROGRAM)
    command = [need_program("cc"), *STRICT_C, *SANITIZERS, "main.c", "gather.c", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "main").startswith(b"6 2 'compute' reads outside")


@pytest.mark.parametrize(
    "flag",
    ["-ffast-math", "-ffinite-math-only", "-funsafe-math-optimizations"]
    + ["-freciprocal-math", "-fno-signed-zeros"]
    + ["-mfpmath=387"] * (platform.machine() == "x86_64"),
)
def test_flags_that_would_change_results_are_refused(tmp_path, flag):
    gather("c").save(tmp_path / "gather.c")
    command = [need_program("gcc"), "-fsyntax-only", flag, tmp_path / "gather.c"]
    assert b"this code needs" in subprocess.run(command, capture_output=True).stderr


def test_only_running_needs_a_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    x, bias = np.float32([[1, 2, 3]]), np.float32([5, 6, 7])[::-1]
    module = lw.jit(lambda x: lw.softmax(x + bias) * 3).build(x, target="c")
    module.save(tmp_path / "weights.c")
    with pytest.raises(lw.Error, match="no-such-compiler"):
        module(x, out := np.zeros_like(x))
    monkeypatch.delenv("CC")
    module.export_library(tmp_path / "weights.so")
    lw.load(tmp_path / "weights.so")(x, out)
    np.testing.assert_allclose(out, 1, 1e-6)
    (tmp_path / "own.h").write_text("mine")
    with pytest.raises(ValueError, match="would replace"):
        module.save(tmp_path / "own.c")
    assert not (tmp_path / "own.c").exists()


@pytest.mark.parametrize("kind, axis", [("softmax", 1), ("log_softmax", 2)])
def test_hls_softmax_is_pipelined_and_holds_one_row(kind, axis):
    need_program("g++")
    x, data = te.placeholder((30, 40, 50)), softmax.sample((30, 40, 50), "f4")
    y = getattr(topi.nn, kind)(x, axis)
    module = lw.build(topi.hls.schedule_softmax(y), [x, y], "hls")
    module(data, result := np.zeros_like(data))
    softmax.assert_close(kind, result, softmax.reference(kind, data, axis))
    source = module.get_source()
    assert source.count("INTERFACE m_axi") == 2 and source.count("HLS PIPELINE") == 4
    assert f"[{data.shape[axis]}];" in source and "[60000]" not in source
    assert "static float" in source and "alloc" not in source


def test_hls_has_no_heap():
    with pytest.raises(lw.Error, match="'status' must be a constant"):
        gather("hls")
