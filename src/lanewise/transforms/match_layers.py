"""Finds GELUs and norms that are spelled out, and gives each a cheaper form.

Exporters order and group the factors differently, so a product is first taken apart into its
factors, with all its constants multiplied together.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.graph.nodes import Graph, Node, Value
from lanewise.graph.rewriting import all_nodes, rewrite
from lanewise.ops.composites.activations import gelu
from lanewise.ops.primitives.elementwise import function_of
from lanewise.ops.primitives.movement import VIEW, view
from lanewise.ops.primitives.reductions import REDUCE
from lanewise.ops.primitives.sources import known_number

_DEEPEST = 4  # Of the steps that a product is taken apart through.
_TANH_RATE, _TANH_CUBE = math.sqrt(2 / math.pi), 0.044715


class _Product(NamedTuple):
    number: float
    factors: tuple[Value, ...]


def match_layers(graph: Graph) -> Graph:
    functions = {node.attributes.get("function") for node in all_nodes(graph)}
    return graph if functions.isdisjoint(["erf", "tanh", "sqrt"]) else rewrite(graph, _matched)


def _matched(node: Node, operands: tuple[Value, ...]) -> Sequence[Value] | None:
    function = node.attributes.get("function")
    if function not in ("multiply", "divide") or node.results[0].dtype.kind != "f":
        return None
    result = _gelu(function, *operands)
    if result is None and function == "divide":
        result = _normalised(*operands)
    return [result] if result is not None and result.type == node.results[0].type else None


def _operands(value: Value, function: str) -> tuple[Value, ...]:
    """Empty unless that function gives the value."""
    return value.node.operands if value.node and function_of(value) == function else ()


def _is_near(number: float | None, wanted: float) -> bool:
    return number is not None and math.isclose(number, wanted, rel_tol=2e-7)


def _product(value: Value, whole: Value | None, depth: int = _DEEPEST) -> _Product:
    """The value `whole` is never taken apart."""
    if (number := known_number(value)) is not None:
        return _Product(number, ())
    function = function_of(value)
    if value is not whole and depth and function and value.node:
        return _combined(function, value.node.operands, whole, depth - 1) or _Product(1, (value,))
    return _Product(1, (value,))


def _combined(
    function: str, operands: Sequence[Value], whole: Value | None, depth: int = _DEEPEST
) -> _Product | None:
    if function not in ("multiply", "divide", "power"):
        return None
    left, right = (_product(operand, whole, depth) for operand in operands)
    if function == "multiply":
        return _Product(left.number * right.number, left.factors + right.factors)
    if function == "divide":
        is_by_number = not right.factors and right.number != 0
        return _Product(left.number / right.number, left.factors) if is_by_number else None
    return _Product(1, left.factors * 3) if right == (3, ()) and left.number == 1 else None


def _gelu(function: str, *operands: Value) -> Value | None:
    """`x * (1 + s) / 2`, where `s` is an erf or a tanh."""
    rough = _combined(function, operands, None)
    for factor in rough.factors if rough else ():
        terms = _operands(factor, "add")
        for one, curve in (terms, terms[::-1]) if terms else ():
            if known_number(one) != 1 or function_of(curve) not in ("erf", "tanh"):
                continue
            for x in _sources(curve):
                product = _combined(function, operands, x)
                is_half = product and product.number == 0.5 and len(product.factors) == 2
                if product and is_half and {x, factor} == {*product.factors} and _fits(curve, x):
                    return gelu(x, by_tanh=function_of(curve) == "tanh")
    return None


def _sources(value: Value, depth: int = _DEEPEST) -> list[Value]:
    """The values that it is elementwise arithmetic on, nearest first."""
    found, layer = [], [value]
    for _ in range(depth):
        nodes = [step.node for step in layer if step.node and function_of(step)]
        layer = [operand for node in nodes for operand in node.operands]
        found += layer
    return list(dict.fromkeys(found))


def _fits(curve: Value, x: Value) -> bool:
    assert curve.node is not None
    rate, factors = _product(curve.node.operands[0], x)
    if function_of(curve) == "erf":
        return factors == (x,) and _is_near(rate, math.sqrt(0.5))
    # The argument is `x + c * x**3`, which may have `x` as a factor outside it.
    sums = [factor for factor in factors if factor is not x]
    terms = [_product(term, x) for term in _operands(sums[0], "add")] if len(sums) == 1 else []
    if not terms or any(factor is not x for term in terms for factor in term.factors):
        return False
    powers = {len(term.factors) + len(factors) - 1: term.number * rate for term in terms}
    return _is_near(powers.get(1), _TANH_RATE) and _is_near(powers.get(3), _TANH_RATE * _TANH_CUBE)


def _normalised(x: Value, divisor: Value) -> Value | None:
    """`x / sqrt(mean + epsilon)` needs only one division for each row."""
    spread = divisor.comes_from(VIEW)
    root = spread.operands[0] if spread else divisor
    terms = [term for radicand in _operands(root, "sqrt") for term in _operands(radicand, "add")]
    totals = (total for term in terms for total in _operands(term, "divide")[:1])
    if spread is None or not any(total.comes_from(REDUCE) for total in totals):
        return None
    return x * view(1 / root, divisor.shape, spread.attributes["index"])
