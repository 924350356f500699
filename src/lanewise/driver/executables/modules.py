"""Chooses the kind of module for a target."""

from __future__ import annotations

from lanewise.driver.build import module_of
from lanewise.driver.executables.interface import CInterface, Export
from lanewise.driver.executables.native import NativeModule
from lanewise.driver.executables.portable import portable_module
from lanewise.driver.inlining import as_function
from lanewise.driver.module import Module
from lanewise.driver.source_module import SourceModule
from lanewise.driver.targets import is_interpreter
from lanewise.runtime.float_mode import default_float_mode


@default_float_mode()
def module_for(export: Export, target: str) -> Module | SourceModule:
    """`target` is the name that the user gave for the executable's target."""
    machine = export.executable.target
    if machine.name == "hls" or is_interpreter(target):  # Neither has addresses to pass around.
        interface = CInterface(export)
        function = as_function(export.name, export.executable, interface.signature.buffers)
        return module_of(function, target, interface.signature)
    return portable_module(export) if machine.is_source else NativeModule(export)
