"""Runs the IR slowly, checking every access. It defines what compiled code must do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from lanewise.ir import statements as s
from lanewise.ir.errors import BoundsError
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer, access_of
from lanewise.ir.nodes import constant_lanes, postorder
from lanewise.ir.operations import OPERATIONS, Lanes


class FlatArray(NamedTuple):
    """A flat array. Index 0 is at `origin`, so that negative strides can reach before it."""

    data: Lanes
    origin: int = 0
    written: Lanes | None = None  # For a temporary, whether each element has been stored.


def interpret(
    function: s.Function,
    arguments: Mapping[Var | Buffer, Any],
    call_back: Callable[[s.Callback, list[Any]], None] | None = None,
) -> None:
    """Run with a number for each scalar, and a `FlatArray` or a contiguous array for each buffer.

    `call_back` is given a callback's values, with a flat array for each address.
    """
    interpreter = IrInterpreter()
    interpreter.call_back = call_back
    for parameter in function.parameters:
        value = arguments[parameter]
        if isinstance(parameter, Var):
            interpreter.values[parameter] = np.array([value], parameter.dtype.numpy)
        else:
            memory = value if isinstance(value, FlatArray) else FlatArray(value.reshape(-1))
            interpreter.buffers[parameter] = memory
    with np.errstate(all="ignore"):
        interpreter.run(function.body)


def evaluate(node: Expr, variables: Mapping[Var, Any]) -> Lanes:
    """The lanes of an expression that reads no memory."""
    interpreter = IrInterpreter()
    for var, value in variables.items():
        interpreter.values[var] = np.array(value, var.dtype.numpy).reshape(var.lanes)
    with np.errstate(all="ignore"):
        return interpreter.evaluate(node)


class IrInterpreter:
    """Holds the variables and buffers of one run. Subclasses add kinds of statement or node."""

    def __init__(self) -> None:
        self.values: dict[Expr, Lanes] = {}
        self.buffers: dict[Buffer, FlatArray] = {}
        self.routines: dict[Var, s.Routine] = {}
        self.orders: dict[Expr, list[Expr]] = {}  # The nodes to compute for each root, in order.
        self.call_back: Callable[[s.Callback, list[Any]], None] | None = None

    def run(self, block: s.Block) -> None:
        for statement in block:
            self.execute(statement)

    def execute(self, statement: s.Statement) -> None:
        match statement:
            case s.Let(var, value) | s.Assign(var, value):
                self.values[var] = self.evaluate(value)
            case s.Store(buffer, index, value, active):
                lanes, memory = self.evaluate(value), self.buffers[buffer]
                limit = None if active is None else self.evaluate(active)
                mask, positions = self.locate(buffer, self.evaluate(index), value.lanes, limit)
                memory.data[positions] = lanes[mask]
                if memory.written is not None:
                    memory.written[positions] = True
            case s.Allocate(buffer, size):
                count = self.scalar(size)
                data = np.zeros(count, buffer.dtype.numpy)
                self.buffers[buffer] = FlatArray(data, 0, np.zeros(count, bool))
            case s.For(var, begin, end, step, body):
                for position in range(*map(self.scalar, (begin, end, step))):
                    self.values[var] = np.array([position], np.int64)
                    self.run(body)
            case s.While(condition, body):
                while self.scalar(condition):
                    self.run(body)
            case s.If(condition, then, otherwise):
                self.run(then if self.scalar(condition) else otherwise)
            case s.Parallel(begin, end, extent, _, body):
                # Uneven ranges, last first, expose a body that depends on how it is split.
                count = max(self.scalar(extent), 0)
                for low, high in reversed(list(pairwise(sorted({0, count // 3, count})))):
                    self.values[begin], self.values[end] = np.array([[low], [high]], np.int64)
                    self.run(body)
            case s.Routine():
                self.routines[statement.handle] = statement
            case s.Invoke(handle, arguments):
                routine, given = self.routines[handle], list(map(self.evaluate, arguments))
                self.values.update(zip(routine.parameters, given, strict=True))
                self.run(routine.body)
            case s.Constants(buffer, contents):
                self.buffers[buffer] = FlatArray(np.frombuffer(contents, buffer.dtype.numpy))
            case s.Check(condition, failure):
                if not self.scalar(condition):
                    raise failure.error()
            case s.Callback(_, _, values) if self.call_back:
                for value in values:
                    if value.op == "address":  # What Python writes is not tracked.
                        self.buffers[value.detail] = FlatArray(self.buffers[value.detail].data)
                self.call_back(statement, list(map(self.argument, values)))
            case s.Prefetch():
                pass
            case _:
                raise NotImplementedError(f"{type(statement).__name__} runs only in native code")

    def argument(self, node: Expr) -> Any:
        return (
            self.buffers[node.detail].data if node.op == "address" else self.evaluate(node).item()
        )

    def scalar(self, node: Expr) -> int:
        return int(self.evaluate(node)[0])

    def evaluate(self, root: Expr) -> Lanes:
        values = self.values
        if root not in self.orders:
            self.orders[root] = []
            for node in postorder([root]):
                if node.op in ("constant", "vector"):
                    values[node] = constant_lanes(node)
                elif node.op != "variable":
                    self.orders[root].append(node)
        for node in self.orders[root]:
            values[node] = self.compute(node, [values[operand] for operand in node.operands])
        return values[root]

    def compute(self, node: Expr, operands: list[Lanes]) -> Lanes:
        if node.op in OPERATIONS:
            return OPERATIONS[node.op].reference(*operands)
        match node.op:
            case "cast":
                return operands[0].astype(node.dtype.numpy)
            case "view":
                return operands[0].view(node.dtype.numpy)
            case "where":
                return np.where(operands[0], operands[1], operands[2])
            case "splat":
                return np.repeat(operands[0], node.lanes)
            case "shuffle":
                return np.concatenate(operands)[list(node.detail)]
            case "lookup":
                return operands[0].take(operands[1].astype(np.int64) % len(operands[0]))
            case "mask_bits":
                bits = sum(1 << lane for lane, holds in enumerate(operands[0]) if holds)
                return np.array([bits], np.uint64).view(np.int64)
            case "partition":
                return np.concatenate([operands[0][operands[1]], operands[0][~operands[1]][::-1]])
            case "byte_sums":
                return np.asarray(operands[0].reshape(-1, 8).sum(axis=1, dtype=np.uint64))
            case "dot_add":
                products = operands[1].astype(np.int32) * operands[2].astype(np.int32)
                return np.asarray(operands[0] + products.reshape(node.lanes, -1).sum(1, np.int32))
            case "load":
                return self.load(node)
        raise NotImplementedError(f"{node.op} runs only in native code")

    def load(self, node: Expr) -> Lanes:
        (index, active), memory = access_of(node), self.buffers[node.detail]
        limit = None if active is None else self.values[active]
        mask, positions = self.locate(node.detail, self.values[index], node.lanes, limit)
        if memory.written is not None and not memory.written[positions].all():
            raise RuntimeError(f"{node.detail.name!r} is read before it is written")
        result = np.zeros(node.lanes, node.dtype.numpy)
        result[mask] = memory.data[positions]
        return result

    def locate(
        self, buffer: Buffer, index: Lanes, lanes: int, active: Lanes | None
    ) -> tuple[Lanes | slice, Lanes]:
        """Which lanes take part in an access, and their places in memory."""
        memory = self.buffers[buffer]
        mask: Lanes | slice = slice(None)
        if active is not None:
            mask = active if active.dtype == bool else np.arange(lanes) < active
        positions = (index if len(index) == lanes else index + np.arange(lanes))[mask]
        for position in positions.tolist():
            if not 0 <= position + memory.origin < len(memory.data):
                raise BoundsError(
                    f"index {position} is outside {buffer.name!r}, of {len(memory.data)} elements"
                )
        return mask, positions + memory.origin
