"""Architectures that the trained models lack, with seeded random weights."""

# mypy: allow-subclassing-any

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from lanewise.bench.models.classifiers import classifier, convolution
from lanewise.bench.models.exporting import Network


def _double_convolution(inputs: int, outputs: int) -> Any:
    first = convolution(inputs, outputs, 3), nn.GroupNorm(8, outputs), nn.SiLU()
    second = convolution(outputs, outputs, 3), nn.GroupNorm(8, outputs), nn.SiLU()
    return nn.Sequential(*first, *second)


class UNet(nn.Module):
    """The image's sides must be multiples of 8."""

    def __init__(self) -> None:
        super().__init__()
        levels = list(pairwise((32, 64, 128, 256)))
        self.stem = _double_convolution(3, 32)
        self.down = nn.ModuleList(_double_convolution(fine, coarse) for fine, coarse in levels)
        levels.reverse()
        self.up = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in levels)
        self.merge = nn.ModuleList(_double_convolution(2 * fine, fine) for fine, _ in levels)
        self.head = nn.Conv2d(32, 4, 1)

    def forward(self, image: Tensor) -> Tensor:
        x, skips = self.stem(image), []
        for down in self.down:
            skips.append(x)
            x = down(max_pool2d(x, 2))
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([up(x), skips.pop()], 1))
        return self.head(x)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(10_000, 128)
        self.lstm = nn.LSTM(128, 256, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 17)

    def forward(self, input_ids: Tensor) -> Tensor:
        states, _ = self.lstm(self.embedding(input_ids))
        return self.head(states).log_softmax(-1)


def _normalized(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Any:
    layer = convolution(inputs, outputs, size, stride, groups)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs, momentum=None))


class SqueezeExciteBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, expansion: int, size: int, stride: int) -> None:
        super().__init__()
        wide, squeezed = expansion * inputs, inputs // 4
        expand = [_normalized(inputs, wide, 1), nn.SiLU()] if expansion > 1 else []
        self.features = nn.Sequential(
            *expand, _normalized(wide, wide, size, stride, wide), nn.SiLU()
        )
        self.gate = nn.Sequential(
            nn.Conv2d(wide, squeezed, 1), nn.SiLU(), nn.Conv2d(squeezed, wide, 1), nn.Sigmoid()
        )
        self.project = _normalized(wide, outputs, 1)
        self.has_residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        y = self.features(x)
        y = self.project(y * self.gate(y.mean((2, 3), keepdim=True)))
        return y + x if self.has_residual else y


# Each stage's channels, blocks, expansion, kernel size and stride, as in EfficientNet-B0.
_EFFICIENTNET_STAGES = (
    (16, 1, 1, 3, 1),
    (24, 2, 6, 3, 2),
    (40, 2, 6, 5, 2),
    (80, 3, 6, 3, 2),
    (112, 3, 6, 5, 1),
    (192, 4, 6, 5, 2),
    (320, 1, 6, 3, 1),
)


def _efficientnet() -> Any:
    layers = [_normalized(3, 32, 3, 2), nn.SiLU()]
    inputs = 32
    for outputs, depth, expansion, size, stride in _EFFICIENTNET_STAGES:
        layers.append(SqueezeExciteBlock(inputs, outputs, expansion, size, stride))
        layers += [
            SqueezeExciteBlock(outputs, outputs, expansion, size, 1) for _ in range(depth - 1)
        ]
        inputs = outputs
    layers += [_normalized(inputs, 1280, 1), nn.SiLU()]
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000))
    # Without real statistics in the batch norms, the signal fades and only biases reach the end.
    with torch.no_grad():
        module.train()(torch.randn(4, 3, 128, 128) + torch.randn(4, 3, 1, 1))
    return module


def seeded(build: Callable[[], Any]) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build()


def unet() -> Network:
    axes = {0: "batch", 2: "height", 3: "width"}
    return Network(seeded(UNet), {"image": axes}, {"logits": axes})


def lstm_tagger() -> Network:
    axes = {0: "batch", 1: "length"}
    return Network(seeded(Tagger), {"input_ids": axes}, {"scores": axes})


def efficientnet() -> Network:
    return classifier(seeded(_efficientnet))
