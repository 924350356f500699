"""`tvm.autotvm.task.space`: the knobs that a template defines, and the option each has."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lanewise.ir.errors import ArgumentError, ProgramError
from lanewise.te import Axis, Schedule
from lanewise.tvm.aliasing import missing

_LIKELY_FACTOR = 16  # The search tries the splits nearest to this first.


class InstantiationError(ProgramError):
    """A template raises this to reject a combination of options."""


@dataclass
class OtherOptionEntity:
    val: Any

    def __repr__(self) -> str:
        return repr(self.val)


@dataclass
class SplitEntity:
    size: list[int]  # Outermost first. The first may be -1, for whatever the rest leave.

    def apply(self, sch: Schedule, op: Any, axis: Axis) -> list[Axis]:
        outers = []
        for level in range(1, len(self.size)):
            outer, axis = sch[op].split(axis, math.prod(self.size[level:]))
            outers.append(outer)
        return [*outers, axis]

    def __repr__(self) -> str:
        return repr(self.size)


@dataclass
class ReorderEntity:
    perm: list[int]

    def apply(self, sch: Schedule, op: Any, axes: Sequence[Axis]) -> list[Axis]:
        ordered = [axes[position] for position in self.perm if position < len(axes)]
        sch[op].reorder(*ordered)
        return ordered

    def __repr__(self) -> str:
        return repr(self.perm)


@dataclass
class AnnotateEntity:
    anns: list[str]  # For each axis: "none", "unroll" or "vec".

    def apply(
        self,
        sch: Schedule,
        op: Any,
        axes: Sequence[Axis],
        axis_lens: Sequence[int] | None = None,
        max_unroll: int | None = None,
        vec_size: Sequence[int] | None = None,
        cfg: ConfigSpace | None = None,
    ) -> None:
        for position, (axis, annotation) in enumerate(zip(axes, self.anns, strict=True)):
            length = int(axis_lens[position]) if axis_lens else None
            if annotation == "unroll":
                if length and max_unroll and length > max_unroll:
                    raise InstantiationError(f"{length} steps are too many to unroll")
                sch[op].unroll(axis)
            elif annotation == "vec":
                if length and vec_size and length not in vec_size:
                    raise InstantiationError(f"{length} lanes are not among {list(vec_size)}")
                sch[op].vectorize(axis)

    def __repr__(self) -> str:
        return repr(self.anns)


@dataclass(eq=False)
class VirtualAxis:
    """Stands for a loop while knobs are defined, before the schedule has it."""

    length: int


class ConfigSpace:
    """Both a space and a point in it. A knob that `picked` omits has its first option."""

    def __init__(self, picked: Mapping[str, str] | None = None) -> None:
        self.is_fallback = picked is None
        self.picked = dict(picked or {})
        self.options: dict[str, list[Any]] = {}
        self.flop = 0.0
        self._entities: dict[str, Any] = {}

    @staticmethod
    def axis(var: Any) -> VirtualAxis:
        return var if isinstance(var, VirtualAxis) else VirtualAxis(_length(var))

    reduce_axis = axis

    def define_knob(self, name: str, candidate: Iterable[Any]) -> None:
        self._define(name, map(OtherOptionEntity, candidate))

    def define_split(
        self,
        name: str,
        axis: Any,
        policy: str = "factors",
        *,
        num_outputs: int = 2,
        max_factor: float = math.inf,
        no_tail: bool | None = None,
        filter: Callable[[SplitEntity], bool] = lambda entity: True,
        candidate: Iterable[Sequence[int]] = (),
    ) -> list[VirtualAxis]:
        _check_policy(policy, "factors", "power2", "verbose", "candidate")
        length = _length(axis)
        if policy == "candidate":
            sizes = [list(size) for size in candidate]
        else:
            factors = [factor for factor in _factors(length, policy) if factor <= max_factor]
            is_exact = policy == "factors" if no_tail is None else no_tail
            tilings = _tilings(length, factors, num_outputs - 1, is_exact)
            sizes = [[-1, *inner] for inner in tilings]
        self._define(name, (entity for entity in map(SplitEntity, sizes) if filter(entity)))
        inner = self[name].size[1:]
        return [VirtualAxis(size) for size in (-(-length // math.prod(inner)), *inner)]

    def define_reorder(
        self, name: str, axes: Sequence[Any], policy: str, candidate: Iterable[Sequence[Any]] = ()
    ) -> None:
        _check_policy(policy, "identity", "all", "candidate")
        orders: Iterable[Sequence[int]] = [range(len(axes))]
        if policy == "all":
            orders = itertools.permutations(range(len(axes)))
        elif policy == "candidate":
            positions = {id(axis): position for position, axis in enumerate(axes)}
            orders = [[positions[id(axis)] for axis in order] for order in candidate]
        self._define(name, (ReorderEntity(list(order)) for order in orders))

    def define_annotate(self, name: str, axes: Sequence[Any], policy: str) -> None:
        _check_policy(policy, "try_unroll", "try_vec", "try_unroll_vec")
        words = ["none", *policy.split("_")[1:]]
        rows = itertools.product(words, repeat=len(axes))
        self._define(name, (AnnotateEntity(list(row)) for row in rows if row.count("vec") <= 1))

    def _define(self, name: str, entities: Iterable[Any]) -> None:
        by_text = {repr(entity): entity for entity in entities}
        if not by_text:
            raise InstantiationError(f"the knob {name!r} has no options")
        self.options[name] = list(by_text.values())
        self._entities[name] = by_text.get(self.picked.get(name, ""), self.options[name][0])

    def fallback_split(self, name: str, constraints: Sequence[int]) -> None:
        """Takes the largest factors within these limits, innermost first. -1 is no limit."""
        limits = [math.inf if limit == -1 else limit for limit in constraints[1:]]
        fitting = [
            entity
            for entity in self.options[name]
            if all(map(operator.le, entity.size[1:], limits))
        ]
        if not fitting:
            raise InstantiationError(f"no split of {name!r} is within {list(constraints)}")
        self[name] = max(fitting, key=lambda entity: entity.size[::-1])

    def add_flop(self, flop: Any) -> None:
        self.flop += float(flop)

    def raise_error(self, msg: str) -> None:
        raise InstantiationError(msg)

    def likeliest_first(self, name: str) -> list[str]:
        """The texts of a knob's options, in the order that the search should try them."""
        default, *others = self.options[name]
        if isinstance(default, SplitEntity):
            others.sort(key=_distance_from_likely)
        return [repr(entity) for entity in (default, *others)]

    def get(self, index: int) -> ConfigSpace:
        """The point with this number. The first knob changes fastest."""
        if not 0 <= index < self.size:
            raise ArgumentError(f"index is {index}, but the space has {self.size} points")
        picked = {}
        for name, entities in self.options.items():
            index, position = divmod(index, len(entities))
            picked[name] = repr(entities[position])
        point = ConfigSpace(picked)
        for name, entities in self.options.items():
            point._define(name, entities)
        return point

    @property
    def size(self) -> int:
        """The number of configurations, which may be too large for `len`."""
        return math.prod(map(len, self.options.values()))

    def __len__(self) -> int:
        return self.size

    def __contains__(self, name: str) -> bool:
        return name in self._entities

    def __getitem__(self, name: str) -> Any:
        if name not in self._entities:
            raise ArgumentError(f"no knob {name!r} is defined, only {list(self._entities)}")
        return self._entities[name]

    def __setitem__(self, name: str, entity: Any) -> None:
        self._entities[name] = entity

    def __repr__(self) -> str:
        knobs = [
            f"  {name}: {self[name]}, of {len(entities)} options"
            for name, entities in self.options.items()
        ]
        return "\n".join([f"ConfigSpace of {self.size} points", *knobs])


