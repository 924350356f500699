"""Normalizations: by neighbours, by stored statistics, and by the source's statistics."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from lanewise.api.arguments import Axes, plain_axes, resolve_axes
from lanewise.graph.nodes import Value
from lanewise.graph.types import Element
from lanewise.layers.activation import Fused, activated
from lanewise.layers.network import NetworkLayer
from lanewise.layers.options import choice, count, frozen_copy
from lanewise.layers.reals import StoredOperand, holds_floats
from lanewise.layers.windows import AxisLetters
from lanewise.ops.composites import norms
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.shapes import full
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.numbers import real_number
from lanewise.ops.primitives.elementwise import elementwise
from lanewise.ops.primitives.movement import reshape

# The arrays that each kind may be given.
_ARRAYS_OF_KIND: dict[str, tuple[str, ...]] = {
    "cross_map": (),
    "in_map_1d": (),
    "in_map_2d": (),
    "batch": ("gain", "bias", "mean", "variance"),
    "instance": ("gain", "bias"),
    "group": ("gain", "bias"),
    "layer": ("gain", "bias"),
    "rms": ("gain",),
    "l2": (),
}


class Normalization(NetworkLayer):
    """Each `kind` reads some of the options. The arrays are constants.

    "cross_map", "in_map_1d" and "in_map_2d" divide by `(kappa + alpha * energy) ** beta`, where the
    energy is the mean of `size` neighbouring squares, or their sum without `is_scaled`. "batch",
    "instance" and "group" work on the channels of `layout`, and "layer", "rms" and "l2" on `axis`.
    """

    def __init__(
        self,
        kind: str = "cross_map",
        *,
        size: int = 5,
        alpha: float = 1e-4,
        beta: float = 0.5,
        kappa: float = 1.0,
        is_scaled: bool = True,
        gain: Any = None,
        bias: Any = None,
        mean: Any = None,
        variance: Any = None,
        groups: int = 1,
        axis: Axes = -1,
        epsilon: float | None = None,
        layout: str = "NHWC",
        activation: Fused = None,
    ) -> None:
        self.kind = kind
        self.size = size
        self.alpha = alpha
        self.beta = beta
        self.kappa = kappa
        self.is_scaled = is_scaled
        self.gain = frozen_copy(gain)
        self.bias = frozen_copy(bias)
        self.mean = frozen_copy(mean)
        self.variance = frozen_copy(variance)
        self.groups = groups
        self.axis = axis
        self.epsilon = epsilon
        self.layout = layout
        self.activation = copy.copy(activation)

    @property
    def runs_in_place(self) -> bool:
        """Only a batch norm reads no element but the one that it writes."""
        return self.kind == "batch"

    def compute(self, sources: Sequence[StoredOperand], dtype: Element) -> Value:
        kind = choice(self.kind, "kind", _ARRAYS_OF_KIND)
        for name in ("gain", "bias", "mean", "variance"):
            if getattr(self, name) is not None and name not in _ARRAYS_OF_KIND[kind]:
                raise ValueError(f"{name} is given, but the kind {kind} has none")
        (source,) = sources
        x = source.real(dtype)
        if kind in ("layer", "rms", "l2"):
            result = self._along_axes(x)
        elif kind == "batch" and x.ndim == 2:  # This is what follows a fully connected layer.
            result = self._by_channel(x, AxisLetters("NC"))
        elif kind in ("batch", "instance", "group"):
            result = self._by_channel(x, AxisLetters.of(self.layout, source))
        else:
            result = self._by_neighbours(x, AxisLetters.of(self.layout, source))
        return activated(result, self.activation)

    def _by_neighbours(self, x: Value, layout: AxisLetters) -> Value:
        size = count(self.size, "size")
        if size % 2 == 0:
            raise ValueError(f"size is {size}, but must be odd")
        if self.kind == "cross_map":
            axes = [layout.channel_axis]
        elif self.kind == "in_map_1d":
            axes = layout.spatial_axes[-1:]
        elif "H" in layout.letters:
            axes = layout.spatial_axes[-2:]
        else:
            raise ValueError(f"layout is {layout.letters}, but in_map_2d needs a height")
        alpha = real_number(self.alpha, "alpha")
        return norms.local_response_norm(
            x,
            axes,
            radius=size // 2,
            bias=real_number(self.kappa, "kappa"),
            alpha=alpha / size ** len(axes) if self.is_scaled else alpha,
            beta=real_number(self.beta, "beta"),
        )

    def _by_channel(self, x: Value, layout: AxisLetters) -> Value:
        x = layout.to_channels_at(x, 1)
        channels = int(x.shape[1])
        gain = self._parameter("gain", (channels,), x.dtype, default=1)
        bias = self._parameter("bias", (channels,), x.dtype, default=0)
        if self.kind == "batch":
            mean = self._parameter("mean", (channels,), x.dtype)
            variance = self._parameter("variance", (channels,), x.dtype)
            result = norms.batch_norm(x, gain, bias, mean, variance, self._epsilon())
        else:
            groups = channels if self.kind == "instance" else count(self.groups, "groups")
            if channels % groups:
                raise ValueError(f"groups is {groups}, but must divide the {channels} channels")
            result = norms.group_norm(x, gain, bias, groups, self._epsilon())
        return layout.from_channels_at(result, 1)

    def _along_axes(self, x: Value) -> Value:
        axes = resolve_axes(plain_axes(self.axis), x.ndim)
        if self.kind == "l2":
            return x / elementwise("sqrt", clip(reduce(x * x, "sum", axes), self._epsilon(), None))
        shape = tuple(int(x.shape[axis]) for axis in axes)
        spread = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        gain = reshape(self._parameter("gain", shape, x.dtype, default=1), spread)
        if self.kind == "rms":
            return norms.rms_norm(x, gain, axes=axes, epsilon=self._epsilon())
        bias = reshape(self._parameter("bias", shape, x.dtype, default=0), spread)
        return norms.layer_norm(x, gain, bias, axes=axes, epsilon=self._epsilon())

    def _epsilon(self) -> float:
        if self.epsilon is None:
            return 1e-12 if self.kind == "l2" else 1e-5
        epsilon = real_number(self.epsilon, "epsilon")
        if epsilon < 0:
            raise ValueError(f"epsilon is {epsilon}, but must not be negative")
        return epsilon

    def _parameter(
        self, name: str, shape: tuple[int, ...], dtype: Element, default: float | None = None
    ) -> Value:
        """One of the arrays. It is required unless it has a default."""
        array = getattr(self, name)
        if array is None and default is None:
            raise ValueError(f"{name} is None, but the kind {self.kind} needs it")
        if array is None:
            return full(shape, default, dtype)
        parameter = StoredOperand.of_constant(name, array)
        if not holds_floats(parameter.info):
            raise TypeError(f"the dtype of {name} is {array.dtype}, but must be floating")
        if array.shape != shape:
            raise ValueError(f"the shape of {name} is {array.shape}, but must be {shape}")
        return parameter.real(dtype)
