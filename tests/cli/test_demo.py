import subprocess
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from lanewise.bench.demo import models
from lanewise.bench.models import engines
from lanewise.cli import main
from tests.support.litert.files import file_of
from tests.support.litert.networks import classifier
from tests.support.tiny_models import write_dense
from tests.support.tools import need_module, need_program

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(models, "_ROUNDS", 1)
    write_dense("my model.onnx")


@pytest.fixture
def no_peers(monkeypatch):
    monkeypatch.setattr(engines, "installed", list)


def demo(capsys, *arguments):
    assert main(["demo", *arguments]) == 0
    return " ".join(capsys.readouterr().out.split())


def complaint(capsys, *arguments):
    assert main(["demo", *arguments]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    return printed.err


def test_the_built_in_network_is_checked_without_any_peer(capsys, no_peers):
    printed = demo(capsys)
    assert "Agrees with ONNX's reference evaluator" in printed
    assert "No other engine was timed" in printed and "ms lanewise" in printed


def test_a_wrong_answer_is_a_failure(capsys, no_peers, monkeypatch):
    uniform = {"probabilities": np.full((1, 100), 0.01, np.float32)}
    monkeypatch.setattr(models, "_first_call", lambda model, feeds: (next(feeds), uniform))
    assert "differs from that of ONNX's reference evaluator" in complaint(capsys)


def test_an_onnx_file_is_compared_with_onnx_runtime(capsys):
    need_module("onnxruntime")
    printed = demo(capsys, "my model.onnx", "--size", "batch=5")
    assert "y: float32 (5, 3)" in printed
    assert "Agrees with ONNX Runtime" in printed and "ms ONNX Runtime" in printed


def test_a_litert_file_is_compared_with_litert(capsys):
    need_module("ai_edge_litert")
    Path("net.tflite").write_bytes(file_of(classifier("int8")))
    printed = demo(capsys, "net.tflite")
    assert "Agrees with LiteRT" in printed and "ms LiteRT" in printed


def test_it_says_that_a_file_was_not_checked(capsys, no_peers):
    np.save("x.npy", np.ones((7, 4), np.float32))
    printed = demo(capsys, "my model.onnx", "x=x.npy")
    assert "y: float32 (7, 3)" in printed and "Agrees" not in printed
    assert "NOT checked" in printed and "pip install onnxruntime" in printed


def test_a_peer_that_fails_checks_nothing(capsys, monkeypatch):
    def refuse(request):
        raise RuntimeError("no such kernel")

    monkeypatch.setattr(engines, "installed", lambda: ["onnxruntime"])
    monkeypatch.setattr(engines, "peers_for", lambda path: {"onnxruntime": refuse})
    printed = demo(capsys, "my model.onnx")
    assert "NOT checked: ONNX Runtime cannot run this model: no such kernel" in printed


def write(text):
    header = '<ir_version: 9, opset_import: ["" : 18]>'
    onnx.save(onnx.parser.parse_model(header + text), "model.onnx")
    return "model.onnx"


def test_random_numbers_are_not_checked(capsys):
    path = write("noise (float[9] x) => (float[9] y) { y = RandomNormalLike(x) }")
    assert "NOT checked: the model draws random numbers" in demo(capsys, path)


def test_it_tries_a_larger_image(capsys):
    path = write("""pool (float[n, 1, ?] x) => (float[n, 1, ?] y) {
        y = MaxPool <kernel_shape = [100]> (x)
    }""")
    assert "x: float32 (1, 1, 256)" in demo(capsys, path)


def test_it_tries_a_decoder_with_no_past(capsys):
    path = write("""
    decoder (float[1, new] x, float[1, past] cache, float[1, total] mask) => (float[1, total] y) {
        present = Concat <axis = 1> (cache, x)
        y = Mul(present, mask)
    }""")
    assert "cache: float32 (1, 0)" in demo(capsys, path)


def test_mistakes(capsys):
    assert "no file at 'absent.onnx'" in complaint(capsys, "absent.onnx")
    assert "--operators takes no model" in complaint(capsys, "--operators", "my model.onnx")
    np.save("x.npy", np.ones((7, 5), np.float32))
    assert "--size NAME=N" in complaint(capsys, "my model.onnx", "x=x.npy")


def test_the_operators(capsys):
    assert "Every result agrees" in demo(capsys, "--operators")


def test_make_passes_a_path_as_one_word(tmp_path):
    need_program("make")
    program = tmp_path / "lanewise"
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    program.chmod(0o755)
    # The option -o keeps make from creating the environment.
    make = ["make", "-s", "-C", ROOT, "-o", ".venv/.core", "demo", f"BIN={tmp_path}"]
    for model, words in [("", []), ("Jo's net (2).onnx", ["--", "Jo's net (2).onnx"])]:
        printed = subprocess.check_output([*make, f"MODEL={model}"], text=True)
        assert printed.splitlines() == ["demo", *words]
