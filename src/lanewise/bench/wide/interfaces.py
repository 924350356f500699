"""The ways in which users call a function. Each gives our call, and its peers' calls."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from lanewise.bench.cases import Call
from lanewise.bench.wide.subjects import Subject


class Calls(NamedTuple):
    ours: Call
    peers: dict[str, Call]


def is_installed(module: str) -> bool:
    return find_spec(module.partition(".")[0]) is not None


def _tensors(arguments: list[Any]) -> list[Any]:
    import torch

    return [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in arguments]


def _peers(subject: Subject, arguments: list[Any], only: str | None = None) -> dict[str, Call]:
    return {
        name: partial(
            peer,
            importlib.import_module(name),
            *_tensors(arguments) if name == "torch" else arguments,
        )
        for name, peer in subject.peers.items()
        if is_installed(name) and only in (None, name)
    }


def _on_arrays(subject: Subject, arguments: list[Any]) -> Calls:
    return Calls(partial(subject.ours, *arguments), _peers(subject, arguments))


def _on_tensors(subject: Subject, arguments: list[Any]) -> Calls:
    return Calls(partial(subject.ours, *_tensors(arguments)), _peers(subject, arguments, "torch"))


def _jitted(subject: Subject, arguments: list[Any]) -> Calls:
    ours = subject.ours
    return Calls(
        partial(lw.jit(lambda *given: ours(*given)), *arguments), _peers(subject, arguments)
    )


def _with_gradient(subject: Subject, arguments: list[Any]) -> Calls:
    import torch

    x = _tensors(arguments)[0].requires_grad_()
    weights = torch.rand_like(subject.ours(x))

    def gradient(function: Callable[[Any], Any]) -> Call:
        return lambda: torch.autograd.grad(function(x), x, weights)

    return Calls(
        gradient(subject.ours), {"torch": gradient(partial(subject.peers["torch"], torch))}
    )


def _as_layer(subject: Subject, arguments: list[Any]) -> Calls:
    assert subject.layer is not None
    layers, (x, *options) = lw.layers, arguments
    layer, source = (
        subject.layer(layers, *options),
        layers.Tensor(layers.TensorInfo(x.shape, x.dtype)),
    )
    results = [layers.Tensor() for _ in layer.outputs]
    workload = layer.configure(source, *results)
    for tensor in (source, *results):
        tensor.allocate()
    source.write(x)
    workload.run()
    first = results[0].read()

    def run() -> Any:
        workload.run()
        return first

    return Calls(run, _peers(subject, arguments))


def _as_scipy_backend(subject: Subject, arguments: list[Any]) -> Calls:
    import scipy.fft

    def run() -> Any:
        with scipy.fft.set_backend(lw.fft, only=True):
            return getattr(scipy.fft, subject.name)(*arguments)

    return Calls(run, _peers(subject, arguments, "scipy.fft"))


class Interface(NamedTuple):
    calls: Callable[[Subject, list[Any]], Calls]
    needs: str = "numpy"


INTERFACES = {
    "numpy": Interface(_on_arrays),
    "torch": Interface(_on_tensors, "torch"),
    "gradient": Interface(_with_gradient, "torch"),
    "jit": Interface(_jitted),
    "layers": Interface(_as_layer),
    "scipy": Interface(_as_scipy_backend, "scipy"),
}
