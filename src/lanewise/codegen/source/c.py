"""A whole function as portable C99, or as C++ for high-level synthesis. It runs on one thread."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import numpy as np

from lanewise.codegen.source.generator import Generator
from lanewise.ir import statements as s
from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer
from lanewise.ir.traversal import definitions_of, free_names, walk, written_buffers
from lanewise.passes.manage_memory import ALWAYS_ON_STACK_BYTES, NO_MEMORY

_VIEW = """\
static inline {1} lanewise_{0}_as_{1}({0} x) {{
  union {{ {0} from; {1} to; }} bits;
  bits.from = x;
  return bits.to;
}}
"""
_HEAP = """\
/* Define both of these to take temporary memory from somewhere else. */
#ifndef LANEWISE_MALLOC
#include <stdlib.h>
#define LANEWISE_MALLOC malloc
#define LANEWISE_FREE free
#endif
static void *lanewise_allocate(int64_t count, size_t size) {
  if (count < 0 || (uint64_t)count > PTRDIFF_MAX / size) return NULL;
  return LANEWISE_MALLOC((size_t)(count ? count : 1) * size);
}
"""


class C99(Generator):
    prelude = """\
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#if defined __FAST_MATH__ || defined __ASSOCIATIVE_MATH__ || \\
    defined __RECIPROCAL_MATH__ || defined __NO_SIGNED_ZEROS__ || \\
    (defined __FINITE_MATH_ONLY__ && __FINITE_MATH_ONLY__)
#error "this code needs exact floating point: compile it without -ffast-math or its parts"
#endif
#if defined __GNUC__ && FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD < 16 && \\
    (!defined __STRICT_ANSI__ || defined __clang__ || defined __cplusplus)
