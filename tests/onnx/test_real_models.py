"""Real models, and other packages' own code. These run only with LANEWISE_TEST_MODELS=1.

The catalogue gets or exports each model the first time, as `lanewise bench models` does.
"""

import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
import lanewise.onnx
from lanewise.bench.models import inputs
from lanewise.bench.models.accuracy import largest_error, tolerance
from lanewise.bench.models.catalogue import MODELS, OTHER_QUANTIZED, QUANTIZED
from lanewise.bench.models.engines import EngineRequest, nearest_answer
from tests.support.model_text import needs_real_models
from tests.support.tools import need_module

pytestmark = needs_real_models


def with_each_runtime(package, use, monkeypatch):
    """What `use` gives with ONNX Runtime, and then with ours. The package is imported anew."""
    results = []
    for runtime in (need_module("onnxruntime"), lanewise.onnx):
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "onnxruntime", runtime)
            try:
                results.append(use(need_module(package), runtime))
            finally:
                for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                    del sys.modules[name]
    return results


@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name].suffix == ".onnx"])
def test_the_catalogue_matches_onnx_runtime(name):
    entry = MODELS[name]
    session = need_module("onnxruntime").InferenceSession(str(entry.path()))
    model, has_integers = lw.compile(entry.path()), entry in (*QUANTIZED, *OTHER_QUANTIZED)
    for sizes in (*entry.timed.values(), *entry.other_sizes):
        feed = entry.inputs(**sizes)
        results, expected = model.run(feed), session.run(None, feed)
        if has_integers:
            request = EngineRequest(entry.path(), feed, list(results), threads=1)
            expected = nearest_answer(request, expected, list(results.values()))
        limit = tolerance(expected, is_quantized=has_integers)
        assert largest_error(results.values(), expected) < limit, sizes


def spoken_audio():
    """Piper's voice between silences. Silero rightly takes no simple tone for speech."""
    session = need_module("onnxruntime").InferenceSession(str(MODELS["piper"].path()))
    speech = session.run(None, inputs.phonemes(length=75))[0].reshape(-1)
    resampled = np.interp(np.arange(0, len(speech), 22_050 / 16_000), range(len(speech)), speech)
    return np.tile(np.pad(resampled, 12_000), 2).astype(np.float32)


@pytest.mark.parametrize("opset", [15, 16])
def test_silero_vad(opset, monkeypatch):
    audio = need_module("torch").from_numpy(spoken_audio())

    def listen(silero, runtime):
        model = silero.load_silero_vad(onnx=True, opset_version=opset)
        assert isinstance(model.session, runtime.InferenceSession)
        return silero.get_speech_timestamps(audio, model), model.audio_forward(audio, 16_000)

    (their_spans, theirs), (spans, ours) = with_each_runtime("silero_vad", listen, monkeypatch)
    assert spans == their_spans and len(spans) == 2
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_rapidocr(monkeypatch):
    drawing, page = need_module("cv2"), np.full((200, 640, 3), 255, np.uint8)
    for row, line in enumerate(["Tensor compiler", "in pure Python 2024"]):
        drawing.putText(
            page, line, (20, 70 + 80 * row), drawing.FONT_HERSHEY_SIMPLEX, 1.5, (0, 0, 0), 3
        )

    def read(rapidocr, runtime):
        folder = Path(rapidocr.__file__).parent / "models"
        # With these paths, it has nothing to download, and so loses the means to.
        patterns = {"Det": "*_det_*.onnx", "Cls": "*_cls_*.onnx", "Rec": "*_rec_*.onnx"}
        paths = {f"{part}.model_path": str(min(folder.glob(x))) for part, x in patterns.items()}
        need_module("rapidocr.utils.download_file").DownloadFile.run = None
        engine = rapidocr.RapidOCR(params=paths)
        result = engine(page)
        assert isinstance(engine.text_rec.session.session, runtime.InferenceSession)
        return result

    theirs, ours = with_each_runtime("rapidocr", read, monkeypatch)
    assert ours.txts == theirs.txts and ours.txts[0] == "Tensor compiler"
    assert np.array_equal(ours.boxes, theirs.boxes)
    np.testing.assert_allclose(ours.scores, theirs.scores, atol=1e-3)


def test_greedy_text_matches_transformers():
    torch, transformers = need_module("torch"), need_module("transformers")
    repository, count = "HuggingFaceTB/SmolLM2-135M-Instruct", 40
    tokens, seen = [22007, 6463, 314, 260, 3075, 338], 0  # "Gravity is the force that"
    model = lw.compile(MODELS["smollm2"].path())  # Exporting it left the weights in the cache.
    reference = transformers.AutoModelForCausalLM.from_pretrained(
        repository, dtype=torch.float32, local_files_only=True
    )
    prompt, options = torch.tensor([tokens]), {"do_sample": False, "max_new_tokens": count}
    (expected,) = reference.generate(
        prompt, attention_mask=torch.ones_like(prompt), **options
    ).tolist()

    feedback = {x.name: x.name.replace("present", "past") for x in model.outputs[1:]}
    step = model.stream(feedback, dict.fromkeys(feedback.values(), np.zeros((1, 3, 0, 64), "f4")))
    while len(tokens) < len(expected):
        logits = step([tokens[seen:]], [[1] * len(tokens)], [list(range(seen, len(tokens)))])
        seen = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    assert tokens == expected and len(tokens) > count // 2 and model.plans.made == 1
