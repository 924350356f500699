"""Models from Transformers, wrapped so that they take and return plain tensors."""

# mypy: allow-subclassing-any

from __future__ import annotations

from typing import Any

import torch
import transformers
from torch import Tensor, nn

from lanewise.bench.models.exporting import Network

_TOKENS = {0: "batch", 1: "length"}


class FirstOutput(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)[0]


class TextEncoder(FirstOutput):
    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:  # type: ignore[override]
        return self.model(input_ids=input_ids, attention_mask=attention_mask)[0]


class CachedDecoder(nn.Module):
    """The cache is a key and a value for each layer, of shape (batch, heads, past, width)."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, position_ids: Tensor, *past: Tensor
    ) -> tuple[Tensor, ...]:
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, keys, values in zip(cache.layers, past[::2], past[1::2], strict=True):
            # `update` would put a concatenation with an empty tensor into the graph.
            layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
        logits = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


class WhisperDecoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder, self.head = model.model.decoder, model.proj_out

    def forward(self, input_ids: Tensor, audio_states: Tensor) -> Tensor:
        # With no mask, Transformers calls `diff`, which the tracing exporter lacks.
        mask = torch.ones_like(input_ids)
        states = self.decoder(input_ids, mask, encoder_hidden_states=audio_states, use_cache=False)
        return self.head(states[0])


def _load(kind: Any, repository: str) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Eager attention has no branch on the length, which a trace would fix at the example's.
    return kind.from_pretrained(repository, dtype=torch.float32, attn_implementation="eager")


def _cached_decoder(repository: str) -> Network:
    model = _load(transformers.AutoModelForCausalLM, repository)
    parts = [f"{kind}{layer}" for layer in range(model.config.num_hidden_layers) for kind in "kv"]
    inputs = {
        "input_ids": _TOKENS,
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": _TOKENS,
        **{f"past_{part}": {0: "batch", 2: "past"} for part in parts},
    }
    outputs = {"logits": _TOKENS, **{f"present_{part}": {0: "batch", 2: "total"} for part in parts}}
    return Network(CachedDecoder(model), inputs, outputs)


def _text_encoder(kind: Any, repository: str) -> Network:
    inputs = {"input_ids": _TOKENS, "attention_mask": _TOKENS}
    return Network(TextEncoder(_load(kind, repository)), inputs, {"states": _TOKENS})


def distilgpt2() -> Network:
    return _cached_decoder("distilbert/distilgpt2")


def smollm2() -> Network:
    return _cached_decoder("HuggingFaceTB/SmolLM2-135M-Instruct")


def distilbert() -> Network:
    return _text_encoder(transformers.AutoModel, "distilbert/distilbert-base-uncased")


def t5_encoder() -> Network:
    return _text_encoder(transformers.T5EncoderModel, "google-t5/t5-small")


def whisper_encoder() -> Network:
    encoder = _load(transformers.WhisperModel, "openai/whisper-tiny").encoder
    return Network(FirstOutput(encoder), {"mel": {0: "batch"}}, {"audio_states": {0: "batch"}})


def whisper_decoder() -> Network:
    model = _load(transformers.WhisperForConditionalGeneration, "openai/whisper-tiny")
    inputs = {"input_ids": _TOKENS, "audio_states": {0: "batch", 1: "frames"}}
    return Network(WhisperDecoder(model), inputs, {"logits": _TOKENS})


def dinov2() -> Network:
    model = _load(transformers.AutoModel, "facebook/dinov2-small")
    inputs = {"image": {0: "batch", 2: "height", 3: "width"}}
    return Network(FirstOutput(model), inputs, {"states": {0: "batch", 1: "patches"}})


def wav2vec2() -> Network:
    model = _load(transformers.AutoModelForCTC, "facebook/wav2vec2-base-960h")
    inputs = {"audio": {0: "batch", 1: "samples"}}
    return Network(FirstOutput(model), inputs, {"logits": {0: "batch", 1: "frames"}})
