"""Whole models on an NVIDIA GPU, beside the eager torch modules that they are exported from.

Their weights are seeded, since weights do not change a time and such a machine may have no network.
"""

# mypy: allow-subclassing-any

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention

from lanewise.api.models.compiling import compile as compile_model
from lanewise.bench.models.classifiers import Bottleneck, ResNet, classifier
from lanewise.bench.models.exporting import Network, export
from lanewise.bench.models.untrained import seeded
from lanewise.bench.timing import medians, timer
from lanewise.runtime.arrays import Host

_WIDTH, _HEADS, _LAYERS, _WORDS = 384, 12, 6, 30522  # MiniLM's.


class _EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in range(3))
        self.out = nn.Linear(_WIDTH, _WIDTH)
        self.first_norm = nn.LayerNorm(_WIDTH)
        self.up, self.down = nn.Linear(_WIDTH, 4 * _WIDTH), nn.Linear(4 * _WIDTH, _WIDTH)
        self.second_norm = nn.LayerNorm(_WIDTH)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        split = x.shape[0], x.shape[1], _HEADS, _WIDTH // _HEADS
        query, key, value = (project(x).view(split).transpose(1, 2) for project in self.projections)
        attended = scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2)
        x = self.first_norm(x + self.out(attended))
        return self.second_norm(x + self.down(gelu(self.up(x))))


class _MiniLM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(_WORDS, _WIDTH), nn.Embedding(512, _WIDTH)
        self.norm = nn.LayerNorm(_WIDTH)
        self.layers = nn.ModuleList(_EncoderLayer() for _ in range(_LAYERS))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        x = self.norm(self.words(input_ids) + self.positions.weight[: input_ids.shape[1]])
        bias = (attention_mask[:, None, None, :].float() - 1) * 1e9
        for layer in self.layers:
            x = layer(x, bias)
        return x


class ModelCase(NamedTuple):
    title: str
    contenders: dict[str, Callable[..., Any]]
    inputs: list[Any]


def _tokens(batch: int, length: int) -> dict[str, Host]:
    ids = np.random.default_rng(length).integers(0, _WORDS, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def _images(batch: int) -> dict[str, Host]:
    return {"image": np.random.default_rng(0).standard_normal((batch, 3, 224, 224), np.float32)}


def cases(device: str) -> Iterator[ModelCase]:
    axes = {0: "batch", 1: "length"}
    minilm = Network(seeded(_MiniLM), {"input_ids": axes, "attention_mask": axes}, {"states": axes})
    lengths = {f"MiniLM, {length} tokens": _tokens(1, length) for length in (16, 128)}
    yield from _cases_of(minilm, _tokens(2, 8), lengths, device)
    resnet = classifier(seeded(lambda: ResNet(Bottleneck, (3, 4, 6, 3))))
    yield from _cases_of(resnet, _images(2), {"ResNet-50": _images(1)}, device)


def _cases_of(
    network: Network, example: dict[str, Host], feeds: dict[str, dict[str, Host]], device: str
) -> Iterator[ModelCase]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        export(network, example, path, dynamo=False)
        model = compile_model(path.read_bytes(), device=device)
    for title, feed in feeds.items():
        tensors = [torch.from_numpy(array) for array in feed.values()]
        with torch.no_grad():  # On the GPU, torch would round a convolution's operands to 10 bits.
            wanted = network.module.cpu()(*tensors)
        there = [tensor.to(device) for tensor in tensors]
        error = (model(*there).cpu() - wanted).norm() / wanted.norm()
        if not error < 1e-4:
            raise ValueError(f"on {title}, the results differ by {error:.1e}")
        yield ModelCase(title, {"lanewise": model, "torch": network.module.to(device)}, there)


def measure(case: ModelCase, device: str, rounds: int) -> dict[str, float]:
    """Each call is waited for, as a server waits for its answer."""

    def answer(function: Callable[..., Any]) -> Callable[[], object]:
        return lambda: (function(*case.inputs), getattr(torch, device).synchronize())

    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        timers = {name: timer(answer(function)) for name, function in case.contenders.items()}
        return medians(timers, rounds)
