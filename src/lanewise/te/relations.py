"""How splits and fuses relate a stage's loops to its own axes. Here every axis counts from 0."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from lanewise.ir.expressions import Expr, constant, is_constant
from lanewise.te.axes import Axis

Indices: TypeAlias = dict[Axis, Expr]


class Split(NamedTuple):
    parent: Axis
    outer: Axis
    inner: Axis
    amount: int
    counts_parts: bool  # Whether `amount` is the extent of the outer axis, not the inner.


class Fuse(NamedTuple):
    parts: tuple[Axis, ...]
    fused: Axis


Relation: TypeAlias = Split | Fuse


def extents_of(
    relations: Sequence[Relation], roots: Mapping[Axis, Expr], simplify: Callable[[Expr], Expr]
) -> Indices:
    """The extent of every axis, from those of the roots."""
    extents = dict(roots)
    for relation in relations:
        if isinstance(relation, Fuse):
            extents[relation.fused] = constant(1)
            for part in relation.parts:
                extents[relation.fused] = simplify(extents[relation.fused] * extents[part])
            continue
        whole, count = extents[relation.parent], relation.amount
        if whole.op == "constant":
            count = max(min(count, whole.detail), 1)
        other = simplify((whole + (count - 1)) // count)
        if relation.counts_parts:
            extents[relation.outer], extents[relation.inner] = constant(count), other
        else:
            extents[relation.outer], extents[relation.inner] = other, constant(count)
    return extents


def toward_roots(
    relations: Sequence[Relation], extents: Indices, leaves: Indices
) -> tuple[Indices, Indices]:
    """The index on every axis, from those on the loops, and the guard of each split axis."""
    indices, guards = dict(leaves), {}
    for relation in reversed(relations):
        if isinstance(relation, Fuse):
            rest = indices[relation.fused]
            for part in reversed(relation.parts[1:]):
                indices[part], rest = rest % extents[part], rest // extents[part]
            indices.update(dict.fromkeys(relation.parts[:1], rest))
        else:
            parent, outer, inner = relation.parent, relation.outer, relation.inner
            indices[parent] = indices[outer] * extents[inner] + indices[inner]
            guards[parent] = indices[parent] < extents[parent]
    alone = {axis: constant(0) for axis, extent in extents.items() if is_constant(extent, 1)}
    return indices | alone, guards


def toward_leaves(relations: Sequence[Relation], extents: Indices, roots: Indices) -> Indices:
    """The index on every axis, from the indices on the stage's original axes."""
    indices = dict(roots)
    for relation in relations:
        if isinstance(relation, Fuse):
            indices[relation.fused] = constant(0)
            for part in relation.parts:
                indices[relation.fused] = indices[relation.fused] * extents[part] + indices[part]
        elif relation.parent in indices:
            whole, size = indices[relation.parent], extents[relation.inner]
            indices[relation.outer], indices[relation.inner] = whole // size, whole % size
    return indices
