"""Generates the loops that store a formula.

Vectors lie along the innermost loop, and the one outside it counts rows. A task is a tile of rows
and columns, so an index is divided once for a tile and never for an element. Each row is cut where
a `bound` changes: within a segment every guard is one scalar, and the interior has no masks.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from enum import IntEnum, StrEnum
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.statements import Function
from lanewise.ir.traversal import rebuild
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.kernel.views import interleave
from lanewise.ops.arithmetic import LEAVES, Arithmetic
from lanewise.ops.formulas import ALWAYS
from lanewise.ops.launch import streaming

_TILE = 4096  # Elements in a task.
_TRANSPOSED_ROWS, _TRANSPOSED_COLUMNS, _SQUARE = 32, 64, 8
_MOST_NODES_TO_UNROLL = 24
_GPU_LANES = 4


class Walk(StrEnum):
    """How a window moves along the vector axis."""

    uniform = "uniform"  # It moves along no axis at all.
    fixed = "fixed"  # By a small step that the kernel is compiled for.
    any = "any"  # By a step that is an argument, so each lane is gathered.
    transposed = "transposed"  # It is consecutive down the rows, so each tile is transposed first.


class Access(NamedTuple):
    """How the kernel reads or writes through one window."""

    buffer: int | None  # Coordinates and bounds have none.
    walk: Walk
    step: int


class _Level(IntEnum):
    """How often an expression's value changes."""

    kernel = 0
    segment = 1
    lane = 2


class MapRecipe(NamedTuple):
    """The arithmetic gives the stores' displacement and then their values.

    The first accesses are the stores. With none, the kernel fails unless every value is true.
    """

    arithmetic: Arithmetic
    accesses: tuple[Access, ...]
    dtypes: tuple[DType, ...]  # Of the buffers.
    loops: int
    stores: int
    is_interleaved: bool  # Together the stores fill consecutive memory.
    is_ordered: bool  # Elements are stored in order, on one thread.

    @property
    def plan(self) -> str:
        notes = ["one pass, in order" if self.is_ordered else "one pass, in tiles"]
        if any(access.walk is Walk.transposed for access in self.accesses):
            notes.append("transposed in registers")
        if any(node.op == "bound" for node in self.arithmetic.nodes):
            notes.append("with edges apart from the interior")
        return ", ".join(notes)

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            nest = _LoopNest(self)
            if target.group:
                nest.on_gpu()
            else:
                nest.on_cpu(target.vector_bytes)
        return trace.kernel("elementwise")


