"""The softmax family in extended precision, and the contract's tolerances."""

import numpy as np

OUTPUT = {
    ("softmax", "uint8"): (1 / 256, 0),
    ("softmax", "int8"): (1 / 256, -128),
    ("softmax", "int16"): (1 / 32768, 0),
    ("log_softmax", "uint8"): (16 / 256, 255),
    ("log_softmax", "int8"): (16 / 256, 127),
}


def reference(kind, x, axis=-1, beta=1.0):
    x = np.asarray(x)
    x = (x if x.dtype.kind in "iu" else x.astype(np.float64)).astype(np.longdouble)
    with np.errstate(all="ignore"):
        signed = np.where(np.isinf(x), x, x * np.sign(beta))
        peak = signed.max(axis, keepdims=True, initial=-np.inf)
        # A difference of halves cannot overflow, even where long double is only a double.
        scaled = (signed / 2 - peak / 2) * abs(beta) * 2
        gaps = np.where(np.isneginf(x) & np.isfinite(peak), -np.inf, scaled)
        total = np.exp(gaps).sum(axis, keepdims=True)
        if kind == "logsumexp":
            return np.where(np.isinf(peak), peak, peak + np.log(total))
        return np.exp(gaps) / total if kind == "softmax" else gaps - np.log(total)


def assert_close(kind, result, exact):
    assert result.shape == exact.shape
    name = result.dtype.name
    if (kind, name) in OUTPUT:
        (scale, zero_point), limits = OUTPUT[kind, name], np.iinfo(name)
        rounded = np.clip(np.rint(exact / scale) + zero_point, limits.min, limits.max)
        assert np.abs(result - rounded).max(initial=0) <= 1
        return
    double = name == "float64"
    floors = (1e-300, 1e-30) if kind == "softmax" else (1e-14, 1e-6)
    relative = {"float64": 1e-12, "float32": 1e-5, "float16": 2.0**-10, "bfloat16": 2.0**-7}[name]
    with np.errstate(all="ignore"):
        nearest = exact.astype(np.float64).astype(result.dtype).astype(np.float64)
        size = np.abs(exact) if result.itemsize > 2 else 2 ** np.floor(np.log2(np.abs(exact)))
        allowed = relative * size + floors[not double] + (name == "float16") * 2.0**-24
        result = result.astype(np.float64)
        special = (result == nearest) | np.isnan(result) & np.isnan(exact)
        good = np.where(np.isfinite(nearest), np.abs(result - exact) <= allowed, special)
    assert good.all(), f"at {np.argwhere(~good)[0]}: {result[~good][:4]} != {exact[~good][:4]}"


def sample(shape, dtype, seed=0, spread=10.0):
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    return np.asarray(random.uniform(-spread, spread, shape)).astype(dtype)
