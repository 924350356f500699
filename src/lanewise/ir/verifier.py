"""Checks what the expression constructors cannot: scopes, and the types of statements."""

from __future__ import annotations

from lanewise.ir import statements as s
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer
from lanewise.ir.traversal import blocks_of, definitions_of, expressions_of, free_names, uses_of


def verify(function: s.Function) -> None:
    _verify_block(function.body, set(function.parameters), set())


def _verify_block(block: s.Block, outer: set[Var | Buffer], verified: set[Expr]) -> None:
    """`outer` has the names in scope, and `verified` the nodes whose names were found in it."""
    scope, verified = set(outer), set(verified)
    for statement in block:
        for name in uses_of(statement, verified):
            if name not in scope:
                raise ProgramError(
                    f"{name.name!r} is used outside the block that defines it: to carry a value "
                    "out of a loop or a when(), set a Variable that is made before it"
                )
        _verify_statement(statement)
        defined = definitions_of(statement)
        for name in defined:
            if name in scope:
                raise ProgramError(f"{name.name!r} is defined twice")
        for inner in blocks_of(statement):
            _verify_block(inner, scope.union(defined), verified)
        if not statement.blocks:
            scope.update(defined)


def _verify_statement(statement: s.Statement) -> None:
    match statement:
        case s.Let(var, value):
            _expect(f"the value of {var.name!r}", var.dtype, var.lanes, value)
        case s.Assign(var, value):
            if var.pure:
                raise ProgramError(f"{var.name!r} is assigned, but is not mutable")
            _expect(f"the value of {var.name!r}", var.dtype, var.lanes, value)
        case s.Store(buffer, index, value, active):
            _expect(f"a value stored in {buffer.name!r}", buffer.dtype, value.lanes, value)
            _expect("an index", INDEX, value.lanes if index.lanes > 1 else 1, index)
            if active is not None and active.dtype is DType.bool:
                _expect("a mask", DType.bool, value.lanes, active)
            elif active is not None:
                _expect("a count of lanes", INDEX, 1, active)
        case s.For(var, begin, end, step):
            _expect("a loop's bound", INDEX, 1, var, begin, end, step)
            if step.op == "constant" and step.detail <= 0:
                raise ProgramError(f"a loop's step is {step.detail}, but must be positive")
        case s.While(condition) if not isinstance(condition, Var):
            raise ProgramError("a while loop's condition must be a variable")
        case s.While(condition) | s.If(condition) | s.Check(condition):
            _expect("a condition", DType.bool, 1, condition)
        case s.Parallel(body=body) | s.Routine(body=body) | s.Grid(body=body):
            _expect("a parallel loop's size", INDEX, 1, *expressions_of(statement))
            for name in free_names(body):
                if isinstance(name, Var) and not name.pure:
                    raise ProgramError(
                        f"threads would share the variable {name.name!r}: read it before the "
                        "parallel loop, or give each iteration its own element of an array"
                    )
        case s.Allocate(_, value) | s.Attach(_, value) | s.Prefetch(_, value) | s.Return(value):
            _expect("a size or an address", INDEX, 1, value)


def _expect(role: str, dtype: DType, lanes: int, *values: Expr) -> None:
    for value in values:
        if value.dtype is not dtype or value.lanes != lanes:
            wanted = Var(role, dtype, lanes).type
            raise ProgramError(f"{role} is {value.type}, but must be {wanted}")
