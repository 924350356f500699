"""Tensor intrinsics: a small computation, and the kernels that carry it out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lanewise.codegen.targets import TARGETS
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.statements import Block, Callback, Grid, Parallel
from lanewise.ir.traversal import rewriter, variables_of, walk, written_buffers
from lanewise.kernel.definition import Definition
from lanewise.kernel.trace import tracing
from lanewise.passes.check_bounds import check_bounds
from lanewise.te.axes import AxisVar
from lanewise.te.computes import ComputeOp
from lanewise.te.intrinsic_trials import Declaration, Role, check_kernel
from lanewise.te.reads import ALWAYS, reads_in
from lanewise.te.tensors import PlaceholderOp, Tensor
from lanewise.te.tiles import IntrinsicTile
from lanewise.te.values import Symbol


class TensorIntrin:
    """What `Stage.tensorize` puts in place of loops. `decl_tensor_intrin` makes one.

    `kernels` has the statements of each kernel, by the width of the target's vectors in bytes.
    """

    def __init__(self, declaration: Declaration, kernels: dict[Role, dict[int, Block]]) -> None:
        self.name, self.declaration, self.kernels = declaration.name, declaration, kernels
        self._checked: set[tuple[int | None, ...]] = set()

    def __repr__(self) -> str:
        return f"TensorIntrin({self.name!r})"

    def check(self, sizes: Mapping[Var, Expr]) -> None:
        """Refuse kernels that do not compute what is declared, at these sizes."""
        known = {var: size.detail for var, size in sizes.items() if size.op == "constant"}
        key = tuple(map(known.get, self.declaration.sizes))
        if key not in self._checked:
            for role, traces in self.kernels.items():
                for body in traces.values():
                    check_kernel(self.declaration, role, body, known)
            self._checked.add(key)


def decl_tensor_intrin(
    op: Any,
    fcompute: Any,
    name: str = "tensor_intrin",
    binds: Any = None,
    scalar_params: Sequence[Any] | None = None,
    default_buffer_params: Any = None,
) -> TensorIntrin:
    """Declare that a kernel computes `op`, a compute that reads only placeholders.

    Args:
        fcompute: A kernel from `lanewise.kernel.define`, which takes `op.input_tensors`, the
            outputs and the scalars; or a function of `(ins, outs)`, or `(ins, outs, scalars)`,
            in the kernel language. For a reduction it may be a tuple `(body, reset, update)`
            of those, with None for any that is missing. A `reset` kernel takes no inputs.
        binds: Has no effect, since a kernel takes tiles of any offset and row stride.
        scalar_params: The `te.var`s in `op` that stand for any value that is fixed over a tile.
        default_buffer_params: Has no effect, like `binds`.
    """
    op = op.op if isinstance(op, Tensor) else op
    if not isinstance(op, ComputeOp):
        raise ProgramError(f"the intrinsic {name!r} must be declared by a compute, not {op!r}")
    declaration = _declare(str(name), op, list(scalar_params or ()))
    given = list(fcompute) if isinstance(fcompute, tuple | list) else [fcompute]
    functions = {
        role: kernel for role, kernel in zip(Role, given, strict=False) if kernel is not None
    }
    is_usable = Role.body in functions or Role.update in functions
    if len(given) not in (1, 3) or not is_usable or not all(map(callable, functions.values())):
        declaration.refuse("it needs a kernel, or (body, reset, update) with a body or an update")
    if op.reduction is None and set(functions) != {Role.body}:
        declaration.refuse("it is not a reduction, so has no reset or update")
    kernels = {role: _traces(declaration, role, kernel) for role, kernel in functions.items()}
    intrinsic = TensorIntrin(declaration, kernels)
    if not declaration.sizes:
        intrinsic.check({})
    return intrinsic


def _declare(name: str, op: ComputeOp, scalar_params: list[Any]) -> Declaration:
    if not all(isinstance(scalar, Symbol) for scalar in scalar_params):
        raise ProgramError(f"the scalars of the intrinsic {name!r} must come from te.var")
    # A stage may use the same te.var, so the declaration gets variables that nothing else has.
    scalars = [Var(scalar.name, scalar.dtype) for scalar in scalar_params]
    renamed: dict[Expr, Expr] = {}
    for given, scalar in zip(scalar_params, scalars, strict=True):
        renamed[given.variable] = scalar.astype(given.variable.dtype)
        renamed[given.node] = scalar
    inputs = list(map(IntrinsicTile, op.input_tensors))
    op = op.map(rewriter(done=renamed))
    extents = [axis.domain.size for axis in (*op.axis, *op.reduce_axis)]
    sizes = list(dict.fromkeys(size for size in extents if isinstance(size, Var)))
    declaration = Declaration(
        name, op, inputs, list(map(IntrinsicTile, op.outputs)), sizes, scalars
    )

    if not all(isinstance(tensor.op, PlaceholderOp) for tensor in op.input_tensors):
        declaration.refuse("its compute may read only placeholders")
    if any(reads_in(node.operands[1:]) for node in reads_in(op.expressions)):
        declaration.refuse("its indices must not depend on data")
    shapes = [*extents, *(size for tensor in op.input_tensors for size in tensor.sizes)]
    allowed = {*sizes, *scalars}
    if op.reduction is not None:
        ends = [end for domain in op.reduction.domains for end in domain]
        varies = reads_in(ends) or any(isinstance(var, AxisVar) for var in variables_of(*ends))
        if op.reduction.condition is not ALWAYS or varies:
            declaration.refuse("its reduction must cover a fixed range, with no `where`")
        allowed.update(op.reduction.combiner.left, op.reduction.combiner.right)
    for var in variables_of(*shapes, *op.expressions):
        if var not in allowed and not isinstance(var, AxisVar):
            declaration.refuse(
                f"{var.name!r} must be the extent of one of its axes, or among its scalar_params"
            )
    return declaration


def _traces(declaration: Declaration, role: Role, kernel: Callable[..., Any]) -> dict[int, Block]:
    """A kernel's statements at each vector width that it depends on.

    It is traced now, not when it is built, since the variables of its closure may change.
    """
    inputs, outputs, scalars = declaration.inputs, declaration.outputs, declaration.scalars
    traces: dict[int, Block] = {}
    for width in sorted({target.vector_bytes for target in TARGETS}):
        with tracing(width) as trace:
            if isinstance(kernel, Definition):
                _call_definition(declaration, role, kernel)
            elif kernel(inputs, outputs, *([scalars] if scalars else [])) is not None:
                declaration.refuse(f"its {role} must store its results, and return nothing")
        if any(isinstance(statement, Parallel | Grid | Callback) for statement in walk(trace.body)):
            declaration.refuse(f"its {role} runs on one thread, so cannot hold a parallel loop")
        if not written_buffers(trace.body).isdisjoint(tile.buffer for tile in inputs):
            declaration.refuse(f"its {role} writes to an input")
        traces[width] = check_bounds(trace.body)
        if not trace.asked_width:
            break
    return traces


def _call_definition(declaration: Declaration, role: Role, kernel: Definition) -> None:
    tiles = [*([] if role is Role.reset else declaration.inputs), *declaration.outputs]
    try:
        kernel(*tiles, *declaration.scalars)
    except TypeError as error:
        arguments = [repr(tile.tensor) for tile in tiles]
        arguments += [scalar.name for scalar in declaration.scalars]
        declaration.refuse(f"its {role} is given {', '.join(arguments)}: {error}")
