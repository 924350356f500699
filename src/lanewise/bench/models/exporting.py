"""Writes a torch module as an ONNX file, with either of torch's exporters."""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import torch

from lanewise.runtime.arrays import Host

OpenAxes: TypeAlias = dict[int, str]  # The name of each axis whose size the file leaves open.


class Network(NamedTuple):
    module: Any
    inputs: dict[str, OpenAxes]  # In the order of `forward`'s parameters.
    outputs: dict[str, OpenAxes]


def export(network: Network, example: Mapping[str, Host], path: Path, dynamo: bool) -> None:
    """No open axis of `example` may have size 0 or 1, which the exporters take as fixed."""
    tensors = tuple(torch.from_numpy(example[name]) for name in network.inputs)
    options: dict[str, Any]
    if dynamo:
        shapes = tuple(network.inputs.values())
        options = {"dynamic_shapes": shapes, "external_data": False, "opset_version": 18}
    else:
        options = {"dynamic_axes": network.inputs | network.outputs, "opset_version": 17}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # Standard output is kept for the report, which may be JSON.
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), redirect_stdout(sys.stderr):
        torch.onnx.export(
            network.module.eval(),
            tensors,
            str(path),
            input_names=list(network.inputs),
            output_names=list(network.outputs),
            dynamo=dynamo,
            verbose=False,
            **options,
        )
