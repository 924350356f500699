"""Reads from a function's instructions which variables, attributes and modules it may use."""

from __future__ import annotations

import dis
import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

from lanewise.frontends.numpy.purity import examine, instructions, is_safe_attribute

_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_CELL_LOADS = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_NAMED_ACCESSORS = ("getattr", "hasattr", "setattr", "delattr")
# Other special attributes lead to classes, frames and globals, or differ on a traced array.
_PLAIN_SPECIAL_ATTRIBUTES = ("__init__", "__post_init__", "__call__", "__name__", "__setattr__")
_OWN_CLASS_NAME = (["type", "self", 1, "__name__"], ["self", "__class__", "__name__"])
_FIELD_ATTRIBUTE = re.compile(r"\.(\w+)(?=[^{}]*})")  # As in "{0.shape}".


class OuterVariable(NamedTuple):
    """A variable from outside, and the attributes that are read from it at once: `np.fft.fft`."""

    name: str
    is_global: bool
    path: tuple[str, ...]


class Import(NamedTuple):
    module: str  # That of a relative import begins with a dot.
    names: tuple[str, ...]


@dataclass
class Usage:
    variables: set[OuterVariable] = field(default_factory=set)
    imports: set[Import] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    # In `self.history.append(x)`, no item of `history` is read, so a long log needs no search.
    logs: set[str] = field(default_factory=set)
    probes: set[str] = field(default_factory=set)  # The attributes whose absence it may notice.
    of_others: set[str] = field(default_factory=set)  # Those read from anything but `self`.
    catches_errors: bool = False
    matches_classes: bool = False
    objection: str = ""  # How its own instructions could tell a traced array from a real one.


@functools.lru_cache(4096)
def usage_of(code: CodeType) -> Usage:
    """It includes the functions and classes that the code defines."""
    steps = [step for step in instructions(code) if step.opname not in ("EXTENDED_ARG", "PRECALL")]
    usage, position = Usage(), 0
    while position < len(steps):
        if skipped := _own_class_name(steps[position : position + 4]):
            position += skipped
        else:
            _note(usage, steps, position)
            position += 1
    usage.catches_errors |= code.co_name == "__exit__"
    for name in sorted(usage.attributes | usage.logs):
        if not is_safe_attribute(name) and name not in _PLAIN_SPECIAL_ATTRIBUTES:
            usage.objection = f"uses the attribute {name}"
    if examine(code).tests_identity:
        usage.objection = "tests types or identities"
    return usage


def _note(usage: Usage, steps: Sequence[dis.Instruction], position: int) -> None:
    step = steps[position]
    if step.opname in _GLOBAL_LOADS or step.opname in _CELL_LOADS:
        is_global = step.opname in _GLOBAL_LOADS
        is_accessor = is_global and step.argval in _NAMED_ACCESSORS
        name = _constant_name(steps, position) if is_accessor else ""
        if name:
            usage.attributes.add(name)
            usage.probes.add(name)
        elif step.argval != "__class__":  # Newer Pythons load it for `super()`.
            usage.variables.add(OuterVariable(step.argval, is_global, _path_after(steps, position)))
    elif step.opname == "IMPORT_NAME":
        level, names = steps[position - 2].argval, steps[position - 1].argval
        usage.imports.add(Import("." * level + step.argval, names or ()))
    elif step.opcode in dis.hasname and not step.opname.endswith(("_NAME", "_GLOBAL")):
        is_log = step.opname == "LOAD_ATTR" and _path_after(steps, position) == ("append",)
        (usage.logs if is_log else usage.attributes).add(step.argval)
        if steps[position - 1].argval != "self":
            usage.of_others.add(step.argval)
    elif step.opname == "PUSH_EXC_INFO":
        usage.catches_errors |= steps[position + 1].opname != "WITH_EXCEPT_START"
    elif step.opname == "MATCH_CLASS":
        usage.matches_classes = True
        usage.attributes.update(steps[position - 1].argval)
        usage.probes.update(steps[position - 1].argval)
    elif step.opname == "LOAD_CONST" and type(step.argval) is str:
        usage.attributes.update(_FIELD_ATTRIBUTE.findall(step.argval))


def _own_class_name(steps: Sequence[dis.Instruction]) -> int:
    """The length of a leading `type(self).__name__`, which so many a `__repr__` has, or else 0."""
    operands = [step.argval for step in steps]
    for pattern in _OWN_CLASS_NAME:
        if operands[: len(pattern)] == pattern:
            return len(pattern)
    return 0


def _path_after(steps: Sequence[dis.Instruction], position: int) -> tuple[str, ...]:
    following = (steps[later] for later in range(position + 1, len(steps)))
    loads = itertools.takewhile(lambda step: step.opname in _ATTRIBUTE_LOADS, following)
    return tuple(step.argval for step in loads)


def _constant_name(steps: Sequence[dis.Instruction], position: int) -> str:
    """The name in a call such as `getattr(self, "count", 0)`. It is empty if it may be computed."""
    arguments: list[object] = []
    for step in itertools.islice(steps, position + 1, None):
        if step.opname == "CALL":
            name = arguments[1] if step.arg == len(arguments) > 1 else ""
            return name if type(name) is str else ""
        pushed = dis.stack_effect(step.opcode, step.arg)
        if step.opname == "LOAD_ATTR" and not pushed and arguments:
            arguments[-1] = None
        elif pushed == 1 and step.opname.startswith(("LOAD_", "BUILD_")):
            if step.opname in _ATTRIBUTE_LOADS:  # It begins a call of a method.
                break
            arguments.append(step.argval if step.opname == "LOAD_CONST" else None)
        else:
            break
    return ""
