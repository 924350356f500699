"""Merges the products of one input with several constant matrices, as for a query, key and value.

One wider product streams its weights without a break, and shares out more evenly among threads.
Two products stay apart, since in a gated layer the second has the first's result in its epilogue.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.targets import Target
from lanewise.graph.nodes import Graph, Node, Value
from lanewise.graph.rewriting import readers_of, rewrite
from lanewise.ops.composites.shapes import slice_axis
from lanewise.ops.primitives.elementwise import function_of
from lanewise.ops.primitives.reductions import MATMUL
from lanewise.ops.primitives.sources import constant
from lanewise.transforms.products import constant_matrix, product_with_constants
from lanewise.transforms.weights import vector_along

_LEAST_MERGED = 3


class _Member(NamedTuple):
    matrix: Value
    last: Node  # The node that adds its bias, or else the product.
    bias: NDArray[Any] | None


def merge_products(graph: Graph, target: Target) -> Graph:
    by_input: dict[Value, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.operation is MATMUL:
            by_input[node.operands[0]].append(node)
    groups = {nodes[0]: nodes for nodes in by_input.values() if len(nodes) >= _LEAST_MERGED}
    if not groups:
        return graph
    readers, merged = readers_of(graph), dict[Node, Value]()

    def rule(node: Node, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        candidates = (_member(product, readers) for product in groups.get(node, ()))
        members = list(filter(None, candidates))
        if len(members) >= _LEAST_MERGED:
            merged.update(_merged(operands[0], members, target))
        return [merged[node]] if node in merged else None

    return rewrite(graph, rule)


def _member(product: Node, readers: dict[Value, list[Node | None]]) -> _Member | None:
    (result,) = product.results
    matrix = constant_matrix(product.operands[1])
    if matrix is None or not readers[result]:
        return None
    reader, *others = readers[result]
    if reader and not others and reader.results and function_of(reader.results[0]) == "add":
        addend = reader.operands[1 if reader.operands[0] is result else 0]
        bias = vector_along(addend, result.ndim - 1) if result.dtype.kind == "f" else None
        if bias is not None:
            return _Member(matrix, reader, bias)
    return _Member(matrix, product, None)


def _merged(x: Value, members: list[_Member], target: Target) -> dict[Node, Value]:
    whole = product_with_constants(x, [member.matrix for member in members], target)
    counts = [int(member.matrix.shape[-1]) for member in members]
    if any(member.bias is not None for member in members):
        biases = [-0.0 if member.bias is None else member.bias for member in members]
        whole += constant(np.concatenate(list(map(np.broadcast_to, biases, counts)), dtype=x.dtype))
    starts = np.cumsum([0, *counts]).tolist()
    return {
        member.last: slice_axis(whole, x.ndim - 1, start, count)
        for member, start, count in zip(members, starts, counts, strict=False)
    }
