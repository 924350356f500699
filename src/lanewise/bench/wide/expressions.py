"""Everyday array code under `lw.jit`, as subjects of the wide benchmark."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.bench.wide.subjects import WIDE_FLOATS, Draw, Subject


def _subject(
    name: str,
    function: Callable[..., Any],
    with_torch: Callable[..., Any] | None = None,
    arguments: Callable[[Draw], list[Any]] = Draw.rows,
) -> Subject:
    """Without `with_torch`, the function itself takes tensors."""
    peers = {
        "numpy": lambda _, *arrays: function(*arrays),
        "torch": with_torch or (lambda _, *tensors: function(*tensors)),
    }
    return Subject(name, WIDE_FLOATS, arguments, function, peers, ("jit",))


def _math(name: str) -> Subject:
    ufunc = getattr(np, name)
    return _subject(name, lambda x: ufunc(x), lambda torch, x: getattr(torch, name)(x), _positive)


def _positive(draw: Draw) -> list[Any]:
    return [np.abs(draw.rows()[0]) + draw.dtype.type(0.1)]


def _factors(draw: Draw) -> list[Any]:
    rows, depth = draw.matrix(longest=4096)
    return [draw.array(rows, depth), draw.array(depth, draw.between(1, min(draw.elements, 1024)))]


def _few_rows(draw: Draw) -> list[Any]:
    depth, columns = draw.matrix(longest=4096)
    return [draw.array(draw.between(1, 16), depth), draw.array(depth, columns)]


SUBJECTS = [
    _subject("x * 2 + 1", lambda x: x * 2 + 1),
    _subject("x ** 1.7", lambda x: x**1.7, None, _positive),
    *map(_math, ("exp", "log", "sqrt", "sin", "tanh", "arctan")),
    _subject("sum of rows", lambda x: x.sum(1)),
    _subject("sum of columns", lambda x: x.sum(0)),
    _subject("max", lambda x: x.max()),
    _subject("argmax", lambda x: x.argmax(1)),
    _subject("cumsum", lambda x: x.cumsum(1)),
    _subject("var", lambda x: x.var(1), lambda _, x: x.var(1, correction=0)),
    _subject("transpose", lambda x: x.T.copy(), lambda _, x: x.T.contiguous()),
    _subject("roll", lambda x: x + np.roll(x, 1, 0), lambda _, x: x + x.roll(1, 0)),
    _subject("median", lambda x: np.median(x, 1), lambda _, x: x.quantile(0.5, 1)),
    _subject("quantile", lambda x: np.quantile(x, 0.9, 1), lambda _, x: x.quantile(0.9, 1)),
    _subject("partition", lambda x: np.partition(x, 2)[:, 2], lambda _, x: x.kthvalue(3).values),
    _subject("@", lambda a, b: a @ b, None, _factors),
    _subject("@ of few rows", lambda a, b: a @ b, None, _few_rows),
]
