"""The file itself: its fixture, damage, other machines, and how it is written."""

import os
import platform
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.api.models.saved import writing
from tests.support.model_text import model_of, refused
from tests.support.tiny_models import dense_inputs, write_dense
from tests.support.tools import run_python

# Never write it again. Its code is for x86-64-v2 on Linux, and its model is:
#     (int64[new] ids, float[old, 2] past) => (scores, present, positions) {
#         rows = Gather(table, ids)          table = [[1, 0], [0, 2], [3, 4]]
#         present = Concat <axis = 0> (past, rows)
#         scores = MatMul(present, weights)  weights = [[1, 10, 100], [2, 20, 200]]
#         positions = NonZero(ids)
#     }
FIXTURE = Path(__file__).parent / "format_1" / "decoder-x86_64-linux.lw"


@pytest.fixture
def saved(tmp_path):
    lw.compile(write_dense(tmp_path / "dense.onnx")).save(tmp_path / "dense.lw")
    return tmp_path / "dense.lw"


def test_version_1_still_opens():
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        with refused(ValueError, "cannot run here"):
            lw.load(FIXTURE)
        return
    model = lw.load(FIXTURE)
    assert [port.shape for port in model.inputs] == [("new",), ("old", 2)]
    scores, present, positions = model([2, 0, 1], [[1, 1]])
    assert present.tolist() == [[1, 1], [3, 4], [1, 0], [0, 2]] and positions.tolist() == [[0, 2]]
    assert np.array_equal(scores, np.outer([3, 11, 1, 4], [1, 10, 100]))
    with refused(IndexError, "Gather"):
        model([3], [[1, 1]])
    step = model.stream({"present": "past"}, {"past": np.zeros((0, 2))})
    step(np.zeros(50_000, np.int64))  # This call is long enough for threads and for polling.
    assert step([2])[0][-2:].tolist() == [[1, 10, 100], [11, 110, 1100]]


def test_a_release_whose_runtime_differs_uses_its_own(saved, monkeypatch):
    model, other = lw.compile(saved.with_suffix(".onnx")), saved.with_name("other.lw")
    monkeypatch.setattr(writing.support, "identity", lambda: "of another release")
    monkeypatch.setattr(writing.support, "object_code", lambda: b"never linked")
    model.save(other)
    program = "print(lw.load(os.environ['MODEL'])([[0, 0, 0, 0]], [[1, -2, 3]]).tolist())"
    assert run_python(program, MODEL=other) == "[[1.0, 0.0, 3.0]]"


def test_damage_is_refused(saved):
    content, path = saved.read_bytes(), saved.with_name("damaged.lw")
    places = [*range(1, 80), *range(80, len(content), 211), len(content) - 4096, len(content) - 1]
    flipped = [content[:n] + bytes([content[n] ^ 1]) + content[n + 1 :] for n in places]
    for damaged in [*flipped, *(content[:n] for n in places), content + b"\0"]:
        path.write_bytes(damaged)
        with refused(ValueError, "damaged|cut off"):
            lw.load(path)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"architecture": "riscv64"}, "it is for riscv64"),
        ({"system": "plan9"}, "it is for plan9"),
        ({"features": ["teleport"]}, "it needs teleport"),
    ],
)
def test_a_file_for_another_machine_is_refused(saved, monkeypatch, change, reason):
    requirements_of = writing.requirements_of
    monkeypatch.setattr(writing, "requirements_of", lambda target: requirements_of(target) | change)
    lw.compile(saved.with_suffix(".onnx")).save(saved)
    with refused(ValueError, f"cannot run here: {reason}"):
        lw.load(saved)


def test_a_save_that_fails_leaves_the_old_file(saved, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    before = {path: path.read_bytes() for path in saved.parent.iterdir()}
    model = lw.compile(model_of("(float[n] x) => (y) { y = Neg(x) }"))
    monkeypatch.setattr(os, "fsync", fail)
    with refused(OSError, "No space"):
        model.save(saved)
    assert {path: path.read_bytes() for path in saved.parent.iterdir()} == before


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the process's mappings")
def test_a_loaded_model_maps_its_file_and_survives_its_replacement(saved):
    loaded, feed = lw.load(saved), dense_inputs()
    assert str(saved) in Path("/proc/self/maps").read_text()
    lw.compile(model_of("(float[n] x) => (y) { y = Neg(x) }")).save(saved)
    assert np.array_equal(loaded(**feed), lw.compile(saved.with_suffix(".onnx"))(**feed))


def test_plans_share_their_weights(tmp_path):
    weights = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    text = "(float[n, 512] x, float[m, 512] b) => (y) { p = MatMul(x, w) y = Add(p, b) }"
    model = lw.compile(model_of(text, w=weights))
    model.save(tmp_path / "model.lw")
    assert len(model.plans.kept()) == 3
    assert (tmp_path / "model.lw").stat().st_size < 1.3 * weights.nbytes


def test_wrong_paths(saved):
    model = lw.compile(saved.with_suffix(".onnx"))
    for path in (saved.parent, saved.parent / "absent" / "model.lw"):
        with refused(OSError):
            model.save(path)
    with refused(TypeError, "path"):
        model.save(3)
    with refused(FileNotFoundError):
        lw.load(saved.with_name("absent.lw"))
    with refused(ValueError, "name"):
        lw.load(saved, name="dense")
    with refused(ValueError, r"lw\.load"):
        lw.compile(saved)
