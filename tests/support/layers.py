"""References for convolutions, pools and attention, in float64 and by their definitions."""

import itertools

import numpy as np

from lanewise.ops.sliding import Sliding


def random_axes(rng, lengths, *, taps=None, strides=(1, 1, 2, 3)):
    """Windows for each length, with any padding that leaves at least one."""
    axes = []
    for number, length in enumerate(lengths):
        size = int(rng.integers(1, 5)) if taps is None else taps[number]
        stride, dilation = int(rng.choice(strides)), int(rng.choice([1, 1, 2, 3]))
        before, after = (int(width) for width in rng.integers(0, size, 2))
        after += max((size - 1) * dilation + 1 - length - before - after, 0)
        axes.append(Sliding.padded(length, size, stride, dilation, (before, after)))
    return tuple(axes)


def shifted_views(x, axes, fill):
    """For each tap, its position and what it reads in every window. Channels are last."""
    widths = [(axis.before, axis.reach) for axis in axes]
    padded = np.pad(x.astype("f8"), [(0, 0), *widths, (0, 0)], constant_values=fill)
    for taps in itertools.product(*(range(axis.taps) for axis in axes)):
        starts = (tap * axis.dilation for tap, axis in zip(taps, axes, strict=True))
        slices = (
            slice(start, start + axis.windows * axis.stride, axis.stride)
            for start, axis in zip(starts, axes, strict=True)
        )
        yield taps, padded[(slice(None), *slices)]


def convolved(x, weights, axes, groups=1):
    """The weights are (filters, a group's channels, *taps)."""
    total = 0
    for taps, window in shifted_views(x, axes, 0):
        filters = weights[(..., *taps)].astype("f8").reshape(groups, -1, weights.shape[1])
        split = window.reshape(*window.shape[:-1], groups, -1)
        total = total + np.einsum("...gc,gfc->...gf", split, filters)
    return total.reshape(*total.shape[:-2], -1)


def pooled(x, axes, kind):
    windows = [window for _, window in shifted_views(x, axes, -np.inf if kind == "max" else 0)]
    return getattr(np, kind)(windows, axis=0)


def attended(query, key, value, bias, options):
    copies = query.shape[1] // key.shape[1]
    key, value = (np.repeat(x.astype("f8"), copies, 1) for x in (key, value))
    scores = query @ key.swapaxes(2, 3) * options.scale
    if options.soft_cap:
        scores = np.tanh(scores / options.soft_cap) * options.soft_cap
    scores = scores + (0 if bias is None else bias)
    if options.causal_offset is not None:
        scores = np.where(np.tri(*scores.shape[2:], options.causal_offset, bool), scores, -np.inf)
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(3, keepdims=True))
        weights /= weights.sum(3, keepdims=True)
    if options.zeroes_masked_rows:
        weights[(scores == -np.inf).all(3)] = 0
    return weights @ value


def assert_close(result, wanted, tolerance=1e-5):
    """In relative L2, and with what is not finite in the same places."""
    assert result.shape == wanted.shape
    is_finite = np.isfinite(wanted)
    np.testing.assert_array_equal(result[~is_finite], wanted[~is_finite])
    error = np.linalg.norm(result[is_finite] - wanted[is_finite])
    assert error <= tolerance * np.linalg.norm(wanted[is_finite])
