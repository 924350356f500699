"""Compiles what a trace recorded, and remembers it.

The first recording with an outline is compiled for its own integers. When another comes with
different ones, those that varied become open sizes, and one executable then serves every length.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from lanewise.codegen.choices import Choices
from lanewise.frontends.numpy.generalising import Pattern, generalise
from lanewise.frontends.numpy.outlines import Outline, build_graph
from lanewise.graph.nodes import Graph
from lanewise.ir.sizes import Atom, OpenSizeError, Size
from lanewise.runtime.devices import Device
from lanewise.runtime.executable import AssumptionError, Executable, Runner
from lanewise.runtime.launch_caches import launch_caches
from lanewise.transforms.pipeline import compile_graph

_MOST_PROGRAMS = 1024  # For one outline.
_MOST_OUTLINES = 256
_MOST_GENERALISATIONS = 4  # If an outline's sizes still fit no pattern, they stay fixed.


class SizedExecutable(NamedTuple):
    """An executable with the sizes of one call."""

    run: Runner
    executable: Executable
    sizes: dict[Atom, int]
    outline: Outline
    integers: Sequence[Size]

    def graph(self) -> Graph:
        return build_graph(self.outline, self.integers)[0]


class _Compiled(NamedTuple):
    pattern: Pattern
    executable: Executable


class _Family:
    """The programs of the recordings that have one outline."""

    def __init__(self, outline: Outline, device: Device, choices: Choices | None) -> None:
        self._outline, self._device = outline, device
        self._target = device.target.with_choices(choices)
        self._samples: list[tuple[int, ...]] = []
        self._general: _Compiled | None = None
        self._programs: dict[tuple[int, ...], SizedExecutable] = {}

    def program(self, integers: tuple[int, ...], arrays: Sequence[Any]) -> SizedExecutable:
        program = self._programs.get(integers)
        if program is None:
            program = self._with_open_sizes(integers, arrays)
            if program is None:
                program = self._bound(self._compiled(Pattern(integers, {})), {}, arrays)
            if len(self._programs) >= _MOST_PROGRAMS:
                self._programs = {}
            self._programs[integers] = program
        return program

    def _with_open_sizes(
        self, integers: tuple[int, ...], arrays: Sequence[Any]
    ) -> SizedExecutable | None:
        general = self._general
        sizes = general.pattern.match(integers) if general else None
        if sizes is None:
            general = self._generalised(integers)
            sizes = general.pattern.match(integers) if general else None
        if general is None or sizes is None:
            return None
        try:
            return self._bound(general, sizes, arrays)
        except AssumptionError:
            return None

    def _generalised(self, integers: tuple[int, ...]) -> _Compiled | None:
        if len(self._samples) > _MOST_GENERALISATIONS:
            return None
        self._samples.append(integers)
        pattern = generalise(self._samples) if len(self._samples) > 1 else None
        if pattern is None:
            return None
        # An FFT needs a fixed length, and the samples may suggest what the graph contradicts.
        with suppress(OpenSizeError, ValueError):
            self._general = self._compiled(pattern)
        return self._general

    def _compiled(self, pattern: Pattern) -> _Compiled:
        graph, arguments = build_graph(self._outline, pattern.sizes)
        outputs, target = self._outline.outputs, self._target
        return _Compiled(pattern, compile_graph(graph, arguments, outputs, target, pattern.symbols))

    def _bound(
        self, compiled: _Compiled, sizes: dict[Atom, int], arrays: Sequence[Any]
    ) -> SizedExecutable:
        run = compiled.executable.bind(sizes, arrays, self._device)
        return SizedExecutable(
            run, compiled.executable, sizes, self._outline, compiled.pattern.sizes
        )


class Programs:
    """Those of one jitted function."""

    def __init__(self, choices: Choices | None = None) -> None:
        self._choices = choices
        self._families: dict[tuple[Outline, Device], _Family] = {}
        launch_caches.add(self)

    def clear(self) -> None:
        self._families = {}

    def program(
        self, outline: Outline, integers: tuple[int, ...], device: Device, arrays: Sequence[Any]
    ) -> SizedExecutable:
        family = self._families.get((outline, device))
        if family is None:
            if len(self._families) >= _MOST_OUTLINES:
                self.clear()
            family = self._families[outline, device] = _Family(outline, device, self._choices)
        return family.program(integers, arrays)
