"""`lanewise show OPERATOR SHAPE`."""

from __future__ import annotations

import argparse
from collections.abc import Callable

import numpy as np

from lanewise.api.explain import explain
from lanewise.api.fourier import fft, ifft, irfft, rfft
from lanewise.api.ordering import argsort, sort, topk
from lanewise.api.softmax import log_softmax, logsumexp, softmax
from lanewise.ir.dtypes import DType
from lanewise.ops.quantization import Quantization

OPERATORS: dict[str, Callable[..., object]] = {
    operator.__name__: operator
    for operator in (softmax, log_softmax, logsumexp, sort, argsort, topk, fft, ifft, rfft, irfft)
}


def integers(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.strip("()[] ").replace("x", " ").replace(",", " ").split()))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} must be integers, such as 64,1000") from None


def show(options: argparse.Namespace) -> str:
    if len(options.words) != 1:
        raise ValueError(f"{options.subject} must be followed by one shape, such as 64,1000")
    if options.size or options.only == "graph":
        raise ValueError("--size and --only graph are for a model")
    keywords = {name: value for name in ("beta", "k") if (value := vars(options)[name]) is not None}
    if options.scale is not None:
        keywords["quantization"] = Quantization(options.scale, 0)
    dtype, axes = options.dtype or "float32", options.axis or (-1,)
    x = np.empty(integers(options.words[0]), dtype if "complex" in dtype else DType(dtype).numpy)
    axis = axes[0] if len(axes) == 1 else axes
    listing = explain(OPERATORS[options.subject], x, axis=axis, **keywords)
    return str(getattr(listing, options.only) if options.only else listing)
