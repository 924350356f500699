"""ImageNet classifiers with timm's weights, so the attributes have timm's names.

They are spelled out because timm needs torchvision, which is tied to one release of torch.
"""

# mypy: allow-subclassing-any

from __future__ import annotations

from typing import Any

from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, relu, relu6

from lanewise.bench.models.exporting import Network
from lanewise.bench.models.store import download


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> Any:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)


def _shortcut(inputs: int, outputs: int, stride: int) -> Any:
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    return nn.Sequential(convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(inputs, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = convolution(width, width, 3), nn.BatchNorm2d(width)
        self.downsample = _shortcut(inputs, width, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = relu(self.bn1(self.conv1(x)))
        return relu(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = width * self.expansion
        self.conv1, self.bn1 = convolution(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = convolution(width, width, 3, stride), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = convolution(width, outputs, 1), nn.BatchNorm2d(outputs)
        self.downsample = _shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = relu(self.bn1(self.conv1(x)))
        y = relu(self.bn2(self.conv2(y)))
        return relu(self.bn3(self.conv3(y)) + self.downsample(x))


class ResNet(nn.Module):
    def __init__(self, block: type[BasicBlock | Bottleneck], depths: tuple[int, ...]) -> None:
        super().__init__()
        self.conv1, self.bn1 = convolution(3, 64, 7, 2), nn.BatchNorm2d(64)
        channels, stages = 64, []
        for depth, width, stride in zip(depths, (64, 128, 256, 512), (1, 2, 2, 2), strict=True):
            first = block(channels, width, stride)
            channels = width * block.expansion
            rest = [block(channels, width, 1) for _ in range(depth - 1)]
            stages.append(nn.Sequential(first, *rest))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.pool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(channels, 1000)

    def forward(self, image: Tensor) -> Tensor:
        x = max_pool2d(relu(self.bn1(self.conv1(image))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.pool(x).flatten(1))


class SeparableBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv_dw, self.bn1 = convolution(inputs, inputs, 3, 1, inputs), nn.BatchNorm2d(inputs)
        self.conv_pw, self.bn2 = convolution(inputs, outputs, 1), nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv_pw(relu6(self.bn1(self.conv_dw(x)))))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        wide = 6 * inputs
        self.conv_pw, self.bn1 = convolution(inputs, wide, 1), nn.BatchNorm2d(wide)
        self.conv_dw, self.bn2 = convolution(wide, wide, 3, stride, wide), nn.BatchNorm2d(wide)
        self.conv_pwl, self.bn3 = convolution(wide, outputs, 1), nn.BatchNorm2d(outputs)
        self.has_residual = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        y = relu6(self.bn1(self.conv_pw(x)))
        y = relu6(self.bn2(self.conv_dw(y)))
        y = self.bn3(self.conv_pwl(y))
        return y + x if self.has_residual else y


class MobileNetV2(nn.Module):
    # Each stage's channels, blocks and stride.
    STAGES = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))

    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.bn1 = convolution(3, 32, 3, 2), nn.BatchNorm2d(32)
        self.blocks = nn.Sequential(nn.Sequential(SeparableBlock(32, 16)))
        inputs = 16
        for outputs, depth, stride in self.STAGES:
            rest = [InvertedResidual(outputs, outputs, 1) for _ in range(depth - 1)]
            self.blocks.append(nn.Sequential(InvertedResidual(inputs, outputs, stride), *rest))
            inputs = outputs
        self.conv_head, self.bn2 = convolution(inputs, 1280, 1), nn.BatchNorm2d(1280)
        self.pool, self.classifier = nn.AdaptiveAvgPool2d(1), nn.Linear(1280, 1000)

    def forward(self, image: Tensor) -> Tensor:
        x = self.blocks(relu6(self.bn1(self.conv_stem(image))))
        x = relu6(self.bn2(self.conv_head(x)))
        return self.classifier(self.pool(x).flatten(1))


def classifier(module: Any) -> Network:
    image = {0: "batch", 2: "height", 3: "width"}
    return Network(module, {"image": image}, {"logits": {0: "batch"}})


def _trained(module: Any, repository: str) -> Network:
    module.load_state_dict(load_file(download(repository, "model.safetensors")))
    return classifier(module)


def resnet18() -> Network:
    return _trained(ResNet(BasicBlock, (2, 2, 2, 2)), "timm/resnet18.a1_in1k")


def resnet50() -> Network:
    return _trained(ResNet(Bottleneck, (3, 4, 6, 3)), "timm/resnet50.a1_in1k")


def mobilenetv2() -> Network:
    return _trained(MobileNetV2(), "timm/mobilenetv2_100.ra_in1k")
