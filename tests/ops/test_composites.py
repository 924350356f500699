"""Each composite's definition and its compiled code give what NumPy does, at any open size."""

import numpy as np
import pytest
import scipy.special

from lanewise.ops.composites import fourier, indexing, norms, ordering, shapes, statistics
from lanewise.ops.composites.linear_algebra import contract, matmul
from lanewise.ops.composites.softmax import softmax
from lanewise.ops.fourier.operator import Transform
from lanewise.ops.fourier.overlap_add import OverlapAdd
from lanewise.ops.fourier.short_time import Frames
from lanewise.ops.ordering.operator import Order
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import literal
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator
from tests.support.graphs import Compiled, normal

N = 37  # In a shape, it stands for the open size.


def _frames(x, window):
    padded = np.pad(x, [(0, 0), (4, 4)], "reflect")
    return np.fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, 8, -1)[:, ::2] * window)


def _picks(x):
    return cast(x > 0, np.int64) - 1


# Each row has the composite, its reference, and the shapes of their operands.
CASES = {
    "rms_norm": (
        lambda x, gain: norms.rms_norm(x, gain, axes=(1,), epsilon=0.5),
        lambda x, gain: x / np.sqrt((x * x).mean(1, keepdims=True) + 0.5) * gain,
        [(N, 50), (50,)],
    ),
    "layer_norm": (
        lambda x, gain: norms.layer_norm(x, gain, gain, axes=(1,), epsilon=0.5),
        lambda x, gain: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 0.5) * gain + gain,
        [(5, N), (N,)],
    ),
    "softmax": (
        lambda x: softmax(x * 2, options=SoftmaxOperator(Kind.softmax, (1,), -0.5)),
        lambda x: scipy.special.softmax(-x, 1),
        [(3, N)],
    ),
    "log_softmax by columns": (
        lambda x: softmax(x, options=SoftmaxOperator(Kind.log_softmax, (0,))),
        lambda x: scipy.special.log_softmax(x, 0),
        [(N, 20)],
    ),
    "logsumexp": (
        lambda x: softmax(x, options=SoftmaxOperator(Kind.logsumexp, (1,))),
        lambda x: scipy.special.logsumexp(x, 1, keepdims=True),
        [(N, 6)],
    ),
    "sort": (lambda x: ordering.sort(x, 1), lambda x: np.sort(x, 1), [(9, N)]),
    "topk": (
        lambda x: ordering.order(x, options=Order(0, True, outputs=("indices",), kept=2)),
        lambda x: np.argsort(-x, 0)[:2],
        [(N,)],
    ),
    "rfft": (
        lambda x: fourier.transform(x, options=Transform("from_real", 1, 12)),
        lambda x: np.fft.rfft(x, 12),
        [(N, 10)],
    ),
    "irfft": (
        lambda x: fourier.transform(x, options=Transform("to_real", 0, None, True, 1.0)),
        lambda x: np.fft.irfft(x, axis=0),
        [(6, N)],
    ),
    "stft": (
        lambda x, window: fourier.short_time_transform(x, window, options=Frames(2, 4, "reflect")),
        _frames,
        [(N, 30), (8,)],
    ),
    "overlap_add": (
        lambda x, window: fourier.overlap_add(x, window * window + 1, options=OverlapAdd(4, 0, 12)),
        lambda x, window: (x / (window * window + 1)).reshape(-1, 12),
        [(N, 3, 4), (4,)],
    ),
    "matmul": (matmul, np.matmul, [(2, N, 20), (20, N)]),
    "matmul over an open size": (
        lambda x, y: matmul(x, shapes.swap_last_axes(y)),
        lambda x, y: x @ y.T,
        [(7, N), (70, N)],
    ),
    "einsum": (
        lambda x, y: contract([x, y], ["iij", "kj"], "ki"),
        lambda x, y: np.einsum("iij,kj->ki", x, y),
        [(N, N, 6), (5, 6)],
    ),
    "heads": (
        lambda x: reshape(shapes.transpose(x + 1, [1, 0, 2]), [x.shape[1], 24]),
        lambda x: (x + 1).transpose(1, 0, 2).reshape(-1, 24),
        [(3, N, 8)],
    ),
    "transpose": (lambda x: shapes.transpose(x, [1, 0]) * 2, lambda x: x.T * 2, [(N, 70)]),
    "concatenate": (
        lambda x, y: shapes.concatenate([x, y * 2, x], 1),
        lambda x, y: np.concatenate([x, y * 2, x], 1),
        [(4, N), (4, 3)],
    ),
    "pad": (
        lambda x: shapes.pad(x, [1, 2], [0, 20], literal(7, "f4")) + 1,
        lambda x: np.pad(x, [(1, 0), (2, 20)], constant_values=7) + 1,
        [(N, N)],
    ),
    "reflect": (
        lambda x: shapes.pad_from_itself(x, 0, 5, 3, "reflect"),
        lambda x: np.pad(x, [(5, 3), (0, 0)], "reflect"),
        [(N, 3)],
    ),
    "gather": (
        lambda x, y: indexing.read_at(x, [_picks(y)], [0], 0),
        lambda x, y: x[(y > 0) - 1],
        [(N, 20), (N,)],
    ),
    "scatter": (
        lambda x, y: indexing.write_at(x, y, [_picks(y)], [0], 0, "add"),
        lambda x, y: np.add.at(total := x.copy(), (y > 0) - 1, y) or total,
        [(N,), (N,)],
    ),
    "cumsum": (lambda x: statistics.scan(x, "sum", 0), lambda x: x.cumsum(0), [(N, 70)]),
    "argmax": (
        lambda x: statistics.arg_extreme(x, "max", 1),
        lambda x: x.argmax(1, keepdims=True),
        [(10, N)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_composite(each_device, name):
    function, reference, shapes_ = CASES[name]
    examples = [normal(*shape) for shape in shapes_]
    compiled = Compiled(function, *examples, open_sizes=[N], device=each_device)
    for size in (N, 2, 300) if each_device.kind == "cpu" else (N,):
        arrays = [
            normal(*(size if length == N else length for length in shape), seed=seed)
            for seed, shape in enumerate(shapes_)
        ]
        compiled.check(*arrays, expected=reference(*arrays))
