"""A stable reference order, and keys that make trouble."""

import numpy as np


def stable_order(x, axis=-1, descending=False):
    x = np.asarray(x)
    with np.errstate(invalid="ignore"):  # Random bits include signalling NaNs.
        x = x if x.dtype.kind in "biu" else x.astype(np.float64)
    if not descending:
        return np.argsort(x, axis, stable=True)
    # The stable order of the reversed row, read backwards, keeps ties in their places.
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)


def awkward(shape, dtype, seed=0):
    """Extremes, special values, near ties and random bits, in shares that vary with the seed."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    size, unsigned = int(np.prod(shape)), np.dtype(f"u{dtype.itemsize}")
    bits = random.integers(0, 256, size * dtype.itemsize, np.uint8).view(unsigned)
    if dtype.kind in "iu":
        edges = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
    else:
        edges = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1]).astype(dtype)
    near = np.resize(bits[:3], size) ^ random.integers(0, 8, size).astype(unsigned)
    pools = np.stack([bits, random.choice(edges, size).view(unsigned), near])
    chosen = random.choice(3, size, p=random.dirichlet([0.3] * 3))
    return pools[chosen, np.arange(size)].view(dtype).reshape(shape)


def same_bits(first, second):
    alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    return alike and first.tobytes() == second.tobytes()


def assert_sorted(result, x, axis=-1, descending=False):
    """The reference's values, and the input's own bits."""
    with np.errstate(invalid="ignore"):
        expected = np.take_along_axis(x, stable_order(x, axis, descending), axis)
        equal = (result == expected) | (result != result) & (expected != expected)
    assert result.dtype == x.dtype
    assert equal.all()
    assert np.array_equal(*(np.sort(array.view(f"u{x.itemsize}"), axis) for array in (result, x)))


PATTERNS = {
    "sorted": lambda n: np.arange(n),
    "reversed": lambda n: np.arange(n, 0, -1),
    "constant": lambda n: np.full(n, 7),
    "few values": lambda n: np.random.default_rng(0).integers(0, 4, n),
    "organ pipe": lambda n: np.minimum(np.arange(n), np.arange(n)[::-1]),
    "periodic": lambda n: np.arange(n) % 64,
    "rising teeth": lambda n: np.arange(n) % 16 * n + np.arange(n),
}
