"""Gives a schedule's storages their memory and its tasks their launches: an executable."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence

from lanewise.codegen.targets import Target
from lanewise.graph.nodes import Node
from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import Atom, OpenSize, Shape, Size, smaller, symbols_of
from lanewise.ops.arithmetic import Arithmetic
from lanewise.ops.formulas import Formula, Storage, Window
from lanewise.ops.geometry import Geometry
from lanewise.ops.maps.plan import launch_map
from lanewise.ops.rows import EACH_ELEMENT, ONCE, launch_rows
from lanewise.runtime import executable as steps
from lanewise.runtime.executable import Executable, Home, KernelCall, Memory, Operand, Result, Step
from lanewise.runtime.launch import Launch
from lanewise.transforms import tasks
from lanewise.transforms.costs import cost_of
from lanewise.transforms.memory import (
    lifetimes,
    local_storages,
    place_in_arena,
    stretches,
)
from lanewise.transforms.tasks import Map, RowTask, Task, TaskList, Tuned

# An array as an operator sees it, with the memory behind each of its members.
Placed = tuple[Geometry, list[Operand]]


def lower(schedule: TaskList, target: Target, symbols: tuple[Atom, ...]) -> Executable:
    lowering = _Lowering(schedule, target, frozenset(symbols))
    spans = lifetimes(schedule.tasks)
    if not target.group:
        lowering.share_heap(spans)
    body = lowering.block(schedule.tasks)
    live = {
        lowering.memory(storage): positions
        for storage, positions in spans.items()
        if lowering.memory(storage).home is Home.arena
    }
    results = [
        Result(lowering.memory(storage), shape, order, storage.geometry.numpy)
        for storage, shape, order in schedule.results
    ]
    changed = frozenset(
        schedule.arguments[storage]
        for block in tasks.blocks_of(schedule.tasks)
        for task in block
        for storage in tasks.writes_of(task)
        if storage in schedule.arguments
    )
    count = max(schedule.arguments.values(), default=-1) + 1
    return Executable(target, count, changed, symbols, body, results, place_in_arena(live))


class _Lowering:
    def __init__(self, schedule: TaskList, target: Target, symbols: frozenset[Atom]) -> None:
        self.schedule, self.target, self.symbols = schedule, target, symbols
        self.returned = {result.storage for result in schedule.results}
        self.memories: dict[Storage, Memory] = {}
        self.reserved: set[Memory] = set()

    def memory(self, storage: Storage) -> Memory:
        if storage not in self.memories:
            geometry = storage.geometry
            number = self.schedule.arguments.get(storage)
            nbytes = geometry.size * geometry.numpy.itemsize
            if number is not None:
                home = Home.argument
            elif storage.data is not None:
                home = Home.constant
            elif not symbols_of(geometry.shape) <= self.symbols:
                home = Home.heap
            else:
                home = Home.result if storage in self.returned else Home.arena
            self.memories[storage] = Memory(
                home, geometry.dtype, nbytes, number or 0, 0, storage.data
            )
        return self.memories[storage]

    def share_heap(self, spans: Mapping[Storage, range]) -> None:
        """Sizes do not change within a stretch, so its own temporaries can share one arena."""
        for stretch in stretches(self.schedule.tasks):
            live = {
                self.memory(storage): spans[storage]
                for storage in local_storages(stretch, spans)
                if self.memory(storage).home is Home.heap and storage not in self.returned
            }
            if len(live) > 1:
                block = Memory(Home.heap, DType.uint8, place_in_arena(live))
                for memory in live:
                    memory.block = block

    def block(self, block: Sequence[Task]) -> list[Step]:
        result: list[Step] = []
        for task in block:
            step = None if isinstance(task, tasks.AllocateStorage) else self._step(task)
            for written in map(self.memory, tasks.writes_of(task)):
                memory = written.block or written
                if memory.home is Home.heap and (memory not in self.reserved or step is None):
                    self.reserved.add(memory)
                    result.append(steps.Reserve(memory, getattr(step, "labels", ())))
            if step is not None:
                result.append(step)
        return result

    def _step(self, task: Task) -> Step:
        match task:
            case Map():
                return self._map(task)
            case Tuned():
                return self._tuned(task)
            case RowTask():
                return self._rows(task)
            case tasks.Measure(symbol, source):
                return steps.ReadSize(symbol, Operand(self.memory(source)))
            case tasks.Choose(condition, then, otherwise):
                before = set(self.reserved)
                first = self.block(then)
                self.reserved = before  # The other side must allocate the results too.
                return steps.Branch(Operand(self.memory(condition)), first, self.block(otherwise))
            case tasks.Repeat(condition, body):
                return steps.WhileLoop(Operand(self.memory(condition)), self.block(body))
        assert isinstance(task, steps.Assume | steps.SetSizes)
        return task

    def _map(self, task: Map) -> KernelCall:
        launch, storages = launch_map(task.formula, task.destination, self.target)
        nodes = [*task.formula.steps, *filter(None, [task.node])]
        title = "elementwise" if nodes else "copy"
        return KernelCall(
            _unless_empty([launch], task.formula.shape),
            [Operand(self.memory(storage)) for storage in storages],
            "check" if task.destination is None else title,
            {"computes": _names(nodes)},
            _labels([task.node] if task.failure and task.node else nodes),
            task.failure,
            functools.partial(cost_of, task),
        )

    def _tuned(self, task: Tuned) -> KernelCall:
        takes_origins = hasattr(task.operator, "accepts")
        placed = [self._source(source, takes_origins) for source in task.sources]
        placed += [self._result(task, result) for result in task.results]
        arrays, operator = [geometry for geometry, _ in placed], task.operator
        if hasattr(operator, "variants"):
            launches = operator.variants(arrays, self.target)
        else:
            launches = [operator.launch(arrays, self.target)]
        for launch in launches:
            launch.make_room()
        before = [node for source in task.sources for node in source.steps]
        after = [node for epilogue in task.epilogues.values() for node in epilogue.formula.steps]
        return KernelCall(
            _unless_empty(launches, task.results[0].geometry.shape),
            [operand for _, operands in placed for operand in operands],
            _name(task.node),
            {"fused into its load": _names(before), "fused into its store": _names(after)},
            _labels([task.node, *before, *after]),
            cost=functools.partial(cost_of, task),
        )

    def _rows(self, group: RowTask) -> KernelCall:
        kinds: list[str] = []
        placed: list[Placed] = []
        nodes: list[Node] = []
        for member in group.members:
            if isinstance(member, Map):
                assert member.destination is not None
                formula, window = member.formula, member.destination.window
                kinds.append(EACH_ELEMENT if formula.shape == group.shape else ONCE)
                placed += [self._source(formula), self._written(formula.shape, window)]
                nodes += formula.steps
            else:
                kinds.append(member.operator.kind)
                placed += [self._source(member.sources[0]), self._result(member, member.results[0])]
                nodes += [*member.sources[0].steps, member.node]
                nodes += [
                    node
                    for epilogue in member.epilogues.values()
                    for node in epilogue.formula.steps
                ]
        changing = set(map(self.memory, group.writes))
        arrays = [_spread(_marked(*array, changing), group.shape) for array in placed]
        # A row may be empty, and still have a result.
        rows = tuple(size for axis, size in enumerate(group.shape) if axis not in group.axes)
        return KernelCall(
            _unless_empty([launch_rows(kinds, group.axes, arrays, self.target)], rows),
            [operand for _, operands in placed for operand in operands],
            "rows",
            {"computes": _names(nodes)},
            _labels(nodes),
            cost=functools.partial(cost_of, group),
        )

    def _member(self, window: Window, shape: Shape) -> tuple[Geometry, Operand]:
        """On a CPU the origin is part of the address, so that kernels need not know of it."""
        geometry, memory = window.geometry(shape), self.memory(window.memory)
        if self.target.group:
            return geometry, Operand(memory)
        return geometry._replace(origin=0), Operand(memory, window.origin * geometry.numpy.itemsize)

    def _fused(self, geometry: Geometry, formula: Formula, windows: list[Window]) -> Placed:
        members = [self._member(window, formula.shape) for window in windows]
        fused = geometry._replace(
            arithmetic=Arithmetic(formula.parts, windows),
            operands=tuple(member for member, _ in members),
        )
        return fused, [operand for _, operand in members]

    def _source(self, formula: Formula, takes_origins: bool = False) -> Placed:
        if formula.window is not None:
            geometry, operand = self._member(formula.window, formula.shape)
            if geometry.origin == 0 or takes_origins:
                return geometry, [operand]
        return self._fused(formula.dense(), formula, formula.windows)

    def _written(self, shape: Shape, window: Window) -> Placed:
        geometry, operand = self._member(window, shape)
        if geometry.origin == 0:
            return geometry, [operand]
        # On a GPU, only a fused store can start within its array.
        moved = Arithmetic(window.read(), [window])
        written = geometry._replace(is_written=True)
        return geometry._replace(arithmetic=moved, operands=(written,)), [operand]

    def _result(self, task: Tuned, result: Storage) -> Placed:
        if result not in task.epilogues:
            return result.geometry, [Operand(self.memory(result))]
        formula, window = task.epilogues[result]
        target, operand = self._member(window, formula.shape)
        if formula.window is not None and target.origin == 0:  # It only moves the result.
            return target, [operand]
        # A fused store's first member is where it writes, and its first operand the kernel's value.
        others = [other for other in formula.windows if other.storage is not result]
        members = [self._member(other, formula.shape) for other in others]
        geometry = result.geometry._replace(
            arithmetic=Arithmetic(formula.parts, [result.whole, *others]),
            operands=(target._replace(is_written=True), *(member for member, _ in members)),
        )
        return geometry, [operand, *(operand for _, operand in members)]


def _marked(geometry: Geometry, operands: list[Operand], changing: set[Memory]) -> Geometry:
    """A kernel reads a single element only once, unless it knows that it writes there too."""
    members = zip(geometry.operands, operands, strict=False)
    marked = (member._replace(is_written=operand.memory in changing) for member, operand in members)
    return geometry._replace(operands=tuple(marked))


def _spread(geometry: Geometry, shape: Shape) -> Geometry:
    """With the shape of a group of rows, along which it may not move."""
    moves = [size != 1 for size in geometry.shape]
    return geometry.restrided(
        shape,
        lambda strides: [step if move else 0 for step, move in zip(strides, moves, strict=True)],
    )


def _unless_empty(launches: Sequence[Launch], shape: Shape) -> list[Launch]:
    size: Size = math.prod(shape)
    if not isinstance(size, OpenSize):
        return list(launches) if size else []
    guarded = []
    for launch in launches:
        condition = size if launch.condition == 1 else smaller(launch.condition, size)
        guarded.append(launch._replace(condition=condition))
    return guarded


def _name(node: Node) -> str:
    """What a user would call it."""
    attributes = node.attributes
    if "options" in attributes:
        return str(attributes["options"].title)
    if node.operation.name == "scan":
        return f"running {attributes['kind']}"
    return str(attributes.get("function", attributes.get("kind", node.operation.name)))


def _names(nodes: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(map(_name, nodes)))


def _labels(nodes: Iterable[Node]) -> list[str]:
    return [label for label in dict.fromkeys(node.label for node in nodes) if label]
