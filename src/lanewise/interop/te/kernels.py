"""Computes a schedule's derived stages with the kernels that a model would get.

In `relu(dense(x, w))`, only `relu` reads the product, so the two become one graph, and one extern
stage that runs `relu` in the matmul's epilogue. The kernels are inlined, so they can be exported.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise import te
from lanewise.codegen.targets import Target
from lanewise.driver.inlining import BufferOffset, inline_launch
from lanewise.graph.nodes import Graph, Value, building
from lanewise.interop.te.derivations import derivation_of, type_of
from lanewise.ir.memory import Buffer
from lanewise.ir.sizes import OpenSizeError, symbols_of
from lanewise.ir.statements import Function
from lanewise.ir.traversal import producers_first
from lanewise.kernel.trace import buffer_parameter, emit, tracing
from lanewise.ops.geometry import dense_strides
from lanewise.ops.primitives.reductions import MATMUL, REDUCE, SCAN
from lanewise.ops.stages import Symbols
from lanewise.runtime.executable import Assume, Executable, Home, KernelCall, Memory, Operand
from lanewise.runtime.host import host_target
from lanewise.te.tensors import operations_behind
from lanewise.transforms.interface import Argument, Output
from lanewise.transforms.pipeline import compile_graph


class _Group(NamedTuple):
    """Derived tensors that are compiled together. Only the last is stored."""

    graph: Graph
    inputs: list[te.Tensor]
    symbols: Symbols

    @property
    def has_tuned_kernel(self) -> bool:
        """Views and arithmetic alone stay computes, which their readers can inline."""
        operations = (node.operation for node in self.graph.nodes)
        return any(
            operation.decompose or operation in (MATMUL, REDUCE, SCAN) for operation in operations
        )

    def compile(self, target: Target) -> Executable:
        shapes = [value.shape for value in self.graph.inputs]
        arguments = [Argument(number, dense_strides(shape)) for number, shape in enumerate(shapes)]
        open_sizes = symbols_of([size for shape in shapes for size in shape])
        symbols = sorted(open_sizes, key=lambda symbol: symbol.serial)
        return compile_graph(self.graph, arguments, [Output()], target, symbols)


def use_graph_kernels(schedule: te.Schedule) -> te.Schedule:
    """Replaces derived stages with extern stages that run the graph compiler's kernels.

    A group is left as it is if its kernels need a constant where it has a symbolic size.
    """
    readers: dict[te.Tensor, set[te.Operation]] = defaultdict(set)
    for stage in _outer_stages(schedule):
        for tensor in _operands(stage.op):
            readers[tensor].add(stage.op)
    fusible = {
        tensor
        for tensor, ops in readers.items()
        if derivation_of(tensor.op) and len(ops) == 1 and not schedule[tensor].is_output
    }
    # Producers are replaced too, since `build` may be given one as an argument.
    for stage in _outer_stages(schedule):
        if derivation_of(stage.op):
            result = stage.op.output(0)
            group = _group(result, fusible)
            if group.has_tuned_kernel and _can_plan(group):
                schedule.redefine(stage, _extern(group, result))
    return schedule


def _operands(op: te.Operation) -> Sequence[te.Tensor]:
    """The tensors that an operation reads, skipping the stages inside a derived operator."""
    derivation = derivation_of(op)
    return derivation.operands if derivation else op.input_tensors


def _outer_stages(schedule: te.Schedule) -> list[te.Stage]:
    """The stages that are not inside a derived operator, producers first.

    An operand that its operator never reads has no stage, so one is added here for an extern stage
    to take.
    """

    def producers(stage: te.Stage) -> list[te.Stage]:
        unread = [
            operand.op for operand in _operands(stage.op) if operand.op not in schedule.stage_map
        ]
        for op in operations_behind(unread):
            schedule.stage_map.setdefault(op, te.Stage(op))
        return [schedule[tensor] for tensor in _operands(stage.op)]

    return producers_first((schedule[op] for op in schedule.outputs), producers)


def _group(result: te.Tensor, fusible: Collection[te.Tensor]) -> _Group:
    def fused_operands(tensor: te.Tensor) -> Sequence[te.Tensor]:
        return _operands(tensor.op) if tensor is result or tensor in fusible else ()

    symbols, inputs = Symbols(), []
    values: dict[te.Tensor, Value] = {}
    with building() as graph:
        for tensor in producers_first([result], fused_operands):
            derivation = derivation_of(tensor.op)
            if derivation and (tensor is result or tensor in fusible):
                values[tensor] = derivation.function(
                    *(values[operand] for operand in derivation.operands)
                )
            else:
                inputs.append(tensor)
                values[tensor] = graph.input(type_of(tensor, symbols))
    graph.outputs = [values[result]]
    return _Group(graph, inputs, symbols)


def _can_plan(group: _Group) -> bool:
    if not any(symbols_of(value.shape) for value in group.graph.inputs):
        return True
    try:
        group.compile(host_target())
    except OpenSizeError:
        return False
    return True


def _extern(group: _Group, result: te.Tensor) -> te.ExternOp:
    def trace(target: Target) -> Function:
        executable = group.compile(target)
        with tracing(target.vector_bytes, target.group) as traced:
            buffers = [
                buffer_parameter(array.name, array.dtype) for array in (*group.inputs, result)
            ]
            _inline(executable, buffers, group.symbols)
        return traced.function(result.name)

    types = [(result.sizes, result.dtype)]
    return te.ExternOp(result.name, types, group.inputs, trace, result.op.tag, trusted=True)


def _inline(executable: Executable, parameters: Sequence[Buffer], symbols: Symbols) -> None:
    """The parameters are the arguments, and then the result."""
    buffers: dict[Memory, Buffer] = {executable.results[0].memory: parameters[-1]}

    def locate(operand: Operand) -> BufferOffset:
        memory, width = operand.memory, operand.memory.dtype.bytes
        if memory.home is Home.argument:
            buffers[memory] = parameters[memory.number]
        elif memory not in buffers and memory.home is Home.constant:
            buffers[memory] = k.constants(memory.data.ravel("K").view(memory.dtype.numpy)).buffer
        elif memory not in buffers:
            length = symbols.expression(memory.nbytes // width)
            buffers[memory] = k.allocate(memory.dtype, length, "temporary").buffer
        return BufferOffset(buffers[memory], symbols.expression(operand.offset // width))

    for step in executable.steps:
        if isinstance(step, Assume):
            k.check(symbols.expression(step.margin) >= 0, step.message)
            continue
        assert isinstance(step, KernelCall), "a derived operator has no control flow"
        places = list(map(locate, step.operands))
        for launch in step.launches:
            with k.when(symbols.expression(launch.condition) > 0):
                emit(*inline_launch(symbols.resolved(launch), places, executable.target))
