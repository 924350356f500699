import pytest

from lanewise.bench import chart
from lanewise.cli import main
from tests.support.tiny_models import write_dense
from tests.support.tools import need_module


def drawn(tmp_path, ratios):
    peers = {"onnxruntime": 2.0, "openvino": 1.0}
    cases = [
        {"model": f"net{number}", "input": "$x^$", "peers": peers, "ratio": ratio}
        for number, ratio in enumerate(ratios)
    ]
    path = tmp_path / "models.svg"
    chart.draw_models({"target": "aarch64", "threads": 2, "cases": cases}, str(path))
    return path.read_text(encoding="utf-8")


def test_a_loss_is_marked(tmp_path):
    svg = drawn(tmp_path, [0.5, 8.0, None])
    assert "OpenVINO (slower)" in svg and chart._LOSS in svg and "slower in 1 of 2" in svg
    assert "Geometric mean 2.00" in svg and "aarch64, 2 threads" in svg
    assert "net2" not in svg and "ONNX Runtime" not in svg


def test_two_columns_hold_every_case(tmp_path):
    svg = drawn(tmp_path, [1 + number / 10 for number in range(15)])
    assert all(f"net{number}," in svg for number in range(15))
    assert chart._LOSS not in svg


def test_nothing_to_compare_with(tmp_path):
    with pytest.raises(ValueError, match="`models` extra"):
        drawn(tmp_path, [None])


def test_bench_draws_a_model(tmp_path, monkeypatch):
    need_module("onnxruntime")
    monkeypatch.chdir(tmp_path)
    assert main(["bench", write_dense("dense.onnx"), "--rounds", "1", "--plot", "chart.svg"]) == 0
    assert "dense.onnx, (1, 4)" in (tmp_path / "chart.svg").read_text(encoding="utf-8")
