import json

import pytest

import lanewise as lw
from lanewise.bench import chart
from lanewise.cli import main
from tests.support.tools import need_module, run_python


def output(capsys, *arguments):
    assert main(arguments) == 0
    return capsys.readouterr().out


def test_info(capsys):
    assert f"threads   {lw.get_num_threads()}" in output(capsys, "info")


def test_show(capsys):
    assert output(capsys, "show", "softmax", "(64, 1000)").startswith("== Plan ==\npipelined")
    assert output(capsys, "show", "topk", "-k", "5", "8,100").startswith("== Plan ==")
    options = ["--axis", "1", "--dtype", "int8", "--scale", "0.1", "--only", "plan"]
    assert output(capsys, "show", "log_softmax", "2x16x99", *options).startswith("strips")


@pytest.mark.parametrize(
    "arguments", [["show", "softmax", "3", "--axis", "2"], ["bench", "nothing"]]
)
def test_mistakes_get_one_line(capsys, arguments):
    assert main(arguments) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_cache(tmp_path):
    (tmp_path / "notes").write_text("mine")
    program = """
        from lanewise.cli import main
        lw.softmax([1.0])
        main(["cache"]), main(["cache", "clear"])
    """
    before, after = run_python(program, LANEWISE_CACHE_DIR=tmp_path).splitlines()
    assert ": 2 kernels" in before
    assert ": 0 kernels" in after
    assert (tmp_path / "notes").exists()


def test_bench(capsys):
    from lanewise.bench.report import text

    need_module("torch"), need_module("onnxruntime")
    report = json.loads(
        output(capsys, "bench", "softmax (32, 10)", "uint8", "--rounds", "1", "--json")
    )
    for case in report["groups"]["softmax"]["cases"]:
        assert set(case["peers"]) == {"torch", "onnxruntime"}
        assert case["ratio"] == min(case["peers"].values()) / case["lanewise"]
    assert "| (32, 10)" in text(report)


def test_bench_draws_a_chart(tmp_path, capsys):
    assert main(["bench", "--plot", str(tmp_path / "speed.txt")]) == 2
    assert ".svg" in capsys.readouterr().err
    case = {"ratio": 0.5}
    groups = {"fft": {"cases": [case, {"ratio": 8.0}], "mean": 2.0}, "nms": {"cases": []}}
    chart.draw_operators(
        {"target": "aarch64", "threads": 1, "groups": groups}, str(tmp_path / "speed.svg")
    )
    drawn = (tmp_path / "speed.svg").read_text()
    assert "fft  2.0" in drawn and "nms" not in drawn and chart._LOSS in drawn
