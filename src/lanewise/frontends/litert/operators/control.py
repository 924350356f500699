"""Subgraphs and variables. A body in the graph is closed, so the state goes in and out of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.frontends.litert.registry import translates
from lanewise.frontends.litert.scope import Item, OperatorCall, values
from lanewise.frontends.litert.variables import Handle, handle_for, names_used
from lanewise.frontends.models.guesses import current_guesses
from lanewise.frontends.models.operands import known_sizes, scalar
from lanewise.frontends.models.source import ModelError
from lanewise.graph.nodes import Value
from lanewise.graph.types import BOOL
from lanewise.ops.primitives.control import branch, while_loop
from lanewise.ops.primitives.elementwise import cast


def _state_names(call: OperatorCall, operands: Sequence[Item]) -> list[str]:
    """Of the variables that the operator's subgraphs can reach."""
    context = call.scope.context
    if not context.variables:
        return []
    names = names_used(context.file, call.operator.subgraphs)
    names.update(item.name for item in operands if isinstance(item, Handle))
    return sorted(names & context.variables.keys())


def _passed(items: Sequence[Item]) -> list[Value]:
    """Constants and handles need no passing, so a body sees them for what they are."""
    return list(dict.fromkeys(item for item in items if isinstance(item, Value)))


def _inside(items: Sequence[Item], inputs: Sequence[Value]) -> list[Item]:
    """The items, as a body sees them that has these inputs for those that are passed."""
    inner = dict(zip(_passed(items), inputs, strict=True))
    current_guesses().outer.update({value: outer for outer, value in inner.items()})
    return [inner[item] if isinstance(item, Value) else item for item in items]


def _flag(condition: Item) -> Value:
    return cast(scalar(values([condition])[0], "condition"), BOOL)


@translates("IF", uses_scope=True)
def choose(
    condition: Item,
    *operands: Item,
    call: OperatorCall,
    then_subgraph_index: int,
    else_subgraph_index: int,
) -> tuple[Item, ...]:
    scope, flag = call.scope, _flag(condition)
    if known := known_sizes(values([condition])[0]):
        taken = then_subgraph_index if known[0] else else_subgraph_index
        return tuple(scope.inline(taken, operands, scope.state))
    names = _state_names(call, operands)
    count = len(call.operator.outputs)
    outer = [*operands, *map(scope.variable, names)]

    def body(index: int) -> Callable[..., list[Value]]:
        def trace(*inputs: Value) -> list[Value]:
            inner = _inside(outer, inputs)
            state = dict(zip(names, inner[len(operands) :], strict=True))
            results = scope.inline(index, inner[: len(operands)], state)
            if len(results) != count:
                raise ModelError(f"a branch gives {len(results)} outputs, and not {count}")
            return values([*results, *(state[name] for name in names)])

        return trace

    results = branch(flag, body(then_subgraph_index), body(else_subgraph_index), *_passed(outer))
    scope.state.update(zip(names, results[count:], strict=True))
    return tuple(results[:count])


@translates("WHILE", uses_scope=True)
def repeat(
    *operands: Item, call: OperatorCall, cond_subgraph_index: int, body_subgraph_index: int
) -> tuple[Item, ...]:
    """Every operand goes round LiteRT's loop, weights included. Only those that change do here."""
    scope = call.scope
    names = _state_names(call, operands)
    subgraph = scope.context.file.subgraphs[body_subgraph_index]
    if not len(operands) == len(subgraph.inputs) == len(subgraph.outputs):
        raise ModelError(
            f"its body has {len(subgraph.inputs)} inputs and {len(subgraph.outputs)} outputs, "
            f"which do not fit its {len(operands)} operands"
        )
    pairs = enumerate(zip(subgraph.inputs, subgraph.outputs, strict=True))
    changing = [position for position, (before, after) in pairs if before != after]
    fixed = {position: item for position, item in enumerate(operands) if position not in changing}

    def continues(items: Sequence[Item], state: dict[str, Item]) -> Value:
        (condition,) = scope.inline(cond_subgraph_index, items, state)
        return _flag(condition)

    def merged(changed: Sequence[Item], unchanged: Sequence[Item]) -> list[Item]:
        by_position = dict(zip([*changing, *fixed], [*changed, *unchanged], strict=True))
        return [by_position[position] for position in range(len(operands))]

    starts = continues(operands, scope.state)
    carried = values([*(operands[position] for position in changing), *map(scope.variable, names)])

    def body(*inputs: Value) -> list[Value]:
        current_guesses().outer.update(zip(inputs, carried, strict=False))
        state: dict[str, Item] = dict(zip(names, inputs[len(changing) :], strict=False))
        unchanged = _inside(list(fixed.values()), inputs[len(carried) :])
        items = merged(inputs[: len(changing)], unchanged)
        results = scope.inline(body_subgraph_index, items, state)
        condition = continues(results, state)
        return [
            condition,
            *values([*(results[position] for position in changing), *map(state.get, names)]),
        ]

    last = while_loop(starts, body, carried, *_passed(list(fixed.values())))
    scope.state.update(zip(names, last[len(changing) :], strict=True))
    return tuple(merged(last[: len(changing)], list(fixed.values())))


@translates("STABLEHLO_COMPOSITE", uses_scope=True)
def composite(
    *operands: Item, call: OperatorCall, decomposition_subgraph_index: int
) -> tuple[Item, ...]:
    return tuple(call.scope.inline(decomposition_subgraph_index, operands, call.scope.state))


@translates("CALL_ONCE", uses_scope=True)
def initialise(*, call: OperatorCall, init_subgraph_index: int) -> tuple[()]:
    """It gives variables their first values, so it leaves those that already have one."""
    initial: dict[str, Item] = {}
    call.scope.inline(init_subgraph_index, [], initial)
    for name, item in initial.items():
        call.scope.state.setdefault(name, item)
    return ()


@translates("VAR_HANDLE", uses_scope=True)
def variable_handle(*, call: OperatorCall) -> Handle:
    return handle_for(call.operator.options)


@translates("READ_VARIABLE", uses_scope=True)
def read_variable(handle: Handle, *, call: OperatorCall) -> Item:
    return call.scope.variable(handle.name)


@translates("ASSIGN_VARIABLE", uses_scope=True)
def assign_variable(handle: Handle, item: Item, *, call: OperatorCall) -> tuple[()]:
    old, new = values([call.scope.variable(handle.name), item])
    if old.dtype != new.dtype:
        raise ModelError(
            f"the variable {handle.name!r} is of {old.dtype}, but is given {new.dtype}"
        )
    call.scope.state[handle.name] = item
    return ()
