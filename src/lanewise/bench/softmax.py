"""The softmax cases."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise.api.softmax import log_softmax, softmax
from lanewise.bench.cases import Call, Case, Contest
from lanewise.bench.peers import onnx_peer, torch_peer
from lanewise.ops.quantization import Quantization
from lanewise.runtime.arrays import Host

_SCALE = 0.1


def numpy_softmax(x: Host, axis: int = -1, log: bool = False) -> Host:
    shifted = x - x.max(axis, keepdims=True)
    exponentials = np.exp(shifted)
    total = exponentials.sum(axis, keepdims=True)
    return np.asarray(shifted - np.log(total) if log else exponentials / total)


def floating(
    shape: tuple[int, ...], axis: int = -1, dtype: str = "float32", log: bool = False
) -> Contest:
    x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
    expected = numpy_softmax(x.astype(np.float64), axis, log)
    tolerance = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}[dtype]

    def ours() -> Call:
        function = log_softmax if log else softmax
        source = x.copy()
        out = np.empty_like(x)
        return lambda: function(source, axis, out=out)

    def with_torch(torch: Any) -> Call:
        function = torch.log_softmax if log else torch.softmax
        tensor = torch.from_numpy(x)
        out = torch.empty_like(tensor)
        return lambda: function(tensor, axis, out=out)

    def check(result: Any) -> None:
        np.testing.assert_allclose(np.asarray(result), expected, tolerance, tolerance / 1e4)

    node = "LogSoftmax" if log else "Softmax"
    peers = {
        "torch": torch_peer(with_torch),
        "onnxruntime": onnx_peer(node, x, [np.empty_like(x)], axis=axis),
    }
    return Contest(x, ours, peers, check)


def quantized(shape: tuple[int, ...]) -> Contest:
    x = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected = np.minimum(np.rint(256 * numpy_softmax(_SCALE * x)), 255)
    quantization = Quantization(_SCALE, 0)

    def ours() -> Call:
        source, out = x.copy(), np.empty_like(x)
        return lambda: softmax(source, quantization=quantization, out=out)

    def with_torch(torch: Any) -> Call:
        tensor = torch.quantize_per_tensor(torch.from_numpy(x) * _SCALE, _SCALE, 0, torch.quint8)
        return lambda: torch.ops.quantized.softmax(tensor, -1, 1 / 256, 0)

    def check(result: Any) -> None:
        integers = result.int_repr() if hasattr(result, "int_repr") else result
        np.testing.assert_allclose(np.asarray(integers), expected, 0, 1)

    zero = np.array(0, np.uint8)
    scales: dict[str, Host] = {
        "x_scale": np.array(_SCALE, np.float32),
        "x_zero_point": zero,
        "y_scale": np.array(1 / 256, np.float32),
        "y_zero_point": zero,
    }
    session = onnx_peer(
        "QLinearSoftmax", x, [np.empty_like(x)], scales, domain="com.microsoft", axis=-1, opset=13
    )
    return Contest(x, ours, {"torch": torch_peer(with_torch), "onnxruntime": session}, check)


CASES = [
    Case("softmax", name, prepare)
    for name, prepare in {
        "(32, 10)": partial(floating, (32, 10)),
        "(64, 1000)": partial(floating, (64, 1000)),
        "(1, 128256)": partial(floating, (1, 128256)),
        "(12, 512, 512)": partial(floating, (12, 512, 512)),
        "(1, 16, 256, 256) axis 1": partial(floating, (1, 16, 256, 256), 1),
        "(1, 16, 256, 256) axis 3": partial(floating, (1, 16, 256, 256), 3),
        "(100000, 4)": partial(floating, (100000, 4)),
        "(128, 50257)": partial(floating, (128, 50257)),
        "(256, 1024) float16": partial(floating, (256, 1024), dtype="float16"),
        "(256, 1024) float64": partial(floating, (256, 1024), dtype="float64"),
        "(20, 32000) log": partial(floating, (20, 32000), log=True),
        "(256, 1000) uint8": partial(quantized, (256, 1000)),
    }.items()
]
