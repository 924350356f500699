"""Proves that a plan treats the examples of a batch separately, so that a call can be split.

Each value is *shared* if it depends on neither the examples nor their number, has a `BatchedAxis`
if each of its elements belongs to one example and depends on no other, and is otherwise *mixed*.
Only primitives have rules, and a composite is judged by its definition. What is not proved is
mixed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

import numpy as np

from lanewise.frontends.models.affine_values import affine_form
from lanewise.frontends.models.base_plan import Batch
from lanewise.frontends.models.planning import ModelPlan
from lanewise.frontends.models.size_limits import TOO_LARGE
from lanewise.graph.definitions import as_list
from lanewise.graph.nodes import Graph, Node, Operation, Value, building, defined_symbols
from lanewise.graph.rewriting import subgraphs
from lanewise.ir.errors import Error
from lanewise.ir.sizes import (
    Atom,
    OpenSizeError,
    Shape,
    Size,
    exact_quotient,
    is_at_least,
    size_of,
    substitute,
    symbols_of,
)
from lanewise.ops.primitives.control import BRANCH, LOOP
from lanewise.ops.primitives.elementwise import ELEMENTWISE
from lanewise.ops.primitives.movement import GATHER, RESHAPE, SCATTER, VIEW, IndexMap, Move
from lanewise.ops.primitives.reductions import MATMUL, REDUCE, SCAN
from lanewise.ops.primitives.sources import COORDINATE, UNDEFINED


class BatchedAxis(NamedTuple):
    """Position `i` along the axis belongs to the example `i // run % examples`.

    A run is longer than 1 where a reshape has merged the batch with later axes, such as the heads.
    """

    axis: int
    run: Size | None  # None if the value is the same all along the axis, so that any run fits.


class Unbatched(Enum):
    shared = auto()
    mixed = auto()


Role: TypeAlias = BatchedAxis | Unbatched


def find_batches(plan: ModelPlan) -> list[Batch]:
    """One for each open size that is proved to count independent examples."""
    batches = []
    for symbols in _equal_symbols(plan):
        analysis = _Analysis(symbols)
        inputs = [analysis.uniform(shape) for shape in plan.shapes]
        if Unbatched.mixed in inputs:
            continue
        with np.errstate(all="ignore"):
            outputs = analysis.outputs_of(plan.graph, inputs)
        pairs = zip(plan.graph.outputs, outputs, strict=True)
        if all(analysis.can_be_joined(value, role) for value, role in pairs):
            batches.append(Batch(_axes(inputs), _axes(outputs)))
    return batches


def _axes(roles: Sequence[Role]) -> tuple[int | None, ...]:
    return tuple(role.axis if isinstance(role, BatchedAxis) else None for role in roles)


def _margins_of(graph: Graph) -> set[Size]:
    """The sizes that the graph assumes not to be negative."""
    return {assumption.margin for assumption in graph.assumptions}


def _equal_symbols(plan: ModelPlan) -> list[list[Atom]]:
    """Files often give each input's batch its own name, and the plan then assumes them equal."""
    margins = _margins_of(plan.graph)
    for node in plan.graph.nodes:
        if node.operation is BRANCH:  # One of its bodies runs, so what both assume must hold.
            then, otherwise = subgraphs(node)
            margins |= _margins_of(then) & _margins_of(otherwise)
    groups: list[list[Atom]] = []
    for symbol in plan.symbols:
        joined = [symbol]
        for group in list(groups):
            differences = (size_of(symbol) - size_of(other) for other in group)
            if any({difference, -difference} <= margins for difference in differences):
                groups.remove(group)
                joined = group + joined
        groups.append(joined)
    return groups


