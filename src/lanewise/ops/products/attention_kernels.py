"""The two kernels of attention, and the arithmetic on scores that they share."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Operand
from lanewise.kernel import derived
from lanewise.kernel.elementary import decay
from lanewise.kernel.trace import buffer_parameter, current, scalar_parameter
from lanewise.ops.products.tile import Tile, multiply_tile

MASKING_BIAS = -1e30  # A bias below this is a mask.
_KEYS = 96  # In a block. It is whole tiles and whole vectors on every target.
_HELD_VECTORS = 4  # Of one query's result, in registers.


class Scoring(NamedTuple):
    has_bias: bool
    shares_bias: bool  # Every query has the same.
    is_causal: bool
    is_capped: bool
    zeroes_masked_rows: bool
    hides_masked: bool


class Heads:
    """An array of (batch, heads, length, size), whose last axis is consecutive."""

    def __init__(self, name: str, dtype: DType) -> None:
        self.memory = k.Array(buffer_parameter(name, dtype))
        *self._steps, self.pitch = (scalar_parameter(f"{name}_stride_{axis}") for axis in range(3))
        self._origin = scalar_parameter(f"{name}_start") if current().group else k.constant(0)

    def start(self, example: k.Expr, head: k.Expr) -> k.Expr:
        return k.let(self._origin + example * self._steps[0] + head * self._steps[1], "start")


class _Rows:
    """A thread's dense copy of one head. In place, its rows may each lie on a page of their own."""

    def __init__(self, source: Heads, length: k.Expr, size: k.Expr) -> None:
        self.source, self.length, self.size = source, length, size
        self.lanes = k.lanes(source.memory.dtype)
        self.pitch = k.let((size + self.lanes - 1) & -self.lanes, "pitch")
        self.memory = k.allocate(source.memory.dtype, length * self.pitch, "rows")

    def copy(self, example: k.Expr, head: k.Expr) -> None:
        source, start = self.source, self.source.start(example, head)
        for row in k.loop(self.length, name="row"):
            for chunk in k.vector_loop(self.size, lanes=self.lanes):
                vector = source.memory[chunk.moved(start + row * source.pitch)]
                self.memory[chunk.whole.moved(row * self.pitch)] = vector


class AttentionKernel:
    def __init__(self, dtype: DType, scoring: Scoring) -> None:
        self.dtype, self.scoring, self.lanes = dtype, scoring, k.lanes(dtype)
        self.query, self.key, self.value = (
            Heads(name, dtype) for name in ("query", "key", "value")
        )
        self.bias = Heads("bias", dtype) if scoring.has_bias else None
        self.out = Heads("out", dtype)
        self.batch, self.heads, self.groups = map(scalar_parameter, ("batch", "heads", "groups"))
        self.queries, self.keys = map(scalar_parameter, ("queries", "keys"))
        self.size, self.value_size = map(scalar_parameter, ("size", "value_size"))
        self.causal_offset = scalar_parameter("causal_offset")
        self.scale, self.soft_cap = (
            scalar_parameter(name, DType.float64).astype(dtype) for name in ("scale", "soft_cap")
        )

    def keys_seen(self, last_query: k.Expr) -> k.Expr:
        if not self.scoring.is_causal:
            return self.keys
        return k.let(k.minimum(self.keys, last_query + self.causal_offset + 1), "seen")

    def score(self, product: k.Expr, bias: k.Expr | None) -> k.Expr:
        if self.scoring.is_capped:
            product = derived.tanh(product / self.soft_cap) * self.soft_cap
        if bias is None:
            return product
        return k.where((bias < MASKING_BIAS) & self.scoring.hides_masked, bias, product + bias)

    def exponential(self, score: k.Expr, maximum: k.Expr) -> k.Expr:
        """A running maximum starts at the least finite number, so a masked score gives 0."""
        return decay(score - maximum, math.log2(math.e), bits=self.dtype.bits)

    def reciprocal(self, total: k.Expr) -> k.Expr:
        """With no keys at all, the result is an empty sum."""
        is_zero = (self.keys == 0) | self.scoring.zeroes_masked_rows
        return k.where(total == 0, k.where(is_zero, k.constant(0, self.dtype), math.nan), 1 / total)


