"""Walking and rewriting the IR. Expressions may be deep, so nothing recurses on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import is_
from typing import Any, TypeVar

from lanewise.ir.expressions import Expr, Var, apply, intern, splat, where
from lanewise.ir.memory import Buffer, load
from lanewise.ir.nodes import postorder
from lanewise.ir.operations import OPERATIONS
from lanewise.ir.statements import ArrayArgument, Block, Callback, Statement, Store
from lanewise.ir.vectors import shuffle

Node = TypeVar("Node")


def rebuild(node: Expr, operands: Sequence[Expr]) -> Expr:
    """`node` over other operands, folded again."""
    if all(map(is_, operands, node.operands)):
        return node
    if node.op in OPERATIONS:
        return apply(node.op, *operands)
    match node.op:
        case "cast":
            return operands[0].astype(node.dtype)
        case "view":
            return operands[0].view(node.dtype)
        case "where":
            return where(*operands)
        case "splat":
            return splat(operands[0], node.lanes)
        case "shuffle":
            return shuffle(operands, node.detail)
        case "load":
            return load(node.detail, operands[0], node.lanes, *operands[1:])
    return intern(node.op, node.dtype, node.lanes, tuple(operands), node.detail)


def rewriter(
    rule: Callable[[Expr], Expr] = lambda node: node, done: Mapping[Any, Expr] | None = None
) -> Callable[[Expr], Expr]:
    """A function that applies `rule` bottom-up, once a node. `done` gives results in advance."""
    results: dict[Expr, Expr] = dict(done or {})

    def rewrite(root: Expr) -> Expr:
        for node in postorder([root], results):
            results[node] = rule(rebuild(node, [results[operand] for operand in node.operands]))
        return results[root]

    return rewrite


def expressions_of(statement: Statement) -> list[Expr]:
    """The expressions of a statement itself, without those of its blocks."""
    found: list[Expr] = []
    for field in statement.reads:
        value = getattr(statement, field)
        if value is not None:
            found.extend(value if isinstance(value, tuple) else [value])
    return found


def blocks_of(statement: Statement) -> list[Block]:
    return [getattr(statement, field) for field in statement.blocks]


def definitions_of(statement: Statement) -> list[Var | Buffer]:
    """The variables and buffers that a statement itself defines."""
    found: list[Var | Buffer] = []
    for field in statement.defines:
        value = getattr(statement, field)
        found.extend(value if isinstance(value, tuple) else [value])
    return found


def with_expressions(statement: Any, change: Callable[[Expr], Expr]) -> Any:
    """A copy of a statement with its expressions changed, but not those of its blocks."""
    fields = {}
    for field in statement.reads:
        value = getattr(statement, field)
        if value is not None:
            fields[field] = tuple(map(change, value)) if isinstance(value, tuple) else change(value)
    return replace(statement, **fields)


def with_blocks(statement: Any, change: Callable[[Block], Block]) -> Any:
    """A copy of a statement with each of its blocks changed."""
    fields = {field: change(getattr(statement, field)) for field in statement.blocks}
    return replace(statement, **fields) if fields else statement


def walk(block: Block) -> Iterator[Statement]:
    """Every statement, outer before inner."""
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def rewrite_statements(block: Block, rule: Callable[[Statement], Iterable[Statement]]) -> Block:
    """Replace each statement, inner before outer, by those that `rule` gives."""
    return tuple(
        result
        for statement in block
        for result in rule(with_blocks(statement, lambda inner: rewrite_statements(inner, rule)))
    )


def rewrite_expressions(block: Block, change: Callable[[Expr], Expr]) -> Block:
    return rewrite_statements(block, lambda statement: [with_expressions(statement, change)])


def uses_of(statement: Statement, visited: set[Expr]) -> Iterator[Var | Buffer]:
    """The variables and buffers that a statement itself mentions.

    Statements share large expressions, so it skips the `visited` nodes, and adds the others.
    """
    yield from (getattr(statement, field) for field in statement.targets)
    for node in postorder(expressions_of(statement), visited):
        visited.add(node)
        if isinstance(node, Var):
            yield node
        elif isinstance(node.detail, Buffer):
            yield node.detail


def free_names(block: Block) -> list[Var | Buffer]:
    """What a block uses and does not define, in order of first use."""
    statements, visited = list(walk(block)), set[Expr]()
    defined = {name for statement in statements for name in definitions_of(statement)}
    used = dict.fromkeys(name for statement in statements for name in uses_of(statement, visited))
    return [name for name in used if name not in defined]


def written_buffers(block: Block) -> set[Buffer]:
    """The buffers that a block stores to, or gives to a Python function to write."""
    written = set()
    for statement in walk(block):
        if isinstance(statement, Store):
            written.add(statement.buffer)
        elif isinstance(statement, Callback):
            kinds = [
                argument for argument in statement.arguments if isinstance(argument, ArrayArgument)
            ]
            buffers = [value.detail for value in statement.values if value.op == "address"]
            written.update(
                buffer for buffer, kind in zip(buffers, kinds, strict=True) if kind.written
            )
    return written


def substitute(root: Expr, values: Mapping[Any, Expr]) -> Expr:
    return rewriter(done=values)(root)


def variables_of(*roots: Expr) -> list[Var]:
    return [node for node in postorder(roots) if isinstance(node, Var)]


def shift_accesses(block: Block, offsets: Mapping[Buffer, Expr]) -> Block:
    """Add to the index of every access to some buffers."""

    def shifted(node: Expr) -> Expr:
        if node.op != "load" or node.detail not in offsets:
            return node
        return load(
            node.detail, node.operands[0] + offsets[node.detail], node.lanes, *node.operands[1:]
        )

    def rule(statement: Statement) -> list[Statement]:
        if isinstance(statement, Store) and statement.buffer in offsets:
            return [replace(statement, index=statement.index + offsets[statement.buffer])]
        return [statement]

    if not offsets:
        return block
    return rewrite_statements(rewrite_expressions(block, rewriter(shifted)), rule)


def substituted(block: Block, values: dict[Var, Expr]) -> Block:
    """A block with these values in place of the variables. `substitute` takes an expression."""
    return rewrite_expressions(block, rewriter(done=values))


def producers_first(roots: Iterable[Node], inputs: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Everything that the roots depend on. Chains may be long, so it does not recurse."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            done[node] = None
        elif node not in done:
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(list(inputs(node))))
    return list(done)
