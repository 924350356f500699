"""Jitted functions that are steps of lanewise's own operators, and so must always be traced."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.frontends.numpy.float_errors import are_trapped
from lanewise.frontends.numpy.jitted import Jitted
from lanewise.frontends.numpy.kinds import is_traceable
from lanewise.frontends.numpy.purity import Harmless
from lanewise.runtime.arrays import as_numpy
from lanewise.runtime.shortcuts import repeatable
from lanewise.runtime.torch_tensors import is_tensor


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `jit`, but it reads what an operator reads, and traps no floating-point error."""
    jitted = Jitted(function, fullgraph=True)

    @repeatable
    def call(*arrays: Any) -> Any:
        if are_trapped():
            with np.errstate(all="ignore"):
                return call(*arrays)
        if not is_tensor(arrays[0]):
            return jitted(*map(_traceable, arrays))
        torch, kind = sys.modules["torch"], "cuda" if arrays[0].is_cuda else "cpu"
        if torch.is_autocast_enabled(kind):
            with torch.autocast(kind, enabled=False):
                return call(*arrays)
        return jitted(*[tensor.resolve_neg() if tensor.is_neg() else tensor for tensor in arrays])

    return call


def _traceable(array: Any) -> Any:
    if is_traceable(array):
        return array
    host = as_numpy(array)
    return host.astype(host.dtype.newbyteorder("="))


def traced_operator(operator: Any) -> Callable[[Any], Any]:
    """An operator of one array and one result, for a fused function to call."""
    return Harmless(_apply, operator)


def _apply(operator: Any, x: Any) -> Any:
    return x.apply(operator, {"x": x})[0]