class _Analysis:
    def __init__(self, symbols: Sequence[Atom]) -> None:
        """All the `symbols` are the number of examples."""
        self._examples = size_of(symbols[0])
        self._renaming = dict.fromkeys(symbols, self._examples)
        self._rules: dict[Operation, Callable[[Node, list[Role]], Role]] = {
            ELEMENTWISE: _elementwise,
            UNDEFINED: lambda node, roles: self.uniform(node.results[0].shape),
            COORDINATE: self._coordinate,
            VIEW: self._view,
            RESHAPE: self._reshape,
            GATHER: _gather,
            SCATTER: self._scatter,
            REDUCE: lambda node, roles: _unless_along(node.attributes["axes"], roles[0]),
            SCAN: lambda node, roles: _unless_along([node.attributes["axis"]], roles[0]),
            MATMUL: _matmul,
        }
        self._composites: dict[object, list[Role]] = {}  # Identical layers are judged once.

    def uniform(self, shape: Shape) -> Role:
        """The role that the shape alone suggests, which is right for an input or a broadcast."""
        axes = [axis for axis, size in enumerate(shape) if self._mentions([size])]
        if len(axes) != 1:
            return Unbatched.mixed if axes else Unbatched.shared
        run = exact_quotient(self._renamed(shape[axes[0]]), self._examples)
        if run is None or self._mentions([run]):
            return Unbatched.mixed
        return BatchedAxis(axes[0], 1 if run == 1 else None)

    def can_be_joined(self, output: Value, role: Role) -> bool:
        """Whether concatenating the parts' results gives the whole call's."""
        if isinstance(role, BatchedAxis):
            return self._renamed(output.shape[role.axis]) == self._examples
        return role is Unbatched.shared

    def outputs_of(self, graph: Graph, inputs: Sequence[Role]) -> list[Role]:
        roles = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            results = self._results(node, [roles[operand] for operand in node.operands])
            if node.operation is GATHER and results == [Unbatched.mixed]:
                results = [self._gather_within_examples(node, roles) or Unbatched.mixed]
            if defined_symbols(node) and Unbatched.mixed in results:
                # Types can use the size that it sets without reading the node.
                return [Unbatched.mixed] * len(graph.outputs)
            for value, role in zip(node.results, results, strict=True):
                roles[value] = role if self._fits(value.shape, role) else Unbatched.mixed
        return [roles[output] for output in graph.outputs]

    def _results(self, node: Node, roles: list[Role]) -> list[Role]:
        all_mixed: list[Role] = [Unbatched.mixed] * len(node.results)
        if node.operation is BRANCH:
            return self._branch(node, roles) or all_mixed
        if node.operation is LOOP:
            return self._loop(node, roles) or all_mixed
        if Unbatched.mixed in roles or not node.results:
            return all_mixed
        if node.operation.decompose is not None:
            return self._composite(node, roles) or all_mixed
        if node.operation in self._rules:
            return [self._rules[node.operation](node, roles)]
        # A constant or a range remains, and neither has rows.
        return [Unbatched.shared] if {*roles} <= {Unbatched.shared} else all_mixed

    def _fits(self, shape: Shape, role: Role) -> bool:
        """Whether the shape has the number of examples where the role says, and nowhere else."""
        found = self.uniform(shape)
        if not isinstance(found, BatchedAxis) or not isinstance(role, BatchedAxis):
            return found == role
        if found.axis != role.axis:
            return False
        return exact_quotient(self._longest_run(shape, role), role.run or 1) is not None

    def _longest_run(self, shape: Shape, role: BatchedAxis) -> Size:
        return self._renamed(shape[role.axis]) // self._examples

    def _renamed(self, size: Size) -> Size:
        return substitute(size, self._renaming)

    def _mentions(self, sizes: Iterable[Size]) -> bool:
        return not symbols_of(sizes).isdisjoint(self._renaming)

    def _composite(self, node: Node, roles: list[Role]) -> list[Role] | None:
        types = [operand.type for operand in node.operands]
        key = (node.operation, *types, *roles, *node.attributes.items())
        if key not in self._composites:
            assert node.operation.decompose is not None
            try:
                with building() as body:
                    results = node.operation.decompose(*map(body.input, types), **node.attributes)
            except (OpenSizeError, Error):
                return None
            body.outputs = as_list(results)
            self._composites[key] = self.outputs_of(body, roles)
        return self._composites[key]

    def _body(self, body: Graph, roles: Sequence[Role]) -> list[Role]:
        """A call that breaks an assumption gets another plan, and a body's cannot be foreseen."""
        for assumption in body.assumptions:
            margin = self._renamed(assumption.margin)
            if assumption.message != TOO_LARGE and self._mentions([margin]):
                some = dict.fromkeys(self._renaming, self._examples + 1)
                if not is_at_least(substitute(margin, some), 0):
                    return [Unbatched.mixed] * len(body.outputs)
        return self.outputs_of(body, roles)

    def _branch(self, node: Node, roles: list[Role]) -> list[Role] | None:
        if roles[0] is not Unbatched.shared:
            return None
        then, otherwise = (self._body(body, roles[1:]) for body in subgraphs(node))
        return [_agreed(pair) for pair in zip(then, otherwise, strict=True)]

    def _loop(self, node: Node, roles: list[Role]) -> list[Role] | None:
        """The condition must stay shared, and each carried value must keep its role."""
        before = roles[: 1 + len(node.results)]
        after = self._body(node.attributes["body"], roles[1:])
        return before[1:] if before[0] is Unbatched.shared and after == before else None

    def _coordinate(self, node: Node, roles: list[Role]) -> Role:
        role = self.uniform(node.results[0].shape)
        steps = node.attributes["steps"]
        counts_rows = isinstance(role, BatchedAxis) and steps[role.axis] != 0
        is_mixed = counts_rows or self._mentions([node.attributes["start"], *steps])
        return Unbatched.mixed if is_mixed else role

    def _view(self, node: Node, roles: list[Role]) -> Role:
        array, window = node.operands[0].shape, node.results[0].shape
        return self._through(node.attributes["index"], array, window, roles[0])

    def _through(self, index: IndexMap, array: Shape, window: Shape, role: Role) -> Role:
        """The role of a window on an array. It must take the array's rows whole and in order."""
        distances = [move.distance for moves in index.moves for move in moves]
        if self._mentions([*index.starts, *distances]):
            return Unbatched.mixed
        if not isinstance(role, BatchedAxis):
            broadcast = self.uniform(window)
            is_slice = isinstance(broadcast, BatchedAxis) and index.moves[broadcast.axis]
            return Unbatched.mixed if is_slice else broadcast
        moving = [
            axis
            for axis, moves in enumerate(index.moves)
            if any(move.axis == role.axis for move in moves)
        ]
        if len(moving) != 1 or index.moves[moving[0]] != (Move(role.axis),):
            return Unbatched.mixed
        is_whole = self._renamed(window[moving[0]]) == self._renamed(array[role.axis])
        return (
            BatchedAxis(moving[0], role.run)
            if is_whole and not index.starts[role.axis]
            else Unbatched.mixed
        )

    def _reshape(self, node: Node, roles: list[Role]) -> Role:
        (role,) = roles
        before = node.operands[0].shape
        after = node.results[0].shape
        if not isinstance(role, BatchedAxis):
            return role
        found = self.uniform(after)
        if not isinstance(found, BatchedAxis):
            return Unbatched.mixed
        # The distance in memory from one example to the next does not change.
        stride = (role.run or self._longest_run(before, role)) * math.prod(before[role.axis + 1 :])
        run = exact_quotient(stride, math.prod(after[found.axis + 1 :]))
        return Unbatched.mixed if run is None else BatchedAxis(found.axis, run)

    def _scatter(self, node: Node, roles: list[Role]) -> Role:
        base, patch = (operand.shape for operand in node.operands[:2])
        written = self._through(node.attributes["index"], base, patch, roles[0])
        agreed = _agreed([written, *roles[1:]])
        if isinstance(agreed, BatchedAxis) and isinstance(roles[0], BatchedAxis):
            return _unless_along(node.attributes["axes"], BatchedAxis(roles[0].axis, agreed.run))
        # With rows in the patch alone, every example would write to the same elements.
        return Unbatched.shared if agreed is Unbatched.shared else Unbatched.mixed

    def _gather_within_examples(
        self, node: Node, roles: Mapping[Value, Role]
    ) -> BatchedAxis | None:
        """The role of a gather along the batch in which each example reads only its own rows.

        Exporters read an attention mask so, with the index `example * length + position`.
        """
        table, first, *others = node.operands
        view = table.comes_from(VIEW)
        form = affine_form(first)
        result = self.uniform(first.shape)
        if not (view and form and isinstance(result, BatchedAxis) and result.run == 1):
            return None
        array, index = view.operands[0], view.attributes["index"]
        role = roles[array]
        if not isinstance(role, BatchedAxis) or role.run is None:
            return None
        if role.run != self._longest_run(array.shape, role):
            return None
        # Along the result's batch, the table must only repeat.
        batch_axis = 1 + len(others) + result.axis
        window = tuple(1 if axis == batch_axis else size for axis, size in enumerate(table.shape))
        seen = self._through(index, array.shape, window, role)
        if (
            index.moves[batch_axis]
            or seen != BatchedAxis(0, role.run)
            or not self._fits(window, seen)
        ):
            return None
        steps = {axis: step for axis, step in enumerate(form.steps) if axis != result.axis}
        last = form.start + sum(step * (first.shape[axis] - 1) for axis, step in steps.items())
        margins = [form.start, *steps.values(), role.run - 1 - last]
        stays_inside = all(is_at_least(margin, 0) for margin in margins)
        if not stays_inside or self._mentions(margins) or form.steps[result.axis] != role.run:
            return None
        are_separate = all(self._is_per_example(other, roles[other], result) for other in others)
        return result if are_separate else None

    def _is_per_example(self, index: Value, role: Role, rows: BatchedAxis) -> bool:
        """Whether an index depends on no other example. One that was stacked has lost its role."""
        if (form := affine_form(index)) is None:
            return role == rows
        return form.steps[rows.axis] == 0 and not self._mentions([form.start, *form.steps])


