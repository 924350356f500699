import subprocess
import sys
import textwrap

import numpy as np
import pytest

from lanewise import tvm
from lanewise.tvm import te, topi
from tests.support.expressions import evaluate
from tests.support.softmax import assert_close, reference, sample
from tests.support.tools import need_program, run_python


def python(tmp_path, program, *arguments):
    (tmp_path / "test_it.py").write_text(textwrap.dedent(program))
    command = [sys.executable, "-m", *arguments, "test_it.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_classic_script(tmp_path):
    need_program("cc")
    program = """
        import numpy as np
        import tvm
        import tvm.contrib.nvcc
        import tvm.testing
        from tvm import te
        from tvm.contrib import cc, utils

        target, n = tvm.target.Target(target="llvm", host="llvm"), te.var("n")
        A = te.placeholder((n,), name="A")
        B = te.compute(A.shape, lambda i: tvm.tir.Select(i % 2 == 0, A(i), -A[i]), name="B")
        s = te.create_schedule(B.op).normalize()
        with target:
            function = tvm.build(tvm.lower(s, [A, B], simple_mode=True), name="alternate")
        folder, device = utils.tempdir(), tvm.device(target.kind.name, 0)
        function.save(folder.relpath("f.o"))
        cc.create_shared(folder.relpath("f.so"), [folder.relpath("f.o")])
        a, b = tvm.nd.array(np.ones(3, A.dtype), device), tvm.nd.empty((3,), B.dtype, device)
        tvm.runtime.load_module(folder.relpath("f.so"))(a, b)
        tvm.testing.assert_allclose(b.asnumpy(), [1, -1, 1])
        try:
            function(a, tvm.nd.empty((4,)))
        except tvm.TVMError:
            print(__name__, *sorted(folder.listdir()))
        for line in ["from tvm import relay", "import tvm.micro", "tvm.relax", "te.hybrid"]:
            try:
                exec(line)
            except (ImportError, AttributeError) as error:
                print(str(error).partition(":")[0])
    """
    lacking = [f"lanewise has no tvm.{name}" for name in ("relay", "micro", "relax", "te.hybrid")]
    assert python(tmp_path, program, "lanewise.tvm").splitlines() == ["__main__ f.o f.so", *lacking]


def test_a_real_tvm_is_not_shadowed(tmp_path):
    (tmp_path / "tvm.py").write_text("real = True")
    assert run_python("import lanewise.tvm, tvm; print(tvm.real)", PYTHONPATH=tmp_path) == "True"


def test_the_plugin(tmp_path, monkeypatch):
    program = """
        import tvm.testing

        size = tvm.testing.parameter(1, 2, ids=["one", "two"])
        name, length = tvm.testing.parameters(("a", 1), ("bc", 2), ("def", 3))
        made = []

        @tvm.testing.fixture(cache_return_value=True)
        def items(size):
            made.append(size)
            return [0] * size

        def test_each(target, dev, items, size, name, length):
            assert (target, dev.exist, len(name), len(items)) == ("llvm", True, length, size)
            assert made.count(size) == 1
            items.clear()

        @tvm.testing.parametrize_targets("llvm", "metal")
        def test_some(target, dev):
            assert dev == tvm.cpu()

        @tvm.testing.requires_gpu
        def test_gpu():
            raise AssertionError
    """
    monkeypatch.setenv("TVM_TEST_TARGETS", "llvm;metal")
    assert "7 passed, 8 skipped" in python(tmp_path, program, "pytest", "-p", "lanewise.tvm.plugin")


def test_targets_and_devices():
    assert tvm.target.Target("nvptx").keys == ["cuda", "gpu"]
    assert tvm.device("llvm -mcpu=core-avx2").exist
    assert not tvm.device("metal").exist
    assert not tvm.testing.device_enabled("abacus")
    assert topi.testing.dispatch("llvm", {"generic": 1, "gpu": 2}) == 1
    assert topi.testing.dispatch("rocm", {"generic": 1, "gpu": 2}) == 2
    y = topi.nn.softmax(x := te.placeholder((3, 4)))
    assert "threadIdx.x" in str(tvm.lower(topi.cuda.schedule_injective(z := x + 1), [x, z]))
    with pytest.raises(tvm.TVMError, match="no metal back end"):
        tvm.build(topi.cuda.schedule_softmax(y), [x, y], "metal")


@pytest.mark.parametrize("kind", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("axis", [0, -1])
def test_softmax_is_an_expression_and_reaches_the_tuned_kernel(kind, dtype, axis):
    x, data = te.placeholder((9, 70), dtype), sample((9, 70), dtype)
    y = getattr(topi.nn, kind)(x, axis)
    assert_close(kind, evaluate(y, {x: data}), reference(kind, data, axis))
    schedule, out = topi.x86.schedule_softmax(y), np.empty_like(data)
    assert "maxelem" not in str(tvm.lower(schedule, [x, y]))
    tvm.build(schedule, [x, y], "llvm")(data, out)
    assert_close(kind, out, reference(kind, data, axis))


@pytest.mark.parametrize(
    "name", ["add", "subtract", "divide", "maximum", "power", "less", "not_equal", "logical_xor"]
)
def test_broadcasting_operators(name):
    a, b = te.placeholder((3, 1, 5)), te.placeholder((4, 1))
    x, y = np.abs(sample((3, 1, 5), "f4")), sample((4, 1), "f4").round()
    expected = getattr(np, name)(x, y)
    np.testing.assert_allclose(evaluate(getattr(topi, name)(a, b), {a: x, b: y}), expected, 1e-6)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "argmax", "argmin", "all", "any"])
