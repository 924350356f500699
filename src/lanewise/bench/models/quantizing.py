"""Makes quantized ONNX files from float ones, with ONNX Runtime's own quantizers."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from lanewise.bench.models.inputs import Feed
from lanewise.bench.models.store import Writer


@contextmanager
def _quantizers() -> Iterator[Any]:
    """Standard output is kept for the report, which may be JSON."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    level = logging.root.level
    import onnxruntime.quantization.matmul_nbits_quantizer

    logging.root.setLevel(level)  # That import asks the whole process for more logs.

    logging.disable(logging.WARNING)
    try:
        with redirect_stdout(sys.stderr):
            yield onnxruntime.quantization
    finally:
        logging.disable(logging.NOTSET)


def static(
    source: Callable[[], Path],
    example: Callable[[], Feed],
    *,
    weights: str = "QInt8",
    form: str = "QDQ",
    per_channel: bool = True,
    reduce_range: bool = False,
) -> Writer:
    """The activations are uint8, which is what ONNX Runtime is fastest with."""

    def write(path: Path) -> None:
        feeds = iter([example()])
        with _quantizers() as tools:
            tools.quantize_static(
                source(),
                path,
                SimpleNamespace(get_next=lambda: next(feeds, None)),
                quant_format=tools.QuantFormat[form],
                per_channel=per_channel,
                reduce_range=reduce_range,
                activation_type=tools.QuantType.QUInt8,
                weight_type=tools.QuantType[weights],
            )

    return write


def dynamic(source: Callable[[], Path], weights: str) -> Writer:
    def write(path: Path) -> None:
        with _quantizers() as tools:
            tools.quantize_dynamic(source(), path, weight_type=tools.QuantType[weights])

    return write


def four_bit(source: Callable[[], Path], *, is_symmetric: bool = True) -> Writer:
    """Every product with weights, the head's too, in blocks of 32."""

    def write(path: Path) -> None:
        import onnx

        with _quantizers() as tools:
            quantizer = tools.matmul_nbits_quantizer.MatMulNBitsQuantizer(
                onnx.load(source()), block_size=32, is_symmetric=is_symmetric, accuracy_level=4
            )
            quantizer.process()
            onnx.save(quantizer.model.model, path)

    return write
