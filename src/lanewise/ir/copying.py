"""Copies statements under new names, to inline a function or unroll a loop."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lanewise.ir.expressions import Expr, Var, intern
from lanewise.ir.memory import Buffer
from lanewise.ir.statements import Block, Statement
from lanewise.ir.traversal import (
    definitions_of,
    rewrite_statements,
    rewriter,
    walk,
    with_expressions,
)


def copy_block(block: Block, substitutions: Mapping[Any, Expr | Buffer]) -> Block:
    """Free names are replaced as given, and each name that the block defines by a fresh one."""
    names: dict[Any, Any] = dict(substitutions)
    for statement in walk(block):
        names.update({name: _fresh(name) for name in definitions_of(statement)})

    def rule(node: Expr) -> Expr:
        if isinstance(node.detail, Buffer) and node.detail in names:
            return intern(node.op, node.dtype, node.lanes, node.operands, names[node.detail])
        return node

    rewrite = rewriter(rule, {name: new for name, new in names.items() if isinstance(name, Var)})

    def rename(name: Any) -> Any:
        return tuple(map(rename, name)) if isinstance(name, tuple) else names.get(name, name)

    def copy(statement: Any) -> list[Statement]:
        fields = {
            field: getattr(statement, field) for field in (*statement.defines, *statement.targets)
        }
        renamed = {field: rename(name) for field, name in fields.items()}
        return [replace(with_expressions(statement, rewrite), **renamed)]

    return rewrite_statements(block, copy)


def _fresh(name: Var | Buffer) -> Var | Buffer:
    if isinstance(name, Buffer):
        return Buffer(name.name, name.dtype)
    return Var(name.name, name.dtype, name.lanes, mutable=not name.pure)
