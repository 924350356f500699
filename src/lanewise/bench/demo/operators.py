"""Runs each operator once, checks it, and times it beside NumPy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lanewise.api.detection import nms
from lanewise.api.fourier import rfft
from lanewise.api.ordering import argsort, sort, topk
from lanewise.api.quantization import dequantize, quantize
from lanewise.api.sampling import sample
from lanewise.api.softmax import log_softmax, logsumexp, softmax
from lanewise.bench.cases import Call
from lanewise.bench.ordering import numpy_nms, random_boxes
from lanewise.bench.softmax import numpy_softmax
from lanewise.bench.tables import microseconds, table
from lanewise.bench.timing import medians, timer
from lanewise.ops.quantization import Quantization
from lanewise.runtime.arrays import Host
from lanewise.runtime.host import host_target
from lanewise.runtime.threads import get_num_threads


class _Example(NamedTuple):
    name: str
    ours: Call
    numpy: Call
    tolerance: float = 1e-5


def _examples() -> Iterator[_Example]:
    random = np.random.default_rng(0)
    logits, bins = (
        random.standard_normal(shape, np.float32) for shape in [(8, 50257), (4, 16, 8400)]
    )
    steps = Quantization(1 / 32, 0)
    q: Host = quantize(logits, steps, "int8")
    yield _Example("softmax (8, 50257)", lambda: softmax(logits), lambda: numpy_softmax(logits))
    yield _Example(
        "softmax (4, 16, 8400) axis 1", lambda: softmax(bins, 1), lambda: numpy_softmax(bins, 1)
    )
    yield _Example(
        "log_softmax", lambda: log_softmax(logits), lambda: numpy_softmax(logits, log=True)
    )
    yield _Example("logsumexp", lambda: logsumexp(logits), lambda: np.log(np.exp(logits).sum(-1)))
    yield _Example(
        "quantize to int8",
        lambda: quantize(logits, steps, "int8"),
        lambda: np.rint(logits * 32).clip(-128, 127).astype(np.int8),
        0,
    )
    yield _Example("sort", lambda: sort(logits), lambda: np.sort(logits), 0)
    yield _Example(
        "argsort, stable", lambda: argsort(logits), lambda: np.argsort(logits, stable=True), 0
    )
    yield _Example(
        "top 50",
        lambda: topk(logits, 50)[0],
        lambda: -np.sort(np.partition(-logits, 50)[:, :50]),
        0,
    )
    yield _Example(
        "sample, greedy", lambda: sample(logits, temperature=0), lambda: logits.argmax(-1), 0
    )
    boxes, scores = random_boxes(1000)
    yield _Example(
        "nms of 1000 boxes",
        lambda: nms(boxes, scores, 0.45),
        lambda: numpy_nms(boxes, scores, 0.45),
        0,
    )
    frames = random.standard_normal((3000, 400))
    yield _Example("rfft (3000, 400)", lambda: rfft(frames), lambda: np.fft.rfft(frames), 1e-9)
    yield _Example("dequantize", lambda: dequantize(q, steps), lambda: q / np.float32(32), 0)


def demo() -> str:
    rows = [["operator", "largest difference", "lanewise µs", "NumPy µs", "speed-up"]]
    for name, ours, numpy, tolerance in _examples():
        np.testing.assert_allclose(ours(), numpy(), tolerance)
        difference = np.abs(ours().astype(complex) - numpy()).max()
        times = medians({"lanewise": timer(ours), "numpy": timer(numpy)}, 5)
        rows.append(
            [
                name,
                f"{difference:.1e}",
                microseconds(times["lanewise"]),
                microseconds(times["numpy"]),
                f"{times['numpy'] / times['lanewise']:.1f}",
            ]
        )
    return (
        f"softmax([1, 2, 3, -inf]) = {softmax([1, 2, 3, -np.inf])}\n\n{table(rows)}\n\n"
        f"Every result agrees with NumPy's. "
        f"Target {host_target().name}, {get_num_threads()} thread(s)."
    )
