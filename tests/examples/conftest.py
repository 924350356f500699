import importlib
from pathlib import Path

import pytest

from tests.support.tools import need_module

FOLDER = Path(__file__).parents[2] / "examples"
PACKAGES = ["cv2", "huggingface_hub", "onnxruntime", "rapidocr", "scipy", "tokenizers"]


@pytest.fixture
def import_example(monkeypatch):
    for package in PACKAGES:
        need_module(package)
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module
