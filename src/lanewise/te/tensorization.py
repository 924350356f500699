"""Matches a stage's innermost loops with what an intrinsic declares.

The loops must have the extents of the declared axes, and the body must be the declared expression,
up to the order of commutative operands. Each declared tensor then stands for a tile of one of the
stage's tensors, whose corner may move with the outer loops.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from lanewise.ir.expressions import Expr, Var, constant, is_constant
from lanewise.ir.linear import Linear
from lanewise.ir.memory import Buffer
from lanewise.ir.traversal import rewriter, variables_of
from lanewise.te.axes import Axis
from lanewise.te.intrinsics import TensorIntrin
from lanewise.te.nests import Nest, NestLoop
from lanewise.te.reads import ALWAYS, read
from lanewise.te.storage import RegionBuffer
from lanewise.te.tensors import Tensor

_COMMUTATIVE = ("add", "multiply", "and", "or", "xor", "equal", "not_equal")
_MOST_COMPARISONS = 200_000


class Match(NamedTuple):
    """How to call an intrinsic in place of a stage's loops, from `position` inward."""

    intrinsic: TensorIntrin
    position: int
    buffers: dict[Var | Buffer, Expr | Buffer]
    values: dict[Var, Expr]  # For the sizes, the scalars, and the tiles' origins and strides.
    fits: Expr  # Whether each input tile lies inside its buffer.
    starts_alike: bool  # Whether the stage's reduction has the declared initial values.


class _Site(NamedTuple):
    """Where a declared tensor lies in one of the stage's."""

    tensor: Tensor
    dimensions: tuple[int | None, ...]  # Which each declared one is. None if its size is 1.
    corner: tuple[Expr, ...]


class _Pair(NamedTuple):
    declared: Expr
    actual: Expr


@dataclass
class _Attempt:
    """A partial match. The search copies it wherever it has a choice."""

    pending: list[_Pair]
    compared: set[tuple[int, int]]  # By serial number, since `==` on expressions builds one.
    sites: dict[Tensor, _Site]
    scalars: dict[Var, Expr]

    def branch(self, *pairs: _Pair) -> _Attempt:
        return _Attempt(
            [*self.pending, *pairs], set(self.compared), dict(self.sites), dict(self.scalars)
        )


def match_intrinsic(nest: Nest, storage: Mapping[Tensor, RegionBuffer]) -> Match:
    """The match for a tensorized stage. Raises if there is none."""
    return _Matcher(nest, storage).match()


