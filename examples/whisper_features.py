"""Whisper's log-mel front end, beside the feature extractor of Hugging Face's Transformers.

pip install torch transformers scipy soundfile
python examples/whisper_features.py speech.wav
"""

import sys

import numpy as np
import scipy.signal
import soundfile
import torch
import transformers
from timing import compare

import lanewise as lw

NAME, RATE, SECONDS = "openai/whisper-tiny", 16_000, 30
if len(sys.argv) != 2:
    sys.exit(__doc__)
processor = transformers.WhisperProcessor.from_pretrained(NAME)
model = transformers.WhisperForConditionalGeneration.from_pretrained(NAME)
bands = np.ascontiguousarray(processor.feature_extractor.mel_filters.T, np.float32)
window = np.hanning(401)[:-1].astype(np.float32)

recording, rate = soundfile.read(sys.argv[1], dtype="float32", always_2d=True)
speech = scipy.signal.resample_poly(recording.mean(1), RATE, rate)
if len(speech) > RATE * SECONDS:
    print(f"Whisper hears {SECONDS} seconds at a time, so only the first are used.")
    speech = speech[: RATE * SECONDS]


@lw.jit
def log_mel(audio):
    power = abs(lw.fft.stft(audio, 400, 160, window=window)[:, :-1]) ** 2
    levels = np.log10(np.maximum(bands @ power, 1e-10))
    return (np.maximum(levels, levels.max() - 8) + 4) / 4


def features():
    return log_mel(np.pad(speech, (0, RATE * SECONDS - len(speech))))


def their_features():
    return processor(speech, sampling_rate=RATE, return_tensors="np").input_features[0]


def transcript(features):
    tokens = model.generate(torch.from_numpy(features)[None])
    return processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()


np.testing.assert_allclose(features(), their_features(), atol=1e-3)
print(text := transcript(features()))
assert text == transcript(their_features())
compare("30 seconds of features", features, "Transformers", their_features)