@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (0, True), (-1, False)])
def test_reductions(name, axis, keepdims):
    data = sample((3, 2, 4), "f4", spread=2).round()
    data[0, 1, 2] = np.nan
    x = te.placeholder(data.shape, "bool" if name in ("all", "any") else "float32")
    result = evaluate(getattr(topi, name)(x, axis, keepdims), {x: data.astype(x.dtype)})
    np.testing.assert_array_equal(result, getattr(np, name)(data, axis, keepdims=keepdims))


def test_elementwise_operators():
    x, data = te.placeholder((7,)), np.float32([-3, -0.5, 0, 0.5, 1.5, 2, 9])
    y = topi.elemwise_sum(
        [topi.sign(x), topi.clip(x, -1, 2), topi.nn.relu(x), topi.full_like(x, 2)]
    )
    expected = np.sign(data) + data.clip(-1, 2) + np.maximum(data, 0) + 2
    result = evaluate(topi.cast(topi.broadcast_to(y, (2, 7)), "float64"), {x: data})
    assert np.array_equal(result, [expected] * 2)


def test_the_runtimes_small_names():
    x = te.placeholder((4,))
    y = te.compute((4,), lambda i: x[i] + 1)
    schedule = te.create_schedule(y.op)
    schedule[y].bind(schedule[y].split(y.op.axis[0], nparts=1)[0], te.thread_axis("pipeline"))
    module = tvm.build(schedule, [x, y], "llvm", name="add")
    assert module.get_function("add") is module and module.imported_modules == []
    assert tvm.cpu().max_threads_per_block is None and y.op.same_as(schedule[y].op)
    with pytest.raises(ValueError, match="would be for"):
        tvm.build(schedule, [x, y], "llvm -mtriple=x86_64-pc-windows-msvc")


def test_variables_and_thread_limits():
    scale = tvm.tir.Var("scale", "float32")
    assert (scale.name, scale.dtype) == ("scale", "float32")
    assert isinstance(te.var(), tvm.tir.Var) and not isinstance(scale + 1, tvm.tir.Var)
    names = ("cuda", "opencl", "cuda -max_num_threads=64")
    assert [tvm.target.Target(name).max_num_threads for name in names] == [1024, 256, 64]


def test_a_cuda_target_keeps_its_options():
    target = tvm.target.cuda("a100", "sm_80", "-max_num_threads=64")
    assert (target.attrs["arch"], target.max_num_threads) == ("sm_80", 64)
    assert str(tvm.target.cuda()) == "cuda"


def test_what_operator_tests_use_around_them(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["tvm.testing.plugin"]')
    program = """
        import pytest
        import tvm
        from tvm.contrib import nvcc
        from tvm.contrib.pickle_memoize import memoize

        @pytest.mark.parametrize("target", ["metal"])
        def test_a_missing_target(target):
            assert False

        def test_helpers():
            assert nvcc.have_int8("6.1") and nvcc.have_bf16("10.0") and not nvcc.have_fp16("5.2")
            assert tvm.cpu().compute_version is None
            with tvm.transform.PassContext(opt_level=3):
                assert memoize("key")(lambda: 3)() == 3
            target = tvm.target.Target("llvm --device arm_cpu --mtriple aarch64-linux-gnu")
            assert target.keys == ["arm_cpu", "cpu"]
            assert target.attrs["mtriple"] == "aarch64-linux-gnu"
    """
    output = python(tmp_path, program, "pytest", "-q", "-p", "lanewise.tvm.plugin")
    assert "1 passed, 1 skipped" in output
