"""Graphs, and the way that they are built: by calling operations inside `building`.

A graph is in static single assignment form, and its nodes are in an order that can run. Calling an
operation twice with the same operands gives the same values, so common work is shared from the
start. A pass never changes a graph, but builds another.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lanewise.graph.types import Element, TensorType
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Atom, Shape, Size, is_at_least


@dataclass(eq=False)
class Operation:
    """A kind of node. `infer` and `evaluate` take the operands, and the attributes by name."""

    name: str
    infer: Callable[..., Sequence[TensorType]]  # From the operands' types.
    evaluate: Callable[..., Sequence[Any]] | None = None  # On NumPy arrays, as a reference.
    decompose: Callable[..., Any] | None = None  # A composite's definition. Primitives have none.
    has_effect: bool = False  # It runs even if nothing reads its results.
    implementations: dict[str, Callable[..., Any]] = field(default_factory=dict)

    def __call__(self, *operands: Value, **attributes: Any) -> tuple[Value, ...]:
        return current_graph().add(self, operands, attributes)

    def __repr__(self) -> str:
        return self.name


class Node:
    __slots__ = ("attributes", "label", "operands", "operation", "results")

    def __init__(
        self,
        operation: Operation,
        operands: tuple[Value, ...],
        attributes: Mapping[str, Any],
        types: Sequence[TensorType],
        label: str,
    ) -> None:
        """`label` is the user's own name for what this node came from."""
        self.operation, self.operands, self.attributes = operation, operands, attributes
        self.results = tuple([Value(type_, self) for type_ in types])
        self.label = label


# `ops.primitives.elementwise` supplies this, so that the graph need not know any operation.
python_operators: dict[str, Callable[..., Value]] = {}


def _operator(name: str, *, is_reflected: bool = False) -> Callable[..., Value]:
    def method(*operands: Value | float) -> Value:
        return python_operators[name](*(operands[::-1] if is_reflected else operands))

    return method


class Value:
    """A tensor in a graph. Python's operators add elementwise nodes, but `==` is identity."""

    __slots__ = ("dtype", "node", "shape", "type")
    __array_ufunc__ = None

    def __init__(self, type_: TensorType, node: Node | None = None) -> None:
        """An input has no node."""
        self.type, self.node = type_, node
        self.shape: Shape = type_.shape
        self.dtype: Element = type_.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return self.type.size

    def comes_from(self, operation: Operation) -> Node | None:
        return self.node if self.node is not None and self.node.operation is operation else None

    def __repr__(self) -> str:
        return f"<{self.node.operation if self.node else 'input'}: {self.type}>"

    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", is_reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", is_reflected=True)
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __neg__, __invert__, __abs__ = _operator("negative"), _operator("invert"), _operator("absolute")


class Assumption(NamedTuple):
    """A fact about open sizes that a graph relies on. Each call checks it."""

    margin: Size  # It must not be negative.
    message: str
    label: str


class Graph:
    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.outputs: list[Value] = []
        # Each with the number of nodes that come before it.
        self.assumptions: dict[Assumption, int] = {}
        self.label = ""  # New nodes take it.
        self._known: dict[object, Node] = {}

    def input(self, type_: TensorType) -> Value:
        self.inputs.append(Value(type_))
        return self.inputs[-1]

    def add(
        self,
        operation: Operation,
        operands: tuple[Value, ...],
        attributes: Mapping[str, Any],
        types: Sequence[TensorType] | None = None,
    ) -> tuple[Value, ...]:
        key = (operation, operands, *attributes.items())
        node = self._known.get(key)
        if node is None:
            if types is None:
                types = operation.infer(*[operand.type for operand in operands], **attributes)
            node = self._known[key] = Node(operation, operands, attributes, types, self.label)
            self.nodes.append(node)
        return node.results

    def assume(self, assumption: Assumption) -> None:
        self.assumptions.setdefault(assumption, len(self.nodes))

    def __str__(self) -> str:
        from lanewise.graph.printer import graph_text

        return graph_text(self)


_current: ContextVar[Graph] = ContextVar("graph")


@contextmanager
def building() -> Iterator[Graph]:
    graph = Graph()
    token = _current.set(graph)
    try:
        yield graph
    finally:
        _current.reset(token)


def current_graph() -> Graph:
    return _current.get()


def require_at_least(size: Size, least: Size, message: str) -> None:
    """Raise now if the sizes are fixed and fail, and otherwise leave the check to each call."""
    if is_at_least(size, least):
        return
    if is_at_least(least, size + 1):
        raise ArgumentError(message)
    graph = current_graph()
    graph.assume(Assumption(size - least, message, graph.label))


def require_equal(first: Size, second: Size, message: str) -> None:
    if first != second:
        require_at_least(first, second, message)
        require_at_least(second, first, message)


def defined_symbols(node: Node) -> tuple[Atom, ...]:
    """The sizes that depend on data, and that this node sets when it runs."""
    symbols: tuple[Atom, ...] = node.attributes.get("defines", ())
    return symbols
