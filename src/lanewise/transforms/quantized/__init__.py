"""Turns float operators between dequantizing and quantizing into integer arithmetic.

Each rule moves a `dequantize_linear` past one operator: the product of two dequantized tensors is
their exact integer product, dequantized. A `quantize_linear` that then meets one becomes a single
multiplication, or a table. What no rule takes stays in floats, as the file spells it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.codegen.targets import Target
from lanewise.graph.definitions import operation_of
from lanewise.graph.nodes import Graph, Node, Operation, Value
from lanewise.graph.rewriting import all_nodes, readers_of, rewrite
from lanewise.ops.composites.convolution import convolve, pool
from lanewise.ops.composites.quantized import (
    block_product,
    centre,
    dequantize_linear,
    quantize_linear,
)
from lanewise.ops.composites.softmax import softmax
from lanewise.ops.primitives.elementwise import ELEMENTWISE
from lanewise.ops.primitives.reductions import MATMUL, REDUCE
from lanewise.transforms.fold import fold_constants
from lanewise.transforms.quantized import products, reductions, requantizing, weight_only

# Each takes a node's operands and attributes, and the target. None keeps the node.
_RULES: dict[Operation, Callable[..., Value | None]] = {
    operation_of(dequantize_linear): requantizing.dequantized,
    operation_of(quantize_linear): requantizing.requantized,
    MATMUL: products.product,
    operation_of(convolve): products.convolution,
    ELEMENTWISE: products.arithmetic,
    operation_of(block_product): weight_only.packed_blocks,
    operation_of(pool): reductions.pooled,
    REDUCE: reductions.reduced,
    operation_of(softmax): reductions.exact_softmax,
}
_COMPOSITES: list[Callable[..., Value]] = [
    dequantize_linear,
    quantize_linear,
    centre,
    block_product,
]
_QUANTIZED_OPERATIONS = set(map(operation_of, _COMPOSITES))


def is_quantized(graph: Graph) -> bool:
    return any(node.operation in _QUANTIZED_OPERATIONS for node in all_nodes(graph))


def use_integers(graph: Graph, target: Target) -> Graph:
    if not is_quantized(graph):
        return graph

    graph = fold_constants(graph)
    readers = readers_of(graph)

    def has_one_reader(node: Node) -> bool:
        """Whether only a dequantizing node reads it, and only one node reads that."""
        reader, *others = readers[node.results[0]] or [None]
        if others or reader is None or reader.operation is not operation_of(dequantize_linear):
            return False
        return len(readers[reader.results[0]]) == 1

    def rule(node: Node, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        rewritten = _RULES.get(node.operation)
        if rewritten is None or any(value.size == 0 for value in (*operands, *node.results)):
            return None
        facts: dict[str, object] = {"target": target}
        if rewritten is requantizing.requantized:
            facts["has_one_reader"] = has_one_reader(node)
        result = rewritten(*operands, **node.attributes, **facts)
        return None if result is None else [result]

    return rewrite(graph, rule)
