"""Every GPU plan: against the CPU, under a race detector, and for NVIDIA's and AMD's cards."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise.api.dispatch import Recorder
from lanewise.codegen.kernels import gpu_source
from lanewise.codegen.targets import amd_target
from lanewise.ops.fourier import plan as fourier_plan
from lanewise.runtime.gpu.compilers import compile_offline
from tests.support.devices import GPUS, HAS_NVIDIA, assembled, hip_backend, need_device
from tests.support.fourier import signal
from tests.support.fusion import assert_same
from tests.support.ordering import awkward
from tests.support.tools import need_program

STEPS = lw.Quantization(0.1, 3)


def top(x):
    return lw.topk(x, 5)


def suppressed(boxes):
    scores, there = np.arange(40, dtype="f4") % 7, getattr(boxes, "array", boxes)
    if isinstance(there, lw.Array):
        scores = lw.Array(there.data.queue.upload(scores))
    return lw.nms(boxes, scores, 0.2)


def sampled(x):
    return lw.sample(x, top_k=[9, None], top_p=0.8, min_p=0.01, rng=3)


def fused(x):
    return (lw.softmax(x * 2 + x[0]) @ x.T).max(0) + 1


FILTERS = [lw.constant(signal(shape, "f4")) for shape in [(8, 3, 3, 3), (6, 4, 2, 2), (5, 1, 3, 3)]]


def convolved(x):
    return lw.nn.conv2d(lw.nn.conv2d(x, FILTERS[0], padding=1), FILTERS[1], stride=2, groups=2)


def pooled(x):
    return lw.nn.max_pool2d(lw.nn.conv2d(x, FILTERS[2], padding=1, groups=5)[1:, 1:], 3, 2, 1)


def attended(x):
    return lw.nn.scaled_dot_product_attention(x[..., :4], x[..., 1:5], x[..., 3:], is_causal=True)


def normed(x):
    return lw.nn.layer_norm(x, x.shape[1:])


# Each takes an input for blocks of so many threads, and names the plan that it is for.
CASES = {
    "softmax rows": (lw.softmax, lambda n: signal((5, 150), "f4"), "registers"),
    "softmax halves": (lw.log_softmax, lambda n: signal((70, 6), "f2"), "registers"),
    "softmax columns": (lambda x: lw.softmax(x, 0), lambda n: signal((30, 9), "f4"), "registers"),
    "softmax parts": (lw.softmax, lambda n: signal((1, 130 * n + 1), "f4"), "parts"),
    "logsumexp": (lambda x: lw.logsumexp(x, 0), lambda n: signal((17 * n, 3), "f4"), "parts"),
    "quantize": (lambda x: lw.quantize(x, STEPS, "i1"), lambda n: signal((7, 9), "f4"), "element"),
    "sort": (lw.sort, lambda n: awkward((9, 20), "f4"), "tiles"),
    "argsort": (lambda x: lw.argsort(x, 0), lambda n: awkward((33, 5), "i8"), "tiles"),
    "merges": (lw.argsort, lambda n: awkward((1, 17 * n), "f4"), "merges"),
    "top-k": (top, lambda n: awkward((2, 9 * n), "f8"), "bounds"),
    "top-k in segments": (top, lambda n: np.arange(17000, dtype="f4") % 256, "bounds"),
    "nms": (suppressed, lambda n: abs(signal((40, 4), "f4")), "greedy"),
    "sample": (sampled, lambda n: signal((2, 600), "f4"), "rejection"),
    "fft": (lw.fft.ifft, lambda n: signal((3, 60), "c8"), "shared"),
    "fft of a prime": (lambda x: lw.fft.irfft(x, 17, 0), lambda n: signal((9, 3), "c16"), "shared"),
    "unrolled fft": (lw.fft.ifft, lambda n: signal((21, 120), "c8"), "registers"),
    "unrolled real fft": (lambda x: lw.fft.rfft(x, 34, 0), lambda n: signal((30, 40), "f8"), "reg"),
    "unrolled prime fft": (lw.fft.fft, lambda n: signal((40, 19), "c8"), "registers"),
    "long fft": (lw.fft.rfft, lambda n: signal((5120,), "f8"), "stages"),
    "stft": (lambda x: lw.fft.stft(x, 16), lambda n: signal((2, 50), "f4"), "shared"),
    "istft": (lambda x: lw.fft.istft(x, 16), lambda n: signal((9, 7), "c8"), "overlap-add"),
    "fused": (lw.jit(fused), lambda n: signal((20, 18), "f4"), "tiles of"),
    "product": (lw.jit(lambda x: x @ x.T), lambda n: signal((9, 150), "f4"), "tiles of"),
    "convolution": (lw.jit(convolved), lambda n: signal((2, 3, 7, 6), "f4"), "tiles of"),
    "pool": (lw.jit(pooled), lambda n: signal((2, 5, 7, 6), "f4"), "a thread for each"),
    "attention": (lw.jit(attended), lambda n: signal((1, 2, 70, 6), "f4"), "a running softmax"),
    "norm": (lw.jit(normed), lambda n: signal((5, 70), "f4"), "3 passes"),
    "sum": (lw.jit(np.sum), lambda n: abs(signal((130 * n + 1,), "f4")), "parts"),
}
every_case = pytest.mark.parametrize("name", CASES)


@pytest.fixture(autouse=True)
def _unroll_small_batches(request, monkeypatch):
    if request.node.callspec.params.get("name", "").startswith("unrolled"):
        monkeypatch.setattr(fourier_plan, "LEAST_UNROLLED_POINTS", 0)


def recipes_of(name, backend):
    """Its input, that input on the device, and the kernels that it runs."""
    function, make, plan = CASES[name]
    x = make(min(backend.target.group.threads, 256))
    there = lw.Array(backend.queue.upload(x))
    if hasattr(function, "report"):
        (program,) = function.report(there).programs
        launches = [launch for _, launch in program.executable.launches(program.sizes)]
    else:
        function(recorder := Recorder(there))
        launches = recorder.launches
    assert any(str(launch.recipe.plan).startswith(plan) for launch in launches)
    return x, there, [launch.recipe for launch in launches]


def check_against_the_cpu(name, backend):
    function, (x, there, _) = CASES[name][0], recipes_of(name, backend)
    results = function(there)
    results = (
        tuple(result.numpy() for result in results) if function is top else results.numpy()[()]
    )
    assert_same(results, function(x), of_largest=True)


@pytest.mark.costly
@every_case
def test_it_agrees_with_the_cpu(gpu, name):
    check_against_the_cpu(name, gpu.backend)


@pytest.mark.costly
@pytest.mark.skipif("opencl" not in GPUS, reason="OpenCL is not among the devices")
@pytest.mark.parametrize("threads", [8, 48])
def test_no_kernel_has_a_race(threads, tmp_path):
    log, here = tmp_path / "oclgrind.log", os.path.dirname(__file__)
    checker = [need_program("oclgrind"), "--data-races", "--max-wgsize", str(threads), "--log", log]
    checker += ["--build-options", "-O0"]  # It cannot run all that its own optimiser makes.
    tests = [__file__, f"{here}/../te/test_fuzz.py", f"{here}/../te/test_threads.py"]
    chosen = "agrees_with_the_cpu or test_a_binding or classic"
    finished = subprocess.run(
        [*checker, sys.executable, "-m", "pytest", "-q", *tests, "-k", chosen],
        env={**os.environ, "LANEWISE_TEST_DEVICES": "opencl", "LANEWISE_TEST_ALL": "1"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout[-3000:]
    assert log.read_text()[:3000] == ""


@pytest.mark.costly
@pytest.mark.skipif("cuda" not in GPUS, reason="CUDA is not among the devices")
@every_case
def test_it_compiles_for_sm_90(name):
    device = need_device("cuda")
    for recipe in recipes_of(name, device.backend)[2]:
        cuda, nvptx = map(device.backend.target_for, ("cuda", "nvptx"))
        function = recipe.trace(cuda)
        cubin, ptx = (
            compile_offline(gpu_source(function, target)[1], target) for target in (cuda, nvptx)
        )
        assert cubin[:4] == assembled(ptx, cuda.llvm_cpu)[:4] == b"\x7fELF"
        if name == "softmax rows":
            assert b"shfl.sync" in ptx and b"ld.global.v4" in ptx.replace(b".nc", b"")


@pytest.mark.skipif("cuda" not in GPUS or HAS_NVIDIA, reason="it runs on the shim")
@every_case
def test_it_compiles_for_gfx90a_and_runs_as_hip(name, tmp_path):
    check_against_the_cpu(name, hip_backend())
    for recipe in recipes_of(name, hip_backend())[2]:
        text = gpu_source(recipe.trace(target := amd_target()), target)[1]
        (path := tmp_path / "kernels.o").write_bytes(compile_offline(text, target))
        symbols = subprocess.check_output([need_program("readelf"), "-sW", path], text=True)
        assert "kernel_0.kd" in symbols and not re.search(r"UND +\S", symbols)
        assert name != "softmax rows" or "ds.bpermute" in text
