"""The Python in the docs runs, each page's blocks in one namespace."""

import re
from pathlib import Path

import pytest

from tests.support.devices import need_device
from tests.support.tools import need_module, need_program

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, threads):
    monkeypatch.chdir(tmp_path)
    blocks, namespace = BLOCK.findall(page.read_text()), {}
    assert any("assert" in block for block in blocks), "a page's examples check their results"
    for block in blocks:
        for name in re.findall(r"^import (torch|dask)", block, re.MULTILINE):
            need_module(name)
        if '"opencl"' in block:
            need_device("opencl")
        if 'target="c"' in block:
            need_program("cc")
        exec(compile(block, str(page), "exec"), namespace)
