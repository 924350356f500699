"""The examples as users run them. Those that run a model need LANEWISE_TEST_MODELS=1."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.model_text import needs_real_models
from tests.support.tools import run_python

pytestmark = pytest.mark.usefixtures("import_example")

FOLDER = Path(__file__).parents[2] / "examples"
JOBS = ["generate_text", "read_text", "semantic_search", "voice_activity"]


def run_example(name, *arguments):
    """What the program prints. It must check itself, time itself, and never import torch."""
    command = [sys.executable, "-X", "importtime", FOLDER / f"{name}.py", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert process.returncode == 0, process.stderr[-3000:]
    imported = re.findall(r"^import time:.*\| +(\S+)$", process.stderr, re.MULTILINE)
    assert "lanewise" in imported and "torch" not in imported
    assert re.search(r"lanewise [\d.]+ ms, .* [\d.]+ ms \([\d.]+ times as fast\)", process.stdout)
    return process.stdout


def test_no_example_imports_torch():
    program = f"""
        sys.path.insert(0, {str(FOLDER)!r})
        import {", ".join(JOBS)}
        print("torch" in sys.modules)
    """
    assert run_python(program) == "False"


@pytest.mark.parametrize(
    "statement",
    ["import comparison", "peers.onnx_peer('Softmax', np.ones(1), [])(1)"],
    ids=["examples", "benchmark"],
)
def test_onnx_runtime_is_imported_with_its_telemetry_off(statement):
    program = f"""
        from lanewise.bench import peers

        class StopBeforeImport:
            def find_spec(self, name, *_):
                if name == "onnxruntime":
                    print(os.environ.get("ORT_DISABLE_TELEMETRY"))
                    sys.exit()

        del os.environ["ORT_DISABLE_TELEMETRY"]
        sys.path.insert(0, {str(FOLDER)!r})
        sys.meta_path.insert(0, StopBeforeImport())
        {statement}
    """
    assert run_python(program) == "1"


@needs_real_models
def test_the_search_goes_by_meaning(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("Boil the pasta for nine minutes.\n\nPay the landlord on the first of May.")
    best, *_ = run_example("semantic_search", "When is the rent due?", notes).splitlines()
    assert "landlord" in best


@needs_real_models
def test_the_drawn_receipt_is_read(import_example):
    output = run_example("read_text")
    assert output.startswith("\n".join(import_example("read_text").SAMPLE_LINES) + "\n\n")
    assert "RapidOCR agrees on 100%" in output


@needs_real_models
def test_two_sentences_are_found_in_a_stereo_recording(import_example, tmp_path):
    voice = import_example("voice_activity")
    audio = voice.resample_poly(voice.speak_sample(), 44_100, voice.RATE)
    stereo = (np.stack([audio, audio / 2], axis=1) * 20_000).astype(np.int16)
    voice.wavfile.write(tmp_path / "stereo.wav", 44_100, stereo)
    for arguments in [], [tmp_path / "stereo.wav"]:
        output = run_example("voice_activity", *arguments)
        first, second = np.float32(re.findall(r"from (\S+) s to (\S+) s", output))
        # There is a second of silence around each sentence.
        silences = first[0], second[0] - first[1], len(audio) / 44_100 - second[1]
        np.testing.assert_allclose(silences, 1, atol=0.3)


@needs_real_models
def test_an_exported_model_answers_a_question(tmp_path):
    model = tmp_path / "model.onnx"
    subprocess.run([sys.executable, FOLDER / "export_smollm2.py", model], check=True)
    question = "What is the capital of France?"
    assert "Paris" in run_example("generate_text", question, "--model", model, "--max-tokens=20")