#error "this code needs each float rounded: use GCC's -std=c99, or -msse2 -mfpmath=sse"
#endif
#ifdef __clang__
/* Clang has no macro for each part of -ffast-math. These undo some, and refuse the others. */
#pragma clang diagnostic push
#if __has_warning("-Wnan-infinity-disabled")
#pragma clang diagnostic error "-Wnan-infinity-disabled"
typedef char lanewise_needs_nan_and_infinity[sizeof(__builtin_isnan(0.f) + __builtin_isinf(0.f))];
#endif
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma float_control(precise, on)
#pragma clang fp reassociate(off)
#pragma clang diagnostic pop
#endif
"""
    types: ClassVar = {
        **{dtype: f"{dtype}_t" for dtype in DType},
        "bool": "bool",
        "float32": "float",
        "float64": "double",
    }
    intrinsics: ClassVar = {"long": "LL"}
    linkage: ClassVar = ""

    def __init__(self) -> None:
        super().__init__()
        self.failures: list[s.Failure] = []  # A status of n stands for `failures[n - 1]`.
        self.helpers: dict[str, None] = {}  # What comes before the function, in order.
        self.captured: dict[Var | Buffer, list[Var | Buffer]] = {}  # What each routine uses.
        self.heap: list[Buffer] = []
        self.can_fail = False

    def whole(self, function: s.Function) -> str:
        """The text of a file that holds this one function."""
        self.writable = written_buffers(function.body)
        head = f"{self.linkage}int64_t {function.name}"
        self.lines = self.definition(head, function.parameters, function.body, is_top=True)
        return "\n".join([self.prelude, *self.helpers, *self.lines])

    def definition(
        self, head: str, parameters: Sequence[Var | Buffer], body: s.Block, is_top: bool = False
    ) -> list[str]:
        """The lines of one C function. A failure jumps to its end, which frees its heap memory."""
        outer = self.lines, self.depth, self.heap, self.can_fail
        listed = ",".join(f"\n    {self.parameter(name)}" for name in parameters) or "void"
        self.lines, self.depth, self.heap, self.can_fail = [], 1, [], False
        if is_top:
            self.interface(parameters)
        used = self.uses(body)
        self.lines += [f"  (void){self.name(name)};" for name in parameters if name not in used]
        self.nest("", body)
        lines = [
            f"{head}({listed}) {{",
            "  int64_t status = 0;",
            *(
                f"  {self.stored_type(buffer.dtype)} *{self.name(buffer)} = NULL;"
                for buffer in self.heap
            ),
            *self.lines,
            *(["done:"] if self.can_fail else []),
            *(f"  if ({name}) LANEWISE_FREE({name});" for name in map(self.name, self.heap)),
            "  return status;\n}\n",
        ]
        self.lines, self.depth, self.heap, self.can_fail = outer
        return lines

    def uses(self, body: s.Block) -> Collection[Var | Buffer]:
        """What a body needs from outside, for itself and for the routines that it calls."""
        defined = {name for statement in walk(body) for name in definitions_of(statement)}
        defined |= {
            statement.handle for statement in walk(body) if isinstance(statement, s.Routine)
        }
        names = (needed for name in free_names(body) for needed in self.captured.get(name, [name]))
        return {name: None for name in names if name not in defined}

    def interface(self, parameters: Sequence[Var | Buffer]) -> None:
        """A dialect may put pragmas about the top function's parameters here."""

    def stored_type(self, dtype: DType) -> str:
        return self.type(dtype)

    def load(self, node: Expr) -> str:
        """A bool is read as its byte, which in a user's array may be neither 0 nor 1."""
        if node.dtype is not DType.bool:
            return super().load(node)
        index = self.expression(node.operands[0])
        return f"((const unsigned char *){self.name(node.detail)})[{index}] != 0"

    def parameter(self, named: Var | Buffer) -> str:
        is_read_only = isinstance(named, Buffer) and named not in self.writable
        return ("const " if is_read_only else "") + super().parameter(named)

    def body(self, block: s.Block) -> None:
        super().body(block)
        for statement in block:
            if isinstance(statement, s.Allocate) and statement.buffer in self.heap:
                name = self.name(statement.buffer)
                self.line(f"  LANEWISE_FREE({name}), {name} = NULL;")

    def fail_when(self, condition: str, failure: s.Failure | None = None) -> None:
        """Leaves the function if the condition holds. With no `failure`, it has set `status`."""
        status = f"status = {failure.status_in(self.failures)}; " if failure else ""
        self.line(f"if ({condition}) {{ {status}goto done; }}")
        self.can_fail = True

    def statement(self, statement: s.Statement) -> None:
        match statement:
            case s.Allocate(buffer, size):
                self.allocate(buffer, size)
            case s.Constants(buffer, data):
                for text in self.constant_lines(self.name(buffer), buffer.dtype, data):
                    self.line(text)
            case s.Check(condition, failure):
                self.fail_when(f"!{self.expression(condition)}", failure)
            case s.Routine(handle, parameters, body):
                self.captured[handle] = [*self.uses((statement,))]
                head = f"static int64_t {self.name(handle)}"
                lines = self.definition(head, [*self.captured[handle], *parameters], body)
                self.helpers["\n".join(lines)] = None
            case s.Invoke(handle, arguments):
                given = [*map(self.name, self.captured[handle]), *map(self.expression, arguments)]
                self.fail_when(f"(status = {self.name(handle)}({', '.join(given)})) != 0")
            case s.Callback(name):
                raise ProgramError(
                    f"C source cannot call the Python function {name!r}: "
                    "write that stage in the kernel language, or build for a CPU"
                )
            case s.Attach() | s.Call():
                raise ProgramError("this kernel uses raw addresses or native calls, so cannot be C")
            case _:
                super().statement(statement)

    def constant_lines(self, name: str, dtype: DType, data: bytes) -> list[str]:
        """The definition of a read-only array. A 16-bit float is written as its bits."""
        stored = DType.uint16 if dtype.is_half else dtype
        values = np.frombuffer(data or bytes(8), stored.numpy)
        if stored.is_integer and stored.bits < 32:  # These are the bulk of a quantized model.
            texts = list(map(str, values.tolist()))
        else:
            texts = [self.literal(value, stored) for value in values]
        width = 16 if stored.bits < 32 else 6
        rows = (", ".join(texts[start : start + width]) for start in range(0, len(texts), width))
        head = f"static const {self.type(stored)} {name}[] = {{"
        return [head, *(f"  {row}," for row in rows), "};"]

    def allocate(self, buffer: Buffer, size: Expr) -> None:
        """Only small arrays go on the stack, since a microcontroller's is small."""
        if size.op == "constant" and 0 <= size.detail * buffer.dtype.bytes <= ALWAYS_ON_STACK_BYTES:
            self.line(f"{self.array(buffer, max(size.detail, 1))[:-1]} = {{0}};")
            return
        self.helpers = {_HEAP: None} | self.helpers  # It comes before the routines that use it.
        name = self.name(buffer)
        self.line(f"{name} = lanewise_allocate({self.expression(size)}, sizeof *{name});")
        self.fail_when(f"!{name}", NO_MEMORY)
        self.heap.append(buffer)

    def literal(self, value: Any, dtype: DType) -> str:
        if dtype.is_float and not dtype.is_half and not math.isfinite(value):
            sign = "-" if np.signbit(value) else ""
            return f"({sign}({self.type(dtype)}){'NAN' if math.isnan(value) else 'INFINITY'})"
        return super().literal(value, dtype)

    def reinterpreted(self, text: str, source: DType, result: DType) -> str:
        names = self.type(source), self.type(result)
        self.helpers.setdefault(_VIEW.format(*names))
        return f"lanewise_{'_as_'.join(names)}({text})"

    def conversion(self, text: str, source: DType, result: DType) -> str:
        converted = super().conversion(text, source, result)
        if not (source.is_float and result.is_integer):
            return converted
        # C leaves it undefined beyond the integer's range.
        low, high = (
            self.literal(source.numpy.type(limit), source)
            for limit in (result.lowest, result.highest + 1)
        )
        return self.choice(f"{text} >= {low} && {text} < {high}", converted, "0")

    def operation(self, name: str, dtype: DType, operands: list[str]) -> str:
        if name == "multiply_add":  # Without the instruction, fma() is very slow.
            return "{} * {} + {}".format(*operands)
        if name == "popcount":
            self.helpers.setdefault(_POPCOUNT)
            return self.cast(f"lanewise_popcount({self.cast(operands[0], dtype.unsigned)})", dtype)
        return super().operation(name, dtype, operands)