def _check_policy(policy: str, *known: str) -> None:
    if policy not in known:
        raise ArgumentError(f"policy is {policy!r}, but must be one of {', '.join(known)}")


def _length(axis: Any) -> int:
    if isinstance(axis, VirtualAxis):
        return axis.length
    length = axis.domain.extent if isinstance(axis, Axis) else axis
    if not isinstance(length, int) or length < 1:
        raise ArgumentError(f"an axis has length {length}, but tuning needs a positive constant")
    return int(length)


def _factors(length: int, policy: str) -> list[int]:
    small = {factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0}
    divisors = small | {length // factor for factor in small}
    powers = {1 << exponent for exponent in range(length.bit_length())}
    return sorted({"factors": divisors, "power2": powers, "verbose": divisors | powers}[policy])


def _tilings(length: int, factors: list[int], levels: int, is_exact: bool) -> Iterator[list[int]]:
    """Each list of inner factors whose product fits in the length, or divides it."""
    if levels <= 0:
        yield []
        return
    for factor in factors:
        if factor <= length and not (is_exact and length % factor):
            for outer in _tilings(length // factor, factors, levels - 1, is_exact):
                yield [*outer, factor]


def _distance_from_likely(entity: SplitEntity) -> float:
    return sum(abs(math.log2(factor / _LIKELY_FACTOR)) for factor in entity.size[1:])


ConfigEntity = FallbackConfigEntity = ConfigSpace
__getattr__ = missing(__name__)
