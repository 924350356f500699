"""Translates a graph of primitives into tensor expressions.

A value becomes a function from an index to an element, so views and arithmetic vanish into their
readers. Three things get a stage: a reduction, a scan, and work that a view would repeat, such as a
convolution's padding. A reduction takes the shape in which it is finally read. So a convolution,
which is defined as a matrix product between reshapes, comes out as its usual loop nest.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise import te
from lanewise.graph.nodes import Graph, Node, Value
from lanewise.graph.types import part_dtype
from lanewise.interop.te.indices import (
    Digit,
    Index,
    flattened,
    index_of,
    is_permutation,
    under_reshape,
    under_view,
)
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, as_index, maximum, minimum, where
from lanewise.ir.sizes import Shape, Size
from lanewise.ops.primitives.elementwise import function_of, on_elements
from lanewise.ops.primitives.movement import SCATTER, VIEW, IndexMap
from lanewise.ops.stages import Symbols
from lanewise.te.reads import ALWAYS, guarded, read
from lanewise.te.reducers import Reducer
from lanewise.te.values import as_position, from_position

_REDUCERS = {
    "sum": te.sum,
    "product": Reducer(lambda x, y: x * y, lambda dtype: te.const(1, dtype), "prod"),
    "max": te.max,
    "min": te.min,
}


class SummedAxis(NamedTuple):
    """One of the axes that were flattened into a matrix product's depth."""

    name: str
    size: int | te.ScalarValue
    place: int  # Among the stage's reduction axes.


class Naming(NamedTuple):
    name: str  # Of the last stage. The others have it as a prefix.
    tag: str = "injective"
    summed: Sequence[SummedAxis] = ()  # In row-major order. By default the depth is one axis.


class _Elements(NamedTuple):
    element: Callable[[Index], te.ScalarValue]
    is_reduction: bool = False  # Its element can then only be the whole body of a stage.


def as_computes(
    graph: Graph, tensors: Sequence[te.Tensor], symbols: Symbols, naming: Naming
) -> te.Tensor:
    """The graph's one output, where the tensors are its inputs."""
    translation = _Translation(graph, symbols, naming)
    for value, tensor in zip(graph.inputs, tensors, strict=True):
        translation.elements[value] = translation.reader(tensor, range(tensor.ndim))
    for node in graph.nodes:
        translation.add(node)
    (output,) = graph.outputs
    is_reduction = translation.elements[output].is_reduction
    tag = "comm_reduce" if is_reduction and naming.tag == "injective" else naming.tag
    return translation.stage(output, range(output.ndim), naming.name, tag)


