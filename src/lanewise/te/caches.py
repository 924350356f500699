"""The operations behind `cache_read`, `cache_write` and `rfactor`. No stage is changed here."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from operator import and_

from lanewise.ir.expressions import Expr, constant, maximum
from lanewise.ir.nodes import postorder
from lanewise.ir.ranges import Ranges
from lanewise.ir.simplify import simplifier
from lanewise.ir.traversal import rewriter
from lanewise.te.axes import Axis, AxisVar, Domain, spatial_axis
from lanewise.te.computes import ComputeOp
from lanewise.te.reads import ALWAYS, guarded, read
from lanewise.te.reassociation import Rearrangement, keeps_order, rearranged
from lanewise.te.relations import Fuse, Indices, Relation, extents_of, toward_leaves, toward_roots
from lanewise.te.stages import Stage
from lanewise.te.tensors import Tensor


def copy_of(tensor: Tensor, name: str) -> ComputeOp:
    axes = [spatial_axis(f"ax{number}", size) for number, size in enumerate(tensor.sizes)]
    return ComputeOp(name, axes, [read(tensor, [axis.variable for axis in axes])])


def redirected(op: ComputeOp, source: Tensor, cache: Tensor) -> ComputeOp:
    """`op` with its reads of `source` going to `cache`."""

    def rule(node: Expr) -> Expr:
        if node.op == "read" and node.detail is source:
            return read(cache, node.operands[1:], node.operands[0])
        return node

    return op.map(rewriter(rule))


def write_cache(stage: Stage, op: ComputeOp, name: str) -> tuple[ComputeOp, ComputeOp]:
    """The cache, which does the work, and the operation that copies it to the result.

    The cache has a dimension for each of the stage's spatial loops.
    """
    relations = _relations(stage, "spatial")
    extents = extents_of(relations, {axis: axis.domain.size for axis in op.axis}, _simplifier(op))
    leaves = [leaf for leaf in stage.leaf_iter_vars if leaf.role == "spatial"]
    axes = [spatial_axis(f"{leaf.name}.c", extents[leaf]) for leaf in leaves]
    roots, guards = toward_roots(relations, extents, _variables(leaves, axes))
    exists = _all(guards.values(), axes, op)
    moved = op.map(rewriter(done={axis.variable: roots[axis] for axis in op.axis}))
    moved = moved.map(functools.partial(guarded, condition=exists))
    cache = ComputeOp(name, axes, moved.values, moved.reduction, tag=op.tag, attrs=op.attrs)
    places = toward_leaves(relations, extents, _variables(op.axis, op.axis))
    copies = [read(tensor, [places[leaf] for leaf in leaves]) for tensor in cache.outputs]
    return cache, ComputeOp(op.name, op.axis, copies)


def factored(stage: Stage, op: ComputeOp, axis: Axis, position: int) -> tuple[ComputeOp, ComputeOp]:
    """A compute with a partial result for each index on `axis`, and one that combines those."""
    if op.reduction is None or axis.role != "reduction":
        stage.refuse(f"{axis.name!r} is not a reduction axis, so cannot be factored")
    op = _factorable(stage, op, axis)
    assert op.reduction is not None
    reduction, relations, simplify = op.reduction, _relations(stage, "reduction"), _simplifier(op)
    domains = dict(zip(reduction.axes, reduction.domains, strict=True))
    sizes = {root: simplify(maximum(domain.size, 0)) for root, domain in domains.items()}
    extents = extents_of(relations, sizes, simplify)
    if any(isinstance(node, AxisVar) or node.op == "read" for node in postorder([extents[axis]])):
        stage.refuse(
            f"the extent of {axis.name!r} varies, so it cannot be factored: split it by a factor"
        )

    others = [
        leaf for leaf in stage.leaf_iter_vars if leaf.role == "reduction" and leaf is not axis
    ]
    axes = [spatial_axis(old.name, old.domain.size) for old in op.axis]
    rename = rewriter(
        done={old.variable: new.variable for old, new in zip(op.axis, axes, strict=True)}
    )
    partial = spatial_axis(axis.name, extents[axis])
    remaining = [
        Axis(leaf.name, "reduction", Domain(constant(0), rename(extents[leaf]))) for leaf in others
    ]
    indices, guards = toward_roots(
        relations, extents, _variables([axis, *others], [partial, *remaining])
    )
    place = rewriter(
        done={root.variable: domain.begin + indices[root] for root, domain in domains.items()}
    )
    exists = _all(map(rename, guards.values()), [partial, *remaining], op)
    axes.insert(position, partial)
    parts = ComputeOp(
        f"{op.name}.rf",
        axes,
        [guarded(rename(place(value)), exists) for value in op.values],
        reduction._replace(
            axes=tuple(remaining),
            domains=tuple(kept.domain for kept in remaining),
            condition=exists & guarded(rename(place(reduction.condition)), exists),
            initial=reduction.combiner.identity,
        ),
    )

    last = Axis(f"{axis.name}.v", "reduction", Domain(constant(0), extents[axis]))
    element = [part_axis.variable for part_axis in (*op.axis[:position], last, *op.axis[position:])]
    whole = reduction._replace(axes=(last,), domains=(last.domain,), condition=ALWAYS)
    return parts, ComputeOp(
        op.name, op.axis, [read(part, element) for part in parts.outputs], whole
    )


def _factorable(stage: Stage, op: ComputeOp, axis: Axis) -> ComputeOp:
    """`op` with a reducer that gives the same results once `axis` is factored out."""
    in_any_order = rearranged(op, Rearrangement.arbitrary)
    if in_any_order is not None:
        return in_any_order
    in_runs = rearranged(op, Rearrangement.consecutive)
    if in_runs is None:
        stage.refuse(
            "its reducer is not associative, or its identity changes a result, "
            "so it cannot be factored"
        )
    outermost = next(leaf for leaf in stage.leaf_iter_vars if leaf.role == "reduction")
    if axis is not outermost or not keeps_order(stage):
        stage.refuse(
            "its reducer is not commutative, so only its outermost reduction loop can be factored, "
            "with the loops in their first order"
        )
    return in_runs


def _relations(stage: Stage, role: str) -> list[Relation]:
    return [
        relation
        for relation in stage.relations
        if (relation.fused if isinstance(relation, Fuse) else relation.parent).role == role
    ]


def _variables(keys: Iterable[Axis], axes: Iterable[Axis]) -> Indices:
    return {key: axis.variable for key, axis in zip(keys, axes, strict=True)}


def _simplifier(op: ComputeOp, axes: Iterable[Axis] = ()) -> Callable[[Expr], Expr]:
    sizes = [size for tensor in (*op.input_tensors, *op.outputs) for size in tensor.sizes]
    loops = {axis.variable: (axis.domain.begin, axis.domain.last) for axis in (*op.axis, *axes)}
    return simplifier(Ranges(sizes, loops))


def _all(conditions: Iterable[Expr], axes: Iterable[Axis], op: ComputeOp) -> Expr:
    return functools.reduce(and_, map(_simplifier(op, axes), conditions), ALWAYS)
