"""Builds the demo's network: a residual image classifier, with seeded random weights."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lanewise.runtime.arrays import Host

IMAGE_SIZE = 128
_STAGE_CHANNELS = (32, 64, 128, 256)
_CLASSES = 100


class _Builder:
    """Collects nodes and weights. Each method returns the name of the value that it adds."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def node(self, operator: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, name: str, array: Host) -> str:
        self.weights.append(numpy_helper.from_array(array.astype(np.float32), name))
        return name

    def filters(self, name: str, shape: tuple[int, ...]) -> str:
        # This variance keeps the activations of every layer near 1.
        deviation = np.prod(shape[1:]) ** -0.5
        return self.constant(name, self.random.normal(0, deviation, shape))

    def normalized_convolution(
        self, x: str, name: str, channels: tuple[int, int], stride: int = 1
    ) -> str:
        inputs, outputs = channels
        filters = self.filters(f"{name}.filters", (outputs, inputs, 3, 3))
        x = self.node("Conv", [x, filters], name, strides=[stride] * 2, pads=[1] * 4)
        ranges = {"gain": (1, 1.5), "bias": (-0.1, 0.1), "mean": (-0.1, 0.1), "variance": (0.5, 2)}
        statistics = [
            self.constant(f"{name}.{role}", self.random.uniform(low, high, outputs))
            for role, (low, high) in ranges.items()
        ]
        return self.node("BatchNormalization", [x, *statistics], f"{name}.norm")

    def relu(self, x: str) -> str:
        return self.node("Relu", [x], f"{x}.relu")

    def stage(self, x: str, name: str, inputs: int, outputs: int) -> str:
        """Halves the image, and then runs one residual block."""
        shortcut = self.relu(self.normalized_convolution(x, f"{name}.down", (inputs, outputs), 2))
        x = self.relu(self.normalized_convolution(shortcut, f"{name}.conv1", (outputs, outputs)))
        x = self.normalized_convolution(x, f"{name}.conv2", (outputs, outputs))
        return self.relu(self.node("Add", [x, shortcut], f"{name}.sum"))


def classifier() -> onnx.ModelProto:
    """Maps a batch of images, of any length, to the probability of each class."""
    builder = _Builder()
    x, inputs = "image", 3
    for number, outputs in enumerate(_STAGE_CHANNELS, 1):
        x = builder.stage(x, f"stage{number}", inputs, outputs)
        inputs = outputs
    x = builder.node("GlobalAveragePool", [x], "pooled")
    x = builder.node("Flatten", [x], "features")
    x = builder.node("Gemm", [x, builder.filters("dense", (_CLASSES, inputs))], "logits", transB=1)
    x = builder.node("Softmax", [x], "probabilities")

    image_shape: list[str | int] = ["batch", 3, IMAGE_SIZE, IMAGE_SIZE]
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, image_shape)
    result = helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", _CLASSES])
    graph = helper.make_graph(builder.nodes, "classifier", [image], [result], builder.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
