import sys

import pytest

import lanewise as lw
from lanewise import te
from lanewise.codegen.kernels import gpu_source
from lanewise.codegen.targets import nvidia_target
from lanewise.runtime.gpu.compilers import compile_offline
from tests.support.devices import GPUS, assembled
from tests.support.tools import need_module

pytestmark = pytest.mark.skipif("cuda" not in GPUS, reason="CUDA is not among the devices")

SOURCE = 'extern "C" __global__ void kernel_0(float *x) { x[0] = x[1] * x[2] + x[3]; }'


@pytest.fixture
def nvrtc():
    need_module("cuda")
    return need_module("cuda.bindings.nvrtc")


def test_it_needs_only_the_bindings(nvrtc, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.core", None)
    assert compile_offline(SOURCE, nvidia_target("cuda"))[:4] == b"\x7fELF"


def test_a_product_and_a_sum_are_not_fused(nvrtc):
    rounded_twice = SOURCE.replace("x[1] * x[2] + x[3]", "__fadd_rn(__fmul_rn(x[1], x[2]), x[3])")
    target = nvidia_target("cuda")
    assert compile_offline(SOURCE, target) == compile_offline(rounded_twice, target)


def test_nvidia_assembles_our_ptx(nvrtc):
    x = te.placeholder((8,))
    y = te.compute((8,), lambda i: x[i] + 1)
    module = lw.build(te.create_schedule(y.op), [x, y], "cuda -arch=sm_80")
    target = nvidia_target("nvptx", "sm_80")
    ptx = compile_offline(gpu_source(module.function, target)[1], target)
    assert assembled(ptx, "sm_80")[:4] == b"\x7fELF"


def test_a_failure_gives_the_compilers_log(nvrtc):
    with pytest.raises(lw.Error, match="undeclared_name"):
        compile_offline(SOURCE.replace("x[3]", "undeclared_name"), nvidia_target("cuda"))
    with pytest.raises(lw.Error, match=r"(?s)sm_11.*architecture"):
        compile_offline(SOURCE, nvidia_target("cuda", "sm_11"))


def test_a_library_that_does_not_load_is_named(nvrtc, monkeypatch):
    def fail():
        raise RuntimeError("libnvrtc.so is damaged")

    monkeypatch.setattr(nvrtc, "nvrtcVersion", fail)
    with pytest.raises(lw.Error, match=r"(?=.*libnvrtc.so is damaged)(?=.*lanewise\[cuda\])"):
        compile_offline(SOURCE, nvidia_target("cuda"))
