"""The operators as `torch.ops.lanewise`, so that torch's graphs can hold them.

Importing this package registers them, which an operator does when it finds that torch is recording.
A *recorder* turns a public call into a call of the registered operator. Dynamo traces it, so it
only puts the options into the types of the schema. They are checked when the graph runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from lanewise.api.torch_operators import fourier, ordering, softmax

_RECORDERS = softmax.RECORDERS | ordering.RECORDERS | fourier.RECORDERS


def call(function: Callable[..., Any], name: str, x: Any, *options: Any, **named: Any) -> Any:
    """Record a call of the public `function`. If `x` is no tensor, that runs outside the graph."""
    if not isinstance(x, torch.Tensor | torch.fx.Proxy):
        return torch.compiler.disable(function)(x, *options, **named)
    return _RECORDERS[name](getattr(torch.ops.lanewise, name), x, *options, **named)
