"""GPU kernels as LLVM text. A subclass for each architecture spells what differs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import ClassVar

from lanewise.codegen.llvm.builder import POINTER, VOID, WORD, LlvmValue, Type, uniform
from lanewise.codegen.llvm.generator import Writer
from lanewise.codegen.llvm.instructions import generic
from lanewise.codegen.targets import Target
from lanewise.ir import statements as s
from lanewise.ir.expressions import Expr
from lanewise.passes.outline_grids import GridKernel

_INT = Type("i32")


def gpu_module_text(kernels: Iterable[GridKernel], target: Target) -> str:
    writer = {"nvptx": _Nvidia, "rocm": _Amd}[target.architecture]
    declarations: dict[str, str] = {}
    definitions = [writer(target, declarations).kernel(kernel) for kernel in kernels]
    return "\n".join([writer.prelude, *definitions, *declarations.values()])


class _GpuWriter(Writer):
    prelude: ClassVar[str]
    convention: ClassVar[str]
    attributes: ClassVar[str]  # A format of the number of threads.
    indices: ClassVar[dict[str, str]]  # The intrinsics for block_index and thread_index.

    def kernel(self, kernel: GridKernel) -> str:
        self.shared, self.memory = kernel.shared, self.block_memory(kernel)
        attributes = f"convergent nounwind {self.attributes.format(kernel.threads)}"
        return self.definition(kernel.function, f"{self.convention} void", attributes, "void")

    def block_memory(self, kernel: GridKernel) -> str:
        """The name of the kernel's shared memory."""
        raise NotImplementedError

    def barrier(self) -> LlvmValue:
        raise NotImplementedError

    def exchange(self, value: LlvmValue, mask: LlvmValue) -> LlvmValue:
        raise NotImplementedError

    def statement(self, statement: s.Statement) -> None:
        if isinstance(statement, s.Allocate) and statement.buffer in self.shared:
            memory = f"ptr addrspacecast (ptr addrspace(3) @{self.memory} to ptr)"
            start = self.shared[statement.buffer].start
            self.names[statement.buffer] = self.value(
                POINTER, f"getelementptr i8, {memory}, i32 {start}"
            )
        else:
            super().statement(statement)

    def alignment(self, node: Expr) -> int:
        return node.lanes * node.dtype.bytes

    def operation(self, node: Expr, operands: list[LlvmValue]) -> LlvmValue:
        if node.op == "multiply_add":
            return self.intrinsic("fma", *operands)
        return generic(self, node, operands)

    def invoke(self, kind: Type, callee: str | None, values: list[LlvmValue]) -> LlvmValue:
        if callee in self.indices:
            return self.convert("zext", self.call(_INT, self.indices[callee]), WORD)
        if callee == "barrier":
            return self.barrier()
        return self.exchange(values[0], self.convert("trunc", values[1], _INT))


class _Nvidia(_GpuWriter):
    prelude = "@block_memory = external addrspace(3) global [0 x i8], align 16"
    convention, attributes = "ptx_kernel", '"nvvm.maxntid"="{0}"'
    indices: ClassVar = {
        "block_index": "llvm.nvvm.read.ptx.sreg.ctaid.x",
        "thread_index": "llvm.nvvm.read.ptx.sreg.tid.x",
    }

    def block_memory(self, kernel: GridKernel) -> str:
        return "block_memory"  # The launch gives its size.

    def barrier(self) -> LlvmValue:
        return self.call(VOID, "llvm.nvvm.barrier.cta.sync.aligned.all", uniform(_INT, 0))

    def exchange(self, value: LlvmValue, mask: LlvmValue) -> LlvmValue:
        arguments = uniform(_INT, -1), value, mask, uniform(_INT, 31)
        return self.call(_INT, "llvm.nvvm.shfl.sync.bfly.i32", *arguments)


class _Amd(_GpuWriter):
    # Every ROCm since 4.1 loads version 4 of the format, and every linker of that age reads it.
    prelude = """\
!llvm.module.flags = !{!0}
!0 = !{i32 1, !"amdhsa_code_object_version", i32 400}"""
    convention, attributes = "protected amdgpu_kernel", '"amdgpu-flat-work-group-size"="{0},{0}"'
    indices: ClassVar = {
        "block_index": "llvm.amdgcn.workgroup.id.x",
        "thread_index": "llvm.amdgcn.workitem.id.x",
    }
    stack_space = "addrspace(5)"

    def block_memory(self, kernel: GridKernel) -> str:
        name, size = f"{kernel.function.name}.shared", kernel.shared_bytes
        if size:
            self.declarations[name] = (
                f"@{name} = internal addrspace(3) global [{size} x i8] poison, align 16"
            )
        return name

    def barrier(self) -> LlvmValue:
        self.line('fence syncscope("workgroup") release')
        result = self.call(VOID, "llvm.amdgcn.s.barrier")
        self.line('fence syncscope("workgroup") acquire')
        return result

    def exchange(self, value: LlvmValue, mask: LlvmValue) -> LlvmValue:
        """The instruction takes the other lane's number in bytes, modulo the wavefront."""
        other = self.binary("xor", self.call(_INT, self.indices["thread_index"]), mask)
        place = self.binary("shl", other, uniform(_INT, 2))
        return self.call(_INT, "llvm.amdgcn.ds.bpermute", place, value)
