"""Local rewrites that give the same values from less work, or from a better kind of kernel."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.graph.nodes import Graph, Node, Value
from lanewise.graph.rewriting import rewrite
from lanewise.graph.types import part_dtype
from lanewise.ops.composites.shapes import full, squeeze, unsqueeze
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.maps.plan import LONGEST_UNROLLED
from lanewise.ops.primitives.control import CHECK
from lanewise.ops.primitives.movement import RESHAPE, VIEW, reshape, view
from lanewise.ops.primitives.reductions import MATMUL, REDUCE
from lanewise.ops.reduction import Combiner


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
    if operation is REDUCE and operands[0].size == 0:
        identity = Combiner(attributes["kind"], part_dtype(operands[0].dtype)).identity(1)
        return [full(node.results[0].shape, identity.detail, operands[0].dtype)]
    if operation is MATMUL:
        return _thin_product(*operands)
    return None


def _thin_product(left: Value, right: Value) -> list[Value] | None:
    """With one row or column, or few terms, no element is reused enough to repay packing it."""
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    if depth == 0:
        return [full((*left.shape[:-1], columns), 0, left.dtype)]
    if 1 not in (rows, columns) and depth not in range(LONGEST_UNROLLED + 1):
        return None
    terms = unsqueeze(left, left.ndim) * unsqueeze(right, right.ndim - 2)
    return [squeeze(reduce(terms, "sum", [left.ndim - 1]), [left.ndim - 1])]
