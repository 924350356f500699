"""Plans an operator's call for arrays of some description, and remembers it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.ops.geometry import Description, Geometry
from lanewise.ops.launch import Operator
from lanewise.runtime.arrays import Host
from lanewise.runtime.devices import Device
from lanewise.runtime.entry import OVERLAP
from lanewise.runtime.float_mode import default_float_mode
from lanewise.runtime.launch import Launch
from lanewise.runtime.launch_caches import launch_caches

# Makes an operator from the first array's rank and the call's options, or raises.
Maker: TypeAlias = Callable[..., Operator]
Options: TypeAlias = tuple[Hashable, ...]

MOST_CALLS = 4096

# For a GPU's arrays: what allocates a call's results, and launches its kernels.
device_shortcuts: dict[Hashable, Callable[[Any], Any]] = {}


class PreparedCall(NamedTuple):
    native: Callable[..., Any]
    results: list[Geometry]
    allocators: list[Callable[[], Host]]
    error: Callable[[int], Exception] | None = None  # What a positive status stands for.
    launch: Launch | None = None
    reaches_out: bool = True


class NeedsCopyError(ValueError):
    """The source `name` has an odd byte order, or strides that split its elements."""

    def __init__(self, name: str) -> None:
        super().__init__(f"the strides of {name} split its elements, but on a device must not")
        self.name = name


@functools.lru_cache(MOST_CALLS)
@default_float_mode()
def prepare(
    make: Maker,
    options: Options,
    names: tuple[str, ...],
    out: Description | None,
    device: Device,
    *given: Description,
) -> PreparedCall:
    operator, sources = make(len(given[0][0]), *options), []
    for name, description in zip(names, given, strict=True):
        takes_complex = getattr(operator, "takes_complex", False)
        source = Geometry.of(description, name, takes_complex, hasattr(operator, "takes_times"))
        if source is None:
            raise NeedsCopyError(name)
        sources.append(source)
    results = operator.results(*sources)
    call = PreparedCall(lambda *_: 0, results, [result.allocator() for result in results])
    if out is not None:
        if (reachable := _checked_out(out, results[0], hasattr(operator, "casts_out"))) is None:
            # Like one that overlaps a source, it is filled from a fresh result.
            return call._replace(native=lambda *_: OVERLAP, reaches_out=False)
        results = [reachable]
    if not results[0].size:
        return call
    launch = operator.launch([*sources, *results], device.target)
    native, error = device.bind(launch)
    launch.make_room()
    return call._replace(native=native, error=error, launch=launch)


class _PreparedCalls:
    def clear(self) -> None:
        prepare.cache_clear()
        device_shortcuts.clear()


launch_caches.add(_prepared_calls := _PreparedCalls())


def _checked_out(out: Description, wanted: Geometry, casts: bool) -> Geometry | None:
    shape, _, dtype = out
    is_cast = dtype.name != wanted.numpy.name
    if is_cast and not (casts and np.can_cast(wanted.numpy, dtype, "same_kind")):
        raise TypeError(f"the dtype of out is {dtype}, but must be {wanted.numpy}, the result's")
    if shape != wanted.shape:
        raise ValueError(f"the shape of out is {shape}, but must be {wanted.shape}, the result's")
    result = Geometry.of(out, "out", True, True)
    if result is not None and result.size and result.repeats:
        raise ValueError("out is broadcast, but must have a place for each element")
    return None if is_cast or result is None or result.may_overlap_itself else result
