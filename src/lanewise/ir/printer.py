"""Functions and their statements as text that reads like Python."""

from __future__ import annotations

from lanewise.ir import statements as s
from lanewise.ir.expressions import Var, is_constant
from lanewise.ir.memory import Buffer
from lanewise.ir.notation import ExpressionPrinter, identifier
from lanewise.ir.traversal import expressions_of, walk


def program_text(program: s.Program) -> str:
    return "\n\n".join(map(function_text, program.functions))


def function_text(function: s.Function) -> str:
    roots = [node for statement in walk(function.body) for node in expressions_of(statement)]
    printer = _StatementPrinter(roots)
    parameters = ", ".join(map(printer.declaration, function.parameters))
    printer.nest(f"def {identifier(function.name)}({parameters})", function.body)
    return "\n".join(printer.lines)


class _StatementPrinter(ExpressionPrinter):
    def declaration(self, named: Var | Buffer) -> str:
        if isinstance(named, Var):
            return f"{self.name(named)}: {named.type}"
        shape = "..." if named.shape is None else ", ".join(map(self.text, named.shape))
        return f"{self.name(named)}: {named.dtype}[{shape}]"

    def nest(self, head: str, block: s.Block) -> None:
        self.line(f"{head}:")
        self.depth, self.texts = self.depth + 1, self.texts.new_child()
        for statement in block:
            self.statement(statement)
        if not block:
            self.line("pass")
        self.depth, self.texts = self.depth - 1, self.texts.parents

    def statement(self, statement: s.Statement) -> None:
        text, name = self.text, self.name
        match statement:
            case s.Let(var, value):
                self.line(f"{name(var) if var.pure else self.declaration(var)} = {text(value)}")
            case s.Assign(var, value):
                self.line(f"{name(var)} = {text(value)}")
            case s.Store(buffer, index, value, active):
                self.line(f"{self.access(buffer, value.lanes, index, active)} = {text(value)}")
            case s.Prefetch(buffer, index, write):
                mode = ", write" if write else ""
                self.line(f"prefetch({name(buffer)}[{text(index)}]{mode})")
            case s.Allocate(buffer, size, scope):
                where = f", {scope!r}" if scope else ""
                self.line(f"{name(buffer)} = allocate({buffer.dtype}, {text(size)}{where})")
            case s.Attach(buffer, address):
                self.line(f"{name(buffer)} = attach({buffer.dtype}, {text(address)})")
            case s.For(var, begin, end, step, body, kind):
                bounds = [begin, end, step]
                if is_constant(step, 1):
                    bounds = [end] if is_constant(begin, 0) else [begin, end]
                how = "range" if kind == "serial" else kind
                self.nest(f"for {name(var)} in {how}({', '.join(map(text, bounds))})", body)
                self.taken.remove(self.names.pop(var))  # A later loop may have the same name.
            case s.While(condition, body):
                self.nest(f"while {text(condition)}", body)
            case s.If(condition, then, otherwise):
                self.nest(f"if {text(condition)}", then)
                if otherwise:
                    self.nest("else", otherwise)
            case s.Parallel(begin, end, extent, work, body):
                ranges = f"parallel({text(extent)}, nanoseconds={text(work)})"
                self.nest(f"for {name(begin)}, {name(end)} in {ranges}", body)
            case s.Grid(block, thread, extent, threads, body):
                self.nest(
                    f"for {name(block)}, {name(thread)} in grid({text(extent)}, {threads})", body
                )
            case s.Call(_, "barrier"):
                self.line("barrier()")
            case s.Routine(handle, parameters, body):
                self.nest(f"def {name(handle)}({', '.join(map(name, parameters))})", body)
            case s.Invoke(handle, arguments):
                self.line(f"{name(handle)}({', '.join(map(text, arguments))})")
            case s.Constants(buffer, data):
                self.line(f"{name(buffer)} = constants({buffer.dtype}, {len(data)} bytes)")
            case s.Check(condition, failure):
                self.line(f"check({text(condition)}, {failure.exception}({failure.message!r}))")
            case s.Call(result, callee, arguments):
                self.line(f"{name(result)} = {callee or 'call'}({', '.join(map(text, arguments))})")
            case s.Callback(callee, _, values):
                self.line(f"call_packed({', '.join([repr(callee), *map(text, values)])})")
            case s.Return(value):
                self.line(f"return {text(value)}")
