"""Cuts a graph into kernels.

It goes from the inputs to the outputs, and gives each value a formula. A value that `readers` says
to store, or that a tuned kernel computes, gets a task, and its formula then just reads its storage.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from lanewise.codegen.targets import Target
from lanewise.graph.nodes import Graph, Node, Value
from lanewise.graph.types import BOOL, TensorType, part_dtype
from lanewise.ir.sizes import Atom, Size, as_symbol
from lanewise.ops.formulas import IN_PLACE, Formula, Storage, Window, leaves_of
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import Operator
from lanewise.ops.maps.plan import Destination
from lanewise.ops.primitives.control import BRANCH, CHECK, LOOP, RANGE
from lanewise.ops.primitives.elementwise import ELEMENTWISE, on_elements
from lanewise.ops.primitives.movement import GATHER, RESHAPE, SCATTER, VIEW
from lanewise.ops.primitives.reductions import MATMUL, REDUCE, SCAN
from lanewise.ops.primitives.sources import CONSTANT, COORDINATE, LITERAL, UNDEFINED
from lanewise.ops.products.gpu.operator import GpuProduct
from lanewise.ops.products.operator import Product
from lanewise.ops.reduction import Reduce
from lanewise.ops.scan import Scan
from lanewise.runtime.arrays import Host
from lanewise.runtime.executable import Assume, SetSizes
from lanewise.transforms import fusing
from lanewise.transforms.decompose import tuned_operator
from lanewise.transforms.interface import Argument, Output
from lanewise.transforms.readers import FOREVER, Readers, is_box, is_unrolled
from lanewise.transforms.tasks import (
    AllocateStorage,
    Choose,
    Map,
    Measure,
    Repeat,
    Returned,
    Task,
    TaskList,
    Tuned,
)

# A formula beyond these is stored, which bounds the size of a kernel.
_MOST_COST, _MOST_WINDOWS = 400, 24


def partition(
    graph: Graph, arguments: Sequence[Argument], outputs: Sequence[Output], target: Target
) -> TaskList:
    numbers: dict[Storage, int] = {}
    shared: dict[int, Storage] = {}
    inputs = []
    for value, (number, strides, origin) in zip(graph.inputs, arguments, strict=True):
        geometry = _geometry(value.type)._replace(strides=strides)
        storage = shared.setdefault(number, Storage(geometry))
        numbers[storage] = number
        inputs.append(Formula(value.shape, Window.of(storage, origin, value.shape, strides).read()))
    orders = [
        None if output.replaces is not None else output.order or tuple(range(value.ndim))
        for value, output in zip(graph.outputs, outputs, strict=True)
    ]
    replaced = [output.replaces for output in outputs if output.replaces is not None]
    block = _Block(graph, inputs, orders, replaced, target)
    formulas = [block.formulas[value] for value in graph.outputs]
    results: list[Returned] = []
    for formula, order in zip(formulas, orders, strict=True):
        if order is not None:
            results.append(Returned(block.returned(formula, order), formula.shape, order))
    changes = [formula for formula, order in zip(formulas, orders, strict=True) if order is None]
    block.write_back(changes, [shared[arguments[number].number] for number in replaced])
    return TaskList(block.tasks, numbers, results)


def _geometry(type_: TensorType) -> Geometry:
    dense = Geometry.dense(type_.shape, part_dtype(type_.dtype), range(len(type_.shape)))
    return dense._replace(is_complex=type_.dtype.kind == "c")


class _Block:
    """The tasks of one graph, which may be the body of a branch or a loop."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Formula],
        orders: Sequence[Sequence[int] | None],
        replaced: Sequence[int],
        target: Target,
    ) -> None:
        """The inputs that will be `replaced` may be changed in place once they have been read."""
        self.target, self.readers = target, Readers(graph, orders)
        self.formulas: dict[Value, Formula] = dict(zip(graph.inputs, inputs, strict=True))
        self.tasks: list[Task] = []
        self.position = 0
        # For each storage that this block may change, the position of the last node to read it.
        self.last_reads: dict[Storage, float] = {}
        self.temporaries: set[Storage] = set()
        for number in replaced:
            for storage in inputs[number].storages:
                self.last_reads[storage] = self.readers.last_read(graph.inputs[number])
        assumptions = defaultdict(list)
        for assumption, position in graph.assumptions.items():
            assumptions[position].append(Assume(*assumption))
        for self.position, node in enumerate(graph.nodes):
            self.tasks += assumptions[self.position]
            self._visit(node)
        self.tasks += assumptions[len(graph.nodes)]

    def _visit(self, node: Node) -> None:
        operands = [self.formulas[operand] for operand in node.operands]
        formula = self._fused(node, operands)
        if formula is None:
            results = self._emit(node, operands)
            for value, result in zip(node.results, results, strict=True):
                self._define(value, result)
        elif node.results[0] in self.readers.stored or _is_too_large(formula):
            (value,) = node.results
            self._define(value, self.store(formula, self.readers.orders.get(value)))
        else:
            self.formulas[node.results[0]] = formula

    def _define(self, value: Value, formula: Formula) -> None:
        """For a value that has just been written."""
        self.formulas[value] = formula
        for storage in formula.storages:
            self.last_reads[storage] = self.readers.last_read(value)

    def _fused(self, node: Node, operands: list[Formula]) -> Formula | None:
        """The node's formula, or None if it needs a kernel of its own."""
        operation, attributes = node.operation, node.attributes
        shape = node.results[0].shape if node.results else ()
        if operation is ELEMENTWISE:
            return fusing.mapped(node, operands)
        if operation is VIEW:
            return fusing.viewed(operands[0], shape, attributes["index"])
        if operation is RESHAPE:
            return operands[0].reshaped(shape) or self._flattened(operands[0], node.results[0])
        if operation is LITERAL:
            return fusing.filled((), attributes["value"].number, attributes["dtype"])
        if operation is UNDEFINED:
            return fusing.filled(shape, 0, attributes["dtype"])
        if operation is CONSTANT:
            return Formula.of(_constant_storage(attributes["data"].array))
        if operation is COORDINATE:
            return fusing.counting(shape, attributes["start"], attributes["steps"])
        if operation is GATHER:
            return fusing.gathered(node, self._window(operands[0]), operands[0].shape, operands[1:])
        if operation is SCATTER and not self._is_in_place(node, operands[0]):
            is_undefined = node.operands[0].comes_from(UNDEFINED)
            return fusing.overlaid(node, None if is_undefined else operands[0], operands[1])
        return fusing.unrolled(node, operands[0]) if is_unrolled(node) else None

    def _emit(self, node: Node, operands: list[Formula]) -> list[Formula]:
        operation = node.operation
        if operation is SCATTER:
            return [self._scatter(node, *operands)]
        if operation is CHECK:
            self.tasks.append(Map(operands[0], None, node, node.attributes["failure"]))
            return []
        if operation is RANGE:
            self.tasks.append(Measure(node.attributes["defines"][0], self._scalar(operands[0])))
            return [fusing.counting(node.results[0].shape, 0, (1,))]
        if operation is BRANCH:
            return self._branch(node, *operands)
        if operation is LOOP:
            return self._loop(node, *operands)
        return self._tuned(node, operands)

    def _new_storage(self, geometry: Geometry) -> Storage:
        storage = Storage(geometry)
        self.temporaries.add(storage)
        return storage

    def store(self, formula: Formula, order: Sequence[int] | None = None) -> Formula:
        storage = self._new_storage(formula.dense(order))
        if storage.geometry.size != 0:
            self.tasks.append(Map(formula, Destination(storage.whole)))
        return Formula.of(storage)

    def _window(self, formula: Formula) -> Window:
        window = formula.window or self.store(formula).window
        assert window is not None
        return window

    def _scalar(self, formula: Formula) -> Storage:
        """A storage that begins with the one element of a formula."""
        window = formula.window
        if window is None or window.origin != 0:
            window = self._window(self.store(formula))
        return window.memory

    def _flattened(self, formula: Formula, reshaped: Value) -> Formula:
        """A copy in row-major order, which any shape can describe."""
        storage = self._window(self.store(formula, range(len(formula.shape)))).memory
        self.last_reads[storage] = self.readers.last_read(reshaped)
        strides = _geometry(reshaped.type).strides
        return Formula(reshaped.shape, Window.of(storage, 0, reshaped.shape, strides).read())

    def _tuned(self, node: Node, operands: list[Formula]) -> list[Formula]:
        attributes = node.attributes
        operator: Operator
        if node.operation is REDUCE:
            operator = Reduce(attributes["kind"], attributes["axes"])
        elif node.operation is SCAN:
            operator = Scan(attributes["kind"], attributes["axis"])
        elif node.operation is MATMUL:
            operator = GpuProduct() if self.target.group else Product()
        else:
            operator = tuned_operator(node, self.target)
        if hasattr(operator, "accepts"):
            sources = [self._accepted(operator, *pair) for pair in enumerate(operands)]
        elif getattr(operator, "fuses_loads", True):
            sources = [source if source.is_strided else self.store(source) for source in operands]
        else:
            sources = [self._in_order(source, range(len(source.shape))) for source in operands]
        geometries = operator.results(*(source.dense() for source in sources))
        results = list(map(self._new_storage, geometries))
        self.tasks.append(Tuned(node, operator, sources, results))
        return list(map(Formula.of, results))

    def _accepted(self, operator: Any, number: int, formula: Formula) -> Formula:
        window = formula.window
        if window is not None and operator.accepts(number, window.geometry(formula.shape)):
            return formula
        return self.store(formula, range(len(formula.shape)))

    def _in_order(self, formula: Formula, order: Sequence[int]) -> Formula:
        """From memory that has no gaps, and whose axes are in this order."""
        wanted, window = formula.dense(order), formula.window
        if window and window == Window.of(window.storage, 0, wanted.shape, wanted.strides):
            return formula
        return self.store(formula, order)

    def returned(self, formula: Formula, order: Sequence[int]) -> Storage:
        """A storage that holds just this formula, and that nothing else will own."""
        window = self._window(self._in_order(formula, order))
        if window.memory not in self.temporaries or not window.covers(formula.shape):
            window = self._window(self.store(formula, order))
        self.temporaries.remove(window.memory)
        return window.memory

    def _can_change(self, base: Formula) -> bool:
        """Whether its storage holds only its elements, and nothing will read them again."""
        window = base.window
        if window is None or self.last_reads.get(window.memory, FOREVER) > self.position:
            return False
        is_whole = window == window.memory.whole and base.shape == window.memory.geometry.shape
        return is_whole or (window.memory.geometry.is_dense and window.covers(base.shape))

    def _is_in_place(self, node: Node, base: Formula) -> bool:
        if node.results[0] not in self.readers.stored:
            return False
        is_undefined = node.operands[0].comes_from(UNDEFINED) is not None
        return is_undefined or self._can_change(base) or not is_box(node)

    def _scatter(self, node: Node, base: Formula, patch: Formula, *indices: Formula) -> Formula:
        index, axes, combine = (node.attributes[name] for name in ("index", "axes", "combine"))
        order = self.readers.orders.get(node.results[0])
        if node.operands[0].comes_from(UNDEFINED):
            if order is None and len(patch.shape) == len(base.shape):
                order = patch.dense().order
            base = Formula.of(self._new_storage(base.dense(order)))
        elif not self._can_change(base):
            base = self.store(base, order)
        whole = self._window(base)
        window = fusing.viewed_window(whole, patch.shape, index)
        is_ordered = bool(indices) or combine is not None
        harmless = None if is_ordered else window
        patch, *chosen = (
            self._apart_from(formula, whole.memory, harmless) for formula in (patch, *indices)
        )
        strides = whole.strides or (0,) * len(base.shape)
        sizes, steps = (tuple(row[axis] for axis in axes) for row in (base.shape, strides))
        distance = fusing.displacement(chosen, sizes, steps)
        if combine is not None:
            parts = on_elements(combine, [window.read(displacement=distance), patch.parts])
            patch = Formula(patch.shape, parts, patch.steps)
        self.tasks.append(Map(patch, Destination(window, distance, is_ordered), node))
        return base

    def _apart_from(self, formula: Formula, changed: Storage, harmless: Window | None) -> Formula:
        """The formula, stored first if changing a storage could change what it has yet to read."""
        for leaf in leaves_of(formula.parts):
            is_harmless = leaf.detail == harmless and leaf.operands[2] is IN_PLACE
            if leaf.detail.storage is changed and not is_harmless:
                return self.store(formula)
        return formula

    def write_back(
        self,
        formulas: Sequence[Formula],
        storages: Sequence[Storage],
        sizes: Mapping[Atom, Size] | None = None,
    ) -> None:
        """Writes each formula to a storage, as if all at once. The storages take new `sizes`."""
        pending = []
        for formula, storage in zip(formulas, storages, strict=True):
            shape = storage.geometry.shape
            is_resized = any(as_symbol(size) in (sizes or {}) for size in shape)
            is_there = formula.window == storage.whole and formula.shape == shape
            if is_there and not is_resized:
                continue
            if sizes:  # The formula may be in terms of the sizes that are about to change.
                copy = self._window(self.store(formula, range(len(formula.shape)))).memory
                reads = storage.whole._replace(storage=copy).read()
                formula = Formula(storage.geometry.shape, reads)
            else:
                for changed in storages:
                    harmless = storage.whole if changed is storage else None
                    formula = self._apart_from(formula, changed, harmless)
            pending.append((formula, storage, is_resized))
        if sizes:
            self.tasks.append(SetSizes(dict(sizes)))
        for formula, storage, is_resized in pending:
            if is_resized:
                self.tasks.append(AllocateStorage(storage))
            if storage.geometry.size != 0:
                self.tasks.append(Map(formula, Destination(storage.whole)))

    def _branch(self, node: Node, condition: Formula, *operands: Formula) -> list[Formula]:
        results = [self._new_storage(_geometry(value.type)) for value in node.results]
        flag, bodies = self._scalar(condition), []
        for graph in (node.attributes["then"], node.attributes["otherwise"]):
            block = _Block(graph, operands, [None] * len(results), (), self.target)
            outputs = [block.formulas[value] for value in graph.outputs]
            block.write_back(outputs, results, _new_sizes(node, outputs))
            bodies.append(block.tasks)
        self.tasks.append(Choose(flag, *bodies))
        return list(map(Formula.of, results))

    def _loop(self, node: Node, condition: Formula, *operands: Formula) -> list[Formula]:
        graph, count = node.attributes["body"], len(node.results)
        types = [TensorType((), BOOL), *(value.type for value in node.results)]
        flag, *carried = (self._new_storage(_geometry(type_)) for type_ in types)
        initial = operands[:count]
        self.write_back([condition, *initial], [flag, *carried], _new_sizes(node, initial))
        # What does not change is computed once, outside the loop.
        fixed = [
            operand if operand.window or not operand.leaves else self.store(operand)
            for operand in operands[count:]
        ]
        inputs = [*map(Formula.of, carried), *fixed]
        block = _Block(graph, inputs, [None] * (1 + count), range(count), self.target)
        outputs = [block.formulas[value] for value in graph.outputs]
        block.write_back(outputs, [flag, *carried], _new_sizes(node, outputs[1:]))
        self.tasks.append(Repeat(flag, block.tasks))
        return list(map(Formula.of, carried))


def _new_sizes(node: Node, formulas: Sequence[Formula]) -> dict[Atom, Size]:
    """The value that each symbol of a branch or a loop takes, if these become its results."""
    sizes = {}
    for result, formula in zip(node.results, formulas, strict=True):
        for declared, size in zip(result.shape, formula.shape, strict=True):
            symbol = as_symbol(declared)
            if symbol is not None and symbol in node.attributes["defines"]:
                sizes[symbol] = size
    return sizes


def _constant_storage(array: Host) -> Storage:
    geometry = Geometry.of((array.shape, array.strides, array.dtype), "a constant", True)
    assert geometry is not None
    return Storage(geometry, array)


def _is_too_large(formula: Formula) -> bool:
    if len(formula.steps) < 4:  # Most formulas are small, and looking inside them takes time.
        return False
    return sum(formula.steps.values()) > _MOST_COST or len(formula.windows) > _MOST_WINDOWS