class _LoopNest:
    def __init__(self, recipe: MapRecipe) -> None:
        self.recipe, self.accesses, self.nodes = recipe, recipe.accesses, recipe.arithmetic.nodes
        self.buffers = [k.Array(buffer_parameter("array", dtype)) for dtype in recipe.dtypes]
        sizes: list[k.Expr] = [scalar_parameter(f"size_{axis}") for axis in range(recipe.loops)]
        *self.outer, self.rows, self.length = sizes
        numbers = range(len(self.accesses))
        self.origins: list[k.Expr] = [scalar_parameter(f"origin_{number}") for number in numbers]
        self.strides = [self._declare_strides(number) for number in numbers]
        self.levels = self._levels()
        self.bounds = [node for node in self.nodes if node.op == "bound"]
        # What is known at the place being traced: expressions, and where each window's row starts.
        self.values: dict[k.Expr, k.Expr] = {}
        self.starts = self.origins
        self.transposed_tiles: dict[int, tuple[k.Array, k.Expr]] = {}

    def _declare_strides(self, number: int) -> list[k.Expr]:
        walk, last = self.accesses[number].walk, self.recipe.loops - 1
        if walk is Walk.uniform:
            return [k.constant(0)] * self.recipe.loops
        strides: list[k.Expr] = [
            scalar_parameter(f"stride_{number}_{axis}") for axis in range(last)
        ]
        if walk is Walk.fixed:
            return [*strides, k.constant(self.accesses[number].step)]
        return [*strides, scalar_parameter(f"stride_{number}_{last}")]

    def _levels(self) -> dict[k.Expr, _Level]:
        levels: dict[k.Expr, _Level] = {}
        for node in self.nodes:
            level = max((levels[operand] for operand in node.operands), default=_Level.kernel)
            if node.op in LEAVES:
                buffer, walk, step = self.accesses[node.detail]
                is_still = node.op == "bound" or (walk is Walk.fixed and not step)
                if self.recipe.is_ordered and buffer == 0:  # The kernel changes what this reads.
                    level = _Level.lane
                elif walk is not Walk.uniform:
                    level = max(level, _Level.segment if is_still else _Level.lane)
            levels[node] = level
        return levels

    def on_cpu(self, vector_bytes: int) -> None:
        has_transposed = any(access.walk is Walk.transposed for access in self.accesses)
        if self.recipe.is_ordered:
            height, width = self.rows, self.length
        elif has_transposed:
            height = k.constant(_TRANSPOSED_ROWS)
            width = k.constant(_TRANSPOSED_COLUMNS)
        else:
            width = k.minimum(self.length, _TILE)
            height = k.let(_TILE // width, "height")
        down, across = (self.rows - 1) // height + 1, (self.length - 1) // width + 1
        tasks = math.prod(self.outer, start=down * across)
        elements = k.minimum(height, self.rows) * width
        cost = streaming(elements * (4 + len(self.nodes) // 2)) + 8
        whole = [(k.constant(0), tasks)]
        for first, last in whole if self.recipe.is_ordered else k.parallel_ranges(tasks, cost=cost):
            self._evaluate(_Level.kernel, k.chunk(0, 1))
            for task in k.loop(first, last, name="task"):
                top, left = task // across % down * height, task % across * width
                bottom = k.minimum(top + height, self.rows)
                right = k.minimum(left + width, self.length)
                self._tile(
                    self._bases(task // across // down), top, bottom, left, right, vector_bytes
                )

    def _tile(
        self,
        bases: list[k.Expr],
        top: k.Expr,
        bottom: k.Expr,
        left: k.Expr,
        right: k.Expr,
        vector_bytes: int,
    ) -> None:
        tiles = {
            number: self._transpose_tile(number, bases[number], top, bottom, left, right)
            for number, access in enumerate(self.accesses)
            if access.walk is Walk.transposed
        }
        lanes = self._lanes(vector_bytes)
        is_small = len(self.nodes) <= _MOST_NODES_TO_UNROLL and self.recipe.stores == 1
        for row in k.loop(top, bottom, name="row"):
            self._enter_row(bases, row)
            place = (row - top) * _TRANSPOSED_COLUMNS - left
            self.transposed_tiles = {number: (tile, place) for number, tile in tiles.items()}
            for begin, end in self._segments(left, right):
                self._evaluate(_Level.segment, k.chunk(begin, 1))
                unroll = 2 if is_small and lanes > 1 else 1
                for chunk in k.vector_loop(begin, end, lanes=lanes, unroll=unroll):
                    self._finish(chunk)

    def on_gpu(self) -> None:
        is_contiguous = all(
            access.walk is not Walk.any and access.step in (0, 1) for access in self.accesses
        )
        is_plain_store = self.recipe.stores and not self.bounds and not self.recipe.is_ordered
        lanes = _GPU_LANES if is_contiguous and is_plain_store else 1
        chunks = k.let((self.length + lanes - 1) // lanes, "chunks")
        count = math.prod(self.outer, start=self.rows * chunks)
        for index in self._serially(count) if self.recipe.is_ordered else k.grid_loop(count):
            start = index % chunks * lanes
            self._enter_row(self._bases(index // chunks // self.rows), index // chunks % self.rows)
            for level in (_Level.kernel, _Level.segment):
                self._evaluate(level, k.chunk(start, 1))
            self._finish(k.chunk(start, lanes, self.length - start if lanes > 1 else None))

    def _serially(self, count: k.Expr) -> Iterator[k.Expr]:
        for _ in k.grid(1, 1):
            yield from k.loop(count)

    def _lanes(self, vector_bytes: int) -> int:
        """As many as fill a register with the widest type, up to 32 bits."""
        if self.recipe.is_ordered and self._may_collide():
            return 1
        widths = [node.dtype.bytes for node in self.nodes if self.levels[node] is _Level.lane]
        if self.recipe.stores:
            widths.append(self.recipe.dtypes[0].bytes)
        return vector_bytes // min(max(widths, default=1), 4)

    def _may_collide(self) -> bool:
        """Whether two lanes might combine their values with the same element."""
        reads = (node for node in self.nodes if node.op == "read")
        combines = any(self.accesses[read.detail].buffer == 0 for read in reads)
        is_indexed = self.levels[self.recipe.arithmetic.parts[0]] is _Level.lane
        return combines and (is_indexed or not self.accesses[0].step)

    def _bases(self, number: k.Expr) -> list[k.Expr]:
        """Where each window is at the start of the rows, for one step of the outer loops."""
        bases = self.origins
        for axis in reversed(range(len(self.outer))):
            index = number % self.outer[axis] if axis else number
            bases = [
                base + index * row[axis] for base, row in zip(bases, self.strides, strict=True)
            ]
            number = number // self.outer[axis]
        return bases

    def _enter_row(self, bases: Sequence[k.Expr], row: k.Expr) -> None:
        pairs = zip(bases, self.strides, strict=True)
        self.starts = [base + row * strides[-2] for base, strides in pairs]

    def _position(self, number: int, column: k.Expr) -> k.Expr:
        return self.starts[number] + column * self.strides[number][-1]

    def _segments(self, left: k.Expr, right: k.Expr) -> Iterator[tuple[k.Expr, k.Expr]]:
        """The ranges of a row within which no bound changes."""
        moving = [
            node.detail
            for node in self.bounds
            if self.accesses[node.detail].step or self.accesses[node.detail].walk is Walk.any
        ]
        if not moving:
            yield left, right
            return
        cursor = k.Variable(left, "cursor")
        for _ in k.while_loop(lambda: cursor.get() < right):
            begin, end = cursor.get(), right
            for number in moving:
                margin = self._position(number, begin)
                step = self.strides[number][-1]
                distance = k.where(margin >= 0, margin, -margin - 1) // abs(step) + 1
                changes = k.where(margin >= 0, step < 0, step > 0)
                end = k.where(changes, k.minimum(end, begin + distance), end)
            end = k.let(end, "end")
            yield begin, end
            cursor.set(end)

    def _transpose_tile(
        self, number: int, base: k.Expr, top: k.Expr, bottom: k.Expr, left: k.Expr, right: k.Expr
    ) -> k.Array:
        """Copies a tile to scratch, in squares that are transposed in registers."""
        memory, step = self._memory(number), self.strides[number][-1]
        tile = k.allocate(memory.dtype, _TRANSPOSED_ROWS * _TRANSPOSED_COLUMNS + 64, "tile")
        for column in k.loop(left, right, _SQUARE, name="column"):
            lines = [base + k.minimum(column + n, right - 1) * step for n in range(_SQUARE)]
            for chunk in k.vector_loop(top, bottom, lanes=_SQUARE):
                corner = (chunk.start - top) * _TRANSPOSED_COLUMNS + column - left
                rows = k.transpose([memory[chunk.moved(line)] for line in lines])
                for row, vector in enumerate(rows):
                    tile[k.chunk(corner + row * _TRANSPOSED_COLUMNS, _SQUARE)] = vector
        return tile

    def _memory(self, number: int) -> k.Array:
        buffer = self.accesses[number].buffer
        assert buffer is not None
        return self.buffers[buffer]

    def _evaluate(self, level: _Level, chunk: k.Chunk) -> None:
        for node in self.nodes:
            if self.levels[node] is not level:
                continue
            operands = [self.values[operand] for operand in node.operands]
            if node.op == "read":
                self.values[node] = self._guarded_read(node, operands[0], operands[2], chunk)
            elif node.op in LEAVES:
                positions = self._position(node.detail, chunk.positions)
                self.values[node] = positions >= 0 if node.op == "bound" else positions
            else:
                self.values[node] = rebuild(node, operands)

    def _guarded_read(
        self, node: k.Expr, guard: k.Expr, displacement: k.Expr, chunk: k.Chunk
    ) -> k.Expr:
        if guard is ALWAYS:
            return self._read(node.detail, displacement, chunk)
        value = k.Variable(k.constant(0, node.dtype, chunk.lanes), "guarded")
        with k.when(guard):
            value.set(self._read(node.detail, displacement, chunk))
        return value.get()

    def _read(self, number: int, displacement: k.Expr, chunk: k.Chunk) -> k.Expr:
        memory = self._memory(number)
        _, walk, step = self.accesses[number]
        if walk is Walk.transposed:
            tile, place = self.transposed_tiles[number]
            return tile[chunk.whole.moved(place)]
        start = self._position(number, chunk.start) + displacement
        lanes = chunk.lanes
        if displacement.lanes == 1 and (step == 1 or lanes == 1):
            return memory[chunk.at(start)]
        if displacement.lanes > 1 or walk is Walk.any or chunk.active is not None or not step:
            return memory[chunk.at(start + k.iota(lanes) * self.strides[number][-1])]
        if step == -1:
            return k.shuffle([memory[k.chunk(start - lanes + 1, lanes)]], range(lanes)[::-1])
        # The last vector overlaps the one before, so that it ends at the last element wanted.
        overlap = step - 1
        offsets = [*range(0, lanes * overlap, lanes), lanes * overlap - overlap]
        wanted = range(0, lanes * step, step)
        picks = [place if place < lanes * overlap else place + overlap for place in wanted]
        return k.shuffle([memory[k.chunk(start + offset, lanes)] for offset in offsets], picks)

    def _finish(self, chunk: k.Chunk) -> None:
        """Computes a chunk, and stores or checks it."""
        self._evaluate(_Level.lane, chunk)
        displacement, *parts = (self.values[part] for part in self.recipe.arithmetic.parts)
        values = [k.let(k.splat(part, chunk.lanes)) for part in parts]
        if not self.recipe.stores:
            for value in values:
                fails = ~value if chunk.lanes == 1 else k.any_lane(chunk.fill(~value, False))
                k.check(~fails, "a check failed")
        elif self.recipe.is_interleaved and displacement.lanes == 1:
            start = self._position(0, chunk.start) + displacement
            count = len(values)
            for number, vector in enumerate(k.split(interleave(values), chunk.lanes)):
                done = number * chunk.lanes
                active = None if chunk.active is None else chunk.active * count - done
                self._memory(0)[k.chunk(start + done, chunk.lanes, active)] = vector
        else:
            for number, value in enumerate(values):
                places = self._position(number, chunk.positions) + displacement
                self._memory(number)[chunk.at(k.splat(places.astype(INDEX), chunk.lanes))] = value