def _agreed(roles: Sequence[Role]) -> Role:
    """The role that they all have, or else mixed. A run of None agrees with any run."""
    distinct = set(roles)
    for role in roles:
        if isinstance(role, BatchedAxis) and role.run is not None:
            distinct.discard(BatchedAxis(role.axis, None))
    return distinct.pop() if len(distinct) == 1 else Unbatched.mixed


def _unless_along(axes: Iterable[int], role: Role) -> Role:
    return Unbatched.mixed if isinstance(role, BatchedAxis) and role.axis in axes else role


def _elementwise(node: Node, roles: list[Role]) -> Role:
    """A scalar operand is shared, since no mixed one gets here."""
    arrays = [role for operand, role in zip(node.operands, roles, strict=True) if operand.ndim]
    return _agreed(arrays) if arrays else Unbatched.shared


def _gather(node: Node, roles: list[Role]) -> Role:
    table, *indices = roles
    if isinstance(table, BatchedAxis):
        if table.axis < len(indices):
            return Unbatched.mixed
        table = table._replace(axis=table.axis - len(indices))
    return _agreed([table, *indices])


def _matmul(node: Node, roles: list[Role]) -> Role:
    left, right = roles
    rows, columns = node.results[0].ndim - 2, node.results[0].ndim - 1
    if isinstance(left, BatchedAxis) and left.axis == rows and right is Unbatched.shared:
        return left
    if isinstance(right, BatchedAxis) and right.axis == columns and left is Unbatched.shared:
        return right
    return _unless_along([rows, columns], _agreed(roles))
