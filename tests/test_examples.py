"""The examples that need no model. Each checks itself against its incumbent."""

import runpy
from pathlib import Path

import pytest

from tests.support.tools import need_module

FOLDER = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("name, needs", [("retrieval", "numpy"), ("detection", "onnxruntime")])
def test_example(name, needs, monkeypatch, capsys):
    need_module(needs)
    monkeypatch.syspath_prepend(FOLDER)
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    assert "times as fast" in capsys.readouterr().out
