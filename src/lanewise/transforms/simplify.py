"""Local rewrites that give the same values from less work, or from a better kind of kernel."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.graph.definitions import operation_of
from lanewise.graph.nodes import Graph, Node, Value
from lanewise.graph.rewriting import rewrite
from lanewise.graph.types import part_dtype
from lanewise.ops.composites.convolution import convolve
from lanewise.ops.composites.shapes import full
from lanewise.ops.primitives.control import CHECK
from lanewise.ops.primitives.movement import RESHAPE, VIEW, reshape, view
from lanewise.ops.primitives.reductions import REDUCE
from lanewise.ops.reduction import ReductionRule


def simplify(graph: Graph) -> Graph:
    return rewrite(graph, _simplified)


def _simplified(node: Node, operands: tuple[Value, ...]) -> Sequence[Value] | None:
    operation, attributes = node.operation, node.attributes
    if operation is CHECK:
        return [] if operands[0].size == 0 else None
    if node.results and all(result.size == 0 for result in node.results):
        return [full(result.shape, 0, result.dtype) for result in node.results]
    if operation is VIEW:  # Decomposing may have put it next to another.
        return [view(operands[0], attributes["shape"], attributes["index"])]
    if operation is RESHAPE:
        return [reshape(operands[0], attributes["shape"])]
    if operation is operation_of(convolve) and operands[1].size == 0:
        return [full(node.results[0].shape, 0, operands[0].dtype)]
    if operation is REDUCE and operands[0].size == 0:
        identity = ReductionRule(attributes["kind"], part_dtype(operands[0].dtype)).identity(1)
        return [full(node.results[0].shape, identity.detail, operands[0].dtype)]
    return None
