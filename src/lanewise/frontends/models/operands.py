"""Reads the operands that are not data: sizes, axes and other options that come as tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from lanewise.frontends.models.guesses import NeedsValueError, current_guesses
from lanewise.frontends.models.known import KnownTensor
from lanewise.graph.nodes import Value, require_equal
from lanewise.graph.types import INT64
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size
from lanewise.ops.composites.shapes import element_at
from lanewise.ops.primitives.control import check, size_from
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import reshape

MOST_AXES = 32
# For a window's size, stride, dilation or padding. It keeps positions far from overflow.
LARGEST_WINDOW_OPTION = 1 << 24


def fixed_array(value: Value, role: str) -> NDArray[Any]:
    """If it comes from small inputs of the model, each of their values gets a plan of its own."""
    known = KnownTensor.behind(value)
    if known is None:
        raise NeedsValueError(value, role)
    return known.array.astype(known.dtype) if known.is_open else known.array


def fixed_list(value: Value | Sequence[Any] | None, role: str) -> list[Any]:
    """Many options were attributes before they became operands, so this takes either."""
    if not isinstance(value, Value):
        return list(value or ())
    numbers: list[Any] = fixed_array(value, role).reshape(-1).tolist()
    return numbers


def fixed_number(value: Value, role: str) -> Any:
    return fixed_array(scalar(value, role, keeps_shape=True), role).item()


def fixed_integers(value: Value, role: str) -> list[int]:
    require_integers(value, role)
    return fixed_list(value, role)


def fixed_integer(value: Value, role: str) -> int:
    return fixed_integers(scalar(value, role, keeps_shape=True), role)[0]


def require_integers(value: Value | Sequence[Size], role: str) -> None:
    """A float must never become a size or a position, since kernels trust those."""
    if isinstance(value, Value) and value.dtype.kind not in "iu":
        raise ArgumentError(f"its {role} is of {value.dtype}, but must be of integers")


def scalar(value: Value, role: str, *, keeps_shape: bool = False) -> Value:
    require_equal(value.size, 1, f"its {role} has the shape {value.shape}, but must be one number")
    return value if keeps_shape else reshape(value, ())


def require_rank(value: Value, rank: int, role: str) -> None:
    if value.ndim != rank:
        raise ArgumentError(f"the shape of its {role} is {value.shape}, but must have {rank} axes")


def require_shape(value: Value, shape: Sequence[Size], role: str) -> None:
    message = f"the shape of its {role} is {value.shape}, but must be {tuple(shape)}"
    require_equal(value.ndim, len(shape), message)
    for size, wanted in zip(value.shape, shape, strict=True):
        require_equal(size, wanted, message)


def known_sizes(value: Value | Sequence[Size]) -> list[Size] | None:
    """None if the elements depend on data."""
    if not isinstance(value, Value):
        return list(value)
    known = KnownTensor.behind(value)
    return None if known is None else list(known.array.reshape(-1).tolist())


def measured_sizes(value: Value) -> list[Size]:
    """An open size for each element of some data. A negative one counts as 0."""
    if int(value.size) > 2 * MOST_AXES:
        raise ArgumentError(f"{value.size} sizes are too many for one shape")
    current_guesses().size_sources.append(value)
    flat = reshape(cast(value, INT64), [value.size])
    return [size_from(element_at(flat, 0, position), "size") for position in range(value.size)]


def sizes(value: Value | Sequence[Size], role: str) -> list[Size]:
    """Sizes that must not be negative, whether they are known or depend on data."""
    require_integers(value, role)
    known = known_sizes(value)
    if known is not None:
        if any(isinstance(size, int) and size < 0 for size in known):
            raise ArgumentError(f"its {role} is {known}, but must not be negative")
        return known
    assert isinstance(value, Value)
    check(value >= 0, ValueError, f"its {role} must not be negative")
    return measured_sizes(value)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ArgumentError(f"the axis {axis} is out of range for the rank {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    chosen = [axis_of(axis, rank) for axis in axes]
    if len(set(chosen)) < len(chosen):
        raise ArgumentError(f"an axis is repeated in {chosen}")
    return chosen
