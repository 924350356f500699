"""Stages that are written in the kernel language, or that call a Python function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lanewise.codegen.targets import TARGETS, Target
from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr
from lanewise.ir.memory import address
from lanewise.ir.statements import ArrayArgument, Callback, Function, Statement
from lanewise.ir.traversal import rewrite_statements, written_buffers
from lanewise.kernel.arrays import Array
from lanewise.kernel.definition import Definition
from lanewise.kernel.trace import buffer_parameter, emit, tracing
from lanewise.te.tensors import Operation, Tensor, sizes_of
from lanewise.te.values import ScalarValue


class ExternOp(Operation):
    """`trace` gives a function of a buffer for each of `arguments`, then for each output."""

    def __init__(
        self,
        name: str,
        results: Iterable[tuple[Sequence[Expr], DType]],
        arguments: Sequence[Tensor],
        trace: Callable[[Target], Function],
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
        *,
        trusted: bool = False,
    ) -> None:
        """A `trusted` one is lanewise's own, and gets no bounds checks."""
        super().__init__(name, results, arguments, tag, attrs)
        self.arguments, self.trace, self.trusted = list(arguments), trace, trusted


def extern(
    shape: Any,
    inputs: Sequence[Tensor],
    fcompute: Callable[..., Any],
    name: str = "extern",
    dtype: Any = None,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """A stage that fills whole tensors: one, or a list if `shape` is a list of shapes.

    `fcompute(ins, outs)` is traced in the kernel language. It may instead be a kernel from
    `lanewise.kernel.define`, which takes the inputs and then the outputs.
    """
    several = isinstance(shape, tuple | list) and len(shape) and isinstance(shape[0], tuple | list)
    shapes = [sizes_of(given, name) for given in (shape if several else [shape])]
    inputs = list(inputs)
    if not all(isinstance(tensor, Tensor) for tensor in inputs):
        raise ProgramError(f"the inputs of {name!r} are {inputs}, but must all be tensors")
    if dtype is None and len({tensor.dtype for tensor in inputs}) != 1:
        raise ProgramError(f"{name!r} needs a dtype, since its inputs do not have just one")
    given = inputs[0].dtype if dtype is None else dtype
    dtypes = list(
        map(as_dtype, given if isinstance(given, tuple | list) else [given] * len(shapes))
    )
    if len(dtypes) != len(shapes):
        raise ProgramError(f"{name!r} has {len(shapes)} shapes, but {len(dtypes)} dtypes")
    results = list(zip(shapes, dtypes, strict=True))

    # It is traced now, while its closure is as the user meant, for each width that it asks about.
    functions: dict[int, Function] = {}
    for width in sorted({target.vector_bytes for target in TARGETS}):
        functions[width], asked = _trace(name, inputs, results, fcompute, width)
        if not asked:
            break
    op = ExternOp(
        name,
        results,
        inputs,
        lambda target: functions.get(target.vector_bytes, functions[16]),
        tag,
        attrs,
    )
    return op.output(0) if len(results) == 1 else op.outputs


def _trace(
    name: str,
    inputs: list[Tensor],
    results: list[tuple[tuple[Expr, ...], DType]],
    fcompute: Callable[..., Any],
    vector_bytes: int,
) -> tuple[Function, bool]:
    """The stage's function at one vector width, and whether it depends on that width."""
    with tracing(vector_bytes) as trace:
        ins = [
            Array(buffer_parameter(tensor.name, tensor.dtype, tensor.sizes)) for tensor in inputs
        ]
        outs = [Array(buffer_parameter(name, dtype, sizes)) for sizes, dtype in results]
        result = fcompute(*ins, *outs) if isinstance(fcompute, Definition) else fcompute(ins, outs)
        if isinstance(result, Callback):
            emit(result)
        elif result is not None:
            raise ProgramError(
                f"the function of {name!r} must store its results, or return call_packed(...)"
            )
    outputs = {array.buffer for array in outs}

    def mark_outputs(statement: Statement) -> list[Statement]:
        if not isinstance(statement, Callback):
            return [statement]
        buffers = (value.detail for value in statement.values if value.op == "address")
        arguments = [
            argument._replace(written=next(buffers) in outputs)
            if isinstance(argument, ArrayArgument)
            else argument
            for argument in statement.arguments
        ]
        return [replace(statement, arguments=tuple(arguments))]

    body = rewrite_statements(trace.body, mark_outputs)
    written = written_buffers(body)
    if not outputs <= written or any(array.buffer in written for array in ins):
        raise ProgramError(f"{name!r} must write each of its outputs, and none of its inputs")
    return replace(trace.function(name), body=body), trace.asked_width


def call_packed(name: str, *arguments: Any) -> Callback:
    """For an extern stage to return: a call of the Python function registered under `name`."""
    kinds: list[object] = []
    values: list[Expr] = []
    for argument in arguments:
        if isinstance(argument, Array):
            kinds.append(ArrayArgument(len(argument.shape), written=False))
            values += [address(argument.buffer), *argument.shape]
        elif isinstance(argument, ScalarValue | Expr):
            kinds.append(...)
            values.append(argument.node if isinstance(argument, ScalarValue) else argument)
        elif isinstance(argument, Tensor):
            raise ProgramError(
                f"pass the function's own `ins` and `outs`, not the tensor {argument.name!r}"
            )
        else:
            kinds.append(argument)
    return Callback(str(name), tuple(kinds), tuple(values))
