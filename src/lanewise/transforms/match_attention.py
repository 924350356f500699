"""Finds attention that is spelled out, so that its scores need never be stored.

The form is `softmax(scores) @ value`, where the scores come from `query @ key.T` through any
scaling, biases and masks. Nothing else may read a step on the way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.graph.definitions import operation_of
from lanewise.graph.nodes import Graph, Node, Value
from lanewise.graph.rewriting import all_nodes, readers_of, rewrite, subgraphs
from lanewise.graph.types import FLOAT32, FLOAT64
from lanewise.ops.composites.attention import attend
from lanewise.ops.composites.shapes import element_at, swap_last_axes
from lanewise.ops.composites.softmax import softmax
from lanewise.ops.primitives.elementwise import elementwise, function_of, where
from lanewise.ops.primitives.movement import RESHAPE, VIEW, broadcast_to, reshape, view
from lanewise.ops.primitives.reductions import MATMUL
from lanewise.ops.primitives.sources import known_number, literal
from lanewise.ops.products.attention import Attending
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator

_MOST_STEPS = 8
_MASKING = -1e34  # A fill below this still masks after any usual scale.
_LEAST_SCALE = 1e-4


class _Step(NamedTuple):
    """Between the first product and the softmax."""

    node: Node
    position: int  # Of the operand that has the scores.


class _Match(NamedTuple):
    product: Node
    steps: list[_Step]  # In the order in which they are done.
    zeroes_masked_rows: bool
    inner: list[Node]  # Every node whose result the kernel will not store.


def match_attention(graph: Graph) -> Graph:
    if not any(node.operation is operation_of(softmax) for node in all_nodes(graph)):
        return graph
    readers = readers_of(graph)
    for body in (body for node in all_nodes(graph) for body in subgraphs(node)):
        readers |= readers_of(body)

    def rule(node: Node, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        match = _match(node.operands[0]) if node.operation is MATMUL else None
        if match is None or node.operands[1].node in match.inner:
            return None
        allowed = {node, *match.inner}
        if not all(allowed.issuperset(readers[inner.results[0]]) for inner in match.inner):
            return None
        copied = _match(operands[0])  # The same nodes, in the new graph.
        return copied and [reshape(_attention(copied, operands[1]), node.results[0].shape)]

    return rewrite(graph, rule)


def _match(weights: Value) -> _Match | None:
    inner, zeroes = [], False
    if weights.node and function_of(weights) == "where":
        guard = weights.node  # A model may replace the NaNs of fully masked rows by zeros.
        test, zero, weights = guard.operands
        is_guard = function_of(test) == "isnan" and test.node and test.node.operands == (weights,)
        if not (is_guard and test.node and known_number(zero) == 0):
            return None
        inner, zeroes = [guard, test.node], True
    node = weights.comes_from(operation_of(softmax))
    if node is None or weights.ndim > 4 or weights.dtype not in (FLOAT32, FLOAT64):
        return None
    if node.attributes["options"] != SoftmaxOperator(Kind.softmax, (weights.ndim - 1,)):
        return None
    found = _steps_to_product(node.operands[0], _MOST_STEPS)
    if found is None:
        return None
    product, steps = found
    return _Match(product, steps, zeroes, [*inner, node, product, *(step.node for step in steps)])


def _steps_to_product(scores: Value, most: int) -> tuple[Node, list[_Step]] | None:
    node = scores.node
    if node is None or node.operation is MATMUL:
        return None if node is None else (node, [])
    for position in _positions_of_scores(node) if most else ():
        operand = node.operands[position]
        found = _steps_to_product(operand, most - 1) if operand.shape == scores.shape else None
        if found:
            product, earlier = found
            steps = [*earlier, _Step(node, position)]
            return None if _may_unmask(steps) else (product, steps)
    return None


def _may_unmask(steps: list[_Step]) -> bool:
    """Whether the last step is a scale that could lift an earlier mask."""
    *earlier, (node, position) = steps
    functions = [function_of(step.node.results[0]) for step in steps]
    if functions[-1] not in ("multiply", "divide") or "where" not in functions[: len(earlier)]:
        return False
    return not _LEAST_SCALE < (known_number(node.operands[1 - position]) or 0) < 1 / _LEAST_SCALE


def _positions_of_scores(node: Node) -> list[int]:
    """The operands that could be scores, given what the others are."""
    function = function_of(node.results[0]) if node.results else None
    numbers = [known_number(operand) for operand in node.operands] if function else []

    def is_scale(position: int) -> bool:
        return not node.operands[position].shape or numbers[position] is not None

    def masks(position: int) -> bool:
        return (numbers[position] or 0) < _MASKING

    match function:
        case "add":
            return [0, 1]
        case "multiply":
            return [position for position in (0, 1) if is_scale(1 - position)]
        case "divide":
            return [0] if is_scale(1) else []
        case "where":
            return [position for position in (1, 2) if masks(3 - position)]
    return []


def _attention(match: _Match, value: Value) -> Value:
    (query, query_scale), (keys, key_scale) = map(_unscaled, match.product.operands)
    scale, bias = query_scale * key_scale, None
    for node, position in match.steps:
        function = function_of(node.results[0])
        operands = list(map(_unstretched, node.operands))
        if function == "add":
            bias = operands[1 - position] if bias is None else bias + operands[1 - position]
        elif function == "where":
            operands[position] = literal(0, value.dtype) if bias is None else bias
            bias = where(*operands)
        else:
            factor = operands[1 - position]
            bias = bias and elementwise(str(function), bias, factor)
            if number := known_number(factor):
                scale *= number if function == "multiply" else 1 / number
            else:  # It is an argument, as a Python number is in a jitted function.
                query = elementwise(str(function), query, factor)
    query, key, value = map(_with_heads, (query, _transposed(keys), value))
    if _unrepeated(key).shape[1] == _unrepeated(value).shape[1]:
        key, value = _unrepeated(key), _unrepeated(value)
    biases = [] if bias is None else [broadcast_to(bias, (*query.shape[:3], key.shape[2]))]
    hides = any(function_of(step.node.results[0]) == "where" for step in match.steps)
    options = Attending(scale, zeroes_masked_rows=match.zeroes_masked_rows, hides_masked=hides)
    return attend(query, key, value, *biases, options=options)


def _with_heads(x: Value) -> Value:
    return reshape(x, (*[1] * (4 - x.ndim), *x.shape))


def _unstretched(x: Value) -> Value:
    """With a size of 1 along each axis that it is broadcast along, so that a bias stays small."""
    node = x.comes_from(VIEW)
    if node is None:
        return x
    index = node.attributes["index"]
    shape = [size if moves else 1 for size, moves in zip(x.shape, index.moves, strict=True)]
    return view(node.operands[0], shape, index)


def _unscaled(x: Value) -> tuple[Value, float]:
    """Torch scales the query and the key, which would copy a whole cache for each token."""
    outer = x.comes_from(VIEW)
    base = outer.operands[0] if outer else x
    if base.node is None or function_of(base) != "multiply":
        return x, 1.0
    source, factor = base.node.operands
    number = known_number(factor)
    if number is None or source.shape != base.shape or not _LEAST_SCALE < number < 1 / _LEAST_SCALE:
        return x, 1.0
    return (view(source, x.shape, outer.attributes["index"]) if outer else source), number


def _transposed(x: Value) -> Value:
    """One exporter flattens the batch around its transpose."""
    node = x.comes_from(RESHAPE)
    if node is None or node.operands[0].shape[-2:] != x.shape[-2:]:
        return swap_last_axes(x)
    return reshape(swap_last_axes(node.operands[0]), (*x.shape[:-2], x.shape[-1], x.shape[-2]))


def _unrepeated(x: Value) -> Value:
    """The heads that grouped keys or values were repeated from."""
    node = x.comes_from(RESHAPE)
    copies = node.operands[0] if node else x
    repeat = copies.comes_from(VIEW)
    if repeat is None or copies.ndim != 5 or repeat.attributes["index"].moves[2]:
        return x
    is_by_heads = copies.shape[0] == x.shape[0] and copies.shape[3:] == x.shape[2:]
    return element_at(copies, 2, 0) if is_by_heads else x
