"""`lanewise show OPERATOR SHAPE`."""

from __future__ import annotations

import argparse
import inspect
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
    keywords = _keywords(options)
    shape = integers(options.words[0])
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape is {options.words[0]}, but no size can be negative")
    dtype, axes = options.dtype or "float32", options.axis or (-1,)
    x = np.empty(shape, dtype if "complex" in dtype else DType(dtype).numpy)
    axis = axes[0] if len(axes) == 1 else axes
    listing = explain(OPERATORS[options.subject], x, axis=axis, **keywords)
    return str(getattr(listing, options.only) if options.only else listing)


def _keywords(options: argparse.Namespace) -> dict[str, object]:
    """The operator's arguments, from the options that stand for them."""
    name = options.subject
    parameters = inspect.signature(OPERATORS[name]).parameters
    if "k" in parameters and options.k is None:
        raise ValueError(f"{name} needs -k, the number of elements to keep, as in -k 5")
    quantization = None if options.scale is None else Quantization(options.scale, 0)
    keywords: dict[str, object] = {}
    for flag, keyword, value in (
        ("--beta", "beta", options.beta),
        ("-k", "k", options.k),
        ("--scale", "quantization", quantization),
    ):
        if value is None:
            continue
        if keyword not in parameters:
            raise ValueError(f"{name} takes no {flag}: leave it out")
        keywords[keyword] = value
    return keywords
