import numpy as np
import pytest

from lanewise.bench.models import catalogue, store
from lanewise.bench.peers import onnxruntime_session
from tests.support.tools import need_module


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))


def test_a_file_is_written_once_and_whole(tmp_path):
    def interrupted(path):
        path.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.stored("net.onnx", interrupted)
    assert not list(store.folder().iterdir())
    path = store.stored("net.onnx", lambda path: path.write_text("whole"))
    assert store.stored("net.onnx", interrupted) == path == tmp_path / "models" / "net.onnx"
    assert path.read_text() == "whole"


def test_select():
    assert catalogue.select([]) == catalogue.FLOAT
    chosen = catalogue.select(["silero", "others", "unet"])
    assert chosen == [catalogue.MODELS["silero"], *catalogue.OTHERS]


@pytest.mark.parametrize("name", catalogue.MODELS)
def test_inputs_are_seeded(name):
    entry = catalogue.MODELS[name]
    for sizes in [*entry.timed.values(), *entry.other_sizes]:
        feed = entry.inputs(**sizes)
        np.testing.assert_equal(entry.inputs(**sizes), feed)
        for array in feed.values():
            assert array.dtype in (np.float32, np.int64, np.int8, np.uint8)
            assert array.flags.c_contiguous


def test_an_export_keeps_its_sizes_open():
    torch, _ = need_module("torch"), need_module("onnxruntime")
    need_module("safetensors")
    from lanewise.bench.models.untrained import lstm_tagger

    entry = catalogue.MODELS["lstm-tagger"]
    feed = entry.inputs(batch=3, length=5)
    (scores,) = onnxruntime_session(str(entry.path()), 1).run(None, feed)
    expected = lstm_tagger().module(torch.from_numpy(feed["input_ids"]))
    np.testing.assert_allclose(scores, expected.detach().numpy(), 1e-4)
