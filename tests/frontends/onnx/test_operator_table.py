"""The manual's table of operators is generated."""

import runpy
from pathlib import Path

import pytest

from lanewise.frontends.onnx.schemas import NEWEST_OPSET

ROOT = Path(__file__).parents[3]


def test_the_table_is_current():
    written = (ROOT / "docs/onnx-operators.md").read_text(encoding="utf-8")
    if f" to {NEWEST_OPSET}," not in written:
        pytest.skip("the table was made with a release of onnx that has other opsets")
    generated = runpy.run_path(str(ROOT / "tools/onnx_operators.py"))["page"]()
    assert written == f"{generated}\n", (
        "run: python tools/onnx_operators.py > docs/onnx-operators.md"
    )