class _Matcher:
    def __init__(self, nest: Nest, storage: Mapping[Tensor, RegionBuffer]) -> None:
        assert nest.op is not None and nest.stage.tensorized is not None
        self.nest, self.op, self.storage = nest, nest.op, storage
        axis, self.intrinsic = nest.stage.tensorized
        self.declaration, self.position = self.intrinsic.declaration, nest.stage.position(axis)
        self.loops = [loop for loop in nest.loops[self.position :] if not loop.is_trivial]
        self.varying = {loop.var for loop in self.loops}
        if self.op.reduction is not None:
            self.varying.update(self.op.reduction.combiner.left)
        self.comparisons = 0

    def refuse(self, reason: str) -> NoReturn:
        self.nest.stage.refuse(f"it cannot be tensorized with {self.intrinsic.name!r}: {reason}")

    def match(self) -> Match:
        self.check_schedule()
        declared_op, reason = self.declaration.op, ""
        for places, sizes in self.assignments():
            declared = self.canonical(self.declaration.steps, places)
            actual = self.canonical(self.op.values, {})
            pairs = list(map(_Pair, declared, actual))
            corner = [places[axis.variable] for axis in declared_op.axis]
            for tile, output in zip(
                self.declaration.outputs, self.nest.stage.origin_op.outputs, strict=True
            ):
                pairs.append(_Pair(read(tile.tensor, corner), read(output, self.nest.indices)))
            for attempt in self.search(_Attempt(pairs, set(), {}, {})):
                if strided := self.strided_tensor(attempt):
                    reason = (
                        f"a tile's rows must be consecutive elements, but those in "
                        f"{strided.name!r} are not: read it through a stage that is transposed"
                    )
                    continue
                self.intrinsic.check(sizes)
                return self.finished(attempt, places, sizes)
            reason = reason or (
                f"its loops compute {actual} at {self.nest.indices}, "
                f"but the intrinsic declares {declared} at {corner}"
            )
        return self.refuse(reason or self.wrong_extents())

    def check_schedule(self) -> None:
        stage, declared = self.nest.stage, self.declaration.op
        for position, loop in enumerate(self.nest.loops):
            is_replaced = position >= self.position
            if loop.kind == "vectorized" or (
                is_replaced and loop.kind not in ("serial", "unrolled")
            ):
                self.refuse(f"{loop.var.name!r} is {loop.kind}")
            if is_replaced and (children := self.nest.children[position]):
                self.refuse(f"{children[0].stage.name!r} is attached inside {loop.var.name!r}")
        for request in stage.prefetches:
            if stage.position(stage.successor(request.axis)) >= self.position:
                self.refuse(f"it prefetches {request.tensor.name!r} in a loop that is replaced")
        if (declared.reduction is None) != (self.op.reduction is None):
            self.refuse("only one of the two is a reduction")
        kinds = [[str(value.dtype) for value in op.values] for op in (self.op, declared)]
        if kinds[0] != kinds[1] or len(self.op.values) != stage.origin_op.num_outputs:
            self.refuse(f"its results are {kinds[0]}, but the intrinsic's are {kinds[1]}")
        if self.op.reduction is not None and self.op.reduction.condition is not ALWAYS:
            self.refuse(f"its reduction takes only the terms where {self.op.reduction.condition}")

    def assignments(self) -> Iterator[tuple[dict[Var, Expr], dict[Var, Expr]]]:
        """Each way to give the declared axes to the loops: all the variables, and just the sizes.

        Reduction loops keep their order, which may decide the result.
        """
        declared = self.declaration.op
        spatial_loops = [loop for loop in self.loops if not loop.reduces]
        reduction_loops = [loop for loop in self.loops if loop.reduces]
        spatial_axes, reduction_axes = _nontrivial(declared.axis), _nontrivial(declared.reduce_axis)
        if (len(spatial_loops), len(reduction_loops)) != (len(spatial_axes), len(reduction_axes)):
            return
        for order in itertools.permutations(spatial_loops):
            loops = dict(
                zip((*spatial_axes, *reduction_axes), (*order, *reduction_loops), strict=True)
            )
            sizes = {
                axis.domain.size: loop.extent
                for axis, loop in loops.items()
                if isinstance(axis.domain.size, Var)
            }
            sized = rewriter(done=sizes)
            if all(self.has_extent(loop, sized(axis.domain.size)) for axis, loop in loops.items()):
                places = dict(sizes)
                for axis in (*declared.axis, *declared.reduce_axis):
                    step = loops[axis].var if axis in loops else constant(0)
                    places[axis.variable] = sized(axis.domain.begin) + step
                if declared.reduction is not None and self.op.reduction is not None:
                    totals = declared.reduction.combiner.left, self.op.reduction.combiner.left
                    places.update(zip(*totals, strict=True))
                yield places, sizes

    def has_extent(self, loop: NestLoop, extent: Expr) -> bool:
        return self.is_fixed(extent) and is_constant(self.nest.simplify(loop.extent - extent), 0)

    def wrong_extents(self) -> str:
        declared = self.declaration.op
        spatial = [loop.extent for loop in self.loops if not loop.reduces]
        reducing = [loop.extent for loop in self.loops if loop.reduces]
        return (
            f"the loops from {self.nest.loops[self.position].var.name!r} inward have extents "
            f"{spatial} and reduce over {reducing}, but the intrinsic has "
            f"{[axis.domain.size for axis in _nontrivial(declared.axis)]} and reduces over "
            f"{[axis.domain.size for axis in _nontrivial(declared.reduce_axis)]}"
        )

    def canonical(self, values: Sequence[Expr], places: Mapping[Var, Expr]) -> list[Expr]:
        """The values in the form that is compared: simplified, and with no multiply-add.

        A product that was inlined into a sum is not fused with it, so only the unfused forms agree.
        """

        def unfused(node: Expr) -> Expr:
            if node.op != "multiply_add":
                return node
            first, second, addend = node.operands
            return addend + first * second

        rewrite = rewriter(unfused, places)
        return [self.nest.simplify(rewrite(value)) for value in values]

    def is_fixed(self, node: Expr) -> bool:
        """Whether it has one value over the whole tile."""
        return self.varying.isdisjoint(variables_of(node))

    def search(self, first: _Attempt) -> Iterator[_Attempt]:
        """Each complete match. Expressions may be deep, so this does not recurse."""
        attempts = [first]
        while attempts:
            attempt = attempts.pop()
            if not attempt.pending:
                yield attempt
                continue
            self.comparisons += 1
            if self.comparisons > _MOST_COMPARISONS:
                self.refuse("no match was found: write the two bodies in the same order")
            attempts += reversed(self.compare(attempt, *attempt.pending.pop()))

    def compare(self, attempt: _Attempt, declared: Expr, actual: Expr) -> list[_Attempt]:
        """The ways in which an attempt can go on, if these two nodes are to be equal."""
        key = (declared.serial, actual.serial)
        if key in attempt.compared:
            return [attempt]
        attempt.compared.add(key)
        if declared.dtype is not actual.dtype:
            return []
        if isinstance(declared, Var) and declared in set(self.declaration.scalars):
            agrees = attempt.scalars.setdefault(declared, actual) is actual
            return [attempt] if agrees and self.is_fixed(actual) else []
        if declared.op != actual.op or not declared.operands:
            return [attempt] if declared is actual else []
        if declared.op == "read":
            return self.compare_reads(attempt, declared, actual)
        if declared.detail != actual.detail:
            return []
        if declared.op not in _COMMUTATIVE:
            attempt.pending += map(_Pair, declared.operands, actual.operands)
            return [attempt]
        orders = actual.operands, actual.operands[::-1]
        return [attempt.branch(*map(_Pair, declared.operands, order)) for order in orders]

    def compare_reads(self, attempt: _Attempt, declared: Expr, actual: Expr) -> list[_Attempt]:
        """As `compare`, for two reads.

        Their guards are left out, since a kernel is called only on tiles that lie in their buffers.
        """
        branches = []
        known = attempt.sites.get(declared.detail)
        for site in self.sites(declared, actual):
            if known is None:
                branches.append(attempt.branch())
                branches[-1].sites[declared.detail] = site
            elif _same_site(site, known):
                return [attempt]
        return branches

    def sites(self, declared: Expr, actual: Expr) -> Iterator[_Site]:
        """Each placing of the declared tensor that makes two reads reach the same element."""
        inner, outer = declared.operands[1:], actual.operands[1:]
        inner = tuple(index.operands[1] if index.op == "checked" else index for index in inner)
        scalars = set(self.declaration.scalars)
        if not scalars.isdisjoint(variables_of(*inner)):
            return
        long = [
            number for number, size in enumerate(declared.detail.sizes) if not is_constant(size, 1)
        ]
        for chosen in reversed(list(itertools.permutations(range(len(outer)), len(long)))):
            dimensions, corner = dict(zip(long, chosen, strict=True)), list(outer)
            for number, dimension in dimensions.items():
                corner[dimension] = Linear.of(outer[dimension] - inner[number]).expr
            if all(map(self.is_fixed, corner)):
                placed = tuple(map(dimensions.get, range(len(inner))))
                yield _Site(actual.detail, placed, tuple(Linear.of(index).expr for index in corner))

    def strides(self, site: _Site) -> list[Expr]:
        strides = self.storage[site.tensor].strides
        return [constant(1) if number is None else strides[number] for number in site.dimensions]

    def strided_tensor(self, attempt: _Attempt) -> Tensor | None:
        """A tensor whose tile would not have consecutive elements in each row, if there is one."""
        for site in attempt.sites.values():
            if site.dimensions and not is_constant(self.strides(site)[-1], 1):
                return site.tensor
        return None

    def finished(self, attempt: _Attempt, places: dict[Var, Expr], sizes: dict[Var, Expr]) -> Match:
        starts_alike, declared = True, self.declaration.op.reduction
        if declared is not None and self.op.reduction is not None:
            initial = self.canonical(declared.initial, places)
            pairs = map(_Pair, initial, self.canonical(self.op.reduction.initial, {}))
            found = self.search(attempt.branch(*pairs))
            started = next((option for option in found if not self.strided_tensor(option)), None)
            attempt, starts_alike = started or attempt, started is not None

        buffers: dict[Var | Buffer, Expr | Buffer] = {}
        values, fits = {**sizes, **attempt.scalars}, ALWAYS
        for scalar in self.declaration.scalars:
            if scalar not in values:
                self.refuse(f"nothing in it gives the scalar {scalar.name!r} a value")
        sized = rewriter(done=sizes)
        for tile in (*self.declaration.inputs, *self.declaration.outputs):
            if (site := attempt.sites.get(tile.tensor)) is None:
                self.refuse(f"nothing in it stands for {tile.tensor.name!r}")
            storage = self.storage[site.tensor]
            buffers[tile.buffer] = storage.buffer
            values[tile.origin] = self.nest.simplify(storage.offset(site.corner))
            values.update(zip(tile.strides, self.strides(site)[:-1], strict=True))
            if tile in self.declaration.inputs:
                fits &= self.lies_inside(site, list(map(sized, tile.shape)))
        return Match(self.intrinsic, self.position, buffers, values, fits, starts_alike)

    def lies_inside(self, site: _Site, shape: list[Expr]) -> Expr:
        """Whether the whole tile is in its buffer. A kernel may load even what it does not use."""
        extents = dict(zip(site.dimensions, shape, strict=True))
        inside = ALWAYS
        for dimension, window in enumerate(self.storage[site.tensor].region):
            start = site.corner[dimension] - window.base
            end = start + extents.get(dimension, constant(1))
            inside &= self.nest.simplify(start >= 0) & self.nest.simplify(end <= window.extent)
        return inside


def _nontrivial(axes: Sequence[Axis]) -> list[Axis]:
    """The axes that may have more than one step."""
    return [axis for axis in axes if not is_constant(axis.domain.size, 1)]


def _same_site(first: _Site, second: _Site) -> bool:
    corners = zip(first.corner, second.corner, strict=True)
    is_alike = first.tensor is second.tensor and first.dimensions == second.dimensions
    return is_alike and all(left is right for left, right in corners)
