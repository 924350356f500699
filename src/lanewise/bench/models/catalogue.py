"""The models that the benchmark knows: where each comes from, and the sizes at which it runs.

entry = MODELS["minilm"]
model = lanewise.compile(entry.path())
model.run(entry.inputs(batch=2, length=50))
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from lanewise.bench.models import inputs, quantizing
from lanewise.bench.models.inputs import Feed
from lanewise.bench.models.store import (
    Writer,
    from_github,
    from_hub,
    from_package,
    from_wheel,
    stored,
)

Sizes: TypeAlias = Mapping[str, int]  # Keywords for an entry's `inputs`.


class Entry(NamedTuple):
    name: str
    write: Writer
    inputs: Callable[..., Feed]
    timed: Mapping[str, Sizes]  # The rows of the benchmark, by their labels.
    other_sizes: Sequence[Sizes]  # Further sizes at which the answers must be right.
    suffix: str = ".onnx"

    def path(self) -> Path:
        """The first call downloads or exports the model."""
        try:
            return stored(self.name + self.suffix, self.write)
        except ModuleNotFoundError as error:
            message = f"getting {self.name} needs {error.name}, which the `models` extra has"
            raise ModuleNotFoundError(message, name=error.name) from error


def _exported(builder: str, example: Callable[[], Feed], dynamo: bool = False) -> Writer:
    """`builder` is the name of a function in this package, whose module imports torch."""

    def write(path: Path) -> None:
        from lanewise.bench.models.exporting import export

        module, function = builder.split(".")
        network = getattr(import_module(f"{__package__}.{module}"), function)()
        export(network, example(), path, dynamo)

    return write


def _image_model(name: str, builder: str, dynamo: bool = False, side: int = 224) -> Entry:
    write = _exported(builder, partial(inputs.image, 2, 64, 96), dynamo)
    timed = {f"{side}²": {"height": side, "width": side}}
    others = [{"batch": 3, "height": 96, "width": 136}, {"height": 264, "width": 72}]
    return Entry(name, write, partial(inputs.image, height=side, width=side), timed, others)


def _text_encoder(name: str, builder: str, dynamo: bool = False) -> Entry:
    write = _exported(builder, partial(inputs.sentences, 2, 9), dynamo)
    return Entry(name, write, inputs.sentences, {"128 tokens": {}}, _LENGTHS)


def _decoder(name: str, layers: int, heads: int, timed: Mapping[str, Sizes]) -> Entry:
    step = partial(inputs.decoder_step, layers, heads)
    write = _exported(f"pretrained.{name}", partial(step, 2, 3, 5))
    others = [{"length": 1, "past": 0}, {"length": 37, "past": 0}, _BATCHED_STEP]
    return Entry(name, write, step, timed, others)


_LENGTHS = [{"length": 1}, {"batch": 3, "length": 37}, {"length": 300}]
_WIDTHS = [{"batch": 3, "width": 104}, {"width": 640}]
_BATCHED_STEP = {"batch": 2, "length": 5, "past": 19}
_PIPER_FILE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

FLOAT = [
    _image_model("resnet18", "classifiers.resnet18"),
    _image_model("resnet50", "classifiers.resnet50"),
    _image_model("mobilenetv2", "classifiers.mobilenetv2"),
    Entry(
        "text-detector",
        from_package("rapidocr", "models/PP-OCRv6_det_small.onnx"),
        inputs.page,
        {"320²": {}},
        [{"batch": 2, "height": 96, "width": 224}, {"height": 480, "width": 640}],
    ),
    Entry(
        "minilm",
        from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        inputs.typed_sentences,
        {"16 tokens": {"length": 16}, "128 tokens": {}},
        _LENGTHS,
    ),
    Entry(
        "whisper-encoder",
        _exported("pretrained.whisper_encoder", partial(inputs.log_mel, 2)),
        inputs.log_mel,
        {"30 s": {}},
        [{"batch": 2}],
    ),
    _decoder("distilgpt2", 6, 12, {"16 tokens": {"length": 16, "past": 0}, "1 after 128": {}}),
    _decoder("smollm2", 30, 3, {"1 after 128": {}}),
    Entry(
        "silero",
        from_package("silero_vad", "data/silero_vad.onnx"),
        inputs.speech_chunk,
        {"576 samples": {}},
        [{"batch": 3}, {"rate": 8000}],
    ),
    Entry(
        "piper",
        from_hub("rhasspy/piper-voices", _PIPER_FILE),
        inputs.phonemes,
        {"32 phonemes": {}},
        [{"length": 5}, {"batch": 2, "length": 21}, {"length": 75}],
    ),
]

# These show whether the speed of the models above carries over to other architectures.
OTHERS = [
    Entry(
        "text-recognizer",
        from_package("rapidocr", "models/PP-OCRv6_rec_small.onnx"),
        inputs.text_line,
        {"320 wide": {}},
        _WIDTHS,
    ),
    Entry(
        "text-classifier",
        from_package("rapidocr", "models/ch_ppocr_mobile_v2.0_cls_mobile.onnx"),
        partial(inputs.text_line, width=192),
        {"192 wide": {}},
        _WIDTHS,
    ),
    _image_model("efficientnet", "untrained.efficientnet"),
    _image_model("unet", "untrained.unet", side=128),
    _image_model("dinov2", "pretrained.dinov2"),
    _text_encoder("distilbert", "pretrained.distilbert"),
    _text_encoder("t5-encoder", "pretrained.t5_encoder"),
    Entry(
        "lstm-tagger",
        _exported("untrained.lstm_tagger", partial(inputs.words, 2, 9)),
        inputs.words,
        {"64 tokens": {}},
        _LENGTHS,
    ),
    Entry(
        "whisper-decoder",
        _exported("pretrained.whisper_decoder", partial(inputs.transcript, 2, 5, 30)),
        inputs.transcript,
        {"16 tokens": {}},
        [{"length": 1}, {"batch": 2, "length": 7, "frames": 100}],
    ),
    Entry(
        "wav2vec2",
        _exported("pretrained.wav2vec2", partial(inputs.speech, 2, 4000)),
        inputs.speech,
        {"1 s": {}},
        [{"batch": 2, "samples": 5003}, {"samples": 40_000}],
    ),
    _image_model("resnet18-dynamo", "classifiers.resnet18", dynamo=True),
    _image_model("efficientnet-dynamo", "untrained.efficientnet", dynamo=True),
    _image_model("unet-dynamo", "untrained.unet", dynamo=True, side=128),
    _text_encoder("distilbert-dynamo", "pretrained.distilbert", dynamo=True),
    _text_encoder("t5-encoder-dynamo", "pretrained.t5_encoder", dynamo=True),
]

_FLOATS = {entry.name: entry for entry in (*FLOAT, *OTHERS)}


def _static(name: str, suffix: str, **options: Any) -> Entry:
    source = _FLOATS[name]
    write = quantizing.static(source.path, source.inputs, **options)
    return source._replace(name=f"{name}-{suffix}", write=write)


def _litert(name: str, write: Writer, *, port: str, dtype: str, shape: tuple[int, ...]) -> Entry:
    label = " by ".join(map(str, shape[:2]))
    return Entry(name, write, partial(inputs.noise, port, dtype, shape), {label: {}}, [], ".tflite")


_mediapipe = partial(from_wheel, "mediapipe==0.10.21")
_coral = partial(from_github, "google-coral/test_data")
_tiny = partial(from_github, "mlcommons/tiny")

QUANTIZED = [
    _static("resnet50", "int8", reduce_range=True),
    _FLOATS["minilm"]._replace(
        name="minilm-int8", write=from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    ),
    _FLOATS["smollm2"]._replace(
        name="smollm2-int4", write=quantizing.four_bit(_FLOATS["smollm2"].path)
    ),
    _litert(
        "mobilenetv2-int8",
        _coral("tf2_mobilenet_v2_1.0_224_ptq.tflite"),
        port="input",
        dtype="uint8",
        shape=(224, 224, 3),
    ),
    _litert(
        "wake-words",
        _tiny("benchmark/training/visual_wake_words/trained_models/vww_96_int8.tflite"),
        port="input_1_int8",
        dtype="int8",
        shape=(96, 96, 3),
    ),
    _litert(
        "keywords",
        _tiny("benchmark/training/keyword_spotting/trained_models/kws_ref_model.tflite"),
        port="input_1",
        dtype="int8",
        shape=(49, 10, 1),
    ),
    _litert(
        "palm-detector",
        _mediapipe("mediapipe/modules/palm_detection/palm_detection_full.tflite"),
        port="input_1",
        dtype="float32",
        shape=(192, 192, 3),
    ),
    _litert(
        "selfie",
        _mediapipe("mediapipe/modules/selfie_segmentation/selfie_segmentation.tflite"),
        port="input_1",
        dtype="float32",
        shape=(256, 256, 3),
    ),
]

OTHER_QUANTIZED = [
    _static("resnet18", "uint8", weights="QUInt8", per_channel=False),
    _static("mobilenetv2", "qlinear", form="QOperator"),
    _static("efficientnet", "int8"),
    _static("unet", "int8"),
    _FLOATS["distilbert"]._replace(
        name="distilbert-uint8", write=quantizing.dynamic(_FLOATS["distilbert"].path, "QUInt8")
    ),
    _FLOATS["t5-encoder"]._replace(
        name="t5-encoder-int4",
        write=quantizing.four_bit(_FLOATS["t5-encoder"].path, is_symmetric=False),
    ),
]

GROUPS = {
    "float": FLOAT,
    "others": OTHERS,
    "quantized": QUANTIZED,
    "other-quantized": OTHER_QUANTIZED,
}
MODELS = {entry.name: entry for group in GROUPS.values() for entry in group}


def select(names: Sequence[str]) -> list[Entry]:
    """The models with these names, or in these groups. With no name, the float group."""
    chosen: dict[str, Entry] = {}
    for name in names or ["float"]:
        if name not in GROUPS and name not in MODELS:
            raise ValueError(
                f"no model is named {name!r}; the groups are {', '.join(GROUPS)}, "
                f"and the models are {', '.join(MODELS)}"
            )
        entries = GROUPS[name] if name in GROUPS else [MODELS[name]]
        chosen.update({entry.name: entry for entry in entries})
    return list(chosen.values())
