"""Attention that never stores its scores: it takes blocks of keys, with a running softmax.

For many queries, lanes lie along them. Then the keys and the values are both the left matrix of a
product, so neither is packed or transposed, and the softmax needs nothing across lanes. For a few
queries, lanes lie along a head instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import Size, is_fixed
from lanewise.ir.statements import Function
from lanewise.kernel.trace import tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.products.attention_kernels import FewQueries, ManyQueries, Scoring
from lanewise.ops.products.gpu.attention import GpuAttentionRecipe, Strips
from lanewise.ops.products.images import has_channels_last
from lanewise.ops.products.tile import Tile
from lanewise.runtime.launch import Launch

_FEW_QUERIES = 3


class Attending(NamedTuple):
    scale: float
    # Query `i` sees the keys up to `i + causal_offset`. With None it sees them all.
    causal_offset: Size | None = None
    soft_cap: float = 0.0  # If it is not 0, scores are bent to stay within it.
    zeroes_masked_rows: bool = True  # A query that sees no key gives zeros, and otherwise NaN.
    hides_masked: bool = False  # A bias that masks takes the place of its score, even of a NaN.

    @property
    def title(self) -> str:
        return "attention"

    @property
    def fuses_stores(self) -> bool:
        return False

    def accepts(self, number: int, array: Geometry) -> bool:
        return has_channels_last(array)

    def results(self, query: Geometry, *others: Geometry) -> list[Geometry]:
        """The heads lie side by side, as the next layer reads them."""
        shape = (*query.shape[:3], others[1].shape[3])
        return [Geometry.dense(shape, query.dtype, (0, 2, 1, 3))]

    def flops(self, arrays: Sequence[Geometry]) -> Any:
        return 2 * arrays[1].shape[2] * (arrays[0].size + arrays[-1].size)

    def variants(self, arrays: Sequence[Geometry], target: Target) -> list[Launch]:
        queries = arrays[0].shape[2]
        if target.group:
            return [self.launch(arrays, target)]
        if is_fixed([queries]):
            return [self.launch(arrays, target, queries <= _FEW_QUERIES)]
        return [
            self.launch(arrays, target, True)._replace(condition=_FEW_QUERIES + 1 - queries),
            self.launch(arrays, target, False)._replace(condition=queries - _FEW_QUERIES),
        ]

    def launch(self, arrays: Sequence[Geometry], target: Target, are_few: bool = False) -> Launch:
        query, key, value, *bias, result = arrays
        named = {"query": query, "key": key, "value": value, "out": result}
        if bias:
            named["bias"] = bias[0]
        scalars: dict[str, Any] = {
            f"{name}_stride_{axis}": array.strides[axis]
            for name, array in named.items()
            for axis in range(3)
        }
        scalars |= {f"{name}_start": array.origin for name, array in named.items()}
        scalars |= zip(("batch", "heads", "queries", "size"), query.shape, strict=True)
        scalars |= zip(("groups", "keys", "value_size"), value.shape[1:], strict=True)
        scalars |= {"scale": float(self.scale), "soft_cap": float(self.soft_cap)}
        scalars["causal_offset"] = self.causal_offset or 0
        scoring = Scoring(
            has_bias=bool(bias),
            shares_bias=not are_few and any(array.strides[2] == 0 for array in bias),
            is_causal=self.causal_offset is not None,
            is_capped=bool(self.soft_cap),
            zeroes_masked_rows=self.zeroes_masked_rows,
            hides_masked=self.hides_masked,
        )
        if target.group:
            strips = Strips.of(query.shape[3], value.shape[3], query.dtype, target.group)
            assert strips is not None
            return Launch(GpuAttentionRecipe(query.dtype, scoring, strips), scalars, (), 0)
        lanes, tile = target.vector_bytes // query.dtype.bytes, None
        layer = target.layer(f"attention of {query.shape} to {key.shape}")
        if not are_few:
            most = target.registers // 8
            # A wide tile is faster, but wastes more lanes on the last queries.
            is_long = is_fixed([query.shape[2]]) and query.shape[2] >= 8 * most * lanes
            usual = most if is_long or lanes <= 4 else 2
            vectors = layer.choose("vectors", usual, lambda: range(most, 0, -1))
            tile = Tile.of(vectors, lanes, target)
        recipe = AttentionRecipe(query.dtype, scoring, tile)
        return Launch(recipe, scalars, (), self.flops(arrays), layer=layer.description)


class AttentionRecipe(NamedTuple):
    dtype: DType
    scoring: Scoring
    tile: Tile | None

    @property
    def plan(self) -> str:
        if self.tile is None:
            return "a running softmax for each query, with lanes along the head"
        return f"a running softmax, in tiles of {self.tile} with lanes along the queries"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            if self.tile is None:
                FewQueries(self.dtype, self.scoring).run()
            else:
                # One kernel has both tiles, so that no new length has to wait for a compiler.
                kernel = ManyQueries(self.dtype, self.scoring)
                lanes = self.tile.lanes
                with k.when(kernel.queries <= lanes):
                    kernel.run(Tile.of(1, lanes, target))
                with k.otherwise():
                    kernel.run(self.tile)
        return trace.kernel("attention")
