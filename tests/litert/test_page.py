"""The pages on LiteRT. Their examples need files, so they run here and not with the other pages."""

import re
from pathlib import Path

import pytest

from lanewise.frontends.litert.source import TRANSLATIONS
from tests.support.litert.cases import BY_NAME
from tests.support.litert.files import file_of
from tests.support.litert.networks import classifier

DOCS = Path(__file__).parents[2] / "docs"


def test_the_table_lists_every_operator():
    page = (DOCS / "litert.md").read_text(encoding="utf-8")
    table = page.partition("| Family | Operators |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(TRANSLATIONS)


@pytest.mark.parametrize("name", ["litert.md", "from-litert.md"])
def test_the_examples_run(name, tmp_path, monkeypatch):
    page = (DOCS / name).read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    Path("classifier.tflite").write_bytes(file_of(classifier("int8", signature=(-1, 8, 8, 3))))
    Path("lstm.tflite").write_bytes(file_of(*BY_NAME["LSTM-float32"].subgraphs()))
    blocks, namespace = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE), {}
    assert blocks and all("assert" in block for block in blocks)
    for block in blocks:
        exec(block, namespace)
