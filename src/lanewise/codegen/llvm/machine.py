"""Runs LLVM itself: module text in, object code or assembly out."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lanewise.codegen.targets import Target
from lanewise.codegen.thread_stack import check_stack

_GPU_TRIPLES = {"nvptx": "nvptx64-nvidia-cuda", "rocm": "amdgcn-amd-amdhsa"}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit LLVM in the middle of another thread's work.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@contextmanager
def llvm() -> Iterator[Any]:
    """llvmlite's binding, for one thread at a time."""
    check_stack()
    with _lock:
        yield _binding()


@functools.cache
def _binding() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


def triple_of(target: Target) -> str:
    """This system's triple for this architecture, and Linux for any other."""
    if target.group:
        return _GPU_TRIPLES.get(target.architecture, target.architecture)
    with llvm() as binding:
        native: str = binding.get_process_triple()
    if native.replace("arm64", "aarch64").startswith(target.architecture):
        # COFF's 32-bit relocations overflow when the JIT puts two sections far apart.
        # With ELF as the format, the calling convention and stack probes are still Windows's.
        return f"{native}-elf" if "windows" in native else native
    return f"{target.architecture}-unknown-linux-gnu"


def object_code(text: str, target: Target) -> bytes:
    with _optimised(text, target) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(text: str, target: Target) -> str:
    with _optimised(text, target) as (machine, module):
        return str(machine.emit_assembly(module))


@functools.cache
def _machine(target: Target) -> Any:
    features = ",".join(f"+{feature}" for feature in target.features if not target.group)
    triple = triple_of(target)
    # On Windows the JIT may put code and its constants more than 2 GiB apart.
    relocation, code_model = ("static", "large") if "windows" in triple else ("pic", "small")
    architecture = _binding().Target.from_triple(triple)
    return architecture.create_target_machine(
        cpu=target.llvm_cpu, features=features, opt=2, reloc=relocation, codemodel=code_model
    )


@contextmanager
def _optimised(text: str, target: Target) -> Iterator[tuple[Any, Any]]:
    """Our passes have done the rest, so LLVM's slow general pipeline is not run."""
    with llvm() as binding, binding.create_context() as context:
        machine = _machine(target)
        with (
            binding.parse_assembly(text, context) as module,
            binding.create_pipeline_tuning_options(speed_level=1) as options,
            binding.create_pass_builder(machine, options) as builder,
            binding.create_new_module_pass_manager() as passes,
        ):
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, builder)
            yield machine, module