class ManyQueries(AttentionKernel):
    """Its scratch is transposed: each row has an element for each query of the task."""

    def run(self, tile: Tile) -> None:
        self.tile, self.side, width = tile, min(self.lanes, 8), tile.width
        blocks = (self.queries + width - 1) // width
        cost = (self.keys * (self.size + self.value_size + 32) * tile.vectors) >> 3
        for begin, end in k.parallel_ranges(self.batch * self.heads * blocks, cost=cost):
            # The spare rows take what a transposed square, or a tile, writes past the end.
            self.panel = k.allocate(self.dtype, (self.size + 8, width), "queries")
            self.scores = k.allocate(self.dtype, (_KEYS + 8, width), "scores")
            self.biases = k.allocate(self.dtype, (_KEYS + 8, width), "biases")
            self.sums = k.allocate(self.dtype, (self.value_size + 8, width), "sums")
            self.key_rows = _Rows(self.key, self.keys, self.size)
            self.value_rows = _Rows(self.value, self.keys, self.value_size)
            for task in k.loop(begin, end, name="task"):
                pair, shared = task // blocks, self.heads // self.groups
                example, head = pair // self.heads, pair % self.heads
                with k.when((task == begin) | (task % (blocks * shared) == 0)):
                    self.key_rows.copy(example, head // shared)
                    self.value_rows.copy(example, head // shared)
                self._attend(example, head, task % blocks * width)

    def _attend(self, example: k.Expr, head: k.Expr, first: k.Expr) -> None:
        tile = self.tile
        places = [self.tile.place(place) for place in range(self.tile.vectors)]
        query = self.query.start(example, head)
        self._transposed(self.panel, self.query, query, first, self.size, self.scale)
        for row in k.loop(self.value_size + tile.rows, name="row"):
            self.sums[row, k.chunk(0, tile.width)] = 0
        lowest = k.constant(self.dtype.lowest, self.dtype, tile.lanes)
        zero = k.constant(0, self.dtype, tile.lanes)
        maxima = [k.Variable(lowest, "maximum") for _ in places]
        totals = [k.Variable(zero, "total") for _ in places]
        seen = self.keys_seen(first + tile.width - 1)
        for start in k.loop(0, seen, _KEYS, name="first_key"):
            count = k.minimum(_KEYS, seen - start)
            before = [maximum.get() for maximum in maxima]
            self._multiply_keys(start, count)
            biases = self.bias.start(example, head) + start if self.bias else k.constant(0)
            self._adjust(biases, first, start, count, maxima)
            after = [maximum.get() for maximum in maxima]
            rescales = [
                k.let(self.exponential(*pair), "rescale")
                for pair in zip(before, after, strict=True)
            ]
            added = [k.Variable(zero, "added") for _ in places]
            for key in k.loop(count, name="key"):
                for place, maximum, total in zip(places, after, added, strict=True):
                    exponential = self.exponential(self.scores[key, place], maximum)
                    self.scores[key, place] = exponential
                    total.set(total.get() + exponential)
            for total, rescale, more in zip(totals, rescales, added, strict=True):
                total.set(k.multiply_add(total.get(), rescale, more.get()))
            self._multiply_values(start, count, rescales)
        self._store(self.out.start(example, head), first, [total.get() for total in totals])

    def _transposed(
        self,
        target: k.Array,
        source: Heads,
        start: k.Expr,
        first: k.Expr,
        count: k.Expr,
        factor: Operand = 1,
    ) -> None:
        """Copies `count` elements of each query's row. Queries past the last repeat it."""
        for column in k.loop(0, self.tile.width, self.side, name="column"):
            rows = (k.minimum(first + column + lane, self.queries - 1) for lane in range(self.side))
            lines = [k.let(start + row * source.pitch, "line") for row in rows]
            for chunk in k.partial_loop(count, lanes=self.side):
                square = k.transpose([source.memory[chunk.moved(line)] for line in lines])
                for row, vector in enumerate(square):
                    target[chunk.start + row, k.chunk(column, self.side)] = vector * factor

    def _multiply_keys(self, start: k.Expr, count: k.Expr) -> None:
        tile = self.tile
        for top in k.loop(0, count, tile.rows, name="top"):

            def line(row: Any) -> Any:
                offset = k.let((start + top + row) * self.key_rows.pitch, "line")
                return lambda term: self.key_rows.memory[offset + term]

            def keep(row: int, place: int, product: k.Expr) -> None:
                self.scores[top + row, tile.place(place)] = product

            def queries(term: k.Expr, place: int) -> k.Expr:
                return self.panel[term, tile.place(place)]

            multiply_tile(tile, self.dtype, count - top, self.size, line, queries, keep)

    def _adjust(
        self, biases: k.Expr, first: k.Expr, start: k.Expr, count: k.Expr, maxima: list[k.Variable]
    ) -> None:
        """Makes scores of the products, and raises the maxima."""
        if self.bias and not self.scoring.shares_bias:
            self._transposed(self.biases, self.bias, biases, first, count)
        for key in k.loop(count, name="key"):
            for number, maximum in enumerate(maxima):
                place, bias = self.tile.place(number), None
                if self.bias:
                    is_shared = self.scoring.shares_bias
                    bias = self.bias.memory[biases + key] if is_shared else self.biases[key, place]
                product = self.scores[key, place]
                score = self.score(product, bias)
                if self.scoring.is_causal:
                    # The first lanes hold queries that come before this key.
                    hidden = start + key - self.causal_offset - first - place.start
                    masked = k.constant(-math.inf, self.dtype, self.lanes)
                    score = k.chunk(0, self.lanes, hidden).fill(masked, score)
                if score is not product:
                    self.scores[key, place] = score
                maximum.set(k.maximum(score, maximum.get()))

    def _multiply_values(self, start: k.Expr, count: k.Expr, rescales: list[k.Expr]) -> None:
        tile = self.tile
        for top in k.loop(0, self.value_size, tile.rows, name="top"):

            def line(row: Any) -> Any:
                values = self.value_rows
                offset = k.let(start * values.pitch + top + row, "line")
                return lambda term: values.memory[offset + term * values.pitch]

            def accumulate(row: int, place: int, total: k.Expr) -> None:
                before = self.sums[top + row, tile.place(place)]
                after = k.multiply_add(before, rescales[place], total)
                self.sums[top + row, tile.place(place)] = after

            def exponentials(term: k.Expr, place: int) -> k.Expr:
                return self.scores[term, tile.place(place)]

            multiply_tile(
                tile, self.dtype, self.value_size - top, count, line, exponentials, accumulate
            )

    def _store(self, start: k.Expr, first: k.Expr, totals: list[k.Expr]) -> None:
        factors = k.allocate(self.dtype, self.tile.width, "factors")
        for place, total in enumerate(totals):
            factors[self.tile.place(place)] = self.reciprocal(total)
        count = k.minimum(self.tile.width, self.queries - first)
        for column in k.loop(0, count, self.side, name="column"):
            chosen = k.chunk(column, self.side)
            for chunk in k.partial_loop(self.value_size, lanes=self.side):
                rows = [
                    self.sums[chunk.start + row, chosen] * factors[chosen]
                    for row in range(self.side)
                ]
                for query, vector in enumerate(k.transpose(rows)):
                    with k.when(column + query < count):
                        line = start + (first + column + query) * self.out.pitch
                        self.out.memory[chunk.moved(line)] = vector


class FewQueries(AttentionKernel):
    """Takes one query at a time, with lanes along the head."""

    def run(self) -> None:
        cost = self.keys * (self.size + self.value_size) // self.lanes >> 1
        for begin, end in k.parallel_ranges(self.batch * self.heads * self.queries, cost=cost):
            room = _HELD_VECTORS * self.lanes
            self.scaled = k.allocate(self.dtype, self.size + room, "query")
            self.sums = k.allocate(self.dtype, self.value_size + room, "sums")
            self.scores = k.allocate(self.dtype, _KEYS, "scores")
            for task in k.loop(begin, end, name="task"):
                pair = task // self.queries
                self._attend(pair // self.heads, pair % self.heads, task % self.queries)

    def _attend(self, example: k.Expr, head: k.Expr, query: k.Expr) -> None:
        lanes, group = self.lanes, head // (self.heads // self.groups)
        keys = self.key.start(example, group)
        values = self.value.start(example, group)
        row = self.query.start(example, head) + query * self.query.pitch
        for chunk in k.partial_loop(self.size, lanes=lanes):
            scaled = self.query.memory[chunk.moved(row)] * self.scale
            self.scaled[chunk.whole] = scaled
        for start in k.loop(0, self.value_size + _HELD_VECTORS * lanes - lanes, lanes):
            self.sums[k.chunk(start, lanes)] = 0
        maximum = k.Variable(k.constant(self.dtype.lowest, self.dtype), "maximum")
        total = k.Variable(k.constant(0, self.dtype, lanes), "total")
        seen = self.keys_seen(query)
        for start in k.loop(0, seen, _KEYS, name="first_key"):
            count, before = k.minimum(_KEYS, seen - start), maximum.get()
            largest = k.Variable(k.splat(before, lanes), "largest")
            for chunk in k.partial_loop(count, lanes=lanes):
                products = self._products(keys, start + chunk.start, seen)
                bias = None
                if self.bias:
                    line = self.bias.start(example, head) + query * self.bias.pitch
                    bias = self.bias.memory[chunk.moved(line + start)]
                score = chunk.fill(self.score(products, bias), -math.inf)
                self.scores[chunk.whole] = score
                largest.set(k.maximum(score, largest.get()))
            maximum.set(k.across_lanes(k.maximum, largest.get()))
            rescale = k.let(self.exponential(before, maximum.get()), "rescale")
            total.set(total.get() * rescale)
            for chunk in k.partial_loop(count, lanes=lanes):
                exponential = self.exponential(self.scores[chunk.whole], maximum.get())
                self.scores[chunk.whole] = exponential
                total.set(total.get() + exponential)
            self._add_values(values + start * self.value.pitch, count, rescale)
        factor = k.let(self.reciprocal(k.across_lanes(operator.add, total.get())), "factor")
        line = self.out.start(example, head) + query * self.out.pitch
        for chunk in k.partial_loop(self.value_size, lanes=lanes):
            self.out.memory[chunk.moved(line)] = self.sums[chunk.whole] * factor

    def _products(self, start: k.Expr, first: k.Expr, seen: k.Expr) -> k.Expr:
        """With a vector of keys, of which those past the last repeat it."""
        lanes, zero = self.lanes, k.constant(0, self.dtype, self.lanes)
        side = min(lanes, 4)
        partial = k.allocate(self.dtype, (lanes, lanes), "partial")
        for top in k.loop(0, lanes, side, name="top"):
            rows = (k.minimum(first + top + row, seen - 1) for row in range(side))
            lines = [k.let(start + row * self.key.pitch, "line") for row in rows]
            sums = [k.Variable(zero, "sum") for _ in lines]
            for chunk in k.vector_loop(self.size, lanes=lanes):
                query = chunk.fill(self.scaled[chunk.whole], 0)
                for line, total in zip(lines, sums, strict=True):
                    key = self.key.memory[chunk.moved(line)]
                    total.set(k.multiply_add(key, query, total.get()))
            for row, total in enumerate(sums):
                partial[top + row, k.chunk(0, lanes)] = total.get()
        return k.across_each(
            operator.add, [partial[row, k.chunk(0, lanes)] for row in range(lanes)]
        )

    def _add_values(self, start: k.Expr, count: k.Expr, rescale: k.Expr) -> None:
        lanes = self.lanes
        for first in k.loop(0, self.value_size, _HELD_VECTORS * lanes, name="first"):
            starts = [first + vector * lanes for vector in range(_HELD_VECTORS)]
            chunks = [k.chunk(column, lanes, self.value_size - column) for column in starts]
            sums = [k.Variable(self.sums[chunk.whole] * rescale, "sum") for chunk in chunks]
            for key in k.loop(count, name="key"):
                line, exponential = start + key * self.value.pitch, self.scores[key]
                for chunk, total in zip(chunks, sums, strict=True):
                    value = self.value.memory[chunk.moved(line)]
                    total.set(k.multiply_add(value, exponential, total.get()))
            for chunk, total in zip(chunks, sums, strict=True):
                self.sums[chunk.whole] = total.get()
