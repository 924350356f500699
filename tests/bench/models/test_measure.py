import math

import numpy as np
import pytest

import lanewise as lw
from lanewise.bench.models import engines
from lanewise.bench.models.accuracy import relative_error
from lanewise.bench.models.measure import measure
from tests.support.tiny_models import WEIGHTS, dense_inputs, write_dense
from tests.support.tools import need_module

FEED = dense_inputs()
ANSWER = np.maximum(FEED["x"] @ WEIGHTS + FEED["bias"], 0)


def model_that_answers(path, y):
    model = lw.compile(path)
    model.run = lambda feed: {"y": y}
    return model


@pytest.fixture(autouse=True)
def _no_limits(monkeypatch):
    """Measuring the machine's limits takes seconds."""
    monkeypatch.setattr("lanewise.bench.models.measure.least_seconds", lambda *arguments: 0.0)


@pytest.fixture
def path(tmp_path):
    need_module("onnxruntime")
    write_dense(tmp_path / "dense.onnx")
    return tmp_path / "dense.onnx"


@pytest.mark.parametrize(
    ("result", "reference", "error"),
    [
        ([3, 5], [3, 4], 0.2),
        ([0, 0], [0, 0], 0),
        ([], [], 0),
        ([np.nan, -np.inf, 1], [np.nan, -np.inf, 1], 0),
        ([np.nan, 1], [1, 1], math.inf),
        ([1, 1], [np.inf, 1], math.inf),
        ([[1]], [1], math.inf),
    ],
)
def test_relative_error(result, reference, error):
    assert relative_error(np.array(result), np.array(reference)) == error


def test_every_installed_peer_is_checked_and_timed(path):
    threads = lw.get_num_threads()
    result = measure(model_that_answers(path, ANSWER), path, FEED, threads + 1, 1)
    assert list(result.peers) == [x for x in engines.peers_for(path) if x in engines.installed()], (
        result.left_out
    )
    assert result.error < 1e-6 and lw.get_num_threads() == threads


def test_our_wrong_answer_is_not_timed(path):
    with pytest.raises(lw.Error, match="our answer differs"):
        measure(model_that_answers(path, ANSWER * 1.01), path, FEED, 1, 1)


def test_a_peer_that_fails_or_is_wrong_is_left_out(path, monkeypatch):
    def refuse(task):
        raise RuntimeError("no such\noperator")

    reference = engines.peers_for(path)["onnxruntime"]
    peers = {"onnxruntime": reference, "fails": refuse, "wrong": lambda task: lambda: [-ANSWER]}
    monkeypatch.setattr(engines, "peers_for", lambda path: peers)
    monkeypatch.setattr(engines, "installed", lambda: list(peers))
    result = measure(model_that_answers(path, ANSWER), path, FEED, 1, 1)
    assert list(result.peers) == ["onnxruntime"]
    assert result.left_out["fails"] == "no such operator" and "differs" in result.left_out["wrong"]


def test_with_no_peer_there_is_no_ratio(path, monkeypatch):
    monkeypatch.setattr(engines, "installed", dict)
    result = measure(model_that_answers(path, ANSWER), path, FEED, 1, 1)
    assert result.ratio is None and result.error is None
