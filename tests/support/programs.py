"""Random tensor programs, each stage beside its value from NumPy.

Values are small whole numbers, so every order of a float reduction gives the same result.
"""

from typing import NamedTuple

import numpy as np

from lanewise import te


class Known(NamedTuple):
    tensor: te.Tensor
    value: np.ndarray


def _wrapped(known, i, j):
    rows, columns = known.tensor.shape
    return known.tensor[i % rows, te.min(j, columns - 1)]


def _wrapped_value(known, shape):
    i, j = np.indices(shape)
    return known.value[i % known.value.shape[0], np.minimum(j, known.value.shape[1] - 1)]


def pointwise(random, a, b):
    def body(i, j):
        return a.tensor[i, j] - _wrapped(b, i, j) + (i + 2 * j).astype(a.tensor.dtype)

    i, j = np.indices(a.value.shape)
    return te.compute(a.tensor.shape, body), a.value - _wrapped_value(b, a.value.shape) + i + 2 * j


def transposed(random, a, b):
    n, m = a.tensor.shape
    return te.compute((m, n), lambda i, j: a.tensor[n - 1 - j, i]), a.value[::-1].T


def stencil(random, a, b):
    (n, m), (dy, dx) = (
        a.tensor.shape,
        (random.randint(0, min(2, size - 1)) for size in a.value.shape),
    )
    x, (rows, columns) = a.value, a.value.shape
    tensor = te.compute((n - dy, m - dx), lambda i, j: a.tensor[i + dy, j] - a.tensor[i, j + dx])
    return tensor, x[dy:, : columns - dx] - x[: rows - dy, dx:]


def padded(random, a, b):
    (n, m), pad, seven = a.tensor.shape, random.randint(1, 2), te.const(7, a.tensor.dtype)

    def body(i, j):
        inside = te.all(i >= pad, i < n + pad, j >= 1, j - 1 < m)
        return te.if_then_else(inside, a.tensor[i - pad, j - 1], seven)

    value = np.pad(a.value, [(pad, pad), (1, 1)], constant_values=7)
    return te.compute((n + 2 * pad, m + 2), body), value


def clamped(random, a, b):
    (n, m), x = a.tensor.shape, np.pad(a.value, 1, "edge")
    tensor = te.compute(
        (n, m), lambda i, j: a.tensor[te.max(i - 1, 0), j] + a.tensor[i, te.min(j + 1, m - 1)]
    )
    return tensor, x[:-2, 1:-1] + x[1:-1, 2:]


def resampled(random, a, b):
    (n, m), up, down = a.tensor.shape, random.randint(1, 3), random.randint(1, 3)
    tensor = te.compute(((n + down - 1) // down, m * up), lambda i, j: a.tensor[i * down, j // up])
    return tensor, a.value[::down].repeat(up, 1)


def reshaped(random, a, b):
    n, m = a.tensor.shape
    tensor = te.compute((m, n), lambda i, j: a.tensor[(i * n + j) // m, (i * n + j) % m])
    return tensor, a.value.reshape(a.value.shape[::-1])


def gathered(random, a, b):
    columns = a.tensor.shape[1]
    tensor = te.compute(
        b.tensor.shape, lambda i, j: a.tensor[0, b.tensor[i, j].astype("int32") % columns]
    )
    return tensor, a.value[0, b.value % a.value.shape[1]]


def windowed(random, a, b):
    (n, m), (height, width) = (
        a.tensor.shape,
        (random.randint(1, min(4, size)) for size in a.value.shape),
    )
    y, x = te.reduce_axis((0, height), "y"), te.reduce_axis((1, width + 1), "x")
    reducer, method = random.choice([(te.sum, np.sum), (te.max, np.max), (te.min, np.min)])
    tensor = te.compute(
        (n - height + 1, m - width + 1), lambda i, j: reducer(a.tensor[i + y, j + x - 1], [y, x])
    )
    return tensor, method(
        np.lib.stride_tricks.sliding_window_view(a.value, (height, width)), (2, 3)
    )


def product(random, a, b):
    (n, m), columns = a.tensor.shape, b.tensor.shape[1]
    k = te.reduce_axis((0, m), "k")
    tensor = te.compute((n, columns), lambda i, j: te.sum(a.tensor[i, k] * _wrapped(b, k, j), k))
    return tensor, a.value @ _wrapped_value(b, (a.value.shape[1], b.value.shape[1]))


def conditional(random, a, b):
    (n, m), x = a.tensor.shape, a.value
    k = te.reduce_axis((0, m), "k")

    def body(i, j):
        return te.sum(
            a.tensor[i, k], k, where=te.all(k <= j, a.tensor[i, k] > 0), init=a.tensor[i, j]
        )

    return te.compute((n, m), body), x + np.maximum(x, 0).cumsum(1)


def triangular(random, a, b):
    def body(i, j):
        k = te.reduce_axis((0, i + 1), "k")
        return te.sum(a.tensor[k, j], k)

    return te.compute(a.tensor.shape, body), a.value.cumsum(0)


def extremes(random, a, b):
    (n, m), x = a.tensor.shape, a.value
    both = te.comm_reducer(
        lambda p, q: (te.min(p[0], q[0]), te.max(p[1], q[1])),
        lambda first, second: (te.max_value(first), te.min_value(second)),
    )
    k = te.reduce_axis((0, m), "k")
    low, high = te.compute((n,), lambda i: both((a.tensor[i, k], a.tensor[i, k]), k))
    tensor = te.compute((n, m), lambda i, j: high[i] - low[i] + a.tensor[i, j])
    return tensor, np.ptp(x, 1, keepdims=True) + x


def scanned(random, a, b):
    (n, m), x = a.tensor.shape, a.value.copy()
    state = te.placeholder((n, m), a.tensor.dtype, "state")
    first = te.compute((1, m), lambda _, j: a.tensor[0, j])
    mirrored = te.compute((n, m), lambda t, j: state[t - 1, m - 1 - j])
    step = te.compute((n, m), lambda t, j: a.tensor[t, j] - mirrored[t, j])
    for t in range(1, len(x)):
        x[t] -= x[t - 1, ::-1]
    return te.scan(first, step, state), x


STAGES = [
    pointwise, transposed, stencil, padded, clamped, resampled, reshaped, gathered, windowed,
    product, conditional, triangular, extremes, scanned,
]  # fmt: skip


def random_program(random):
    """The inputs and the outputs."""
    dtype, inputs = random.choice(["int32", "float32", "int64", "float64", "int16"]), []
    for name in "AB":
        shape = random.randint(1, 7), random.choice([1, 2, 3, 5, 8, 11, 19])
        sizes = [
            te.var(f"{name}{position}") if random.random() < 0.3 else size
            for position, size in enumerate(shape)
        ]
        value = np.array(
            [[random.randint(-3, 3) for _ in range(shape[1])] for _ in range(shape[0])]
        )
        inputs.append(Known(te.placeholder(sizes, dtype, name), value))
    known = list(inputs)
    while len(known) == 2 or random.random() < 0.8 - 0.05 * len(known):
        made = Known(
            *random.choice(STAGES)(random, random.choice(known[-2:]), random.choice(known))
        )
        if np.abs(made.value).max() < 1000 and made.value.size < 400:
            known.append(made)
    return inputs, known[-1:] + known[2:-1][:1] * (random.random() < 0.2)
