import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise import te
from lanewise.runtime.host import host_target, runnable_targets
from tests.support.tools import need_program, run_python

HERE = Path(__file__).parent
STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror"]


def softmax_module(target="cpu"):
    x = te.placeholder((te.var("rows"), te.var("length")), name="x")
    y = lw.softmax(x)
    return lw.build(te.create_schedule(y.op), [x, y], target, "softmax")


def pairs_module(target="cpu", name="pairs", tensor_name="x"):
    n, scale = te.var(f"n{tensor_name}"), te.var("scale", "float32")
    x = te.placeholder((n + 1,), name=tensor_name)
    picks = te.placeholder((n,), "int32", "picks")
    y = te.compute((n,), lambda i: (x[i] + x[picks[i]]) * scale, "y")
    s = te.create_schedule(y.op)
    s[y].parallel(y.op.axis[0])
    return lw.build(s, [x, picks, scale, y], target, name)


def check_pairs(function):
    x, y = np.float32([1, 2, 4]), np.zeros(2, np.float32)
    function(x, np.int32([2, 0]), 0.5, y)
    assert y.tolist() == [2.5, 1.5]
    with pytest.raises(ValueError, match="must have shape"):
        function(x[:2], np.int32([0, 0]), 1, y)
    with pytest.raises(IndexError, match="outside"):
        function(x, np.int32([3, 0]), 1, y)


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_c_program_calls_an_exported_softmax(tmp_path):
    compiler = need_program("cc")
    softmax_module().export_library(tmp_path / "softmax.so")
    run(
        compiler,
        *STRICT,
        "-I.",
        HERE / "calls_softmax.c",
        "./softmax.so",
        "-lm",
        "-pthread",
        cwd=tmp_path,
    )
    assert run("./a.out", cwd=tmp_path) == "serial ok\nthreaded ok\nthe size 'rows' is negative\n"


def test_an_object_for_another_cpu(tmp_path):
    compiler, emulator = need_program("aarch64-linux-gnu-gcc"), need_program("qemu-aarch64")
    module = softmax_module("llvm -mtriple=aarch64-linux-gnu")
    module.save(tmp_path / "softmax.o")
    module.save(tmp_path / "softmax.h")
    run(
        compiler,
        "-static",
        "-I.",
        HERE / "calls_softmax.c",
        "softmax.o",
        "-lm",
        "-pthread",
        cwd=tmp_path,
    )
    assert run(emulator, "a.out", cwd=tmp_path).startswith("serial ok\nthreaded ok\n")


def test_load(tmp_path):
    need_program("cc")
    module = pairs_module()
    module.export_library(tmp_path / "a b.so")
    module.save(tmp_path / "pairs.o")
    for name in ("a b.so", "pairs.o"):
        check_pairs(lw.load(tmp_path / name))
    softmax_module().export_library(tmp_path / "a b.so")
    assert lw.load(str(tmp_path / "a b.so")).entry_name == "softmax"


def test_objects_link_into_one_library(tmp_path):
    pairs_module().save(tmp_path / "a.o")
    softmax_module().save(tmp_path / "b.o")
    run(need_program("cc"), "-shared", "-o", "both.so", "a.o", "b.o", cwd=tmp_path)
    check_pairs(lw.load(tmp_path / "both.so", "pairs"))
    with pytest.raises(ValueError, match="'pairs', 'softmax'"):
        lw.load(tmp_path / "both.so")


def test_format_version_1_still_opens():
    architecture = platform.machine().replace("arm64", "aarch64")
    check_pairs(lw.load(HERE / "format_1" / f"pairs-{architecture}.o"))


def test_damage_is_refused(tmp_path):
    need_program("cc")
    path = tmp_path / "pairs.so"
    pairs_module().export_library(path)
    data = path.read_bytes()
    places = [
        *range(0, len(data), 97),
        *range(data.index(b"\x89lanewise"), len(data))[:70],
        len(data) - 1,
    ]
    flipped = [data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :] for place in places]
    for damaged in [*flipped, *(data[:place] for place in places)]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            lw.load(path)


def test_another_architecture_is_refused(tmp_path):
    module = pairs_module("aarch64" if host_target().architecture == "x86_64" else "haswell")
    with pytest.raises(ValueError, match="cannot run here"):
        check_pairs(module)
    module.save(tmp_path / "pairs.o")
    with pytest.raises(ValueError, match="cannot run here: it is for"):
        lw.load(tmp_path / "pairs.o")


@pytest.mark.skipif(len(runnable_targets()) < 2, reason="this CPU has one level")
def test_missing_features_are_refused(tmp_path):
    pairs_module("skylake-avx512").save(tmp_path / "pairs.o")
    program = """
        try:
            lw.load(os.environ["MODULE"])
        except ValueError as error:
            print(error)
    """
    assert "needs avx512f" in run_python(
        program, MODULE=tmp_path / "pairs.o", LANEWISE_CPU="haswell"
    )


@pytest.mark.parametrize("name", ["int", "free", "", 'a"); */ #error\n\\ é??/ {x} %s'])
def test_any_name_is_safe(tmp_path, name):
    module = pairs_module(name=name, tensor_name=name)
    check_pairs(module)
    module.export_library(tmp_path / "named.so")
    check_pairs(lw.load(tmp_path / "named.so"))
    run(need_program("cc"), *STRICT, "-fsyntax-only", "named.h", cwd=tmp_path)


def test_a_failed_export_leaves_nothing(tmp_path):
    y = te.extern((1,), [], lambda ins, outs: te.call_packed("any", *outs), dtype="int8")
    with pytest.raises(lw.Error, match="Python function 'any'"):
        lw.build(te.create_schedule(y.op), [y]).export_library(tmp_path / "a.so")
    with pytest.raises(lw.Error, match="linker, but is not installed"):
        pairs_module().export_library(tmp_path / "a.so", cc=str(tmp_path / "missing"))
    assert not list(tmp_path.iterdir())
    (tmp_path / "a.h").write_text("mine")
    with pytest.raises(lw.Error, match="would replace"):
        pairs_module().export_library(tmp_path / "a.so")
    assert (tmp_path / "a.h").read_text() == "mine"


@pytest.mark.parametrize("target", ["cpu", "c"])
def test_any_file_name_is_safe(tmp_path, monkeypatch, target):
    need_program("cc")
    monkeypatch.chdir(tmp_path)
    module = pairs_module(target)
    for name in ("code", "linked", "module.o", "source.c", "-o", "@a", ".so", "a.so.1", "é %s$(x)"):
        module.export_library(name)
        check_pairs(lw.load(name))


def test_a_destination_that_is_no_file_is_refused(tmp_path):
    module = pairs_module()
    for folder in ("a.so", "b.h", "c.o"):
        (tmp_path / folder).mkdir()
    for name in ("a.so", "b.so", "..", "missing/a.so"):
        with pytest.raises(lw.Error, match="cannot write"):
            module.export_library(tmp_path / name)
    with pytest.raises(lw.Error, match="cannot write"):
        module.save(tmp_path / "c.o")
    with pytest.raises(lw.Error, match="would replace"):
        module.export_library(tmp_path / "d.H")
    assert len(list(tmp_path.iterdir())) == 3
