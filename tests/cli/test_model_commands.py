import json
from pathlib import Path

import numpy as np
import pytest

from lanewise.bench.models import catalogue, store
from lanewise.cli import main
from lanewise.cli.models import file_names
from tests.support.tiny_models import WEIGHTS, dense_inputs, write_dense
from tests.support.tools import need_module


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dense("dense.onnx")
    for name, array in dense_inputs().items():
        np.save(f"{name}.npy", array)
    Path("notes.txt").write_text("This is neither a model nor an array.")


def output(capsys, command):
    assert main(command.split()) == 0
    return capsys.readouterr().out


def test_run_saves_inside_the_folder(capsys):
    write_dense("climbs.onnx", output="../up/y:0")
    assert "(2, 3)" in output(capsys, "run climbs.onnx x=x.npy -o results bias=bias.npy")
    (saved,) = Path("results").iterdir()
    x, bias = dense_inputs().values()
    np.testing.assert_allclose(np.load(saved), np.maximum(x @ WEIGHTS + bias, 0), 1e-5, 1e-6)


def test_compile_saves_a_model_that_run_takes(capsys):
    assert "dense.lw" in output(capsys, "compile dense.onnx -o dense.lw x=x.npy bias=bias.npy")
    words = "--random --size batch=5"
    assert output(capsys, f"run dense.lw {words}") == output(capsys, f"run dense.onnx {words}")
    output(capsys, "compile dense.onnx -o fixed.lw --size batch=3")
    assert "(3, 3)" in output(capsys, "run fixed.lw --random")
    assert main(["compile", "dense.onnx", "-o", "dense.onnx"]) == 2
    assert "would replace the model" in capsys.readouterr().err


def test_file_names_are_safe_and_distinct():
    names = file_names(["a/b", "a:b", "A_B", "..", "/etc/x", "nul", "y" * 999])
    assert names[:6] == [
        "a_b.npy",
        "a_b-2.npy",
        "A_B-3.npy",
        "output.npy",
        "_etc_x.npy",
        "_nul.npy",
    ]
    assert len(names[6]) < 255


@pytest.mark.parametrize(
    ("words", "shape"),
    [
        ("", "(1, 3)"),
        ("x=x.npy", "(2, 3)"),
        ("--size batch=5", "(5, 3)"),
        ("--size batch=0", "(0, 3)"),
    ],
)
def test_random_inputs_take_their_open_sizes(capsys, words, shape):
    assert shape in output(capsys, f"run dense.onnx --random {words}")


def test_profile_follows_the_summary(capsys):
    summary = output(capsys, "run dense.onnx --random")
    profiled = output(capsys, "run dense.onnx --random --profile")
    assert profiled.startswith(summary) and profiled.removeprefix(summary).strip()


def test_show(capsys):
    Path("dense.onnx").rename("unsuffixed")
    text = output(capsys, "show unsuffixed --size batch=7")
    assert "x: float32 (batch, 4), here (7, 4)" in text
    assert "y: float32" in text and text.partition("== Kernels ==")[2].strip()
    assert output(capsys, "show unsuffixed --only graph").strip()


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("run dense.onnx x=x.npy", "no array is given for bias"),
        ("run dense.onnx z=x.npy", "inputs are x, bias"),
        ("run dense.onnx x=x.npy x=x.npy", "twice"),
        ("run dense.onnx x=absent.npy", "cannot read 'absent.npy'"),
        ("run dense.onnx x=notes.txt", "no .npy file"),
        ("run dense.onnx x=bias.npy bias=bias.npy", "x"),
        ("run dense.onnx --random --size rows=2", "open sizes are: batch"),
        ("run dense.onnx --size batch=2", "needs --random"),
        ("run dense.onnx --random -o notes.txt", "notes.txt"),
        ("run absent.onnx", "absent.onnx"),
        ("run notes.txt", ""),
        ("show dense.onnx --axis 1", "for an operator"),
        ("show sofmax 3", "the operators are softmax"),
        ("show softmax", "one shape"),
        ("show softmax wide", "must be integers"),
        ("bench absent.onnx", "absent.onnx"),
        ("bench notes.txt", "notes.txt"),
        ("bench models resnet19", "resnet18"),
        ("bench models --plot chart.txt", "--plot"),
        ("bench softmax --startup", "--startup"),
    ],
)
def test_mistakes_get_one_line(capsys, command, complaint):
    assert main(command.split()) == 2
    printed = capsys.readouterr()
    (line,) = printed.err.splitlines()
    assert complaint in line and not printed.out


def test_bench_of_a_file(capsys):
    need_module("onnxruntime")
    report = json.loads(output(capsys, "bench dense.onnx x=x.npy --rounds 1 --json"))
    (case,) = report["cases"]
    assert case["input"] == "(2, 4)" and case["error"] < 1e-5 and not case["left_out"]
    assert report["floor"] == case["ratio"] == min(case["peers"].values()) / case["lanewise"]


def test_bench_goes_on_after_a_model_that_cannot_be_had(capsys, monkeypatch):
    def needs_a_package(path):
        raise ModuleNotFoundError(name="absent")

    need_module("onnxruntime")
    monkeypatch.setattr(store, "folder", lambda: Path("models"))
    dense = catalogue.Entry("dense", write_dense, dense_inputs, {"8 rows": {"batch": 8}}, [])
    broken = dense._replace(name="broken", write=needs_a_package)
    monkeypatch.setitem(catalogue.GROUPS, "float", [broken, dense])
    assert main(["bench", "models", "--rounds", "1", "--startup"]) == 2
    printed = capsys.readouterr()
    assert printed.out.count("| dense | 8 rows |") == 2 and "floor" in printed.out
    assert printed.err.startswith("lanewise: broken: getting broken needs absent")
