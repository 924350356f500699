"""The cases for an NVIDIA GPU. Everyone takes the same torch tensors, and allocates the result."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from lanewise.api import fourier
from lanewise.api.ordering import topk
from lanewise.api.softmax import softmax
from lanewise.bench.tables import microseconds, table
from lanewise.bench.timing import medians, timer

_QUEUED = 10  # Calls for each wait, so that waiting is no large part of a time.


class _Case(NamedTuple):
    group: str
    shape: tuple[int, ...]
    dtype: str
    ours: Callable[[Any], Any]
    peers: dict[str, Any]


def cases(torch: Any) -> Iterator[_Case]:
    peers: dict[str, Any] = {"torch": partial(torch.softmax, dim=-1)}
    if find_spec("triton"):
        from lanewise.bench.triton_softmax import triton_softmax

        peers["triton"] = triton_softmax
    for shape in [(4096, 1024), (8192, 8192), (32, 131072), (1048576, 8)]:
        for dtype in ("float32", "float16"):
            yield _Case("softmax", shape, dtype, softmax, peers)
    for shape, k in [((1, 128256), 50), ((256, 128256), 50), ((65536, 64), 8)]:
        yield _Case(
            "top-k", shape, "float32", partial(topk, k=k), {"torch": partial(torch.topk, k=k)}
        )
    for size in [(65536, 64), (4096, 1024), (2**24,)]:
        stable = {"torch": partial(torch.sort, stable=True)}
        yield _Case("sort", size, "float32", lambda x: topk(x, x.shape[-1], largest=False), stable)
    for shape in [(65536, 256), (4096, 4096), (16384, 1009)]:
        yield _Case("fft", shape, "complex64", fourier.fft, {"torch": torch.fft.fft})
    yield _Case("fft", (96000, 400), "float32", fourier.rfft, {"torch": torch.fft.rfft})


def measure(torch: Any, case: _Case, device: str, rounds: int) -> dict[str, float]:
    x = torch.randn(case.shape, dtype=getattr(torch, case.dtype), device=device)
    contenders = {"lanewise": case.ours, **case.peers}
    # Ties may give other indices, so the values alone are compared.
    results = [function(x) for function in contenders.values()]
    ours, *theirs = [result[0] if isinstance(result, tuple) else result for result in results]
    for values in theirs:
        error = (ours - values).abs().max() / values.abs().max()
        if not error < 20 * torch.finfo(x.dtype).eps:
            raise ValueError(f"on {case.group} {case.shape}, the results differ by {error:.1e}")

    def batch(function: Callable[[Any], Any]) -> None:
        for _ in range(_QUEUED):
            function(x)
        getattr(torch, device).synchronize()

    timers = {name: timer(partial(batch, function)) for name, function in contenders.items()}
    timers["copy"] = timer(partial(batch, torch.clone))
    return {name: time / _QUEUED for name, time in medians(timers, rounds).items()}


def report(rounds: int) -> str:
    if not find_spec("torch") or not (torch := __import__("torch")).cuda.is_available():
        raise ValueError("--gpu needs an NVIDIA GPU, and a torch that can use it")
    names, ratios = ["lanewise", "torch", "triton", "copy"], dict[str, list[float]]()
    rows = [[torch.cuda.get_device_name(), *names, "ratio"]]
    for group, title, times in _measurements(torch, rounds):
        print(title, file=sys.stderr, flush=True)
        ratio = (
            min(times[name] for name in ("torch", "triton") if name in times) / times["lanewise"]
        )
        ratios.setdefault(group, []).append(ratio)
        rows.append([title, *(microseconds(times.get(name)) for name in names), f"{ratio:.2f}"])
    means = (f"{name}: mean {statistics.geometric_mean(x):.2f}" for name, x in ratios.items())
    return "\n".join([table(rows), "", "Times are in µs.", *means])


def _measurements(torch: Any, rounds: int) -> Iterator[tuple[str, str, dict[str, float]]]:
    """Each case's group, title and times."""
    from lanewise.bench import gpu_models

    for case in cases(torch):
        title = f"{case.group} {case.shape} {case.dtype}"
        yield case.group, title, measure(torch, case, "cuda", rounds)
    for model in gpu_models.cases("cuda"):
        yield "models", model.title, gpu_models.measure(model, "cuda", rounds)
