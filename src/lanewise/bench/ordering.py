"""The cases for sorting, top-k, NMS and sampling."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise.api.detection import nms
from lanewise.api.ordering import argsort, sort, topk
from lanewise.api.sampling import sample
from lanewise.bench.cases import Call, Case, Contender, Contest
from lanewise.bench.peers import onnx_peer, torch_peer
from lanewise.runtime.arrays import Host

Shape = tuple[int, ...]


def _random(shape: Shape, dtype: str = "float32") -> Host:
    random = np.random.default_rng(0)
    if dtype == "int64":
        return random.integers(-(2**63), 2**63, shape)
    return random.standard_normal(shape).astype(dtype)


def sorting(shape: Shape, axis: int = -1, dtype: str = "float32") -> Contest:
    x = _random(shape, dtype)

    def ours() -> Call:
        return partial(sort, x.copy(), axis, out=np.empty_like(x))

    def with_numpy(threads: int) -> Call:
        out = np.empty_like(x)

        def call() -> Host:
            np.copyto(out, x)
            out.sort(axis)
            return out

        return call

    return Contest(
        x, ours, {"numpy": with_numpy}, partial(np.testing.assert_array_equal, np.sort(x, axis))
    )


def ranking(stable_peers: bool, shape: Shape, axis: int = -1, dtype: str = "float32") -> Contest:
    x = _random(shape, dtype)

    def ours() -> Call:
        return partial(argsort, x.copy(), axis, out=np.empty(shape, np.int64))

    def check(indices: Any) -> None:
        np.testing.assert_array_equal(
            np.take_along_axis(x, np.asarray(indices), axis), np.sort(x, axis)
        )

    def with_torch(torch: Any) -> Call:
        return partial(torch.argsort, torch.from_numpy(x), dim=axis, stable=True)

    peers: dict[str, Any] = {
        "numpy": lambda threads: partial(np.argsort, x, axis, stable=stable_peers)
    }
    return Contest(
        x, ours, peers | ({"torch": torch_peer(with_torch)} if stable_peers else {}), check
    )


def selecting(shape: Shape, k: int) -> Contest:
    x, kept = _random(shape), (*shape[:-1], k)

    def with_torch(torch: Any) -> Call:
        out = torch.empty(kept), torch.empty(kept, dtype=torch.int64)
        return partial(torch.topk, torch.from_numpy(x), k, out=out)

    def check(result: Any) -> None:
        indices = result[..., -k:] if isinstance(result, np.ndarray) else np.asarray(result[1])
        np.testing.assert_array_equal(
            np.sort(np.take_along_axis(x, indices, -1)), np.sort(x)[..., -k:]
        )

    outputs = [np.empty(kept, x.dtype), np.empty(kept, np.int64)]
    peers: dict[str, Contender] = {
        "torch": torch_peer(with_torch),
        "onnxruntime": onnx_peer("TopK", x, outputs, {"k": np.array([k])}),
        "numpy": lambda threads: partial(np.argpartition, x, -k),
    }
    return Contest(x, lambda: partial(topk, x.copy(), k), peers, check)


def random_boxes(count: int) -> tuple[Host, Host]:
    """Sides of 20 to 160 on a field of 600, and scores."""
    random = np.random.default_rng(0)
    centres = random.uniform(0, 600, (count, 2))
    sides = random.uniform(20, 160, (count, 2))
    boxes = np.hstack([centres - sides / 2, centres + sides / 2])
    return boxes.astype(np.float32), random.random(count, np.float32)


def numpy_nms(boxes: Host, scores: Host, threshold: float) -> list[int]:
    order, kept = np.argsort(-scores, stable=True), []
    low, high = boxes[:, :2].astype(float), boxes[:, 2:].astype(float)
    areas = (high - low).prod(1)
    while len(order):
        best, order = order[0], order[1:]
        sides = np.minimum(high[best], high[order]) - np.maximum(low[best], low[order])
        shared = sides.clip(0).prod(1)
        order = order[shared / (areas[best] + areas[order] - shared) <= threshold]
        kept.append(int(best))
    return kept


def suppressing(count: int, threshold: float = 0.45) -> Contest:
    boxes, scores = random_boxes(count)
    expected = numpy_nms(boxes, scores, threshold)

    def check(result: Any) -> None:
        np.testing.assert_array_equal(result if result.ndim == 1 else result[:, 2], expected)

    constants: dict[str, Host] = {
        "scores": scores[None, None],
        "most": np.array([count]),
        "iou": np.array([threshold], np.float32),
    }
    session = onnx_peer(
        "NonMaxSuppression", boxes[None], [np.empty((len(expected), 3), np.int64)], constants
    )
    return Contest(
        boxes, lambda: partial(nms, boxes, scores, threshold), {"onnxruntime": session}, check
    )


def sampling(shape: Shape, top_p: float = 0.9) -> Contest:
    logits = 3 * _random(shape)
    weights = np.exp(logits.astype(float))

    def ours() -> Call:
        return partial(sample, logits.copy(), top_p=top_p, rng=np.random.default_rng(0))

    def with_torch(torch: Any) -> Call:
        tensor = torch.from_numpy(logits)

        def call() -> Any:
            ordered, indices = torch.sort(tensor, descending=True)
            shares = torch.softmax(ordered, -1)
            shares.masked_fill_(shares.cumsum(-1) - shares >= top_p, 0)
            return indices.gather(-1, torch.multinomial(shares, 1))[:, 0]

        return call

    def check(drawn: Any) -> None:
        above = weights > np.take_along_axis(weights, np.asarray(drawn)[:, None], 1)
        np.testing.assert_array_less((weights * above).sum(1) / weights.sum(1), top_p + 1e-4)

    return Contest(logits, ours, {"torch": torch_peer(with_torch)}, check)


_SORTS: dict[str, tuple[Any, ...]] = {
    "(10000, 16)": ((10000, 16),),
    "(4096, 100)": ((4096, 100),),
    "(256, 1024)": ((256, 1024),),
    "(64, 4096) axis 0": ((64, 4096), 0),
    "(1000000,)": ((1000000,),),
}
_RANKS = {**_SORTS, "(1000000,) int64": ((1000000,), 0, "int64")}
_TOPS = [
    ((1, 128256), 50),
    ((64, 1000), 5),
    ((16384, 64), 8),
    ((100, 100000), 100),
    ((2680000,), 1000),
]

CASES = [
    *(Case("sort", name, partial(sorting, *case)) for name, case in _SORTS.items()),
    *(Case("argsort", name, partial(ranking, False, *case)) for name, case in _RANKS.items()),
    *(Case("stable", name, partial(ranking, True, *case)) for name, case in _RANKS.items()),
    *(Case("topk", f"{shape} k={k}", partial(selecting, shape, k)) for shape, k in _TOPS),
    *(Case("nms", f"{count} boxes", partial(suppressing, count)) for count in (1000, 8400)),
    *(
        Case("sample", f"{shape} p=0.9", partial(sampling, shape))
        for shape in [(1, 128256), (8, 151936)]
    ),
]
