"""Decides which values are stored, from all that reads them. The rest fuse into their readers.

It goes from the outputs back to the inputs. A value that would be computed in one *context*, which
is one kernel reading it through one chain of views, is fused. One that has several is stored.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from lanewise.graph.nodes import Graph, Node, Value
from lanewise.ir.sizes import Size, estimate
from lanewise.ops.maps.plan import LONGEST_UNROLLED
from lanewise.ops.primitives.control import CHECK
from lanewise.ops.primitives.elementwise import ELEMENTWISE, cost_of, function_of
from lanewise.ops.primitives.movement import GATHER, RESHAPE, SCATTER, VIEW
from lanewise.ops.primitives.reductions import MATMUL, REDUCE
from lanewise.ops.primitives.sources import COORDINATE

_CHEAP = 4  # An operation that costs no more is computed again, if that saves storing it.
FOREVER = math.inf


class Need(IntEnum):
    """What a reader can fuse."""

    anything = 0
    strided = 1  # Arithmetic on strided reads, as a tuned kernel's prologue is.
    memory = 2  # Nothing but a view.


@dataclass
class _Usage:
    contexts: set[Hashable] = field(default_factory=set)
    need: Need = Need.anything
    is_repeated: bool = False  # A broadcast would compute each element several times.
    is_duplicated: bool = False  # Cheap work that reads it is already done once for each context.
    last_read: float = -1  # The position of the last node whose kernel reads it.

    def add(self, other: _Usage) -> None:
        if len(self.contexts) < 2:  # Only whether there are several matters.
            self.contexts |= other.contexts
        self.need = max(self.need, other.need)
        self.is_repeated |= other.is_repeated
        self.is_duplicated |= other.is_duplicated
        self.last_read = max(self.last_read, other.last_read)


def cost_of_node(node: Node) -> int:
    if node.operation is not ELEMENTWISE:
        return _CHEAP
    dtypes = tuple([operand.dtype for operand in node.operands])
    return cost_of(node.attributes["function"], dtypes, node.attributes.get("dtype"))


def is_unrolled(node: Node) -> bool:
    """A reduction of a few elements is arithmetic on slices, and so needs no kernel of its own."""
    if node.operation is not REDUCE:
        return False
    count = math.prod(node.operands[0].shape[axis] for axis in node.attributes["axes"])
    return count in range(LONGEST_UNROLLED + 1)


def is_box(node: Node) -> bool:
    """Whether a scatter replaces one block of neighbouring elements, which guards can select."""
    moves = node.attributes["index"].moves
    moving = [step for size, step in zip(node.operands[1].shape, moves, strict=True) if size != 1]
    are_steps = all(len(step) == 1 and step[0].distance == 1 for step in moving)
    is_plain = len(node.operands) == 2 and node.attributes["combine"] is None
    return is_plain and are_steps and len({step[0].axis for step in moving}) == len(moving)


class Readers:
    def __init__(self, graph: Graph, orders: Sequence[Sequence[int] | None]) -> None:
        """`orders` are those that the outputs should have in memory."""
        self.stored: set[Value] = set()
        self.orders: dict[Value, Sequence[int]] = {}
        self._usages: dict[Value, _Usage] = defaultdict(_Usage)
        self._paths: dict[Hashable, int] = {}
        self._counts = Counter(operand for node in graph.nodes for operand in set(node.operands))
        for output, order in zip(graph.outputs, orders, strict=True):
            self._usages[output].add(_Usage({None}, Need.anything, last_read=FOREVER))
            is_computed = output.node is not None and output.node.operation not in (VIEW, RESHAPE)
            # Arithmetic that replaces an input is computed as it is written there, with no copy.
            is_written_back = order is None and len(orders) == 1 and function_of(output) is not None
            if is_computed and not is_written_back:
                self._usages[output].need = Need.memory
            if order is not None:
                self.orders[output] = order
        for position in reversed(range(len(graph.nodes))):
            self._visit(graph.nodes[position], position)

    def last_read(self, value: Value) -> float:
        return self._usages[value].last_read

    def _visit(self, node: Node, position: int) -> None:
        operation = node.operation
        if operation in (VIEW, RESHAPE):
            self._read_through_view(node)
        elif operation in (ELEMENTWISE, GATHER, SCATTER, COORDINATE) or is_unrolled(node):
            (result,) = node.results
            usage = self._usages[result]
            if self._is_stored(node, usage):
                self.stored.add(result)
                usage = _Usage({node}, last_read=position)
            self._read_by_formula(node, usage)
        else:
            for number, operand in enumerate(node.operands):
                need = Need.anything if operation is CHECK else Need.strided
                # A product reads each element many times, but widens its weights as it packs them.
                if operation is MATMUL and not (number and _is_cast(operand)):
                    need = Need.memory
                if hasattr(node.attributes.get("options"), "accepts"):
                    need = Need.memory
                    self.orders.setdefault(operand, range(operand.ndim))
                self._usages[operand].add(_Usage({(node, number)}, need, last_read=position))

    def _through(self, usage: _Usage, node: Node) -> _Usage:
        """A reader's usage, as it is seen on the other side of a change of indices."""
        paths = {
            self._paths.setdefault((context, node), len(self._paths)) for context in usage.contexts
        }
        return _Usage({*paths}, usage.need, usage.is_repeated, usage.is_duplicated, usage.last_read)

    def _read_through_view(self, node: Node) -> None:
        (operand,) = node.operands
        (result,) = node.results
        usage = self._through(self._usages[result], node)
        usage.is_repeated |= _grows(operand.size, result.size)
        if node.operation is RESHAPE:
            self.orders.setdefault(operand, range(operand.ndim))
        elif result in self.orders and (order := _order_under(node, self.orders[result])):
            self.orders.setdefault(operand, order)
        self._usages[operand].add(usage)

    def _is_stored(self, node: Node, usage: _Usage) -> bool:
        is_arithmetic = node.operation in (ELEMENTWISE, REDUCE)
        if usage.need is Need.memory or (usage.need is Need.strided and not is_arithmetic):
            return True
        if node.operation is COORDINATE:
            return False
        if node.operation is SCATTER and not is_box(node):
            return True
        is_cheap = node.operation is ELEMENTWISE and cost_of_node(node) <= _CHEAP
        # One cheap step may be repeated for each element of a broadcast, but not a chain of them.
        is_chained = any(operand.shape and function_of(operand) for operand in node.operands)
        if usage.is_repeated and (is_chained or not is_cheap):
            return True
        if len(usage.contexts) < 2:
            return False
        return usage.is_duplicated or not (is_cheap and self._is_worth_repeating(node))

    def _is_worth_repeating(self, node: Node) -> bool:
        """As `x - mean` is, where `x` is in memory anyway: storing it would save no reading."""
        streamed = [operand for operand in node.operands if not _is_broadcast(operand)]
        if len(set(streamed)) > 1:
            return False
        return all(operand.node is None or self._counts[operand] > 1 for operand in streamed)

    def _read_by_formula(self, node: Node, usage: _Usage) -> None:
        (result,) = node.results
        operation = node.operation
        for number, operand in enumerate(node.operands):
            if operation is REDUCE or (operation is SCATTER and number):
                seen = self._through(usage, node)
            else:
                seen = _Usage(usage.contexts, usage.need, usage.is_repeated, False, usage.last_read)
            seen.is_duplicated = len(usage.contexts) > 1
            if node.attributes.get("reads_memory"):
                seen.need = Need.memory
            seen.is_repeated |= bool(result.shape) and not operand.shape
            if operation is GATHER and not number:
                seen.need = Need.memory
            if operation is SCATTER and not number and result in self.stored:
                if result in self.orders:
                    self.orders.setdefault(operand, self.orders[result])
                if operand.comes_from(SCATTER):  # The whole chain then works on one array.
                    seen.need = Need.memory
            self._usages[operand].add(seen)


def _order_under(view: Node, order: Sequence[int]) -> list[int] | None:
    """The order of an array's axes that gives a view of it this order, if the view says one."""
    moves, shape = view.attributes["index"].moves, view.operands[0].shape
    moving = list(dict.fromkeys(move.axis for axis in order for move in moves[axis]))
    if any(size != 1 and axis not in moving for axis, size in enumerate(shape)):
        return None
    ordered = iter(moving)
    return [next(ordered) if axis in moving else axis for axis in range(len(shape))]


def _grows(before: Size, after: Size) -> bool:
    return estimate(after) > estimate(before)


def _is_broadcast(value: Value) -> bool:
    view = value.comes_from(VIEW)
    return not value.shape or (view is not None and _grows(view.operands[0].size, value.size))


def _is_cast(value: Value) -> bool:
    view = value.comes_from(VIEW)
    source = view.operands[0] if view else value
    node = source.comes_from(ELEMENTWISE)
    return node is not None and node.attributes["function"] == "cast"