_POPCOUNT = """\
static inline int lanewise_popcount(uint64_t bits) {
  bits -= bits >> 1 & 0x5555555555555555u;
  bits = (bits & 0x3333333333333333u) + (bits >> 2 & 0x3333333333333333u);
  return (int)(((bits + (bits >> 4)) & 0x0f0f0f0f0f0f0f0fu) * 0x0101010101010101u >> 56);
}
"""


class Hls(C99):
    """For AMD's Vitis HLS. Each array is an AXI master, and each innermost loop is pipelined."""

    linkage = 'extern "C" '

    def interface(self, parameters: Sequence[Var | Buffer]) -> None:
        for number, parameter in enumerate(parameters):
            if isinstance(parameter, Buffer):
                depth = f" depth={parameter.size.detail}" if parameter.size.op == "constant" else ""
                port = f"port={self.name(parameter)} offset=slave bundle=memory{number}{depth}"
                self.line(f"#pragma HLS INTERFACE m_axi {port}")
        for port in (*map(self.name, parameters), "return"):
            self.line(f"#pragma HLS INTERFACE s_axilite port={port}")

    def allocate(self, buffer: Buffer, size: Expr) -> None:
        if size.op != "constant":
            raise ProgramError(
                f"an FPGA has no heap, so the size of {buffer.name!r} must be a constant"
            )
        self.line(f"static {self.array(buffer, max(size.detail, 1))}")

    def counted_loop(self, var: Var, begin: str, end: str, step: str, body: s.Block) -> None:
        inside = len(self.lines) + 1
        super().counted_loop(var, begin, end, step, body)
        if not any(isinstance(statement, s.For | s.While | s.Invoke) for statement in walk(body)):
            self.lines.insert(inside, "  " * (self.depth + 1) + "#pragma HLS PIPELINE II=1")
