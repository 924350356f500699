"""A schedule that keeps the calls that made it, as a person would have written them."""

from __future__ import annotations

import keyword
import re
from collections import Counter
from typing import Any

from lanewise.te.axes import Axis, thread_axis
from lanewise.te.schedules import Schedule
from lanewise.te.stages import Stage
from lanewise.te.tensors import Tensor

_RESERVED = ("s", "te")


class ScriptedSchedule(Schedule):
    """An ordinary schedule. It prints as the calls that `te.auto_schedule` made."""

    text = ""

    def __str__(self) -> str:
        return self.text


class Script:
    """Applies each primitive, and writes the call down. A tensor keeps its name if it is unique."""

    def __init__(self, outputs: Any) -> None:
        self.schedule = ScriptedSchedule(outputs)
        self._names: dict[Tensor | Axis, str] = {}
        self._taken = set(_RESERVED)
        self._lines: list[str] = []
        stages = self.schedule.stages
        self._reader_of = {
            source: stage.op for stage in stages for source in stage.op.input_tensors
        }
        tensors = [tensor for stage in stages for tensor in stage.op.outputs]
        counts = Counter(tensor.name for tensor in tensors)
        for tensor in tensors:
            if counts[tensor.name] == 1 and self._identifier(tensor.name) == tensor.name:
                self._declare(tensor)
        firsts = [op.output(0) for op in self.schedule.outputs]
        names = (self._names.get(tensor) or self._declare(tensor) for tensor in firsts)
        self._lines.append(f"s = te.create_schedule([{', '.join(f'{name}.op' for name in names)}])")

    def finish(self) -> ScriptedSchedule:
        self.schedule.text = "\n".join(self._lines)
        return self.schedule

    def axes(self, stage: Stage) -> tuple[list[Axis], list[Axis]]:
        """Its spatial axes and its reduction axes."""
        self._lines.append("")
        for field in ("axis", "reduce_axis"):
            if axes := getattr(stage.op, field):
                owner = self._text(stage)
                names = ", ".join(map(self._declare, axes))
                self._lines.append(
                    f"{names if len(axes) > 1 else f'({names},)'} = {owner}.op.{field}"
                )
        return list(stage.op.axis), list(stage.op.reduce_axis)

    def apply(self, stage: Stage, primitive: str, *arguments: Any, **named: Any) -> Any:
        return self._call(stage, self._text(stage), primitive, arguments, named)

    def add_stage(self, primitive: str, *arguments: Any, **named: Any) -> Stage:
        """For cache_read, cache_write and rfactor."""
        return self.schedule[self._call(self.schedule, "s", primitive, arguments, named)]

    def split(self, stage: Stage, axis: Axis, factor: int) -> tuple[Axis, Axis]:
        outer, inner = self.apply(stage, "split", axis, factor=factor)
        return outer, inner

    def fuse(self, stage: Stage, *axes: Axis) -> Axis:
        return axes[0] if len(axes) == 1 else self.apply(stage, "fuse", *axes)

    def reorder(self, stage: Stage, *axes: Axis) -> None:
        if sorted(axes, key=stage.position) != list(axes):
            self.apply(stage, "reorder", *axes)

    def bind(self, stage: Stage, axis: Axis, tag: str) -> None:
        self.apply(stage, "bind", axis, thread_axis(tag))

    def _call(
        self, owner: Any, name: str, primitive: str, arguments: Any, named: dict[str, Any]
    ) -> Any:
        words = [*map(self._text, arguments), *(f"{key}={value!r}" for key, value in named.items())]
        result = getattr(owner, primitive)(*arguments, **named)
        results = result if isinstance(result, tuple) else [result]
        assigned = f"{', '.join(map(self._declare, results))} = " if result is not None else ""
        self._lines.append(f"{assigned}{name}.{primitive}({', '.join(words)})")
        return result

    def _text(self, thing: Any) -> str:
        if isinstance(thing, Stage):
            return f"s[{self._text(tensor_of(thing))}]"
        if isinstance(thing, list):
            return f"[{', '.join(map(self._text, thing))}]"
        if isinstance(thing, Axis) and thing.role == "thread":
            return f'te.thread_axis("{thing.thread_tag}")'
        if isinstance(thing, Tensor | Axis):
            return self._names.get(thing) or self._found(thing)
        return f'"{thing}"' if isinstance(thing, str) else repr(thing)

    def _found(self, tensor: Any) -> str:
        """Declares a tensor whose name is not unique, by the path from a stage that reads it."""
        read = next(output for output in (tensor, *tensor.op.outputs) if output in self._reader_of)
        reader = self._reader_of[read]
        number = reader.input_tensors.index(read)
        path = f"{self._text(reader.output(0))}.op.input_tensors[{number}]"
        sibling = "" if read is tensor else f".op.output({tensor.value_index})"
        self._lines.append(f"{self._declare(tensor)} = {path}{sibling}")
        return self._names[tensor]

    def _declare(self, thing: Tensor | Axis) -> str:
        name = self._names[thing] = self._identifier(thing.name)
        self._taken.add(name)
        return name

    def _identifier(self, text: str) -> str:
        stem = "task" if text.endswith("fused") else re.sub(r"\W|^(?=\d)|^$", "_", text, flags=re.A)
        name, number = stem, 1
        while name in self._taken or keyword.iskeyword(name):
            number += 1
            name = f"{stem}_{number}"
        return name


def tensor_of(stage: Stage) -> Tensor:
    return stage.origin_op.output(0)
