"""The Python in the docs runs, each page's blocks in one namespace, and what they name exists."""

import re
from pathlib import Path

import pytest

from lanewise.runtime.host import host_target
from tests.support.devices import need_device
from tests.support.tools import need_module, need_program, run_python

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


def test_the_architecture_page_shows_real_output(tmp_path, monkeypatch):
    if not host_target().name.startswith(("x86-64-v3", "x86-64-v4")):
        pytest.skip("the page's listings are for AVX2")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    printed = run_python("\n".join(BLOCK.findall(page)), LANEWISE_CPU="x86-64-v3")

    def pattern(line):
        # The numbers of variables and labels, and the choice of registers, change too easily.
        return re.sub(r"_\d+|%\w+", "_", " ".join(line.split()))

    real = set(map(pattern, printed.splitlines()))
    shown = "".join(re.findall(r"^```text\n(.*?)^```", page, re.DOTALL | re.MULTILINE)).splitlines()
    assert shown
    assert [line for line in shown if pattern(line) not in {*real, "..."}] == []


@pytest.mark.parametrize("name", ["architecture.md", "internals.md"])
def test_the_files_that_a_page_names_exist(name):
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", page)
    assert paths
    assert [
        path for path in paths if not any(ROOT.glob(f"src/**/{path.removeprefix('src/')}"))
    ] == []


def test_every_page_is_in_the_navigation():
    listed = re.findall(r"[\w-]+\.md", (ROOT / "mkdocs.yml").read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(page.name for page in ROOT.glob("docs/*.md"))


def test_the_readme_links_to_files_that_exist():
    links = re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []
