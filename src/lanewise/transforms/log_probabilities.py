"""In `topk(log_softmax(x) + bias)`, stores two numbers for each row in place of the whole row.

The log-softmax becomes elementwise arithmetic on the row's maximum and log-sum-exp, and that fuses
into the top-k's load. Beam search does this at every step, on rows as long as a vocabulary.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.graph.definitions import operation_of
from lanewise.graph.nodes import Graph, Node, Value
from lanewise.graph.rewriting import readers_of, rewrite
from lanewise.graph.types import FLOAT32, FLOAT64, is_floating
from lanewise.ir.dtypes import DType
from lanewise.ops.composites.ordering import order
from lanewise.ops.composites.softmax import scaled_differences, softmax
from lanewise.ops.primitives.elementwise import ELEMENTWISE, cast
from lanewise.ops.primitives.movement import RESHAPE, VIEW
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator


def recompute_log_probabilities(graph: Graph) -> Graph:
    candidates = list(filter(_is_log_softmax, graph.nodes))
    if not candidates:
        return graph
    readers = readers_of(graph)

    def feeds_only_top_k(node: Node) -> bool:
        while True:
            reader, *others = readers[node.results[0]] or [None]
            if others or reader is None:
                return False
            if reader.operation not in (ELEMENTWISE, VIEW, RESHAPE):
                is_order = reader.operation is operation_of(order)
                return is_order and reader.attributes["options"].kept is not None
            node = reader

    chosen = set(filter(feeds_only_top_k, candidates))

    def rule(node: Node, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        if node not in chosen:
            return None
        (x,) = operands
        (result,) = node.results
        options = node.attributes["options"]
        wide = FLOAT64 if FLOAT64 in (x.dtype, result.dtype) else FLOAT32
        # Each pass gets its own copy of the arithmetic, so that none of it has two readers.
        first, second, third = (cast(copy, wide) for copy in _copies(x, 3))
        difference = scaled_differences(first, options)
        total = softmax(difference(second), options=SoftmaxOperator(Kind.logsumexp, options.axes))
        return [cast(difference(third) - total, result.dtype)]

    return rewrite(graph, rule)


def _copies(x: Value, count: int) -> list[Value]:
    """Values that equal `x`. Their attributes differ, so they are not shared as common work."""
    return [ELEMENTWISE(x, function="positive", copy=number)[0] for number in range(count)]


def _is_log_softmax(node: Node) -> bool:
    if node.operation is not operation_of(softmax):
        return False
    options = node.attributes["options"]
    (x,) = node.operands
    is_single = abs(options.beta) <= DType.float32.highest
    return options.kind is Kind.log_softmax and is_floating(x.dtype) and is_single and x.size != 0
