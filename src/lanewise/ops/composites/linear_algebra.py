"""Products of matrices and of tensors. The operands of each have one dtype."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np

from lanewise.graph.nodes import Value, require_equal
from lanewise.graph.types import BOOL, working_dtype
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size
from lanewise.ops.composites.shapes import squeeze, transpose, unsqueeze
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.movement import (
    IndexMap,
    Move,
    broadcast_shape,
    broadcast_to,
    reshape,
    view,
)
from lanewise.ops.primitives.reductions import MATMUL

Labels = Sequence[Hashable]  # One for each axis.


def matmul(left: Value, right: Value) -> Value:
    """As NumPy's: stacks broadcast, and a vector is a matrix of one row or column."""
    message = f"the shapes {left.shape} and {right.shape} do not match for matmul"
    if not (left.ndim and right.ndim):
        raise ArgumentError(message)
    if left.ndim == 1:
        product = matmul(unsqueeze(left, 0), right)
        return squeeze(product, [max(product.ndim - 2, 0)])
    if right.ndim == 1:
        return squeeze(matmul(left, unsqueeze(right, 1)), [left.ndim - 1])
    if left.dtype.kind == "c":
        (a, b), (c, d) = (
            [elementwise(part, x) for part in ("real", "imag")] for x in (left, right)
        )
        return elementwise("complex", matmul(a, c) - matmul(b, d), matmul(a, d) + matmul(b, c))
    rows, depth = left.shape[-2:]
    columns = right.shape[-1]
    require_equal(depth, right.shape[-2], message)
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    working = np.dtype(np.int32) if left.dtype == BOOL else working_dtype(left.dtype)
    first = broadcast_to(cast(left, working), (*batch, rows, depth))
    second = broadcast_to(cast(right, working), (*batch, depth, columns))
    return cast(MATMUL(first, second)[0], left.dtype)


def contract(operands: Sequence[Value], labels: Sequence[Labels], result: Labels) -> Value:
    """Einstein's summation: axes with one label run together, and those not in `result` are summed.

    The operands are multiplied in pairs from the left, each pair as one matrix product.
    """
    sizes: dict[Hashable, Size] = {}
    for operand, names in zip(operands, labels, strict=True):
        for name, size in zip(names, operand.shape, strict=True):
            (sizes[name],) = broadcast_shape((sizes.get(name, 1),), (size,))
    terms = [_distinct(*pair, sizes) for pair in zip(operands, labels, strict=True)]
    total, names = terms[0]
    for number, (operand, others) in enumerate(terms[1:], 2):
        needed = {*result, *(name for _, later in terms[number:] for name in later)}
        total, names = _summed(total, names, needed | {*others})
        operand, others = _summed(operand, others, needed | {*names})
        batch = [name for name in names if name in others and name in needed]
        inner = [name for name in names if name in others and name not in needed]
        rows = [name for name in names if name not in others]
        columns = [name for name in others if name not in names]
        product = matmul(
            _as_matrices(total, names, batch, rows, inner),
            _as_matrices(operand, others, batch, inner, columns),
        )
        names = [*batch, *rows, *columns]
        total = reshape(product, [sizes[name] for name in names])
    total, names = _summed(total, names, {*result})
    return transpose(total, [names.index(name) for name in result])


def _distinct(
    x: Value, labels: Labels, sizes: dict[Hashable, Size]
) -> tuple[Value, list[Hashable]]:
    """The diagonal along which each label comes once, at its full size."""
    x = broadcast_to(x, [sizes[name] for name in labels])
    names = list(dict.fromkeys(labels))
    return view(x, [sizes[name] for name in names], diagonal_map(labels, names)), names


def diagonal_map(labels: Labels, names: Labels) -> IndexMap:
    """The view that has an axis for each name, along which all axes with that label move."""
    moves = (
        tuple(Move(axis) for axis, label in enumerate(labels) if label == name) for name in names
    )
    return IndexMap((0,) * len(labels), tuple(moves))


def _summed(x: Value, labels: Labels, kept: set[Hashable]) -> tuple[Value, list[Hashable]]:
    axes = [axis for axis, name in enumerate(labels) if name not in kept]
    return squeeze(reduce(x, "sum", axes), axes), [name for name in labels if name in kept]


def _as_matrices(x: Value, labels: Labels, batch: Labels, rows: Labels, columns: Labels) -> Value:
    arranged = transpose(x, [labels.index(name) for name in (*batch, *rows, *columns)])
    shape, middle = arranged.shape, len(batch) + len(rows)
    matrix = math.prod(shape[len(batch) : middle]), math.prod(shape[middle:])
    return reshape(arranged, (*shape[: len(batch)], *matrix))


def einsum_labels(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Each operand's labels and the result's. The axes under an ellipsis are numbered from -1."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(ranks):
        raise ArgumentError(f"{equation!r} has {len(terms)} terms for {len(ranks)} operands")

    def expanded(term: str, hidden: int) -> list[Hashable]:
        before, ellipsis, after = term.partition("...")
        if hidden < 0 or (hidden and not ellipsis) or not (before + after + "a").isalpha():
            raise ArgumentError(f"{equation!r} does not fit operands of the ranks {list(ranks)}")
        return [*before, *range(-hidden, 0), *after]

    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    labels: list[Labels] = [expanded(*pair) for pair in zip(terms, hidden, strict=True)]
    if not arrow:
        once = [letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1]
        output = "..." + "".join(sorted(once))
    result = expanded(output, max(hidden) if "..." in output else 0)
    known = {label for term in labels for label in term}
    if len(set(result)) < len(result) or not known.issuperset(result):
        raise ArgumentError(f"the result of {equation!r} repeats a label, or has one of its own")
    return labels, result
