"""Attention on a GPU. A block takes some queries of one head through the keys, a strip at a time.

The threads of a query first share the strip's keys, to score them, and then the result's columns.
"""

from __future__ import annotations

import math
from operator import add
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.reductions import Combine
from lanewise.kernel.trace import Group, tracing
from lanewise.ops.products.attention_kernels import AttentionKernel, Heads, Scoring
from lanewise.ops.products.gpu.tiles import LANES

_MOST_HELD = 64  # Of a query's result, in one thread's registers.


class Strips(NamedTuple):
    queries: int  # In a block.
    width: int  # Threads for one query.
    keys: int  # In a strip.
    size: int  # Of a query, rounded up to whole vectors,
    value_size: int  # and of a value, rounded up to a vector for each thread.

    @classmethod
    def of(cls, size: int, value_size: int, dtype: DType, group: Group) -> Strips | None:
        """None if a head is too large for a block."""
        width = min(16, group.usual)
        padded = size + -size % LANES, value_size + -value_size % (LANES * width)
        for count in (4, 2, 1):
            strips = cls(group.usual // width, width, count * width, *padded)
            fits = strips.shared_elements * dtype.bytes <= group.shared_bytes
            if fits and min(padded) and strips.value_size <= _MOST_HELD * width:
                return strips
        return None

    @property
    def shared_elements(self) -> int:
        queries_and_keys = (self.queries + self.keys) * (self.size + LANES)
        values = self.keys * (self.value_size + LANES)
        # Without subgroups, the maxima and the totals are combined in shared memory too.
        scores = self.queries * (self.keys + LANES + 2 * self.width)
        return queries_and_keys + values + scores + 8 * LANES


class GpuAttentionRecipe(NamedTuple):
    dtype: DType
    scoring: Scoring
    strips: Strips

    @property
    def plan(self) -> str:
        queries, keys = self.strips.queries, self.strips.keys
        return f"a running softmax for {queries} queries, over shared strips of {keys} keys"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            _Kernel(self.dtype, self.scoring).run(self.strips)
        return trace.kernel("attention")


class _Lines:
    """Lines in shared memory. A gap after each keeps threads in different banks."""

    def __init__(self, dtype: DType, count: int, length: int, name: str) -> None:
        self.count, self.length = count, length
        self.memory = k.shared(dtype, count * (length + LANES), name)

    def place(self, line: k.Expr, column: k.Expr, lanes: int = LANES) -> k.Chunk:
        return k.chunk(line * (self.length + LANES) + column, lanes)

    def vector(self, line: k.Expr, column: k.Expr) -> k.Expr:
        return self.memory[self.place(line, column)]


class _Kernel(AttentionKernel):
    def run(self, strips: Strips) -> None:
        self.strips, self.threads = strips, strips.queries * strips.width
        blocks = (self.queries + strips.queries - 1) // strips.queries
        for block, thread in k.grid(self.batch * self.heads * blocks, self.threads):
            self.thread = thread
            self.line, self.rank = thread // strips.width, thread % strips.width
            pair = k.let(block // blocks)
            first = k.let(block % blocks * strips.queries, "first")
            self._attend(pair // self.heads, pair % self.heads, first)

    def _attend(self, example: k.Expr, head: k.Expr, first: k.Expr) -> None:
        strips = self.strips
        dtype = self.dtype
        group = head // (self.heads // self.groups)
        queries = _Lines(dtype, strips.queries, strips.size, "queries")
        keys = _Lines(dtype, strips.keys, strips.size, "keys")
        values = _Lines(dtype, strips.keys, strips.value_size, "values")
        exponentials = _Lines(dtype, strips.queries, strips.keys, "weights")
        starts = [heads.start(example, group) for heads in (self.key, self.value)]
        self._stage(
            queries, self.query, self.query.start(example, head), first, self.queries, self.size
        )
        query = k.minimum(first + self.line, self.queries - 1)
        biases = self.bias.start(example, head) + query * self.bias.pitch if self.bias else query
        columns = [
            offset + self.rank * LANES
            for offset in range(0, strips.value_size, strips.width * LANES)
        ]
        sums = [k.Variable(k.constant(0, dtype, LANES), "sum") for _ in columns]
        maximum = k.Variable(k.constant(dtype.lowest, dtype), "maximum")
        total = k.Variable(k.constant(0, dtype), "total")
        seen = self.keys_seen(first + strips.queries - 1)
        for start in k.loop(0, seen, strips.keys, name="first_key"):
            self._stage(keys, self.key, starts[0], start, seen, self.size)
            self._stage(values, self.value, starts[1], start, seen, self.value_size)
            k.barrier()
            places = [offset + self.rank for offset in range(0, strips.keys, strips.width)]
            products = self._products(queries, keys, places)
            scores = [
                self._masked(product, query, start + key, biases)
                for product, key in zip(products, places, strict=True)
            ]
            before = maximum.get()
            after = self._across(k.maximum, k.tree(k.maximum, [before, *scores]))
            maximum.set(after)
            rescale = k.let(self.exponential(before, after), "rescale")
            added = [k.let(self.exponential(score, after), "exponential") for score in scores]
            for key, exponential in zip(places, added, strict=True):
                exponentials.memory[exponentials.place(self.line, key, 1)] = exponential
            total.set(k.multiply_add(total.get(), rescale, k.tree(add, added)))
            for vector in sums:
                vector.set(vector.get() * rescale)
            k.barrier()
            self._add_values(
                sums, exponentials, values, columns, k.minimum(strips.keys, seen - start)
            )
            k.barrier()
        factor = k.let(self.reciprocal(self._across(add, total.get())), "factor")
        with k.when(first + self.line < self.queries):
            row = self.out.start(example, head) + query * self.out.pitch
            for column, vector in zip(columns, sums, strict=True):
                chunk = k.chunk(row + column, LANES, self.value_size - column)
                self.out.memory[chunk] = vector.get() * factor

    def _stage(
        self, lines: _Lines, heads: Heads, start: k.Expr, first: k.Expr, end: k.Expr, size: k.Expr
    ) -> None:
        """Whatever lies past the last line or column is zero."""
        chunks, loaded = lines.length // LANES, []
        for done in range(0, lines.count * chunks, self.threads):
            number = k.minimum(done + self.thread, lines.count * chunks - 1)
            line, column = number // chunks, number % chunks * LANES
            count = k.where(first + line < end, size - column, 0)
            source = k.chunk(start + (first + line) * heads.pitch + column, LANES, count)
            exists = done + self.thread < lines.count * chunks
            loaded.append((exists, lines.place(line, column), heads.memory[source]))
        for exists, place, vector in loaded:  # All the loads are under way before the first store.
            with k.when(exists):
                lines.memory[place] = vector

    def _products(self, queries: _Lines, keys: _Lines, places: list[k.Expr]) -> list[k.Expr]:
        sums = [k.Variable(k.constant(0, self.dtype, LANES), "product") for _ in places]
        for column in k.loop(0, queries.length, LANES, name="column"):
            query = queries.vector(self.line, column)
            for total, key in zip(sums, places, strict=True):
                total.set(k.multiply_add(query, keys.vector(key, column), total.get()))
        return [k.across_lanes(add, total.get()) * self.scale for total in sums]

    def _masked(self, product: k.Expr, query: k.Expr, key: k.Expr, biases: k.Expr) -> k.Expr:
        is_seen = key < self.keys
        if self.scoring.is_causal:
            is_seen &= key <= query + self.causal_offset
        bias = self.bias.memory[biases + k.minimum(key, self.keys - 1)] if self.bias else None
        return k.let(k.where(is_seen, self.score(product, bias), -math.inf), "score")

    def _add_values(
        self,
        sums: list[k.Variable],
        exponentials: _Lines,
        values: _Lines,
        columns: list[k.Expr],
        count: k.Expr,
    ) -> None:
        for first in k.loop(0, count, LANES, name="key"):
            factors = exponentials.vector(self.line, first)
            for total, column in zip(sums, columns, strict=True):
                value = total.get()
                for lane in range(LANES):
                    factor = k.splat(k.lane(factors, lane), LANES)
                    value = k.multiply_add(factor, values.vector(first + lane, column), value)
                total.set(value)

    def _across(self, combine: Combine, value: k.Expr) -> k.Expr:
        """Over the threads of one query."""
        (total,) = k.across_threads(
            lambda a, b: [combine(a[0], b[0])],
            [value],
            self.thread,
            self.threads,
            self.strips.width,
        )
        return k.let(total)