class _Translation:
    """Has a method for each primitive, such as `_view`, which `add` finds by its name."""

    def __init__(self, graph: Graph, symbols: Symbols, naming: Naming) -> None:
        self.symbols, self.naming = symbols, naming
        self.elements: dict[Value, _Elements] = {}
        self.stored: set[Value] = set()
        self.readers = Counter(operand for node in graph.nodes for operand in node.operands)
        self.names = Counter[str]()

    def add(self, node: Node) -> None:
        rule = getattr(self, f"_{node.operation.name}", None)
        if rule is None:
            raise ProgramError(
                f"{self.naming.name} needs {node.operation.name}, which has no tensor expression"
            )
        (result,) = node.results
        self.elements[result] = rule(result, *node.operands, **node.attributes)
        if self.elements[result].is_reduction and self.readers[result] > 1:
            self.store(result)

    def name_for(self, role: str) -> str:
        self.names[role] += 1
        number = self.names[role]
        return f"{self.naming.name}_{role}{number if number > 1 else ''}"

    def extents(self, shape: Shape) -> list[int | te.ScalarValue]:
        return [from_position(self.symbols.expression(size)) for size in shape]

    def reader(self, tensor: te.Tensor, order: Sequence[int]) -> _Elements:
        """`order` gives the value's axis for each of the tensor's."""
        return _Elements(
            lambda index: te.ScalarValue(
                read(tensor, [flattened(index[axis], self.symbols) for axis in order])
            )
        )

    def stage(self, value: Value, order: Sequence[int], name: str, tag: str) -> te.Tensor:
        def body(*axes: te.Axis) -> te.ScalarValue:
            positions = [axes[order.index(axis)].variable for axis in range(value.ndim)]
            return self.elements[value].element(index_of(positions, value.shape))

        extents = self.extents(tuple(value.shape[axis] for axis in order))
        tensor: te.Tensor = te.compute(extents, body, name, tag)
        return tensor

    def store(self, value: Value) -> None:
        if value in self.stored:
            return
        order: Sequence[int] = range(value.ndim)
        if self.elements[value].is_reduction:
            role, tag = "red", "comm_reduce"
        elif scatter := value.comes_from(SCATTER):
            role, tag, order = "pad", "pad", _memory_order(scatter.operands[1])
        else:
            role, tag = "factor", ""
        tensor = self.stage(value, order, self.name_for(role), tag)
        self.elements[value] = self.reader(tensor, order)
        self.stored.add(value)

    def operand(self, value: Value) -> Callable[[Index], Expr]:
        """Its elements, as parts of a larger expression. A scalar takes any index."""
        if self.elements[value].is_reduction:
            self.store(value)
        element = self.elements[value].element
        return lambda index: element(index if value.ndim else []).node

    def reduction_axis(self, size: Size, name: str) -> te.Axis:
        return te.reduce_axis((0, *self.extents((size,))), name)

    def _literal(self, result: Value, **attributes: object) -> _Elements:
        assert result.node is not None
        number = te.const(result.node.attributes["value"].number, part_dtype(result.dtype))
        return _Elements(lambda index: number)

    def _undefined(self, result: Value, **attributes: object) -> _Elements:
        return _Elements(lambda index: te.const(0, part_dtype(result.dtype)))

    def _coordinate(self, result: Value, shape: Shape, start: Size, steps: Shape) -> _Elements:
        def element(index: Index) -> te.ScalarValue:
            total = self.symbols.expression(start)
            for position, step in zip(index, steps, strict=True):
                total += flattened(position, self.symbols) * self.symbols.expression(step)
            return te.ScalarValue(total)

        return _Elements(element)

    def _elementwise(
        self, result: Value, *operands: Value, function: str, **attributes: object
    ) -> _Elements:
        sources = list(map(self.operand, operands))

        def element(index: Index) -> te.ScalarValue:
            parts = [[source(index)] for source in sources]
            return te.ScalarValue(on_elements(function, parts, result.dtype)[0])

        return _Elements(element)

    def _view(self, result: Value, x: Value, shape: Shape, index: IndexMap) -> _Elements:
        is_work = x.comes_from(SCATTER) or function_of(x) not in (None, "cast")
        if (is_work or self.elements[x].is_reduction) and not is_permutation(shape, index, x.shape):
            self.store(x)
        source = self.elements[x]
        return source._replace(
            element=lambda outer: source.element(
                under_view(outer, shape, index, x.shape, self.symbols)
            )
        )

    def _reshape(self, result: Value, x: Value, shape: Shape) -> _Elements:
        source = self.elements[x]
        return source._replace(
            element=lambda outer: source.element(under_reshape(outer, x.shape, self.symbols))
        )

    def _gather(self, result: Value, x: Value, *indices: Value) -> _Elements:
        source, choosers = self.operand(x), list(map(self.operand, indices))

        def element(index: Index) -> te.ScalarValue:
            leading = []
            for chooser, size in zip(choosers, x.shape, strict=False):
                chosen, length = chooser(index), self.symbols.expression(size)
                from_start = where(chosen < 0, chosen + length, chosen)
                leading.append([Digit(minimum(maximum(from_start, 0), length - 1), size)])
            return te.ScalarValue(source([*leading, *index]))

        return _Elements(element)

    def _scatter(
        self,
        result: Value,
        base: Value,
        patch: Value,
        *indices: Value,
        index: IndexMap,
        axes: tuple[int, ...],
        combine: str | None,
    ) -> _Elements:
        """A write to a slice, as a choice between the patch and the base at each element."""
        is_slice = patch.ndim == base.ndim and all(
            [move.axis for move in moves] in ([], [axis]) for axis, moves in enumerate(index.moves)
        )
        if indices or combine or not is_slice:
            raise ProgramError("only a write to a slice has a tensor expression")
        old, new = self.operand(base), self.operand(patch)

        def element(outer: Index) -> te.ScalarValue:
            is_inside, inner = ALWAYS, list(outer)
            for axis, (start, moves) in enumerate(zip(index.starts, index.moves, strict=True)):
                size, step = patch.shape[axis], moves[0].distance if moves else 1
                if start == 0 and step == 1 and size == base.shape[axis]:
                    continue
                offset = flattened(outer[axis], self.symbols) - self.symbols.expression(start)
                if step != 1:
                    is_inside &= offset % self.symbols.expression(step) == 0
                    offset //= self.symbols.expression(step)
                is_inside &= (offset >= 0) & (offset < self.symbols.expression(size))
                inner[axis] = [Digit(offset, size)]
            return te.ScalarValue(where(is_inside, guarded(new(inner), is_inside), old(outer)))

        return _Elements(element)

    def _reduce(self, result: Value, x: Value, kind: str, axes: tuple[int, ...]) -> _Elements:
        source = self.operand(x)

        def element(index: Index) -> te.ScalarValue:
            inner, loops = list(index), []
            for number, axis in enumerate(axes):
                loops.append(self.reduction_axis(x.shape[axis], f"k{number}"))
                inner[axis] = [Digit(loops[-1].variable, x.shape[axis])]
            total: te.ScalarValue = _REDUCERS[kind](te.ScalarValue(source(inner)), axis=loops)
            return total

        return _Elements(element, is_reduction=True)

    def _matmul(self, result: Value, left: Value, right: Value) -> _Elements:
        rows, columns = self.operand(left), self.operand(right)
        (depth,) = self.extents(left.shape[-1:])
        summed = self.naming.summed or [SummedAxis("k", depth, 0)]

        def element(index: Index) -> te.ScalarValue:
            loops = {axis.place: te.reduce_axis((0, axis.size), axis.name) for axis in summed}
            inner = [
                Digit(loops[axis.place].variable, self.symbols.size_of(as_position(axis.size)))
                for axis in summed
            ]
            *batch, row, column = index
            term = rows([*batch, row, inner]) * columns([*batch, inner, column])
            total: te.ScalarValue = te.sum(
                te.ScalarValue(term), axis=[loops[place] for place in sorted(loops)]
            )
            return total

        return _Elements(element, is_reduction=True)

    def _scan(self, result: Value, x: Value, kind: str, axis: int) -> _Elements:
        """The state has the scanned axis first, and begins with a step that holds the identity."""
        source, reducer, dtype = self.operand(x), _REDUCERS[kind], part_dtype(x.dtype)
        others = [other for other in range(x.ndim) if other != axis]
        row = self.extents(tuple(x.shape[other] for other in others))
        (steps,) = self.extents((x.shape[axis] + 1,))
        name = self.name_for("scan")
        state = te.placeholder([steps, *row], dtype, f"{name}_state")

        def advance(step: te.Axis, *rest: te.Axis) -> te.ScalarValue:
            positions: list[Expr] = [other.variable for other in rest]
            positions.insert(axis, step.variable - 1)
            term = te.ScalarValue(source(index_of(positions, x.shape)))
            total: te.ScalarValue = reducer(state(step - 1, *rest), term)
            return total

        first = te.compute([1, *row], lambda *index: reducer.fidentity(dtype), f"{name}_init")
        totals = te.scan(
            first, te.compute([steps, *row], advance, f"{name}_step"), state, name=name
        )

        def element(index: Index) -> te.ScalarValue:
            step, *rest = (flattened(index[other], self.symbols) for other in (axis, *others))
            return te.ScalarValue(read(totals, [step + as_index(1), *rest]))

        return _Elements(element)


def _memory_order(value: Value) -> Sequence[int]:
    """The axes of a transposed value as its array has them, so that a copy keeps that layout."""
    view = value.comes_from(VIEW)
    if view is None:
        return range(value.ndim)
    moves = view.attributes["index"].moves
    return sorted(range(value.ndim), key=lambda axis: moves[axis][0].axis if moves[axis] else -1)
