"""Finds the speech in a stream of audio, with Silero VAD and `model.stream`.

    python examples/voice_activity.py meeting.wav

The recording goes in 32 ms at a time, as it would from a microphone. With no recording, a Piper
voice speaks one. The result is checked against ONNX Runtime, and the two are timed.
"""

import argparse
import json
import struct
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from comparison import compare_times, open_session
from huggingface_hub import hf_hub_download
from scipy.io import wavfile
from scipy.signal import resample_poly

import lanewise as lw

RATE = 16_000
CHUNK = 512  # The new samples in each step.
CONTEXT = 64  # The model also takes this many samples from the step before.
INITIAL_STATE = np.zeros((2, 1, 128), np.float32)

# Speech starts above one probability, and ends once it has stayed below a lower one for a while.
START_THRESHOLD, END_THRESHOLD = 0.5, 0.35
MIN_PAUSE_SECONDS = 0.3

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "Hello, is anybody there?" and "The meeting will start in a minute."
SAMPLE_PHONEMES = ["həlˈoʊ, ɪz ˈɛnɪbˌɑːdi ðˈɛɹ?", "ðə mˈiːɾɪŋ wɪl stˈɑːɹt ɪn ɐ mˈɪnɪt."]  # noqa: RUF001


class Segment(NamedTuple):
    start: float  # In seconds.
    end: float


def our_stream(model):
    """The stream feeds each step's recurrent state to the next step."""
    return model.stream({"stateN": "state"}, {"state": INITIAL_STATE})


def their_stream(session):
    state = INITIAL_STATE

    def step(**inputs):
        nonlocal state
        probability, state = session.run(None, {**inputs, "state": state})
        return probability

    return step


def speech_probabilities(step, audio):
    """Yields the probability that each chunk is speech, as soon as the chunk has been heard."""
    padded = np.pad(audio, (CONTEXT, -len(audio) % CHUNK))
    rate = np.array(RATE, np.int64)
    for start in range(0, len(audio), CHUNK):
        yield step(input=padded[None, start : start + CONTEXT + CHUNK], sr=rate).item()


def speech_segments(probabilities):
    """Yields each stretch of speech, as soon as a pause has ended it."""
    start = end = None
    for index, probability in enumerate(probabilities):
        chunk_start, chunk_end = index * CHUNK / RATE, (index + 1) * CHUNK / RATE
        if start is None:
            if probability >= START_THRESHOLD:
                start, end = chunk_start, chunk_end
        elif probability >= END_THRESHOLD:
            end = chunk_end
        elif chunk_end - end >= MIN_PAUSE_SECONDS:
            yield Segment(start, end)
            start = None
    if start is not None:
        yield Segment(start, end)


def find_model():
    """The package is found but not imported, since its Python code imports torch."""
    package = find_spec("silero_vad")
    if package is None:
        sys.exit("The model is in Silero's wheel. Get it with: pip install --no-deps silero-vad")
    return Path(package.origin).parent / "data" / "silero_vad.onnx"


def read_wav(path):
    """The recording as one channel of floats from -1 to 1, at the model's rate."""
    try:
        # Recorders add chunks of metadata, and SciPy warns of each one that it skips.
        with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
            rate, samples = wavfile.read(path)
    except OSError as error:
        sys.exit(f"Cannot read {path}: {error.strerror}. Name a WAV file.")
    except (ValueError, struct.error) as error:
        sys.exit(
            f"{path} is not an uncompressed WAV file: {error}\n"
            f"Convert it with: ffmpeg -i {path} converted.wav"
        )
    if samples.size == 0:
        sys.exit(f"{path} holds no sound. Name a longer recording.")
    audio = samples.astype(np.float32)
    if samples.dtype == np.uint8:
        audio = audio / 128 - 1
    elif samples.dtype.kind == "i":
        audio /= -np.iinfo(samples.dtype).min
    if audio.ndim == 2:
        audio = audio.mean(axis=1)
    return resample_poly(audio, RATE, rate)


def speak_sample():
    """Two sentences with a second of silence around each, over a little noise."""
    voice = lw.compile(hf_hub_download("rhasspy/piper-voices", VOICE))
    settings_path = Path(hf_hub_download("rhasspy/piper-voices", VOICE + ".json"))
    settings = json.loads(settings_path.read_text(encoding="utf-8"))
    silence = np.zeros(RATE, np.float32)
    pieces = [silence]
    for phonemes in SAMPLE_PHONEMES:
        # Piper wants marks at the start and the end, and a blank between any two symbols.
        ids = [settings["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phonemes}$")]
        # The scales ask for no randomness, at the usual pace.
        speech = voice(input=[ids], input_lengths=[len(ids)], scales=[0.0, 1.0, 0.0])
        pieces += [resample_poly(speech.ravel(), RATE, settings["audio"]["sample_rate"]), silence]
    audio = np.concatenate(pieces)
    return audio + 0.003 * np.random.default_rng(0).standard_normal(len(audio), np.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recording", nargs="?", help="a WAV file, of any rate and channels")
    arguments = parser.parse_args()
    model_path = find_model()
    audio = read_wav(arguments.recording) if arguments.recording else speak_sample()

    lw.set_num_threads(1)  # A step is too small to share. Silero's own code uses one thread too.
    model = lw.compile(model_path)
    segment = None
    for segment in speech_segments(speech_probabilities(our_stream(model), audio)):
        print(f"Speech from {segment.start:.2f} s to {segment.end:.2f} s")
    if segment is None:
        print("The recording has no speech.")

    session = open_session(model_path)

    def ours():
        return list(speech_probabilities(our_stream(model), audio))

    def theirs():
        return list(speech_probabilities(their_stream(session), audio))

    np.testing.assert_allclose(ours(), theirs(), atol=1e-3)
    print("\nEvery chunk's probability agrees with ONNX Runtime's.")
    compare_times(f"{len(audio) / RATE:.1f} s of audio", ours, "ONNX Runtime", theirs)


if __name__ == "__main__":
    main()
