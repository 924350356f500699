"""Softmax and sorting for the reference backend: plain NumPy, in float64."""

from __future__ import annotations

import numpy as np

from lanewise.layers.infos import TensorInfo
from lanewise.ops.quantization import Quantization
from lanewise.runtime.arrays import Host


def reference_softmax(
    x: Host, axes: tuple[int, ...], beta: float, quantization: Quantization | None, kind: str
) -> Host:
    logits = x.astype(np.float64)
    rate = min(abs(beta) * (quantization.scale if quantization else 1), np.finfo(float).max)
    if beta < 0:  # An infinity keeps its meaning.
        logits = np.where(np.isinf(logits), logits, -logits)
    shifted = logits - logits.max(axes, keepdims=True, initial=-np.inf)
    shifted = np.where(shifted == -np.inf, shifted, shifted * rate)
    logarithms: Host = shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))
    return np.exp(logarithms) if kind == "softmax" else logarithms


def quantized(values: Host, info: TensorInfo) -> Host:
    assert info.quantization
    limits = np.iinfo(info.dtype)
    steps = np.rint(values / info.quantization.scale)
    return np.asarray(np.clip(steps + info.quantization.zero_point, limits.min, limits.max))


def stable_order(x: Host, axis: int, descending: bool) -> Host:
    keys = x if x.dtype.kind in "biu" else x.astype(np.float64)
    if not descending:
        return np.argsort(keys, axis, stable=True)
    backward = np.flip(np.argsort(np.flip(keys, axis), axis, stable=True), axis)
    return np.asarray(x.shape[axis] - 1 - backward)
