"""GPU kernels as LLVM text. A table says how each architecture spells what differs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from lanewise.codegen.llvm.builder import POINTER, VOID, WORD, Type, Value, uniform
from lanewise.codegen.llvm.generator import Writer
from lanewise.codegen.llvm.instructions import generic
from lanewise.codegen.targets import Target
from lanewise.ir import statements as s
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr
from lanewise.ir.operations import LIBRARY
from lanewise.passes.outline_grids import GridKernel

_INT = Type("i32")


class _Spelling(NamedTuple):
    convention: str
    attributes: str  # A format of the number of threads.
    block_index: str
    thread_index: str


_SPELLINGS = {
    "nvptx": _Spelling(
        "ptx_kernel",
        '"nvvm.maxntid"="{0}"',
        "llvm.nvvm.read.ptx.sreg.ctaid.x",
        "llvm.nvvm.read.ptx.sreg.tid.x",
    ),
}


def gpu_module_text(kernels: Iterable[GridKernel], target: Target) -> str:
    declarations = {
        "block_memory": "@block_memory = external addrspace(3) global [0 x i8], align 16"
    }
    definitions = [_GpuWriter(target, declarations).kernel(each) for each in kernels]
    return "\n".join([*definitions, *declarations.values()])


class _GpuWriter(Writer):
    def kernel(self, kernel: GridKernel) -> str:
        self.spelling, self.shared = _SPELLINGS[self.target.architecture], kernel.shared
        attributes = f"convergent nounwind {self.spelling.attributes.format(kernel.threads)}"
        return self.definition(
            kernel.function, f"{self.spelling.convention} void", attributes, "void"
        )

    def statement(self, statement: s.Statement) -> None:
        if isinstance(statement, s.Allocate) and statement.buffer in self.shared:
            memory = "ptr addrspacecast (ptr addrspace(3) @block_memory to ptr)"
            start = self.shared[statement.buffer].start
            self.names[statement.buffer] = self.value(
                POINTER, f"getelementptr i8, {memory}, i32 {start}"
            )
        else:
            super().statement(statement)

    def alignment(self, node: Expr) -> int:
        return node.lanes * node.dtype.bytes

    def operation(self, node: Expr, operands: list[Value]) -> Value:
        if node.op in LIBRARY:
            raise ProgramError(f"{self.target.name} has no library for {node.op} of {node.dtype}")
        if node.op == "multiply_add":
            return self.intrinsic("fma", *operands)
        return generic(self, node, operands)

    def invoke(self, kind: Type, callee: str | None, values: list[Value]) -> Value:
        if callee in ("block_index", "thread_index"):
            return self.convert("zext", self.call(_INT, getattr(self.spelling, callee)), WORD)
        if callee == "barrier":
            return self.call(VOID, "llvm.nvvm.barrier.cta.sync.aligned.all", uniform(_INT, 0))
        mask = self.convert("trunc", values[1], _INT)
        arguments = uniform(_INT, -1), values[0], mask, uniform(_INT, 31)
        return self.call(kind, "llvm.nvvm.shfl.sync.bfly.i32", *arguments)
