"""Several functions as one file of C99. They call each other, and pass addresses as integers."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from numpy.typing import NDArray

from lanewise.codegen.source.c import C99
from lanewise.ir import statements as s
from lanewise.ir.dtypes import as_dtype
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer
from lanewise.ir.traversal import written_buffers

_MACROS = """\
#ifdef __GNUC__
/* The workspace holds values of one type after those of another. This keeps them in that order. */
#define LANEWISE_REUSE() __asm__ volatile("" ::: "memory")
/* Kernels that were inlined could add up their stack frames. */
#define LANEWISE_INTERNAL static __attribute__((noinline))
#else
#define LANEWISE_REUSE() (void)0
#define LANEWISE_INTERNAL static
#endif
"""


class CProgram(C99):
    def __init__(self) -> None:
        super().__init__()
        self._functions: dict[str, s.Function] = {}
        self._definitions: list[str] = []
        self._data: list[str] = []
        self._untyped: Collection[Buffer] = ()

    def define(
        self,
        function: s.Function,
        written: Collection[Buffer] = (),
        untyped: Collection[Buffer] = (),
    ) -> tuple[s.Failure, ...]:
        """Adds a function, and gives the failures that its statuses stand for.

        It may call the functions that are already defined. `written` has the buffers that it
        changes only through those, and `untyped` the ones that it takes as `void *`.
        """
        self.failures, self._untyped = [], untyped
        self.writable = written_buffers(function.body).union(written)
        self._functions[function.name] = function
        linkage = "" if function.exported else "LANEWISE_INTERNAL "
        head = f"{linkage}int64_t {function.name}"
        self._definitions += self.definition(head, function.parameters, function.body)
        return tuple(self.failures)

    def define_constants(self, name: str, values: NDArray[Any]) -> None:
        self._data += self.constant_lines(name, as_dtype(values.dtype), values.tobytes())

    def define_memory(self, name: str, nbytes: int) -> None:
        self._data.append(f"static unsigned char {name}[{nbytes}];")

    def source(self) -> str:
        parts = [self.prelude, _MACROS, *self._data, "", *self.helpers, *self._definitions]
        return "\n".join(parts)

    def parameter(self, named: Var | Buffer) -> str:
        return f"void *{self.name(named)}" if named in self._untyped else super().parameter(named)

    def expression(self, node: Expr) -> str:
        if node.op == "address":
            return f"(int64_t)(intptr_t){self.name(node.detail)}"
        if node.op == "symbol":
            return f"(int64_t)(intptr_t){node.detail}"
        return super().expression(node)

    def statement(self, statement: s.Statement) -> None:
        match statement:
            case s.Attach(buffer, address):
                pointer = self._pointer(buffer, address)
                self.line("LANEWISE_REUSE();")
                self.line(f"{self.type(buffer.dtype)} *const {self.name(buffer)} = {pointer};")
            case s.Call(result, str(callee), arguments, can_fail):
                self.line("LANEWISE_REUSE();")
                self.line(f"{self.declaration(result, self._call(callee, arguments))};")
                if can_fail:
                    self.fail_when(f"(status = {self.name(result)}) != 0")
            case s.Return(value):
                self.line(f"status = {self.expression(value)};")
                self.line("goto done;")
                self.can_fail = True
            case s.Invoke():
                self.line("LANEWISE_REUSE();")
                super().statement(statement)
            case _:
                super().statement(statement)

    def _pointer(self, buffer: Buffer, address: Expr) -> str:
        return f"({self.type(buffer.dtype)} *)(intptr_t){self.expression(address)}"

    def _call(self, callee: str, arguments: tuple[Expr, ...]) -> str:
        texts = [
            self._pointer(name, value) if isinstance(name, Buffer) else self.expression(value)
            for name, value in zip(self._functions[callee].parameters, arguments, strict=True)
        ]
        return f"{callee}({', '.join(texts)})"
