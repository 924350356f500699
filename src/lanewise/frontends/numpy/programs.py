"""Compiles what a trace recorded, and remembers it.

A recording is split into its *outline* and the integers in it: sizes, strides and slices' starts.
The first recording with an outline is compiled for its own integers. When another comes with
different ones, those that varied become open sizes, and one executable then serves every length.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from lanewise.codegen.targets import Target
from lanewise.frontends.numpy.generalising import Pattern, generalise
from lanewise.graph.definitions import as_list
from lanewise.graph.nodes import Graph, Value, building
from lanewise.graph.types import Element, TensorType
from lanewise.ir.sizes import Atom, OpenSizeError, Size
from lanewise.ops.geometry import Geometry
from lanewise.ops.maps.plan import LONGEST_UNROLLED
from lanewise.ops.primitives.sources import Data, constant, literal
from lanewise.runtime.devices import Device
from lanewise.runtime.executable import AssumptionError, Executable, Runner
from lanewise.runtime.launch import launch_caches
from lanewise.transforms.interface import Argument, Output
from lanewise.transforms.pipeline import compile_graph

_MOST_PROGRAMS, _MOST_OUTLINES = 1024, 256
_MOST_GENERALISATIONS = 4  # Of one outline. If its sizes still fit no pattern, they stay fixed.


class ArrayInput(NamedTuple):
    """Its integers are its shape, and then its strides unless it has an order."""

    dtype: Element
    rank: int
    order: tuple[int, ...] | None  # None if it has gaps.
    fixed: tuple[int, ...]  # Sizes that get kernels of their own, and 0 for the others.

    @classmethod
    def of(cls, geometry: Geometry) -> tuple[ArrayInput, tuple[int, ...]]:
        shape, rank = geometry.shape, len(geometry.shape)
        is_short = [size == 1 for size in shape]
        if rank > 1 and shape[-1] <= LONGEST_UNROLLED:
            is_short[-1] = True
        fixed = tuple(size * short for size, short in zip(shape, is_short, strict=True))
        if geometry.is_dense:
            return cls(geometry.numpy, rank, tuple(geometry.order), fixed), shape
        return cls(geometry.numpy, rank, None, fixed), (*shape, *geometry.strides)


class Outline(NamedTuple):
    """Values are numbered in the order of these fields: arrays, numbers, then the steps' results."""

    arrays: tuple[ArrayInput, ...]
    numbers: tuple[Element, ...]  # Those of one dtype are passed together, after the arrays.
    # Each has a function that builds it, its operands, options, and the lengths of its integers.
    steps: tuple[tuple[Callable[..., Any], tuple[int, ...], tuple[Any, ...], tuple[int, ...]], ...]
    outputs: tuple[tuple[int, Output], ...]


class Program(NamedTuple):
    """An executable with the sizes of one call."""

    run: Runner
    executable: Executable
    sizes: dict[Atom, int]
    outline: Outline
    integers: Sequence[Size]

    def graph(self) -> Graph:
        return build_graph(self.outline, self.integers)[0]


def build_graph(
    outline: Outline, integers: Sequence[Size], built_in: Sequence[Any] | None = None
) -> tuple[Graph, list[Argument]]:
    """`built_in` has a value for each array and number that is to be constant, and else None."""
    remaining = iter(integers)
    fixed = itertools.repeat(None) if built_in is None else iter(built_in)
    values: list[Value] = []
    arguments: list[Argument] = []
    with building() as graph:
        for array in outline.arrays:
            shape = _take(remaining, array.rank)
            if array.order is None:
                strides = _take(remaining, array.rank)
            else:
                strides = Geometry.dense(shape, array.dtype, array.order).strides
            if (data := next(fixed)) is not None:
                values.append(constant(Data(data)))
                continue
            values.append(graph.input(TensorType(shape, array.dtype)))
            arguments.append(Argument(len(arguments), strides))
        first, groups = len(arguments), dict[Element, Iterator[int]]()
        for dtype in outline.numbers:
            if (number := next(fixed)) is not None:
                values.append(literal(number, dtype))
                continue
            position = next(groups.setdefault(dtype, itertools.count()))
            values.append(graph.input(TensorType((), dtype)))
            arguments.append(Argument(first + list(groups).index(dtype), (), position))
        for build, operands, options, lengths in outline.steps:
            sizes = [_take(remaining, length) for length in lengths]
            values += as_list(build(*[values[number] for number in operands], *options, *sizes))
    graph.outputs = [values[number] for number, _ in outline.outputs]
    return graph, arguments


def _take(integers: Iterator[Size], count: int) -> tuple[Size, ...]:
    return tuple(itertools.islice(integers, count))


class _Family:
    """What is known about the recordings that have one outline."""

    def __init__(self) -> None:
        self.samples: list[tuple[int, ...]] = []
        self.open: tuple[Pattern, Executable] | None = None
        self.programs: dict[tuple[int, ...], Program] = {}


class Programs:
    """Those of one jitted function."""

    def __init__(self) -> None:
        self._families: dict[tuple[Outline, Device], _Family] = {}
        launch_caches.add(self)

    def clear(self) -> None:
        self._families = {}

    def program(
        self, outline: Outline, integers: tuple[int, ...], device: Device, arrays: Sequence[Any]
    ) -> Program:
        family = self._families.get(key := (outline, device))
        if family is None:
            if len(self._families) >= _MOST_OUTLINES:
                self.clear()
            family = self._families[key] = _Family()
        program = family.programs.get(integers)
        if program is None:
            program = _planned(family, outline, integers, device, arrays)
            if len(family.programs) >= _MOST_PROGRAMS:
                family.programs = {}
            family.programs[integers] = program
        return program


def _planned(
    family: _Family,
    outline: Outline,
    integers: tuple[int, ...],
    device: Device,
    arrays: Sequence[Any],
) -> Program:
    def bound(pattern: Pattern, executable: Executable) -> Program | None:
        sizes = pattern.match(integers)
        if sizes is None:
            return None
        try:
            run = executable.bind(sizes, arrays, device)
        except AssumptionError:
            return None
        return Program(run, executable, sizes, outline, pattern.sizes)

    if family.open and (program := bound(*family.open)):
        return program
    is_new_pattern = not family.open or family.open[0].match(integers) is None
    if is_new_pattern and len(family.samples) <= _MOST_GENERALISATIONS:
        family.samples.append(integers)
        if len(family.samples) > 1 and (pattern := generalise(family.samples)):
            try:
                family.open = pattern, _compiled(outline, pattern, device.target)
            except OpenSizeError:  # An FFT's tables, for one, are made for its length.
                pass
            except ValueError:  # The samples suggested a relation that the graph contradicts.
                pass
            if family.open and (program := bound(*family.open)):
                return program
    fixed = Pattern(integers, {})
    executable = _compiled(outline, fixed, device.target)
    return Program(executable.bind({}, arrays, device), executable, {}, outline, integers)


def _compiled(outline: Outline, pattern: Pattern, target: Target) -> Executable:
    graph, arguments = build_graph(outline, pattern.sizes)
    outputs = [output for _, output in outline.outputs]
    return compile_graph(graph, arguments, outputs, target, pattern.symbols)
