import json

import pytest

from lanewise.bench.wide import report
from lanewise.cli import main
from lanewise.ir.errors import Error


def test_words_of_one_kind_add_up_and_the_kinds_narrow():
    cases = report.select(["sort", "topk", "numpy", "int8", "tiny"])
    assert [case.words for case in cases] == [
        (x, "numpy", "int8", "tiny") for x in ("sort", "topk")
    ]
    with pytest.raises(ValueError, match="'sorts' is no function"):
        report.select(["sorts"])


def test_every_interface_runs_and_the_worst_comes_first(capsys):
    words = ["softmax", "rfft", "float32", "tiny"]
    assert main(["bench", "--wide", *words, "--seed", "1", "--rounds", "1", "--json"]) == 0
    cases = json.loads(capsys.readouterr().out)["cases"]
    assert {case["interface"] for case in cases} == {x.interface for x in report.select(words)}
    assert [case["ratio"] for case in cases] == sorted(case["ratio"] for case in cases)


def test_a_wrong_result_is_not_timed():
    (case,) = report.select(["sort", "numpy", "float32", "tiny"])
    with pytest.raises(Error, match="differs"):
        report.run([case._replace(subject=case.subject._replace(ours=abs))], 0, 1, 1)
